"""The `network` section."""

from typing import Any

from jaxrl_masked.config import parsers
from jaxrl_masked.config.cells import CELLS
from jaxrl_masked.config.parsers import choice, flag, integer, obs_paths, or_auto, or_off, or_same, widths
from jaxrl_masked.config.section import Section, adjustable, setting
from jaxrl_masked.errors import UsageError, either, key_conflict

_ACTIVATIONS = ("tanh", "relu", "elu", "gelu", "silu")
_DTYPES = ("float32", "bfloat16")


class NetworkConfig(Section, prefix="network."):
    """The `network` section: the encoder, the memory and the heads. A policy's file keeps it too."""

    memory: str = setting("gru", choice(*CELLS, "none"), f"the memory cell: {either([*CELLS, 'none'])}")
    encoder: Any = setting(
        "auto", parsers.encoder, "auto, which is mlp, or conv; from Python, also a Flax module"
    )
    encoder_sizes: tuple[int, ...] = setting((128,), widths, "widths of the layers before the memory")
    memory_sizes: tuple[int, ...] = setting((128,), widths, "widths of the stacked memory cells")
    window: int = setting(64, integer(2, 4096), "transformer: the steps that it sees, this one included")
    head_sizes: tuple[int, ...] = setting((128,), widths, "widths of the layers in each head")
    residual: bool = setting(True, flag, "add a cell's input to its output, where the widths match")
    shared: bool = setting(True, flag, "whether PPO's actor and critic share encoder and memory")
    critic_width: int | None = setting(
        None,
        or_same(parsers.WIDTH),
        "if not shared: the width of the critic's one encoder layer, its cells and its one head layer",
    )
    critic_obs_only: bool = setting(
        False, flag, "if not shared: keep the previous action and the mask from the critic"
    )
    critic_input: str | None = setting(
        None, or_off(parsers.critic_input), "obs.KEY or info.KEY, an array that only PPO's critic sees"
    )
    activation: str = setting("relu", choice(*_ACTIVATIONS), either(_ACTIVATIONS))
    layer_norm: bool = setting(True, flag, "scale each hidden layer to a root mean square of 1")
    matmul: str = adjustable(
        "float32", choice(*_DTYPES), f"{either(_DTYPES)}, for the matmuls of the encoder and the memory"
    )
    prev_action_input: bool | None = setting(
        None, or_auto(flag), "whether the network sees its previous action; auto is whether it has memory"
    )
    mask_input: bool = setting(True, flag, "whether the network sees the mask, if there is one")
    ids_input: bool = setting(True, flag, "whether it also sees which values a small integer Box holds")
    action_features: bool = setting(
        True, flag, "whether arrays with a row for each action also score them, by shared weights"
    )
    normalize_obs: bool = setting(True, flag, "standardise Box observations by running statistics")
    normalizer: str = setting(
        "robust",
        choice("robust", "plain"),
        "robust or plain: whether statistics, rewards and C51's support resist wild values and shifts",
    )

    candidates: str | tuple[str | int, ...] | None = setting(
        None,
        or_off(parsers.candidates),
        "obs.KEY or a list of them, whose rows are the actions, scored by shared weights",
    )
    row_encoder: str = setting(
        "pool", choice("pool", "attention"), "pool, or attention, in which rows see each other"
    )
    row_layers: int = setting(2, integer(1, 32), "rounds of that attention, and of messages along edges")
    edges: str | None = setting(
        None, or_off(parsers.edges), "obs.KEY, an edge list between rows, or auto for any with a usual name"
    )
    padded_rows: bool = setting(
        False, flag, "whether a Dict's `present` flags mark which rows beside them are real, and not padding"
    )
    row_sizes: tuple[int, ...] = setting(
        (64,), widths, "widths of the layers for each row of a Sequence or of the candidates"
    )
    categories: tuple[str, ...] = setting((), obs_paths, "[obs.KEY, ...], whose integer Boxes hold ids")
    padding: int | None = setting(None, or_off(parsers.INT32), "the id that stands for nothing")
    embedding_size: int = setting(8, integer(1, 1024), "numbers that stand for each of those ids")
    conv_channels: tuple[int, ...] = setting((32, 32), widths, "channels of each 3 x 3 layer of conv")

    @property
    def sees_prev_action(self) -> bool:
        """The value of `prev_action_input`, with auto resolved."""
        return self.memory != "none" if self.prev_action_input is None else self.prev_action_input

    @property
    def candidate_keys(self) -> tuple[str, ...]:
        """The parts of the observation that `candidates` names."""
        return tuple(x for x in parsers.as_tuple(self.candidates) if isinstance(x, str))

    @property
    def rowless_actions(self) -> tuple[int, int]:
        """How many actions `candidates` counts before those that are rows, and how many after them."""
        items = parsers.as_tuple(self.candidates) or (None,)
        before, after = (x if isinstance(x, int) else 0 for x in (items[0], items[-1]))
        return before, after

    @property
    def candidates_text(self) -> str:
        """`candidates` as it would be typed."""
        listed = ", ".join(map(str, parsers.as_tuple(self.candidates)))
        return listed if isinstance(self.candidates, str) else f"[{listed}]"

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.row_encoder == "attention" and not self.row_sizes:
            fix = "Give at least one width, such as [64]."
            raise UsageError(f"network.row_sizes is empty, but attention is as wide as its last.\n{fix}")
        if self.categories and not isinstance(self.encoder, str):
            fix = "Leave it out, and use nn.Embed in the encoder."
            raise key_conflict("network.categories", "your own encoder gets integers as they are", fix)
        if self.padding is not None and not self.categories:
            conflict = "network.categories is not, so it would have no effect"
            raise key_conflict("network.padding", conflict, "Name the Boxes that hold ids, or leave it out.")
        for name in ("critic_width", "critic_obs_only"):
            if self.shared and getattr(self, name):
                fix = "Add network.shared=false, or leave it out."
                raise key_conflict(f"network.{name}", "the critic shares the actor's encoder and memory", fix)
        if self.memory != "none" and not self.memory_sizes:
            raise UsageError(
                f"network.memory_sizes is empty, but network.memory is {self.memory}.\n"
                "Give at least one width, or set network.memory=none."
            )
