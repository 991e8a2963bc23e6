"""Ranking, tables, plots and resuming, on trials whose results are made up."""

import csv
import json
import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import jaxrl_masked as jm
from jaxrl_masked.cli.main import main
from jaxrl_masked.config.reading import resolve
from jaxrl_masked.sweeps import plot, pruning, search
from jaxrl_masked.sweeps.folder import check_free, claim_folder
from jaxrl_masked.sweeps.manifest import SweepManifest, Trial
from jaxrl_masked.sweeps.plan import SweepPlan
from jaxrl_masked.sweeps.ranking import interquartile_mean, score
from jaxrl_masked.sweeps.workers.job import Failure
from tests.helpers import ROOT


def plan_of(grid=None, seeds=(0, 1, 2, 3), **keys):
    return SweepPlan(
        {"out": "s", **keys}, {"sweep": {"seeds": seeds, "grid": grid or {"ppo.lr": [0.1, 0.2, 0.3]}}}
    )


def finish(run, result, config="seed: 0"):
    run.mkdir(parents=True)
    (run / "config.yaml").write_text(config)
    (run / "metrics.csv").write_text(f"env_steps,return_mean\n50,\n100,{result}\n")
    (run / "summary.json").write_text(json.dumps({"eval_return_mean": result, "env_steps": 100}))


def table(path):
    return list(csv.DictReader(Path(path).read_text("utf-8").splitlines()))


@pytest.mark.parametrize("count", range(1, 10))
def test_the_iqm_is_the_mean_of_the_middle_half(count):
    values = np.random.default_rng(count).normal(size=count)
    quarters = sorted([*values] * 4)
    assert interquartile_mean(values) == pytest.approx(np.mean(quarters[count : 3 * count]))


def test_neither_the_luckiest_seed_nor_a_lone_survivor_wins():
    returns = {0: [1, 2, 3, 1000], 1: [5, 6, 7, -50], 2: [900]}
    with claim_folder(plan_of()) as folder:
        for trial in folder.waiting():
            if trial.seed < len(returns[trial.number]):
                finish(
                    folder.trial_path(trial),
                    returns[trial.number][trial.seed],
                    f"ppo.epochs: {trial.number + 1}",
                )
            else:
                folder.record_failure(trial, Failure("diverged", "NaN", "details"))
    ranked = [(row["ppo.lr"], row["iqm"], row["seeds"]) for row in table("s/ranking.csv")]
    assert ranked == [("0.2", "5.5", "4"), ("0.1", "2.5", "4"), ("0.3", "900.0", "1")]
    assert resolve("s/best.yaml").ppo.epochs == 2
    rows = [(x["trial"], x["status"], x["eval_return_mean"], x["error"]) for x in table("s/results.csv")]
    assert rows[7:10] == [
        ("001-seed3", "finished", "-50", ""),
        ("002-seed0", "finished", "900", ""),
        ("002-seed1", "diverged", "", "NaN"),
    ]


def test_a_users_text_stays_text_in_the_table_and_the_plot():
    texts = ["=1+1", "@SUM(A1)", "-2+3", 'a,"b"', "$\\nosuch$", "é"]
    with claim_folder(plan_of({"env_kwargs.name": [*texts, -1]}, seeds=[0])) as folder:
        for trial in folder.waiting():
            finish(folder.trial_path(trial), 1)
    cells = [row["env_kwargs.name"] for row in table("s/results.csv")]
    assert cells == ["'=1+1", "'@SUM(A1)", "'-2+3", *texts[3:], "-1"]
    assert main(["plot", "s"]) == 0 and Path("plot.png").read_bytes()[1:4] == b"PNG"


def test_a_sweep_grows_and_tries_again_only_what_crashed():
    with claim_folder(plan_of({"ppo.lr": [0.1]}, seeds=[0, 1, 2])) as folder:
        finish(folder.trial_path(Trial(0, 0)), 1)
        folder.record_failure(Trial(0, 1), Failure("diverged", "", ""))
        folder.record_failure(Trial(0, 2), Failure("failed", "", "the first traceback"))
        with (
            pytest.raises(jm.UsageError, match="Another sweep is running"),
            claim_folder(plan_of({"ppo.lr": [0.1]})),
        ):
            pass
    with claim_folder(plan_of({"ppo.lr": [0.05, "1e-1"]}, quiet=True)) as folder:
        assert folder.manifest.settings == [{"ppo.lr": 0.1}, {"ppo.lr": 0.05}]
        assert folder.waiting() == [(0, 2), (0, 3), (1, 0), (1, 1), (1, 2), (1, 3)]
        folder.set_aside(Trial(0, 2))
    assert Path("s/unfinished/000-seed2-1/error.txt").read_text() == "the first traceback"


@pytest.mark.parametrize(
    "change, message",
    [
        ({"total_steps": 5000}, "does not set total_steps"),
        ({"seeds": [1, 2, 3, 4]}, "also has seed 0"),
        ({"grid": {"ppo.lr": [0.1, 0.2]}}, "also has ppo.lr=0.3"),
        ({"resume": False}, "set resume=true"),
    ],
)
def test_another_sweeps_folder_is_refused(change, message):
    with claim_folder(plan_of()), pytest.raises(jm.UsageError, match=message):
        check_free(plan_of(**change))


@pytest.mark.parametrize("keys", [{"env": lambda: None}, {"grid": {"env": [lambda: None]}}])
def test_a_sweep_with_a_lambda_goes_on_only_when_told_to(keys):
    with claim_folder(plan_of(**keys)), pytest.raises(jm.UsageError, match="env cannot be compared"):
        check_free(plan_of(**keys))
    check_free(plan_of(**keys, resume=True))
    assert main(["plot", "s"]) == 2


def test_a_runs_folder_is_refused():
    finish(Path("s"), 1)
    with pytest.raises(jm.UsageError, match=r"already holds config\.yaml"):
        jm.sweep(out="s")


def test_a_stored_sweep_of_version_1_opens():
    shutil.copytree(ROOT / "tests" / "data" / "sweep_v1", "s")
    stored = table("s/results.csv")
    with claim_folder(SweepPlan("s/sweep.yaml", {"out": "s"})) as folder:
        assert folder.waiting() == []
    assert table("s/results.csv") == stored and [x["status"] for x in stored] == ["finished"] * 2
    Path("s/sweep.json").write_text('{"version": 4}')
    with pytest.raises(jm.UsageError, match="Upgrade"):
        SweepManifest.read(Path("s"))


def test_a_band_bridges_gaps_and_ends_where_its_curves_do():
    flat = [[(2, x), (100, x)] for x in (1, 2, 3, 99)]
    steps, scores = plot.band([*flat[:3], [(2, 99), (50, 99)]])
    assert steps.tolist() == list(range(2, 101, 2))
    assert scores[:, 0].tolist() == [2.5] * 25 + [2] * 25
    assert tuple(scores[0]) == score([1, 2, 3, 99]) and tuple(scores[-1]) == score([1, 2, 3])


def test_plot_joins_the_runs_that_differ_only_in_their_seed(capsys):
    for name, config in {"a": "seed: 0", "b": "seed: 1", "c": "ppo.lr: 0.1"}.items():
        finish(Path(name), 1, config)
    with claim_folder(plan_of(seeds=[0])) as folder:
        finish(folder.trial_path(Trial(1, 0)), 1)
    lines = plot.load_series(list(map(Path, "abcs")))
    assert [(x.label, len(x.runs)) for x in lines] == [("s: ppo.lr=0.2", 1), ("a and 1 more", 2), ("c", 1)]
    finish(Path("twin"), 1, "seed: 0")
    assert [x.label for x in plot.load_series([Path("a"), Path("twin")])] == ["a", "twin"]
    assert main(["plot", "a", "b", "--out", "both.svg", "s"]) == 0 and Path("both.svg").exists()
    assert main(["plot", "a", "nothing"]) == 2 and "neither a run nor a sweep" in capsys.readouterr().err


def searched(space, objective, **keys):
    plan, tried = SweepPlan({}, {"sweep": {"space": space, **keys}}), []
    while drawn := search.draw_settings(plan, tried, list(map(objective, tried))):
        tried += drawn
    return tried


def test_tpe_closes_in_where_chance_does_not_and_repeats_itself():
    def objective(setting):
        return None if setting["ppo.lr"] > 0.1 else -abs(np.log10(setting["ppo.lr"]) + 4)

    space = {"ppo.lr": {"low": 1e-7, "high": 1, "log": True}}
    tpe, again, chance = (searched(space, objective, samples=42, search=x) for x in ("tpe", "tpe", "random"))
    misses = [np.median([abs(np.log10(x["ppo.lr"]) + 4) for x in tried[20:]]) for tried in (tpe, chance)]
    assert tpe == again and len(tpe) == 42 and misses[0] < misses[1] / 2


def test_a_small_space_is_drawn_once_over():
    tried = searched({"ppo.epochs": {"low": 1, "high": 3}, "network.head_sizes": [[], [4]]}, lambda x: 0)
    assert sorted(tuple(x.values()) for x in tried) == [(n, sizes) for n in (1, 2, 3) for sizes in ([], [4])]


@pytest.mark.parametrize("rivals, level, stopped_at", [(4, 1, 301), (4, 2, None), (3, 0, None)])
def test_a_trial_below_the_median_is_stopped_after_three_tenths(rivals, level, stopped_at):
    stop = pruning.make_pruner([dict.fromkeys(range(1, 11), x) for x in range(rivals)], 1000, [])
    stops = (n for n in range(1, 1001, 20) if stop(SimpleNamespace(env_steps=n, return_mean=level)))
    assert next(stops, None) == stopped_at
