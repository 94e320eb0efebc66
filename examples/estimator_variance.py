"""
Measure each baseline's variance, and each estimator's angle to the truth, against the size of the batch.

    python examples/estimator_variance.py estimator_variance.png
"""

import argparse
from pathlib import Path
from typing import Any

import numpy as np
import torch as th
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from sb3_pg_extras import ENAC, FDPG, GPOMDP, NAC, NPG, REINFORCE, TDActorCritic
from sb3_pg_extras.exact import EstimatorReport, TabularEnv, measure_estimator, three_state_mdp

MDP, HORIZON = three_state_mdp(), 5
LOGITS = np.array([[0.2, -0.3], [0.5, 0.0], [-0.4, 0.4]])
MEAN_LENGTH = MDP.occupancy(LOGITS, horizon=HORIZON, discount_scores=False).sum()
EPISODES = np.array([4, 8, 16, 32])

BASELINE_STYLES = {"none": ":", "mean": "--", "optimal": "-"}
COLORS = {REINFORCE: "C0", GPOMDP: "C1", FDPG: "C2", ENAC: "C3", NAC: "C4", TDActorCritic: "C5", NPG: "C6"}
# TRPO's direction is NPG's. PGPE ascends another objective, the return of deterministic policies with noisy weights.
OTHERS: dict[str, tuple[type, dict[str, Any]]] = {
    "FDPG": (FDPG, {"deterministic": False, "delta_std": 0.5}),
    "ENAC": (ENAC, {}),
    "NAC": (NAC, {"critic_features": "linear"}),
    "TDActorCritic, true critic": (TDActorCritic, {"normalize_advantage": False}),
    "NPG, true critic": (NPG, {"normalize_advantage": False}),
}


def build(algorithm: Any, n_episodes: int, **options: Any) -> Any:
    """A model at the reference policy, whose batch costs about as many steps as ``n_episodes`` episodes."""
    if algorithm.bootstraps:
        options["n_steps"] = round(n_episodes * MEAN_LENGTH)
    elif algorithm is FDPG:
        options["n_delta"] = n_episodes // 2
    else:
        options["n_episodes"] = n_episodes
    env = TabularEnv(MDP, HORIZON)
    model = algorithm("LinearPolicy", env, gamma=MDP.gamma, policy_kwargs={"net_arch": []}, seed=n_episodes, **options)
    with th.no_grad():
        model.policy.action_net.weight.copy_(th.as_tensor(LOGITS.T))
        model.policy.value_net.weight.copy_(th.as_tensor(MDP.value(LOGITS)))
        model.policy.value_net.bias.zero_()
    return model


def measure(algorithm: type, n_batches: int, **options: Any) -> list[EstimatorReport]:
    """One report for each batch size."""
    return [measure_estimator(build(algorithm, size, **options), n_batches) for size in EPISODES.tolist()]


def draw_variance(axes: Axes, reports: list[EstimatorReport], **style: Any) -> None:
    variance, error = np.array([(report.variance, report.variance_error) for report in reports]).T
    axes.errorbar(EPISODES, variance, error, capsize=2, **style)


def draw_angle(axes: Axes, reports: list[EstimatorReport], **style: Any) -> None:
    angle, error = np.array([(report.angle, report.angle_error) for report in reports]).T
    axes.errorbar(EPISODES, angle, error, capsize=2, **style)


def draw(left: Axes, right: Axes, n_batches: int) -> None:
    for algorithm in REINFORCE, GPOMDP:
        name, color = algorithm.__name__, COLORS[algorithm]
        reports = {baseline: measure(algorithm, n_batches, baseline=baseline) for baseline in BASELINE_STYLES}
        for baseline, line in BASELINE_STYLES.items():
            draw_variance(left, reports[baseline], color=color, ls=line, label=f"{name}, {baseline}")
        draw_angle(right, reports["optimal"], color=color, label=name)
    # These aim at directions of different lengths, so their angles can be compared but not their variances.
    for name, (other, options) in OTHERS.items():
        draw_angle(right, measure(other, max(2, n_batches // 2), **options), color=COLORS[other], label=name)

    left.set(yscale="log", ylabel="variance of one batch's gradient", title="Baselines, on the same batches")
    right.set(ylabel="mean angle to the exact target (degrees)", ylim=(0, None), title="Estimators")
    for axes in left, right:
        axes.set(xscale="log", xlabel="episodes in a batch")
        axes.set_xticks(EPISODES, map(str, EPISODES))
        axes.set_xticks([], minor=True)
        axes.legend(loc="upper center", bbox_to_anchor=(0.5, -0.13), ncols=2, handlelength=4, frameon=False)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("output", type=Path, help="the picture to write")
    parser.add_argument("--batches", type=int, default=300, help="batches behind each variance")
    arguments = parser.parse_args()
    arguments.output.parent.mkdir(parents=True, exist_ok=True)

    figure = Figure(figsize=(12, 5.6), layout="constrained")
    left, right = figure.subplots(1, 2)
    draw(left, right, arguments.batches)
    figure.savefig(arguments.output)


if __name__ == "__main__":
    main()
