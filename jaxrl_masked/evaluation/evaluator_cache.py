"""Reuse of one compiled evaluator across the instances of a JAX environment that have the same shapes."""

from collections.abc import Mapping
from typing import Any

from jaxrl_masked.envs.jax.env import Env, compute_program_key
from jaxrl_masked.envs.loading import env_factory
from jaxrl_masked.evaluation.evaluator import Evaluator


class EvaluatorCache:
    """The evaluators of one evaluation's single-player JAX environments, by program key.

    It must not outlive the evaluation: a key does not cover the globals of an imported module.
    """

    def __init__(self) -> None:
        self._evaluators: dict[bytes | None, Evaluator] = {}

    def add_evaluator(self, evaluator: Evaluator) -> None:
        """Store `evaluator` if other instances can share its compiled programs."""
        env = evaluator.opened.env
        if isinstance(env, Env) and not evaluator.opened.game and (key := compute_program_key(env)):
            self._evaluators[key] = evaluator

    def find_evaluator(self, env: Any, env_kwargs: Mapping[str, Any] | None) -> Evaluator | None:
        """Return an evaluator for `env` made with `env_kwargs` that needs no tracing, or None."""
        if not self._evaluators:  # in particular, a Gymnasium environment is never made here
            return None
        instance_env = env_factory(env, dict(env_kwargs or {}))()
        if not isinstance(instance_env, Env):
            return None
        evaluator = self._evaluators.get(compute_program_key(instance_env))
        return evaluator and evaluator.copy_with_params(instance_env.params)
