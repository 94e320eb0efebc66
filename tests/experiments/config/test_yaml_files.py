"""Yaml and Python text to plain data."""

from collections import OrderedDict
from pathlib import Path

import pytest
import torch
import yaml

from sb3_pg_extras.experiments.config.literals import parse_pairs, parse_python, parse_scalar
from sb3_pg_extras.experiments.config.yaml_files import dump_yaml, read_yaml


def read(content):
    Path("c.yml").write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_yaml(Path("c.yml"))


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("1e-3", 0.001),
        ("2E-2", 0.02),
        ("-.5", -0.5),
        ("1e5", 100_000),
        ("100_000", 100_000),
        ("!!float 1e5", 100_000),
        ("2.048e3", 2048),
        ("10.0", 10.0),
        ("010", 10),
        (".inf", float("inf")),
        ("1:30", "1:30"),
        ("'1e5'", "1e5"),
    ],
)
def test_numbers_are_read_as_people_mean_them(text, value):
    result = read(f"x: {text}")["x"]
    assert (result, type(result)) == (value, type(value))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_windows_files(encoding):
    assert read("# Größe\r\nA-v0:\r\n  name: é\r\n".encode(encoding)) == {"A-v0": {"name": "é"}}


def test_an_entry_may_replace_what_it_merges():
    assert read("a: &a {x: 1, y: 2}\nb:\n  <<: *a\n  x: 3")["b"] == {"x": 3, "y": 2}


def bomb(template):
    lines = [f"k{i}: &k{i} " + template.format(", ".join([f"*k{i - 1}"] * 9)) for i in range(1, 30)]
    return "\n".join(["k0: &k0 {x: 1}", *lines])


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        pytest.param("# Größe\na: 1".encode("cp1252"), "encoding.*save the file as UTF-8", id="cp1252"),
        pytest.param("a: 1".encode("utf-16-le"), "encoding", id="no byte-order mark"),
        pytest.param(
            "A-v0:\n  gamma: 1\n  gamma: 2", "entry 'A-v0': 'gamma' is given twice, on lines 2 and 3", id="key"
        ),
        pytest.param("A-v0: {}\nA-v0: {}", "'A-v0' is given twice", id="entry"),
        pytest.param("a:\n\tb: 1", "line 2.*tab", id="tab"),
        pytest.param("a: [1\nb: 2", "line 2", id="bracket"),
        pytest.param("a: !!python/object/apply:os.mkdir [ran]", "os.mkdir", id="tag"),
        pytest.param("# nothing", "no entries", id="empty"),
        pytest.param("a: 1\n" + "#" * 1_000_000, "larger than 1 MB", id="size"),
        pytest.param(bomb("[{}]"), "aliases expand", id="aliases"),
        pytest.param(bomb("{{<<: [{}]}}"), "aliases expand", id="merges"),
        pytest.param("a: &a [*a]", "without bound", id="cycle"),
        pytest.param("a: " + "[" * 5000, "without bound", id="depth"),
    ],
)
def test_bad_files_are_refused_by_name_and_cause(content, cause):
    with pytest.raises(ValueError, match=rf"^c\.yml.*{cause}"):
        read(content)
    assert not Path("ran").exists()


def test_the_zoos_tags_become_plain_data():
    content = yaml.dump(OrderedDict(shape=(2, 3), policy_kwargs={"activation_fn": torch.nn.ReLU}))
    assert read(content) == {"shape": (2, 3), "policy_kwargs": {"activation_fn": "torch.nn.modules.activation.ReLU"}}


def test_both_tools_read_back_what_we_write():
    data = {"text": "1e5", "name": "é: #", "shape": (2, 3), "small": 1e-8, "whole": 1000.0, "none": None}
    assert repr(read(dump_yaml(data))) == repr(yaml.unsafe_load(dump_yaml(data))) == repr(dict(sorted(data.items())))


def test_python_text_becomes_plain_data():
    text = " dict(net_arch=dict(pi=[1e2], vf=[]),\n  activation_fn=nn.ReLU, o={'c': th.optim.SGD, 'b': (-.5, None)})"
    expected = {"net_arch": {"pi": [100], "vf": []}, "activation_fn": "torch.nn.ReLU"}
    assert parse_python(text) == expected | {"o": {"c": "torch.optim.SGD", "b": (-0.5, None)}}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("dict(a=__import__('os').mkdir('ran'))", "__import__.*not allowed"),
        ("dict(a=nn.Relu)", "'nn.Relu' is not allowed.*did you mean nn.ReLU"),
        ("dict(a=th.load)", "'th.load' is not allowed"),
        ("dict(a=[64] * 2)", r"'\[64\] \* 2' is not allowed"),
        ("dict(**{'a': 1})", "not allowed"),
        ("{**{'a': 1}}", "not allowed"),
        ("dict(a=1, a=2)", "'a' is given twice"),
        ("dict(a=[1)", "brackets"),
    ],
)
def test_other_python_is_refused_by_name(text, cause):
    with pytest.raises(ValueError, match=cause):
        parse_python(text)
    assert not Path("ran").exists()


@pytest.mark.parametrize(
    ("text", "value"), [("None", None), ("null", None), ("none", "none"), ("C:/Files (x86)/a", "C:/Files (x86)/a")]
)
def test_flag_text_that_only_resembles_python_stays_text(text, value):
    assert parse_pairs([f"key:{text}"], "--flag") == {"key": value}


def test_flag_values_need_no_quotes():
    pairs = ["a:1e3", "b:lin_0.1", "c:'5'", "d:false", "e:dict(x=[1])", "f:C:/my maps/é.xml"]
    expected = {"a": 1000, "b": "lin_0.1", "c": "5", "d": False, "e": {"x": [1]}, "f": "C:/my maps/é.xml"}
    assert parse_pairs(pairs, "--flag") == expected
    with pytest.raises(ValueError, match=r"--flag: 'gamma=0\.9' is not of the form key:value"):
        parse_pairs(["gamma=0.9"], "--flag")


def test_python_text_is_not_read_again_for_each_value(monkeypatch):
    monkeypatch.delattr("ast.get_source_segment")
    text = "dict(é='ü', fn=nn.ELU,\r\n values=[" + "1e3, -0.5, " * 20_000 + "])"
    assert parse_python(text) == {"é": "ü", "fn": "torch.nn.ELU", "values": [1000, -0.5] * 20_000}


def test_a_long_run_of_digits_that_is_no_number_is_text():
    # A pattern that tried each place to split the digits would take hours.
    assert parse_scalar(text := "1" * 900_000 + "x") == text
