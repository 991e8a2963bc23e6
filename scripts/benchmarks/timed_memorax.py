"""One measurement of memorax's recurrent PPO, in the peer's own environment."""

import argparse
import json
import os
import time

os.environ |= {"WANDB_MODE": "disabled", "WANDB_ERROR_REPORTING": "false", "NEPTUNE_MODE": "disabled"}

import flax.linen as nn
import gymnax
import jax
import optax
from memorax.algorithms import PPO, PPOConfig
from memorax.networks import RNN, FeatureExtractor, Network, heads

WIDTH, ROLLOUT_LENGTH = 128, 128


class Actor(heads.Categorical):
    @nn.compact
    def __call__(self, x, **_):
        return heads.Categorical(self.action_dim)(nn.tanh(nn.Dense(WIDTH)(x)))


class Critic(heads.VNetwork):
    @nn.compact
    def __call__(self, x, **_):
        return heads.VNetwork()(nn.tanh(nn.Dense(WIDTH)(x)))


def network(head: nn.Module) -> Network:
    encoder = FeatureExtractor(observation_extractor=nn.Sequential((nn.Dense(WIDTH), nn.tanh)))
    return Network(feature_extractor=encoder, torso=RNN(cell=nn.GRUCell(WIDTH)), head=head)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--num-envs", type=int, required=True)
    parser.add_argument("--steps", type=int, required=True)
    arguments = parser.parse_args()

    config = PPOConfig(
        name="ppo",
        num_envs=arguments.num_envs,
        num_eval_envs=0,
        num_steps=ROLLOUT_LENGTH,
        gamma=0.99,
        gae_lambda=0.9,
        num_minibatches=4,
        update_epochs=4,
        normalize_advantage=True,
        clip_coef=0.2,
        clip_vloss=False,
        ent_coef=0.01,
        vf_coef=0.5,
    )
    adam = optax.chain(optax.clip_by_global_norm(0.5), optax.adam(2e-3, eps=1e-5))
    agent = PPO(config, *gymnax.make("CartPole-v1"), network(Actor(2)), network(Critic()), adam, adam)
    steps = arguments.steps // config.batch_size * config.batch_size

    began = time.perf_counter()
    key, state = agent.init(jax.random.key(0))
    train = jax.jit(lambda key, state: agent.train(key, state, steps)[1]).lower(key, state).compile()
    compiled = time.perf_counter()
    jax.block_until_ready(train(key, state))
    rate = steps / (time.perf_counter() - compiled)
    print(json.dumps({"steps_per_second": rate, "compile_seconds": compiled - began}))
