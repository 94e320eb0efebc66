"""Scores of a policy with memory."""

from itertools import pairwise
from typing import Any

import numpy as np
import torch as th
from stable_baselines3.common.distributions import Distribution

from sb3_pg_extras.actors.autograd_scores import AutogradScores
from sb3_pg_extras.actors.base import Scores
from sb3_pg_extras.actors.chunks import ChunkedScores
from sb3_pg_extras.actors.vectors import join
from sb3_pg_extras.maths import Array
from sb3_pg_extras.maths.sequences import Sequences
from sb3_pg_extras.policies.masks import with_masks
from sb3_pg_extras.policies.spaces import Observations, chunks, take


class SequenceScores(AutogradScores):
    """The distribution at a step comes from running the policy over the step's sequence, up to that step.

    :param observations: those of whole sequences. The actions and the masks are only those of the steps.
    :param steps: where the steps lie among the observations
    """

    def __init__(
        self,
        actor: Any,
        snapshot: list[th.Tensor],
        observations: Observations,
        actions: Array,
        mask_logits: Array | None,
        sequences: Sequences,
        steps: Array,
    ) -> None:
        super().__init__(actor, snapshot, observations, actions, mask_logits)
        self._sequences, self._steps = sequences, steps

    def subset(self, steps: slice | Array) -> "SequenceScores":
        sequences, rows, places = self._sequences.leading_to(self._steps[steps])
        # A slice takes no copy, and images are most of a run's memory.
        is_range = len(rows) and rows[-1] - rows[0] == len(rows) - 1
        observations = take(self._observations, slice(rows[0], rows[-1] + 1) if is_range else rows)
        actions, mask_logits = (
            self._drawn_actions[steps],
            None if self._mask_logits is None else self._mask_logits[steps],
        )
        return SequenceScores(self._actor, self._snapshot, observations, actions, mask_logits, sequences, places)

    def _run_policy(self, rows: slice) -> Distribution:
        policy, steps = self._actor.policy, self._steps[rows]
        latents = policy.latents_over(self._inputs, self._sequences)
        if not np.array_equal(steps, np.arange(len(latents))):
            latents = latents[steps]
        mask_logits = None if self._mask_logits is None else self._mask_logits[rows]
        return with_masks(policy._get_action_dist_from_latent(latents), mask_logits)

    def _span_sum(self, start: int, stop: int, weights: Array) -> Array:
        part = self.subset(slice(start, stop))
        return join([part._gradient(part._weighted(part._distribution().log_prob(part._actions), weights))])


def in_whole_sequences(scores: SequenceScores) -> Scores:
    """The scores as they are, or, if their batch is large, in chunks that cut no sequence."""
    usual, sequences = chunks(scores._observations), scores._sequences
    if len(usual) <= 1:
        return scores
    chunk_of_step = (sequences.firsts // usual[0].stop)[sequences.owners(scores._steps)]
    edges = [0, *(np.flatnonzero(np.diff(chunk_of_step)) + 1).tolist(), len(chunk_of_step)]
    return ChunkedScores(scores, [slice(*span) for span in pairwise(edges)], in_whole_sequences)
