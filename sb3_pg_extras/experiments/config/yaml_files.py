"""Read and write yaml: users' configs, and the records in our run folders and the zoo's."""

from pathlib import Path
from typing import Any

import numpy as np
import yaml

from sb3_pg_extras.experiments.config.literals import NUMBER, parse_scalar

MAX_BYTES = 1_000_000
#: The size allowed once every alias is written out, counting 10 for a value plus its characters.
MAX_EXPANDED_SIZE = 10 * MAX_BYTES
_TAG = "tag:yaml.org,2002:"


class _Loader(yaml.SafeLoader):
    """The safe loader, with numbers as people type them and with the zoo's Python tags read as plain data."""

    def resolve(self, kind: Any, value: Any, implicit: Any) -> str:
        if kind is yaml.ScalarNode and implicit[0] and NUMBER.match(value):
            return _TAG + "float"
        tag = super().resolve(kind, value, implicit)
        # YAML 1.1 would make a date of 2024-01-01 and the number 90 of 1:30.
        is_text = tag == _TAG + "timestamp" or (tag in (_TAG + "int", _TAG + "float") and ":" in value)
        return _TAG + "str" if is_text else tag

    def construct_number(self, node: yaml.ScalarNode) -> float:
        return parse_scalar(node.value) if NUMBER.match(node.value) else self.construct_yaml_float(node)

    def construct_tuple(self, node: yaml.SequenceNode) -> tuple[Any, ...]:
        return tuple(self.construct_sequence(node, deep=True))

    def construct_ordered_dict(self, node: yaml.SequenceNode) -> dict[str, Any]:
        return dict(*self.construct_tuple(node))


_Loader.add_constructor(_TAG + "float", _Loader.construct_number)
_Loader.add_constructor(_TAG + "python/object/apply:collections.OrderedDict", _Loader.construct_ordered_dict)
_Loader.add_constructor(_TAG + "python/tuple", _Loader.construct_tuple)
_Loader.add_multi_constructor(_TAG + "python/name:", lambda loader, import_path, node: import_path)


class _Dumper(yaml.SafeDumper):
    """The safe dumper, writing what the loader above and the zoo's both read back unchanged."""

    def represent_text(self, text: str) -> yaml.ScalarNode:
        return self.represent_scalar(_TAG + "str", text, style="'" if NUMBER.match(text) else None)


_Dumper.add_representer(str, _Dumper.represent_text)
_Dumper.add_multi_representer(np.generic, lambda dumper, scalar: dumper.represent_data(scalar.item()))  # type: ignore[type-abstract]
_Dumper.add_representer(tuple, lambda dumper, items: dumper.represent_sequence(_TAG + "python/tuple", items))


def dump_yaml(data: Any, sort_keys: bool = False) -> bytes:
    """Return plain data as yaml in ASCII, which the zoo reads whatever the system's encoding is.

    An env may lay out its observations in the order of a dictionary that it is given, so a record keeps that order.
    """
    return yaml.dump(data, Dumper=_Dumper, encoding="ascii", sort_keys=sort_keys)


def read_yaml(path: Path) -> dict[str, Any]:
    """Read a yaml file whose top level is a mapping.

    :raises ValueError: naming the file and the cause
    """
    try:
        with path.open("rb") as file:
            data = parse_yaml(file.read(MAX_BYTES + 1))
    except OSError as error:
        raise ValueError(f"cannot read {path}: {error.strerror}; check the path") from error
    except yaml.reader.ReaderError as error:
        cause = f"the encoding is not UTF-8, or UTF-16 with a byte-order mark ({error.reason} at {error.position})"
        raise ValueError(f"{path}: {cause}; save the file as UTF-8") from error
    except yaml.MarkedYAMLError as error:
        raise ValueError(f"{path}{_syntax_problem(error)}") from error
    except RecursionError as error:
        raise ValueError(f"{path}: nested without bound; remove the alias that contains itself") from error
    except (ValueError, TypeError, KeyError) as error:
        raise ValueError(f"{path}: {error}") from error
    if not isinstance(data, dict):
        raise ValueError(f"{path}: no entries found; write an env id, a colon, and its settings indented below")
    return {str(key): value for key, value in data.items()}


def _syntax_problem(error: yaml.MarkedYAMLError) -> str:
    """Return the line and the cause. The line is quoted, so that a tab or a no-break space shows."""
    assert error.problem_mark is not None
    text = (error.problem_mark.get_snippet(indent=0) or "").partition("\n")[0]
    cause = ", ".join(filter(None, [error.context, error.problem]))
    remedy = "check the indentation, and that each colon is followed by a plain space"
    remedy = "indent with spaces, not tabs" if "\t" in text else remedy
    return f", line {error.problem_mark.line + 1}: not valid yaml at {text!r} ({cause}); {remedy}"


def parse_yaml(content: bytes) -> Any:
    """Return the data in a yaml document. ``read_yaml`` adds messages for a user's file."""
    if len(content) > MAX_BYTES:
        raise ValueError("larger than 1 MB, the limit for a config; check that this is the right file")
    loader = _Loader(content)
    root = loader.get_single_node()
    if root is None:
        return None
    _measure(root, "", {})
    return loader.construct_document(root)


def _measure(node: yaml.Node, entry: str, sizes: dict[yaml.Node, int]) -> int:
    """Return a node's size with its aliases written out, visiting each node once. Refuse repeated keys on the way."""
    if node not in sizes:
        if isinstance(node, yaml.MappingNode):
            _refuse_repeated_keys(node, entry)
            size = sum(
                _measure(key, entry, sizes) + _measure(value, entry or key.value, sizes) for key, value in node.value
            )
        elif isinstance(node, yaml.SequenceNode):
            size = sum(_measure(item, entry, sizes) for item in node.value)
        else:
            size = len(node.value)
        if size > MAX_EXPANDED_SIZE:
            raise ValueError("its aliases expand to more than 10 MB; remove the aliases of aliases")
        sizes[node] = size + 10
    return sizes[node]


def _refuse_repeated_keys(node: yaml.MappingNode, entry: str) -> None:
    lines: dict[str, int] = {}
    for key, _ in node.value:
        if isinstance(key, yaml.ScalarNode) and key.tag != _TAG + "merge":
            line = key.start_mark.line + 1
            if key.value in lines:
                place = f"entry {entry!r}: " if entry else ""
                raise ValueError(
                    f"{place}{key.value!r} is given twice, on lines {lines[key.value]} and {line}; keep one"
                )
            lines[key.value] = line
