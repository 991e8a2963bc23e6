"""Reinforcement learning in JAX for problems with legal-action masks and memory."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

import_module(f"{__name__}.system.forks")  # registers its hook before the program can fork

# The public names, under the modules that define them.
_EXPORTS = {
    "config.schema": ["Config"],
    "config.trust": ["trust"],
    "core.types": ["TimeStep"],
    "envs.games.jax_game": ["Game"],
    "envs.jax.env": ["Env"],
    "envs.libraries.from_tf_agents": ["from_tf_agents"],
    "errors": ["UsageError"],
    "evaluation.checking.check": ["Check", "check"],
    "evaluation.compare": ["compare"],
    "evaluation.comparison": ["Comparison"],
    "evaluation.evaluate": ["evaluate"],
    "evaluation.results": ["Evaluation"],
    "evaluation.record": ["record"],
    "evaluation.saving": ["save_episodes"],
    "policy.policy": ["Policy", "load"],
    "recordings.recording": ["Recording"],
    "runs.callback": ["Report"],
    "runs.exploit": ["Exploitability", "exploit"],
    "runs.fit": ["Run", "fit"],
    "sweeps.sweep": ["Sweep", "sweep"],
}
_MODULE_OF = {name: module for module, names in _EXPORTS.items() for name in names}
_MODULES = ("job_shop", "pure")

if TYPE_CHECKING:  # type checkers cannot read a computed `__all__`, but take `X as X` as public
    from jaxrl_masked import job_shop as job_shop
    from jaxrl_masked import pure as pure
    from jaxrl_masked.config.schema import Config as Config
    from jaxrl_masked.config.trust import trust as trust
    from jaxrl_masked.core.types import TimeStep as TimeStep
    from jaxrl_masked.envs.games.jax_game import Game as Game
    from jaxrl_masked.envs.jax.env import Env as Env
    from jaxrl_masked.envs.libraries.from_tf_agents import from_tf_agents as from_tf_agents
    from jaxrl_masked.errors import UsageError as UsageError
    from jaxrl_masked.evaluation.checking.check import Check as Check
    from jaxrl_masked.evaluation.checking.check import check as check
    from jaxrl_masked.evaluation.compare import compare as compare
    from jaxrl_masked.evaluation.comparison import Comparison as Comparison
    from jaxrl_masked.evaluation.evaluate import evaluate as evaluate
    from jaxrl_masked.evaluation.record import record as record
    from jaxrl_masked.evaluation.results import Evaluation as Evaluation
    from jaxrl_masked.evaluation.saving import save_episodes as save_episodes
    from jaxrl_masked.policy.policy import Policy as Policy
    from jaxrl_masked.policy.policy import load as load
    from jaxrl_masked.recordings.recording import Recording as Recording
    from jaxrl_masked.runs.callback import Report as Report
    from jaxrl_masked.runs.exploit import Exploitability as Exploitability
    from jaxrl_masked.runs.exploit import exploit as exploit
    from jaxrl_masked.runs.fit import Run as Run
    from jaxrl_masked.runs.fit import fit as fit
    from jaxrl_masked.sweeps.sweep import Sweep as Sweep
    from jaxrl_masked.sweeps.sweep import sweep as sweep
else:
    __all__ = sorted([*_MODULE_OF, *_MODULES])


def __getattr__(name: str) -> Any:
    """Import a public name on first use, so that `--help`, config errors and workers never wait for JAX."""
    if name in _MODULES:
        return import_module(f"{__name__}.{name}")
    if name in _MODULE_OF:
        return getattr(import_module(f"{__name__}.{_MODULE_OF[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*_MODULE_OF, *_MODULES]
