"""Values as people type them, which YAML alone would read as something else."""

from pathlib import Path

import pytest

import jaxrl_masked as jm
from jaxrl_masked.config.number_literals import resolve_literals
from jaxrl_masked.config.other_names import OTHER_NAMES
from jaxrl_masked.config.reading import parse_overrides, resolve
from jaxrl_masked.config.schema import KEYS
from jaxrl_masked.config.writing import to_yaml
from jaxrl_masked.sweeps.plan import SweepPlan


def read(text, *words):
    Path("c.yaml").write_text(text)
    return resolve("c.yaml", parse_overrides(words))


@pytest.mark.parametrize(
    "text, message",
    [
        ("network:\n  memory:\n", "network.memory has no value"),
        ("checkpoint:\n  seconds:  # later\n", r"checkpoint.seconds has no value.\n.*60"),
        ("env:\n", "env has no value"),
        ("worker_timeout:\n", "has no value"),
        ("eval: {every: }\n", "has no value"),
        ("total_steps: 750.000\n", "ambiguous: 750_000"),
        ("num_envs: 1.000\n", "ambiguous"),
        ("record: false\n", "must be off, or a path"),
        ("network: {head_sizes: [1,024]}\n", "not 1,024"),
        ("env_kwargs:\r\n  city: Zoë\r\n  label: Line #2\r\n", "line 3: in `Line #2`"),
        ("eval:\n\xa0\xa0env: CartPole-v1\n", "line 2 .* no-break space"),
        ("network:\n\tmemory: gru\n", "Indent with spaces"),
    ],
)
def test_what_is_in_doubt_is_refused(text, message):
    with pytest.raises(jm.UsageError, match=message):
        read(text)


@pytest.mark.parametrize("word", ["checkpoint.seconds=", "total_steps=750.000", "network.head_sizes=1,024"])
def test_on_the_command_line_too(word):
    with pytest.raises(jm.UsageError, match=word.partition("=")[0]):
        read("seed: 1", word)


def test_in_a_sweep_too():
    Path("c.yaml").write_text("sweep:\n  grid:\n    network.memory:\n    - gru\n    -\n")
    with pytest.raises(jm.UsageError, match=r"network.memory has no value"):
        SweepPlan("c.yaml", {})


@pytest.mark.parametrize(
    "text, keys",
    [
        ("out:\nnetwork:\nignore:\nenv_kwargs:\n  size:\n", {"env_kwargs.size": None}),
        (
            "network: {memory: null}\ncheckpoint: {seconds: none}",
            {"network.memory": "none", "checkpoint.seconds": None},
        ),
        ("ppo: {gamma: 0.990, clip: 1.500}\nseed: 007", {"ppo.gamma": 0.99, "ppo.clip": 1.5, "seed": 7}),
        (
            "seed:\t3\t# why\n\t# more\nagent: c51 \t\nout: 'a\t#b'\t\n",
            {"seed": 3, "agent": "c51", "out": "a\t#b"},
        ),
        ("env_kwargs: {out: 1_0, n: 1.000}", {"env_kwargs": {"out": "1_0", "n": 1.0}}),
        *((f"out: {name}", {"out": name}) for name in ("2024_01", "2024-01-05", "1e3", "1.10", "007")),
    ],
)
def test_what_is_plain_is_taken_as_meant(text, keys):
    assert read(text) == resolve(keys)


def make_env(name: str | None = None, label="a", rate: float | str = 0.0, scale="auto", count=1, **kwargs):
    """Declare two string parameters, and others that accept numbers."""


def read_env_kwargs(text, *words):
    """Return the plain env_kwargs of a config, after checking that saving it does not change them."""
    config = read(text, *words)
    kwargs = resolve_literals(config.env_kwargs, make_env)
    assert repr(resolve_literals(read(to_yaml(config)).env_kwargs, make_env)) == repr(kwargs)
    return kwargs


@pytest.mark.parametrize(
    "text, expected",
    [
        *((text, text) for text in ("007", "010", "08", "-01", "01.5", "2024_01", "2024-01-05", "=")),
        ("0.10", 0.1),
        ("1.10", 1.1),
        ("1e6", 1e6),
        ("-.5", -0.5),
        ("0.000_1", 1e-4),
        ("1_000_000", 1_000_000),
        ("0", 0),
        ("[010, 1.50]", ["010", 1.5]),
        ("{1.10: 1, 1.1: 2, 010: 3}", {"1.10": 1, 1.1: 2, "010": 3}),
    ],
)
def test_env_kwargs_distinguish_names_from_numbers(text, expected):
    for name in ("rate", "scale", "other"):
        assert repr(read_env_kwargs(f"env_kwargs:\n  {name}: {text}")[name]) == repr(expected)
    assert repr(read_env_kwargs("seed: 1", f"env_kwargs.rate={text}")["rate"]) == repr(expected)


@pytest.mark.parametrize("text", ["1.10", "12e3", "+44", "1_000", "0x1F"])
def test_string_parameter_receives_source_text(text):
    kwargs = read_env_kwargs(f"env_kwargs: {{name: {text}}}", f"env_kwargs.label={text}")
    assert kwargs == {"name": text, "label": text}


@pytest.mark.parametrize(
    "text", ["Line #2", "#2", "a: b", "- a", "*.csv", "&a b", "!x", ">5", "---", "'s-Hertog"]
)
def test_command_line_scalar_has_no_yaml_syntax(text):
    assert read_env_kwargs("seed: 1", f"env_kwargs.other={text}") == {"other": text}


def test_thousands_separator_is_rejected_for_integer_parameter():
    assert read_env_kwargs("env_kwargs: {rate: 2.000}") == {"rate": 2.0}
    with pytest.raises(jm.UsageError, match="Write 2_000 or 2"):
        read_env_kwargs("env_kwargs: {count: 2.000}")


def test_names_in_config_keys_keep_source_text():
    config = read("info_keys: [010, 1.10, 7]\nself_play: {roles: {010: [007], 2024_01: [1]}}")
    assert config.info_keys == ("010", "1.10", "7")
    assert read("seed: 1", "info_keys=time,cost(eur)").info_keys == ("time", "cost(eur)")
    assert config.self_play.roles == {"010": ("007",), "2024_01": (1,)}


def test_env_kwargs_nest_and_merge():
    text = "env_kwargs: {config: {size: 4, deck: {suits: 2}}}"
    assert read(text, "env_kwargs.config.deck.Ranks=9").env_kwargs == {
        "config": {"size": 4, "deck": {"suits": 2, "Ranks": 9}}
    }
    assert read("env_kwargs.config.size: 4", "env_kwargs.config={a: 1}").env_kwargs == {"config": {"a": 1}}
    mine = {"size": 4}
    assert resolve({"env_kwargs.config": mine}, {"env_kwargs.config.size": 5}).env_kwargs == {
        "config": {"size": 5}
    }
    assert mine == {"size": 4}
    with pytest.raises(jm.UsageError, match=r"env_kwargs.config.size is 4, which has no keys"):
        read(text, "env_kwargs.config.size.x=1")


@pytest.mark.parametrize(
    "key, ours",
    [
        ("learning_rate", "ppo.lr, c51.lr or bc.lr"),
        ("c51.learning_rate", "c51.lr"),
        ("n_steps", "ppo.rollout_length"),
        ("ppo.ent_coef", "ppo.entropy"),
        ("model.use_lstm", "network.memory"),
    ],
)
def test_another_librarys_name_gets_ours(key, ours):
    with pytest.raises(jm.UsageError, match=f"Here that is {ours}.$"):
        resolve({key: 1})


def test_every_key_that_is_offered_exists():
    assert {ours.split()[0] for keys in OTHER_NAMES.values() for ours in keys} <= KEYS.keys()
