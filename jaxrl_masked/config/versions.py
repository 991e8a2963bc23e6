"""The config's format versions, and the defaults that the older ones keep."""

from typing import Any

VERSION = 4

# The defaults of version 3 that differ from the current ones.
VERSION_3_DEFAULTS: dict[str, Any] = {
    "network.edges": "auto",
    "network.padded_rows": True,
    "network.prev_action_input": True,
    "ppo.truncation": "bootstrap",
    "c51.truncation": "bootstrap",
}

# The same for versions 1 and 2. A policy file that lacks a `network` key also takes it from here.
OLD_DEFAULTS: dict[str, Any] = VERSION_3_DEFAULTS | {
    "network.activation": "tanh",
    "network.layer_norm": False,
    "network.ids_input": False,
    "network.action_features": False,
    "network.edges": None,
    "network.normalizer": "plain",
    "ppo.optimizer": "adam",
    "ppo.lr": 2e-3,
    "ppo.epochs": 4,
    "ppo.gamma": 0.99,
    "ppo.gae_lambda": 0.9,
    "ppo.entropy": 0.01,
    "ppo.value_weight": 0.5,
    "ppo.critic_warmup": 0,
    "ppo.magnet": 0.0,
    "ppo.magnet_period": 0,
    "ppo.log_barrier": 0.0,
    "ppo.average_weights": False,
    "self_play.pool_size": 20,  # these three make the pool the opponent, unless another is named
    "self_play.latest_share": 0.5,
    "self_play.random_share": 0.2,
    "self_play.hidden_information": False,
    "c51.optimizer": "adam",
    "c51.gamma": 0.99,
    "c51.n_step": 3,
    "c51.target_period": 100,
}


_DEFAULTS_BY_VERSION = {1: OLD_DEFAULTS, 2: OLD_DEFAULTS, 3: VERSION_3_DEFAULTS, VERSION: {}}


def with_old_defaults(flat: dict[str, Any]) -> dict[str, Any]:
    """Migrate dotted keys to the current version: remove `version`, and add that version's defaults."""
    keys = {key: value for key, value in flat.items() if key != "version"}
    return _DEFAULTS_BY_VERSION[flat.get("version", VERSION)] | keys
