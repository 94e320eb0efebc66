"""Trust region policy optimisation (Schulman et al., 2015)."""

import numpy as np

from sb3_pg_extras.actors.base import Trial
from sb3_pg_extras.algorithms.npg import NPG
from sb3_pg_extras.core.batch import Batch
from sb3_pg_extras.core.steps import Step
from sb3_pg_extras.maths import Array


class TRPO(NPG):
    """NPG's direction, with a line search that also requires the surrogate ``L = mean(π_θ/π_old · Â)`` to rise.

    It takes :class:`NPG`'s arguments, but for ``step_size``, and so every keyword of sb3-contrib's TRPO. There,
    ``target_kl`` bounds each action dimension's mean KL; here it bounds the joint action's, which is their sum.
    """

    @classmethod
    def argument_names(cls) -> set[str]:
        return super().argument_names() - {"step_size"}

    def check_arguments(self) -> None:
        super().check_arguments()
        if self.step_size is not None:
            raise TypeError("TRPO has no argument 'step_size': set target_kl, or use NPG")

    def step(self, batch: Batch, direction: Array) -> Step:
        weights, (advantages, unit) = self.step_weights(batch), self.advantages(batch)
        entropy = batch.scores.entropy()

        def gain(trial: Trial) -> float:
            """L(θ) − L(θ_old)."""
            bonus = self.ent_coef * (trial.entropy - entropy)
            return float(weights @ (np.expm1(trial.log_ratio) * advantages / unit + bonus))

        step, trial = self.search(batch, direction, improves=lambda trial: 0 < gain(trial) < np.inf)
        surrogate = float(weights @ advantages) / unit + (0.0 if trial is None else gain(trial))
        return Step(step.moved, step.logs | {"policy_objective": surrogate})
