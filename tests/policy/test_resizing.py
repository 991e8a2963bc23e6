import json
from functools import partial

import numpy as np
import pytest
from gymnasium import spaces

import jaxrl_masked as jm
from examples.tasks import Jobs
from jaxrl_masked.cli.main import main
from jaxrl_masked.codec.sequences import pad_sequences
from jaxrl_masked.core.spec import dotted, get_part
from jaxrl_masked.networks.encoders.parts import find_parts
from tests import sized
from tests.fixtures.onnx_sessions import open_onnx_session
from tests.helpers import ROOT, Sampler, prepared, untrained

slow = partial(pytest.param, marks=pytest.mark.slow)
DATA, JOBS = ROOT / "tests" / "data", partial(Jobs, form="sequence")


@pytest.mark.slow
@pytest.mark.parametrize(
    "env, agent",
    [
        (sized.EdgeList, "ppo"),
        slow(sized.Columns, "c51"),
        slow(sized.Stacked, "ppo"),
        slow(sized.Pairs, "c51"),
        slow(sized.Padded, "bc"),
        slow(sized.Network, "c51"),
    ],
)
def test_on_another_size_acting_evaluating_loading_and_onnx_agree(env, agent):
    policy = untrained(env, agent=agent, row_sizes=[4], **env.keys)
    jm.evaluate(policy, env, 2, env_kwargs={"n": 7}, record="played")
    obs, state = env(7).reset(seed=0)[0], None
    episode, loaded = jm.Recording("played")[0], jm.load(policy.save("small"))
    for t, action in enumerate(episode["action"]):
        seen = {
            key: {k: x[t] for k, x in x.items()} if isinstance(x, dict) else x[t]
            for key, x in episode["obs"].items()
        }
        chosen, state = loaded.act(seen, state)
        np.testing.assert_array_equal(chosen, action)

    rows = (
        {"obs.jobs": 7, "obs.machines": 6}
        if env is sized.Pairs
        else {"obs.jobs": 7}
        if env is sized.Stacked
        else 7
    )
    larger = jm.load(
        jm.load("small", max_rows=rows, max_edges=9 if env is sized.EdgeList else None).save("large")
    )
    assert main(["export", "large"]) == 0
    interface, session = larger._data.interface, open_onnx_session("policy.onnx")
    whole = pad_sequences(interface.obs, obs)
    given = {dotted(x.path): np.array([get_part(whole, x.path)] * 2, x.leaf.dtype) for x in interface.parts}
    given |= {"mask": np.array([obs["action_mask"]] * 2, bool), "reset": np.ones(2, bool)}
    given["state"] = np.zeros((2, 9), np.float32)
    action, got = session.run(["action", "values" if agent == "c51" else "probabilities"], given)
    np.testing.assert_array_equal(action[1], loaded.act(obs, None)[0])
    if agent == "c51":
        wanted = np.nan_to_num(loaded.return_distribution(obs, None).means, nan=-np.inf)
    np.testing.assert_allclose(
        got[1].ravel(), np.ravel(wanted if agent == "c51" else loaded.probabilities(obs, None)), atol=1e-4
    )


def test_a_policy_of_version_2_takes_more_rows():
    first = json.loads((DATA / "rows_v2.json").read_text())[0]
    policy, obs = jm.load(DATA / "rows_v2.safetensors", max_rows=6), first["obs"]
    twice = policy.probabilities(obs | {"hand": obs["hand"] * 2}, None)
    np.testing.assert_allclose(2 * twice, first["probabilities"] * 2, atol=1e-5)


def test_a_policy_of_version_9_and_a_recording_of_version_4_open_whole():
    """The policy was trained on graphs of up to four nodes, and saved for six."""
    wanted, policy = json.loads((DATA / "graph_v9" / "answers.json").read_text()), jm.load(DATA / "graph_v9")
    (episode,), state = jm.Recording(DATA / "graph_v9" / "recording_v4"), None
    assert json.loads(json.dumps(episode, default=np.ndarray.tolist)) == wanted["episode"]
    for t, value in enumerate(wanted["values"]):
        obs = {key: x[t] for key, x in episode["obs"].items()}
        assert policy.value(obs, state) == pytest.approx(value, abs=1e-4)
        action, state = policy.act(obs, state)
        assert action == episode["action"][t]


def test_the_count_of_rows_stops_at_the_most_that_were_trained_with():
    policy, row = untrained(JOBS, candidates="obs.jobs", memory="none"), np.float32([[3, 4]])

    def value(count, actions):
        return policy.value({"jobs": row.repeat(count, 0), "action_mask": np.arange(actions) < count})

    assert value(10, 10) == pytest.approx(value(300, 300), abs=1e-4)
    assert value(5, 10) == pytest.approx(value(5, 300), abs=1e-4)
    assert value(5, 10) != pytest.approx(value(10, 10), abs=1e-3)


def test_at_another_size_features_stay_within_the_range_of_training():
    data = untrained(JOBS, candidates="obs.jobs", memory="none")._data
    statistics = data.weights.normalizer["jobs"]
    statistics["rows"] = statistics["rows"]._replace(extremes=np.float32([[0, 0], [2, 3]]))
    policy = jm.Policy(data)

    def value(row, actions):
        return policy.value({"jobs": np.float32([row]), "action_mask": np.arange(actions) < 1})

    assert value([-1, 7], 20) == pytest.approx(value([0, 3], 10), abs=1e-4)
    assert value([-1, 7], 10) != pytest.approx(value([0, 3], 10), abs=1e-2)


@pytest.mark.slow
def test_a_sequence_without_a_mask_needs_max_rows_to_grow():
    env = partial(Sampler, spaces.Sequence(spaces.Discrete(3)))
    path = untrained(env, max_rows=60, memory="none").save("policy")
    with pytest.raises(jm.UsageError, match=r"(?s)maximum is 60.*max_rows, which jm\.load takes"):
        jm.load(path).act((1,) * 61)
    assert jm.load(path, max_rows=99).value((1,) * 99) == pytest.approx(
        jm.load(path).value((1,) * 60), abs=1e-4
    )


def test_weights_that_depend_on_the_size_are_refused_with_the_fix():
    with pytest.raises(jm.UsageError, match=r"(?s)C_jobs.*named there, or in ignore"):
        jm.evaluate(untrained(Jobs, candidates="obs.RemLaxity_jobs"), Jobs, env_kwargs={"n": 12})
    with pytest.raises(jm.UsageError, match="the policy reads no rows"):
        jm.load(untrained(Jobs).save("flat"), max_rows=12)
    with pytest.raises(jm.UsageError, match=r"Did you mean obs\.jobs"):
        jm.load(untrained(JOBS, candidates="obs.jobs").save("rows"), max_rows={"obs.job": 12})


@pytest.mark.slow
@pytest.mark.parametrize("agent", ["ppo", "c51"])
def test_init_from_takes_every_weight_to_another_size(agent):
    """C51's rank of 8 lies between the two numbers of actions."""
    keys = {"agent": agent, "env": sized.Network}
    keys |= {"c51.rank": 8, "c51.v_min": -1, "c51.v_max": 1} if agent == "c51" else {}
    parent = prepared(network=sized.Network.keys, **keys)
    jm.Policy(parent.policy_data(parent.agent.weights(parent.first_state()))).save("parent")
    child = prepared(init_from="parent", env_kwargs={"n": 20}, **keys)
    assert child.inherited.fresh == []
    assert child.interface.sequences["graph", "edge_links"] == 320
    assert child.interface.trained.rows == ((("graph", "nodes"), 20),)


@pytest.mark.slow
@pytest.mark.parametrize("env, agent", [(sized.Network, "ppo"), (sized.Pairs, "c51"), (sized.Columns, "bc")])
def test_what_is_learned_on_four_rows_holds_on_eight(env, agent):
    """Of 3 at most, random play gets under 0.7."""
    keys = {"total_steps": 8_000, "eval": {"episodes": 100, "env_kwargs": {"n": 8}}}
    if agent == "bc":
        keys = {
            "eval": keys["eval"],
            "imitation.data": str(jm.record(sized.best, env, 300, out="demos").path),
        }
        keys |= {"bc.epochs": 60, "bc.lr": 0.02}
    if agent == "c51" and env is sized.Pairs:  # whose rewards are immediate
        keys["c51"] = {"gamma": 0, "n_step": 1}
    network = env.keys | {"memory": "none", "encoder_sizes": [8], "head_sizes": []}
    network |= {"row_sizes": [16], "row_layers": 1 if env is sized.Network else 2, "row_encoder": "pool"}
    summary = jm.fit(env=env, agent=agent, network=network, quiet=True, devices=1, **keys).summary
    assert summary["eval_return_mean"] > 1.5, summary


@pytest.mark.parametrize(
    "actions, sizes, wanted",
    [
        (10, (3, 2), "then the 2 rows of"),
        (20, (2, 2), "each combination"),
        (22, (1, 1), "then 2 without a row"),
    ],
)
def test_actions_are_read_as_in_training_even_where_a_size_would_allow_another_reading(
    actions, sizes, wanted
):
    class Two(Sampler):
        action_space = spaces.Discrete(actions)

        def step(self, action):
            return super().step(0)

    policy = untrained(partial(Two, spaces.Dict(a=sized.box(5), b=sized.box(4))), candidates="obs.a,obs.b")
    small = jm.load(policy.save("large"), max_rows=dict(zip(["obs.a", "obs.b"], sizes, strict=True)))
    data = jm.load(small.save("small"))._data
    assert wanted in str(find_parts(data.interface.task, data.network).candidates)


def test_an_edge_list_keeps_its_axis_at_two_edges_and_a_graph_its_share_of_edges():
    space = spaces.Dict(x=sized.box(3), edge_index=spaces.Box(0, 2, (5, 2), np.int32))
    data = jm.load(untrained(partial(Sampler, space), edges="auto").save("list"), max_edges=2)._data
    assert find_parts(data.interface.task, data.network).graphs[0].edge_axis == 0
    path = untrained(sized.Network, keys={"max_edges": 6}, **sized.Network.keys).save("graph")
    assert jm.load(path, max_rows=20)._data.interface.sequences["graph", "edge_links"] == 30


def test_a_scripts_recording_whose_mask_is_present_suits_a_network_that_reads_those_flags():
    class Lenient(sized.Padded):
        def step(self, action):
            return super().step(self.best[0])

    jm.record(sized.best, Lenient, 3, out="demos", mask="obs.jobs.present", ignore=["obs.action_mask"])
    keys = {"mask": "obs.jobs.present", "ignore": ["obs.action_mask"], "imitation.data": "demos"}
    for env in (Lenient, None):
        setup = prepared(env=env, agent="bc", network=sized.Padded.keys, **keys)
        assert setup.interface.task.obs["jobs"]["present"].marks_rows
