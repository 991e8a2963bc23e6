"""Settling the `self_play` section, once the game and the agent are known."""

from dataclasses import replace
from typing import Any

from jaxrl_masked.config.agents.registry import AGENTS
from jaxrl_masked.config.agents.spec import GameKind
from jaxrl_masked.config.schema import Config
from jaxrl_masked.config.sections import SelfPlayConfig
from jaxrl_masked.core.game_info import GameInfo
from jaxrl_masked.errors import key_conflict
from jaxrl_masked.self_play.loading import POOL, SELF

_POOL_DEFAULTS: dict[str, Any] = {"pool_size": 20, "latest_share": 0.5, "random_share": 0.2}


def resolve_self_play(config: Config, game: GameInfo | None) -> SelfPlayConfig:
    """The section with its opponent named, and with what the `game` has said for its keys at auto."""
    given, spec = config.self_play, AGENTS[config.agent]
    # Saved configs hold the pool's defaults whether or not they have a pool.
    pool_keys = [name for name, usual in _POOL_DEFAULTS.items() if getattr(given, name) not in (None, usual)]
    if game is None:
        for name in [
            *pool_keys,
            *(x for x in ("opponent", "teams", "roles", "pool_share") if getattr(given, x)),
        ]:
            raise key_conflict(f"self_play.{name}", "env is not a game for several players", "Leave it out.")
        return given
    settled = replace(
        given, teams=game.teams if game.has_partners else None, hidden_information=game.hidden_information
    )
    if spec.offline:
        if given.opponent not in (None, SELF, POOL):  # which the config.yaml of a run on that game has
            raise key_conflict("self_play.opponent", f"{config.agent} plays no games", "Leave it out.")
        return SelfPlayConfig(teams=settled.teams)
    opponent = given.opponent or _default_opponent(config, game)
    if given.pool_share and opponent != SELF:
        raise key_conflict("self_play.pool_share", "the opponent is not self", "Leave one of them out.")
    has_pool = opponent == POOL or given.pool_share > 0
    if pool_keys and not has_pool:
        fix = (
            "Leave it out, or mix the pool in with self_play.pool_share."
            if opponent == SELF
            else "Leave it out."
        )
        raise key_conflict(f"self_play.{pool_keys[0]}", "the opponent is not the pool", fix)
    if has_pool and game.roles:
        fix = "Set self_play.opponent=self, and leave the pool's keys out."
        raise key_conflict(
            "The pool", f"the game has the roles {', '.join(game.roles)}, and it holds one", fix
        )
    defaults = {name: x for name, x in _POOL_DEFAULTS.items() if has_pool and getattr(given, name) is None}
    return replace(settled, opponent=opponent, roles=dict(game.roles) or None, **defaults)


def _default_opponent(config: Config, game: GameInfo) -> str:
    given = config.self_play
    if given.pool_share or game.roles:
        return SELF
    # A recording holds one seat of each game, and a short rollout would seldom reach a seat's next turn.
    needs_one_seat = (
        config.record is not None or getattr(config, config.agent).rollout_length < 2 * game.seats
    )
    asks_for_pool = needs_one_seat or any(getattr(given, x) is not None for x in _POOL_DEFAULTS)
    return POOL if asks_for_pool or not (AGENTS[config.agent].plays_all_seats or game.cooperative) else SELF


def self_play_kind(config: Config, game: GameInfo | None) -> GameKind | None:
    """The kind of game, if the learner plays against itself in all its seats."""
    if game is None or not AGENTS[config.agent].plays_all_seats:
        return None
    if (config.self_play.opponent or _default_opponent(config, game)) != SELF:
        return None
    return "cooperative" if game.cooperative else "hidden" if game.hidden_information else "perfect"
