"""The device tests. Each measures one figure on JAX's default device, and holds it to a limit."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import jaxrl_masked as jm
from jaxrl_masked.agents.c51 import sum_tree
from jaxrl_masked.config.cells import CELLS
from jaxrl_masked.config.network import NetworkConfig
from jaxrl_masked.config.reading import resolve
from jaxrl_masked.core.spec import Task
from jaxrl_masked.core.types import Inputs, index
from jaxrl_masked.networks.encoders import normalizer
from jaxrl_masked.networks.network import make_actor_critic
from jaxrl_masked.runtime.tuning import CPU
from jaxrl_masked.training.setup import prepare
from scripts.benchmarks.accelerator.worker import Item, tuned

COLUMNS = ("test", "result", "figure", "limit")
PAIRS = {"env": "builtin/Pairs", "devices": 1, "quiet": True, "eval": {"episodes": 100, "every": "off"}}
SMALL = {"encoder_sizes": [64], "memory_sizes": [64], "head_sizes": [64]}
BRIEF = PAIRS | {"total_steps": 2048, "network": SMALL | {"memory": "mingru"}}
# Of a whole array's norm. TF32 keeps 11 bits of each operand and bfloat16, which is a TPU's default, keeps 8.
FULL_PRECISION, REDUCED_PRECISION = 1e-4, 3e-2
WHOLE_RUN = 1e-2  # over `BRIEF`, in which rounding may change a sampled action


def at_most(limit: float, figure: Callable[[], float]) -> tuple[str, ...]:
    if not (value := figure()) <= limit:
        raise AssertionError(f"{value:.3g}, where at most {limit:g} is allowed")
    return "passed", f"{value:.3g}", f"at most {limit:g}"


def at_least(limit: float, figure: Callable[[], float]) -> tuple[str, ...]:
    if not (value := figure()) >= limit:
        raise AssertionError(f"{value:.3g}, where at least {limit:g} is needed")
    return "passed", f"{value:.3g}", f"at least {limit:g}"


def relative_error(found: Any, wanted: Any) -> float:
    """The norm of two trees' difference, over that of the second."""
    found, wanted = (np.concatenate([np.ravel(x) for x in jax.tree.leaves(y)]) for y in (found, wanted))
    return float(np.linalg.norm(found - wanted) / np.linalg.norm(wanted))


def pairs_task() -> Task:
    return prepare(resolve(PAIRS)).interface.task


def error_against_cpu(memory: str, precision: str | None, matmul: str = "float32") -> float:
    """The worst error of a network's outputs and its parts' gradients, against the CPU's own path."""
    task, rng, shape = pairs_task(), np.random.default_rng(0), (32, 16)
    ours, plain = (
        make_actor_critic(task, NetworkConfig(memory=memory, matmul=x, **SMALL)) for x in (matmul, "float32")
    )
    inputs = Inputs(
        obs=jax.tree.map(lambda x: rng.integers(14, size=shape).astype(x.dtype), task.obs),
        mask=rng.random((*shape, 14)) < 0.5,
        prev_action=rng.integers(14, size=shape, dtype=np.int32),
        first=rng.random(shape) < 0.1,
    )

    def both_passes(network: Any, params: Any) -> Any:
        def loss(params: Any) -> Any:
            _, outputs = network.apply(params, network.empty_carry(shape[1]), inputs)
            return sum(jnp.square(x - 1).mean() for x in outputs), outputs

        gradients, outputs = jax.grad(loss, has_aux=True)(params)
        return [*gradients["torso"].values(), gradients["actor"], *outputs]

    with jax.default_device(jax.devices("cpu")[0]), tuned(**CPU._asdict()):
        params = jax.device_get(jax.jit(plain.init)(jax.random.key(0)))
        wanted = jax.jit(partial(both_passes, plain))(params)
    with jax.default_matmul_precision(precision):
        found = jax.jit(partial(both_passes, ours))(params)
    return float(np.max(list(map(relative_error, found, wanted))))


def illegal_probability() -> float:
    """All that illegal actions get: probability, gradient, draws and argmaxes. Their logits are NaN."""
    rng = np.random.default_rng(0)
    mask = (rng.random((4096, 91)) < 0.2) | np.eye(91, dtype=bool)[rng.integers(91, size=4096)]
    logits = np.where(mask, 30 * rng.normal(size=mask.shape), np.nan).astype(np.float32)

    def total(logits: jax.Array, mask: jax.Array) -> jax.Array:
        gradient = jax.grad(lambda x: jm.pure.masked_entropy(x, mask).sum())(logits)
        chosen = [jm.pure.masked_sample(jax.random.key(0), logits, mask), jm.pure.masked_argmax(logits, mask)]
        given = [
            jm.pure.masked_probabilities(logits, mask),
            gradient,
            *(jax.nn.one_hot(x, 91) for x in chosen),
        ]
        return sum((jnp.abs(x) * ~mask).sum() for x in given)

    return float(jax.jit(total)(logits, mask))


def log_prob_gap() -> float:
    """The largest gap between a log-probability as PPO acted and as it learns, which its ratio would show."""
    setup = prepare(resolve(PAIRS, {"network": SMALL}))
    agent, network = setup.agent, make_actor_critic(setup.interface.task, setup.config.network)
    collector = jm.pure.make_collector(PAIRS["env"], agent)

    def gap(key: jax.Array) -> jax.Array:
        weights = (state := agent.init(key)).weights
        # A new policy is nearly uniform, which would hide any error.
        params = weights.params | {"actor": jax.tree.map(lambda x: 10 * x, weights.params["actor"])}
        state = state._replace(weights=weights._replace(params=params))
        _, rollout = collector.collect(state, collector.init(key), key)
        inputs = normalizer.standardize(weights.normalizer, index(rollout.inputs, slice(-1)))
        _, outputs = network.apply(params, index(rollout.carry, 0), inputs)
        again = jm.pure.masked_log_prob(outputs.logits, inputs.mask, rollout.action)
        return jnp.where(rollout.valid, jnp.abs(again - rollout.extras["log_prob"]), 0).max()

    return float(jax.jit(gap)(jax.random.key(0)))


def draws_unlike_the_cpus() -> float:
    """The share of draws from a sum tree that differ on the CPU. Whole priorities have exact sums."""
    priority = np.random.default_rng(0).integers(4000, size=1024).astype(np.float32)

    def draw(priority: jax.Array) -> jax.Array:
        levels = sum_tree.assign(sum_tree.empty(len(priority)), jnp.arange(len(priority)), priority)
        return sum_tree.draw(levels, jax.random.key(0), 100_000)[0]

    here, on_cpu = (
        jax.jit(draw)(jax.device_put(priority, x[0])) for x in (jax.devices(), jax.devices("cpu"))
    )
    return float(np.mean(np.asarray(here) != np.asarray(on_cpu)))


def projection_error() -> float:
    """The largest error in the mass or the mean of a projected distribution, both of which it must keep."""
    rng, atoms = np.random.default_rng(0), np.linspace(-1, 1, 51)
    values, mass = np.float32(rng.uniform(-1, 1, (256, 51))), np.float32(rng.dirichlet(np.ones(51), 256))
    found = np.asarray(jax.jit(partial(jm.pure.project, v_min=-1.0, v_max=1.0, atoms=51))(values, mass))
    return float(np.abs([found.sum(1) - 1, found @ atoms - (values * mass).sum(1)]).max())


def resuming_error() -> float:
    """The error of a resumed run's params, which is 0 if it went on bit for bit.

    Each part has a callback, since one without would be compiled as another program.
    """
    whole = jm.fit(BRIEF, out="whole", callback=lambda report: False)
    jm.fit(BRIEF, out="parts", callback=lambda report: report.env_steps > 500)
    return error_between(jm.fit(BRIEF, out="parts", resume=True, callback=lambda report: False), whole)


def many_iterations_error() -> float:
    """The error of a run's params with many iterations in each call, against one in each."""
    with tuned(iterations_per_call=1):
        single = jm.fit(BRIEF)
    return error_between(jm.fit(BRIEF), single)


def error_between(run: jm.Run, other: jm.Run) -> float:
    assert run.summary["env_steps"] == other.summary["env_steps"]
    return relative_error(*(x.policy._data.weights.params for x in (run, other)))


def learned_return(**keys: Any) -> float:
    """On Pairs, where the return is 1 without memory and 3 with it."""
    return jm.fit(PAIRS, **keys).summary["eval_return_mean"]


def cloned_return() -> float:
    """On Pairs, from a script that remembers."""

    def script(obs: Any, *, mask: np.ndarray, env: Any) -> int:
        return int(next(card for card in [*np.asarray(env.dealer), len(mask) - 1] if mask[card]))

    jm.record(script, PAIRS["env"], 400, out="episodes")
    return learned_return(agent="bc", imitation={"data": "episodes"}, bc={"epochs": 40}, network=SMALL)


def _item(name: str, judge: Any, limit: float, figure: Any, *given: Any, **named: Any) -> Item:
    return Item(name, partial(judge, limit, partial(figure, *given, **named)))


def _against_cpu(name: str, limit: float, *given: Any) -> Item:
    return _item(f"{given[0]} against the CPU, {name}", at_most, limit, error_against_cpu, *given)


ITEMS = [
    _item("masks: all that illegal actions get", at_most, 0, illegal_probability),
    _item("C51's projection: error in mass or mean", at_most, 1e-5, projection_error),
    _item("replay: share of draws unlike the CPU's", at_most, 1e-4, draws_unlike_the_cpus),
    _item("log-probabilities: acting against learning", at_most, REDUCED_PRECISION, log_prob_gap),
    _item("PPO learns Pairs: return", at_least, 2, learned_return),
    *(_against_cpu("highest precision", FULL_PRECISION, memory, "highest") for memory in CELLS),
    _against_cpu("default precision", REDUCED_PRECISION, "gru", None),
    _against_cpu("bfloat16", REDUCED_PRECISION, "gru", None, "bfloat16"),
    _item("resuming: error in the params; 0 is bit for bit", at_most, WHOLE_RUN, resuming_error),
    _item("many iterations in a call against one", at_most, WHOLE_RUN, many_iterations_error),
    _item("C51 learns Pairs: return", at_least, 2, learned_return, agent="c51"),
    _item("cloning learns Pairs: return", at_least, 2, cloned_return),
]
