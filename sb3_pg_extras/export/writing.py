"""From a model to a checked module or a checked file."""

import contextlib
import os
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from sb3_pg_extras.export import matrices, torch_files
from sb3_pg_extras.export.checking import Check, Runner
from sb3_pg_extras.export.copying import actor_copy
from sb3_pg_extras.export.module import ActorModule, RecurrentActorModule
from sb3_pg_extras.export.wrappers import read_members
from sb3_pg_extras.global_random import own_random_numbers
from sb3_pg_extras.persistence.files import write_atomically
from sb3_pg_extras.policies.base import Policy
from sb3_pg_extras.policies.structure import uncompiled


class Format(NamedTuple):
    #: From the module and an example of its arguments to the file's contents.
    write: Callable[[ActorModule, list[Any]], bytes]
    read: Callable[[bytes], Runner]


_FORMATS = {
    ".onnx": Format(torch_files.write_onnx, torch_files.read_onnx),
    ".pt2": Format(torch_files.write_pt2, torch_files.read_pt2),
    ".npz": Format(matrices.write_npz, matrices.read_npz),
}


def format_of(path: str | os.PathLike) -> Format:
    """The format that a path's suffix names, if it can be written here."""
    if not isinstance(path, str | os.PathLike) or Path(path).suffix not in _FORMATS:
        raise ValueError(f"Cannot tell the format of {path}: give a path that ends in one of {', '.join(_FORMATS)}")
    if Path(path).suffix == ".onnx":
        torch_files.require_onnx()
    return _FORMATS[Path(path).suffix]


def checked_module(model: Any, statistics: dict[str, Any] | None) -> ActorModule:
    """``model.as_module()``, given the statistics of the model's ``VecNormalize``."""
    with _leaving_no_trace():
        return _module_and_check(model, statistics)[0]


def write_export(model: Any, statistics: dict[str, Any] | None, path: str | os.PathLike) -> None:
    """``model.export(path)``. What is checked is the very bytes that are then written."""
    write, read = format_of(path)
    with _leaving_no_trace():
        module, check = _module_and_check(model, statistics)
        content = write(module, check.batches[2])
        remedy = "look in the policy's code for a step that depends on Python's values, or try another format"
        check.run(read(content), f"The {Path(path).suffix} export", remedy)
    write_atomically(path, content)


def _module_and_check(model: Any, statistics: dict[str, Any] | None) -> tuple[ActorModule, Check]:
    policy = uncompiled(model.policy)
    if not isinstance(policy, Policy):
        raise ValueError("model.policy was replaced by another library's: use warm_start, or load_state_dict")
    members = read_members(model, statistics)
    kind = RecurrentActorModule if policy.state_size else ActorModule
    module, check = kind(actor_copy(policy), members), Check(model, members)
    remedy = (
        "an export acts by the policy's get_distribution, so move into that whatever your predict or _predict adds, "
        "and keep random numbers and memory of earlier calls out of it. A basis must give the same for tensors as "
        "for arrays"
    )
    check.run(torch_files.module_runner(module), "The exported actor", remedy)
    return module, check


@contextlib.contextmanager
def _leaving_no_trace() -> Iterator[None]:
    """Keep the global generators as they were. Warnings are dropped: they are of our probes, or of torch's insides."""
    with own_random_numbers(0), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        yield
