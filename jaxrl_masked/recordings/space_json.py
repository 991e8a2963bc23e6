"""A Gymnasium space as JSON, with the bounds and dtypes that a spec leaves out."""

from typing import Any

import numpy as np
from gymnasium import spaces

from jaxrl_masked.core.spec import Spec


def stored_space(space: Any, spec: Spec) -> Any:
    """The part of an observation `space` that its `spec` holds. A Tuple keeps an empty one for each other."""
    match space:
        case _ if spec is None:
            return spaces.Tuple(())
        case spaces.Dict():
            kept = [key for key in space if spec.get(key) is not None]
            return spaces.Dict([(key, stored_space(space[key], spec[key])) for key in kept])
        case spaces.Tuple():
            return spaces.Tuple(map(stored_space, space, spec))
        case spaces.Sequence():
            return spaces.Sequence(stored_space(space.feature_space, spec["rows"]), stack=space.stack)
    return space


def to_json(space: Any) -> dict[str, Any]:
    """An observation space as JSON data. A Box's bound is one number if it is the same throughout."""
    match space:
        case spaces.Dict():
            return {"type": "Dict", "parts": [[key, to_json(part)] for key, part in space.items()]}
        case spaces.Tuple():
            return {"type": "Tuple", "parts": [to_json(part) for part in space]}
        case spaces.Sequence():
            return {"type": "Sequence", "row": to_json(space.feature_space), "stack": space.stack}
        case spaces.Graph():
            edge = None if space.edge_space is None else to_json(space.edge_space)
            return {"type": "Graph", "node": to_json(space.node_space), "edge": edge}
        case spaces.Discrete():
            return {"type": "Discrete", "n": int(space.n), "start": int(space.start)}
        case spaces.MultiDiscrete():
            sizes = {"nvec": space.nvec.tolist(), "start": space.start.tolist()}
            return {"type": "MultiDiscrete", **sizes, "dtype": str(space.dtype)}
        case spaces.MultiBinary():
            return {"type": "MultiBinary", "n": np.asarray(space.n).tolist()}
    low, high = (x.flat[0].item() if len(np.unique(x)) == 1 else x.tolist() for x in (space.low, space.high))
    return {"type": "Box", "low": low, "high": high, "shape": space.shape, "dtype": str(space.dtype)}


def from_json(data: dict[str, Any]) -> Any:
    """The space that `to_json` stored."""
    match data["type"]:
        case "Dict":
            return spaces.Dict([(key, from_json(part)) for key, part in data["parts"]])
        case "Tuple":
            return spaces.Tuple([from_json(part) for part in data["parts"]])
        case "Sequence":
            return spaces.Sequence(from_json(data["row"]), stack=data["stack"])
        case "Graph":
            return spaces.Graph(from_json(data["node"]), data["edge"] and from_json(data["edge"]))
        case "Discrete":
            return spaces.Discrete(data["n"], start=data["start"])
        case "MultiDiscrete":
            return spaces.MultiDiscrete(data["nvec"], data["dtype"], start=data["start"])
        case "MultiBinary":
            return spaces.MultiBinary(data["n"])
    low, high = (np.full(data["shape"], data[name], data["dtype"]) for name in ("low", "high"))
    return spaces.Box(low, high, dtype=data["dtype"])
