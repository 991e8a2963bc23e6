"""Rewrites the docs' tables of keys from the schema: `python -m scripts.config_reference`."""

from pathlib import Path

from jaxrl_masked.config.parsers import as_typed
from jaxrl_masked.config.schema import Config
from jaxrl_masked.config.section import settings
from jaxrl_masked.config.sweep import SweepConfig

DOCS = Path(__file__).parents[1] / "docs" / "reference"
PAGES = {DOCS / "config.md": Config(), DOCS / "sweeps.md": SweepConfig()}
MARK = "<!-- keys -->\n"


def page(path: Path) -> str:
    rows = [
        f"| `{key}` | `{as_typed(value)}` | {about['meaning']} |\n"
        for key, value, about in settings(PAGES[path])
    ]
    before = path.read_text(encoding="utf-8").partition(MARK)[0]
    return "".join([before, MARK, "| key | default | meaning |\n|---|---|---|\n", *rows])


if __name__ == "__main__":
    for path in PAGES:
        path.write_text(page(path), encoding="utf-8")
