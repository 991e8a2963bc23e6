"""The config keys that have no effect on a particular environment or dataset."""

from jaxrl_masked.codec.limits import ItemLimits
from jaxrl_masked.config.agents.spec import Cause, Rule
from jaxrl_masked.config.inactive_keys import apply_rules, find_inactive_keys
from jaxrl_masked.core.spec import graph_limits, leaves
from jaxrl_masked.envs.jax.env import Env
from jaxrl_masked.networks.encoders.parts import find_parts
from jaxrl_masked.training.setup import Setup

_TASK_KEYS = ("env", "imitation.data", "ignore", "mask", "network.candidates", "network.edges")
# Distinct values, above any real size, that show which key limits each Sequence.
_ROWS_SENTINEL = 2**40
_EDGES_SENTINEL = 2**41


def find_inactive_setup_keys(setup: Setup) -> dict[str, Cause]:
    """Return the keys that have no effect in a prepared run, those of `find_inactive_keys` included."""
    opened = setup.opened
    rules: list[Rule] = [
        (
            opened and isinstance(opened.env, Env) and setup.config.eval.env is None,
            ("worker_timeout", "old_gym"),
            Cause("env is a JAX environment", ("env",)),
        ),
        (
            not (opened and opened.game),
            ("self_play.hidden_information",),
            Cause("env is not a multiplayer game", ("env",)),
        ),
    ]
    if setup.role is None:  # another role may have other spaces
        rules += _list_observation_rules(setup)
    return apply_rules(rules) | find_inactive_keys(setup.config)


def _list_observation_rules(setup: Setup) -> list[Rule]:
    network = setup.config.network
    interface = setup.interface
    parts = find_parts(interface.task, network)
    limits = ItemLimits(_ROWS_SENTINEL, _EDGES_SENTINEL, network)
    lengths = {limits.max_items(path, interface.actions) for path in interface.sequences}
    return [
        (
            _ROWS_SENTINEL not in lengths,
            ("max_rows",),
            Cause("the observation has no Sequence or Graph that is padded to it", _TASK_KEYS),
        ),
        (
            _EDGES_SENTINEL not in lengths and not graph_limits(interface.obs),
            ("max_edges",),
            Cause("the observation has no Graph and no Sequence of edges", _TASK_KEYS),
        ),
        (
            not any(leaf.marks_rows for _, leaf in leaves(interface.obs)),
            ("network.padded_rows",),
            Cause("the observation has no `present` flags beside rows", _TASK_KEYS),
        ),
        (
            not parts.sets,
            ("network.row_sizes",),
            Cause("the observation has no Sequence, Graph or network.candidates", _TASK_KEYS),
        ),
        (
            not parts.graphs and network.row_encoder != "attention",
            ("network.row_layers",),
            Cause("there is neither attention nor a graph", ("network.row_encoder", *_TASK_KEYS)),
        ),
    ]
