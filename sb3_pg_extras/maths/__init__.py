"""The estimators' equations, as functions from arrays to arrays. Nothing here sees an env, a policy or a logger."""

from collections.abc import Callable
from typing import Any

from numpy.typing import NDArray

Array = NDArray[Any]
#: A matrix, given as the function that multiplies a vector by it.
Product = Callable[[Array], Array]
