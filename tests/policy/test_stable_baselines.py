"""Stable-Baselines3's own `evaluate_policy`. It needs PyTorch, so only `.ci/run` installs it."""

import pytest

from examples.tasks import Cards85, Jobs, Signal15
from tests.helpers import untrained

maskable = pytest.importorskip("sb3_contrib.common.maskable.evaluation")
plain = pytest.importorskip("stable_baselines3.common.evaluation")
env_util = pytest.importorskip("stable_baselines3.common.env_util")


def own_returns(policy, env, seed):
    for episode in range(3):
        (obs, _), player, total, ended = env.reset(seed=None if episode else seed), policy.player(), 0, False
        while not ended:
            mask = env.action_masks() if hasattr(env, "action_masks") else None
            obs, reward, terminated, truncated, _ = env.step(player(obs, mask=mask))
            total, ended = total + reward, terminated or truncated
        yield total


@pytest.mark.parametrize("count", [1, 3])
@pytest.mark.parametrize(
    "module, make, agent", [(plain, Cards85, "ppo"), (plain, Jobs, "c51"), (maskable, Signal15, "ppo")]
)
def test_it_gets_the_returns_of_our_own_loop(module, make, agent, count):
    policy, envs = untrained(make, agent=agent, memory="lstm"), env_util.make_vec_env(make, count, seed=7)
    returns, _ = module.evaluate_policy(policy, envs, 3 * count, return_episode_rewards=True)
    wanted = [x for i in range(count) for x in own_returns(policy, make(), 7 + i)]
    assert sorted(returns) == pytest.approx(sorted(wanted), abs=1e-5)
