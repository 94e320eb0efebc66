"""The step of the methods whose critic's weights are the natural gradient."""

from sb3_pg_extras.core.base import PolicyGradient
from sb3_pg_extras.core.batch import Batch
from sb3_pg_extras.core.steps import Step, fixed_step, kl_step
from sb3_pg_extras.maths import Array


class NaturalSteps(PolicyGradient):
    """A KL-scaled step, or the plain one if there is a ``learning_rate``."""

    natural = True
    damping: float

    def default_learning_rate(self) -> None:
        return None

    def step(self, batch: Batch, direction: Array) -> Step:
        if self.learning_rate is not None:
            return fixed_step(batch.actor, self.lr_schedule(self._current_progress_remaining) * direction)
        return kl_step(batch, direction, self.scheduled("target_kl"), self.damping)[0]
