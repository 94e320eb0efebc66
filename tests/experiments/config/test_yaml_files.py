"""Yaml to plain data, and back."""

from collections import OrderedDict
from pathlib import Path

import pytest
import torch
import yaml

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
    assert repr(read(dump_yaml(data))) == repr(yaml.unsafe_load(dump_yaml(data))) == repr(data)
