"""The parameters of a policy that starts as a working controller: their scales, their bounds, and which are free."""

import itertools
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import torch as th
from torch import nn

from sb3_pg_extras.hints import suggestion
from sb3_pg_extras.maths import Array

# A parameter that starts at 0 gives no hint of its size. Until its effect has been measured, it is moved by only this
# share of the smallest other parameter, since it may multiply something as large as an integrated error.
_CAUTION = 0.01


class Tuning(nn.Module):
    """One entry for each number in the tuned parameters, in float64. Only what training measures is saved with it.

    :param parameters: the controller's, by the names that the user knows
    :param scales: by name, how far a parameter must move to matter. The others' scales are measured.
    :param bounds: by name, ``(low, high)``, where None is no limit
    :param frozen: the names of those that keep their values
    """

    scale: th.Tensor
    #: The size of each output of the controller, against which effects are measured. It is 0 until the first batch.
    output_size: th.Tensor

    def __init__(
        self,
        parameters: Mapping[str, nn.Parameter],
        n_outputs: int,
        scales: Mapping[str, Any] | None = None,
        bounds: Mapping[str, Any] | None = None,
        frozen: Iterable[str] | str | None = None,
    ) -> None:
        super().__init__()
        self.tensors = dict(parameters)
        sizes = [tensor.numel() for tensor in self.tensors.values()]
        ends = [0, *itertools.accumulate(sizes)]
        #: Where each parameter's entries lie.
        self.spans = {name: slice(*span) for name, span in zip(self.tensors, itertools.pairwise(ends), strict=True)}
        #: Whether the Gaussian's σ is learned along with the controller. The algorithm decides.
        self.learns_std = True
        #: The half range of each Box action, or the ``action_scale`` that the user gave in its place.
        self.action_scale = np.ones(n_outputs)

        self.start, self.free = self.values(), np.ones(ends[-1], dtype=bool)
        for name in [frozen] if isinstance(frozen, str) else frozen or ():
            self.free[self._find("frozen", name)] = False
        self.low, self.high = np.full(ends[-1], -np.inf), np.full(ends[-1], np.inf)
        for name, pair in _mapping("bounds", bounds).items():
            self._set_bounds(name, pair)
        self.free &= self.low < self.high
        if not self.movable().any():
            raise ValueError("The controller has nothing to tune: give it an nn.Parameter, and leave one unfrozen")

        self.is_given, given = np.zeros(ends[-1], dtype=bool), np.zeros(ends[-1])
        for name, value in _mapping("scales", scales).items():
            entries, values = self._assignment("scales", name, value)
            if not np.all((values > 0) & np.isfinite(values)):
                raise ValueError(
                    f"scales[{name!r}] must be above 0, not {value!r}: to keep it fixed, list it in frozen"
                )
            self.is_given[entries], given[entries] = True, values
        first = np.abs(self.start)
        first[first == 0] = _CAUTION * first[first > 0].min(initial=1.0)
        self.register_buffer(
            "scale", th.tensor(np.where(self.is_given, given, np.minimum(first, self.high - self.low)))
        )
        self.register_buffer("output_size", th.zeros(n_outputs, dtype=th.float64))

    @property
    def is_measured(self) -> bool:
        """Whether the scales have been measured on a batch."""
        return bool(self.output_size.any())

    def values(self) -> Array:
        """A copy of the parameters, flat."""
        return np.concatenate([[], *(tensor.numpy(force=True).ravel() for tensor in self.tensors.values())])

    @th.no_grad()
    def assign(self, values: Array) -> None:
        """Set the parameters in place."""
        for name, tensor in self.tensors.items():
            tensor.copy_(th.as_tensor(values[self.spans[name]]).reshape(tensor.shape))

    def movable(self) -> Array:
        """True for each entry that training may change."""
        movable = self.free.copy()
        for name, tensor in self.tensors.items():
            movable[self.spans[name]] &= tensor.requires_grad
        return movable

    def names(self) -> list[str]:
        """Each entry's name, such as ``kp`` or ``gain[0][2]``."""
        return [
            name + "".join(f"[{place}]" for place in (index if tensor.numel() > 1 else ()))
            for name, tensor in self.tensors.items()
            for index in np.ndindex(*tensor.shape)
        ]

    def scales(self) -> dict[str, Array]:
        """The present scales, in the form that the policy's ``scales`` argument takes."""
        scale = self.scale.numpy(force=True).copy()
        return {name: scale[self.spans[name]].reshape(tensor.shape) for name, tensor in self.tensors.items()}

    def refuse_out_of_bounds(self) -> None:
        """Raise a ValueError if a parameter has been put outside its bounds."""
        values = self.values()
        for entry in np.flatnonzero(~((self.low <= values) & (values <= self.high))):
            raise ValueError(
                f"The controller's {self.names()[entry]} is {values[entry]:g}, outside its bounds of "
                f"{self.low[entry]:g} to {self.high[entry]:g}: change the value or the bounds"
            )

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any) -> None:
        """A scale that the user gives, as for a warm start, replaces the one that was saved."""
        given = self.scale[self.is_given]
        super()._load_from_state_dict(state_dict, prefix, *args)
        self.scale[self.is_given] = given

    def _find(self, argument: str, name: str) -> Array:
        """The entries of a parameter, in its shape; or those of a submodule, a row or one element."""
        if name in self.tensors:
            return np.arange(len(self.start))[self.spans[name]].reshape(self.tensors[name].shape)
        names = self.names()
        found = [entry for entry, own in enumerate(names) if own == name or own.startswith((f"{name}.", f"{name}["))]
        if not found:
            known = names if "[" in str(name) else self.tensors
            raise ValueError(f"{argument} names {name!r}, which the controller lacks: {suggestion(str(name), known)}")
        return np.array(found)

    def _assignment(self, argument: str, name: str, value: Any) -> tuple[Array, Array]:
        """The entries that a name stands for, and a number for each, both flat. None becomes NaN."""
        entries = self._find(argument, name)
        try:
            return entries.ravel(), np.broadcast_to(np.asarray(value, dtype=float), entries.shape).ravel()
        except (TypeError, ValueError) as error:
            wanted = f"one number, or an array of shape {entries.shape}"
            raise ValueError(f"{argument}[{name!r}] has {value!r}: give {wanted}") from error

    def _set_bounds(self, name: str, pair: Any) -> None:
        if not isinstance(pair, list | tuple | np.ndarray) or len(pair) != 2:
            raise ValueError(f"bounds[{name!r}] is {pair!r}: give (low, high), with None for no limit")
        (entries, low), (_, high) = (self._assignment("bounds", name, edge) for edge in pair)
        low, high = np.where(np.isnan(low), -np.inf, low), np.where(np.isnan(high), np.inf, high)
        if (low > high).any():
            raise ValueError(f"bounds[{name!r}] is {pair!r}: give the lower bound first")
        start = self.start[entries]
        if any(tensor.dtype != th.float64 for tensor in self.tensors.values()):
            low, high = _in_float32(low, start, inward=np.inf), _in_float32(high, start, inward=-np.inf)
        self.low[entries], self.high[entries] = low, high


def _in_float32(bound: Array, start: Array, inward: float) -> Array:
    """Float32's 0.1 is above 0.1, so a bound is rounded inward, unless the parameter starts on it."""
    nearest = bound.astype(np.float32)
    is_outside = (nearest < bound if inward > 0 else nearest > bound) & (nearest != start)
    return np.where(is_outside, np.nextafter(nearest, np.float32(inward)), nearest)


def _mapping(argument: str, given: Any) -> Mapping[str, Any]:
    if given is not None and not isinstance(given, Mapping):
        raise ValueError(f"{argument} is {given!r}: give a dict whose keys are names of the controller's parameters")
    return given or {}
