"""Opening the environment in which a player is evaluated or recorded."""

import warnings
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from jaxrl_masked.codec.building import InterfaceSettings
from jaxrl_masked.codec.mask_sources import sources_in_obs
from jaxrl_masked.config import parsers
from jaxrl_masked.config.agents.registry import AGENTS
from jaxrl_masked.config.reading import UNSAVED, read_keys, read_mapping, resolve
from jaxrl_masked.config.schema import Config, evaluation_env, merge_kwargs
from jaxrl_masked.config.trust import require_trust
from jaxrl_masked.envs.loading import is_env_instance
from jaxrl_masked.envs.opening import OpenedEnv, open_env
from jaxrl_masked.errors import UsageError, key_conflict
from jaxrl_masked.evaluation.players import is_saved_policy
from jaxrl_masked.policy.file import PolicyData
from jaxrl_masked.policy.resizing import suited_to
from jaxrl_masked.system.files import user_path
from jaxrl_masked.system.imports import import_name, is_same_target
from jaxrl_masked.system.run_files import find_run_config


class ResolvedKwargs(dict[str, Any]):
    """The `env_kwargs` of a command, which has already merged in those of the run that apply."""


def resolve_env(players: list[Any], env: Any, env_kwargs: Mapping[str, Any] | None) -> tuple[Any, Any]:
    """Return the `env` and `env_kwargs` to evaluate `players` on. `env` defaults to the first run's."""
    if env is not None:
        return env, resolve_env_kwargs(players, env, env_kwargs)
    env, run_kwargs = env_of_first_run(players)
    return env, merge_kwargs(run_kwargs, env_kwargs or {})


def resolve_env_kwargs(players: list[Any], env: Any, env_kwargs: Mapping[str, Any] | None) -> Any:
    """Return `env_kwargs` merged over the first run's if `env` is that run's own, as with `--env`.

    An empty `env_kwargs` clears the run's. Its `eval.env_kwargs` never apply to a named `env`.
    """
    if isinstance(env_kwargs, ResolvedKwargs):
        return dict(env_kwargs)
    if env_kwargs is not None and not (isinstance(env_kwargs, Mapping) and env_kwargs):
        return env_kwargs  # empty, or of a type that Config rejects
    for player in players:
        is_run_object = isinstance(config := getattr(player, "config", None), Config)
        config_path = find_run_config(user_path(player)) if is_saved_policy(player) else None
        content = read_mapping(config if is_run_object else config_path)
        if content.get("env") is not None:
            break
    else:
        return env_kwargs
    saved = read_keys(
        {key: x for key, x in content.items() if key.partition(".")[0] in ("env", "env_kwargs")}
    )
    if saved.keys() == {"env"}:
        return env_kwargs
    if not is_same_target(env, saved["env"]):
        if env_kwargs is None and import_name(env):
            warnings.warn(
                f"env={import_name(env)} is not the run's env, so the run's env_kwargs are not used.\n"
                "Pass env_kwargs, or env_kwargs={} for the environment's defaults.",
                stacklevel=4,
            )
        return env_kwargs
    named = read_keys({"env": env, "env_kwargs": env_kwargs})
    if config_path:
        require_trust(saved, named, user_path(player))
    stored = {
        key: x for key, x in saved.items() if not (key in named and isinstance(x, str) and x == UNSAVED)
    }
    return merge_kwargs(resolve(stored).env_kwargs, env_kwargs or {})


def env_of_first_run(players: list[Any], *, check_trust: bool = True) -> tuple[Any, dict[str, Any]]:
    """The `env` and `env_kwargs` that the first of the `players` that is a run was evaluated on.

    Args:
      check_trust: False only if the caller will not make that environment
    """
    for player in players:
        if isinstance(config := getattr(player, "config", None), Config) and config.env is not None:
            return evaluation_env(config)  # of a jm.Run
        saved = read_keys(find_run_config(user_path(player))) if is_saved_policy(player) else {}
        keys = {key: x for key, x in saved.items() if key.startswith(("env", "eval.env"))}
        if keys.get("env") is not None:
            config = resolve(keys)
            if check_trust:
                require_trust(keys, {}, user_path(player))
            return evaluation_env(config)
    raise UsageError("There is no env, and no player is a run that names one.\nGive env=.")


def open_env_for(
    policy: PolicyData | None,
    env: Any,
    env_kwargs: Any,
    seed: int,
    num_envs: int,
    role: str | None = None,
    **reading: Any,
) -> tuple[Config, OpenedEnv]:
    """Open an environment for a `policy`, which it must suit, or for a scripted player if that is None.

    The other arguments are as for `jm.record`. They are checked, and come back as a config.

    Args:
      role: the one to play in a game with roles, unless the policy has its own
      reading: config keys such as `mask`, and `teams`; one that is None is as the policy has it
    """
    keys = {key: x for key, x in reading.items() if x is not None}
    stored, game = (policy.interface, policy.game) if policy else (None, None)
    teams = keys.pop("teams", None)
    keys["self_play"] = {"teams": teams}
    if game:
        keys["self_play"] = {
            "teams": teams or (game.teams if game.has_partners else None),
            "roles": game.roles or None,
            "hidden_information": game.hidden_information,
        }
    # Episodes often come without their masks, but a clone of them must still play legally.
    unmasked_clone = policy and AGENTS[policy.agent].offline and not policy.interface.task.masked
    takes_any_mask = stored and unmasked_clone and not sources_in_obs(stored.obs)
    if stored:
        keys = {"ignore": stored.ignore, "old_gym": stored.old_gym} | keys
        keys["max_legal"] = stored.actions.max_legal
        roles_differ = policy and any(x.interface.mask != stored.mask for x in policy.other_roles.values())
        is_sought = stored.mask == "data" or takes_any_mask or roles_differ
        if keys.get("mask", stored.mask) == stored.mask and not is_sought:
            require_trust({"mask": stored.mask}, keys, None)
            form = stored.actions.mask_form
            if form == "auto" and stored.task.masked and stored.actions.parts > 1:  # training has settled it
                form = "joint" if stored.actions.joint else "parts"
            keys = {"mask": stored.mask, "mask_form": form} | keys
    keys |= {"mask": "auto"} if keys.get("mask") == "timestep" else {}
    num_envs, steps = 1 if is_env_instance(env) else num_envs, parsers.MAX_STEPS
    config = Config(env=env, env_kwargs=env_kwargs, seed=seed, num_envs=num_envs, total_steps=steps, **keys)
    settings = InterfaceSettings.of(config, stored)._replace(role=(game and game.role) or role)
    if policy:
        settings = settings.with_limits_of(policy.interface, policy.network)
    opened = open_env(config.env, config.env_kwargs, settings, config.seed)
    for key in ("max_rows", "max_edges"):
        if key in keys and not any(
            interface.sequences for interface in opened.interfaces or [opened.interface]
        ):
            conflict = "the observation has no Sequence or Graph, so it would have no effect"
            raise key_conflict(key, conflict, "Remove it.")
    if policy:
        fix = "Give an environment with the same spaces, and the same env_kwargs as in training."
        interface = replace(opened.interface, mask="none", also=()) if takes_any_mask else opened.interface
        suited_to(policy, interface, "The policy was trained on", "This environment has", fix)
    return config, opened
