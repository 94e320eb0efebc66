"""Python text and the values of flags, to plain data."""

from pathlib import Path

import pytest

from sb3_pg_extras.experiments.config.literals import parse_pairs, parse_python, parse_scalar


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
