"""Speed beside the peers, on equal work: `python -m scripts.benchmarks.speed`.

Every measurement is a process of its own, and ours alternate with the peer's. Leave the machine idle.
"""

import argparse
import json
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from scripts.benchmarks import peers
from scripts.benchmarks.measuring import Figures, column, draw_ratios, header, ours, rate, row, spread
from scripts.benchmarks.workloads import C51, GYMNASIUM, JITTED, MASKED, changed

ROWS = ["memorax", "pobax", "recurrent", "masked", "c51", "act"]
THREADS = [f"--threads={n}" for n in sorted({1, os.cpu_count() or 1})]
JITTED_STEPS = {64: 49_152, 256: 98_304}
# The work, and the settings that give our network the peer's layers.
JITTED_PEERS = {
    "memorax": ["two GRUs", "network.shared=false"],
    "pobax": [
        "GRU",
        "network.encoder_sizes=[128,128,128,128]",
        "network.activation=relu",
        "network.prev_action_input=false",
    ],
}


class Comparison(NamedTuple):
    work: str
    ours: list[str]
    theirs: list[list[str]]  # the peer's ways to do it, of which the fastest counts


def comparisons(name: str, folder: Path, matmul: str) -> Iterator[Comparison]:
    def fit(settings: list[str], steps: int, *more: str) -> list[str]:
        return ours(*settings, f"total_steps={steps}", "eval.episodes=1", *more)

    def threaded(peer: str, words: str) -> list[list[str]]:
        return [[*peers.command(folder, peer), *words.split(), threads] for threads in THREADS]

    if name in JITTED_PEERS:
        for count, steps in JITTED_STEPS.items():
            work, *same_network = JITTED_PEERS[name]
            mine = fit(changed(JITTED, *same_network, f"network.matmul={matmul}"), steps, f"num_envs={count}")
            theirs = [*peers.command(folder, name), f"--num-envs={count}", f"--steps={steps}"]
            ours_in = "" if matmul == "float32" else f", ours in {matmul}"
            yield Comparison(f"{work}, {count} jitted environments{ours_in}; {name}", mine, [theirs])
    if name == "recurrent":
        theirs = threaded("sb3", "recurrent --steps=16384")
        yield Comparison("LSTM, 64 Gymnasium environments; RecurrentPPO", fit(GYMNASIUM, 98_304), theirs)
    if name == "masked":
        theirs = threaded("sb3", "masked --steps=20480")
        yield Comparison("no memory, 16 Gymnasium environments; MaskablePPO", fit(MASKED, 122_880), theirs)
    if name == "c51":
        cleanrl = [*peers.command(folder, "cleanrl"), "--steps=5000"]
        mine = fit(C51, 16_000, "num_envs=10")
        yield Comparison("C51, 10 environments; CleanRL, which has 1", mine, [cleanrl])
        yield Comparison("C51, 10 environments; Tianshou", mine, threaded("tianshou", "--steps=1600"))
    if name == "act":
        mine = [ours()[0], "-m", "scripts.benchmarks.timed_act", *GYMNASIUM, "total_steps=8192"]
        yield Comparison("`policy.act`, LSTM; RecurrentPPO's `predict`", mine, threaded("sb3", "recurrent"))


def speed(figures: Figures) -> float:
    return figures["steps_per_second"]


def compare(comparison: Comparison, repeats: int) -> list[float]:
    """Print a row of the table, and return its ratios. Only the first repeat compiles, on either side."""
    mine, theirs = [], []
    with tempfile.TemporaryDirectory() as our_cache, tempfile.TemporaryDirectory() as their_cache:
        for _ in range(repeats):
            mine.append(rate(comparison.ours, our_cache))
            theirs.append(max((rate(command, their_cache) for command in comparison.theirs), key=speed))
    ratios = [speed(a) / speed(b) for a, b in zip(mine, theirs, strict=True)]
    row(
        comparison.work,
        *(spread(column(side, "steps_per_second"), ",.0f") for side in (mine, theirs)),
        spread(ratios, ".2f"),
        " and ".join(f"{side[0].get('compile_seconds', 0):.1f}" for side in (mine, theirs)),
        " and ".join(f"{max(column(side, 'peak_mib')):,.0f}" for side in (mine, theirs)),
    )
    return ratios


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--matmul", default="float32", help="ours, in the jitted rows")
    parser.add_argument("--only", nargs="+", choices=ROWS, default=ROWS)
    parser.add_argument("--peers", type=Path, default=Path(".peers"), help="holds the peers' environments")
    parser.add_argument(
        "--chart", type=Path, help="a picture to draw, of all rows measured with that --peers"
    )
    arguments = parser.parse_args()

    work = [
        comparison
        for name in arguments.only
        for comparison in comparisons(name, arguments.peers, arguments.matmul)
    ]
    kept = arguments.peers / "ratios.json"
    kept.parent.mkdir(parents=True, exist_ok=True)
    ratios = json.loads(kept.read_text()) if kept.exists() else {}
    header("work; peer", "our steps/s", "the peer's", "ratio", "compilation, s", "peak MiB")
    for comparison in work:
        ratios[comparison.work] = compare(comparison, arguments.repeats)
        kept.write_text(json.dumps(ratios))
    if arguments.chart:
        draw_ratios(arguments.chart, ratios)


if __name__ == "__main__":
    main()
