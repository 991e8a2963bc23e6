"""Reading checkpoints of earlier format versions."""

from pathlib import Path
from typing import Any

import numpy as np


def read_orbax_array(checkpoint: Path, reference: dict[str, Any]) -> np.ndarray:
    """Return the array that `reference` names in a `checkpoint` of version 1 to 3.

    Orbax wrote those as Zarr arrays in an OCDBT store, and left out the empty ones.
    """
    import tensorstore

    if reference["$array"] is None:
        return np.zeros(reference["shape"], reference["dtype"])
    base = {"driver": "file", "path": f"{(checkpoint / 'arrays').resolve()}/"}
    store = {"driver": "ocdbt", "base": base, "path": reference["$array"]}
    return np.asarray(tensorstore.open({"driver": "zarr", "kvstore": store}, read=True).result())


def migrate_content(content: dict[str, Any], version: int) -> dict[str, Any]:
    """Update the `content` of a checkpoint of that `version` to the current layout, and return it."""
    runner = content.get("trainer", {}).get("runner", {})
    if version < 3 and "env_state/at_random" in runner.get("position", {}):
        runner["position"] = _as_seated_state(runner["position"], has_pool="pool" in runner)
    return content


def _as_seated_state(position: dict[str, np.ndarray], *, has_pool: bool) -> dict[str, np.ndarray]:
    """The JAX games of a checkpoint before version 3, which had one opponent, with today's arrays."""
    old = {
        name.removeprefix("env_state/"): x for name, x in position.items() if name.startswith("env_state/")
    }
    new = {name: x for name, x in old.items() if name != "at_random" and not name.startswith("carry/")}
    for place in range(1 + has_pool):
        new |= {f"carry/{place}{name[5:]}": x for name, x in old.items() if name.startswith("carry/")}
    own = old["seat"][:, None] == np.arange(old["totals"].shape[1])[None]
    new |= {"lineup": old["at_random"].astype(np.int32), "owed": own * old["owed"][:, None]}
    new |= {"moved": old["prev_action"] >= 0, "prev_action": np.maximum(old["prev_action"], 0)}
    rest = {name: x for name, x in position.items() if not name.startswith("env_state/")}
    return rest | {f"env_state/{name}": x for name, x in new.items()}
