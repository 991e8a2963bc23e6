"""Runs a page's examples as its reader would: `python -m scripts.examples PAGE FOLDER`.

A block with a `title` is written as that file. Blocks marked `sh` run in a shell, and those marked `python`
run as one program. All others, such as `bash` and `py`, are only shown.
"""

import argparse
import contextlib
import os
import re
import subprocess
import sys
import types
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[1]
# The pattern of each setting that makes an example long, and what a brief run has in its place.
BRIEF = {
    r"(total_steps(?:=|: ))\d[\d_.e]*": r"\g<1>4096",
    r"(resume=true total_steps=)4096": r"\g<1>8192",
    r"(episodes[= ])\d[\d_]*": r"\g<1>20",
    r"(train agent=bc)": r"\1 bc.epochs=1",
}


class Block(NamedTuple):
    language: str
    title: str
    text: str


def blocks(page: Path) -> list[Block]:
    """The blocks of a page that are written or run."""
    text = page.read_text("utf-8")
    found = re.findall(r'^```(\w+)(?: title="(\S+)")?\n(.*?)^```$', text, re.S | re.M)
    if text.count("```") != 2 * len(found):
        raise ValueError(f"{page} has a block that is indented, or has no language, or more than a title.")
    return [x for x in map(Block._make, found) if x.title or x.language in ("sh", "python")]


def run(page: Path, *, brief: bool) -> None:
    """Run them in the current folder. If `brief`, they train for too few steps to learn."""
    program = sys.modules["example"] = types.ModuleType("example")
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    env = os.environ | {"PATH": path, "PYTHONPATH": str(ROOT)}
    for language, title, text in blocks(page):
        for pattern, shorter in BRIEF.items() if brief else ():
            text = re.sub(pattern, shorter, text)
        if title:
            Path(title).write_text(text, "utf-8")
        elif language == "sh":
            subprocess.run(["bash", "-exc", text], check=True, env=env, stdin=subprocess.DEVNULL)
        else:
            exec(compile(text, page, "exec"), vars(program))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("page", type=Path)
    parser.add_argument("folder", type=Path, help="a new one, for the files, runs and pictures")
    arguments = parser.parse_args()
    page = arguments.page.resolve()
    arguments.folder.mkdir(parents=True)
    with contextlib.chdir(arguments.folder):
        run(page, brief=False)
