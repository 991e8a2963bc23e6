"""Parsing YAML within size limits, without losing the source text of names that look like numbers."""

import ast
import math
import re
from collections.abc import Iterator
from itertools import chain
from typing import Any

from ruamel.yaml import YAML, MappingNode, SafeConstructor, ScalarNode, SequenceNode, YAMLError
from ruamel.yaml.constructor import ConstructorError
from ruamel.yaml.resolver import VersionedResolver
from ruamel.yaml.scanner import Scanner

from jaxrl_masked.config.number_literals import NumberLiteral, attach_text
from jaxrl_masked.errors import UsageError

MAX_BYTES = 256 * 1024
MAX_DEPTH = 32
MAX_VALUES = 100_000
_STR_TAG = "tag:yaml.org,2002:str"
_NUMBER_TAGS = ("tag:yaml.org,2002:int", "tag:yaml.org,2002:float")
# A number has no leading zero, and underscores in its integer part only separate thousands.
_NUMBER_START = re.compile(r"[-+]?(0|[1-9]\d*|[1-9]\d{0,2}(_\d{3})+|(?=\.))(?![\d_])")
_NUMBERED_SUFFIX = re.compile(r" #\d+")  # as in `Line #2`


class _TabScanner(Scanner):
    """A scanner that takes a tab for a space wherever YAML does: anywhere but in a line's indentation."""

    def scan_to_next_token(self) -> None:
        super().scan_to_next_token()
        while self.reader.peek() == "\t":
            blanks = 1
            while self.reader.peek(blanks) in " \t":
                blanks += 1
            if self.allow_simple_key and self.reader.peek(blanks) not in "#\r\n\0":
                return
            self.reader.forward(blanks)
            super().scan_to_next_token()


class _Resolver(VersionedResolver):
    """A resolver that reads dates, `=` and names such as `007` or `2024_01` as strings."""

    def resolve(self, kind: Any, value: Any, implicit: Any) -> Any:
        tag = super().resolve(kind, value, implicit)
        is_name = str(tag) in _NUMBER_TAGS and not _NUMBER_START.match(value)
        return self.DEFAULT_SCALAR_TAG if is_name or str(tag).endswith((":timestamp", ":value")) else tag


class _Constructor(SafeConstructor):
    """A constructor that keeps the source text of numbers such as `1.10`. As keys they are strings."""

    def construct_object(self, node: Any, deep: bool = False) -> Any:
        value = super().construct_object(node, deep)
        return attach_text(value, node.value) if node.tag in _NUMBER_TAGS else value

    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        for index, (key, value) in enumerate(node.value if isinstance(node, MappingNode) else ()):
            if isinstance(key, ScalarNode) and not key.style and key.value[:1].isspace():
                raise ConstructorError(
                    problem="it is indented with a no-break space", problem_mark=key.start_mark
                )
            if key.tag in _NUMBER_TAGS and isinstance(self.construct_object(key), NumberLiteral):
                node.value[index] = (_make_string_node(key), value)
        return super().construct_mapping(node, deep)


def _make_reader() -> YAML:
    yaml = YAML(typ="safe", pure=True)
    yaml.Scanner = _TabScanner
    yaml.Resolver = _Resolver
    yaml.Constructor = _Constructor
    return yaml


def parse_yaml(
    text: str | bytes,
    where: str,
    *,
    is_env_kwargs: bool = False,
    max_bytes: int = MAX_BYTES,
    max_values: int = MAX_VALUES,
) -> Any:
    """Return the content of a YAML document. `str(number)` gives the source text of any number in it.

    Args:
      where: the document's name in error messages
      is_env_kwargs: whether all of it goes to an environment, and not only what is under `env_kwargs`
      max_values: the limit on its number of nodes, with aliases expanded
    """
    if len(text) > max_bytes:
        raise UsageError(f"{where} is larger than the limit of {max_bytes // 1024:,} KiB.")
    size_error = UsageError(
        f"{where} passes the limit of {MAX_DEPTH} levels or {max_values:_} values, "
        "aliases included.\nLet the environment read large data from a file of its own."
    )
    try:
        root = _make_reader().compose(text)
        if _count_nodes(root, {}, depth=0) > max_values:
            raise size_error
        for node in [root] if is_env_kwargs else _env_kwargs_nodes(root):
            _refuse_ambiguous(node, where)
        if root is None:
            return None
        return _make_reader().constructor.construct_document(root if is_env_kwargs else _keep_blanks(root))
    except RecursionError:
        raise size_error from None
    except UsageError:
        raise
    except (YAMLError, ValueError, TypeError) as error:
        mark = getattr(error, "problem_mark", None)
        line = f", line {mark.line + 1}" if mark else ""
        problem = getattr(error, "problem", None) or str(error).splitlines()[0]
        raise UsageError(
            f"{where}{line} is not valid YAML: {problem}.\n"
            "Indent with spaces, and put a plain space after each colon."
        ) from None


def parse_value(text: str, key: str) -> Any:
    """Parse a command-line value: YAML, Python's `None` or `(3, 2)`, or a scalar.

    An unquoted scalar has no YAML syntax, so `Line #2` and `a: b` are strings. Only a section's value may be
    a mapping without braces.
    """
    if text == "None" or text.startswith("("):
        try:
            return ast.literal_eval(text)
        except (ValueError, SyntaxError):
            message = f"{key} is not a tuple of plain values.\nWrite a list, or quote it if it is text."
            raise UsageError(message) from None
    stripped = text.strip()
    may_be_scalar = "env_kwargs." in key.lower() or key.lower() == "sweep.files"
    is_yaml = re.fullmatch(r"""[\[{].*|".*"|'.*'|[-+]?[\w.][-+\w.]*|~|""", stripped, re.DOTALL)
    if may_be_scalar and (not is_yaml or stripped == "..."):
        return text
    return parse_yaml(text, key, is_env_kwargs="env_kwargs" in key.lower())


def is_ambiguous(text: str) -> bool:
    """Whether YAML 1.2 reads as text what most users mean as a flag or a null."""
    return text == "None" or text.lower() in ("yes", "no", "on", "off")


def _count_nodes(node: Any, counts: dict[tuple[int, int], float], depth: int) -> float:
    """Return the number of nodes under `node` with aliases expanded, or infinity beyond `MAX_DEPTH`.

    `counts` caches the result by node id and depth, so that aliases are never actually expanded.
    """
    if not isinstance(node, MappingNode | SequenceNode):
        return 1
    if depth >= MAX_DEPTH:
        return math.inf
    if (id(node), depth) not in counts:
        children = chain.from_iterable(node.value) if isinstance(node, MappingNode) else node.value
        counts[id(node), depth] = 1 + sum(_count_nodes(child, counts, depth + 1) for child in children)
    return counts[id(node), depth]


def _env_kwargs_nodes(node: Any) -> Iterator[Any]:
    """The nodes that go to an environment, a sweep's among them."""
    for key, value in node.value if isinstance(node, MappingNode) else ():
        yield from [value] if "env_kwargs" in str(key.value).lower() else _env_kwargs_nodes(value)


def _keep_blanks(node: Any, key: str = "") -> Any:
    """Return `node` with "" for each blank value outside `env_kwargs`, which YAML would read as null."""
    if "env_kwargs" in key:
        return node
    if isinstance(node, MappingNode):
        pairs = [
            (name, _keep_blanks(value, key if name.value == "<<" else str(name.value).lower()))
            for name, value in node.value
        ]
        return MappingNode(node.tag, pairs, node.start_mark, node.end_mark)
    if isinstance(node, SequenceNode):
        items = [_keep_blanks(item, key) for item in node.value]
        return SequenceNode(node.tag, items, node.start_mark, node.end_mark)
    return _make_string_node(node) if key and not node.value else node


def _make_string_node(node: Any) -> ScalarNode:
    return ScalarNode(_STR_TAG, node.value, node.start_mark, node.end_mark)


def _refuse_ambiguous(node: Any, where: str) -> None:
    """Refuse an unquoted word such as `no` anywhere within `node`.

    Our own keys know their types. An environment's do not, and would take the text "no" for true.
    """
    if isinstance(node, MappingNode | SequenceNode):
        for child in node.value:
            _refuse_ambiguous(child[1] if isinstance(node, MappingNode) else child, where)
    elif node is not None and not node.style and is_ambiguous(node.value):
        raise UsageError(
            f"{where}, line {node.start_mark.line + 1}: {node.value} would reach the environment as text.\n"
            "Write true, false or null, or put quotes around it."
        )
    elif node is not None and not node.style and node.tag == _STR_TAG:
        mark = node.end_mark
        if suffix := _NUMBERED_SUFFIX.match(mark.buffer, mark.pointer):
            raise UsageError(
                f"{where}, line {mark.line + 1}: in `{node.value}{suffix[0]}`, YAML reads # as a comment.\n"
                "Put quotes around the value, or a space after # if it is a comment."
            )
