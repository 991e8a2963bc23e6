"""`jm.evaluate`, which measures any player's return."""

import os
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from itertools import groupby
from typing import Any

import numpy as np

from jaxrl_masked.config import parsers
from jaxrl_masked.config.schema import merge_kwargs
from jaxrl_masked.config.section import parse_value
from jaxrl_masked.config.sections import EvalConfig
from jaxrl_masked.errors import UsageError
from jaxrl_masked.evaluation.evaluator import FEW_EPISODES, MAX_STEPS, NUM_ENVS, Episode, Evaluator
from jaxrl_masked.evaluation.evaluator_cache import EvaluatorCache
from jaxrl_masked.evaluation.games.openings import choose_opening_moves, parse_opening_moves
from jaxrl_masked.evaluation.instances import read_instances
from jaxrl_masked.evaluation.opening import open_env_for, resolve_env
from jaxrl_masked.evaluation.players import BatchPlayer, as_player
from jaxrl_masked.evaluation.randomness import Randomness
from jaxrl_masked.evaluation.results import Evaluation, summarize
from jaxrl_masked.policy.file import PolicyData
from jaxrl_masked.recordings.shards import ShardWriter
from jaxrl_masked.runtime.packing import from_words
from jaxrl_masked.self_play.loading import load_opponent
from jaxrl_masked.system.files import user_path
from jaxrl_masked.system.imports import refuse_during_import

MAX_TRIES = 4096


def evaluate(
    policy: Any,
    env: Any = None,
    episodes: int | str | None = None,
    *,
    env_kwargs: Mapping[str, Any] | None = None,
    mask: str | None = None,
    greedy: bool | None = None,
    seed: int = 0,
    num_envs: int = NUM_ENVS,
    max_steps: int = MAX_STEPS,
    opponent: Any = None,
    opening_moves: int | None = None,
    mask_form: str | None = None,
    old_gym: bool | None = None,
    ignore: Sequence[str] | None = None,
    max_rows: int | None = None,
    info_keys: Sequence[str] | None = None,
    instances: Any = None,
    best_of: int | None = None,
    record: str | os.PathLike[str] | None = None,
    teams: Sequence[Sequence[int]] | None = None,
    max_edges: int | None = None,
) -> Evaluation:
    """Measure a player's return over whole episodes. Episode i depends only on the seed and on i.

    Args:
      policy: a policy, a run's path, "random", or a script `player(obs, *, mask, env) -> action`
      env: whatever a config's `env` takes, or one that is already made; by default that of the run
      episodes: by default 100, or one for each instance; "auto" is as in `eval.episodes`. Either
        stops after 16 episodes if those all reach a `max_steps` of 10,000 or more.
      env_kwargs: keyword arguments for the environment, merged over the run's if `env` is the run's own
      mask: where this environment keeps its mask, if not where the policy's own did
      greedy: play the best legal action, or else sample; by default, sample only if `policy.sampled`
      num_envs: the episodes that are played side by side
      max_steps: the step at which an episode is cut, and counted in `capped`
      opponent: in a game, as `eval.opponent`: by default random, or self if all the seats are one team
      opening_moves: in a game, the number of random moves that start each episode; by default none, unless
        the same game would be played every time
      teams: as `self_play.teams`; by default the policy's, or else the game's
      mask_form, old_gym, ignore: those config keys, where no policy tells them
      max_rows, max_edges: those config keys, for a script, or to raise a policy's own
      info_keys: numbers in each episode's last info, to report beside its return
      instances: a list, or its YAML file, of `{name, best, env_kwargs}` or of only their `env_kwargs`
      best_of: play each episode so many times, sampling, and keep the best, with its actions
      record: a recording's folder, to add the episodes that were scored to
    """
    refuse_during_import("jm.evaluate")
    player = as_player(policy, greedy=greedy if best_of is None else False, name="policy")
    env, env_kwargs = resolve_env([policy], env, env_kwargs)
    reading: Any = {
        "mask": mask,
        "mask_form": mask_form,
        "old_gym": old_gym,
        "ignore": ignore,
        "max_rows": max_rows,
        "max_edges": max_edges,
        "teams": teams,
    }
    playing: Any = {"seed": seed, "num_envs": num_envs, "max_steps": max_steps, "opponent": opponent}
    what: Any = {"env_kwargs": env_kwargs, "info_keys": info_keys, "instances": instances, "best_of": best_of}
    plan = PlannedEvaluation(
        player.data, env, episodes, opening_moves=opening_moves, **reading, **playing, **what
    )
    with closing(plan):
        plan.set_opening_moves(plan.choose_opening_moves(player))
        return plan.run(player, record)


class PlannedEvaluation:
    """The episodes that players are to be scored on, with every environment opened and checked.

    Args:
      like: a policy that the environments must suit, and whose keys say how to read them; or None
      reading: as for `open_env_for`. The rest is as for `jm.evaluate`.
    """

    def __init__(
        self,
        like: PolicyData | None,
        env: Any,
        episodes: int | str | None,
        *,
        env_kwargs: Mapping[str, Any] | None = None,
        seed: int = 0,
        num_envs: int = NUM_ENVS,
        max_steps: int = MAX_STEPS,
        opponent: Any = None,
        opening_moves: int | None = None,
        info_keys: Sequence[str] | None = None,
        instances: Any = None,
        best_of: int | None = None,
        **reading: Any,
    ) -> None:
        keys = parse_value({"parse": parsers.names}, "info_keys", info_keys)
        self._instances = [] if instances is None else read_instances(instances, keys)
        self._tries = parse_value(
            {"parse": parsers.or_off(parsers.integer(1, MAX_TRIES))}, "best_of", best_of
        )
        usual = len(self._instances) or FEW_EPISODES
        wanted: Any = usual if episodes is None else episodes
        settings = EvalConfig(episodes=wanted, max_steps=max_steps, opponent=opponent)
        # Only plain episodes are counted by the time that they take.
        self.episodes = settings.episodes or (usual if self._instances or self._tries else None)
        if self.episodes and self.episodes % max(len(self._instances), 1):
            warnings.warn(
                f"{len(self._instances):,} instances cannot share {self.episodes:,} episodes evenly, so the "
                "first ones count for more.\nLeave episodes out, or give a multiple of their number.",
                stacklevel=3,
            )
        self.starts: list[int] = []  # of the latest player's episodes, as checksums
        self._evaluators: list[Evaluator] = []
        cache = EvaluatorCache()
        for instance in self._instances or [None]:  # type: ignore[list-item]
            kwargs = merge_kwargs(env_kwargs or {}, instance.env_kwargs) if instance else env_kwargs
            try:
                if cached := cache.find_evaluator(env, kwargs):
                    self._evaluators.append(cached)
                    continue
                config, opened = open_env_for(like, env, kwargs, seed, num_envs, info_keys=keys, **reading)
            except Exception as error:
                if instance is None:
                    raise
                cause = error if isinstance(error, UsageError) else f"The environment raised {error!r}."
                fix = "\nIf its name is only a label, put the rest, or {}, under env_kwargs."
                raise UsageError(
                    f"In the instance {instance.name}: {cause}{fix * ('name' in instance.env_kwargs)}"
                ) from error
            against = load_opponent("opponent", settings.opponent, opened)
            self._evaluators.append(Evaluator(opened, against, settings.max_steps, config.num_envs))
            if instance:
                cache.add_evaluator(self._evaluators[-1])
        self._seed, self.game = config.seed, opened.game
        is_count_optional = episodes is None or settings.episodes is None
        self._is_auto = is_count_optional and not (self._instances or self._tries)
        self._opening_moves = parse_opening_moves(opening_moves, self.game)
        for evaluator in self._evaluators:  # the first instance is probed for all
            evaluator.randomness = self._evaluators[0].randomness
            evaluator.keeps_copies = len(self._evaluators) == 1

    @property
    def has_one_set_of_copies(self) -> bool:
        """As for an `Evaluator`."""
        return self._evaluators[0].has_one_set_of_copies

    def choose_opening_moves(self, player: BatchPlayer) -> int:
        """Return `opening_moves` if it was given, and otherwise the number that `player` needs."""
        if self._opening_moves is not None or self._instances or self._tries or self.episodes == 1:
            return self._opening_moves or 0
        return choose_opening_moves(self._evaluators[0], player, self._seed)

    def set_opening_moves(self, count: int) -> None:
        """Start every later episode with `count` random moves."""
        for evaluator in self._evaluators:
            evaluator.opening_moves = count

    def close(self) -> None:
        """Close any environments that were kept open between players."""
        self._evaluators[0].close()

    def run(
        self, player: BatchPlayer, record: str | os.PathLike[str] | None = None, name: str = ""
    ) -> Evaluation:
        """Score a `player`, which warnings call by that `name`, and add its episodes to any `record`."""
        first = self._evaluators[0].opened
        with ExitStack() as stack:
            writer = None
            if record is not None:
                for other in self._evaluators:
                    fix = "Record instances with the same spaces."
                    first.interface.require_same_task(other.opened.interface, "One has", "Another has", fix)
                writer = ShardWriter(user_path(record), first.interface, first.observation_space)
                stack.callback(writer.close)
            episodes, actions = [], []
            for episode, evaluator in self._play(player, keep_rows=bool(writer or self._tries)):
                if writer:
                    writer.add(episode.words)  # type: ignore[arg-type]
                if self._tries:
                    interface = evaluator.opened.interface
                    codes = from_words(episode.words, interface.layout())["prev_action"][1:]  # type: ignore[arg-type]
                    actions.append(interface.actions.decode_to_list(codes))
                episodes.append(episode._replace(words=None))
        self.starts = [x.start for x in episodes]
        result = summarize(episodes, self._evaluators[0], self._instances)
        result = replace(result, best_of=self._tries, actions=tuple(actions) or None)
        for warning in doubts(result):
            warnings.warn(f"{name}: {warning}" if name else warning, stacklevel=3)
        return result

    def _play(self, player: BatchPlayer, keep_rows: bool) -> Iterator[tuple[Episode, Evaluator]]:
        """The episodes that count, in their order, each with the evaluator that played it."""
        evaluators = self._evaluators
        if self._is_auto:
            episodes = evaluators[0].play_enough(player, self._seed, self.episodes, keep_rows=keep_rows)
            if len(episodes) >= FEW_EPISODES:
                self.episodes = len(episodes)  # for the next player too
            yield from ((x, evaluators[0]) for x in episodes)
        elif len(evaluators) == 1:
            yield from ((x, evaluators[0]) for x in self._best_tries(player, 0, keep_rows))
        else:
            assert self.episodes is not None  # the count is automatic only for a single instance
            used = range(min(len(evaluators), self.episodes))
            each = [list(self._best_tries(player, i, keep_rows)) for i in used]
            for turn, i in (divmod(number, len(each)) for number in range(self.episodes)):
                yield each[i][turn], evaluators[i]

    def _best_tries(self, player: BatchPlayer, i: int, keep_rows: bool) -> Iterator[Episode]:
        """The best try at each episode of evaluator i, which has every Nth of the N evaluators' episodes."""
        evaluator, tries = self._evaluators[i], self._tries or 1
        plays = evaluator.seeds(self._seed, range(i, self.episodes or 0, len(self._evaluators)), tries)
        probe = tries * (self.episodes or 0) > 1
        with closing(
            evaluator.play(player, plays, keep_rows=keep_rows, at_once=tries, probe=probe)
        ) as played:
            for _, group in groupby(enumerate(played), lambda pair: pair[0] // tries):
                tried = [x for _, x in group]
                is_seeded = tried[0].randomness in (Randomness.SEED, Randomness.GLOBAL)
                if len({x.start for x in tried}) > 1 or (tries > 1 and not is_seeded):
                    raise UsageError(
                        "The tries at one episode began differently, or depend on more than their seed, so "
                        "the best might be only the easiest.\n"
                        "For best_of, give a single environment whose reset draws from its seed alone."
                    )
                # One that was cut short has not paid all its costs.
                yield max(tried, key=lambda x: (not x.capped, x.total))


def doubts(result: Evaluation) -> Iterator[str]:
    """What users must be told before they trust the `result`."""
    if result.identical and not result.instances:
        yield (
            f"All {result.episodes:,} episodes were identical, so they tell no more than one.\n"
            "The return is exact for that one problem. To measure others, let reset draw each from its seed, "
            "or set instances= (--instances)."
        )
    for name, values in result.infos.items():
        if np.isnan(values).all():
            fix = "Raise max_steps." if result.capped == result.episodes else "Check its spelling."
            yield f"info_keys has {name}, but no episode's last info did.\n{fix}"
    for x in result.instances:
        if x.gap is not None and x.gap < -1e-6 and x.return_mean < 0 < (x.best or 0):
            yield (
                f"The instance {x.name} beats its best value, {x.best:g}, which is read as a cost.\n"
                f"If that is a return, write best: {{return: {x.best:g}}}."
            )
