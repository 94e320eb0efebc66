"""Comparing an export's actions with those of ``predict``."""

import copy
from collections.abc import Callable
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces

from sb3_pg_extras.export.copying import frozen_copy
from sb3_pg_extras.export.probes import probe_masks, probe_observations, probe_states
from sb3_pg_extras.export.wrappers import Members, as_policy_sees
from sb3_pg_extras.maths import Array
from sb3_pg_extras.policies.masks import masked_distribution, to_mask_logits
from sb3_pg_extras.policies.scaling import center_and_scale
from sb3_pg_extras.policies.spaces import Observations, batch_size, first_value, map_leaves, take
from sb3_pg_extras.policies.states import state_rows, state_tuple
from sb3_pg_extras.policies.structure import uncompiled

#: An export, run on a batch of raw observations and, if the policy needs them, on their states and their masks.
#: It gives the actions, or the actions and the next states.
Runner = Callable[..., Any]

_BATCH_SIZES = (1, 2, 7, 246)
# Another library sums in another order. A continuous action may therefore be off by this share of its usual size, ...
_TOLERANCE = 1e-4
# ... and a discrete one may be another whose log-probability is this close.
_TIE = 1e-5
# Where the action is sensitive, as at the edge of a cell, it may be that of an observation which is this much off.
_NUDGE, _N_NUDGES = 1e-6, 8


class Check:
    """Batches of probes, and the model's own actions for them."""

    def __init__(self, model: Any, members: Members) -> None:
        self.policy, self.members = frozen_copy(uncompiled(model.policy)), members
        # A subclass may have its own predict, so the model's is used, but on a copy: it notes what it has warned of.
        self.model = copy.copy(model)
        vars(self.model).update(policy=self.policy, _live=copy.copy(model._live))
        self.rng = np.random.default_rng(0)
        n_states = sum(_BATCH_SIZES)
        inputs = [probe_observations(self.policy, members, n_states, self.rng)]
        if self.policy.state_size:
            inputs.append(probe_states(self.policy, n_states, self.rng))
        if self.policy.needs_masks:
            inputs.append(probe_masks(self.policy.action_space, n_states, self.rng))
        parts = np.split(self._usable_rows(inputs), np.cumsum(_BATCH_SIZES[:-1]))
        #: The arguments of each call of a runner.
        self.batches = [_rows(inputs, rows) for rows in parts]
        self.actions = [self._predict(*batch) for batch in self.batches]

    def run(self, runner: Runner, name: str, remedy: str) -> None:
        """Raise a ValueError unless an export gives the model's actions in every batch."""
        for inputs, expected in zip(self.batches, self.actions, strict=True):
            size = len(expected)
            try:
                found = runner(*copy.deepcopy(inputs))
            except Exception as error:
                raise ValueError(f"{name} fails on a batch of {size} ({first_line(error)}): {remedy}") from error
            if self.policy.state_size:
                found, states = found
                if not _are_close(states, self._step(*inputs)[1]):
                    raise ValueError(f"{name} gives another next state than predict, in a batch of {size}: {remedy}")
            if (found.shape, found.dtype) != (expected.shape, expected.dtype):
                raise ValueError(
                    f"{name} gives {found.dtype} of shape {found.shape} where predict gives {expected.dtype} of shape "
                    f"{expected.shape}: {remedy}"
                )
            if not np.array_equal(found, expected) and (wrong := ~self._agrees(found, expected, inputs)).any():
                row = wrong.argmax()
                with np.printoptions(threshold=12, linewidth=1000):
                    raise ValueError(
                        f"{name} gives {found[row]} where predict gives {expected[row]}, for the observation "
                        f"{take(inputs[0], row)} in a batch of {size}: {remedy}"
                    )

    def _predict(self, *inputs: Any) -> Array:
        return self._step(*inputs)[0]

    def _step(self, observations: Observations, *others: Array) -> tuple[Array, Any]:
        """The model's actions, and its next states as an export lays them out."""
        (states, masks), shapes = self._named(others), self.policy.state_shapes(batch_size(observations))
        keywords: dict[str, Any] = {} if masks is None else {"action_masks": masks}
        if states is not None:
            keywords["state"] = state_tuple(states, shapes)
        actions, after = self.model.predict(as_policy_sees(observations, self.members), deterministic=True, **keywords)
        return actions, None if states is None else state_rows(after, None, shapes)

    def _named(self, others: tuple[Array, ...]) -> tuple[Array | None, Array | None]:
        """The states and the masks among the inputs that follow the observations."""
        return others[0] if self.policy.state_size else None, others[-1] if self.policy.needs_masks else None

    def _usable_rows(self, inputs: list[Any]) -> Array:
        """A user's code may overflow or raise far from its env's states. There is no right action to compare there."""
        errors: list[Exception] = []

        def usable(rows: Array) -> list[int]:
            try:
                if np.isfinite(self._predict(*_rows(inputs, rows))).all():
                    return list(rows)
            except Exception as error:
                errors.append(error)
            return [row for half in np.array_split(rows, 2) for row in usable(half)] if len(rows) > 1 else []

        rows = usable(np.arange(batch_size(inputs[0])))
        if len(rows) < 2 * sum(_BATCH_SIZES[:-1]):
            cause = first_line(errors[-1]) if errors else "its actions are not finite"
            raise ValueError(
                f"The export cannot be checked, since predict fails on most of the observation space ({cause}): "
                "check that the weights are finite, and that the space's bounds hold only what the policy can read"
            )
        return np.array(rows)

    def _agrees(self, found: Array, expected: Array, inputs: list[Any]) -> Array:
        """For each row, whether rounding explains the difference."""
        space, flat = self.policy.action_space, found.reshape(len(found), -1).astype(float)
        slack = self._slack(space, expected, inputs) if isinstance(space, spaces.Box) else 0
        agrees = np.zeros(len(found), bool) if isinstance(space, spaces.Box) else self._ties(found, expected, inputs)
        nearby = [expected.reshape(flat.shape)]
        while True:
            agrees |= ((flat >= np.min(nearby, axis=0) - slack) & (flat <= np.max(nearby, axis=0) + slack)).all(axis=1)
            if agrees.all() or len(nearby) > _N_NUDGES:
                return agrees
            nearby.append(self._predict(map_leaves(self._nudged, inputs[0]), *inputs[1:]).reshape(flat.shape))

    def _nudged(self, values: Array) -> Array:
        if not np.issubdtype(values.dtype, np.floating):
            return values
        return (values * (1 + self.rng.choice([-_NUDGE, _NUDGE], values.shape))).astype(values.dtype)

    def _slack(self, space: spaces.Box, expected: Array, inputs: list[Any]) -> Array:
        center, scale = center_and_scale(space)
        flat = expected.reshape(len(expected), -1)
        if np.issubdtype(space.dtype, np.floating):
            # Bounds may be far wider than the actions, and a share of their range would then hide any fault.
            origin = 0 if self.policy.scaler is None else self.policy.scaler.center.numpy()
            usual = np.abs(np.concatenate(self.actions).reshape(-1, len(scale)) - origin).mean(axis=0)
            return _TOLERANCE * (np.minimum(scale, usual) + np.abs(flat - origin)) + 2 * np.spacing(np.abs(flat))
        # A whole number may be rounded the other way, if the mean lay halfway between two.
        means = self._distribution(*inputs).mode().numpy().reshape(flat.shape)
        if self.policy.squash_output:
            means = center + scale * means
        return np.abs(means % 1 - 0.5) < _TIE * (scale + np.abs(means))

    def _ties(self, found: Array, expected: Array, inputs: list[Any]) -> Array:
        space, distribution = self.policy.action_space, self._distribution(*inputs)
        valid = np.array([action in space for action in found])
        found = np.where(valid.reshape(-1, *[1] * (found.ndim - 1)), found, expected)
        ours, theirs = (
            distribution.log_prob(th.as_tensor(actions - first_value(space)).float()) for actions in (found, expected)
        )
        return valid & ((ours - theirs).abs() < _TIE).numpy()

    def _distribution(self, observations: Observations, *others: Array) -> Any:
        states, masks = self._named(others)
        tensors, _ = self.policy.obs_to_tensor(as_policy_sees(observations, self.members))
        mask_logits = None if masks is None else to_mask_logits(masks, self.policy.action_space, len(masks))
        if states is not None:
            return self.policy.distribution_step(tensors, states, mask_logits)[0]
        return masked_distribution(self.policy, tensors, mask_logits)


def _are_close(found: Array, expected: Array) -> bool:
    """A state's entries may be small differences of large terms, so they get more slack than actions do."""
    usual = np.nan_to_num(np.abs(expected), posinf=0).mean(axis=0)
    slack = {"rtol": 10 * _TOLERANCE, "atol": 10 * _TOLERANCE * np.minimum(usual, 1) + _NUDGE}
    return found.shape == expected.shape and bool(np.isclose(found, expected, equal_nan=True, **slack).all())


def _rows(inputs: list[Any], rows: Array) -> list[Any]:
    return [take(part, rows) for part in inputs]


def first_line(error: BaseException) -> str:
    """The root cause of an error, briefly. Torch wraps it in others, each with a page of advice for its developers."""
    while error.__cause__ is not None:
        error = error.__cause__
    return f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0][:300]}"
