"""Between a network's tensors and one flat array."""

from collections.abc import Iterable, Iterator

import numpy as np
import torch as th

from sb3_pg_extras.maths import Array


def join(tensors: Iterable[th.Tensor]) -> Array:
    """Tensors as one new flat array."""
    return np.concatenate([tensor.detach().cpu().numpy().ravel() for tensor in tensors])


def split(tensors: Iterable[th.Tensor], vector: Array) -> Iterator[Array]:
    """Views of a flat array in the shapes of the tensors."""
    start = 0
    for tensor in tensors:
        yield vector[start : start + tensor.numel()].reshape(tensor.shape)
        start += tensor.numel()


def assign(tensors: Iterable[th.Tensor], vector: Array) -> None:
    """Copy a flat array into tensors, in place, so that the optimiser and any views still hold them."""
    tensors = list(tensors)
    with th.no_grad():
        for tensor, values in zip(tensors, split(tensors, vector), strict=True):
            tensor.copy_(th.as_tensor(values))
