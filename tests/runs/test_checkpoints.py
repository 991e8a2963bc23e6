import json
import shutil
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pytest

from jaxrl_masked.runs import checkpoints

DATA = Path(__file__).parents[1] / "data"


@pytest.mark.parametrize("directory", ["checkpoints", "gs/bucket", "s3/bucket", "az/bucket", "gs:/bucket"])
def test_arrays_round_trip_in_a_local_directory(directory):
    arrays = {
        "scalar": np.float32(1.5),
        "empty": np.zeros((3, 0), np.int8),
        "flags": np.array([[True, False], [False, False]]).T,
        "complex": np.array([1 + 2j], np.complex64),
        "bfloat16": np.arange(3).astype(jnp.bfloat16),
    }
    checkpoints.write(Path(directory), {"env_steps": 7, "arrays": arrays}, keep=1)
    actual = checkpoints.read(Path(directory, "7"))["arrays"]
    for name, expected in arrays.items():
        np.testing.assert_array_equal(actual[name], expected, strict=True)


def test_write_keeps_the_latest_checkpoints():
    for steps in (9, 10, 100):
        checkpoints.write(Path("checkpoints"), {"env_steps": steps}, keep=2)
    assert sorted(path.name for path in Path("checkpoints").iterdir()) == ["10", "100"]


@pytest.mark.parametrize("directory", ["gs/bucket", "run #1 100%"])
def test_version_3_is_read_from_any_directory(directory):
    source = DATA / "self_play_v3/checkpoints/44"
    assert json.loads((source / "checkpoint.json").read_text())["version"] == 3
    expected = checkpoints.read(source)["trainer"]["agent"]
    actual = checkpoints.read(Path(shutil.copytree(source, directory)))["trainer"]["agent"]
    np.testing.assert_equal(actual, expected)
