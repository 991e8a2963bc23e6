"""JAX environments that the host steps together, each through one episode from a seed of its own."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrl_masked.codec import jax_rows
from jaxrl_masked.codec.interface import Interface
from jaxrl_masked.core.types import TimeStep, Tree, as_key, index, select
from jaxrl_masked.envs.gym.batch import env_error
from jaxrl_masked.envs.jax.env import Env, is_traced, split_params
from jaxrl_masked.runtime.compiling import compiler_options


class JaxBatch:
    """JAX environments with the calls and the records of a `GymBatch` that plays each episode once.

    The key of step t is made of the episode's seed and t, so no other episode has any bearing on it.

    Args:
      in_a_game: whether `env` is a seated game, whose state has a `standing`

    Attributes:
      states, observations: [B], the latest, on the device and as the environment gave them
    """

    def __init__(self, env: Env, interface: Interface, in_a_game: bool = False) -> None:
        self._standing = (lambda state: state.standing) if in_a_game else (lambda _: jnp.zeros(2, jnp.int32))
        arrays, params_from = split_params(env)
        self._interface, self._arrays = interface, jax.device_put(arrays)

        def reset(key: Array, arrays: list[Array]) -> Any:
            state, timestep = jax_rows.with_strong_types(env.reset(as_key(key), params_from(arrays)))
            return self._results(state, replace(timestep, reward=0.0, terminated=False, truncated=False))

        def step(key: Array, state: Tree, code: Array, playing: Array, arrays: list[Array]) -> Any:
            action = jax_rows.decode_action(interface.actions, code)
            after, timestep = jax_rows.with_strong_types(
                env.step(as_key(key), state, action, params_from(arrays))
            )
            return self._results(select(playing, after, state), timestep)

        self._reset = jax.jit(jax.vmap(reset, (0, None)), compiler_options=compiler_options())
        self._step = jax.jit(jax.vmap(step, (0, 0, 0, 0, None)), compiler_options=compiler_options())

    def set_params(self, params: Tree) -> None:
        """Replace the arrays of the environment's params with those in `params`, without recompiling."""
        self._arrays = jax.device_put([leaf for leaf in jax.tree.leaves(params) if is_traced(leaf)])

    def restart(self, seeds: Sequence[int | None]) -> np.ndarray:
        """The first records [B] of an episode for each of the `seeds`. One with no seed only rests."""
        self._records = np.zeros(len(seeds), self._interface.layout())
        self._keys = np.array([(seed or 0, 0) for seed in seeds], np.uint32)
        self._playing = np.array([seed is not None for seed in seeds])
        self._records["first"] = True
        return self._write(*self._reset(self._keys, self._arrays))

    def step(self, actions: np.ndarray) -> np.ndarray:
        """The next records [B], after the action codes [B]. Those past an episode's end mean nothing."""
        self._keys = self._keys + np.array([0, 1], np.uint32)
        self._records["first"], self._records["prev_action"] = False, actions
        return self._write(
            *self._step(self._keys, self.states, np.array(actions), self._playing, self._arrays)
        )

    def close(self) -> None:
        """Nothing is held that would have to be freed."""

    def _results(self, state: Tree, timestep: TimeStep) -> Any:
        """One environment's state, observation and raw row, and the fields of its record."""
        raw = jax_rows.raw_row(self._interface, timestep)
        fields = {
            "mask": jax_rows.row_mask(self._interface.actions, raw),
            "sound": jax_rows.passes_checks(self._interface, index(raw, (None, None)))[0, 0],
        }
        fields |= {name: getattr(raw, name) for name in ("reward", "terminated", "truncated")}
        fields["obs"] = jax_rows.network_obs(self._interface, raw.obs)
        fields["standing"] = self._standing(state)
        return state, timestep.obs, raw, fields

    def _write(self, states: Tree, observations: Tree, raw: TimeStep, fields: dict[str, Any]) -> np.ndarray:
        """Check the `fields` [B] of the episodes that are being played, and put them in the records."""
        self.states, self.observations, records = states, observations, self._records
        fields = jax.tree.map(np.asarray, fields)
        chex.assert_shape(fields["sound"], records.shape)
        for i in np.flatnonzero(self._playing & ~fields["sound"]).tolist():
            raise env_error(jax_rows.row_error(self._interface, index(raw, i)), i, int(self._keys[i, 1]))
        jax.tree.map(np.copyto, self._interface.nest(records), fields["obs"])
        for name in ("reward", "terminated", "truncated", "standing"):
            records[name] = fields[name]
        # As in any row, a last one that allows nothing keeps the mask before it.
        fresh = self._interface.actions.has_legal_action(fields["mask"]) & ~fields["terminated"]
        np.copyto(records["mask"], fields["mask"], where=fresh[:, None])
        self._playing = self._playing & ~(fields["terminated"] | fields["truncated"])
        return records
