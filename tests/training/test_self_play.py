import shutil

import jax
import numpy as np
import pytest
from gymnasium import spaces

import jaxrl_masked as jm
from jaxrl_masked.cli.main import main
from jaxrl_masked.training.setup import prepare
from tests.games import Bids, Gifts, highest, jax_gifts
from tests.helpers import ROOT, SMALL, TINY, Counter, fit, jax_duel, prepared, train, untrained

DATA = ROOT / "tests" / "data"


@pytest.mark.slow
@pytest.mark.parametrize("game", [Gifts, jax_gifts])
def test_what_ppo_recomputes_for_each_seat_is_what_it_acted_with(game):
    ppo = {"lr": 0, "sequence_length": 4, "magnet": 1, "magnet_period": 1}
    parent = untrained(game, normalize_obs=False).save("parent")
    columns = train(env=game, total_steps=96, init_from=parent, ppo=ppo).columns
    assert columns["kl"].max() < 1e-7 and columns["magnet_kl"].max() < 1e-6
    assert columns["entropy"].max() < 0.68 and 0.5 < columns["learned_share"].mean() < 1


@pytest.mark.parametrize(
    "keys, opponent, sampled",
    [
        ({}, "self", True),
        ({"self_play.hidden_information": False}, "self", False),
        ({"self_play.teams": [[0, 1, 2]]}, "self", False),
        ({"self_play.pool_size": 20}, "pool", True),
        ({"self_play.opponent": "random"}, "random", False),
        ({"agent": "c51"}, "pool", False),
        ({"record": "games"}, "pool", True),
        ({"ppo": TINY["ppo"] | {"rollout_length": 4}}, "pool", True),
        ({"version": 2}, "pool", False),
    ],
)
def test_the_default_opponent_and_whether_the_policy_samples(keys, opponent, sampled):
    setup = prepared(TINY | keys, env=Gifts)
    assert (setup.config.self_play.opponent, setup.policy_data(None).sampled) == (opponent, sampled)
    assert bool(setup.config.ppo.magnet) == (sampled and opponent == "self")


def test_a_longer_game_gets_less_of_the_regularizers():
    short, long = (prepared(env=Bids, env_kwargs={"rounds": x}).config.ppo for x in (2, 20))
    assert (short.magnet, short.log_barrier, long.magnet, long.log_barrier) == (0.2, 0.04, 0.02, 0.004)


@pytest.mark.slow
def test_roles_each_learn_a_policy_for_their_own_spaces(capsys):
    keys = {"env": Bids, "env_kwargs": {"first": 5}, "total_steps": 1500, "ppo.lr": 0.02, "out": "run"}
    keys["checkpoint.snapshots"] = 2
    run = fit(**keys, self_play={"hidden_information": False})
    assert run.config.self_play.roles == {"boss": (0,), "hand": (1, 2, 3)}
    assert (run.summary["eval_return_mean"], run.summary["roles"]["hand"]["eval_return_mean"]) == (8, 4)
    assert [jm.load("run", role=x).act([0, 0], None)[0] for x in ("boss", "hand")] == [4, 2]
    with pytest.raises(jm.UsageError, match="a policy for each of boss, hand"):
        jm.load("run")

    assert all(jm.load(x, role="hand").act([0, 0], None)[0] < 3 for x in run.path.glob("snapshots/*"))

    assert fit(**keys | {"total_steps": 1600, "resume": True}).summary["roles"]["hand"]["env_steps"] > 1500
    with pytest.warns(match="the same games in every deal"):
        result = jm.compare({"run": "run", "script": highest, "random": "random"}, episodes=40)
    assert result.difference("run", "script").mean == 0 < result.difference("run", "random").interval[0]
    assert main(["train", "out=run/roles/hand", "resume=true"]) == 2
    assert "that of the role hand" in capsys.readouterr().err


def test_each_role_finds_its_own_mask():
    class HandsMasked(Bids):
        def reset(self, seed=None, options=None):
            obs, infos = super().reset(seed)
            return obs, {name: {} if name == "boss" else {"action_mask": [0, 0, 1]} for name in infos}

    first = prepared(env=HandsMasked, env_kwargs={"first": 5, "rounds": 1})
    assert (first.interface.mask, prepare(first.config, role="hand").interface.mask) == (
        "none",
        "info.action_mask",
    )


class Peeking(Counter):
    """Pays a number that is drawn at reset, and that only the critic is shown."""

    observation_space = spaces.Dict({"seen": Counter.observation_space, "secret": spaces.Discrete(3)})

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.secret = int(self.np_random.integers(3))
        return {"seen": np.ones(1, np.float32), "secret": self.secret}, {"secret": [self.secret]}

    def step(self, action):
        return {"seen": np.ones(1, np.float32), "secret": 0}, float(self.secret), True, False, {}


@pytest.mark.slow
@pytest.mark.parametrize(
    "keys",
    [
        {"network.critic_input": "obs.secret"},
        {"network.critic_input": "info.secret", "ignore": "obs.secret"},
    ],
)
def test_the_critic_learns_from_its_own_input_and_the_policy_needs_none(keys):
    policy, columns = train(env=Peeking, total_steps=1500, ppo={"lr": 0.02}, **keys)
    assert columns["explained_variance"][-1] > 0.95
    assert jm.load(policy.save("policy")).value({"seen": [1]}, None) == pytest.approx(1, abs=0.25)


@pytest.mark.parametrize("shared", [True, False])
def test_nothing_of_the_critics_input_reaches_the_actor(shared):
    setup = prepared(env=Peeking, network=SMALL | {"critic_input": "obs.secret", "shared": shared})
    agent, key, flags = setup.agent, jax.random.key(0), np.ones(3, bool)
    seen = {"obs": {"seen": np.ones((3, 1))}, "mask": np.ones((3, 3), bool), "prev_action": np.zeros(3, int)}
    inputs = jm.pure.Inputs(**seen, first=flags, critic_input=np.float32([0, 1, 2]))
    carry, _, extras = jax.jit(
        lambda: agent.act(agent.init(key), agent.empty_carry(3), inputs, key, greedy=True)
    )()
    assert all((x == x[:1]).all() for x in jax.tree.leaves((carry, extras["log_prob"])))
    assert len(set(extras["value"].tolist())) == 3


@pytest.mark.slow
def test_a_jax_game_may_have_a_critics_input_and_train_inside_jit():
    game, space = jax_duel(), spaces.Box(0, 9, (2,))
    both = {"observation_space": spaces.Dict({"own": space, "all": space})}
    both["observe"] = lambda state, seat: dict.fromkeys(("own", "all"), game.observe(state, seat))
    keys = {
        "env": jm.Game(**vars(game) | both),
        "network.critic_input": "obs.all",
        "total_steps": 2000,
        "ppo.lr": 0.02,
    }
    result = jax.jit(jm.pure.make_train(TINY, **keys))(jax.random.key(0))
    assert jm.pure.to_policy(result.state, TINY, **keys).act({"own": [4, 0]}, None, mask=[0, 1, 1])[0] == 2


@pytest.mark.slow
@pytest.mark.parametrize("name", ["pool_v1", "self_play_v3"])
def test_a_stored_run_on_a_game_acts_and_goes_on(name, no_evaluation):
    shutil.copytree(DATA / name, "run")
    policy, wanted = jm.load("run"), np.loadtxt("run/probabilities.txt")
    assert policy.probabilities(np.eye(7, dtype=bool)[0], None, mask=[1, 1]) == pytest.approx(
        wanted, abs=1e-5
    )
    assert policy.sampled == (name == "self_play_v3")
    run = jm.fit(out="run", resume=True, quiet=True, total_steps=200)
    assert run.summary["env_steps"] > 150
    assert run.config.self_play.opponent == ("pool" if name == "pool_v1" else "self")


@pytest.mark.parametrize("total_steps, num_envs", [(100_000, 16), (1_100_000, 64), (10**8, 128)])
def test_a_long_run_of_self_play_takes_more_environments(total_steps, num_envs):
    config = jm.Config(env=Gifts, total_steps=total_steps, network=SMALL)
    assert prepare(config, choose_envs=True).config.num_envs == num_envs
