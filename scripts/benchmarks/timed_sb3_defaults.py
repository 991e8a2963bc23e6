"""One run of sb3-contrib with its defaults, in the peer's own environment, and its greedy returns.

One is of the weights that it has `--seconds` after its process began, and one of those after `--steps`.
"""

import argparse
import copy
import json
import time

import torch
from sb3_contrib import MaskablePPO, RecurrentPPO
from sb3_contrib.common.maskable.evaluation import evaluate_policy
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy as evaluate_plainly

from scripts.benchmarks.twins import TWINS

MODELS = {"MaskablePPO": (MaskablePPO, "MlpPolicy"), "RecurrentPPO": (RecurrentPPO, "MlpLstmPolicy")}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", choices=MODELS)
    parser.add_argument("task", choices=TWINS)
    for name, kind in {"began": float, "seconds": float, "steps": int, "episodes": int, "seed": int}.items():
        parser.add_argument(f"--{name}", type=kind, required=True)
    given = parser.parse_args()

    torch.set_num_threads(1)
    (agent, policy), make, kept = MODELS[given.model], TWINS[given.task], {}
    model = agent(policy, make(), seed=given.seed, device="cpu")

    def mean_return() -> float:
        envs = make_vec_env(make, 50, seed=10**6 + 50 * given.seed)
        if agent is MaskablePPO:
            return float(evaluate_policy(model, envs, given.episodes)[0])
        return float(evaluate_plainly(model, envs, given.episodes)[0])

    def goes_on(*_: object) -> bool:
        """Until both the seconds and the steps are reached. `kept` takes the weights at each."""
        for name, due in {
            "timed": time.time() > given.began + given.seconds,
            "stepped": model.num_timesteps >= given.steps > 0,
        }.items():
            if due and name not in kept:
                kept[name] = copy.deepcopy(model.policy.state_dict()), model.num_timesteps, time.time()
        return len(kept) < 1 + bool(given.steps)

    model.learn(10**9, callback=goes_on)
    figures = {}
    for name, (weights, steps, when) in kept.items():
        model.policy.load_state_dict(weights)
        figures |= {
            f"{name}_return": mean_return(),
            f"{name}_steps": steps,
            f"{name}_seconds": when - given.began,
        }
    print(json.dumps(figures))


if __name__ == "__main__":
    main()
