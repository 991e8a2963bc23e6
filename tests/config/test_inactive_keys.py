"""A key that the user set and that can have no effect is an error."""

import re
from pathlib import Path

import pytest

import jaxrl_masked as jm
from jaxrl_masked.config.inactive_keys import UserKeys, find_inactive_in_sweep, find_inactive_keys
from jaxrl_masked.config.reading import UNSAVED, parse_overrides, read_keys, resolve
from jaxrl_masked.config.writing import to_yaml
from jaxrl_masked.training.inactive_keys import find_inactive_setup_keys
from tests import sized
from tests.helpers import ROOT, Counter, prepared

CLONING = "agent=bc imitation.data=demos"


def check_keys(source, overrides):
    UserKeys.read(source, overrides).reject_inactive(find_inactive_keys(resolve(source, overrides)))


@pytest.mark.parametrize(
    "word, inactive_context, active_context",
    [
        ("network.window=8", "", "network.memory=transformer"),
        ("network.memory_sizes=8", "network.memory=none", ""),
        ("network.residual=false", "network.memory_sizes=8", "network.memory_sizes=8,8"),
        ("network.conv_channels=8", "", "network.encoder=conv"),
        ("network.embedding_size=4", "", "network.categories=obs"),
        ("network.action_features=false", "env=builtin/TSP", ""),
        ("network.shared=false", "agent=c51", ""),
        ("ppo.sequence_length=8", "network.memory=none", ""),
        ("ppo.anneal_entropy=true", "ppo.entropy=0", ""),
        ("ppo.magnet_period=9", "ppo.magnet=0", "ppo.magnet=1"),
        ("c51.lr=0.002", "", "agent=c51"),
        ("c51.burn_in=8", "agent=c51 network.memory=none", "agent=c51"),
        ("c51.importance_exponent=1", "agent=c51 c51.priority_exponent=0", "agent=c51"),
        ("c51.epsilon_fraction=1", "agent=c51 c51.epsilon_start=0.05", "agent=c51"),
        ("imitation.margin=0.5", CLONING, "agent=c51 imitation.data=demos"),
        ("imitation.sequence_length=8", "agent=c51 imitation.data=demos", CLONING),
        ("imitation.weight_fraction=0.5", CLONING, f"{CLONING} imitation.final_weight=0"),
        ("total_steps=1e6", CLONING, ""),
        ("eval.episodes=5", CLONING, f"{CLONING} env=CartPole-v1"),
        ("checkpoint.keep=5", "checkpoint.seconds=off", ""),
    ],
)
def test_key_is_rejected_only_where_inactive(word, inactive_context, active_context):
    check_keys(parse_overrides([word, *active_context.split()]), {})
    keys = parse_overrides([word, *inactive_context.split()])
    for source, overrides in ((keys, {}), (None, keys)):
        with pytest.raises(jm.UsageError, match=f"^{re.escape(word.partition('=')[0])} is set.*no effect"):
            check_keys(source, overrides)


def test_override_may_deactivate_keys_of_base_file():
    base = {"agent": "c51", "c51.lr": 0.1, "network": {"memory": "transformer", "window": 8}}
    check_keys(base, {"agent": "ppo", "network.memory": "none"})
    with pytest.raises(jm.UsageError, match=r"network.window is set"):
        check_keys(base | {"network": {"window": 8}}, {"seed": 1})


def test_file_may_have_sections_for_several_agents():
    check_keys({"ppo.lr": 0.1, "c51.lr": 0.2, "imitation": {"data": "demos", "margin": 0.5}}, {})


def test_saved_config_and_config_object_set_no_keys():
    config = resolve({"network.window": 8, "ppo.lr": 0.1})
    Path("copy.yaml").write_text(to_yaml(config))
    for source in (config, "copy.yaml", read_keys("copy.yaml")):
        check_keys(source, {})
        check_keys(source, {"agent": "c51"})
        with pytest.raises(jm.UsageError, match=r"network.window is set"):
            check_keys(source, {"network.window": 16})


def test_resumed_run_accepts_its_original_arguments():
    saved = {"network.window": 8}
    inactive = find_inactive_keys(resolve(saved))
    encoder = {"network.encoder": "mlp"}
    assert UserKeys({}, encoder).remove_saved_keys({"network.encoder": UNSAVED}).overrides == encoder
    UserKeys.read({"c51.lr": 0.1}, {"network.window": "8"}).remove_saved_keys(saved).reject_inactive(inactive)
    with pytest.raises(jm.UsageError, match="no effect"):
        UserKeys.read(None, {"network.window": "9"}).remove_saved_keys(saved).reject_inactive(inactive)


@pytest.mark.parametrize("memories, expected", [(("gru", "transformer"), False), (("gru", "lstm"), True)])
def test_sweep_key_is_inactive_only_if_inactive_in_every_setting(memories, expected):
    per_setting = [find_inactive_keys(resolve({"network.memory": memory})) for memory in memories]
    assert ("network.window" in find_inactive_in_sweep(per_setting, ["network.memory"])) == expected


@pytest.mark.parametrize(
    "keys",
    [
        {"max_rows": 5},
        {"max_edges": 5},
        {"network.row_sizes": 5},
        {"network.padded_rows": True},
        {"network.row_layers": 5},
        {"self_play.hidden_information": True},
        {"env": "builtin/CartPole", "worker_timeout": 5},
    ],
)
def test_fit_rejects_key_that_env_does_not_use(keys):
    with pytest.raises(jm.UsageError, match=f"^{list(keys)[-1]} is set"):
        jm.fit({"env": Counter, "out": "run"} | keys)
    assert not Path("run").exists()


@pytest.mark.slow
def test_sweep_rejects_swept_key_that_env_does_not_use():
    with pytest.raises(jm.UsageError, match=r"^network.row_layers is set"):
        jm.sweep(
            env="CartPole-v1",
            total_steps=512,
            out="sweep",
            sweep={"grid": {"network.row_layers": [1]}, "workers": 1},
        )
    assert not Path("sweep").exists()


def test_graph_activates_its_keys():
    inactive = find_inactive_setup_keys(prepared(env=sized.Network, network=sized.Network.keys))
    assert inactive.keys().isdisjoint({"max_edges", "network.row_sizes", "network.row_layers"})


def test_present_flags_activate_padded_rows():
    assert "network.padded_rows" not in find_inactive_setup_keys(
        prepared(env=sized.Padded, network=sized.Padded.keys)
    )


def test_evaluate_rejects_limit_without_sequence():
    with pytest.raises(jm.UsageError, match="max_edges is set"):
        jm.evaluate("random", Counter, max_edges=5)


def test_shipped_configs_have_no_inactive_keys():
    paths = [path for path in (ROOT / "configs").glob("*.yaml") if "sweep" not in path.name]
    assert paths
    for path in paths:
        check_keys(path, {})
