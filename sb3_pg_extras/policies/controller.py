"""A policy whose actor is the user's own controller."""

import copy
import inspect
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.distributions import Distribution
from stable_baselines3.common.torch_layers import CombinedExtractor
from stable_baselines3.common.type_aliases import Schedule
from stable_baselines3.common.utils import obs_as_tensor
from torch import nn

from sb3_pg_extras.global_random import own_random_numbers
from sb3_pg_extras.maths.sequences import Sequences
from sb3_pg_extras.policies.base import NEEDS_STATE, MlpPolicy, critic_only
from sb3_pg_extras.policies.recurrence import unroll
from sb3_pg_extras.policies.spaces import Observations, batch_size, example_observations, leaf, leaves, take
from sb3_pg_extras.policies.tuning import Tuning


class ControllerPolicy(MlpPolicy):
    """Your module gives the Gaussian's mean in the env's units, or the logits. The policy adds the noise and a critic.

    In ``scales``, ``bounds`` and ``frozen``, a name is one of ``controller.named_parameters()``, a submodule, or an
    element such as ``"gains[2]"``. A value is one number, or an array in the parameter's shape.

    :param controller: an ``nn.Module`` from a batch of raw observations to a batch of actions or logits, or its class.
        The policy tunes a copy, which is ``policy.controller``. One with an attribute ``state_size`` keeps a state:
        it takes ``(observations, states)`` and returns ``(actions, next_states)``.
    :param controller_kwargs: the arguments of that class
    :param scales: by name, a change that matters. The others' scales are measured from their effect on the actions.
    :param bounds: by name, ``(low, high)``, with None for no limit. No episode is run outside them.
    :param frozen: the names of parameters that keep their values, as do those without ``requires_grad``
    :param net_arch: the hidden layers of the critic
    :param kwargs: as for SB3's ``ActorCriticPolicy``. A features extractor feeds only the critic.
    """

    tuning: Tuning

    def __init__(
        self,
        observation_space: spaces.Space,
        action_space: spaces.Space,
        lr_schedule: Schedule,
        controller: nn.Module | type[nn.Module] | None = None,
        controller_kwargs: dict[str, Any] | None = None,
        scales: Mapping[str, Any] | None = None,
        bounds: Mapping[str, Any] | None = None,
        frozen: Iterable[str] | None = None,
        net_arch: list[int] | dict[str, list[int]] | None = None,
        **kwargs: Any,
    ) -> None:
        if kwargs.get("use_sde"):
            raise ValueError("use_sde makes its noise from a hidden layer, which ControllerPolicy lacks: leave it out")
        if isinstance(net_arch, dict) and net_arch.get("pi"):
            raise ValueError("ControllerPolicy's actor is the controller alone: drop pi from net_arch")
        if isinstance(observation_space, spaces.Dict):
            kwargs.setdefault("features_extractor_class", CombinedExtractor)
        super().__init__(observation_space, action_space, lr_schedule, net_arch=critic_only(net_arch), **kwargs)
        assert isinstance(self.action_net, nn.Linear)
        self.n_outputs, self.action_net = self.action_net.out_features, nn.Identity()
        # A new policy is on the CPU until its model moves it, and the user's module may be on a GPU.
        self.controller = _own_copy(controller, controller_kwargs).cpu().eval()
        self.state_size = _state_size(self.controller)
        if any(parameter.dtype == th.float64 for parameter in self.controller.parameters()):
            self.double()
        self.tuning_kwargs = {"scales": scales, "bounds": bounds, "frozen": frozen}
        parameters = {name: each for name, each in self.controller.named_parameters() if each.is_floating_point()}
        self.tuning = Tuning(parameters, self.n_outputs, scales, bounds, frozen)
        self._renew_optimizer(lr_schedule)
        #: False for a controller that can take only one observation at a time, as one that uses ``.item()``.
        self.takes_batches = self._try_controller()

    def controller_inputs(self, obs: Observations) -> Observations:
        """Copies, which the controller may edit, in the env's shapes: floats for a Box, and integers for choices."""
        dtype, inputs = self.value_net.weight.dtype, {}
        for key, space in leaves(self.observation_space).items():
            values = leaf(obs, key).reshape(-1, *(space.shape or ()))
            inputs[key] = values.to(th.long if hasattr(space, "start") else dtype, copy=True)
        return inputs.get(None, inputs)

    def outputs(self, obs: Observations, sequences: Sequences | None = None) -> th.Tensor:
        """The means or the logits, one row an observation. A controller with a state needs the sequences."""
        if not self.state_size:
            return self._run_all(self.controller_inputs(obs))
        if sequences is None:
            raise ValueError(NEEDS_STATE)
        return unroll(self.latent_step, obs, sequences, self.value_net.weight)[0]

    def latents_over(self, obs: Observations, sequences: Sequences) -> th.Tensor:
        return self.outputs(obs, sequences)

    def latent_step(self, obs: Observations, state: th.Tensor) -> tuple[th.Tensor, th.Tensor]:
        both = self._run_all(self.controller_inputs(obs), state)
        return both[:, : self.n_outputs], both[:, self.n_outputs :]

    def _run_all(self, *inputs: Observations) -> th.Tensor:
        if self.takes_batches:
            return self._run(*inputs)
        rows = (slice(row, row + 1) for row in range(batch_size(inputs[0])))
        return th.cat([self._run(*(take(part, row) for part in inputs)) for row in rows])

    def _run(self, inputs: Observations, state: th.Tensor | None = None) -> th.Tensor:
        """The outputs, and beside them the next state if there is one."""
        if state is None:
            return self._as_rows(self.controller(inputs), self.n_outputs)
        outputs, after = self.controller(inputs, state.clone())
        return th.cat([self._as_rows(outputs, self.n_outputs), self._as_rows(after, self.state_size)], dim=1)

    def _as_rows(self, values: Any, width: int) -> th.Tensor:
        if not isinstance(values, th.Tensor):
            values = th.as_tensor(np.asarray(values))
        return values.to(self.value_net.weight).reshape(-1, width)

    def get_distribution(self, obs: Observations) -> Distribution:
        return self._get_action_dist_from_latent(self.outputs(obs))

    def forward(self, obs: Observations, deterministic: bool = False) -> tuple[th.Tensor, th.Tensor, th.Tensor]:
        distribution = self.get_distribution(obs)
        actions = distribution.get_actions(deterministic)
        shape = (-1, *(self.action_space.shape or ()))
        return actions.reshape(shape), self.predict_values(obs), distribution.log_prob(actions)

    def evaluate_actions(self, obs: Observations, actions: th.Tensor) -> tuple[th.Tensor, th.Tensor, th.Tensor | None]:
        distribution = self.get_distribution(obs)
        return self.predict_values(obs), distribution.log_prob(actions), distribution.entropy()

    def examples(self, n_states: int) -> Observations:
        """Made-up observations, to try the controller on."""
        return obs_as_tensor(example_observations(self.observation_space, n_states), self.device)

    @th.no_grad()
    def _try_controller(self) -> bool:
        """Raise if it cannot act on one observation, and return whether it acts just the same on a batch."""
        examples, states = self.examples(5), th.linspace(0, 1, 5).outer(th.ones(self.state_size))

        def run(rows: slice) -> th.Tensor:
            state = states[rows].to(self.value_net.weight) if self.state_size else None
            with own_random_numbers(0):
                return self._run(self.controller_inputs(take(examples, rows)), state)

        try:
            *alone, again = [run(slice(row, row + 1)) for row in (0, 1, 2, 3, 4, 0)]
            if len(alone[0]) != 1:
                raise ValueError(f"it gave {alone[0].numel()} numbers")
        except Exception as error:
            meaning = "action" if isinstance(self.action_space, spaces.Box) else "logit"
            with_state = f". It must also take states of shape (batch, {self.state_size}), and return the next ones"
            raise ValueError(
                f"The controller failed on a batch of one observation ({type(error).__name__}: {error}): it must take "
                f"a batch from {self.observation_space}, whose first axis counts the observations, and return "
                f"{self.n_outputs} {meaning}(s) for each{with_state if self.state_size else ''}"
            ) from error
        if not th.allclose(again, alone[0], equal_nan=True):
            raise ValueError(
                "The controller gave two answers to one observation, so it remembers earlier calls, and that would mix "
                "up envs and episodes: give it a state_size, and have forward(observations, states) return "
                "(actions, next_states)"
            )
        try:
            together, apart = run(slice(None)), th.cat(alone)
        except Exception:
            return False
        tolerance = 1e-4 * float(apart.nan_to_num(0, 0, 0).abs().max())
        return together.shape == apart.shape and th.allclose(together, apart, atol=tolerance, equal_nan=True)

    def _get_constructor_parameters(self) -> dict[str, Any]:
        return super()._get_constructor_parameters() | {"controller": self.controller, **self.tuning_kwargs}


def _state_size(controller: nn.Module) -> int:
    """Only a ``forward`` that takes a state has one: in other modules, ``state_size`` may mean the env's state."""
    size, signature = getattr(controller, "state_size", None), _signature(controller)
    if size is None or (signature is not None and len(signature.parameters) < 2):
        return 0
    if not isinstance(size, int | np.integer) or size < 0:
        raise ValueError(f"The controller's state_size must be the count of the numbers that it keeps, not {size!r}")
    return int(size)


def _signature(controller: nn.Module) -> inspect.Signature | None:
    try:
        return inspect.signature(controller.forward)
    except ValueError:  # A TorchScript method has none.
        return None


def _own_copy(controller: Any, kwargs: dict[str, Any] | None) -> nn.Module:
    if isinstance(controller, type) and issubclass(controller, nn.Module):
        # The class may keep its arguments, such as an array of gains, as the memory of its parameters.
        return controller(**copy.deepcopy(kwargs or {}))
    if not isinstance(controller, nn.Module):
        raise ValueError(
            f"ControllerPolicy needs an nn.Module or its class, not {controller!r}: pass policy_kwargs="
            "{'controller': module}, with the numbers to tune as its nn.Parameters"
        )
    if kwargs:
        raise ValueError("controller_kwargs is for a class, and the controller is already built: give its class")
    return copy.deepcopy(controller)
