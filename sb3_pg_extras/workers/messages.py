"""What passes between the parent and a worker, as bytes."""

import io
import pickle
import traceback
from typing import Any, NamedTuple

import cloudpickle
import torch as th


class WorkerLost(RuntimeError):
    """A worker has died, or has stopped making progress."""


class Failure(NamedTuple):
    """An exception in a worker. The exception itself may not survive pickling, so its traceback also goes as text."""

    pickled: bytes
    text: str

    @classmethod
    def of(cls, error: BaseException) -> "Failure":
        """Pack an exception."""
        text = "".join(traceback.format_exception(error))
        try:
            return cls(dumps(error), text)
        except Exception:
            return cls(b"", text)

    def reraise(self) -> None:
        """Raise the worker's exception here, with the worker's traceback as its cause."""
        cause = RuntimeError(f"In a worker:\n{self.text}")
        try:
            error = pickle.loads(self.pickled)
        except Exception:
            raise cause from None
        raise error from cause


class _Pickler(cloudpickle.Pickler):
    """Sends a policy as a worker needs it: on the CPU, and with no optimiser."""

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, th.optim.Optimizer):
            return type(None), ()
        # NumPy's arrays pickle many times faster than torch's tensors.
        if type(value) is th.nn.Parameter:
            return th.nn.Parameter, (value.detach(), value.requires_grad)
        if type(value) is th.Tensor and value.dtype != th.bfloat16 and not value.is_sparse:
            return th.from_numpy, (value.numpy(force=True),)
        return super().reducer_override(value)


def dumps(value: Any) -> bytes:
    """Pickle anything that a worker may need, lambdas and a script's own classes included."""
    content = io.BytesIO()
    _Pickler(content).dump(value)
    return content.getvalue()
