import numpy as np
import pytest

from jaxrl_masked import pure
from jaxrl_masked.agents.ppo.averaging import add_to_average
from jaxrl_masked.agents.ppo.loss import Batch, ppo_loss
from jaxrl_masked.agents.ppo.magnet import Magnet
from jaxrl_masked.core.actions import Actions
from jaxrl_masked.networks.network import ActorCriticOutputs


def test_the_log_barrier_on_paper():
    zero, inputs = (
        np.zeros((1, 1)),
        pure.Inputs(obs=None, mask=np.array([[[1, 1, 0]]]) == 1, prev_action=None, first=None),
    )
    batch, logits = Batch(inputs, np.int32(zero), zero, zero, zero, zero == 0), np.log([[[0.1, 0.9, 5]]])
    loss, _ = ppo_loss(Actions.discrete(3), ActorCriticOutputs(logits, zero), batch, 0.2, 0, 0, barrier=2)
    assert loss == pytest.approx(np.log(0.5 / 0.1) + np.log(0.5 / 0.9))


def test_the_average_weighs_each_step_by_its_square():
    average, steps = np.float32(99), np.float32([0, 1, 3, 4])
    for value, before, after in zip([1, 2, 4], steps, steps[1:], strict=False):
        average = add_to_average(average, value, before, after)
    assert average == pytest.approx((1 * 1 + 2 * 26 + 4 * 37) / 64)


@pytest.mark.parametrize(
    "before, after, period, wanted",
    [(0, 9, 10, 1), (9, 10, 10, 2), (10, 19, 10, 1), (19, 45, 10, 2), (0, 99, 0, 1)],
)
def test_the_magnet_is_renewed_as_the_steps_pass_its_period(before, after, period, wanted):
    old, new = np.float32(1), np.float32(2)
    assert Magnet(old, old).renewed(new, new, *np.float32([before, after, period])) == (wanted, wanted)
