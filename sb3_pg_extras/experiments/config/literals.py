"""Values that are typed as text: numbers, and the Python that zoo configs hold in strings. Nothing is evaluated."""

import ast
import re
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from typing import Any

import torch

from sb3_pg_extras.experiments.errors import blame
from sb3_pg_extras.hints import nearest

#: A decimal number in any usual spelling. YAML 1.1 alone takes ``1e-3`` for text and ``010`` for eight.
NUMBER = re.compile(r"[-+]?(\d[\d_]*(\.[\d_]*)?|\.\d[\d_]*)([eE][-+]?\d+)?\Z")
_BOOLEANS = {"true": True, "false": False}
#: A flag's value is Python if it starts with a bracket or a quote, or is a call. A path with brackets is still text.
_PYTHON = re.compile(r"""[(\[{'"]|dict\s*\(|[\w.]+\(.*\)\Z""")
#: Quoted text as a whole, and outside it each bracket and comma.
_PUNCTUATION = re.compile(r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*"|[][(){},]""")
_SB3_CLASSES = (
    "stable_baselines3.HerReplayBuffer",
    "stable_baselines3.common.buffers.DictRolloutBuffer",
    "stable_baselines3.common.buffers.RolloutBuffer",
    "stable_baselines3.common.sb2_compat.rmsprop_tf_like.RMSpropTFLike",
    "stable_baselines3.common.torch_layers.CombinedExtractor",
    "stable_baselines3.common.torch_layers.FlattenExtractor",
    "stable_baselines3.common.torch_layers.NatureCNN",
)


@cache
def known_classes() -> dict[str, str]:
    """Return each name by which Python text may refer to a class, with the import path of that class."""
    known = {name: path for path in _SB3_CLASSES for name in (path, path.rpartition(".")[2])}
    for module, base in (("nn", torch.nn.Module), ("optim", torch.optim.Optimizer)):
        for name, value in vars(getattr(torch, module)).items():
            if isinstance(value, type) and issubclass(value, base):
                spellings = [f"{prefix}{module}.{name}" for prefix in ("", "th.", "torch.")]
                known |= dict.fromkeys([*spellings, f"{value.__module__}.{name}"], f"torch.{module}.{name}")
    return known


def whole(value: Any) -> Any:
    """Return a float that is a whole number as an integer, and anything else as it is."""
    return int(value) if isinstance(value, float) and value.is_integer() and abs(value) < 2**53 else value


def parse_scalar(text: str) -> Any:
    """Return the number, boolean or None that ``text`` spells, or else the text. ``1e5`` is an integer."""
    if not NUMBER.match(text):
        # Lower-case "none" stays text, because it is the name of an option, as in baseline: none.
        return None if text in ("None", "null") else _BOOLEANS.get(text.lower(), text)
    digits = text.replace("_", "")
    if "e" in digits.lower():
        return whole(float(digits))
    return float(digits) if "." in digits else int(digits)


def parse_python(text: str) -> Any:
    """Read literals, ``dict(...)`` and known classes, such as ``dict(net_arch=[32], activation_fn=nn.ReLU)``.

    :return: plain data, in which a class is its import path
    """
    text = text.strip()
    try:
        tree = ast.parse(text, mode="eval")
    except (SyntaxError, RecursionError, MemoryError) as error:
        cause = getattr(error, "msg", "nested too deeply")
        raise ValueError(f"cannot read {text[:80]!r} ({cause}); check its brackets, commas and quotes") from error
    # A node's columns count bytes. ast.get_source_segment would split the whole text again for each node.
    return _read(tree.body, text.encode().splitlines())


def _source(node: ast.expr | None, lines: list[bytes]) -> str:
    """Return a node's text, as far as its first line holds it."""
    if node is None:
        return "**"
    end = node.end_col_offset if node.end_lineno == node.lineno else None
    return lines[node.lineno - 1][node.col_offset : end].decode()


def _read(node: ast.expr | None, lines: list[bytes]) -> Any:
    match node:
        case ast.Constant(float()) if NUMBER.match(source := _source(node, lines)):
            return parse_scalar(source)
        case ast.Constant(str() | int() | None as value):
            return value
        case ast.UnaryOp(ast.USub() | ast.UAdd() as sign, ast.Constant(int() | float()) as operand):
            return _read(operand, lines) * (-1 if isinstance(sign, ast.USub) else 1)
        case ast.List(items):
            return [_read(item, lines) for item in items]
        case ast.Tuple(items):
            return tuple(_read(item, lines) for item in items)
        case ast.Dict(keys, values):
            return _unique((_read(key, lines), _read(value, lines)) for key, value in zip(keys, values, strict=True))
        case ast.Call(ast.Name("dict"), [], keywords) if all(keyword.arg for keyword in keywords):
            return _unique((keyword.arg, _read(keyword.value, lines)) for keyword in keywords)
        case ast.Name() | ast.Attribute() if (source := _source(node, lines)) in known_classes():
            return known_classes()[source]
    source = _source(node, lines)[:80]
    match = nearest(source, known_classes(), cutoff=0.8)
    remedy = f"did you mean {match}?" if match else "use literals, dict(...) and classes such as nn.ReLU"
    raise ValueError(f"{source!r} is not allowed, since Python in a config is never run; {remedy}")


def _unique(pairs: Iterable[tuple[Any, Any]]) -> dict[Any, Any]:
    result = {}
    for key, value in pairs:
        if key in result:
            raise ValueError(f"{key!r} is given twice; keep one")
        result[key] = value
    return result


def parse_pairs(pairs: Iterable[str], flag: str) -> dict[str, Any]:
    """Read the ``key:value`` words that follow a flag such as ``--hyperparams``.

    A value is Python, as in the zoo, except that plain text needs no quotes.
    """
    with blame(flag):
        return _unique(_parse_pair(pair, _parse_value, "key:value, as in gamma:0.9") for pair in pairs)


def parse_sweeps(pairs: Iterable[str], flag: str) -> dict[str, list[Any]]:
    """Read ``key:value,value`` words. Each value is read as in ``parse_pairs``."""
    with blame(flag):
        return _unique(_parse_pair(pair, _parse_values, "key:value,value, as in gamma:0.9,0.99") for pair in pairs)


def _parse_pair(pair: str, parse: Callable[[str], Any], form: str) -> tuple[str, Any]:
    key, _, value = (part.strip() for part in pair.partition(":"))
    if not (key.isidentifier() and value):
        raise ValueError(f"{pair!r} is not of the form {form}")
    with blame(key):
        return key, parse(value)


def _parse_value(text: str) -> Any:
    return parse_python(text) if _PYTHON.match(text) else parse_scalar(text)


def _parse_values(text: str) -> list[Any]:
    parts = [part.strip() for part in _split_at_commas(text)]
    if not all(parts):
        raise ValueError(f"{text[:80]!r} has an empty value; put one comma between values, and no space")
    return [_parse_value(part) for part in parts]


def _split_at_commas(text: str) -> Iterator[str]:
    """Yield the parts between the commas that are outside all brackets and quotes."""
    start = depth = 0
    for mark in _PUNCTUATION.finditer(text):
        depth += (mark[0] in "([{") - (mark[0] in ")]}")
        if mark[0] == "," and depth == 0:
            yield text[start : mark.start()]
            start = mark.end()
    yield text[start:]
