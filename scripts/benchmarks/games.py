"""The tables of games in docs/results.md: `python -m scripts.benchmarks.games NAME ... --out FOLDER`.

Each run has one core. A run that is already in the folder is continued, or only measured again.
`connect_four --baseline CHECKOUT` instead times self-play on all the cores, beside another checkout's.
"""

import argparse
import csv
import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from scripts.benchmarks.measuring import header, on_cores, row, spread

ROOT = Path(__file__).parents[2]
EXPERT, SCRIPTED = "examples/gin_rummy.py:expert", "examples/whist.py:scripted"
REPEATS = 3


def command(*words: Any, checkout: Path = ROOT) -> str:
    """What `jaxrl-masked` prints for those words, with the package of that `checkout`."""
    line, env = (
        [sys.executable, "-m", "jaxrl_masked", *map(str, words)],
        os.environ | {"PYTHONPATH": str(checkout)},
    )
    return subprocess.run(line, cwd=checkout, env=env, check=True, stdout=subprocess.PIPE, text=True).stdout


def train(out: Path, *words: Any, checkout: Path = ROOT) -> dict[str, Any]:
    """The summary of a run."""
    if not (out / "summary.json").exists():
        command("train", *words, f"out={out}", "resume=true", "quiet=true", checkout=checkout)
    return json.loads((out / "summary.json").read_text())


def minutes(*summaries: dict[str, Any]) -> str:
    return f"{sum(x['train_seconds'] for x in summaries) / 60:.1f}"


def with_interval(mean: float, interval: list[float]) -> str:
    return f"{mean:.2f} ({interval[0]:.2f} to {interval[1]:.2f})"


def wins(summary: dict[str, Any]) -> str:
    return f"{summary['eval_wins'] / summary['eval_episodes']:.1%}"


def poker(name: str, out: Path, seed: int) -> tuple[str, str]:
    summary = train(out, f"configs/{name}.yaml", f"seed={seed}")
    found = json.loads(command("exploit", out, "--json"))
    assert found["exact"]
    return f"exploitability {found['value']:.3f}", minutes(summary)


def hanabi(name: str, out: Path, seed: int) -> tuple[str, str]:
    summary = train(out, "configs/hanabi_small.yaml", f"seed={seed}")
    return f"score {with_interval(summary['eval_return_mean'], summary['eval_return_interval'])}", minutes(
        summary
    )


def whist(name: str, out: Path, seed: int) -> tuple[str, str]:
    summary = train(out, "configs/whist.yaml", f"seed={seed}")
    points = []
    for how in ("--sample", "--greedy"):
        (pair,) = json.loads(command("compare", out, SCRIPTED, how, "--episodes", 2000, "--json"))[
            "differences"
        ]
        half = 0.5 if pair["a"] == str(out) else -0.5  # what one pair wins, the other loses
        points.append(with_interval(half * pair["mean"], sorted(half * x for x in pair["interval"])))
    return f"points {points[0]} sampled, {points[1]} greedy", minutes(summary)


def gin_rummy(name: str, out: Path, seed: int) -> tuple[str, str]:
    summary = train(out, "configs/gin_rummy.yaml", f"seed={seed}")
    return f"wins {wins(summary)}", minutes(summary)


def gin_rummy_cloned(name: str, out: Path, seed: int) -> tuple[str, str]:
    """Clone the expert, and then train against it."""
    if not (games := out / "games").exists():
        playing = ("--env", "rlcard/gin-rummy", "--opponent", EXPERT, "--seed", seed)
        command("record", EXPERT, *playing, "--episodes", 15_000, "--out", games)
    common = ("configs/gin_rummy.yaml", f"seed={seed}")
    clone = train(out / "clone", *common, "agent=bc", f"imitation.data={games}")
    keys = (f"init_from={out / 'clone'}", f"self_play.opponent={EXPERT}", "total_steps=1e6", "num_envs=64")
    tuned = train(out / "tuned", *common, *keys, "ppo.lr=5e-4")
    return f"wins {wins(clone)} as a clone, and then {wins(tuned)}", minutes(clone, tuned)


def connect_four(baseline: Path) -> None:
    """Print the moves that are learned from each second, at the defaults, in turns with the `baseline`."""
    rates: dict[Path, list[float]] = {baseline: [], ROOT: []}
    for _ in range(REPEATS):
        for checkout, steps in {baseline: 10_000, ROOT: 50_000}.items():
            with tempfile.TemporaryDirectory() as folder:
                keys = ("env=pettingzoo/classic/connect_four-v3", f"total_steps={steps}", "eval.episodes=2")
                summary = train(out := Path(folder, "run"), *keys, checkout=checkout)
                lines = csv.DictReader((out / "metrics.csv").read_text().splitlines())
                learned = statistics.mean(float(line.get("learned_share", 1)) for line in lines)
                rates[checkout].append(learned * summary["steps_per_second"])
    header("baseline", "this checkout", "ratio")
    ratios = [ours / theirs for theirs, ours in zip(*rates.values(), strict=True)]
    row(*(spread(x, ",.0f") for x in rates.values()), spread(ratios, ".1f"))


GAMES = {"kuhn_poker": poker, "leduc_poker": poker} | {
    x.__name__: x for x in (whist, hanabi, gin_rummy, gin_rummy_cloned)
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="+", choices=[*GAMES, "connect_four"])
    parser.add_argument("--seeds", nargs="+", type=int, default=[30, 31, 32])
    parser.add_argument("--out", type=Path, default="runs/games")
    parser.add_argument("--baseline", type=Path, help="for connect_four")
    arguments = parser.parse_args()
    if "connect_four" in arguments.names:
        if arguments.baseline is None:
            parser.error("connect_four needs --baseline.")
        connect_four(arguments.baseline.resolve())

    def measure(name: str, seed: int) -> tuple[Any, ...]:
        return name, seed, *GAMES[name](name, arguments.out.resolve() / f"{name}-{seed}", seed)

    if calls := [(name, seed) for name in arguments.names if name in GAMES for seed in arguments.seeds]:
        header("game", "seed", "result", "minutes of training")
        for cells in on_cores(measure, calls):
            row(*cells)


if __name__ == "__main__":
    main()
