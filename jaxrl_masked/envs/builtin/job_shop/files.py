"""Reading a job file, and selecting one of its problems by index or by name."""

import re
import time
from collections import defaultdict
from collections.abc import Callable
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, NamedTuple

from jaxrl_masked.envs.builtin.job_shop import tables, text_formats
from jaxrl_masked.errors import UsageError, format_value

MAX_BYTES = 2**24
_TIMESTAMP_RESOLUTION = 2.0  # seconds, on the coarsest file systems
_TITLE_DECORATION = '#+=-*:[],;" \t'
_TITLE_PREFIX = re.compile(r"^(instance|problem|name)[\s:=]+")


class _FileIndex(NamedTuple):
    """The problems of a file. Each is parsed only when it is selected."""

    parsers: list[Callable[[], Any]]
    by_title: dict[str, set[int]]  # the indices of the problems with that title, in lower case
    by_word: dict[str, set[int]]  # likewise, for each word of a title


def read_jobs(path: Path, selector: str | None = None) -> Any:
    """Return the jobs of the only problem in a file, or of the one that `selector` names.

    Args:
      selector: the problem's name, or its position counted from 1
    """
    try:
        status = path.stat()
        # A write within one timestamp tick leaves `stat` unchanged, so a recent file is keyed by its text.
        is_recent = time.time() - status.st_ctime < _TIMESTAMP_RESOLUTION
        version = (status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
        index = _index_file(path, version, _read_text(path) if is_recent else None)
    except OSError as error:
        raise UsageError(
            f"Cannot read the instance {path}: {error.strerror}.\n"
            "Give the path of a job file, or a published name such as ta01."
        ) from None
    count = len(index.parsers)
    matches = set(range(count)) if selector is None else _find_problems(index, selector.strip().lower())
    if len(matches) == 1:
        return index.parsers[min(matches)]()
    hint = f"Select one by position, from {path}#1 to {path}#{count}, or by title, as {path}#TITLE."
    if selector is None:
        raise UsageError(f"{path} has {count} problems.\n{hint}")
    if matches:
        positions = format_value(sorted(match + 1 for match in matches))
        raise UsageError(f"{path}#{selector} is ambiguous: it matches the problems at {positions}.\n{hint}")
    raise UsageError(
        f"{path} has no problem {selector!r}. Its titles are {format_value([*index.by_title])}.\n{hint}"
    )


def _find_problems(index: _FileIndex, selector: str) -> set[int]:
    """Return the indices of the problems that `selector` may refer to."""
    matches = index.by_title.get(selector, set())
    if re.fullmatch(r"\d{1,9}", selector):
        is_position = 1 <= int(selector) <= len(index.parsers) and not (matches and selector[0] == "0")
        return matches | {int(selector) - 1} if is_position else matches
    return matches or index.by_word.get(selector, set())


def _read_text(path: Path) -> str:
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        text = file.read(MAX_BYTES + 1)
    if len(text) > MAX_BYTES:
        raise UsageError(f"{path} is larger than the limit of {MAX_BYTES // 2**20} MiB.\nSplit it.")
    if "\0" in text:
        raise UsageError(
            f"{path} is not UTF-8 text. It may be UTF-16 or a workbook.\nSave it as UTF-8 text or CSV."
        )
    return text


@lru_cache(maxsize=8)
def _index_file(path: Path, version: tuple[int, ...], text: str | None) -> _FileIndex:
    """Split a file into problems, once for each `version`, so that reading them all takes linear time."""
    text = _read_text(path) if text is None else text
    problems: list[tuple[list[str], Callable[[], Any]]]  # each one's titles and parser
    if table := tables.parse_csv(path, text):
        problems = [
            ([name], partial(tables.parse_jobs, rows))
            for name, rows in tables.group_by_instance(table).items()
        ]
    else:
        problems = [
            (block.titles, partial(text_formats.parse_jobs, block.lines))
            for block in text_formats.split_blocks(path, text)
        ]
    if not problems:
        raise UsageError(
            f"{path} has no line of numbers, and no header with the columns job, machine and duration.\n"
            "Begin with that header, or with the numbers of jobs and of machines."
        )
    index = _FileIndex([parse for _, parse in problems], defaultdict(set), defaultdict(set))
    for position, (titles, _) in enumerate(problems):
        for title in filter(None, (title.strip(_TITLE_DECORATION).lower() for title in titles)):
            index.by_title[_TITLE_PREFIX.sub("", title)].add(position)
            index.by_title[title].add(position)
            for word in re.findall(r"\w+(?:[.-]\w+)*", title):
                index.by_word[word].add(position)
    return index
