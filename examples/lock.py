"""A task that chance cannot solve, as a JAX environment, with a player that knows how."""

import jax
import jax.numpy as jnp
from gymnasium import spaces

import jaxrl_masked as jm

KEYS, DIALS = 3, 6


def lock(doors=16):
    """Open every door in a row, for a reward of 1. One wrong move ends the episode with nothing.

    Each door shows a symbol, and opens to that symbol plus the key, modulo 6. The key shows only at the
    first door. The right dial is always legal, and each other one half of the time, so random play opens
    a door with a chance near 1/3, and all 16 about once in 55 million episodes.
    """

    def arrive(rng, key, door, wrong):
        symbol_rng, mask_rng = jax.random.split(rng)
        symbol = jax.random.randint(symbol_rng, (), 0, DIALS)
        right = (symbol + key) % DIALS
        return {"key": key, "door": door, "right": right}, jm.TimeStep(
            obs={"symbol": symbol, "key": jnp.where(door == 0, key, KEYS)},
            mask=jax.random.bernoulli(mask_rng, 0.5, (DIALS,)) | (jnp.arange(DIALS) == right),
            reward=(door == doors) & ~wrong,
            terminated=(door == doors) | wrong,
        )

    def reset(rng, params):
        key_rng, rng = jax.random.split(rng)
        return arrive(rng, jax.random.randint(key_rng, (), 0, KEYS), jnp.int32(0), jnp.bool_(False))

    def step(rng, state, action, params):
        return arrive(rng, state["key"], state["door"] + 1, action != state["right"])

    shown = spaces.Dict(symbol=spaces.Discrete(DIALS), key=spaces.Discrete(KEYS + 1))
    return jm.Env(reset=reset, step=step, observation_space=shown, action_space=spaces.Discrete(DIALS))


def expert(obs, *, mask, env):
    """For a JAX environment, `env` is its state."""
    return env["right"]
