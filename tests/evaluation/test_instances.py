from pathlib import Path

import pytest

import jaxrl_masked as jm
from jaxrl_masked.config.yaml_text import MAX_BYTES
from jaxrl_masked.evaluation.instances import read_instances


def read_text(text):
    Path("instances.yaml").write_text(text)
    return read_instances("instances.yaml", ("cost",))


def test_names_stay_as_typed():
    names = ["010", "10", "1.10", "1.1", "2024_01", "1e3"]
    instances = read_text("".join(f"- {{name: {name}, best: 5}}\n" for name in names))
    assert [instance.name for instance in instances] == names


@pytest.mark.parametrize("best", ["2.000", "-1.231", "'2.000'", "{cost: 2.000}"])
def test_best_with_possible_thousands_separator_is_rejected(best):
    with pytest.raises(jm.UsageError, match=r"Instance b of .* is ambiguous"):
        read_text(f"- {{name: a, best: 55}}\n- {{name: b, best: {best}}}")


def test_unambiguous_decimal_best_is_accepted():
    assert [instance.best for instance in read_text("- best: 3.842\n- best: 4.1")] == [3.842, 4.1]
    assert read_instances([{"best": 3.842}], ())[0].best == 3.842


def test_file_may_be_larger_than_a_config():
    (instance,) = read_text(f"- name: {'a' * MAX_BYTES}")
    assert len(instance.name) == MAX_BYTES
