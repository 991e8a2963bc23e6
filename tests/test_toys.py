"""An agent and a cell that were added through the registries alone work everywhere."""

import os
from pathlib import Path

import numpy as np
import pytest

import jaxrl_masked as jm
from jaxrl_masked.cli.main import main
from tests.fixtures.onnx_sessions import open_onnx_session
from tests.helpers import ROOT, SMALL, TINY, Counter, jax_counter, jax_duel, lowest, same_weights

TOYS = TINY | {"agent": "toy", "env": "builtin/Pairs", "network": SMALL | {"memory": "toy"}, "quiet": True}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return jm.fit(TOYS, out=tmp_path_factory.mktemp("toys") / "run")


@pytest.mark.slow
def test_they_train_and_evaluate(run):
    assert run.config.toy.step_size == 0.1 and "step_size: 0.1" in (run.path / "config.yaml").read_text()
    evaluation = jm.evaluate(jm.load(run.path), "builtin/Pairs", 4, num_envs=4)
    assert (evaluation.return_mean, evaluation.length_mean) == (run.summary["eval_return_mean"], 6)
    with pytest.raises(jm.UsageError, match="Add agent=toy"):
        jm.fit(toy={"step_size": 0.5})


@pytest.mark.slow
def test_they_resume_bit_for_bit(run, no_evaluation):
    half = jm.fit(TOYS, out="halves", callback=lambda report: report.env_steps > 100)
    whole = jm.fit(out="halves", resume=True, quiet=True)
    assert same_weights(whole.policy, run.policy) and not same_weights(half.policy, run.policy)
    longer = jm.fit(out="halves", resume=True, quiet=True, total_steps=400, toy={"step_size": 0})
    assert longer.summary["env_steps"] > 360 and same_weights(longer.policy, run.policy)


@pytest.mark.slow
def test_they_export_and_the_file_acts_as_the_served_policy_does(run):
    assert main(["export", str(run.path), "--out", "toy.onnx"]) == 0
    session, policy, state = open_onnx_session("toy.onnx"), run.policy, None
    names, mask = [output.name for output in session.get_outputs()], np.arange(14) % 3 > 0
    memory = np.zeros((1, session.get_inputs()[-2].shape[1]), np.float32)
    for t, card in enumerate([3, 13, 7, 0, 5]):
        given = {"obs": np.int32([card]), "mask": mask[None], "state": memory, "reset": np.array([t == 0])}
        outputs = dict(zip(names, session.run(None, given), strict=True))
        probabilities = policy.probabilities(card, state, mask=mask)
        action, state = policy.act(card, state, mask=mask)
        state, memory = policy.load_state(policy.dump_state(state)), outputs["next_state"]
        np.testing.assert_allclose(outputs["probabilities"][0], probabilities, atol=1e-6, equal_nan=False)
        np.testing.assert_allclose(memory[:, :-1], state.memory, atol=1e-6, equal_nan=False)
        assert outputs["action"][0] == action


@pytest.mark.slow
def test_they_sweep_as_a_vmapped_group(run, monkeypatch):
    Path("sitecustomize.py").write_text("import tests.toys")  # for the workers, which are new processes
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join([str(Path.cwd()), str(ROOT)]))
    done = jm.sweep(TOYS, sweep={"grid": {"toy.step_size": [0, 0.1]}, "workers": 1})
    assert [x["status"] for x in done.results] == ["finished"] * 2
    still, moved = (jm.load(done.path / "trials" / x["trial"]) for x in done.results)
    assert '"group_size": 2' in (done.path / "trials" / "001-seed0" / "summary.json").read_text()
    still, moved, alone = (x.probabilities(3, None, mask=np.ones(14)) for x in (still, moved, run.policy))
    assert np.allclose(moved, alone, atol=1e-5) and not np.allclose(still, alone, atol=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize(
    "keys",
    [
        {"agent": "ppo", "env": Counter, "ppo.sequence_length": 2, "imitation.data": "shown", "devices": 2},
        {"agent": "c51", "env": jax_counter(), "imitation.data": "shown"},
        {"agent": "bc", "env": Counter, "imitation.data": "shown", "bc.epochs": 2},
        {"agent": "toy", "env": jax_duel},
    ],
    ids=lambda keys: keys["agent"],
)
def test_the_cell_passes_through_every_place_that_holds_a_carry(keys):
    """A run fails as soon as a metric is not finite."""
    jm.record(lowest, Counter, 5, out="shown")
    run = jm.fit(TOYS, **keys)
    assert run.summary["eval_episodes"] == 4 and np.isfinite(run.summary.get("held_out_loss", 0))
