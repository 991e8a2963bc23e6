"""Scheduling in docs/results.md: `python -m scripts.benchmarks.scheduling NAME ... --out FOLDER`.

Each run trains on one core. Runs and schedules that are already in the folder are not made again.
"""

import argparse
import json
import subprocess
import time
from pathlib import Path
from typing import Any

import jax
import numpy as np

import jaxrl_masked as jm
from examples.tasks import Jobs, scripted
from scripts.benchmarks import peers, tours
from scripts.benchmarks.games import minutes, train, with_interval
from scripts.benchmarks.measuring import header, on_cores, row

RULES = ("spt", "fifo", "mor", "mwkr", "fdd_mwkr")
# The first of each size's ten instances, and how many schedules a policy samples.
COLUMNS = {
    "15 x 15": (1, None),
    "15 x 15, best of 64": (1, 64),
    "30 x 20": (41, None),
    "100 x 20": (71, None),
}
TOURS, JOBS_EPISODES = 1000, 2000


def ask_peer(folder: Path, call: str, cases: list[Any]) -> list[Any]:
    """job-shop-lib's answers, from its own environment in `folder`."""
    command, request = peers.command(folder, "job_shop_lib"), json.dumps({call: cases})
    return json.loads(
        subprocess.run(command, input=request, text=True, check=True, stdout=subprocess.PIPE).stdout
    )


def taillard(first: int) -> list[str]:
    return [f"ta{number:02}" for number in range(first, first + 10)]


def gap(folder: Path, first: int, makespans: list[int | None]) -> str:
    """The mean gap of ten `makespans` to the best known."""
    if missing := makespans.count(None):
        return f"no schedule for {missing} of 10"
    bests = [x["best"] for x in ask_peer(folder, "read", [[name] for name in taillard(first)])]
    return f"{np.mean(np.divide(makespans, bests)) - 1:.1%}"


def solved(folder: Path, out: Path, label: str, player: Any, first: int, best_of: int | None) -> Any:
    """A player's makespans for ten instances, as job-shop-lib finds them, and the seconds that each took."""
    if not (path := out / f"{label}-{first}-{best_of}.json").exists():
        names, schedules, seconds = taillard(first), [], []
        instances = [x["jobs"] for x in ask_peer(folder, "read", [[name] for name in names])]
        for jobs in instances[:1] + instances:  # the first fills the cache of compiled programs
            began = time.perf_counter()
            schedules.append(jm.job_shop.solve(player, jobs, best_of=best_of))
            seconds.append(time.perf_counter() - began)
        makespans = ask_peer(
            folder, "check", [[x, y.operations] for x, y in zip(names, schedules[1:], strict=True)]
        )
        assert makespans == [x.makespan for x in schedules[1:]]
        path.write_text(json.dumps({"makespans": makespans, "seconds": seconds[1:]}))
    return json.loads(path.read_text())


def job_shop(runs: dict[int, Path], folder: Path, out: Path) -> None:
    header("player", *COLUMNS)
    for rule in RULES:
        each = {
            first: solved(folder, out, rule, getattr(jm.job_shop, rule), first, None) for first in (1, 41, 71)
        }
        row(rule, *("" if n else gap(folder, x, each[x]["makespans"]) for x, n in COLUMNS.values()))
    results = [
        [solved(folder, out, run.name, jm.load(run), *x) for x in COLUMNS.values()] for run in runs.values()
    ]
    for seed, each in zip(runs, results, strict=True):
        row(
            f"seed {seed}",
            *(gap(folder, x[0], y["makespans"]) for x, y in zip(COLUMNS.values(), each, strict=True)),
        )
    row("seconds for each instance", *(f"{np.mean(x['seconds']):.1f}" for x in results[0]))
    cells = []
    for (first, _), ours in zip(COLUMNS.values(), results[0], strict=True):
        cases = list(zip(taillard(first), ours["seconds"], strict=True))
        cells.append(gap(folder, first, ask_peer(folder, "solve", cases)))
    row("CP-SAT in those seconds", *cells)


def tsp(runs: dict[int, Path], folder: Path, out: Path) -> None:
    def maps_and_lengths(run: Path) -> tuple[np.ndarray, np.ndarray]:
        """Each tour's length is worked out from its cities, and not from the environment's rewards."""
        env, policy = jm.pure.make_env("builtin/TSP"), jm.load(run)
        state, seen = jax.jit(jax.vmap(env.reset, (0, None)))(
            jax.random.split(jax.random.key(30), TOURS), None
        )
        maps, order = np.concatenate([state.home[:, None], state.cities], axis=1), [np.zeros(TOURS, int)]
        step = jax.jit(jax.vmap(env.step, (None, 0, 0, None)))
        while not seen.terminated.all():
            action, _ = policy.act_batch(jax.device_get(seen.obs), mask=np.asarray(seen.mask))
            state, seen = step(jax.random.key(0), state, action, None)
            order.append(action + 1)
        assert (np.arange(maps.shape[1])[None] == np.sort(order, axis=0).T).all()
        visited = np.take_along_axis(maps, np.transpose(order)[..., None], axis=1)
        return maps, np.linalg.norm(visited - np.roll(visited, 1, axis=1), axis=2).sum(1)

    lengths = {}
    for seed, run in runs.items():
        maps, lengths[f"seed {seed}"] = maps_and_lengths(run)
    optimum = np.array(list(map(tours.optimal_length, maps)))
    lengths["farthest insertion"] = np.array(list(map(tours.farthest_insertion_length, maps)))
    header("player", f"mean length; the optimum is {optimum.mean():.3f}", "gap, with its standard error")
    for name, x in lengths.items():
        row(
            name,
            f"{x.mean():.3f}",
            f"{np.mean(x / optimum) - 1:.2%} ± {np.std(x / optimum) / TOURS**0.5:.2%}",
        )


def jobs_any_size(runs: dict[int, Path], folder: Path, out: Path) -> None:
    players = {"script": scripted} | {f"seed {seed}": run for seed, run in runs.items()}
    result = jm.compare(players, Jobs, JOBS_EPISODES, env_kwargs={"form": "sequence", "n": 30}, seed=30)
    header("player", "return with 30 jobs", "less the script's")
    for name, x in result.evaluations.items():
        lead = result.difference(name, "script")
        row(name, f"{x.return_mean:.2f}", "" if name == "script" else with_interval(lead.mean, lead.interval))


TASKS = {x.__name__: x for x in (job_shop, tsp, jobs_any_size)}


def use_cache(out: Path) -> None:
    """Keep compiled programs, as the commands do."""
    jax.config.update("jax_compilation_cache_dir", str(out / "programs"))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="+", choices=TASKS)
    parser.add_argument("--seeds", nargs="+", type=int, default=[30, 31, 32])
    parser.add_argument("--out", type=Path, default="runs/scheduling")
    parser.add_argument("--peers", type=Path, default=".peers", help="where the peers' environments go")
    arguments = parser.parse_args()
    use_cache(out := arguments.out.resolve())
    for name in arguments.names:
        runs = {seed: out / f"{name}-{seed}" for seed in arguments.seeds}
        calls = [(run, f"configs/{name}.yaml", f"seed={seed}") for seed, run in runs.items()]
        print(f"\n{name}: minutes of training {', '.join(map(minutes, on_cores(train, calls)))}")
        TASKS[name](runs, arguments.peers, out)


if __name__ == "__main__":
    main()
