"""A person at the terminal against a policy, for `jaxrl-masked play`."""

from collections.abc import Mapping
from contextlib import closing
from typing import Any

import numpy as np

from jaxrl_masked.config import parsers
from jaxrl_masked.config.section import parse_value
from jaxrl_masked.core.game_info import GameInfo
from jaxrl_masked.envs.games.host_game import HostGame, as_text
from jaxrl_masked.envs.games.jax_game import GameEnv
from jaxrl_masked.envs.games.jax_on_host import on_host
from jaxrl_masked.envs.games.pettingzoo_games import ParallelGame
from jaxrl_masked.envs.games.seated_host import SeatReader
from jaxrl_masked.envs.opening import OpenedEnv
from jaxrl_masked.errors import UsageError
from jaxrl_masked.evaluation.opening import open_env_for
from jaxrl_masked.policy.file import PolicyData
from jaxrl_masked.policy.policy import Player, Policy
from jaxrl_masked.runtime.seeds import env_seeds
from jaxrl_masked.self_play.loading import for_seat


def play(
    data: PolicyData, env: Any, env_kwargs: Mapping[str, Any], *, seat: Any, greedy: bool | None, seed: Any
) -> None:
    """Play one game after another, until the person quits. The policy takes all the other seats.

    Args:
      seat: the person's; with None, it moves on with each game
      seed: of the deals and of the policy's draws; with None they differ each time
    """
    _, opened = open_env_for(data, env, env_kwargs, 0, 1)
    if (info := opened.game) is None or opened.interface.actions.space != "Discrete":
        raise UsageError(
            "play needs a game for several players, with Discrete actions.\nUse evaluate --video."
        )
    seat = parse_value({"parse": parsers.or_auto(parsers.integer(0, info.seats - 1))}, "--seat", seat)
    rng = np.random.default_rng(parse_value({"parse": parsers.or_auto(parsers.SEED)}, "--seed", seed))
    policies = {info.role_of(x): Policy(for_seat("The policy", data, opened, x)) for x in range(info.seats)}
    players = [policies[info.role_of(x)].player(greedy=greedy, rng=rng) for x in range(info.seats)]
    with closing(_make_with_rendering(opened, data, env, env_kwargs)) as made:
        game, total, games = made.unwrapped, 0.0, 0
        print("Type a move by its name or its number, or q to quit.")
        try:
            while True:
                own = games % info.seats if seat is None else seat
                game.begin(*env_seeds(rng, 1))
                total, games = total + _play_game(game, opened, info, players, own), games + 1
                print(f"Your total after {games} game{'s' * (games > 1)}: {total:g}")
        except EOFError:
            print()


def _make_with_rendering(opened: OpenedEnv, data: PolicyData, env: Any, env_kwargs: Mapping[str, Any]) -> Any:
    """Return the game on the host, with PettingZoo's text rendering if no information is hidden."""
    if isinstance(opened.env, GameEnv):
        return on_host(opened.env.game)()
    assert callable(opened.env)
    made = opened.env()
    modes = getattr(made.unwrapped.original, "metadata", {}).get("render_modes", ())
    if "ansi" not in modes or "render_mode" in env_kwargs or (opened.game and opened.game.hidden_information):
        return made
    made.close()
    return open_env_for(data, env, {**env_kwargs, "render_mode": "ansi"}, 0, 1)[1].env()  # type: ignore[operator]


def _play_game(game: HostGame, opened: OpenedEnv, info: GameInfo, players: list[Player], own: int) -> float:
    """Play out a game that has begun, with the person in the seat `own`, and return that team's return."""
    readers = [SeatReader(game, seat, interface) for seat, interface in enumerate(opened.interfaces)]
    partners = [name for seat, name in enumerate(info.names) if info.teammates[own, seat] and seat != own]
    print(f"\nA new game. You are {' with '.join([info.names[own], *partners])}.")
    totals, unseen_parts = np.zeros(info.seats), opened.interfaces[own].ignore
    secret_moves: dict[str, list[str]] = {}  # by the name of the seat
    has_secret_moves = info.hidden_information or isinstance(game, ParallelGame)
    for player in players:
        player.reset()
    while (seat := game.seat) >= 0:
        obs, reader = readers[seat].read(), readers[seat]
        if seat == own:
            print(f"\n{_describe(game, own, obs, unseen_parts)}")
            action = _ask(
                {x: _name(game, x) for x in reader.actions.decode_to_list(np.flatnonzero(reader.flags))}
            )
        else:
            action = players[seat](obs, mask=reader.flags if opened.interface.task.masked else None)
            if has_secret_moves:  # the game itself shows what may be known
                secret_moves.setdefault(info.names[seat], []).append(_name(game, action))
            else:
                print(f"{info.names[seat]}: {_name(game, action)}")
        totals += game.move(action)
    print(f"\n{_describe(game, own, game.view(own)[0], unseen_parts)}")
    for name, moves in secret_moves.items():
        print(f"The moves of {name} were {', '.join(moves)}.")
    returns = info.team_means @ totals
    results = (f"{name} gains {x:g}" for name, x in zip(info.names, returns, strict=True))
    print(f"The game is over: {', '.join(results)}.")
    return float(returns[own])


def _describe(game: HostGame, seat: int, obs: Any, ignore: tuple[str, ...]) -> str:
    """The game's own text or else the observation, without the parts that the policy must `ignore` too."""
    if isinstance(text := game.describe(seat), str):
        return text.strip("\n")
    return as_text(_without(obs, "obs", ignore)).strip("\n")


def _without(obs: Any, name: str, ignore: tuple[str, ...]) -> Any:
    if not isinstance(obs, Mapping | tuple):
        return obs
    parts = obs.items() if isinstance(obs, Mapping) else enumerate(obs)
    return {key: _without(x, f"{name}.{key}", ignore) for key, x in parts if f"{name}.{key}" not in ignore}


def _name(game: HostGame, action: int) -> str:
    return str(game.action_name(action) or action)


def _ask(names: dict[int, str]) -> int:
    """The one of those legal actions that the person chooses. A name goes before a number.

    Raises:
      EOFError: if the person quits
    """
    is_ambiguous = any(name.isdecimal() and name != str(action) for action, name in names.items())
    numbers = {f"{'#' * is_ambiguous}{action}": action for action in names}
    known = numbers | {name.strip().lower(): action for action, name in names.items()}
    print("   ".join(x if names[action] == x else f"{x}: {names[action]}" for x, action in numbers.items()))
    while (typed := input("Your move: ").strip().lower()) not in known:
        if typed in ("q", "quit"):
            raise EOFError
        print("That is none of the legal moves. Type one of those above, or q to quit.")
    return known[typed]
