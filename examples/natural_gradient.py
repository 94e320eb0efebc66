"""
Follow the exact vanilla and natural gradients on two problems where the vanilla one stalls.

    python examples/natural_gradient.py natural_gradient.png
"""

import argparse
from collections.abc import Callable
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from sb3_pg_extras.exact import scalar_lqr, two_state_mdp

COLORS = {"vanilla": "tab:orange", "natural": "tab:blue"}
MDP, REGULATOR = two_state_mdp(), scalar_lqr()
#: One parameter for each state: the logit of staying there.
FEATURES = np.array([[[1, 0], [0, 0]], [[0, 1], [0, 0]]])

Field = Callable[[np.ndarray], np.ndarray]


def two_state_returns(natural: bool, n_steps: int) -> np.ndarray:
    """The return after each step, from a policy that mostly stays in the poor state and leaves the rich one."""
    direction = MDP.natural_gradient if natural else MDP.gradient
    stay = np.array([0.9, 0.1])
    theta, returns = np.log(stay / (1 - stay)), []
    for _ in range(n_steps):
        theta = theta + 0.05 * direction(theta, FEATURES)
        returns.append(MDP.objective(theta, FEATURES))
    return np.array(returns)


def regulator_field(natural: bool) -> Field:
    """The unit direction of ascent at a point (gain, σ)."""

    def field(point: np.ndarray) -> np.ndarray:
        gain, std = point
        # The solver works in log σ. In σ, a gradient is divided by σ, and a natural gradient is multiplied by it.
        if natural:
            direction = REGULATOR.natural_gradient([[gain]], np.log(std)) * [1, std]
        else:
            direction = REGULATOR.gradient([[gain]], np.log(std)) / [1, std]
        return direction / np.linalg.norm(direction)

    return field


def regulator_path(field: Field) -> np.ndarray:
    """Follow a field until the policy no longer explores."""
    path = [np.array([-1.5, 0.5])]
    while path[-1][1] >= 0.01:
        path.append(path[-1] + 0.001 * field(path[-1]))
    return np.array(path)


def draw_two_states(axes: Axes, n_steps: int) -> None:
    for name, color in COLORS.items():
        axes.plot(np.arange(1, n_steps + 1), two_state_returns(name == "natural", n_steps), color, lw=2, label=name)
    axes.axhline(MDP.optimum().objective, color="black", ls=":", label="optimum")
    axes.set(xscale="log", xlabel="gradient steps", ylabel="return", title="Two states: vanilla stays on a plateau")
    axes.legend(loc="center right")


def draw_regulator(axes: Axes, name: str) -> None:
    field = regulator_field(name == "natural")
    gains, stds = np.meshgrid(np.linspace(-1.7, -0.3, 15), np.linspace(0.04, 0.6, 11))
    arrows = np.apply_along_axis(field, 0, np.array([gains, stds]))
    axes.quiver(gains, stds, *arrows, angles="xy", pivot="middle", color="0.7", scale=24)
    path = regulator_path(field)
    axes.plot(*path.T, COLORS[name], lw=2.5, marker="o", markevery=[0], label=f"{name} path")
    axes.plot(REGULATOR.optimum().gain[0, 0], 0, "k*", ms=12, label="optimum")
    axes.set(xlabel="gain", ylabel="exploration σ", title=f"Regulator: {name} ends at gain {path[-1, 0]:.2f}")
    axes.legend(loc="upper right", framealpha=1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("output", type=Path, help="the picture to write")
    parser.add_argument("--steps", type=int, default=10_000, help="gradient steps on the two-state problem")
    arguments = parser.parse_args()
    arguments.output.parent.mkdir(parents=True, exist_ok=True)

    figure = Figure(figsize=(13, 4), layout="constrained")
    left, middle, right = figure.subplots(1, 3)
    draw_two_states(left, arguments.steps)
    draw_regulator(middle, "vanilla")
    draw_regulator(right, "natural")
    figure.savefig(arguments.output)


if __name__ == "__main__":
    main()
