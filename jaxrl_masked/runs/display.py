"""What a run shows: a bar on a terminal, and plain lines elsewhere."""

import math
import shlex
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path
from typing import Any

import jax
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

from jaxrl_masked.config.agents.registry import AGENTS
from jaxrl_masked.config.parsers import as_typed
from jaxrl_masked.core.game_info import GameInfo
from jaxrl_masked.core.intervals import Estimate
from jaxrl_masked.evaluation.checking.structure_hints import find_structure_hints
from jaxrl_masked.evaluation.comparison import describe_capped_lead
from jaxrl_masked.evaluation.evaluate import doubts
from jaxrl_masked.evaluation.results import Evaluation
from jaxrl_masked.networks.encoders.parts import find_parts
from jaxrl_masked.runs.evaluating import Baselines
from jaxrl_masked.runs.opening import OpenedRun
from jaxrl_masked.self_play.settings import self_play_kind
from jaxrl_masked.system import gpus
from jaxrl_masked.system.imports import import_name, locate
from jaxrl_masked.system.run_files import BEST_POLICY, ROLES, env_short_name
from jaxrl_masked.training.loop import Report

_LINE_SECONDS = 30


class Display:
    """Prints one run's header, its progress, and its ending."""

    def __init__(self, run: OpenedRun, folder: Path, *, quiet: bool) -> None:
        self._run, self._folder, self._setup, self._config = run, folder, (setup := run.setup), setup.config
        self._total = setup.split.total_steps if setup.split else setup.config.total_steps
        # A notebook gets plain lines, since a bar there would need widgets that it may not have.
        terminal = False if Console().is_jupyter else None
        plain: dict[str, Any] = dict.fromkeys(("markup", "highlight", "emoji", "force_jupyter"), False)
        self._console = Console(quiet=quiet, force_terminal=terminal, soft_wrap=True, **plain)
        self._training = False
        self._return_report: Report | None = None  # the latest in which an episode ended
        self._bar: Progress | None = None

    def say(self, text: str) -> None:
        self._console.print(text)

    def begin(self) -> None:
        """Say what is about to be trained."""
        setup, config, saved = self._setup, self._config, self._run.saved
        network, interface = config.network, setup.interface
        memory = "no memory" if network.memory == "none" else f"{network.memory} {list(network.memory_sizes)}"
        memory += f" over {network.window} steps" if network.memory == "transformer" else ""
        length = f"{setup.split.epochs:,} epochs" if setup.split else f"{self._total:,} steps"
        if setup.opened:
            self.say(f"env    {env_short_name(config.env)} x {config.num_envs}: {interface.describe()}")
            if isinstance(config.env, str) and (file := locate(config.env)):
                self.say(f"file   {file}")
        else:
            self.say(f"spaces {interface.describe()}")
        self.say(f"mask   {interface.describe_mask(sought=setup.mask_was_sought)}")
        parts = find_parts(interface.task, network)
        if parts.candidates:
            self.say(f"rows   the actions are {parts.candidates}")
        for graph in parts.graphs:
            self.say(f"graph  {graph}")
        for hint in find_structure_hints(interface.task, network):
            self.say(f"obs    {hint}")
        if setup.opened and setup.opened.game and setup.opponent:
            self.say(f"game   {_describe_game(setup.opened.game, setup.opponent.name)}")
        if setup.dataset:
            held_out = f"; {len(setup.split.held_out):,} held out" if setup.split else ""
            self.say(f"data   {setup.dataset}{held_out}")
        self.say(f"agent  {config.agent}, {memory}, {length}")
        if setup.opened and setup.opened.rewards:
            own, spec = getattr(config, config.agent), AGENTS[config.agent]
            names = spec.pinned_keys if setup.inherited else spec.surveyed_keys
            names = tuple(x for x in names if x in spec.surveyed_keys or getattr(own, x))
            keys = " ".join(f"{name}={getattr(own, name):g}" for name in names)
            self.say(f"reward {setup.opened.rewards} in random play; {keys}")
        if setup.opened and self_play_kind(config, setup.opened.game):
            own, names = getattr(config, config.agent), AGENTS[config.agent].pinned_keys
            self.say(
                f"       {' '.join(f'{x}={as_typed(getattr(own, x))}' for x in names if getattr(own, x))}"
            )
        if jax.default_backend() != "cpu":
            self.say(f"device {setup.agent.shards.count} x {jax.local_devices()[0].device_kind}")
        elif notice := gpu_notice():
            self.say(f"device cpu. {notice}")
        if setup.inherited:
            self.say(f"from   {config.init_from}: {setup.inherited}")
        if saved:
            changes = "".join(f" {key}={as_typed(value)}" for key, value in self._run.changes.items())
            anew = "" if setup.on_device or setup.split else "; Gymnasium environments begin new episodes"
            self.say(f"resume from step {saved['env_steps']:,}{changes and f', with{changes}'}{anew}")
        elif config.resume:
            self.say("resume from step 0, since there is no checkpoint yet")
        self.say(f"out    {self._folder}")

    def shared_among(self, processes: int) -> None:
        """Say so if other processes have some of the environments, which then share no Python objects."""
        if processes > 1:
            self.say(f"The environments are in {processes} processes. devices=1 keeps them in this one.")

    @contextmanager
    def doing(self, activity: str) -> Iterator[None]:
        """A block in which the bar names that `activity`. Outside training, a spinner or a line does."""
        if self._bar:
            (task,), usual = self._bar.tasks, self._bar.tasks[0].description
            self._bar.update(task.id, description=f"{activity}...", refresh=True)
            try:
                yield
            finally:
                self._bar.update(task.id, description=usual)
        elif self._console.is_terminal and not self._console.quiet:
            with self._console.status(f"{activity.capitalize()}..."):
                yield
        else:
            if not self._training:  # where such lines would bury those of progress
                self.say(f"{activity.capitalize()}...")
            yield

    def stopped(self, policy_steps: int, checkpoint_steps: int | None) -> None:
        """Say what an early end has left, and how to go on."""
        self.say(f"Stopped early. The policy from step {policy_steps:,} is in {self._folder}.")
        if checkpoint_steps is not None:
            command = f"jaxrl-masked train out={shlex.quote(str(self._folder))} resume=true"
            command += f" record={shlex.quote(self._config.record)}" if self._config.record else ""
            self.say(f"To go on from step {checkpoint_steps:,}:\n    {command}")

    @contextmanager
    def progress(self) -> Iterator[Callable[[Report], None]]:
        """A function that shows each report."""
        self._training = True
        try:
            if not self._console.is_terminal or self._console.quiet:
                yield self._lines()
                return
            columns = (BarColumn(), TaskProgressColumn(), TextColumn("{task.description}", markup=False))
            with Progress(*columns, console=self._console, refresh_per_second=4) as bar:
                task, self._bar = bar.add_task("", total=self._total), bar
                yield lambda x: bar.update(task, completed=x.env_steps, description=self._status(x))
                bar.update(task, completed=self._total)
        finally:
            self._bar, self._training = None, False

    def _lines(self) -> Callable[[Report], None]:
        shown_tenth, shown_at = -1, 0.0

        def show(report: Report) -> None:
            nonlocal shown_tenth, shown_at
            status, tenth = self._status(report), 10 * report.env_steps // self._total
            if tenth > shown_tenth or report.seconds > shown_at + _LINE_SECONDS:
                shown_tenth, shown_at = tenth, report.seconds
                self.say(f"{report.env_steps / self._total:4.0%}  {status}")

        return show

    def _status(self, report: Report) -> str:
        if not math.isnan(report.return_mean):
            self._return_report = report
        left = timedelta(seconds=round(min((self._total - report.env_steps) / report.steps_per_second, 1e12)))
        latest = self._return_report
        if self._setup.split:
            figures = _cloning_figures(report.metrics)
        elif latest and report.env_steps - latest.env_steps <= self._total / 10:
            figures = f"training return {latest.return_mean:.4g}"
        else:  # no episode has ended recently
            figures = f"reward per step {report.reward_per_step:.4g}"
        return f"{figures}  {report.steps_per_second:,.0f} steps/s  {left} left"

    def end(
        self, report: Report, evaluation: Evaluation | None, baselines: Baselines, summary: Mapping[str, Any]
    ) -> None:
        """Say how the run did, and how to use its policy."""
        config, interface, folder = self._config, self._setup.interface, self._folder
        mask = ", mask=mask" if interface.source.root not in ("obs", "none") else ""
        own_encoder = not isinstance(config.network.encoder, str)
        encoder = f", encoder={type(config.network.encoder).__name__}(...)" if own_encoder else ""
        why = ", until the callback returned True" if summary.get("stopped_early") else ""
        self.say(f"Trained for {report.env_steps:,} steps in {report.seconds:.1f} s{why}.")
        if self._setup.split:
            figures = {**report.metrics, **report.summary}
            self.say(f"Kept epoch {figures['best_epoch']:,}: {_cloning_figures(figures)}")
        if evaluation:
            self._judge(evaluation, baselines)
        for role, theirs in summary.get("roles", {}).items():
            self.say(f"As {role}: return {theirs['eval_return_mean']:.4g}, in {folder / ROLES / role}")
        best_steps = summary.get("best_env_steps", report.env_steps)
        if best_steps is None:
            self.say(f"No evaluation completed an episode, so there is no {BEST_POLICY}.")
        elif best_steps != report.env_steps:
            low, high = (math.nan if x is None else x for x in summary["best_eval_return_interval"])
            mean = Estimate(summary["best_eval_return_mean"], math.nan, (low, high))
            best = f"return {mean} at step {summary['best_env_steps']:,}"
            self.say(f"The best evaluation had {best}. That policy is {folder / BEST_POLICY}.")
        self.say("\nTo use the policy:")
        self.say("    import jaxrl_masked as jm")
        role = f", role={self._setup.role!r}" if self._setup.role else ""
        self.say(f"    policy = jm.load({str(folder)!r}{encoder}{role})")
        self.say(f"    action, state = policy.act(obs, state{mask})  # state=None begins an episode")
        if not own_encoder:
            env = "" if import_name(config.env) else " --env ENV"
            self.say(f"To evaluate it:\n    jaxrl-masked evaluate {shlex.quote(str(folder))}{env}")

    def _judge(self, greedy: Evaluation, baselines: Baselines) -> None:
        """Say what the policy returns, and whether that is any good."""
        random, sampled, lead, beats_random = baselines
        how = "sampled" if self._setup.policy_data(None).sampled else "greedy"
        self.say(f"Evaluation{f' as {self._setup.role}' * bool(self._setup.role)}, {how}: {greedy}")
        if sampled:
            self.say(f"Sampled: {sampled.headline()}")
        if random is None or lead is None:
            self.say(
                "Random legal play was too slow to end its episodes, so there is nothing to compare with."
            )
        else:
            self.say(f"Random legal play: {random.headline()}")
            verdict = "clearly beats" if beats_random else "has not clearly beaten"
            pairing = "on the same episodes" if greedy.randomness.is_repeatable else "on unpaired episodes"
            self.say(f"The policy {verdict} random play: {pairing}, the difference is {lead}.")
            if lead.clearly_positive and not beats_random:
                self.say(f"That lead does not count, since the policy {describe_capped_lead(greedy)}.")
        if len(set(greedy.returns)) == 1 < greedy.episodes and not (greedy.identical or greedy.capped):
            self.say("Every return was the same. The task is solved, or its reward is never reached.")
        for doubt in doubts(greedy):
            self.say(doubt)


def _describe_game(game: GameInfo, opponent: str) -> str:
    text = f"{game.seats} seats"
    if game.has_partners:
        text += " in one team" if game.cooperative else f" in the teams {as_typed(game.teams)}"
    text += f", with the roles {as_typed(game.roles)}" if game.roles else ""
    text += f", {'hidden' if game.hidden_information else 'perfect'} information"
    return f"{text}, {'with' if game.cooperative else 'against'} {opponent}"


def gpu_notice() -> str | None:
    """What to say if JAX runs on the CPU beside a GPU, and the user has not chosen that."""
    chosen = jax.config.values["jax_platforms"] or jax.config.values.get("jax_platform_name")
    return None if chosen or jax.default_backend() != "cpu" else gpus.unused_gpu_notice()


def _cloning_figures(figures: Mapping[str, float]) -> str:
    """Cloning's figures: on the held-out episodes, if there are any."""
    kind = "imitation" if math.isnan(figures["held_out_loss"]) else "held_out"
    label = {"imitation": "training", "held_out": "held-out"}[kind]
    return f"{label} loss {figures[f'{kind}_loss']:.4g}, accuracy {figures[f'{kind}_accuracy']:.4g}"
