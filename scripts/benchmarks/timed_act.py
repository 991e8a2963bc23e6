"""Calls of `policy.act` a second, on one observation, for a policy with the given settings."""

import json
import sys
import tempfile
import time

import jaxrl_masked as jm
from jaxrl_masked.config.reading import parse_overrides
from scripts.benchmarks.calls import calls_per_second
from scripts.benchmarks.no_velocity import make

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as out:
        policy = jm.fit(parse_overrides(sys.argv[1:]), out=out, quiet=True).policy
    (obs, _), began = make().reset(seed=0), time.perf_counter()
    policy.act(obs, None)
    compiling = time.perf_counter() - began
    rate = calls_per_second(lambda state: policy.act(obs, state)[1])
    print(json.dumps({"steps_per_second": rate, "compile_seconds": compiling}))
