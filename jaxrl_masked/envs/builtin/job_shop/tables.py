"""Parsing a job shop from a table with one row per operation: a CSV file or a DataFrame."""

import csv
import io
import re
import unicodedata
import warnings
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from jaxrl_masked.envs.builtin.job_shop.cells import NUMBER, is_missing, parse_integer
from jaxrl_masked.errors import UsageError, format_value

_REQUIRED_FIELDS = ("job", "machine", "duration")
_ID = "(id|no|nr|num|number|index|idx)?"
_UNIT = "(ms|s|secs?|seconds|mins?|minutes|h|hours|days)?"
# Each field's column names, in lower case, without punctuation or parenthesized units.
_COLUMN_PATTERNS = {
    "job": f"jobs?(name|{_ID})",
    "machine": f"(machine|resource|workcenter|workcentre)s?(name|{_ID})",
    "duration": f"(duration|(proc|process|processing|run)?time)s?(in)?{_UNIT}|seconds|minutes|hours",
    "operation": f"(op|operation|step|task)?(seq|sequence|pos|position|order)?{_ID}",
    "instance": f"(instance|problem)(name|{_ID})",
}
_TOTAL = re.compile(r"((grand )?total|sum):?", re.IGNORECASE)  # labels a spreadsheet's last row
_DELIMITERS = ",;\t| "
_MAX_TITLE_LINES = 100  # above the header
_INDEX_COLUMN = re.compile(rf"{_ID}|unnamed\d*")  # numbers all rows, as pandas does

Jobs = dict[Any, list[tuple[Any, int]]]  # each job's operations in order, as (machine, duration)


class Row(NamedTuple):
    """One operation."""

    location: str  # for error messages
    cells: dict[str, str]  # by field


def parse_csv(path: Path, text: str) -> list[Row] | None:
    """Return the rows of a CSV file, or None if it has no header with the required columns."""
    lines = text.split("\n", _MAX_TITLE_LINES)
    for header_index, line in enumerate(lines[:_MAX_TITLE_LINES]):
        if re.match(r"\s*#\s*\w", line):  # a comment, and not a column named #
            continue
        if len(words := re.findall(r"[^\s,;\"]+", line)) > 1 and all(map(NUMBER.fullmatch, words)):
            break
        for delimiter in _DELIMITERS:
            fields = [_find_field(name) for name in line.strip().split(delimiter)]
            is_prose = delimiter == " " and not all(_find_field(name) for name in line.split())
            if set(_REQUIRED_FIELDS) <= set(fields) and not is_prose:
                return _read_csv_rows(path, "\n".join(lines[header_index:]), header_index, delimiter)
    return None


def parse_data_frame(frame: Any) -> Jobs:
    """Return the jobs of a pandas DataFrame. Named levels of its index count as columns."""
    if any(name is not None and name not in frame.columns for name in frame.index.names):
        frame = frame.reset_index()
    values = frame.astype(object).where(frame.notna(), "").to_numpy().tolist()
    records = [(f"instance, row {index}", list(map(_format_cell, row))) for index, row in enumerate(values)]
    problems = group_by_instance(_make_rows("instance", list(map(str, frame.columns)), records))
    if len(problems) > 1:
        raise UsageError(f"instance has the problems {format_value([*problems])}.\nSelect the rows of one.")
    return parse_jobs(*problems.values())


def group_by_instance(rows: list[Row]) -> dict[str, list[Row]]:
    """Return the rows of each problem, by its name in the `instance` column, if there is one."""
    problems = defaultdict(list)
    for row in rows:
        problems[_get_name(row, "instance") if "instance" in row.cells else ""].append(row)
    return problems


def parse_jobs(rows: list[Row]) -> Jobs:
    """Return the jobs of one problem, in order of first appearance."""
    job_names = _parse_names(rows, "job")
    machine_names = _parse_names(rows, "machine")
    jobs: dict[Any, dict[int, tuple[Any, int]]] = defaultdict(dict)
    for row, job, machine in zip(rows, job_names, machine_names, strict=True):
        location = f"{row.location}, job {job}"
        duration = parse_integer(row.cells["duration"], f"{location}, duration")
        if duration < 0:
            raise UsageError(f"{location}: the duration is {duration}.\nUse 0 or more.")
        index = len(jobs[job])
        if "operation" in row.cells:
            digits = re.sub(r"^[^\W\d_]+[\s_-]*(?=\d)", "", row.cells["operation"])  # as in Op 10
            index = parse_integer(digits, f"{location}, operation")
        if index in jobs[job]:
            raise UsageError(
                f"{location}: operation {index} appears twice.\n"
                "Give each operation one row. Flexible job shops are not supported."
            )
        jobs[job][index] = (machine, duration)
    return {job: [operations[index] for index in sorted(operations)] for job, operations in jobs.items()}


def _read_csv_rows(path: Path, text: str, line_offset: int, delimiter: str) -> list[Row]:
    """Return the rows of `text`, which begins with the header, after `line_offset` lines of the file."""
    reader = csv.reader(
        io.StringIO(text.lstrip(" ")), delimiter=delimiter, skipinitialspace=True, strict=True
    )
    try:
        (_, header), *records = [(f"{path}, line {line_offset + reader.line_num}", cells) for cells in reader]
    except csv.Error as error:
        raise UsageError(
            f"{path}, line {line_offset + reader.line_num}: {error}.\nClose every quote."
        ) from None
    return _make_rows(str(path), header, records)


def _make_rows(source: str, header: list[str], records: Iterable[tuple[str, list[str]]]) -> list[Row]:
    """Return a row for each (location, cells) in `records`, except blanks, comments, headers and a total."""
    header = [name.strip() for name in header]
    table = []
    for location, raw_cells in records:
        cells = [cell.strip() for cell in raw_cells]
        if not any(cells) or cells == header or re.match(r"#+(\s|$)", cells[0]):
            continue
        if cells[0].startswith("#") and not any(cells[1:]):
            continue
        if any(cells[len(header) :]):
            raise UsageError(
                f"{location}: the row has {len(cells)} cells, but the header has {len(header)}.\n"
                "Write numbers as digits only, and quote any name that contains the delimiter."
            )
        table.append((location, cells + [""] * (len(header) - len(cells))))
    if not table:
        raise UsageError(f"{source} has a header but no rows.\nAdd one row for each operation.")
    hashed = [location for location, cells in table if cells[0].startswith("#") and not is_missing(cells[0])]
    if 0 < len(hashed) < len(table):
        raise UsageError(
            f"{hashed[0]}: the leading # is ambiguous: it may begin a comment or a name.\n"
            "Put a space after the # of a comment, or rename the value."
        )
    columns = _find_columns(source, header, [cells for _, cells in table])
    _, last_row = table[-1]
    if len(table) > 1 and not last_row[columns["machine"]] and any(map(_TOTAL.fullmatch, last_row)):
        table.pop()
    return [Row(location, {field: cells[i] for field, i in columns.items()}) for location, cells in table]


def _find_columns(source: str, header: list[str], table: Sequence[list[str]]) -> dict[str, int]:
    """Return each field's column index, and warn about any other column with content."""
    columns: dict[str, int] = {}
    unused = []
    for index, name in enumerate(header):
        field = _find_field(name)
        values = [cells[index] for cells in table]
        if field == "operation" and not any(re.search(r"\d", value) for value in values):
            field = None  # descriptions, such as "cut", have no order
        if field in columns:
            raise UsageError(
                f"{source}: the columns {header[columns[field]]!r} and {name!r} could both be the {field}.\n"
                "Rename or delete one."
            )
        if field:
            columns[field] = index
        elif any(values) and not _INDEX_COLUMN.fullmatch(_normalize_column_name(name)):
            unused.append(name)
    if missing := [field for field in _REQUIRED_FIELDS if field not in columns]:
        raise UsageError(
            f"{source} has the columns {format_value(header)}, and none for the {missing[0]}.\n"
            "Name them job, machine, duration and, optionally, operation."
        )
    if unused:
        order = (
            "in row order" if "operation" not in columns else f"ordered by {header[columns['operation']]!r}"
        )
        warnings.warn(
            f"{source}: the columns {unused} do not affect the schedule. A job's operations are {order}.",
            stacklevel=1,
        )
    return columns


def _normalize_column_name(name: str) -> str:
    return re.sub(r"\(.*\)|\[.*\]|[\W_]", "", name.lower())


def _find_field(column_name: str) -> str | None:
    """Return the field that a column of that name holds, if any."""
    name = _normalize_column_name(column_name)
    if _INDEX_COLUMN.fullmatch(name):
        return None
    return next((field for field, pattern in _COLUMN_PATTERNS.items() if re.fullmatch(pattern, name)), None)


def _get_name(row: Row, field: str) -> str:
    """Return the validated name in a row's `field`."""
    name = unicodedata.normalize("NFC", row.cells[field])
    if is_missing(name):
        owner = f"job {row.cells['job']}" if field == "machine" else "the row"
        raise UsageError(
            f"{row.location}: {owner} has no {field}: the cell is {name!r}.\nFill it in, or delete the row."
        )
    if "\ufffd" in name:  # different names could have been decoded to the same text
        raise UsageError(f"{row.location}: the {field} {name!r} is not UTF-8.\nSave the file as CSV UTF-8.")
    return name


def _parse_names(rows: list[Row], field: str) -> list[Any]:
    """Return each row's `field` as typed: as integers if that loses nothing, and otherwise as strings."""
    names = [_get_name(row, field) for row in rows]
    spellings: dict[str, str] = {}
    for row, name in zip(rows, names, strict=True):
        # Two spellings of one machine would let its operations overlap.
        key = re.sub(r"\.0*$", "", " ".join(unicodedata.normalize("NFKC", name).casefold().split()))
        if (first := spellings.setdefault(key, name)) != name:
            raise UsageError(
                f"{row.location}: the {field} {name!r} may be another spelling of {first!r}.\n"
                "Use one spelling, or two distinct names."
            )
    return (
        list(map(int, names)) if all(re.fullmatch(r"0|[1-9][0-9]{0,17}", name) for name in names) else names
    )


def _format_cell(value: Any) -> str:
    """Return a DataFrame's value as CSV text. pandas stores integers as floats in a column with a gap."""
    return str(int(value)) if isinstance(value, float) and value.is_integer() else str(value)
