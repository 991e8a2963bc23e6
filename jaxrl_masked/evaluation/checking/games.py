"""What `jm.check` finds out about a game's seats, from a few random games."""

import time
from collections.abc import Iterator, Sequence

import numpy as np

from jaxrl_masked.codec.interface import Interface
from jaxrl_masked.config.parsers import as_typed
from jaxrl_masked.core.game_info import GameInfo
from jaxrl_masked.envs.games.host_game import HostGame
from jaxrl_masked.envs.games.seated_host import MAX_OPPONENT_TURNS, SeatReader
from jaxrl_masked.runtime.seeds import env_seeds

_GAMES, _SECONDS = 100, 1.0  # play stops at whichever comes first
_MIN_EVIDENCE = 20  # games, before seats with equal returns are taken for partners


def check_game(
    game: HostGame, info: GameInfo, interfaces: Sequence[Interface], rng: np.random.Generator
) -> Iterator[tuple[str, str]]:
    """Yield each finding as its kind and its text. A seat's faulty turn is raised."""
    readers = [SeatReader(game, seat, interface.for_acting()) for seat, interface in enumerate(interfaces)]
    deadline, played = time.perf_counter() + _SECONDS, []
    for seed in env_seeds(rng, _GAMES):
        played.append(_play(game, readers, seed, rng))
        if time.perf_counter() > deadline:
            break
    moves, returns = np.stack(played, axis=1)
    if info.has_partners:
        yield "teams", as_typed(info.teams)
    if info.roles:
        yield (
            "roles",
            "\n".join(f"{x} {list(own)}: {interfaces[own[0]].describe()}" for x, own in info.roles.items()),
        )
    yield "information", "hidden" if info.hidden_information else "perfect"
    for seat in np.flatnonzero(moves.sum(0) == 0):
        problem = f"{info.names[seat]} (seat {seat}) never got a turn in {len(played):,} games"
        yield "hint", f"{problem}, so it has nothing to learn.\nCheck how the turn moves on, or leave it out."
    alike = np.isclose(returns[:, :, None], returns[:, None]).all(0) & (np.ptp(returns, axis=0) > 0)[None]
    if len(played) >= _MIN_EVIDENCE and (alike & ~info.teammates).any():
        teams = sorted({tuple(np.flatnonzero(x).tolist()) for x in alike | info.teammates})
        problem = f"Some seats had the same return in all {len(played):,} games, which then count as draws."
        yield "hint", f"{problem}\nIf they are partners, set 'self_play.teams={as_typed(teams)}'."


def _play(game: HostGame, readers: list[SeatReader], seed: int, rng: np.random.Generator) -> np.ndarray:
    """Play one random game, and return [2, S]: each seat's move count and its return."""
    totals = np.zeros((2, len(readers)))
    game.begin(seed)
    for _ in range(MAX_OPPONENT_TURNS):
        if (seat := game.seat) < 0:
            break
        readers[seat].read(with_obs=True)
        totals[0, seat] += 1
        totals[1] += game.move(readers[seat].draw(rng))
    return totals
