"""
Show the return rising above TRPO's lower bound, and how much faster a trust region climbs than the bound allows.

    python examples/improvement_bound.py improvement_bound.png
"""

import argparse
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy.special import rel_entr

from sb3_pg_extras.exact import conservative_policy_iteration, improvement_bound, minorize_maximize, three_state_mdp

MDP = three_state_mdp()
START = np.array([[0.2, -0.3], [0.5, 0.0], [-0.4, 0.4]])
TARGET_KL = 0.01


def trust_region_step(logits: np.ndarray) -> np.ndarray:
    """TRPO with exact inputs: a natural step, shortened until the mean KL is within the target."""
    direction, visits = MDP.natural_gradient(logits), MDP.occupancy(logits)
    # The natural gradient w solves F w = g, so the curvature w'Fw is w'g.
    curvature = np.vdot(direction, MDP.gradient(logits)) / visits.sum()
    step = np.sqrt(2 * TARGET_KL / curvature) * direction
    while np.average(rel_entr(MDP.policy(logits), MDP.policy(logits + step)).sum(axis=1), weights=visits) > TARGET_KL:
        step *= 0.8
    return logits + step


def trust_region_returns(goal: float) -> np.ndarray:
    """The return at the start and after each step, until it reaches the goal."""
    visited = [START]
    while MDP.objective(visited[-1]) < goal:
        visited.append(trust_region_step(visited[-1]))
    return np.array([MDP.objective(logits) for logits in visited])


def draw_bounds(axes: Axes) -> None:
    """The first updates all but lie on one line, so a slice along it shows each one's bound."""
    run = minorize_maximize(MDP, START, 4)
    direction = MDP.natural_gradient(START)
    line = np.linspace(-0.008, 0.04, 200)
    axes.plot(line, [MDP.objective(START + step * direction) for step in line], "black", label="return")
    steps = np.tensordot(run.logits - START, direction, axes=2) / np.vdot(direction, direction)
    for index, logits in enumerate(run.logits[:-1]):
        bounds = [improvement_bound(MDP, logits, START + step * direction).lower_bound for step in line]
        axes.plot(line, bounds, "tab:blue", lw=1, label=None if index else "lower bound at each policy")
    axes.vlines(steps[1:], run.lower_bounds, run.objectives[1:], "0.5", linestyles=":")
    axes.plot(steps[1:], run.lower_bounds, "^", color="tab:blue", label="its peak: the guarantee")
    axes.plot(steps, run.objectives, "ko", label="policies visited")
    axes.set_ylim(run.objectives[0] - 0.03, run.objectives[-1] + 0.03)
    axes.set(xlabel="step along the natural gradient", ylabel="return", title="Each update earns more than its bound")
    axes.legend(loc="upper left")


def draw_runs(axes: Axes, n_iterations: int) -> None:
    best = MDP.optimum().objective
    runs = {
        "maximising the bound": minorize_maximize(MDP, START, n_iterations).objectives,
        "conservative policy iteration": conservative_policy_iteration(MDP, START, n_iterations).objectives,
        f"TRPO, mean KL <= {TARGET_KL}": trust_region_returns(0.999 * best),
    }
    for name, returns in runs.items():
        axes.plot(np.arange(1, len(returns)), returns[1:], lw=2, label=name)
        if (arrived := np.flatnonzero(returns >= 0.99 * best)).size:
            print(f"{name}: 99% of the optimum after {arrived[0]} updates")
    axes.axhline(best, color="black", ls=":", label="optimum")
    axes.set(
        xscale="log", xlabel="updates", ylabel="return", title="The guarantee costs speed", ylim=(None, best + 1.6)
    )
    axes.legend(loc="upper left", ncols=2)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("output", type=Path, help="the picture to write")
    parser.add_argument("--iterations", type=int, default=1000, help="updates of the two guaranteed methods")
    arguments = parser.parse_args()
    arguments.output.parent.mkdir(parents=True, exist_ok=True)

    figure = Figure(figsize=(12, 4.4), layout="constrained")
    left, right = figure.subplots(1, 2)
    draw_bounds(left)
    draw_runs(right, arguments.iterations)
    figure.savefig(arguments.output)


if __name__ == "__main__":
    main()
