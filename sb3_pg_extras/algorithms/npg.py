"""Natural policy gradient (Kakade, 2001)."""

from typing import Any

from sb3_pg_extras.algorithms.natural_gradient import NaturalGradientAlgorithm
from sb3_pg_extras.collection.batch import Batch
from sb3_pg_extras.core.annotations import PositiveSchedule
from sb3_pg_extras.core.steps import Step, fixed_step
from sb3_pg_extras.maths import Array


class NPG(NaturalGradientAlgorithm):
    """Solve ``(F + ρI) x = ĝ`` by conjugate gradients, for the actor-critic gradient ĝ and the Fisher matrix F.

    The step is ``sqrt(2δ / x'Fx) x``, shrunk until the KL that it really makes is within δ.

    :param args: those of :class:`TRPO`, with the same defaults
    :param step_size: a number or a schedule gives the plain step ``θ += step_size · x``, with no limit on the KL
        and no ``std_step_scale`` or ``barrier_coef``
    :param kwargs: those of :class:`TRPO`, with the same defaults
    """

    def __init__(self, *args: Any, step_size: PositiveSchedule | None = None, **kwargs: Any) -> None:
        self.step_size = step_size
        super().__init__(*args, **kwargs)

    def step(self, batch: Batch, direction: Array) -> Step:
        if self.step_size is not None:
            return fixed_step(batch.actor, self.scheduled("step_size") * direction)
        return self.search(batch, direction)[0]
