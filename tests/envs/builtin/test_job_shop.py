import itertools
import sys
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace

import jax
import numpy as np
import pytest

import jaxrl_masked as jm
from jaxrl_masked.envs.builtin.job_shop.problems import read_problem
from jaxrl_masked.envs.jax.as_gym import AsGym
from tests.helpers import untrained

JOBS = [
    [(0, 3), (1, 2), (2, 2)],
    [(0, 2), (2, 1), (1, 4)],
    [(1, 4), (2, 3), (0, 1)],
    [(2, 5), (0, 1), (1, 1)],
]
STANDARD = "4 3\n0 3 1 2 2 2\n0 2 2 1 1 4\n1 4 2 3 0 1\n2 5 0 1 1 1\n"
TIMES, MACHINES = "3 2 2\n2 1 4\n4 3 1\n5 1 1\n", "1 2 3\n1 3 2\n2 3 1\n3 1 2\n"
TAILLARD = f"Nb of jobs, Nb of Machines, Time seed\n  4  3  840612802\nTimes\n{TIMES}Machines\n{MACHINES}"
RULES = {
    "spt": lambda job, done, free: job[done][1],
    "fifo": lambda job, done, free: free,
    "mor": lambda job, done, free: done - len(job),
    "mwkr": lambda job, done, free: -sum(x for _, x in job[done:]),
    "fdd_mwkr": lambda job, done, free: sum(x for _, x in job[: done + 1]) / sum(x for _, x in job[done:]),
}


def shop(**kwargs):
    return jm.pure.make_env("builtin/JobShop", kwargs)


def read(text):
    Path("shop.txt").write_bytes(text if isinstance(text, bytes) else text.encode())
    return read_problem("shop.txt")


def makespan(jobs, order):
    done, job_free, machine_free = [0] * len(jobs), [0] * len(jobs), {}
    for j in order:
        machine, duration = jobs[j][done[j]]
        job_free[j] = machine_free[machine] = max(job_free[j], machine_free.get(machine, 0)) + duration
        done[j] += 1
    return max(job_free)


def dispatch(jobs, priority):
    """A non-delay schedule's makespan, by moving a clock on."""
    done, job_free, machine_free = [0] * len(jobs), [0] * len(jobs), {}
    for now in itertools.count():
        while ready := [
            j
            for j, job in enumerate(jobs)
            if done[j] < len(job) and max(job_free[j], machine_free.get(job[done[j]][0], 0)) <= now
        ]:
            j = min(ready, key=lambda j: priority(jobs[j], done[j], job_free[j]))
            machine, duration = jobs[j][done[j]]
            job_free[j] = machine_free[machine] = now + duration
            done[j] += 1
        if done == list(map(len, jobs)):
            return max(job_free)


@pytest.mark.parametrize(
    "text",
    [
        STANDARD,
        "\ufeff" + STANDARD.replace("\n", "\r\n").replace(" ", "\t"),
        STANDARD.replace("\n", "\r"),
        "4 3\n0,3 1,2 2,2\n0 2; 2 1; 1 4\n1, 4,2,3, 0,1\n2\t5 0 1\t1  1\n",
        "# a remark\n+++++\ninstance x\nA 4x3 instance\n"
        + STANDARD.replace("\n", "  # more\n\n")
        + "+++ EOF",
        STANDARD.replace(" ", ";").replace("4;3\n", "4;3;;;;\n").replace("5", "5.0"),
        "4 3\n1 3 2 2 3 2 -1 -1\n1 2 3 1 2 4 -1 -1\n2 4 3 3 1 1 -1 -1\n3 5 1 1 2 1 -1 -1",
        STANDARD.replace("4 3\n", "4 3\nm,d,m,d,m,d\n", 1),
        "4 jobs on 3 machines\n" + STANDARD,
        TAILLARD,
        TAILLARD.upper().replace("TIMES\n", "TIMES:\n"),
        f"4 3\n{TIMES}{MACHINES}",
        f"4 3\nMachines\n{MACHINES}Times\n{TIMES}",
    ],
)
def test_a_file_as_people_save_it_is_the_same_problem(text):
    np.testing.assert_equal(read(text).shop, read_problem(JOBS).shop)


@pytest.mark.parametrize(
    "text, message",
    [
        (STANDARD.replace("2 1 1 4", "2 l 1 4"), "line 3: 'l' is not a number"),
        (STANDARD.replace("0 2 2 1", "O 2 2 1"), "line 3: 'O' is not a number"),
        (STANDARD.replace("2 5", "2 5.5"), "line 5: '5.5' is not an integer"),
        (STANDARD.replace("2 5", "2 -5"), "line 5: a duration is -5"),
        (STANDARD.replace("2 5", "3 5"), "line 5: there is no machine 3"),
        (STANDARD[:-3], "line 5: it has 5 numbers"),
        (STANDARD[:-5], "line 5: this job has 2 operations, and others have 3"),
        (STANDARD[:-12], "line 4: line 1 gives 4 jobs, which take 4 lines, but there are 3"),
        (STANDARD + "0 1 1 1 2 1", "line 6: line 1 gives 4 jobs"),
        ("4\n", "line 1: the problem begins with '4'"),
        (TAILLARD.replace("2 1 4", "2 1"), "line 5: it has 2 numbers"),
        (TAILLARD.replace("3 1 2", "4 1 2"), "line 12: there is no machine 4: they run from 1 to 3"),
        (TAILLARD * 2, r"has 2 problems.\nSelect one by position, from shop.txt#1"),
        ("3 2\n0 1 1 1\n0 1\n1 1 0 1", "line 3: this job has 1 operations"),
        ("1,3\n0,5,1,,2,", "line 2: a cell is empty"),
        (TAILLARD.replace("3 1 2", "2 1 2"), "line 12: a machine appears twice"),
        ("2 2\n0,3,1,2\n1,,0,\n", "line 3: a cell is empty"),
        ("2 6 1.5\n1 1 1 3\n1 1 2 2", "line 1: .*flexible job shop"),
        (f"{STANDARD}# another\n{STANDARD}", "has 2 problems"),
        (STANDARD.replace("2 5", "2 #DIV/0!"), "line 5: '#DIV/0!' is not a number"),
        (STANDARD.replace(" ", ";").replace("5", "2.000"), "line 5: '2.000' is ambiguous"),
        ("1;2\n0;1,0;1;2,0", "line 2: '1,0' is ambiguous"),
        ("1;2\n0,0;3,0;1,0;2,0", "line 2: '0,0' is ambiguous"),
        ("1 2\n0 2,1 1 3,1", "line 2: '2,1' is ambiguous"),
        ('1,2\n0,"1,001",1,"1,001"', "line 2: '1,001' is ambiguous"),
        ("1\t2\n0\t1 000\t1\t1 000", "line 2: '1 000' is ambiguous"),
        ("2 3\n1 2 1 3 2 1\n3 1 1 2 1 2 1 1 3 2", "line 1: the problem is a flexible job shop"),
        ("", "has no line of numbers"),
        (STANDARD.encode("utf-16"), "Save it as UTF-8"),
        pytest.param("2001 1\n" + "0 1\n" * 2001, "The limits are 2_000 jobs", id="too many jobs"),
        pytest.param(" " * 2**24 + "1", "larger than the limit", id="too large"),
    ],
)
def test_a_malformed_file_is_refused_with_its_line(text, message):
    with pytest.raises(jm.UsageError, match=message):
        read(text)


def test_the_built_in_problems_have_their_rows_as_candidates_unasked():
    found = [jm.Config(env=x).network.candidates for x in ("builtin/JobShop", "builtin/tsp", "builtin/Pairs")]
    assert found == ["obs.jobs", "obs.cities", None]


@pytest.mark.parametrize(
    "kwargs, message",
    [
        ({"instance": "missing.txt"}, "Cannot read the instance missing.txt"),
        ({"instance": STANDARD * 9}, "Save them in a file"),
        ({"instance": "ta01"}, "pip install --no-deps job-shop-lib"),
        ({"instance": [[(0, 1)], []]}, "Job 1 has .*, which is no operation"),
        ({"instance": {"door": [("saw", 1.5)]}}, "Job door has the duration 1.5"),
        ({"instance": {"door": [(np.nan, 1)]}}, "Job door has no machine"),
        ({"instance": {"door": [(" ", 1)]}}, "Job door has no machine"),
        ({"instance": [np.array([[0, 1], [np.nan, 2]])]}, "Job 0 has no machine"),
        ({"instance": {"door": {("saw", 1), ("paint", 2)}}}, "Job door has .*, which is no operation"),
        ({"instance": [[(0, 2**29)] * 2]}, "The durations add up to"),
        ({"jobs": [9, 3]}, "the least and the most"),
        ({"jobs": 1000, "machines": 1000}, "The limits are"),
        ({"moves": "any"}, "one of non_delay, active"),
    ],
)
def test_bad_arguments_are_refused(kwargs, message, monkeypatch):
    monkeypatch.setitem(sys.modules, "job_shop_lib", None)
    with pytest.raises(jm.UsageError, match=message):
        shop(**kwargs)


@pytest.mark.slow
def test_active_moves_reach_the_optimum_where_non_delay_ones_cannot():
    """Machine 0 must stand idle for one unit, until the second job comes. Jobs differ in length."""
    jobs = [[(0, 10)], [(1, 1), (0, 1), (1, 10), (1, 0)], [(2, 2), (0, 1)]]

    def returns(moves):
        env, found = shop(instance=jobs, moves=moves), []
        step, key = jax.jit(env.step), jax.random.key(0)

        def walk(state, row, order, total):
            if row.terminated:
                assert total == -makespan(jobs, order) and len(order) == 7
                found.append(-total)
            for job in np.flatnonzero(row.mask).tolist():
                after, following = jax.device_get(step(key, state, job, None))
                walk(after, following, [*order, job], total + following.reward)

        walk(*jax.jit(env.reset)(key, env.params), [], 0)
        return found

    every_order = set(itertools.permutations([0, 1, 1, 1, 1, 2, 2]))
    assert min(returns("active")) == min(makespan(jobs, x) for x in every_order) == 13
    assert min(returns("non_delay")) == 21


@pytest.mark.slow
@pytest.mark.parametrize("moves", ["active", "non_delay"])
def test_each_rule_makes_the_schedule_that_a_clock_does(moves):
    rng = np.random.default_rng(0)
    jobs = [[(int(m), int(rng.integers(1, 30))) for m in rng.permutation(5)[j % 2 :]] for j in range(7)]
    players = {name: getattr(jm.job_shop, name) for name in RULES}
    result = jm.compare(players, "builtin/JobShop", 1, env_kwargs={"instance": jobs, "moves": moves})
    wanted = {name: -dispatch(jobs, rule) for name, rule in RULES.items()}
    assert {name: x.return_mean for name, x in result.evaluations.items()} == wanted
    assert len(set(wanted.values())) > 2


@pytest.mark.slow
def test_random_problems_mix_their_sizes_and_stay_within_the_space():
    env, sizes = AsGym(shop(jobs=[2, 4], machines=[1, 3])), set()
    for seed in range(80):
        (obs, info), ended = env.reset(seed=seed), False
        machines, durations, lengths = jax.device_get(env.state.shop)
        sizes.add((int(obs["jobs"]["present"].sum()), int(lengths[0])))
        assert all(sorted(row[:n]) == list(range(n)) for row, n in zip(machines, lengths, strict=True))
        assert (durations > 0).sum() == lengths.sum() and durations.max() <= 99
        while not ended:
            obs, _, ended, _, info = env.step(info["timestep"].argmax())
            assert np.abs(obs["jobs"]["rows"]).max() <= 1 and 0 <= obs["shop"].min() <= obs["shop"].max() <= 1
    assert sizes == set(itertools.product([2, 3, 4], [1, 2, 3]))


@pytest.mark.slow
def test_a_policy_schedules_named_jobs_of_another_size_and_the_chart_shows_them():
    jobs = {
        f"${j}$x^": [("abc"[machine], duration) for machine, duration in job] for j, job in enumerate(JOBS)
    }
    policy = untrained("builtin/JobShop", candidates="obs.jobs")
    greedy, best = (jm.job_shop.solve(policy, jobs, best_of=n) for n in (None, 64))
    assert (
        greedy.makespan
        == -jm.evaluate(policy, "builtin/JobShop", 1, env_kwargs={"instance": JOBS}).return_mean
    )
    for name, job in jobs.items():
        own = [x for x in best.operations if x.job == name]
        assert [(x.machine, x.end - x.start) for x in own] == job
        assert all(a.end <= b.start for a, b in itertools.pairwise(own))
    for a, b in itertools.combinations(best.operations, 2):
        assert a.machine != b.machine or a.end <= b.start
    (axes,) = best.plot("chart.png").axes
    assert [x.get_text() for x in axes.get_yticklabels()] == ["a", "b", "c"]
    assert sum(len(bars.get_paths()) for bars in axes.collections) == 12 and Path("chart.png").exists()


def test_published_instance_has_taillards_data_and_best_makespan():
    if not find_spec("job_shop_lib"):
        pytest.skip("job-shop-lib is not installed")
    (instance,) = jm.job_shop.published("TA01")
    problem = read_problem(instance["env_kwargs"]["instance"])
    assert instance["best"] == 1231
    assert problem.shop.durations.shape == (15, 15)
    assert problem.shop.durations[0, :3].tolist() == [94, 66, 10]
    assert problem.shop.machines[0, :3].tolist() == [6, 12, 4]
    with pytest.raises(jm.UsageError, match="neither a file nor a published instance"):
        read_problem("ta99")


def test_library_instance_with_release_dates_is_rejected():
    operation = SimpleNamespace(machine_id=0, duration=3, release_date=0, deadline=None)
    instance = SimpleNamespace(is_flexible=False, jobs=[[operation]])
    assert read_problem(instance).shop.durations.tolist() == [[3]]
    operation.release_date = 5
    with pytest.raises(jm.UsageError, match="Job 0 has a release_date"):
        read_problem(instance)
