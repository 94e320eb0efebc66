"""What a policy must do differently while torch traces it."""

import contextlib
from collections.abc import Iterator

import torch as th
from torch.distributions import Distribution


def is_tracing() -> bool:
    """Whether ``torch.jit.trace``, ``torch.export`` or either of the ONNX exporters is recording this call."""
    return th.jit.is_tracing() or th.compiler.is_exporting()


@contextlib.contextmanager
def no_validation() -> Iterator[None]:
    """Torch's distributions validate their arguments by branching on them, which ``torch.export`` cannot follow.

    SB3 builds them with torch's default, so that is the only switch.
    """
    validates = Distribution._validate_args
    Distribution.set_default_validate_args(False)
    try:
        yield
    finally:
        Distribution.set_default_validate_args(validates)
