"""Collection on the host and learning in one compiled call, for Gymnasium environments."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrl_masked.agents.contract import Agent
from jaxrl_masked.codec.interface import Interface
from jaxrl_masked.codec.unpacking import as_time_steps, unpack_rows
from jaxrl_masked.core.types import Rollout, Tree, as_key
from jaxrl_masked.rollouts.collector_group import CollectorGroup
from jaxrl_masked.rollouts.episodes import RolloutOutcomes
from jaxrl_masked.rollouts.host_collector import Acting
from jaxrl_masked.runtime.bundling import Bundler
from jaxrl_masked.runtime.compiling import compile_in_background, compiler_options, shapes_of
from jaxrl_masked.runtime.packing import from_words, pack, to_words, unpack
from jaxrl_masked.runtime.seeds import env_seeds, key_data


class HostRunner:
    """The runner for Gymnasium environments, which are stepped on the host between compiled calls.

    Args:
      make: gives the collectors of an environment for each seed
    """

    def __init__(
        self,
        make: Callable[[list[int]], CollectorGroup],
        interface: Interface,
        agent: Agent,
        watch: Callable[[np.ndarray], None] | None,
    ) -> None:
        self._make, self._interface, self._agent = make, interface, agent
        self._layout, self._watch = interface.layout(), watch
        self._batch = agent.num_envs // agent.shards.hosts
        self._own = slice(agent.shards.host * self._batch, (agent.shards.host + 1) * self._batch)
        self._for_acting = agent.for_acting or (lambda state: state)
        self._learn: Any = None

    @contextmanager
    def playing(self, rng: np.random.Generator) -> Iterator[Self]:
        """A context in which it has fresh environments, seeded from `rng`."""
        with closing(self._make(env_seeds(rng, self._agent.num_envs)[self._own])) as collectors:
            self._collectors, self._rng = collectors, rng
            yield self

    @property
    def processes(self) -> int:
        """The number of this host's processes that collect, once it has begun."""
        return self._collectors.processes

    def start_compiling(self, state: Tree, demos: Rollout | None) -> None:
        """Trace the learner for a `state` of these shapes, and have another thread compile it."""
        agent, steps, batch = self._agent, self._agent.rollout_length, self._agent.num_envs
        carry = jax.eval_shape(lambda: agent.empty_carry(batch))
        acting_state = self._for_acting(agent.shards.own_shapes(state, agent.state_axes))
        self._bundler, self._carry_nesting = Bundler(acting_state), jax.tree.structure(carry)

        def words(layout: np.dtype[Any], *leading: int) -> jax.ShapeDtypeStruct:
            return jax.ShapeDtypeStruct((*leading, batch, layout.itemsize // 4), np.uint32)

        _, acted = jax.eval_shape(self._act_on_rows, acting_state, carry, words(self._layout))
        self._acted_layout = np.dtype([(name, x.dtype, x.shape[1:]) for name, x in sorted(acted.items())])
        stored = steps // agent.sequence_length + 1
        carries = [jax.ShapeDtypeStruct((stored, *x.shape), x.dtype) for x in jax.tree.leaves(carry)]
        rollout = words(self._layout, steps + 1), words(self._acted_layout, steps), carries
        axes = (agent.state_axes, 1, 1, 1, None, None, None)
        out_axes = (agent.state_axes, None, None)
        learn = agent.shards.jit(self._unpack_and_learn, axes, out_axes, donate_argnums=0)
        self._learn = compile_in_background(
            learn.lower(state, *rollout, np.zeros(2, np.uint32), np.int32(0), demos)
        )

    def begin(self, state: Tree, demos: Rollout | None = None, saved: dict[str, Any] | None = None) -> None:
        """Reset, and compile. Any `saved` episodes end as at a time limit, so nothing spans the gap."""
        if self._learn is None:
            self.start_compiling(shapes_of(state), demos)
        self._collectors.wait_for_envs()
        agent, row, batch = self._agent, None, self._batch // self.processes
        if saved:
            rows = np.zeros(self._batch, self._layout)
            for name, column in saved["row"].items():
                rows[name] = column[self._own]
            rows["truncated"] = True
            row = to_words(rows)
        own = agent.shards.first_shard(self._for_acting(state))
        self._bundle = jax.device_put(self._bundler.bundle(own))
        empty_carry = jax.jit(
            agent.empty_carry, static_argnums=0, compiler_options=compiler_options(once=True)
        )
        carry = jax.device_get(jax.tree.leaves(empty_carry(batch)))
        acting = Acting(self._acted_layout, carry, agent.sequence_length)
        given = (self._bundle, self._bundler.rest(own), carry, to_words(np.zeros(batch, self._layout)))
        self._row = self._collectors.begin(self._act_on_words, given, acting, row)
        self._learn.result()

    def snapshot(self) -> dict[str, Any]:
        """Its part of a checkpoint. Every host must ask."""
        shards = self._agent.shards
        rows = from_words(np.array(shards.fetch(shards.join_hosts(self._row, 0))), self._layout)
        return {"row": {name: rows[name] for name in self._layout.names or () if name != "infos"}}

    def iterate(
        self, state: Tree, iteration: int, demos: Rollout | None = None
    ) -> tuple[Tree, RolloutOutcomes, dict[str, Any]]:
        """Collect one rollout and learn from it. The buffers of `state` are donated."""
        agent, shards = self._agent, self._agent.shards
        rest = shards.first_shard(self._bundler.rest(self._for_acting(state)))  # one device acts for its host
        # A key for each environment, so that its draws are the same in whichever process or host it is.
        keys, key = key_data(self._rng, agent.rollout_length, agent.num_envs), key_data(self._rng)
        rollout = self._collectors.collect((self._bundle, rest), keys[:, self._own])
        rows, self._row = from_words(rollout.rows, self._layout), rollout.rows[-1]
        if self._watch:
            self._watch(rows)
        given = (*shards.join_hosts(rollout, 1), key, np.int32(iteration), demos)
        state, bundle, metrics = self._learn.result()(state, *given)
        self._bundle = shards.first_shard(bundle)
        arrivals = rows["reward"], rows["terminated"], rows["truncated"]
        outcomes = RolloutOutcomes(*arrivals, rows["infos"] if self._interface.info_keys else None)
        return state, *shards.fetch((shards.join_hosts(outcomes, 1), metrics))

    def _act_on_rows(self, state: Tree, carry: Tree, words: Array) -> tuple[Tree, dict[str, Array]]:
        inputs, fields = unpack_rows(self._interface, self._layout, words)
        keys = jax.vmap(as_key)(fields["key"])
        carry, action, extras = self._agent.act(state, carry, inputs, keys, greedy=False)
        return carry, extras | {"action": action}

    def _act_on_words(
        self, bundle: Array, rest: list[Array], carry: list[Array], words: Array
    ) -> tuple[list[Array], Array]:
        state = self._bundler.unbundle(bundle, rest)
        carry, acted = self._act_on_rows(state, jax.tree.unflatten(self._carry_nesting, carry), words)
        return jax.tree.leaves(carry), pack(dict(sorted(acted.items())), len(words))

    def _unpack_and_learn(
        self,
        state: Tree,
        rows: Array,
        acted: Array,
        carries: list[Array],
        key: Array,
        iteration: Array,
        demos: Rollout | None,
    ) -> Any:
        inputs, fields = unpack_rows(self._interface, self._layout, rows)
        extras = unpack(acted, self._acted_layout)
        rollout = Rollout(
            rows=as_time_steps(self._interface, fields),
            action=extras.pop("action"),
            extras=extras,
            carry=jax.tree.unflatten(self._carry_nesting, carries),
            prev_action=inputs.prev_action[0],
            first=inputs.first[0],
        )
        state, metrics = self._agent.learn(state, rollout, as_key(key), iteration=iteration, demos=demos)
        return state, self._bundler.bundle(self._for_acting(state), jnp), metrics
