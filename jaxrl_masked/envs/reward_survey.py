"""Random play that classifies an environment's rewards as dense or sparse, for the agents' defaults."""

from collections import Counter
from typing import Any

import numpy as np

from jaxrl_masked.codec.interface import Interface
from jaxrl_masked.config.agents.spec import RewardKind
from jaxrl_masked.envs.gym.batch import GymBatch
from jaxrl_masked.envs.gym.probe import NonClosing
from jaxrl_masked.runtime.seeds import Stream, env_seeds, generator

STEPS = 400  # of random play
_DENSE_FRACTION = 0.15  # of the steps, whose reward must differ from the most common one


def survey_rewards(env: Any, interface: Interface) -> RewardKind:
    """Classify a Gymnasium environment's rewards from `STEPS` random legal actions."""
    rng = generator(0, Stream.PROBE)  # not the run's seed, so that all seeds get the same defaults
    batch = GymBatch(lambda: NonClosing(env), interface, [0])
    action = np.zeros(1, interface.actions.code)
    reward_counts = Counter[float]()
    is_done = True
    for _ in range(STEPS):
        if is_done:
            records = batch.restart(env_seeds(rng, 1))
        action[0] = interface.actions.draw(rng, records["mask"][0])
        records = batch.step(action)
        reward_counts[float(records["reward"][0])] += 1
        is_done = bool(records["terminated"][0] or records["truncated"][0])
    return "dense" if max(reward_counts.values()) <= (1 - _DENSE_FRACTION) * STEPS else "sparse"
