"""Matching labelled inputs, such as a pandas DataFrame or Series, to stored column names.

Column names label the last axis of an array. `Interface.columns` stores them by key: "mask", "action", or a
dotted observation path such as "obs.jobs". An empty tuple marks an array whose labels are data, such as job
ids or dates; it is read by position. Inputs are duck-typed, so pandas is never imported.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from jaxrl_masked.codec.interface import Columns, Interface
from jaxrl_masked.codec.mask_forms import is_bool
from jaxrl_masked.codec.numbers import as_numbers
from jaxrl_masked.core.spec import Leaf, Path, Spec, dotted, is_sequence, is_within
from jaxrl_masked.errors import RowError, UsageError, format_value, suggest

_SCALAR_TYPES = (int, float, str, np.number, np.bool_, type(None))


def get_table_labels(value: Any) -> list[Any] | None:
    """Return the column labels of a DataFrame, an Arrow table or a structured array, or else None."""
    if isinstance(value, np.ndarray | np.void):
        return None if value.dtype.names is None else list(value.dtype.names)
    labels = getattr(value, "column_names", getattr(value, "columns", None))
    return None if labels is None else list(labels)


def is_series(value: Any) -> bool:
    """Return whether `value` is a pandas Series."""
    return hasattr(value, "iloc") and value.ndim == 1


def check_row_order(values: Mapping[str, Any]) -> None:
    """Raise a RowError if two pandas objects in `values` have the same index in different orders."""
    indexes = [(name, value.index) for name, value in values.items() if hasattr(value, "iloc")]
    for name, index in indexes[1:]:
        first_name, first_index = indexes[0]
        if not index.equals(first_index) and len(index) == len(first_index) and {*index} == {*first_index}:
            raise RowError(
                f"{name} and {first_name} have the same index in different orders, and rows are read by "
                "position.\nSort them by the same key."
            )


class ColumnMatcher:
    """Converts labelled inputs to arrays whose columns are in the stored order. Other inputs are unchanged.

    Args:
      store_names: whether the first labels under a key without names become its names. Otherwise they are
        rejected, since their order cannot be checked.

    Attributes:
      columns: `interface.columns`, and any names stored since
    """

    def __init__(self, interface: Interface, *, store_names: bool = False) -> None:
        self.columns = dict(interface.columns or {})
        self._store_names = store_names
        self._spec = interface.obs
        self._sequences = interface.sequences
        self._actions = interface.actions
        source = interface.source
        self._mask_path = source.path if source.root == "obs" and source.span is None else None

    def match_observation(self, obs: Any) -> Any:
        """Match each array of one observation, or of a batch in any layout."""
        return self._match_tree(self._spec, (), obs)

    def match_mask(self, mask: Any) -> Any:
        """Match one mask or a batch. A list of legal actions is unchanged."""
        if mask is None or _is_numeric_array(mask):
            return mask
        if self._actions.mask_form == "indices" and not is_bool(mask):
            return mask
        return self.match_array(self._split_members(mask), "mask")

    def match_action(self, action: Any) -> Any:
        """Match one action or a batch."""
        if self._actions.declared == "Dict":
            return self._split_members(action)
        return self.match_array(action, "action") if self._actions.shape else action

    def match_array(self, value: Any, key: str) -> Any:
        """Match `value` [..., C], or each item of a list, to the C names under `key`."""
        if _is_numeric_array(value) or isinstance(value, _SCALAR_TYPES):
            return value
        if isinstance(value, Mapping) and not self.columns.get(key):
            return {member: self.match_array(item, f"{key}.{member}") for member, item in value.items()}
        labels = list(value) if isinstance(value, Mapping) else _get_labels(value)
        if labels is None:
            return _map_items(lambda item: self.match_array(item, key), value)
        return self._match_labels(value, labels, key)

    def match_environment_array(self, value: Any, key: str) -> Any:
        """Match an array that an environment returned. A Series with other labels is read by position."""
        names = self.columns.get(key)
        if not names or (is_series(value) and {*map(str, value.index)} != {*names}):
            return value
        return self.match_array(value, key)

    def _match_labels(self, value: Any, labels: list[Any], key: str) -> np.ndarray:
        """Return `value`, whose last axis has the `labels`, as an array [..., C] in the stored order."""
        names = self.columns.get(key)
        if names is None:
            self._handle_unnamed(value, labels, key)
        actual = [str(label) for label in labels]
        if not names or (labels == list(range(len(labels))) and {*actual} != {*names}):
            return stack_columns(value, labels, key)
        order = get_column_order(actual, names, key)
        check_mask_order(actual, names, key)
        return stack_columns(value, labels, key)[..., order]

    def _handle_unnamed(self, value: Any, labels: list[Any], key: str) -> None:
        """Store or reject `labels` under a `key` that has no names, unless they identify no columns."""
        positions = list(range(len(labels)))
        has_names = not is_series(value) or all(isinstance(label, str) for label in labels)
        if has_names and self._store_names:
            self.columns[key] = tuple(map(str, labels))
            return
        # A namedtuple's order is fixed by its class. Other indexes, such as dates, label rows.
        if labels == positions or isinstance(value, tuple) or not (has_names or {*labels} == {*positions}):
            return
        raise RowError(
            f"{key} has the labels {format_value(labels)}, but no column names are stored for it, so their "
            "order cannot be checked.\nSelect the columns in the order used in training, and pass an array: "
            "table[columns].to_numpy()."
        )

    def _match_tree(self, spec: Spec, path: Path, value: Any) -> Any:
        """Match the arrays in `value`, the component of the observation at `path`."""
        if _is_numeric_array(value):
            return value
        if path == self._mask_path:
            return self.match_mask(value)
        if isinstance(spec, Leaf):
            is_padded = any(is_within(path, sequence) for sequence in self._sequences)
            return self.match_array(value, dotted(path)) if len(spec.shape) > is_padded else value
        if is_sequence(spec):
            return self._match_tree(spec["rows"], (*path, "rows"), value)
        if isinstance(spec, tuple) and isinstance(value, tuple) and len(value) == len(spec):
            return tuple(self._match_tree(spec[i], (*path, i), item) for i, item in enumerate(value))
        if isinstance(spec, dict) and hasattr(value, "edge_links"):  # a GraphInstance
            value = value._asdict()
        if isinstance(spec, dict) and isinstance(value, Mapping):
            return {
                key: self._match_tree(spec[key], (*path, key), item) if key in spec else item
                for key, item in value.items()
            }
        return value if spec is None else _map_items(lambda item: self._match_tree(spec, path, item), value)

    def _split_members(self, value: Any) -> Any:
        """Convert a table or a Series to a dict, if its labels are the keys of a Dict action space."""
        if self._actions.declared != "Dict":
            return value
        labels = list(value.index) if is_series(value) else get_table_labels(value)
        if labels is None or {*labels} != dict(self._actions.members).keys():
            return value
        return {label: np.asarray(value[label]).tolist() for label in labels}


def is_mask_key(key: str) -> bool:
    """Return whether `key` names the mask, or one member of a Dict action's mask."""
    return key.partition(".")[0] == "mask"


def check_mask_order(actual: Sequence[str], expected: Sequence[str], key: str) -> None:
    """Raise a RowError if `key` names a mask whose columns are in another order, since actions index them."""
    if is_mask_key(key) and tuple(actual) != tuple(expected):
        raise RowError(
            f"{key} has the columns {format_value(list(actual))}; expected the order "
            f"{format_value(list(expected))}. An action is an index into these columns, so it would be "
            "ambiguous.\nSelect the mask's columns in the expected order, and use that order for the action "
            "indices. To read the mask by position, pass mask.to_numpy()."
        )


def get_column_order(actual: Sequence[str], expected: Sequence[str], name: str) -> list[int]:
    """Return the index in `actual` of each `expected` column. Errors call the array `name`."""
    if tuple(actual) == tuple(expected):
        return list(range(len(actual)))
    indices = {label: index for index, label in enumerate(actual)}
    missing = [label for label in expected if label not in indices]
    if unknown := sorted(indices.keys() - {*expected}):
        hint = suggest(unknown[0], missing) if missing else "Remove them."
        raise RowError(
            f"{name} has the unknown columns {format_value(unknown)}; expected "
            f"{format_value(list(expected))}.\n{hint} To read it by position, convert it with .to_numpy()."
        )
    if missing:
        raise RowError(f"{name} lacks the columns {format_value(missing)}.\nAdd them.")
    if len(indices) < max(len(actual), len(expected)):
        raise RowError(f"{name} has duplicate column names: {format_value(actual)}.\nMake them unique.")
    return [indices[label] for label in expected]


def get_field_orders(interface: Interface, expected: Columns, name: str) -> dict[str, list[int]]:
    """Return the permutation of each record field whose columns `interface` orders unlike `expected`.

    Args:
      name: the source of the records, for error messages
    """
    fields = {dotted(part.path): part.field for part in interface.parts if part.keep is None}
    orders = {}
    for key, actual in (interface.columns or {}).items():
        if not (actual and expected.get(key)) or actual == expected[key]:
            continue
        order = get_column_order(actual, expected[key], f"In {name}, {key}")
        if key not in fields:  # the recorded actions index these columns
            raise UsageError(
                f"In {name}, {key} has the columns {list(actual)}; expected the order {list(expected[key])}."
                "\nSave those episodes again, with the columns and the actions in that order."
            )
        orders[fields[key]] = order
    return orders


def merge_columns(preferred: Columns | None, other: Columns | None) -> Columns | None:
    """Return the `preferred` names, and the `other` names for the keys that it lacks."""
    return {**other, **(preferred or {})} if other else preferred


def _is_numeric_array(value: Any) -> bool:
    return type(value) is np.ndarray and value.dtype.kind in "biuf"


def _get_labels(value: Any) -> list[Any] | None:
    """Return the labels of a table, or of a Series or a namedtuple of scalars, or else None."""
    if is_series(value):
        return list(value.index) if len(value) and isinstance(value.iloc[0], _SCALAR_TYPES) else None
    if isinstance(value, tuple) and (fields := getattr(value, "_fields", None)) is not None:
        return list(fields) if value and isinstance(value[0], _SCALAR_TYPES) else None
    return get_table_labels(value)


def stack_columns(value: Any, labels: list[Any], key: str) -> np.ndarray:
    """Return the values of a labelled input as an array [..., len(labels)]."""
    if isinstance(value, Mapping | np.ndarray | np.void):
        return np.moveaxis(as_numbers([value[label] for label in labels], key), 0, -1)
    return as_numbers(value, key)


def _map_items(match: Callable[[Any], Any], value: Any) -> Any:
    """Apply `match` to each item of a list, a tuple or a 1-D object array. Return `value` if none changes."""
    is_object_array = getattr(value, "dtype", None) == np.object_ and value.ndim == 1
    if not (isinstance(value, list | tuple) or is_object_array):
        return value
    if isinstance(next(iter(value), 0), _SCALAR_TYPES):
        return value
    items = [match(item) for item in value]
    if all(new is old for new, old in zip(items, value, strict=True)):
        return value
    return tuple(items) if isinstance(value, tuple) else items
