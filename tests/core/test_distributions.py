import itertools
import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces

from jaxrl_masked.agents.actor_critic import within_bounds
from jaxrl_masked.codec.action_spaces import action_space, actions_of
from jaxrl_masked.core.distributions import as_features, distribution, joint_mask


def parts_and_mask(counts, rng):
    logits = [rng.normal(0, 2, count).astype(np.float32) for count in counts]
    masks = [(rng.random(count) < 0.6) | (np.arange(count) == rng.integers(count)) for count in counts]
    return logits, masks


@pytest.mark.parametrize("counts", [(2, 4, 3), (3, 3), (1, 5)])
def test_parts_agree_with_a_list_of_every_combination(counts):
    rng, actions = np.random.default_rng(0), actions_of(spaces.MultiDiscrete(counts))

    @jax.jit
    def figures(logits, mask):
        choice = distribution(actions, logits, mask)
        log_probs = jax.vmap(choice.log_prob)(np.int32(list(np.ndindex(counts)))).reshape(counts)
        table = joint_mask(actions, mask).reshape(counts)
        return log_probs, choice.entropy(), choice.mode(), choice.probabilities(), table

    for _ in range(5):
        logits, masks = parts_and_mask(counts, rng)
        every = list(itertools.product(*map(np.flatnonzero, masks)))
        chances = np.exp([sum(part[i] for part, i in zip(logits, one, strict=True)) for one in every])
        chances /= chances.sum()
        got = jax.device_get(figures(np.concatenate(logits), np.concatenate(masks)))
        log_probs, entropy, mode, probabilities, table = got
        np.testing.assert_allclose(np.exp([log_probs[one] for one in every]), chances, atol=1e-5)
        assert entropy == pytest.approx(-(chances * np.log(chances)).sum(), abs=1e-5)
        assert tuple(mode) == every[chances.argmax()]
        marginals = [np.bincount(np.array(every)[:, p], chances, n) for p, n in enumerate(counts)]
        np.testing.assert_allclose(probabilities, np.concatenate(marginals), atol=1e-5)
        assert list(map(tuple, np.argwhere(table))) == every


def computed(function):
    """Its results on the host, from one program. Outside `jit`, each operation would be compiled."""
    return jax.device_get(jax.jit(function)())


def draws(choice):
    return jax.vmap(choice.sample)(jax.random.split(jax.random.key(0), 4000))


def test_parts_are_sampled_each_on_its_own_and_have_finite_gradients():
    actions, mask = actions_of(spaces.MultiDiscrete([2, 3])), np.array([1, 1, 1, 0, 1], bool)
    drawn = computed(lambda: draws(distribution(actions, jnp.zeros(5), mask)))
    np.testing.assert_allclose(np.bincount(drawn @ [3, 1]) / 4000, [0.25, 0, 0.25] * 2, atol=0.03)
    grads = computed(lambda: jax.grad(lambda x: distribution(actions, x, mask).entropy())(jnp.arange(5.0)))
    assert np.isfinite(grads).all() and grads[3] == 0 and grads[4] != 0


def test_a_gaussian_lives_in_units_of_its_box():
    actions = actions_of(spaces.Box(np.float32([0, -np.inf]), np.float32([10, np.inf])))

    def figures():
        choice = distribution(actions, jnp.array([0.2, 3, math.log(0.5), 0]), jnp.ones(2, bool))
        features = as_features(actions, jnp.array([25.0, -4]))
        return choice.mode(), choice.log_prob(jnp.array([8.5, 1])), choice.entropy(), draws(choice), features

    mode, log_prob, entropy, drawn, features = computed(figures)
    assert mode.tolist() == [6, 3]
    # One deviation off in the first number, and two in the second.
    assert log_prob == pytest.approx(-2.5 - math.log(math.pi), abs=1e-5)
    assert entropy == pytest.approx(1 + math.log(math.pi), abs=1e-5)
    np.testing.assert_allclose([drawn.mean(0), drawn.std(0)], [[6, 3], [2.5, 1]], atol=0.12)
    assert features.tolist() == [1, -4]


def test_the_previous_action_is_one_hot_in_each_part():
    actions = actions_of(spaces.MultiDiscrete([2, 3], start=[5, -1]))
    assert computed(lambda: as_features(actions, jnp.array([[1, 0]]))).tolist() == [[0, 1, 1, 0, 0]]


@pytest.mark.parametrize(
    "space",
    [
        spaces.Discrete(4, start=-2),
        spaces.MultiDiscrete([[2, 3], [4, 1]], np.int32, start=[[0, -1], [7, 2]]),
        spaces.MultiBinary([2, 3]),
        spaces.Box(-1, np.arange(6.0).reshape(2, 3), dtype=np.float64),
        spaces.Box(0, 1, ()),
    ],
    ids=str,
)
def test_codes_turn_back_into_the_actions_that_they_were(space):
    actions = actions_of(space)
    space.seed(0)
    values = np.array([space.sample() for _ in range(20)])
    codes, known = actions.encode(values)
    assert known.all() and action_space(actions) == space
    assert all(action in space for action in actions.decode_to_list(codes))
    np.testing.assert_allclose(actions.decode(codes), values, rtol=1e-6)


@pytest.mark.parametrize(
    "log_std, bound, taken, sign", [(-5.1, -5, 1.0, -1), (-5, -5, 1.0, -1), (2.1, 2, 0.0, 1)]
)
def test_a_deviation_at_its_bound_can_come_back_but_goes_no_further(log_std, bound, taken, sign):
    def gaussian(log_std):
        return distribution(actions_of(spaces.Box(-1, 1)), jnp.stack([0.0, log_std]), np.ones(1, bool))

    assert gaussian(log_std).log_std == bound
    assert np.sign(jax.jacfwd(lambda x: -gaussian(x).log_prob(jnp.array([taken])))(float(log_std))) == sign
    assert within_bounds({"actor": {"log_std": jnp.float32(log_std)}})["actor"]["log_std"] == bound


@pytest.mark.parametrize("space", [spaces.Discrete(5), spaces.MultiDiscrete([2, 3])])
def test_the_kl_divergence_is_the_mean_log_ratio_over_the_legal_actions(space):
    actions, mask = actions_of(space), np.array([True, True, False, True, True])
    logits = np.random.default_rng(0).normal(size=(2, 5)).astype(np.float32)
    first, second = (distribution(actions, np.where(mask, x, 1e30), mask) for x in logits)
    p, q = (np.asarray(x.probabilities())[mask] for x in (first, second))
    assert first.kl(second) == pytest.approx((p * np.log(p / q)).sum(), rel=1e-4)


def test_the_kl_divergence_of_two_gaussians_on_paper():
    actions, mask = actions_of(spaces.Box(-1, 1, (1,))), np.ones(1, bool)
    first, second = (distribution(actions, np.float32(x), mask) for x in ([1, 0], [0, math.log(2)]))
    assert first.kl(second) == pytest.approx(math.log(2) + (1 + 1) / 8 - 0.5, rel=1e-5)
