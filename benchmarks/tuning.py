"""How many episodes it takes to tune a controller, beside Nelder-Mead and CMA-ES.

    python benchmarks/tuning.py plants     the episodes that close 90% of the gap to the optimum
    python benchmarks/tuning.py oven       a PID through both policies
    python benchmarks/tuning.py picture    the curves on the movement primitive

Each result is stored when it is known, so a command that is interrupted goes on where it stopped.
"""

import argparse
import contextlib
import functools
import itertools
import json
from pathlib import Path

import cma
import matplotlib.pyplot as plt
import numpy as np
import plants
import torch as th
from plants import Controller, PlantEnv, play
from scipy.optimize import minimize
from scipy.stats import gmean
from torch.nn.utils import parameters_to_vector, vector_to_parameters

import sb3_pg_extras
from sb3_pg_extras.policies.effects import measure_scales

PLANTS = ["Motor", "Tanks", "Crane", "Lane", "Balance", "ViaPoint"]
#: A run that has not closed the gap by then counts as this many episodes.
BUDGET = 300
TEST_SEEDS = range(10**6, 10**6 + 50)
# Nelder-Mead's first simplex and CMA-ES's first σ, in units of the scales, without and with shared seeds. Each is the
# best of 0.25, 0.5 and 1 on the plants that this package's defaults were chosen on, which are not those here.
FIRST_SIZES = {"Nelder-Mead": (1.0, 1.0), "CMA-ES": (1.0, 0.5)}
SHARED = ", shared seeds"
BASELINES = [name + suffix for suffix in (SHARED, "") for name in FIRST_SIZES]
OURS = ["ENAC", "FDPG", "PGPE"]
#: With this ending, the env ignores the seeds that it is given, as a real machine does.
UNSEEDED = ", no seeds"


class Finished(Exception):
    """Stops a method from inside its callback."""


class UnseededEnv(PlantEnv):
    def reset(self, *, seed=None, options=None):
        return super().reset(seed=seed if self._np_random is None else None)


class Problem:
    """A controller as a black-box optimiser sees it: from its start, in units of the scales that ours measure."""

    def __init__(self, name):
        self.plant = getattr(plants, name)()
        self.controller = Controller(self.plant)
        self.start = parameters_to_vector(self.controller.parameters()).detach().numpy().astype(float)
        policy = self.model("FDPG", 0).policy
        measure_scales(policy, play(self.plant, self.controller, range(10))[1])
        self.scales, self.origin = policy.tuning.scale.numpy(), np.zeros(len(self.start))

    def model(self, method, seed):
        env = (UnseededEnv if method.endswith(UNSEEDED) else PlantEnv)(self.plant)
        cls = getattr(sb3_pg_extras, method.removesuffix(UNSEEDED))
        return cls("ControllerPolicy", env, policy_kwargs={"controller": Controller(self.plant)}, seed=seed)

    def cost(self, point, seeds=TEST_SEEDS):
        vector_to_parameters(th.tensor(self.start + self.scales * point).float(), self.controller.parameters())
        return -play(self.plant, self.controller, seeds)[0].mean()

    def least_cost(self):
        search = cma.CMAEvolutionStrategy(self.origin, 0.5, {"seed": 1, "verbose": -9, "maxfevals": 2000})
        return search.optimize(self.cost).result.fbest


def run(problem, method, seed, report):
    """Call ``report(episodes so far, cost on the test episodes)`` after each update, until it raises ``Finished``."""
    rng, is_shared, name = np.random.default_rng(seed), method.endswith(SHARED), method.removesuffix(SHARED)
    n_episodes, shared_seed = 0, rng.integers(10**6)

    def episode(point):
        nonlocal n_episodes
        n_episodes += 1
        return problem.cost(point, [shared_seed if is_shared else rng.integers(10**6)])

    if name == "Nelder-Mead":
        simplex = np.vstack([problem.origin, FIRST_SIZES[name][is_shared] * np.eye(len(problem.origin))])
        test_cost = functools.cache(problem.cost)
        options = {"initial_simplex": simplex, "xatol": 0, "fatol": 0, "maxfev": 10**4}
        minimize(
            episode,
            problem.origin,
            method=name,
            options=options,
            callback=lambda best: report(n_episodes, test_cost(tuple(best))),
        )
    elif name == "CMA-ES":
        search = cma.CMAEvolutionStrategy(
            problem.origin, FIRST_SIZES[name][is_shared], {"seed": seed + 1, "verbose": -9}
        )
        while True:
            points, shared_seed = search.ask(), rng.integers(10**6)
            search.tell(points, [episode(point) for point in points])
            report(n_episodes, problem.cost(search.mean))
    else:
        model = problem.model(method, seed)
        while True:
            model.learn(1, reset_num_timesteps=False)
            cost = -play(problem.plant, model.policy.controller, TEST_SEEDS)[0].mean()
            report(model.env.get_attr("n_episodes")[0], cost)


class Results:
    def __init__(self, folder):
        self.folder, self.problem = Path(folder), functools.cache(Problem)
        self.folder.mkdir(parents=True, exist_ok=True)

    def stored(self, name, measure):
        path = self.folder / f"{name}.json"
        if not path.exists():
            path.write_text(json.dumps(measure()))
        return json.loads(path.read_text())

    def curve(self, plant, method, seed, least):
        """Rows of episodes and the share of the gap that is left, until it is 10% and ``least`` episodes are played."""

        def measure():
            problem = self.problem(plant)
            first, best = self.stored(plant, lambda: [problem.cost(problem.origin), problem.least_cost()])
            rows = [(0, 1.0)]

            def report(n_episodes, cost):
                rows.append((n_episodes, (cost - best) / (first - best)))
                if n_episodes >= BUDGET or (n_episodes >= least and min(left for _, left in rows) <= 0.1):
                    raise Finished

            with contextlib.suppress(Finished):
                run(problem, method, seed, report)
            return rows

        return np.array(self.stored(f"{plant}-{method}-{seed}-{least}", measure))


def left_after(curve, n_episodes):
    return curve[np.searchsorted(curve[:, 0], n_episodes, side="right") - 1, 1]


def compare_on_plants(results, seeds):
    print("| Method |", " | ".join(PLANTS), "| Geometric mean | Runs that missed |\n|---|" + "--:|" * (len(PLANTS) + 2))
    for method in [*OURS, *BASELINES, "ENAC" + UNSEEDED]:
        curves = [[results.curve(plant, method, seed, 100 * (method == "ENAC")) for seed in seeds] for plant in PLANTS]
        needed = np.array([[curve[curve[:, 1] <= 0.1, 0].min(initial=BUDGET) for curve in row] for row in curves])
        cells = [f"{count:.0f}" for count in (*gmean(needed, axis=1), gmean(needed.ravel()), (needed == BUDGET).sum())]
        print(f"| {method} |", " | ".join(cells), "|", flush=True)
        if method == "ENAC":
            left = np.array([left_after(curve, 100) for row in curves for curve in row])
    print(f"\nAfter 100 episodes of ENAC the median gap is {np.median(left):.1%}, the worst {left.max():.0%},")
    print(f"and {(left > 0.1).sum()} of {len(left)} runs are above 10%.")


def tune_oven(results, seeds):
    plant = plants.Oven()

    def measure(method, policy, seed):
        start = {"gain": [5, 0.2, 0]} if policy == "LinearPolicy" else {"controller": Controller(plant)}
        model, rows = getattr(sb3_pg_extras, method)(policy, PlantEnv(plant), policy_kwargs=start, seed=seed), []
        while not rows or rows[-1][0] < 150:
            model.learn(1, reset_num_timesteps=False)
            returns, _ = play(plant, lambda obs: model.predict(obs.numpy(), deterministic=True)[0], range(1000, 1010))
            rows.append((model.env.get_attr("n_episodes")[0], returns.mean()))
        return rows

    print("| Method | Policy | Episodes to −15 | Score after 150 episodes |\n|---|---|---|---|")
    for method, policy in itertools.product(OURS, ("ControllerPolicy", "LinearPolicy")):
        names = {seed: f"Oven-{method}-{policy}-{seed}" for seed in seeds}
        curves = [
            np.array(results.stored(names[seed], functools.partial(measure, method, policy, seed))) for seed in seeds
        ]
        needed = [curve[curve[:, 1] >= -15, 0].min(initial=np.inf) for curve in curves]
        scores = [left_after(curve, 150) for curve in curves]
        spans = f"{min(needed):.0f} to {max(needed):.0f} | {min(scores):.1f} to {max(scores):.1f}"
        print(f"| {method} | {policy} | {spans} |", flush=True)


def draw_picture(results, seeds):
    figure, axes = plt.subplots(figsize=(8, 4.4), layout="constrained")
    episodes = np.arange(201)
    for method in [*OURS, "GPOMDP", "REINFORCE", *(name for name in BASELINES if name.endswith(SHARED))]:
        left = [left_after(results.curve("ViaPoint", method, seed, 200), episodes) for seed in seeds]
        style = "--" if method in BASELINES else "-"
        axes.plot(episodes, 100 * np.median(left, axis=0), style, label=method.replace(", ", ",\n"))
    axes.set(xlabel="Episodes", ylabel="Gap to the best cost that is left", yscale="log", xlim=(0, 200))
    axes.yaxis.set_major_formatter("{x:g}%")
    axes.set_title(f"A movement primitive with 10 weights: the median of {len(seeds)} seeds")
    axes.grid(alpha=0.3)
    figure.legend(loc="outside right center", frameon=False)
    figure.savefig(Path(__file__).parent.parent / "docs" / "images" / "tuning.png", dpi=110)


if __name__ == "__main__":
    commands = {"plants": compare_on_plants, "oven": tune_oven, "picture": draw_picture}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("command", choices=commands)
    parser.add_argument("--n-seeds", type=int, default=10)
    parser.add_argument("--folder", default="logs/tuning", help="where the results are stored")
    arguments = parser.parse_args()
    th.set_num_threads(1)
    commands[arguments.command](Results(arguments.folder), range(arguments.n_seeds))
