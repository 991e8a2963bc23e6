"""A run's evaluations: of its weights as it goes and, at its end, of what to hold them against."""

from contextlib import closing
from typing import Any, NamedTuple

from jaxrl_masked.core.capping import compute_capped_penalty
from jaxrl_masked.core.intervals import Estimate
from jaxrl_masked.core.types import Tree
from jaxrl_masked.envs.loading import is_env_instance
from jaxrl_masked.evaluation.evaluator import FEW_EPISODES, MAX_STEPS, NUM_ENVS, Evaluator
from jaxrl_masked.evaluation.games.openings import choose_opening_moves
from jaxrl_masked.evaluation.players import BatchPlayer, PolicyPlayer, RandomPlayer
from jaxrl_masked.evaluation.results import Evaluation, as_json, paired_difference, summarize
from jaxrl_masked.self_play.seat_policy import SeatPolicy
from jaxrl_masked.training.setup import Setup

# Random play may never end an episode. It gets this long, or twice the greedy evaluation's time.
_BASELINE_SECONDS = 5.0
_ENDLESS_STEP_FRACTION = 0.01  # of total_steps, for one evaluation of a task that never ends
_MIN_ENDLESS_STEPS = 100  # in each of its episodes


class Baselines(NamedTuple):
    """Other play on the final evaluation's episodes, or on as many of them as there was time for."""

    random: Evaluation | None = None
    sampled: Evaluation | None = None
    lead: Estimate | None = None  # of greedy play over random play
    beats_random: bool = False

    def summary(self) -> dict[str, Any]:
        """Their part of `summary.json`."""
        figures: dict[str, Any] = {"random_return_mean": None}
        for name, x in {"random": self.random, "sampled": self.sampled}.items():
            if x is not None:
                figures |= {
                    f"{name}_return_mean": x.return_mean,
                    f"{name}_return_interval": x.return_interval,
                }
                figures[f"{name}_episodes"] = x.episodes
        return as_json(figures | ({"beats_random": self.beats_random} if self.lead else {}))


class RunEvaluator:
    """Evaluates any weights of a run, or of every run in its group. A seed always has the same episodes."""

    def __init__(self, setup: Setup) -> None:
        config, opened = setup.config, setup.eval_opened
        assert opened
        num_envs = 1 if is_env_instance(config.eval.env or config.env) else min(config.num_envs, NUM_ENVS)
        workers = 0 if is_env_instance(config.eval.env) else config.workers
        self._evaluator = Evaluator(
            opened, setup.eval_opponent, config.eval.max_steps, num_envs, workers, config.worker_timeout
        )
        self._setup = setup
        self._max_steps = self._evaluator.max_steps
        self._budget = _BASELINE_SECONDS
        self._auto_count: int | None = None
        self._sampled = setup.policy_data(None).sampled
        self._player: PolicyPlayer | None = None
        self._random: dict[tuple[int, int, int], Evaluation | None] = {}  # by seed, episodes and step cap
        self._is_endless: bool | None = None

    def __call__(self, weights: Tree, seed: int, *, endless_steps: int | None = None) -> Evaluation:
        """Evaluate greedily, unless the policy is `sampled`. The first call settles `eval.episodes=auto`.

        Args:
          endless_steps: the run's `total_steps`, if no training episode has ended
        """
        is_first_call = self._player is None
        evaluator, player = self._evaluator, self._player_of(weights, greedy=not self._sampled)
        if is_first_call:
            evaluator.opening_moves = choose_opening_moves(evaluator, player, seed)
        count = self._setup.config.eval.episodes
        evaluator.max_steps = self._max_steps
        if endless_steps and count is None and self._max_steps == MAX_STEPS and self._probe_endless(seed):
            count = NUM_ENVS
            horizon = int(endless_steps * _ENDLESS_STEP_FRACTION / count)
            evaluator.max_steps = min(max(horizon, _MIN_ENDLESS_STEPS), MAX_STEPS)
        if count:
            episodes = list(evaluator.play(player, evaluator.seeds(seed, range(count)), probe=count > 1))
        else:
            episodes = evaluator.play_enough(player, seed, self._auto_count)
            self._auto_count = len(episodes) if len(episodes) >= FEW_EPISODES else self._auto_count
        self._budget = max(_BASELINE_SECONDS, 2 * evaluator.seconds)
        return summarize(episodes, evaluator)

    def _probe_endless(self, seed: int) -> bool:
        """Return whether one episode of random play reaches `eval.max_steps`. It is played only once."""
        if self._is_endless is None:
            (episode,) = self._evaluator.play(RandomPlayer(), self._evaluator.seeds(seed, [0]))
            self._is_endless = episode.capped
        return self._is_endless

    def baselines(self, weights: Tree, seed: int, greedy: Evaluation, *, with_sampled: bool) -> Baselines:
        """Random play, and sampled play where something is hidden, on the episodes of `greedy`."""
        key = (seed, greedy.episodes, self._evaluator.max_steps)
        sampled = None
        may_help = self._setup.config.network.memory != "none" or self._evaluator.opponent
        with closing(self._evaluator):
            if key not in self._random:
                self._random[key] = self._within_budget(RandomPlayer(), seed, greedy.episodes)
            if with_sampled and may_help and not self._sampled:
                sampled = self._within_budget(self._player_of(weights, greedy=False), seed, greedy.episodes)
        if (random := self._random[key]) is None:
            return Baselines(sampled=sampled)
        penalty = compute_capped_penalty([greedy.get_stats(), random.get_stats()])
        lead = paired_difference(greedy, random)
        is_better = lead.clearly_positive and paired_difference(greedy, random, penalty).clearly_positive
        return Baselines(random, sampled, lead, is_better)

    def _within_budget(self, player: BatchPlayer, seed: int, count: int) -> Evaluation | None:
        plays = self._evaluator.seeds(seed, range(count))
        episodes = list(self._evaluator.play(player, plays, budget=self._budget, probe=count > 1))
        return summarize(episodes, self._evaluator) if episodes else None

    def _player_of(self, weights: Tree, *, greedy: bool) -> PolicyPlayer:
        """The one player, whose programs are compiled once, with these weights."""
        self._player = self._player or PolicyPlayer(self._setup.policy_data(weights), greedy=greedy)
        self._player.set_weights(weights)
        self._player.greedy = greedy
        for role, latest in self._setup.opponent.other_roles.items() if self._setup.opponent else ():
            partner = self._player.other_roles.get(role) or SeatPolicy(latest.data)
            partner.inference.weights, partner.greedy = latest.data.weights, greedy
            self._player.other_roles[role] = partner
        return self._player


def make_evaluate(setup: Setup) -> RunEvaluator | None:
    """The run's evaluator, or None if it has no environment."""
    return None if setup.opened is None else RunEvaluator(setup)
