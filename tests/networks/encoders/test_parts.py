import json
from dataclasses import replace
from functools import partial
from pathlib import Path

import chex
import flax.linen as nn
import jax
import numpy as np
import pytest
from gymnasium import spaces

import jaxrl_masked as jm
from examples.tasks import Cards85, Jobs, TwentyOne
from jaxrl_masked.agents.registry import make_actor
from jaxrl_masked.codec.limits import ItemLimits
from jaxrl_masked.codec.spaces import observation_spec
from jaxrl_masked.config.network import NetworkConfig
from jaxrl_masked.core.actions import Actions
from jaxrl_masked.core.spec import Task
from jaxrl_masked.core.types import Inputs
from jaxrl_masked.networks.encoders import normalizer
from jaxrl_masked.networks.encoders.observation import ObservationEncoder
from jaxrl_masked.networks.layers import Convolutions
from jaxrl_masked.policy import file
from jaxrl_masked.training.inheritance import resolve_with_parent
from jaxrl_masked.training.setup import prepare
from tests.helpers import ROOT, SMALL, Counter, fit, rollout_of, scripted, untrained

ITEM = spaces.Dict(id=spaces.Box(-1, 5, (), np.int32), kind=spaces.Discrete(3), size=spaces.Box(-9, 9, (2,)))
HEADS = {"ppo": {}, "c51": {"atoms": 5, "rank": 2, "dueling": True}}


def task_of(space, actions=4):
    return Task(
        obs=observation_spec(space, Actions.discrete(actions), ItemLimits(4)),
        actions=Actions.discrete(actions),
        masked=True,
    )


def randomised(init, *arguments):
    rng, shapes = np.random.default_rng(0), jax.eval_shape(init, jax.random.key(0), *arguments)
    return jax.tree.map(lambda x: rng.normal(0, 0.5, x.shape).astype(x.dtype), shapes)


def inputs(obs, mask, prev_action=0):
    """Of one row, [B = 1]."""
    row = Inputs(obs=obs, mask=np.array(mask, bool), prev_action=np.int32(prev_action), first=np.False_)
    return jax.tree.map(lambda x: np.asarray(x)[None], row)


@pytest.mark.parametrize("agent", HEADS)
def test_scores_follow_their_candidates_and_padding_has_no_say(agent):
    config = NetworkConfig(**SMALL, candidates="obs", categories="obs", row_sizes=[6], normalize_obs=False)
    actor = make_actor(agent, task_of(spaces.Sequence(ITEM)), config, **HEADS[agent])
    weights = randomised(actor.init)

    @jax.jit
    @partial(jax.value_and_grad, has_aux=True)
    def scores(params, given):
        carry, output = actor.apply(weights._replace(params=params), actor.empty_carry(1), given)
        each = output.distribution.logits[0] if agent == "ppo" else output.returns[1][0, :, 0]
        return output.value[0], (each, carry)

    def scored(order, padding=0, prev_action=0):
        items = {
            "id": np.int32([0, 5, 3]),
            "kind": np.int32([2, 0, 1]),
            "size": np.float32([[1, 2], [0, -1], [3, 1]]),
        }
        items = {
            k: np.concatenate([x[order], np.full_like(x[:1], padding if k == "size" else 1 + bool(padding))])
            for k, x in items.items()
        }
        mask = [*np.array([1, 0, 1])[order], 0]
        given = inputs({"rows": items, "present": np.arange(4) < 3}, mask, prev_action)
        return jax.device_get(scores(weights.params, given))

    (value, (each, carry)), grads = plain = scored([0, 1, 2])
    assert all(np.isfinite(x).all() for x in jax.tree.leaves(grads))
    chex.assert_trees_all_equal(scored([0, 1, 2], padding=np.nan), plain)
    assert len(set(each[:3].tolist())) == 3
    shuffled = scored([2, 0, 1], prev_action=2)[0]
    chex.assert_trees_all_close(shuffled, (value, (np.asarray(each)[[2, 0, 1, 3]], carry)), atol=1e-5)


def test_items_share_statistics_that_leave_padding_out():
    task = task_of(spaces.Dict(a=spaces.Sequence(spaces.Box(-9, 9, ())), b=spaces.Box(-9, 9, (4,))))
    values = np.float32([[[1, 3, 50, 50]], [[5, 50, 50, 50]]])
    obs = {"a": {"rows": values, "present": values < 50}, "b": values}
    empty = normalizer.init(task, NetworkConfig(candidates="obs.b"))
    seen = jax.jit(
        lambda: normalizer.update(task, NetworkConfig(candidates="obs.b"), empty, rollout_of(obs))
    )()
    assert (seen["a"]["rows"].mean, seen["a"]["rows"].variance) == pytest.approx((3, 8 / 3))
    assert seen["b"].mean == pytest.approx(values.mean())


def test_ids_are_looked_up_and_strays_share_a_category():
    task = task_of(spaces.Box(-1, 2, (4,), np.int8))
    encoder = ObservationEncoder(
        task, NetworkConfig(categories="obs", embedding_size=1, prev_action_input=False, mask_input=False)
    )
    given = jax.tree.map(lambda x: x[None], inputs(np.int8([2, -1, -99, 127]), [1] * 4))
    table = {"table obs": np.float32([[10], [11], [12], [13], [99]])}
    assert jax.jit(encoder.apply)({"params": table}, given).context.tolist()[0][0] == [13, 10, 99, 99]
    assert normalizer.init(task, encoder.config) is None


def test_the_padding_id_is_always_zero():
    task = task_of(spaces.Box(-1, 2, (4,), np.int8))
    only_ids = {"prev_action_input": False, "mask_input": False}
    encoder = ObservationEncoder(
        task, NetworkConfig(categories="obs", padding=-1, embedding_size=1, **only_ids)
    )
    given = jax.tree.map(lambda x: x[None], inputs(np.int8([2, -1, -99, 0]), [1] * 4))
    table = {"table obs": np.float32([[10], [11], [12], [13], [99]])}
    assert jax.jit(encoder.apply)({"params": table}, given).context.tolist()[0][0] == [13, 0, 99, 11]


def test_a_run_starts_from_anothers_ids_and_items_only_with_the_same_bounds():
    def env(low):
        return lambda: Counter(space=spaces.Sequence(spaces.Box(low, low + 9, (), np.int32)), obs=(1, 2))

    file.save_policy(untrained(env(0), max_rows=5, categories="obs")._data, Path("parent"))
    assert prepare(*resolve_with_parent({"env": env(0)}, {"init_from": "parent"})).config.max_rows == 5
    with pytest.raises(jm.UsageError, match=r"bounds \(-1, 8\), but .* have \(0, 9\)"):
        prepare(*resolve_with_parent({"env": env(-1)}, {"init_from": "parent"}))


def test_beside_a_users_encoder_only_the_candidates_integers_are_standardised():
    counts = spaces.Box(0, 5000, (4,), np.int32)
    config = NetworkConfig(encoder=nn.Dense(1), candidates="obs.a")
    statistics = normalizer.init(task_of(spaces.Dict(a=counts, b=counts)), config)
    assert statistics["a"].mean.shape == () and statistics["b"] is None


@pytest.mark.parametrize(
    "shape, channels", [((6, 7, 12), 12), ((8, 8, 119), 119), ((12, 32, 32), 12), ((2, 6, 7), 2), ((6, 7), 1)]
)
def test_which_axis_is_the_channels(shape, channels):
    task = task_of(spaces.Box(0, 1, shape))
    init = ObservationEncoder(task, NetworkConfig(encoder="conv")).init
    params = jax.eval_shape(lambda: init(jax.random.key(0), Inputs.zeros(task, (1, 1))))["params"]
    assert params["conv obs"]["layer_0"]["kernel"].shape[2] == channels


@pytest.mark.parametrize("sides, strides", [((6, 7), (1, 1)), ((18, 5), (2, 1)), ((17, 20), (2, 2))])
def test_a_convolution_and_its_gradient_are_flaxs_own(sides, strides):
    x = np.random.default_rng(0).random((1, 2, *sides, 3), np.float32)
    ours = Convolutions((4,), "tanh")
    params = randomised(lambda key: ours.init(key, x))["params"]

    def plain(variables, x):
        return nn.tanh(nn.Conv(4, (3, 3), strides).apply({"params": variables["params"]["layer_0"]}, x))

    def run(apply):
        def summed(params, x):
            features = apply({"params": params}, x).ravel()
            return features.sum(), features

        (total, features), grads = jax.jit(jax.value_and_grad(summed, (0, 1), has_aux=True))(params, x)
        return features, (total, grads)

    got, wanted = run(ours.apply), run(plain)
    np.testing.assert_allclose(got[0], wanted[0], atol=1e-5)
    chex.assert_trees_all_close(got[1], wanted[1], atol=1e-3, rtol=1e-4)


def test_channels_may_come_first_or_last_and_rows_never_mix():
    picture = np.random.default_rng(0).random((2, 2, 18, 5, 3), np.float32)
    features = []
    for x in (picture, np.moveaxis(picture, 4, 2)):
        task = task_of(spaces.Box(0, 1, x.shape[2:]))
        encoder = ObservationEncoder(
            task, NetworkConfig(encoder="conv", conv_channels=[2], prev_action_input=False, mask_input=False)
        )
        given = replace(Inputs.zeros(task, (2, 2)), obs=x)
        params = randomised(encoder.init, given)
        features.append(np.asarray(jax.jit(encoder.apply)(params, given).context))
    assert features[0].shape == (2, 2, 9 * 5 * 2)
    np.testing.assert_allclose(*features, atol=1e-6)
    alone = jax.jit(encoder.apply)(params, jax.tree.map(lambda x: np.asarray(x)[1:, :1], given)).context
    np.testing.assert_allclose(np.asarray(alone)[0, 0], features[1][1, 0], atol=1e-6)


@pytest.mark.parametrize(
    "env, network, message",
    [
        (Jobs, {"candidates": "obs.jobs"}, "obs has no jobs"),
        (Jobs, {"candidates": "obs.ProcessorSpeed"}, r"with 1 row, and there are 10 actions"),
        (Jobs, {"candidates": "obs.action_mask"}, "holds only the mask"),
        (Jobs, {"candidates": "jobs"}, "such as obs.hand"),
        (Jobs, {"categories": "obs.Online_Buffer"}, "no Box of integers"),
        (TwentyOne, {"categories": "obs"}, "runs from 0 to 2147483647"),
        (Cards85, {"encoder": "conv"}, "no array of two or three axes"),
    ],
)
def test_a_key_that_does_not_fit_the_observation_is_named(env, network, message):
    with pytest.raises(jm.UsageError, match=message):
        fit(env=env, network=network)


@pytest.mark.parametrize("agent", HEADS)
@pytest.mark.slow
def test_candidates_go_through_imitation_training_and_the_saved_policy(agent):
    kwargs = {"form": "sequence", "n": 3}
    jm.record(scripted, Jobs, 4, out="d", env_kwargs=kwargs, max_rows=3)
    network = {"candidates": "obs.jobs", "row_sizes": [4], "memory": "none"}
    run = fit(
        agent=agent, env=Jobs, env_kwargs=kwargs, network=network, imitation={"data": "d", "batch_size": 2}
    )
    obs, _ = Jobs(**kwargs).reset(seed=0)
    chosen, _ = jm.load(run.path).act(obs)
    assert run.policy.act(obs | {"jobs": obs["jobs"][::-1]})[0] == 2 - chosen


def test_a_policy_of_version_2_answers_as_it_did():
    policy, state = jm.load(ROOT / "tests" / "data" / "rows_v2.safetensors"), None
    for step in json.loads((ROOT / "tests" / "data" / "rows_v2.json").read_text()):
        np.testing.assert_allclose(policy.probabilities(step["obs"], state), step["probabilities"], atol=1e-5)
        _, state = policy.act(step["obs"], state)
