"""Adam on one flat vector: torch's optimiser spends longer dispatching than computing on a small network."""

import math
from dataclasses import dataclass

import numpy as np

from sb3_pg_extras.maths import Array


@dataclass
class Adam:
    """The running means of the gradient (``first``) and of its square (``second``), and the settings."""

    first: Array
    second: Array
    n_steps: int
    learning_rate: float
    betas: tuple[float, float]
    epsilon: float

    def descend(self, vector: Array, gradient: Array) -> None:
        """Take one step in place. ``gradient`` is used as scratch space."""
        beta1, beta2 = self.betas
        self.n_steps += 1
        self.first -= gradient
        self.first *= beta1
        self.first += gradient
        np.square(gradient, out=gradient)
        gradient *= 1 - beta2
        self.second *= beta2
        self.second += gradient
        correction = math.sqrt(1 - beta2**self.n_steps)
        step = np.sqrt(self.second, out=gradient)
        step += self.epsilon * correction
        np.divide(self.first, step, out=step)
        step *= self.learning_rate * correction / (1 - beta1**self.n_steps)
        vector -= step
