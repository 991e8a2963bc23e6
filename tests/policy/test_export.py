import itertools
import json
import subprocess
import sys
from functools import partial
from pathlib import Path

import flax.linen as nn
import jax
import numpy as np
import onnx
import pytest
from gymnasium import spaces

import jaxrl_masked as jm
from examples.tasks import Cards85, Jobs, Signal15
from jaxrl_masked.cli.main import main
from jaxrl_masked.codec.action_spaces import actions_of
from jaxrl_masked.codec.sequences import pad_sequences
from jaxrl_masked.core.spec import dotted, get_part
from jaxrl_masked.envs.gym import calls as gym_calls
from jaxrl_masked.policy import file
from jaxrl_masked.policy.onnx_graph import build_graph
from jaxrl_masked.runtime.named_arrays import named_arrays
from tests.drawn import Drawn
from tests.fixtures.onnx_sessions import open_onnx_session
from tests.helpers import ROOT, Counter, Sampler, untrained

DATA = ROOT / "tests" / "data"


class Steered(Sampler):
    action_space = spaces.Box(np.float32([0, -3]), np.float32([0.1, 5]))

    def step(self, action):
        return super().step(0)


BOARDS = spaces.Dict(
    image=spaces.Box(0, 255, (2, 19, 5), np.uint8), marks=spaces.MultiDiscrete(np.full((3, 4), 3))
)
IDS = spaces.Dict(ids=spaces.Box(-1, 6, (4,), np.int32), seen=spaces.Sequence(spaces.Discrete(3)))
CASES = {
    "gru": (Signal15, {}),
    "c51, stacked lstm": (Cards85, {"agent": "c51", "memory": "lstm", "memory_sizes": [8, 4]}),
    "bc, no memory": (partial(Jobs, form="flat"), {"agent": "bc", "memory": "none", "mask": "obs[41:51]"}),
    "two torsos": (
        Jobs,
        {"memory": "lstm", "shared": False, "critic_width": 3, "activation": "gelu", "head_sizes": [4]},
    ),
    "candidates": (partial(Jobs, form="sequence"), {"candidates": "obs.jobs", "activation": "elu"}),
    "c51, candidates": (partial(Jobs, form="sequence"), {"agent": "c51", "candidates": "obs.jobs"}),
    "conv, mingru": (
        partial(Sampler, BOARDS),
        {"encoder": "conv", "conv_channels": [3, 2], "memory": "mingru"},
    ),
    "ids, lru": (
        partial(Sampler, IDS),
        {"categories": "obs.ids", "padding": -1, "memory": "lru", "max_rows": 60},
    ),
    "transformer": (Signal15, {"memory": "transformer", "window": 3, "memory_sizes": [8, 6]}),
    "c51, transformer": (Jobs, {"agent": "c51", "memory": "transformer", "window": 4}),
    "box": (partial(Steered, spaces.Box(-1, 1, (2,))), {"activation": "silu"}),
    **{
        f"drawn {n}": (partial(Drawn, n), {"agent": ("ppo", "c51")[n % 2], "activation": "relu"})
        for n in range(6)
    },
}


def exported(policy):
    file.save_policy(policy._data, Path("policy.safetensors"))
    assert main(["export", "."]) == 0
    onnx.checker.check_model("policy.onnx", full_check=True)


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES)
def test_onnxruntime_acts_as_the_policy_does_over_100_episodes_of_three_environments(case):
    make, settings = CASES[case]
    policy = untrained(make, **settings)
    exported(policy)
    session, interface = open_onnx_session("policy.onnx"), policy._data.interface
    envs, wanted = [make() for _ in range(3)], {x.name: x for x in session.get_inputs()}
    shown, states = [env.reset(seed=i) for i, env in enumerate(envs)], [None] * 3
    state, episodes = np.full((3, wanted["state"].shape[1]), 7, np.float32), 0
    while episodes < 100:
        given = {"state": state, "reset": np.array([x is None for x in states])}
        whole = [pad_sequences(interface.obs, obs) if interface.sequences else obs for obs, _ in shown]
        for part in interface.parts:
            given[dotted(part.path)] = np.array([get_part(x, part.path) for x in whole], part.leaf.dtype)
        masks = [None] * 3
        if interface.task.masked:
            pairs = zip(envs, whole, shown, strict=True)
            masks = [
                gym_calls.read_mask(interface.source, gym_calls.mask_method(e, interface.method), o, s[1])
                for e, o, s in pairs
            ]
            given["mask"] = np.array(masks, bool)
        got = dict(zip((x.name for x in session.get_outputs()), session.run(None, given), strict=True))
        state = got["next_state"]
        for i, env in enumerate(envs):
            if episodes < 6:
                check_figures(
                    policy, {name: x[i] for name, x in got.items()}, shown[i][0], states[i], masks[i]
                )
            action, states[i] = policy.act(shown[i][0], states[i], mask=masks[i])
            np.testing.assert_allclose(got["action"][i], action, atol=1e-4)
            obs, _, terminated, truncated, info = env.step(action)
            shown[i] = obs, info
            if terminated or truncated:
                shown[i], states[i], episodes = env.reset(), None, episodes + 1


def check_figures(policy, got, obs, state, mask):
    agent, wanted = policy._data.agent, {}
    if agent == "c51":
        wanted["values"] = np.nan_to_num(policy.return_distribution(obs, state, mask=mask).means, nan=-np.inf)
    elif not policy._data.interface.actions.continuous:
        wanted["probabilities"] = policy.probabilities(obs, state, mask=mask)
    if agent == "ppo":
        wanted["value"] = policy.value(obs, state, mask=mask)
    assert got.keys() == {"action", "next_state", *wanted}
    for name, figures in wanted.items():
        np.testing.assert_allclose(got[name].ravel(), np.ravel(figures), atol=1e-3)


@pytest.mark.parametrize("stored", [True, False], ids=["version 1", "today's"])
def test_the_file_runs_where_jax_cannot_be_imported(stored):
    path = DATA / "run_v1" / "policy.onnx" if stored else "policy.onnx"
    assert stored or main(["export", str(DATA / "run_v1")]) == 0
    pytest.importorskip("onnxruntime")
    steps = json.loads((DATA / "run_v1" / "answers.json").read_text())
    script = f"""
import sys
sys.modules.update(jax=None, jaxrl_masked=None, onnx=None)
import numpy as np, onnxruntime
session = onnxruntime.InferenceSession({str(path)!r})
assert session.get_modelmeta().custom_metadata_map["version"] == "1"
state = np.zeros((1, session.get_inputs()[-2].shape[1]), np.float32)
for t, obs in enumerate({[step["obs"] for step in steps]}):
    given = {{"mask": np.bool_([obs.pop("action_mask")]), "state": state, "reset": np.array([t == 0])}}
    for x in session.get_inputs()[:-3]:
        given[x.name] = np.array([obs[x.name[4:]]], x.type[7:-1].replace("float", "float32"))
    action, state = session.run(["action", "next_state"], given)
    print(action[0])
"""
    played = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert played.stdout.split() == [str(step["action"]) for step in steps], played.stderr


@pytest.mark.parametrize(
    "network, named",
    [({"encoder": nn.Dense(3)}, "network.encoder"), ({"matmul": "bfloat16"}, "network.matmul")],
)
def test_what_cannot_be_exported_is_named(network, named, capsys):
    file.save_policy(
        untrained(lambda: Sampler(spaces.Box(0, 1, (2,))), **network)._data, Path("policy.safetensors")
    )
    assert main(["export", "."]) == 2 and named in capsys.readouterr().err
    assert not Path("policy.onnx").exists()


def test_two_inputs_never_share_a_name(capsys):
    space = spaces.Dict({"a.b": spaces.Discrete(2), "a": spaces.Dict({"b": spaces.Discrete(2)})})
    file.save_policy(untrained(lambda: Sampler(space))._data, Path("policy.safetensors"))
    assert main(["export", "."]) == 2 and "a key holds a dot" in capsys.readouterr().err


def test_no_file_is_overwritten(capsys):
    Path("mine").write_text("mine")
    assert main(["export", str(DATA / "run_v1"), "--out", "mine"]) == 2
    assert "exists already" in capsys.readouterr().err and Path("mine").read_text() == "mine"


def test_an_operation_with_no_onnx_form_is_named():
    with pytest.raises(jm.UsageError, match="uses cumsum"):
        build_graph(
            lambda row: {"y": jax.lax.cumsum(row["x"])}, {"x": jax.ShapeDtypeStruct((3,), np.float32)}
        )


ACTION_SPACES = [
    spaces.Discrete(1),
    spaces.Discrete(3, start=-1),
    spaces.MultiDiscrete([4]),
    spaces.MultiDiscrete([[2, 3], [1, 2]]),
    spaces.MultiBinary(1),
    spaces.MultiBinary((2, 2)),
    spaces.Box(1, 4, (), np.int8),
    spaces.Box(0, 1, (2,), bool),
    spaces.Dict(card=spaces.Discrete(3), calls=spaces.Tuple([spaces.MultiBinary(2), spaces.Discrete(2)])),
    spaces.Box(-1, 1, ()),
    spaces.Tuple([spaces.Box(0, 1, (2, 2)), spaces.Box(-np.inf, 3, (1,))]),
]


@pytest.mark.slow
@pytest.mark.parametrize("space", ACTION_SPACES, ids=str)
def test_every_kind_of_action_exports_with_every_agent_and_mask(space, tmp_path, monkeypatch):
    actions = actions_of(space)
    masks = [None] if actions.continuous else [None, np.ones(actions.width)]
    if actions.factored and actions.parts > 1 and actions.counts != (2, 2):  # that table needs mask_form
        masks.append(np.ones(actions.counts))
    agents = ["ppo", "bc", *["c51"] * (not actions.continuous)]
    for number, (agent, mask) in enumerate(itertools.product(agents, masks)):
        (tmp_path / str(number)).mkdir()
        monkeypatch.chdir(tmp_path / str(number))
        env = partial(type("Acting", (Counter,), {"action_space": space}), mask=mask)
        exported(policy := untrained(env, agent=agent, memory="none"))
        session = open_onnx_session("policy.onnx")
        given = {"obs": np.float32([[0], [2]]), "reset": np.ones(2, bool)}
        given["state"] = np.zeros((2, session.get_inputs()[-2].shape[1]), np.float32)
        given |= {} if mask is None else {"mask": np.stack([mask == 1] * 2)}
        wanted = named_arrays({"action": policy.act_batch(given["obs"], mask=given.get("mask"))[0]}, ".")
        for got, action in zip(session.run(list(wanted), given), wanted.values(), strict=True):
            np.testing.assert_allclose(got, action, atol=1e-5)
