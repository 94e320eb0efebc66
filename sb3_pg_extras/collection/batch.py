"""What an estimator reads."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from sb3_pg_extras.actors.base import Actor, Scores
from sb3_pg_extras.collection.plans import Perturbations
from sb3_pg_extras.maths import Array
from sb3_pg_extras.maths.returns import last_steps
from sb3_pg_extras.maths.sequences import Sequences
from sb3_pg_extras.policies.spaces import Observations


@dataclass(frozen=True)
class Batch:
    """n steps, laid episode after episode. In a fixed-length rollout an "episode" may be only part of one.

    A batch stands alone: nothing in it changes when the policy moves, apart from ``actor``.

    :param actor: the live policy, which a step rule moves
    :param scores: the policy at these steps, as it was before the update: sums of ∇ log π, and Fisher-vector products
    :param actions: as the policy drew them, before any clipping; shape (n, action dimensions)
    :param log_probs: of each action under the policy that collected the batch; the unperturbed one for FDPG and PGPE
    :param rewards: raw, with no value added at a time limit
    :param advantages: TD(λ) advantages; with no critic, the γλ-discounted rewards to go (λ = 1 for whole episodes)
    :param returns: the critic's targets
    :param times: each step's t, from 0 at the start of its episode
    :param bounds: episode i is the steps from ``bounds[i]`` up to ``bounds[i + 1]``
    :param terminated: for each episode, whether it ended for good and not by a time limit or the rollout's end
    :param final_observations: for each episode that did not terminate, the observation after its last step
    :param offsets: what the action masks add to the logits, or None if there are no masks
    :param episode_ids: each episode's number in the plan, which says which perturbation played it
    :param perturbations: the plan's, if its episodes were played with perturbed weights
    :param sequences: for a policy with memory, the episodes' lengths and the states that they start from
    """

    actor: Actor
    scores: Scores
    gamma: float
    observations: Observations
    actions: Array
    log_probs: Array
    rewards: Array
    advantages: Array
    returns: Array
    values: Array
    times: Array
    bounds: Array
    terminated: Array
    final_observations: Observations
    offsets: Array | None
    episode_ids: Array
    perturbations: Perturbations | None
    sequences: Sequences | None = None

    def __len__(self) -> int:
        return len(self.rewards)

    @property
    def n_episodes(self) -> int:
        """The number of episodes, N in the formulas."""
        return len(self.bounds) - 1

    @property
    def is_uneventful(self) -> bool:
        """Whether every step pays the same and no episode terminates, so that no action shows itself to be better."""
        return bool(np.ptp(self.rewards) == 0 and not self.terminated.any())

    def scores_at(self, steps: slice | Array) -> Scores:
        """The policy at some of the steps."""
        return self.scores.subset(steps)

    @cached_property
    def discounts(self) -> Array:
        """γ^t for each step."""
        return self.gamma**self.times

    @cached_property
    def stops(self) -> Array:
        """True at each episode's last step."""
        return last_steps(self.bounds)

    @cached_property
    def episode_returns(self) -> Array:
        """``R = Σ γ^t r_t`` for each episode."""
        return self.episode_totals(self.discounts * self.rewards)

    def episode_totals(self, terms: Array) -> Array:
        """For each episode, the sum of one number a step."""
        return np.add.reduceat(terms, self.bounds[:-1])
