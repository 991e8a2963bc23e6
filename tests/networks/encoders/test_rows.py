import jax
import numpy as np
import pytest
from gymnasium import spaces

import jaxrl_masked as jm
from jaxrl_masked.codec.action_spaces import actions_of
from jaxrl_masked.codec.limits import ItemLimits
from jaxrl_masked.codec.spaces import observation_spec
from jaxrl_masked.config.network import NetworkConfig
from jaxrl_masked.core.spec import EDGE_LIST_KEYS, NODE_KEYS, Task
from jaxrl_masked.evaluation.checking.structure_hints import find_structure_hints
from jaxrl_masked.networks.encoders import normalizer
from jaxrl_masked.networks.encoders.parts import find_parts
from tests import sized
from tests.fixtures.faults import PresentIsAFeature
from tests.helpers import opened, rollout_of, untrained
from tests.sized import box

LINKS = spaces.Box(-1, 3, (2, 6), np.int64)


def task_and_config(observed, actions, **keys):
    config, actions = NetworkConfig(**keys), actions_of(actions)
    obs = observation_spec(spaces.Dict(observed), actions, ItemLimits(4, network=config))
    return Task(obs=obs, actions=actions, masked=True), config


def parts_of(observed, actions, **keys):
    return find_parts(*task_and_config(observed, actions, **keys))


@pytest.mark.parametrize(
    "candidates, actions, wanted",
    [
        ("obs.a", spaces.Discrete(4), "the 4 rows of a"),
        ("obs.a", spaces.Discrete(6), "the 4 rows of a, then 2 without a row"),
        ("obs.a", spaces.Discrete(5, start=-1), "1 without a row, then the 4 rows of a"),
        ("[1, obs.a, 9]", spaces.Discrete(14), "1 without a row, then the 4 rows of a, then 9 without a row"),
        ("obs.a, OBS.b", spaces.Discrete(5), "the 4 rows of a with b, then 1 without a row"),
        ("obs.a,obs.b", spaces.Discrete(8), "the 4 rows of a, then the 4 rows of b"),
        ("obs.c,obs.a", spaces.Discrete(7), "the 3 rows of c, then the 4 rows of a"),
        (
            "obs.a,obs.c,obs.ac",
            spaces.Discrete(13),
            "each combination of the 4 rows of a and the 3 rows of c, then 1",
        ),
        ("obs.a,obs.c", spaces.MultiDiscrete([4, 4]), "the 4 rows of a, then the 3 rows of c and 1 more"),
        ("[obs.s, 2]", spaces.Discrete(7), "the 5 rows of s, then 2 without a row"),
    ],
)
def test_how_actions_follow_from_rows(candidates, actions, wanted):
    observed = {"a": box(4, 2), "b": box(4), "c": box(3), "ac": box(4, 3), "s": spaces.Sequence(box(2))}
    found = parts_of(observed, actions, candidates=candidates).candidates
    assert str(found).replace('obs["', "").replace('"]', "").startswith(wanted)
    assert found.width == actions_of(actions).width


@pytest.mark.parametrize(
    "keys, actions, message",
    [
        ({"candidates": "obs.a"}, spaces.Discrete(3), "with 4 rows, and there are 3 actions"),
        ({"candidates": "obs.a"}, spaces.Discrete(9), r"Count any that are no row"),
        ({"candidates": ["obs.a", 2]}, spaces.Discrete(5), "there are 5 actions"),
        ({"candidates": ["obs.a", 2, "obs.c"]}, spaces.Discrete(9), "A number at either end"),
        ({"candidates": ["obs.a", "obs.a"]}, spaces.Discrete(8), "a list of different ones"),
        ({"candidates": "obs.a"}, spaces.MultiDiscrete([4, 3]), "a key for each part"),
        ({"candidates": "obs.a,obs.c,obs.ac"}, spaces.MultiDiscrete([4, 3]), "Give a joint mask"),
        ({"candidates": "obs.c,obs.a,obs.ac"}, spaces.Discrete(12), "the other way round"),
        ({"row_encoder": "attention"}, spaces.Discrete(4), "has no rows"),
        ({"edges": "obs.a"}, spaces.Discrete(4), "is no edge list"),
        ({"edges": "obs.links"}, spaces.Discrete(4), "no nodes were found"),
    ],
)
def test_a_misfit_is_refused_with_its_fix(keys, actions, message):
    with pytest.raises(jm.UsageError, match=message):
        parts_of({"a": box(4, 2), "c": box(3), "ac": box(4, 3), "links": LINKS}, actions, **keys)


def test_too_many_rows_or_edges_are_refused():
    with pytest.raises(jm.UsageError, match="the limit for attention is 4_096"):
        parts_of({"a": box(4097)}, spaces.Discrete(4097), candidates="obs.a", row_encoder="attention")
    with pytest.raises(jm.UsageError, match="the limit is 1_000_000"):
        jm.fit(env=sized.Network, network=sized.Network.keys, max_edges=10**6)


def test_edge_list_is_found_by_name_only_with_edges_auto():
    observed, actions = (
        {"x": box(4, 2), "edge_index": LINKS, "edge_attr": box(6), "six": box(6)},
        spaces.Discrete(2),
    )
    (graph,) = parts_of(observed, actions, edges="auto").graphs
    assert (graph.nodes.roots, graph.size, graph.features) == ((("x",),), 6, (("edge_attr",),))
    assert jm.load(sized.__file__.replace("sized.py", "data/run_v1"))._data.network.edges is None


def test_padding_has_no_part_in_the_statistics_of_nodes_or_edges():
    nodes = spaces.Dict(rows=box(3), present=spaces.MultiBinary(3))
    observed = {"nodes": nodes, "edges": spaces.Box(-1, 2, (4, 2), np.int32), "edge_cost": box(4)}
    task, config = task_and_config(observed, spaces.Discrete(2), edges="auto", padded_rows=True)
    obs = {
        "nodes": {"rows": np.float32([1, 9, 3]), "present": np.int8([1, 0, 1])},
        "edges": np.int32([[0, 2], [0, 1], [-1, -1], [2, 0]]),
        "edge_cost": np.float32([4, 9, 9, 6]),
    }
    rollout = rollout_of(jax.tree.map(lambda x: x[None, None], obs))
    seen = jax.jit(lambda: normalizer.update(task, config, normalizer.init(task, config), rollout))()
    assert (seen["nodes"]["rows"].mean, seen["edge_cost"].mean, seen["edges"]) == (2, 5, None)
    assert (seen["nodes"]["rows"].extremes.tolist(), seen["edge_cost"].extremes.tolist()) == ([1, 3], [4, 6])


def scores(policy, obs):
    if policy._data.agent == "c51":
        return np.nan_to_num(policy.return_distribution(obs, None).means)
    return policy.probabilities(obs, None)


@pytest.mark.slow
@pytest.mark.parametrize("agent", ["ppo", "c51"])
def test_under_attention_rows_see_each_other_but_neither_padding_nor_order(agent):
    policy = untrained(sized.Padded, agent=agent, row_sizes=[8], **sized.Padded.keys)
    size, present = np.random.default_rng(0).normal(size=(4, 2)), np.int8([1, 1, 0, 1])

    def of(size, present):
        return scores(policy, {"jobs": {"size": size, "present": present}, "action_mask": present})

    wanted, order = of(size, present), [2, 0, 3, 1]
    assert np.ptp(wanted[present == 1]) > 1e-4
    np.testing.assert_allclose(of(size[order], present[order]), wanted[order], atol=1e-5)
    np.testing.assert_array_equal(of(np.where(present[:, None], size, 1e9), present), wanted)
    padded = of(np.r_[size, np.ones((3, 2))], np.r_[present, 0, 0, 0])
    np.testing.assert_allclose(padded, np.r_[wanted, 0, 0, 0], atol=1e-5)


@pytest.mark.slow
def test_a_graphs_scores_follow_its_nodes_and_depend_on_its_edges():
    policy, rng = untrained(sized.Network, row_sizes=[4], **sized.Network.keys), np.random.default_rng(0)
    nodes, edges, links = rng.normal(size=(4, 1)), rng.normal(size=(3, 2)), np.array([[0, 1], [1, 2], [3, 1]])

    def of(*graph):
        return policy.probabilities({"graph": spaces.GraphInstance(*graph), "action_mask": np.ones(4)}, None)

    wanted, order = of(nodes, edges, links), np.array([2, 0, 3, 1])
    np.testing.assert_allclose(
        of(nodes[order], edges[::-1], order.argsort()[links[::-1]]), wanted[order], atol=1e-5
    )
    for other in (of(nodes, edges, links[:, ::-1]), of(nodes, -edges, links), of(nodes, None, None)):
        assert np.abs(other - wanted).max() > 1e-4
    with pytest.raises(jm.UsageError, match="links to node 4, but has 4 nodes"):
        of(nodes, edges, links + 1)
    with pytest.raises(jm.UsageError, match="has 2 edges, but 3 edge_links"):
        of(nodes, edges[:2], links)
    with pytest.raises(jm.UsageError, match=r"(?s)has 17 rows, but the maximum is 16.*max_edges"):
        of(nodes, np.zeros((17, 2)), np.zeros((17, 2), int))


def test_a_table_of_pairs_follows_both_its_sets():
    policy = untrained(sized.Pairs, row_sizes=[4], **sized.Pairs.keys)
    obs, jobs, machines = sized.Pairs().reset(seed=0)[0], [2, 0, 3, 1], [1, 2, 0]
    table = np.ix_(jobs, [*machines, 3])
    shuffled = {"jobs": obs["jobs"][jobs], "machines": obs["machines"][machines]}
    shuffled |= {"fit": obs["fit"][np.ix_(jobs, machines)], "action_mask": obs["action_mask"][table]}
    wanted = policy.probabilities(obs, None)
    np.testing.assert_allclose(policy.probabilities(shuffled, None), wanted[table], atol=1e-5)
    assert np.abs(policy.probabilities(obs | {"fit": -obs["fit"]}, None) - wanted).max() > 1e-4


@pytest.mark.parametrize(
    "beside, candidates, is_used",
    [
        ({"rows": box(4, 2)}, "obs.rows", True),
        ({"size": box(4), "due": box(4), "clock": box(1)}, "obs.size,obs.due", True),
        ({"x": box(4), "edge_index": LINKS}, None, True),
        ({"seats": box(4)}, None, False),
    ],
)
def test_present_marks_the_rows_beside_it_but_is_otherwise_a_feature(beside, candidates, is_used):
    keys = {"candidates": candidates, "padded_rows": True, "edges": "auto"}
    parts = parts_of(beside | {"present": spaces.MultiBinary(4)}, spaces.Discrete(4), **keys)
    assert [x.flags for x in parts.sets] == [(("present",),)] * is_used


def test_candidates_with_a_row_for_each_edge_are_not_taken_for_nodes():
    observed = {"edges": spaces.Box(0, 3, (6, 2), np.int32), "cost": box(6)}
    assert not parts_of(observed, spaces.Discrete(6), candidates="obs.cost", edges="auto").graphs


@pytest.mark.parametrize("nodes_key", NODE_KEYS)
@pytest.mark.parametrize("edges_key", EDGE_LIST_KEYS)
def test_edge_list_names_only_add_a_hint_by_default(edges_key, nodes_key):
    task, config = task_and_config({nodes_key: box(4, 2), edges_key: LINKS}, spaces.Discrete(2))
    (hint,) = find_structure_hints(task, config)
    assert find_parts(task, config).sets_and_graphs == []
    assert f"network.edges=obs.{edges_key}" in hint


@pytest.mark.parametrize("candidates", [None, "obs.rows", "obs"])
def test_absent_rows_are_inputs_by_default(candidates):
    policy = untrained(PresentIsAFeature, candidates=candidates)
    observations = [{"rows": np.float32([[0.5], [x]]), "present": np.int8([1, 0])} for x in (0, 1)]
    first, second = (policy.probabilities(obs, None) for obs in observations)
    (hint,) = find_structure_hints(policy._data.interface.task, policy._data.network)
    assert first.min() > 0
    assert np.abs(first - second).max() > 1e-5
    assert "network.padded_rows=true" in hint


def test_builtin_environment_declares_its_padding():
    assert opened("builtin/TSP").interface.obs["cities"]["present"].marks_rows
