"""Detecting an inverted mask, in an environment that penalises illegal actions instead of raising."""

import time
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from jaxrl_masked.codec import mask_forms
from jaxrl_masked.codec.interface import Interface
from jaxrl_masked.codec.numbers import as_numbers
from jaxrl_masked.envs.games.host_game import HostGame
from jaxrl_masked.envs.gym import calls as gym_calls
from jaxrl_masked.runtime.seeds import env_seeds

_MAX_STEPS = 400
_TIMEOUT_SECONDS = 1.0
_MAX_EPISODE_STEPS = 25  # so that an episode that never ends does not supply every sample
_MIN_SAMPLE_COUNT = 20  # of allowed actions, and of forbidden ones
_MIN_EFFECT_SIZE = 1.0  # the difference of the mean rewards, in pooled standard deviations
_MIN_T_STATISTIC = 5.0


class _Sample(NamedTuple):
    """One step from a state whose mask has both allowed and forbidden actions."""

    is_allowed: bool
    reward: float
    is_rejected: bool  # whether the episode ended, or the mask stayed the same


def find_inversion_hints(env: Any, interface: Interface, rng: np.random.Generator) -> Iterator[str]:
    """Yield a hint if the actions that the mask forbids earn far more than those that it allows.

    It plays forbidden actions, and stops at the first exception, which shows that the mask is enforced.
    """
    if not interface.task.masked:
        return
    samples: list[_Sample] = []
    with suppress(Exception, SystemExit):
        samples = list(_play_both_sides(env, interface.with_max_legal(None), rng))
    allowed = np.array([x for x in samples if x.is_allowed], float)
    forbidden = np.array([x for x in samples if not x.is_allowed], float)
    if min(len(allowed), len(forbidden)) < _MIN_SAMPLE_COUNT:
        return
    _, allowed_mean, allowed_rejections = allowed.mean(0)
    _, forbidden_mean, forbidden_rejections = forbidden.mean(0)
    # Where legal actions have a cost, an illegal one that is ignored or ends the episode also earns more.
    if forbidden_rejections > max(allowed_rejections, 0.95):
        return
    variances = np.array([allowed[:, 1].var(), forbidden[:, 1].var()])
    standard_error = np.sqrt((variances / [len(allowed), len(forbidden)]).sum())
    threshold = max(_MIN_EFFECT_SIZE * np.sqrt(variances.mean()), _MIN_T_STATISTIC * standard_error)
    if forbidden_mean - allowed_mean > threshold and not np.isclose(forbidden_mean, allowed_mean):
        yield (
            f"The actions that {interface.source} allows earn far less than those that it forbids: a mean "
            f"reward of {allowed_mean:.3g} against {forbidden_mean:.3g}, in {len(samples)} steps.\n"
            "The mask may be inverted. It must be 1 or True for a legal action."
        )


def _play_both_sides(env: Any, interface: Interface, rng: np.random.Generator) -> Iterator[_Sample]:
    """Yield the steps of random play that takes an allowed or a forbidden action with equal probability."""
    actions = interface.actions
    method = gym_calls.mask_method(env, interface.source.method)
    game = env.unwrapped if isinstance(env.unwrapped, HostGame) else None

    def read_mask(obs: Any, info: Any) -> np.ndarray:
        mask = gym_calls.read_mask(interface.source, method, obs, info)
        return mask_forms.flatten_mask(mask, actions, interface.source, as_numbers) == 1

    deadline = time.perf_counter() + _TIMEOUT_SECONDS
    mask = None
    for step_index in range(_MAX_STEPS):
        if mask is None or not mask.any() or step_index % _MAX_EPISODE_STEPS == 0:
            mask = read_mask(*gym_calls.reset(env, *env_seeds(rng, 1)))
        is_allowed = bool(mask.all() or rng.random() < 0.5)
        code = actions.draw(rng, mask if is_allowed else _invert_mask(mask, interface))
        action = actions.decode_to_list(np.array([code], actions.code.base))[0]
        if game:  # whose `step` returns the first player's reward, not the mover's
            player_id = game.seat
            reward = game.move(action)[player_id]
            next_mask = None if game.seat < 0 else read_mask(*game.view(game.seat))
        else:
            obs, reward, terminated, truncated, info = gym_calls.step(env, action)
            next_mask = None if terminated or truncated else read_mask(obs, info)
        if not mask.all():
            yield _Sample(is_allowed, float(reward), next_mask is None or np.array_equal(mask, next_mask))
        if time.perf_counter() > deadline:
            return
        mask = next_mask


def _invert_mask(mask: np.ndarray, interface: Interface) -> np.ndarray:
    """Return the complement of `mask` [A]. An action component with no forbidden value keeps its values."""
    assert mask.shape == (interface.actions.width,)
    boundaries = np.cumsum(interface.actions.counts)[:-1].tolist() if interface.actions.factored else []
    return np.concatenate([x if x.all() else ~x for x in np.split(mask, boundaries)])
