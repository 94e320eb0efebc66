"""The files that come from tracing the module: ``.pt2`` and ``.onnx``. Each has a writer and a reader."""

import contextlib
import io
import logging
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch as th

from sb3_pg_extras.export.checking import Runner, first_line
from sb3_pg_extras.export.module import ActorModule
from sb3_pg_extras.maths import Array
from sb3_pg_extras.optional import require
from sb3_pg_extras.policies.spaces import map_leaves, members


def module_runner(module: th.nn.Module) -> Runner:
    """A module as a function of arrays."""

    @th.no_grad()
    def run(*inputs: Any) -> Array | tuple[Array, ...]:
        outputs = module(*(map_leaves(th.as_tensor, part) for part in inputs))
        return outputs.numpy() if isinstance(outputs, th.Tensor) else tuple(each.numpy() for each in outputs)

    return run


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    """Torch logs and prints its progress and its failures at length. Our own error takes the place of all that."""
    disabled = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        with contextlib.redirect_stderr(io.StringIO()):
            yield
    finally:
        logging.disable(disabled)


def _trace(module: ActorModule, example: list[Any]) -> tuple[th.export.ExportedProgram, tuple[Any, ...]]:
    """The program, and its dynamic shapes. Torch would take a batch size of 1 in the example for a constant."""
    batch = th.export.Dim("batch")
    tensors = tuple(map_leaves(th.tensor, part) for part in example)
    shapes = tuple(map_leaves(lambda _: {0: batch}, part) for part in example)
    try:
        return th.export.export(module, tensors, dynamic_shapes=shapes, strict=False), shapes
    except Exception as error:
        if type(error) is ValueError and "cannot trace" in str(error):
            raise
        raise ValueError(
            f"torch.export cannot trace this policy ({first_line(error)}): write its code in torch alone, with "
            "torch.where in place of a branch on a tensor's values, and x.shape[0] in place of len(x)"
        ) from error


def write_pt2(module: ActorModule, example: list[Any]) -> bytes:
    """What ``torch.export.save`` writes."""
    content = io.BytesIO()
    with _quietly():
        th.export.save(_trace(module, example)[0], content)
    return content.getvalue()


def read_pt2(content: bytes) -> Runner:
    return module_runner(th.export.load(io.BytesIO(content)).module())


def require_onnx() -> None:
    """Raise unless the extra is installed."""
    for name in ("onnx", "onnxscript", "onnxruntime"):
        require(name)


def write_onnx(module: ActorModule, example: list[Any]) -> bytes:
    """One ONNX file, with the weights inside."""
    with _quietly():
        program, shapes = _trace(module, example)
        names: dict[str, Any] = {"input_names": list(module.inputs()), "output_names": list(module.outputs)}
        try:
            converted: Any = th.onnx.export(program, dynamo=True, dynamic_shapes=shapes, verbose=False, **names)
        except Exception as error:
            remedy = "replace that operation in the policy, or export to .pt2"
            raise ValueError(f"torch cannot turn this policy into ONNX ({first_line(error)}): {remedy}") from error
    proto = converted.model_proto
    # Each node comes with a stack trace, which is larger than a small policy and names this machine's folders.
    for node in proto.graph.node:
        node.ClearField("metadata_props")
    return proto.SerializeToString()


def read_onnx(content: bytes) -> Runner:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    try:
        session = onnxruntime.InferenceSession(content, options, providers=["CPUExecutionProvider"])
    except Exception as error:
        remedy = "upgrade onnxruntime, replace that operation in the policy, or export to .pt2"
        raise ValueError(f"ONNX Runtime cannot run this policy ({first_line(error)}): {remedy}") from error

    def run(*inputs: Any) -> Array | tuple[Array, ...]:
        arrays = [array for part in inputs for array in members(part)]
        feed = {entry.name: array for entry, array in zip(session.get_inputs(), arrays, strict=True)}
        outputs = tuple(map(np.asarray, session.run(None, feed)))
        return outputs[0] if len(outputs) == 1 else outputs

    return run
