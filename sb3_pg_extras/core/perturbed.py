"""Methods that learn from episodes under perturbed weights."""

import math
import warnings
from collections.abc import Iterable
from dataclasses import replace
from typing import Any, ClassVar, NamedTuple

import numpy as np

from sb3_pg_extras.actors import make_actor
from sb3_pg_extras.actors.base import Actor
from sb3_pg_extras.actors.tuned import TunedActor
from sb3_pg_extras.collection.batch import Batch
from sb3_pg_extras.collection.plans import CollectionPlan, NoiseKind, Perturbations, draw_seed, pair_seeds, share_pairs
from sb3_pg_extras.collection.vec_normalize import normalized_members
from sb3_pg_extras.core.base import PolicyGradient
from sb3_pg_extras.core.collecting import env_position
from sb3_pg_extras.core.episodic import default_episodes
from sb3_pg_extras.core.tuning import stride
from sb3_pg_extras.maths import Array
from sb3_pg_extras.maths.perturbation import best_pairs
from sb3_pg_extras.maths.tuning import orthogonal_directions
from sb3_pg_extras.policies.spaces import Observations, members, take

# For a controller, in units of its scales: the length of the first perturbations, and that of the first step.
_FIRST_PERTURBATION = 0.5
FIRST_STEP = 0.65
# Up to this many weights, a controller's perturbations are orthogonal. Among more, random ones nearly are anyway.
_FEW_WEIGHTS = 100


class Pairs(NamedTuple):
    """Each pair's noise ε over the perturbed weights, and its returns under θ + σε and θ − σε."""

    noise: Array
    returns: Array


class PerturbationAlgorithm(PolicyGradient):
    """The base of a method whose batch is one episode under each of ``n_delta`` mirrored pairs of weight vectors.

    The perturbed weights never enter ``self.policy``, so evaluation and checkpoints see the unperturbed policy.
    A subclass takes the attributes below as arguments; :class:`FDPG` describes them.
    """

    n_delta: Any
    delta_std: Any
    n_top: int | None
    alive_bonus_offset: float
    max_episode_length: int
    deterministic = True
    needs_scores = False
    #: The default of ``learning_rate``, unless the policy is a controller.
    usual_learning_rate: ClassVar[float]

    def check_arguments(self) -> None:
        super().check_arguments()
        if self.n_top is not None and self.n_top > self.n_delta:
            raise ValueError(f"n_top must be at most n_delta, which is {self.n_delta}, not {self.n_top}")

    def predict(
        self,
        observation: Observations,
        state: tuple[Array, ...] | None = None,
        episode_start: Array | None = None,
        deterministic: bool = False,
        action_masks: Array | None = None,
    ) -> tuple[Array, tuple[Array, ...] | None]:
        """A policy that was trained without noise acts without it: its probabilities were never learned."""
        return super().predict(observation, state, episode_start, deterministic or self.deterministic, action_masks)

    def default_sizes(self) -> dict[str, int]:
        return {"n_delta": default_episodes(2 if self.tunes_controller else 8, self.n_envs)}

    def default_learning_rate(self) -> float | None:
        return None if self.tunes_controller else self.usual_learning_rate

    def _setup_model(self) -> None:
        super()._setup_model()
        if self.delta_std is None and self.tunes_controller:
            self.delta_std = _FIRST_PERTURBATION / math.sqrt(make_actor(self.policy).n_weights)
        elif self.delta_std is None:
            self.delta_std = 0.05

    def noise_kind(self) -> NoiseKind:
        """How each ε is drawn."""
        return "normal"

    def noise_scale(self) -> Array | float:
        """σ."""
        if (std := self.scheduled("delta_std")) == 0:
            raise ValueError("The schedule for delta_std gave 0, which leaves nothing to compare: keep it above 0")
        return std * (stride(self.training_state.memory) if self.learning_rate is None else 1)

    def perturbed(self, actor: Actor) -> Array:
        """True for each weight that can change an episode."""
        if isinstance(actor, TunedActor):
            return np.ones(actor.n_weights, dtype=bool)
        idle = getattr(self.policy, "log_std", None) if self.deterministic else None
        return np.concatenate([np.full(part.numel(), part is not idle) for part in actor.parameters.values()])

    def over_all_weights(self, actor: Actor, values: Array | float) -> Array:
        """A vector over the perturbed weights as one over all the actor's."""
        vector = np.zeros(actor.n_weights)
        vector[self.perturbed(actor)] = values
        return vector

    def waves(self, actor: Actor, rng: np.random.Generator) -> Iterable[CollectionPlan]:
        perturbed = self.perturbed(actor)
        n_pairs = int(perturbed.sum()) if self.noise_kind() == "coordinate" else self.n_delta
        episodes, seeds = share_pairs(n_pairs, self.n_envs), []
        if self.common_random_numbers:
            seeds = pair_seeds(episodes, env_position(self).seed, rng)
        pairs = Perturbations(
            self.noise_kind(), draw_seed(rng), range(n_pairs), self.noise_scale(), perturbed, self.deterministic
        )
        if isinstance(actor, TunedActor):
            pairs = self._for_controller(pairs, actor, rng)
        plan = CollectionPlan(draw_seed(rng), episodes=episodes, max_episode_length=self.max_episode_length)
        return [plan._replace(perturbations=pairs, env_seeds=seeds)]

    def _for_controller(self, pairs: Perturbations, actor: TunedActor, rng: np.random.Generator) -> Perturbations:
        """Pairs that fit between the bounds, and that try every direction before they return to one."""
        size, noise = actor.n_weights, pairs.noise
        if pairs.kind != "coordinate" and size <= _FEW_WEIGHTS:
            # ``estimate_gradient`` starts afresh, so that its mean is the gradient and training is not disturbed.
            earlier = self.training_state.memory.get("latest_directions", np.zeros(0))
            if earlier.shape[1:] != (size,) or not self._live.is_collecting:
                earlier = np.zeros((0, size))
            directions, earlier = orthogonal_directions(rng, len(noise), size, earlier)
            self.training_state = self.training_state.remembering(latest_directions=earlier)
            noise = directions * np.linalg.norm(noise, axis=1, keepdims=True)
        room = (actor.high - actor.low) / 2 / np.maximum(np.abs(noise).max(axis=0), 1)
        return replace(pairs, given=noise, scale=np.minimum(pairs.scale, room), bounds=(actor.low, actor.high))

    def _log_batch(self, batch: Batch) -> None:
        """The entropy says nothing about these episodes. What matters is whether each pair's started alike."""
        # VecNormalize's statistics move between the two episodes of a pair, so there equal starts look different.
        if not self.common_random_numbers or normalized_members(self.env):
            return
        starts = take(batch.observations, batch.bounds[:-1])
        pairs = [_in_pairs(batch, member.reshape(len(member), -1)) for member in members(starts)]
        shared = np.all([(pair[:, 0] == pair[:, 1]).all(axis=1) for pair in pairs], axis=0)
        self.logger.record("rollout/shared_starts", float(shared.mean()))
        if not shared.all():
            warnings.warn(
                "The two episodes of a pair began with different observations, though they had the same seed. The "
                "estimate stays unbiased, but is noisier: let the env draw from self.np_random after "
                "super().reset(seed=seed), or set common_random_numbers=False",
                stacklevel=2,
            )

    def sizes(self, batch: Batch) -> Array | float:
        """The σ that the batch was played with."""
        assert batch.perturbations is not None
        return batch.perturbations.scale

    def all_pairs(self, batch: Batch) -> Pairs:
        """Every pair of the batch."""
        returns = batch.episode_returns + self.alive_bonus_offset * batch.episode_totals(batch.discounts)
        assert batch.perturbations is not None
        return Pairs(batch.perturbations.noise, _in_pairs(batch, returns))

    def pairs(self, batch: Batch) -> Pairs:
        """The ``n_top`` best pairs."""
        noise, returns = self.all_pairs(batch)
        kept = slice(None) if self.n_top is None else best_pairs(returns, self.n_top)
        return Pairs(noise[kept], returns[kept])


def _in_pairs(batch: Batch, per_episode: Array) -> Array:
    """A value for each episode, with a row for each pair: first that under θ + σε, then that under θ − σε."""
    return per_episode[np.argsort(batch.episode_ids)].reshape(-1, 2, *per_episode.shape[1:])
