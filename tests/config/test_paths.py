import shutil
from pathlib import Path

import pytest

import jaxrl_masked as jm
from jaxrl_masked.cli.main import main
from jaxrl_masked.config.reading import resolve
from jaxrl_masked.config.writing import to_yaml
from tests.helpers import TINY

CODE = "from tests.helpers import Counter\ndef make(): return Counter(length={})"


@pytest.fixture
def project():
    Path("project/runs/a").mkdir(parents=True)
    Path("project/demos").mkdir()
    Path("project/game.py").write_text(CODE.format(3))
    return Path("project").resolve()


def test_a_saved_config_finds_the_files_that_moved_with_it(project):
    Path("outside").mkdir()
    keys = {"env": "project/game.py:make", "imitation.data": "project/demos", "init_from": "outside"}
    (project / "runs/a/config.yaml").write_text(to_yaml(resolve(keys), project / "runs/a"))
    copy = shutil.copytree(project, Path("deeper/copy").resolve())
    config = resolve(copy / "runs/a/config.yaml")
    assert (config.env, config.imitation.data) == (f"{copy}/game.py:make", f"{copy}/demos")
    assert config.init_from == str(Path("outside").resolve())
    for alone in (
        shutil.move(copy / "runs/a", "archive") + "/config.yaml",
        shutil.copy("archive/config.yaml", "my.yaml"),
    ):
        assert resolve(alone).env == f"{project}/game.py:make"


@pytest.mark.slow
def test_a_copied_project_evaluates_and_resumes_on_its_own_file(project, capsys):
    jm.fit(TINY, env="project/game.py:make", out=project / "runs/a", quiet=True)
    copy = shutil.copytree(project, Path("copy").resolve())
    (copy / "game.py").write_text(CODE.format(4))
    assert main(["evaluate", "project/runs/a"]) == 0
    assert main(["evaluate", "copy/runs/a"]) == 2
    assert f"{copy}/game.py" in capsys.readouterr().err
    assert main(["trust", "copy/runs/a"]) == 0
    assert main(["evaluate", "copy/runs/a"]) == 0
    assert "return 10 " in capsys.readouterr().out
    run = jm.fit(out="copy/runs/a", resume=True, total_steps=300)
    assert run.summary["eval_return_mean"] == 10 and f"file   {copy}/game.py" in capsys.readouterr().out
