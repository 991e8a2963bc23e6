"""`jm.compare`, which scores several players on the same episodes or, in a game, against each other."""

import inspect
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from typing import Any

from jaxrl_masked.errors import UsageError, format_value, suggest
from jaxrl_masked.evaluation.comparison import Comparison
from jaxrl_masked.evaluation.evaluate import PlannedEvaluation, evaluate
from jaxrl_masked.evaluation.evaluator import MANY_EPISODES
from jaxrl_masked.evaluation.opening import resolve_env
from jaxrl_masked.evaluation.players import BatchPlayer, as_player
from jaxrl_masked.evaluation.randomness import Randomness
from jaxrl_masked.evaluation.round_robin import round_robin
from jaxrl_masked.system.imports import refuse_during_import


def compare(
    players: Mapping[str, Any], env: Any = None, episodes: int | str | None = None, **options: Any
) -> Comparison:
    """Score several players on the same episodes, so that the luck of the seed cancels between them.

    In a game they play a round robin, in which each deal is played from every seat, unless they are all given
    one `opponent` or the game is cooperative. `episodes` is then for each player against each other.

    Every player and every environment is checked before any episode is played.

    Args:
      players: under each name, whatever `jm.evaluate` takes for its `policy`
      env, episodes, options: as for `jm.evaluate`, but for `record`
    """
    refuse_during_import("jm.compare")
    if not isinstance(players, Mapping) or not players:
        fix = 'Give each under a name: {"mine": "runs/cards", "random": "random"}.'
        raise UsageError(f"players is {format_value(players)}.\n{fix}")
    known = [name for name in inspect.getfullargspec(evaluate).kwonlyargs if name != "record"]
    if unknown := [name for name in options if name not in known]:
        raise UsageError(f"compare takes no {unknown[0]}.\n{suggest(unknown[0], known)}")
    greedy = options.pop("greedy", None)
    greedy = greedy if options.get("best_of") is None else False
    made = {name: as_player(x, greedy=greedy, name=f"The player {name}") for name, x in players.items()}
    env, options["env_kwargs"] = resolve_env(list(players.values()), env, options.get("env_kwargs"))
    # Others read the environment as the first policy does. Players that read it alike share a plan.
    first = next((x.data for x in made.values() if x.data), None)
    plans, plan_of = dict[str, PlannedEvaluation](), {}
    for name, player in made.items():
        like = player.data or first
        plan_of[name] = reading = repr(like and (like.agent, like.network.candidates, like.interface))
        if reading not in plans:
            try:
                plans[reading] = PlannedEvaluation(like, env, episodes, **options)
            except UsageError as error:
                raise UsageError(
                    f"For the player {name}: {error}" if player.data else str(error)
                ) from error.__cause__
    game, alone = plans[reading].game, [options.pop(x, None) for x in ("opponent", "instances", "best_of")]
    if game and not game.cooperative and len(players) > 1 and alone == [None] * 3:
        return round_robin(
            players, env, plans[reading].episodes or MANY_EPISODES, first, greedy=greedy, **options
        )
    with ExitStack() as stack:
        for plan in plans.values():
            stack.enter_context(closing(plan))
        return _compare_side_by_side(made, {name: plans[plan_of[name]] for name in made})


def _compare_side_by_side(
    players: Mapping[str, BatchPlayer], plans: Mapping[str, PlannedEvaluation]
) -> Comparison:
    """Evaluate each of the `players` on its plan. Several players may share one plan."""
    opening_moves = 0
    for name, player in players.items():
        with _name_player_in_errors(name):
            opening_moves = opening_moves or plans[name].choose_opening_moves(player)
    evaluations = {}
    starts: dict[tuple[PlannedEvaluation, int], set[int]] = defaultdict(set)
    count = None
    # Scripts go first: they are the likeliest to fail, and the slowest, which settles an automatic number.
    for name in sorted(players, key=lambda name: not players[name].one_at_a_time):
        plan = plans[name]
        plan.episodes = count or plan.episodes
        plan.set_opening_moves(opening_moves)
        with _name_player_in_errors(name):
            evaluations[name] = plan.run(players[name], name=str(name))
        count = plan.episodes
        for index, start in enumerate(plan.starts):
            starts[plan, index].add(start)
    randomness = {evaluation.randomness for evaluation in evaluations.values()}
    is_paired = all(x.is_repeatable for x in randomness) and all(len(x) == 1 for x in starts.values())
    if Randomness.COPY in randomness:
        is_paired &= len(randomness) == len(set(plans.values())) == 1 and plan.has_one_set_of_copies
    return Comparison({name: evaluations[name] for name in players}, is_paired)


@contextmanager
def _name_player_in_errors(name: str) -> Iterator[None]:
    try:
        yield
    except UsageError as error:
        raise UsageError(f"For the player {name}: {error}") from error.__cause__
    except Exception as error:
        error.add_note(f"The player was {name}.")
        raise
