"""Deciding which labels of an environment's pandas objects are column names, and which are data."""

from collections import defaultdict
from dataclasses import replace
from typing import Any

from jaxrl_masked.codec.columns import (
    ColumnMatcher,
    check_mask_order,
    get_column_order,
    is_mask_key,
    is_series,
)
from jaxrl_masked.codec.interface import Columns, Interface


class LabelSampler(ColumnMatcher):
    """Collects the labels of the observations and masks passed to it, and converts nothing.

    Attributes:
      samples: for each key, its distinct label sequences, in order of occurrence
    """

    def __init__(self, interface: Interface) -> None:
        super().__init__(replace(interface, columns={}))
        self.samples: dict[str, list[tuple[Any, ...]]] = defaultdict(list)
        self._series_keys: set[str] = set()

    def infer_columns(self, stored: Columns) -> Columns:
        """Return the `stored` names, updated with the sampled ones. Keys with data labels map to `()`."""
        columns = dict(stored)
        for key, samples in self.samples.items():
            if key in self._series_keys and samples == [tuple(range(len(samples[0])))]:
                continue  # the default index
            names = self._infer_names(key)
            expected = stored.get(key, names)
            if not names or (key in self._series_keys and {*names}.isdisjoint(expected)):
                columns[key] = ()
                continue
            columns[key] = expected
            if expected and samples[0] != tuple(range(len(names))):
                get_column_order(names, expected, key)
                check_mask_order(names, expected, key)
        return columns

    def _infer_names(self, key: str) -> tuple[str, ...]:
        """Return the column names under `key`, or `()` if its labels are data."""
        first, *others = self.samples[key]
        if key in self._series_keys:
            has_names = not others and all(isinstance(label, str) for label in first)
        else:  # a table's columns can be reordered by name, unless actions index them
            has_names = all({*labels} == {*first} and not is_mask_key(key) for labels in others)
        return tuple(map(str, first)) if has_names else ()

    def _match_labels(self, value: Any, labels: list[Any], key: str) -> Any:
        if tuple(labels) not in self.samples[key]:
            self.samples[key].append(tuple(labels))
        if is_series(value):
            self._series_keys.add(key)
        return value
