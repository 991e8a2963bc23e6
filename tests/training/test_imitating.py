import json
from dataclasses import replace
from functools import partial
from pathlib import Path

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces

import jaxrl_masked as jm
from examples.tasks import Echo86, Signal15, TwentyOne
from jaxrl_masked.cli.main import main
from jaxrl_masked.config.reading import resolve
from jaxrl_masked.config.schema import agent_settings
from jaxrl_masked.config.writing import to_yaml
from jaxrl_masked.policy import file
from jaxrl_masked.training.split import split_episodes
from tests.helpers import (
    ROOT,
    TASKS,
    TINY,
    Counter,
    Sampler,
    dataset,
    fit,
    jax_counter,
    lines,
    lowest,
    prepared,
    scripted,
    train,
    untrained,
)


def column(folder, name):
    return [float(line[name] or "nan") for line in lines(folder)]


def value_of_five(outputs, batch):
    return jnp.square(outputs.value - 5)


def zigzag(obs, *, mask, env):
    return 2 * int(obs[0] % 2 == 0)


@pytest.mark.slow
def test_two_commands_clone_a_memory_that_spans_the_cuts_and_ppo_starts_from_it(capsys):
    assert (
        main(
            ["record", "tests.helpers:scripted", "--env", f"{TASKS}:Echo86", "--episodes", "60", "--out", "d"]
        )
        == 0
    )
    assert "60 episodes, 5,160 steps, return 1" in capsys.readouterr().out
    words = (
        "imitation.sequence_length=6 network.encoder_sizes=[] network.memory_sizes=32 network.head_sizes=[]"
    )
    assert (
        main(["train", "agent=bc", "imitation.data=d", "out=bc", "bc.epochs=8", "bc.lr=0.03", *words.split()])
        == 0
    )
    assert "held-out loss" in capsys.readouterr().out
    summary, losses = json.loads(Path("bc/summary.json").read_text()), column("bc", "held_out_loss")
    assert summary["held_out_accuracy"] > 0.97  # a third of the steps need memory from across a cut
    assert summary["held_out_loss"] == pytest.approx(min(losses)) and len(losses) == 8
    assert (summary["eval_return_mean"], summary["held_out_episodes"]) == (None, 6)
    assert main(["evaluate", "bc"]) == 2 and "--env" in capsys.readouterr().err
    assert main(["evaluate", "bc", "--env", f"{TASKS}:Echo86", "--json", "--episodes", "8"]) == 0
    assert json.loads(capsys.readouterr().out)["eval_return_mean"] > 0.95
    with pytest.raises(jm.UsageError, match="learned no values"):
        jm.load("bc").value(0, mask=[1] * 6)

    setup = prepared({"env": Echo86}, init_from="bc")
    assert setup.config.network.memory_sizes == (32,)
    assert (
        str(setup.inherited) == "took over the encoder and memory, the actor's head; new: the critic's head"
    )


@pytest.mark.slow
def test_less_than_one_batch_trains_and_the_best_weights_are_kept():
    # The two episodes contradict each other, so all learning makes the held-out one less likely.
    episodes = [{"obs": [[0.0]], "action": [action], "mask": [[1, 0, 1]]} for action in (0, 2)]
    run = fit(agent="bc", env=Counter, imitation={"data": episodes}, bc={"epochs": 20, "lr": 0.1})
    training, held_out = column(run.path, "imitation_loss"), column(run.path, "held_out_loss")
    assert training[-1] < 0.2 and held_out[-1] > 2 and run.summary["best_epoch"] == 1
    chances = jm.load(run.path).probabilities([0.0], None, mask=[1, 0, 1])
    assert -np.log(chances[[0, 2]].min()) == pytest.approx(held_out[0], abs=1e-5)
    assert run.summary["eval_return_mean"] == 6


@pytest.mark.parametrize(
    "count, share, held", [(1, 0.1, 0), (2, 0.1, 1), (30, 0.1, 3), (5, 0, 0), (5, 0.9, 4)]
)
def test_the_split_is_by_episode_and_leaves_some_to_learn_from(count, share, held):
    data = dataset([{"obs": [0.0, 1.0], "action": [0, 1]}] * count)
    config = jm.Config(agent="bc", imitation={"data": "unread"}, bc={"held_out": share})
    parts = split_episodes(data.lengths, agent_settings(config), config.seed)
    assert len(parts.held_out) == held and sorted([*parts.training, *parts.held_out]) == list(range(count))
    assert parts.epochs == 1000


@pytest.mark.slow
@pytest.mark.parametrize(
    "agent, env, batch, settings",
    [
        ("ppo", Counter, "rollout", {"lr": 0.03, "normalize_reward": False, "value_weight": 0}),
        ("c51", jax_counter, "recordings", {"lr": 0.03, "target_period": 10}),
    ],
)
def test_an_agent_follows_demonstrations_and_a_users_term_and_records_its_play(
    agent, env, batch, settings, no_evaluation
):
    jm.record(zigzag, Counter, 3, out="demos", env_kwargs={"length": 5, "reward": 4})
    run = fit(
        agent=agent,
        env=env,
        env_kwargs={"length": 5, "reward": 0.0},
        total_steps=3000,
        imitation={"data": "demos", "batch_size": 3, "weight": 20, "final_weight": 10}
        | ({"sequence_length": 4} if agent == "ppo" else {}),
        extra_loss={"function": value_of_five, "batch": batch, "weight": 10},
        record="played",
        **{agent: settings},
    )
    player = run.policy.player()
    assert [player([t], mask=[1, 0, 1]) for t in range(5)] == [2, 0, 2, 0, 2]  # the rewards favour nothing
    assert run.policy.value([0], None, mask=[1, 0, 1]) == pytest.approx(5, abs=0.5)
    assert column(run.path, "extra_loss")[-1] < 0.5 and column(run.path, "imitation_accuracy")[-1] == 1
    weights = column(run.path, "imitation_weight")
    assert weights[0] == 20 and weights[-1] == pytest.approx(10, abs=0.3)
    if agent == "c51":  # its own play returns 0, so only the demonstrations can have set this
        highest = column(run.path, "warmup_return_max")[-1]
        assert column(run.path, "v_max")[-1] >= highest == pytest.approx(4 * (1 - 0.99**5) / 0.01)

    played = jm.Recording("played")
    assert len(played) == column(run.path, "episodes")[-1] and set(played.lengths) == {5}
    assert played[-1]["obs"][:, 0].tolist() == [0, 1, 2, 3, 4, 5]

    saved = resolve(run.path / "config.yaml")
    assert (saved.record, saved.imitation.data) == (None, str(Path("demos").resolve()))
    assert saved.extra_loss.function == f"{__name__}:value_of_five"


def test_a_clone_of_episodes_without_masks_keeps_to_the_environments():
    model = replace(untrained(Counter, "none", memory="none")._data, agent="bc")
    played = jm.record(jm.Policy(model), Counter, 20, out="d", greedy=False)
    assert {action for episode in played for action in episode["action"].tolist()} == {0, 2}


@pytest.mark.slow
def test_a_critic_and_a_head_of_distributions_keep_their_units():
    parent = untrained(jax_counter, memory="none")._data
    file.save_policy(
        replace(parent, weights=parent.weights._replace(value_scale=np.float32(40))), Path("ppo")
    )
    (c51 := Path("c51")).write_bytes((ROOT / "tests" / "data" / "c51_v1.safetensors").read_bytes())
    for name, env, keys in [
        ("ppo", jax_counter, {"total_steps": 32}),
        ("c51", TwentyOne, {"total_steps": 64}),
    ]:
        before = jm.load(name)._data
        settings = {name: {**TINY[name], **before.head, "lr": 0}, "num_envs": 4}
        after = train(None, agent=name, env=env, init_from=name, **keys, **settings).policy._data
        chex.assert_trees_all_equal(after.weights.params, before.weights.params)
        chex.assert_trees_all_close(after.weights[2], before.weights[2], rtol=1e-3)
    keys = {"env": TwentyOne, "agent": "c51", "init_from": c51, "c51": {**before.head, "v_max": 500}}
    assert prepared(keys).inherited.fresh == ["the head of return distributions"]
    keys["c51"] = {"atoms": before.head["atoms"], "rank": before.head["rank"]}
    assert before.head["dueling"] and not prepared(keys).inherited.fresh


def test_keys_are_checked_against_the_network_that_is_taken_over():
    file.save_policy(untrained(Counter, memory="none")._data, Path("parent"))
    keys = {"env": Counter, "init_from": "parent", "agent": "c51"}
    assert prepared(keys, c51={"rollout_length": 1}).config.network.memory == "none"
    assert prepared(jm.Config(**keys)).config.network.encoder_sizes == (8,)


@jax.jit
def jitted_term(outputs, batch):
    return outputs.value


def test_a_jitted_term_is_saved_by_name_only_if_that_name_leads_to_it():
    assert f"{__name__}:jitted_term" in to_yaml(jm.Config(extra_loss={"function": jitted_term}))
    assert "<given in Python>" in to_yaml(jm.Config(extra_loss={"function": jax.jit(value_of_five)}))


@pytest.mark.slow
def test_a_run_starts_from_anothers_weights_and_normaliser():
    parent = untrained(Signal15, memory="lstm")._data
    file.save_policy(parent, Path("parent"))
    setup = prepared({"env": Signal15}, init_from="parent", seed=5)
    chex.assert_trees_all_equal(setup.agent.weights(setup.first_state()), parent.weights)

    setup = prepared({"env": Signal15, "c51": TINY["c51"]}, init_from="parent", agent="c51")
    assert str(setup.inherited).endswith("the normaliser; new: the head of return distributions")
    for weights in setup.first_state().learner[:2]:
        chex.assert_trees_all_equal(weights.params["torso"], parent.weights.params["torso"])
        chex.assert_trees_all_equal(weights.normalizer, parent.weights.normalizer)

    changed = prepared({"env": Signal15}, init_from="parent", network={"head_sizes": [3], "shared": False})
    assert changed.inherited.fresh == ["the actor's head", "the critic's head"]


@pytest.mark.parametrize(
    "keys, message",
    [
        ({"agent": "bc"}, "nothing to clone"),
        ({"agent": "bc", "imitation": {"data": "d", "weight": 0}}, "would learn nothing"),
        ({"env": None}, "env is empty"),
        ({"imitation": {"weight": 2}}, "imitation.weight is set, but imitation.data is not"),
        ({"extra_loss": {"weight": 2}}, "but extra_loss.function is not"),
        ({"bc": {"lr": 0.1}}, "Add agent=bc"),
        ({"agent": "bc", "imitation": {"data": "d"}, "record": "e"}, "plays no training episodes"),
        ({"extra_loss": {"function": value_of_five, "batch": "recordings"}}, "there are none"),
        ({"extra_loss": {"function": "nowhere:f"}}, "extra_loss.function names the module nowhere"),
        ({"extra_loss": {"function": lowest}}, r"\(outputs, batch\)"),
        (
            {
                "agent": "bc",
                "imitation": {"data": "d"},
                "extra_loss": {"function": lambda o, b: o.value.mean()},
            },
            r"returned shape \(\) for a batch with \[T, B\] = \[32, 16\]",
        ),
        ({"init_from": "nowhere"}, "There is no policy"),
        ({"env": Counter, "init_from": "parent"}, r"(?s)float32\[1, 15\].*This run has obs float32\[1\]"),
        (
            {"env": Signal15, "init_from": "parent", "network": {"memory": "lstm"}},
            "the weights of parent are for gru",
        ),
    ],
)
def test_a_mistake_is_named_and_leaves_no_run(keys, message):
    jm.record(scripted, Signal15, 2, out="d")
    file.save_policy(untrained(Signal15)._data, Path("parent"))
    with pytest.raises(jm.UsageError, match=message):
        fit(out="run", **keys)
    assert not Path("run").exists()


def test_a_cloning_config_reads_back_and_a_cloned_policy_of_version_1_opens():
    config = jm.Config(agent="bc", imitation={"data": "team/play-v0", "min_return": "3e-1"})
    Path("c.yaml").write_text(to_yaml(config))
    assert resolve("c.yaml") == config and config.env is None

    policy, state = jm.load(ROOT / "tests" / "data" / "bc_v1.safetensors"), None
    for step in json.loads((ROOT / "tests" / "data" / "bc_v1.json").read_text()):
        chances = policy.probabilities(step["obs"], state, mask=step["mask"])
        np.testing.assert_allclose(chances, step["probabilities"], atol=1e-5)
        _, state = policy.act(step["obs"], state, mask=step["mask"])


def test_a_network_of_heads_alone_can_be_started_from():
    network = {"memory": "none", "encoder_sizes": [], "head_sizes": []}
    file.save_policy(untrained(Counter, **network)._data, Path("linear.safetensors"))
    assert "the actor's head" in prepared({"env": Counter}, init_from="linear.safetensors").inherited.taken


def test_a_head_is_not_put_on_a_new_torso():
    env = partial(Sampler, spaces.Box(0, 1, (4, 4, 1)))
    file.save_policy(untrained(env, head_sizes=[4], normalize_obs=False)._data, Path("parent"))
    inherited = prepared({"env": env}, init_from="parent", network={"encoder": "conv"}).inherited
    assert inherited.fields["params"] == {} and str(inherited).startswith(
        "took over nothing; new: the encoder"
    )


@pytest.mark.slow
def test_a_pure_agent_starts_from_init_from():
    file.save_policy((parent := untrained(Counter))._data, Path("parent"))
    agent = jm.pure.make_agent(env=Counter, init_from="parent", total_steps=1000)
    jax.tree.map(
        np.testing.assert_array_equal, agent.weights(agent.init(jax.random.key(0))), parent._data.weights
    )
