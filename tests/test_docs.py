import re
import subprocess
import sys

import pytest

import jaxrl_masked as jm
from jaxrl_masked.config.schema import Config
from jaxrl_masked.config.section import settings
from jaxrl_masked.config.sweep import SweepConfig
from jaxrl_masked.config.yaml_text import parse_yaml
from jaxrl_masked.sweeps.plan import SweepPlan
from scripts import config_reference, examples
from tests.helpers import ROOT

OUTSIDE_THE_SITE = sorted(ROOT.glob("*.md"))
PAGES = [*OUTSIDE_THE_SITE, *sorted((ROOT / "docs").rglob("*.md"))]
REFERENCE = config_reference.DOCS
MODULES = (jm, jm.pure, jm.job_shop)
PUBLIC = {f"{home.__name__}.{x}": getattr(home, x) for home in MODULES for x in home.__all__}


def name(page):
    return str(page.relative_to(ROOT))


@pytest.mark.slow
@pytest.mark.parametrize("page", [x for x in PAGES if examples.blocks(x)], ids=name)
def test_the_examples_of_a_page_run_in_order(page):
    examples.run(page, brief=True)


def test_a_page_writes_its_files_and_stops_at_a_command_that_fails(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        '```yaml title="a.yaml"\ntotal_steps: 1e6\n```\n```bash\ntouch shown\n```\n'
        "```python\nx = 'b'\n```\n```python\nopen(x, 'w').close()\n```\n```sh\nfalse\ntouch late\n```\n"
    )
    with pytest.raises(subprocess.CalledProcessError):
        examples.run(page, brief=True)
    assert {x.name for x in tmp_path.iterdir()} == {"page.md", "a.yaml", "b"}
    assert (tmp_path / "a.yaml").read_text() == "total_steps: 4096\n"


@pytest.mark.parametrize("fence", ["```", '```python hl_lines="1"', "  ```python"])
def test_no_block_is_passed_over_in_silence(fence, tmp_path):
    (page := tmp_path / "page.md").write_text(f"{fence}\nx = 1\n```\n")
    with pytest.raises(ValueError, match="has a block"):
        examples.blocks(page)


def test_links_outside_the_site_lead_somewhere():
    """Within it, `zensical build --strict` checks them."""
    text = "".join(page.read_text("utf-8") for page in OUTSIDE_THE_SITE)
    links = re.findall(r"\]\(([^)#:]+)(?:#([\w-]+))?\)", text)
    assert links
    for target, anchor in links:
        assert (ROOT / target).exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", (ROOT / target).read_text("utf-8"), re.M)
            assert anchor in ["-".join(re.findall(r"\w+", x.lower())) for x in headings]


def test_every_dotted_key_that_a_page_names_exists():
    keys = {key for config in (Config(), SweepConfig()) for key, *_ in settings(config)}
    sections = "|".join({key.partition(".")[0] for key in keys if "." in key})
    text = "".join(page.read_text("utf-8") for page in PAGES)
    named = set(re.findall(rf"[ `\"]((?:{sections})\.\w+)", text))
    assert {x for x in named - keys if not x.endswith((".md", ".json", ".yaml"))} == set()


@pytest.mark.parametrize("page", config_reference.PAGES, ids=name)
def test_the_tables_of_keys_are_current(page):
    """In another process, since this one has the toys among its agents and cells."""
    code = "import sys; from scripts.config_reference import DOCS, page; print(end=page(DOCS / sys.argv[1]))"
    command = [sys.executable, "-X", "utf8", "-c", code, page.name]
    assert page.read_text("utf-8") == subprocess.check_output(command, cwd=ROOT, encoding="utf-8")


def test_the_api_pages_have_every_public_name():
    text = "".join(page.read_text("utf-8") for page in REFERENCE.glob("api*.md"))
    assert set(re.findall(r"^::: (.*)", text, re.M)) == PUBLIC.keys() - {x.__name__ for x in MODULES}


def test_public_classes_describe_one_attribute_to_a_line():
    """The site would show the second of two names as the type of the first."""
    classes = [x for x in PUBLIC.values() if isinstance(x, type)]
    assert [x for x in classes if re.search(r"^ +\w+(, \w+)+:", x.__doc__, re.M)] == []


def test_the_example_search_is_sound():
    (block,) = re.findall(r"```yaml\n(.*?)```", (REFERENCE / "sweeps.md").read_text("utf-8"), re.DOTALL)
    assert len(SweepPlan(parse_yaml(block.encode(), "the page"), {}).axes) == 3
