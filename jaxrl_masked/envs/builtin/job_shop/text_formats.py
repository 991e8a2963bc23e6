"""Parsing the two usual text formats of job shops, which both begin with the numbers of jobs and machines.

The standard one then has a line for each job, of `machine duration` pairs. Taillard's has a line of durations
for each job, and then a line of machines for each, optionally under the headings Times and Machines.
"""

import re
from pathlib import Path
from typing import NamedTuple

from jaxrl_masked.envs.builtin.job_shop.cells import NUMBER, make_ambiguity_error, parse_integer
from jaxrl_masked.errors import UsageError, format_value

_HEADINGS = {"times": "times", "durations": "times", "processing times": "times", "machines": "machines"}
_COMMENT = re.compile(r"#(?!N/A|[A-Z/0]+[!?])")  # and not a spreadsheet's error, such as #DIV/0!
_DELIMITER = re.compile(r"[\s,;\"]+")
_SPLIT_NUMBER = re.compile(r"\d+,\d+|\b\d{1,3}[^\S\t]\d{3}\b")  # with a decimal comma, or grouped thousands
_END_OF_JOB = [-1, -1]
_HEADER_HINT = "Begin with the numbers of jobs and of machines, or with a header: job,machine,duration."

Jobs = list[list[tuple[int, int]]]  # each job's operations in order, as (machine, duration)


class Line(NamedTuple):
    """A line of numbers."""

    path: Path
    number: int
    text: str  # without its comment
    heading: str | None  # the latest above it: times or machines

    @property
    def tokens(self) -> list[str]:
        return _split_tokens(self.text)

    @property
    def location(self) -> str:
        return f"{self.path}, line {self.number}"

    def make_error(self, problem: str, hint: str) -> UsageError:
        return UsageError(f"{self.location}: {problem}.\n{hint}")

    def parse_values(self) -> list[int]:
        if re.search(r"[,;] *[,;]", self.text):
            raise self.make_error("a cell is empty", "Fill it in, or delete it.")
        if _has_mixed_delimiters(self.text) and (number := _SPLIT_NUMBER.search(self.text)):
            raise make_ambiguity_error(number[0], self.location)
        location = self.location
        return [parse_integer(token, location) for token in self.tokens]


class Block(NamedTuple):
    """The text of one problem."""

    titles: list[str]  # the lines of text and the comments above it
    lines: list[Line]


def split_blocks(path: Path, text: str) -> list[Block]:
    """Split a file into its problems. Any text other than a comment or a heading ends a problem."""
    blocks: list[Block] = []
    lines: list[Line] = []  # of the current problem
    titles: list[str] = []
    heading = None
    for number, line in enumerate(text.split("\n"), 1):
        content, *comments = _COMMENT.split(line, maxsplit=1)
        tokens = _split_tokens(content)
        titles += comments
        if (name := " ".join(tokens).lower().rstrip(": ")) in _HEADINGS:
            heading = _HEADINGS[name]
        elif tokens and _is_data(tokens, is_first=not lines):
            if _is_next_header(lines, number, tokens):
                lines = []
                heading = None
            if not lines:
                blocks.append(Block(titles, lines))
            lines.append(Line(path, number, content.strip(",; \t"), heading))
            titles = []
        elif tokens:
            titles.append(content)
            if len(lines) > 1:  # directly below a header, text only names the columns
                lines = []
                heading = None
    return blocks


def parse_jobs(block_lines: list[Line]) -> Jobs:
    """Return the jobs of one problem, from its header and the lines below it."""
    header, *lines = block_lines
    has_headings = any(line.heading for line in lines)
    if lines and not has_headings and all(_is_flexible_job(line.tokens) for line in lines):
        raise header.make_error(
            "the problem is a flexible job shop, with alternative machines, which is not supported",
            "Assign one machine to each operation. If the lines are already pairs, end one with -1 -1.",
        )
    if len(header.tokens) == 3 and not has_headings:
        raise header.make_error(
            "the problem begins with three numbers, like a flexible job shop, which is not supported",
            _HEADER_HINT,
        )
    sizes = header.parse_values()
    if not 2 <= len(sizes) <= 6 or min(sizes[:2]) < 1:  # Taillard adds seeds and bounds
        raise header.make_error(
            f"the problem begins with {format_value(' '.join(header.tokens))}",
            _HEADER_HINT,
        )
    job_count, machine_count = sizes[:2]
    is_taillard = has_headings or (len(lines) > job_count and len(lines[0].parse_values()) == machine_count)
    if len(lines) != (expected := job_count * (1 + is_taillard)):
        raise block_lines[min(expected + 1, len(lines))].make_error(
            f"line {header.number} gives {job_count} jobs, which take {expected} lines, "
            f"but there are {len(lines)}",
            "Correct the number of jobs, or the lines.",
        )
    if is_taillard:
        duration_lines = lines[:job_count]
        machine_lines = lines[job_count:]
        if lines[0].heading == "machines":
            duration_lines, machine_lines = machine_lines, duration_lines
        jobs = _parse_taillard(machine_lines, duration_lines, machine_count)
    else:
        duration_lines = machine_lines = lines
        jobs = _parse_pairs(lines, machine_count)
    first = int(all(machine for job in jobs for machine, _ in job))  # without a machine 0, they count from 1
    for job, machine_line, duration_line in zip(jobs, machine_lines, duration_lines, strict=True):
        for machine, duration in job:
            if not first <= machine < first + machine_count:
                raise machine_line.make_error(
                    f"there is no machine {machine}: they run from {first} to {first + machine_count - 1}",
                    f"Correct it, or the number of machines on line {header.number}.",
                )
            if duration < 0:
                raise duration_line.make_error(f"a duration is {duration}", "Use 0 or more.")
    return jobs


def _split_tokens(text: str) -> list[str]:
    return [token for token in _DELIMITER.split(text) if token]


def _has_mixed_delimiters(text: str) -> bool:
    """Return whether a line has several delimiters, so that one of them may be part of a number.

    Delimiters that alternate between pairs, as in `0,3 1,2`, do not count.
    """
    text = text.strip('" ')
    delimiters = [delimiter.strip(" ") for delimiter in _DELIMITER.findall(text)]
    if len(set(delimiters)) < 2:
        return False
    are_pairs = len(delimiters) % 2 and len(set(delimiters[::2])) == len(set(delimiters[1::2])) == 1
    return not are_pairs or any(duration.startswith("0") for duration in _split_tokens(text)[1::2])


def _is_next_header(lines: list[Line], number: int, tokens: list[str]) -> bool:
    """Return whether line `number` begins a problem, after a gap and the complete one in `lines`."""
    if len(lines) < 2 or len(tokens) != 2 or len(lines[-1].tokens) == 2 or lines[-1].number == number - 1:
        return False
    return len(lines) > lines[0].parse_values()[0]


def _is_data(tokens: list[str], *, is_first: bool) -> bool:
    """Return whether a line is meant to be numbers, apart from typos. A title may also begin with one."""
    are_numbers = [bool(NUMBER.fullmatch(token)) for token in tokens]
    fraction = sum(are_numbers) / len(are_numbers)
    return are_numbers[0] and fraction >= 0.5 if is_first else are_numbers[0] or fraction > 0.5


def _is_flexible_job(tokens: list[str]) -> bool:
    """Return whether a line is a job in the format of Brandimarte 1993.

    That is the operation count and then, for each operation, a count of alternatives and as many pairs.
    """
    if not all(token.isdecimal() and len(token) < 10 for token in tokens):
        return False
    index = 1
    for _ in range(int(tokens[0])):
        if index >= len(tokens) or not int(tokens[index]):
            return False
        index += 1 + 2 * int(tokens[index])
    return 1 < index == len(tokens)


def _parse_taillard(machine_lines: list[Line], duration_lines: list[Line], machine_count: int) -> Jobs:
    """Return the jobs of the two tables in Taillard's format."""

    def parse_row(line: Line) -> list[int]:
        if len(values := line.parse_values()) != machine_count:
            hint = f"Give one for each of the {machine_count} machines."
            raise line.make_error(f"it has {len(values)} numbers", hint)
        return values

    jobs = []
    for machine_line, duration_line in zip(machine_lines, duration_lines, strict=True):
        machines = parse_row(machine_line)
        if len(set(machines)) < machine_count:
            hint = "In Taillard's format a job visits each machine once. Otherwise use the standard format."
            raise machine_line.make_error("a machine appears twice", hint)
        jobs.append(list(zip(machines, parse_row(duration_line), strict=True)))
    return jobs


def _parse_pairs(lines: list[Line], machine_count: int) -> Jobs:
    """Return the jobs of `lines` in the standard format."""
    jobs = []
    unterminated = []
    for line in lines:
        values = line.parse_values()
        if values[-2:] == _END_OF_JOB:
            values = values[:-2]
        elif len(values) != 2 * machine_count:
            unterminated.append(line)
        if len(values) % 2 or not values:
            hint = "Give a machine and a duration for each operation."
            raise line.make_error(f"it has {len(values)} numbers", hint)
        jobs.append(list(zip(values[::2], values[1::2], strict=True)))
    # Jobs may differ in length, but a few outliers are more likely truncated or wrapped lines.
    if unterminated and sum(len(job) != machine_count for job in jobs) <= len(jobs) / 2:
        raise unterminated[0].make_error(
            f"this job has {len(unterminated[0].tokens) // 2} operations, and others have {machine_count}",
            "Correct it or, if that is intended, end the line with -1 -1.",
        )
    return jobs
