"""What a formula needs in order to take NumPy's arrays and torch's tensors alike.

Training runs in NumPy, which is quicker on small batches. An export needs the same formula in torch, which can trace
only its own operations. Such a formula must not call ``len`` on its input, since a trace would fix the batch size.
"""

from typing import Any

import numpy as np
import torch as th

#: An array or a tensor.
Values = Any


def library_of(values: Values) -> Any:
    """``torch`` for a tensor, and otherwise ``numpy``."""
    return th if isinstance(values, th.Tensor) else np


def constant(array: Any, beside: Values) -> Values:
    """A NumPy array, with its own dtype, in the library and on the device of other values."""
    return th.tensor(array, device=beside.device) if isinstance(beside, th.Tensor) else array


def cast(values: Values, dtype: str) -> Values:
    """The values in the dtype of this name."""
    return values.to(getattr(th, dtype)) if isinstance(values, th.Tensor) else values.astype(dtype, copy=False)
