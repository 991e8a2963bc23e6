from functools import cache

import gymnasium as gym
import jax
import numpy as np
import pytest
from gymnasium import spaces

import jaxrl_masked as jm
from examples.tasks import Cards85, Jobs, Signal15
from tests.helpers import Sampler, untrained

OBS = np.random.default_rng(0).normal(size=(5, 7, 1, 15))
MASK = [True, True, True, False]


shared = cache(untrained)  # a policy keeps the programs that it has compiled


def signal(memory="gru", seed=0):
    return shared(Signal15, memory=memory, seed=seed)


def alone(policy, column):
    player = policy.player()
    return [player(obs, mask=MASK) for obs in column]


@pytest.mark.parametrize("memory", ["gru", "lstm", "mingru", "lru", "none"])
@pytest.mark.parametrize("batch", [1, pytest.param(4, marks=pytest.mark.slow), 7])
def test_any_batch_gives_the_actions_of_single_calls(memory, batch):
    policy, state, sb3_state, actions = signal(memory), None, None, []
    for obs in OBS[:, :batch]:
        action, state = policy.act_batch(obs, state, mask=[MASK] * batch)
        same, sb3_state = policy.predict(obs, sb3_state, np.zeros(batch), True, [MASK] * batch)
        assert action.tolist() == same.tolist()
        actions.append(action)
    assert np.transpose(actions).tolist() == [alone(policy, OBS[:, b]) for b in range(batch)]
    assert len(np.unique(actions)) > 1 or batch == 1


def test_predict_tells_one_observation_from_a_batch_by_the_space():
    wanted, _ = signal().act(OBS[0, 0], None, mask=MASK)
    assert type(wanted) is int
    for obs, shape in [(OBS[0, 0], ()), (OBS[0, :1], (1,))]:
        for mask in (MASK, [MASK]):
            action, _ = signal().predict(obs, None, deterministic=True, action_masks=mask)
            assert action.shape == shape and action == wanted


def test_first_clears_before_and_last_clears_after():
    policy, masks = signal(), np.array([MASK] * 3)
    _, state = policy.act_batch(OBS[0, :3], None, mask=masks * [[1], [0], [1]], last=[False, True, False])
    _, carried = policy.act_batch(OBS[1, :3], state, mask=masks, first=[True, False, False])
    _, fresh = policy.act_batch(OBS[1, :3], None, mask=masks)
    assert (carried.memory == fresh.memory).all(1).tolist() == [True, True, False]


def test_a_gymnasium_vector_environment_is_played_as_single_ones_are():
    policy, envs = untrained(Cards85), gym.vector.SyncVectorEnv([Cards85] * 3)
    single, player = Cards85(), policy.player()
    (obs, _), (one, _), state, ended = envs.reset(seed=5), single.reset(seed=5), None, np.zeros(3, bool)
    for _ in range(30):
        actions, state = policy.act_batch(obs, state, last=ended)
        if ended[0]:
            one, _ = single.reset()
            player.reset()
        else:
            assert player(one) == actions[0]
            one, *_ = single.step(actions[0])
        obs, _, ended, _, _ = envs.step(actions)


@pytest.mark.parametrize("form, mask", [("dict", "auto"), ("tuple", "obs.0"), ("flat", "obs[41:51]")])
def test_a_mask_in_the_observation_is_found_alone_and_in_a_list(form, mask):
    policy, env = untrained(lambda: Jobs(form), mask, memory="none"), Jobs(form)
    env.reset(seed=0)
    seen = [env.step(job)[0] for job in range(9)]
    actions, _ = policy.act_batch(seen)
    assert actions.tolist() == [policy.act(obs)[0] for obs in seen]
    assert (actions > np.arange(9)).all()
    with pytest.raises(jm.UsageError, match="Two masks disagree"):
        policy.act(seen[0], mask=np.ones(10))


def test_the_order_of_a_dicts_keys_does_not_matter():
    policy, (obs, _) = untrained(Jobs, memory="none"), Jobs().reset(seed=0)
    np.testing.assert_array_equal(
        policy.probabilities(obs), policy.probabilities(dict(reversed(obs.items())))
    )


def test_sampling_follows_the_probabilities_and_the_generator():
    policy, obs = signal(), np.tile(OBS[0, 0] / 4, (4096, 1, 1))
    chances = policy.probabilities(obs[0], None, mask=MASK)
    draws = [
        policy.act_batch(obs, None, mask=[MASK] * 4096, greedy=False, rng=np.random.default_rng(s))[0]
        for s in (0, 0, 1)
    ]
    assert chances[3] == 0 and policy.act(obs[0], None, mask=MASK)[0] == chances.argmax()
    np.testing.assert_allclose(np.bincount(draws[0], minlength=4) / 4096, chances, atol=0.03)
    assert (draws[0] == draws[1]).all() and (draws[0] != draws[2]).any()


@pytest.mark.parametrize("memory", ["gru", "none"])
def test_the_state_holds_the_previous_action_and_is_left_alone(memory):
    policy = shared(Signal15, memory=memory, prev_action_input=True)
    with pytest.raises(jm.UsageError, match="state is missing"):
        policy.act(OBS[0, 0], mask=MASK)
    action, state = policy.act(OBS[0, 0], None, mask=MASK)
    values = [policy.value(OBS[1, 0], state, mask=MASK, prev_action=a) for a in (None, action, 3, None)]
    assert values[0] == values[1] == values[3] != values[2]


def test_actions_count_from_the_spaces_start_and_an_unmasked_policy_honours_a_mask():
    policy = untrained(lambda: Sampler(spaces.Discrete(4, start=7)))
    assert [policy.act(7, None, mask=row)[0] for row in np.eye(3)] == [-1, 0, 1]
    action, state = policy.act(10, None)
    assert policy.value(7, state, prev_action=action) == policy.value(7, state)


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda p, s: p.act(OBS[0, 0], None), r"trained with a mask, from action_masks\(\), but got none"),
        (lambda p, s: p.value(OBS[0, 0], None), "trained with a mask"),
        (lambda p, s: p.act(OBS[0, 0], None, mask=[0] * 4), "allows no action"),
        (lambda p, s: p.act(OBS[0, 0], None, mask=[0, 2]), r"has shape \(2,\)"),
        (lambda p, s: p.act(OBS[0, 0], MASK, mask=MASK), "A mask goes in by name"),
        (
            lambda p, s: p.act(OBS[0, 0, 0], None, mask=MASK),
            r"shape \(15,\), but its space calls for \(1, 15\)",
        ),
        (lambda p, s: p.act(OBS[0, 0] * np.nan, None, mask=MASK), "is NaN"),
        (lambda p, s: p.act(OBS[0, 0], s, mask=MASK, prev_action=4), "one action from 0 to 3"),
        (lambda p, s: p.act(OBS[0, 0], None, mask=MASK, greedy=False, rng=0), "NumPy generator"),
        (lambda p, s: p.act_batch(OBS[0, 0], None, mask=MASK), "no batch axis"),
        (lambda p, s: p.act_batch(OBS[0, :4], None, mask=MASK), r"calls for \(4, 4\)"),
        (lambda p, s: p.act_batch(OBS[0, :2], None, mask=[MASK, [0] * 4]), "Row 1 of the batch"),
        (
            lambda p, s: p.act_batch(OBS[0], s, mask=[MASK] * 7),
            "batch of 1, but the observations are a batch of 7",
        ),
        (lambda p, s: p.act_batch(OBS[0], None, mask=[MASK] * 7, last=[True]), "one flag for each"),
        (lambda p, s: signal(seed=1).act(OBS[0, 0], s, mask=MASK), "another policy"),
    ],
)
def test_a_wrong_call_is_named(call, message):
    _, state = signal().act(OBS[0, 0], None, mask=MASK)
    with pytest.raises(jm.UsageError, match=message):
        call(signal(), state)


@pytest.mark.parametrize(
    "method", ["act", "act_batch", "predict", "probabilities", "value", "return_distribution"]
)
def test_policy_with_memory_requires_state(method):
    obs = OBS[0, :1] if method == "act_batch" else OBS[0, 0]
    mask = [MASK] if method == "act_batch" else MASK
    with pytest.raises(jm.UsageError, match="state is missing"):
        getattr(signal(), method)(obs, **{"action_masks" if method == "predict" else "mask": mask})


def test_a_batch_of_tuples_is_never_read_by_columns():
    policy = untrained(lambda: Sampler(spaces.Tuple([spaces.Discrete(5)] * 2)))
    rows = [(0, 1), (2, 3), (4, 0)]
    assert (
        policy.act_batch(rows, None)[0].tolist()
        == policy.act_batch(tuple(np.transpose(rows)), None)[0].tolist()
    )
    for doubtful in (tuple(rows), np.array(rows[:2]), [list(row) for row in rows]):
        with pytest.raises(jm.UsageError, match=r"has 3 parts|by rows or by columns"):
            policy.act_batch(doubtful, None)


def test_a_policy_acts_alike_on_the_device_that_it_is_given():
    path, mask = signal().save("policy.safetensors"), [1, 1, 0, 1]
    wanted = signal().probabilities(OBS[0, 0], None, mask=mask)
    for device in ("CPU:1", jax.devices("cpu")[1]):
        policy = jm.load(path, device=device)
        np.testing.assert_allclose(policy.probabilities(OBS[0, 0], None, mask=mask), wanted, rtol=1e-5)
        ((_, arguments),) = policy._inference._bundled.values()
        assert arguments[0].devices() == {jax.devices("cpu")[1]}
    for device in ("cpu:99", "abacus", 0):
        with pytest.raises(jm.UsageError, match="but JAX has"):
            jm.load(path, device=device)
