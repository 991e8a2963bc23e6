"""Finding the graphs in an observation: Gymnasium's Graphs, and Dicts with node features and an edge list."""

from collections.abc import Iterator
from dataclasses import dataclass

from jaxrl_masked.config.network import NetworkConfig
from jaxrl_masked.core.spec import (
    EDGE_LIST_KEYS,
    NODE_KEYS,
    Leaf,
    Path,
    Spec,
    Task,
    describe,
    get_part,
    is_edges_key,
    is_graph,
    is_sequence,
    leaves,
    locate,
)
from jaxrl_masked.errors import UsageError, either
from jaxrl_masked.networks.encoders.sets import RowSet


@dataclass(frozen=True)
class Graph:
    """E edges between the rows of a set."""

    nodes: RowSet
    links: Path  # the two nodes of each edge, [E, 2] or [2, E]
    edge_axis: int  # of that array
    size: int  # E
    features: tuple[Path, ...]  # [E, ...] each
    flags: tuple[Path, ...]  # [E] each; an edge is padding unless all of them are set

    def __str__(self) -> str:
        links = describe(self.links).removesuffix('["rows"]')
        return f"up to {self.size:,} edges in {links}, between the rows of {describe(self.nodes.roots[0])}"

    @property
    def in_sequence(self) -> bool:
        """Whether its edges come in any number, and are padded by us."""
        return self.links[-1] == "rows"

    def holds(self, path: Path) -> bool:
        """Whether the array at `path` is one of the edges'."""
        return path in (self.links, *self.features, *self.flags)


def find_graphs(task: Task, config: NetworkConfig, candidates: list[RowSet]) -> tuple[Graph, ...]:
    """The graphs in the task's observation. Nodes that are `candidates` are given as those sets."""
    obs, known = task.obs, dict(task.trained.edge_axes)
    named = None if config.edges in ("auto", None) else _named_edge_list(obs, config.edges)
    sought = config.edges == "auto" and isinstance(config.encoder, str)
    graphs = []
    for place, spec in _dicts(obs):
        keys = [key for key in spec if (*place, key) == named or (sought and key in EDGE_LIST_KEYS)]
        lists = ["edge_links"] if is_graph(spec) else [key for key in keys if _is_edge_list(spec[key])]
        if not lists:
            continue
        if nodes := _nodes(obs, place, lists[0], candidates):
            graph = _graph(obs, (*place, lists[0]), nodes, known)
            is_plain = (
                (*place, lists[0]) == named
                or graph.links in known
                or any(nodes.holds((*place, x)) for x in NODE_KEYS)
            )
            graphs += [graph] if is_plain or _numbers_its_nodes(graph, get_part(obs, graph.links)) else []
        elif (*place, lists[0]) == named:
            raise UsageError(
                f"network.edges is {config.edges}, but no nodes were found for it.\n"
                f"Name them in network.candidates, or put them beside it as {either(NODE_KEYS)}."
            )
    return tuple(graphs)


def _named_edge_list(obs: Spec, name: str) -> Path:
    path, spec = locate(obs, name, "network.edges")
    if not path or not isinstance(get_part(obs, path[:-1]), dict) or not _is_edge_list(spec):
        raise UsageError(
            f"network.edges is {name}, but {describe(path)} is no edge list.\n"
            "Name a key of a Dict that holds integers, of shape (edges, 2) or (2, edges)."
        )
    return path


def _dicts(spec: Spec, path: Path = ()) -> Iterator[tuple[Path, Spec]]:
    """Each Dict and each Graph that lies in no Sequence, with its path."""
    if isinstance(spec, dict | tuple) and not is_sequence(spec):
        yield from [(path, spec)] * isinstance(spec, dict)
        for key in sorted(spec) if isinstance(spec, dict) else range(len(spec)):
            yield from _dicts(spec[key], (*path, key))


def _is_edge_list(spec: Spec) -> bool:
    leaf = spec["rows"] if is_sequence(spec) else spec
    if not isinstance(leaf, Leaf) or len(leaf.shape) != 2 or not (leaf.span or leaf.counts):
        return False
    return 2 in (leaf.shape[1:] if is_sequence(spec) else leaf.shape)


def _nodes(obs: Spec, place: Path, edge_list: str | int, candidates: list[RowSet]) -> RowSet | None:
    """The rows that an edge list in the Dict at `place` numbers: by their usual key, or the candidates."""
    spec = get_part(obs, place)
    for key in NODE_KEYS:
        sizes = {leaf.shape[:1] for _, leaf in leaves(spec.get(key))}
        if key != edge_list and len(sizes) == 1 and sizes != {()}:
            root = (*place, key)
            return next((x for x in candidates if x.holds(root)), RowSet.of(obs, root))
    return next((x for x in candidates if not x.holds((*place, edge_list))), None)


def _numbers_its_nodes(graph: Graph, links: Leaf) -> bool:
    """Whether the candidates can be taken for the nodes. With a row for each edge, they may be the edges."""
    highest = max(links.counts) + links.starts[0] - 1 if links.counts else links.span[1]
    return graph.size != graph.nodes.size or (highest == graph.size - 1 and graph.links[-1] == "edge_index")


def _graph(obs: Spec, root: Path, nodes: RowSet, known_axes: dict[Path, int]) -> Graph:
    """The graph of the edge list at `root`. Arrays beside it whose keys begin with edge are its edges'."""
    spec, beside = get_part(obs, root), get_part(obs, root[:-1])
    links, shape = ((*root, "rows"), spec["rows"].shape) if is_sequence(spec) else (root, spec.shape)
    # PyTorch Geometric's name settles the one shape that could be either.
    axis = known_axes.get(links, int(shape[1] != 2 or (shape[0] == 2 and links[-1] == "edge_index")))
    arrays = [
        (path, leaf)
        for key in sorted(beside)
        if key == root[-1] or is_edges_key((key,))
        for path, leaf in leaves(beside[key], (*root[:-1], key))
        if path != links and leaf.shape[:1] == (shape[axis],) and not nodes.holds(path)
    ]
    flags = tuple(
        path
        for path, leaf in arrays
        if leaf.kind == "presence" or (path[-1] in ("edge_mask", "edge_present") and len(leaf.shape) == 1)
    )
    return Graph(
        nodes, links, axis, shape[axis], tuple(path for path, _ in arrays if path not in flags), flags
    )
