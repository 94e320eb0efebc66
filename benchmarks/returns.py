"""Measure the final returns of the shipped configs, and write the results page from the committed CSV files.

    python benchmarks/returns.py run [WORD ...]   make the missing experiments whose names hold one of the words
    python benchmarks/returns.py page             write docs/results.md and its plots
    python benchmarks/returns.py check            list the experiments whose short seeded run now gives other weights

Each experiment is one ``sb3-pg compare`` with a folder of its own, so a run can be stopped and started again. To
measure one afresh, delete its folder. Seeds 0 to 4 are for these results alone: tune on others.
"""

import argparse
import json
import shlex
import statistics
import subprocess
import sys
import zlib
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import torch
from threadpoolctl import threadpool_limits

from sb3_pg_extras.experiments import make_env, make_model, resolve_config
from sb3_pg_extras.experiments.comparison import Run, plot, read_results
from sb3_pg_extras.registry import ALGORITHMS

ROOT = Path(__file__).parent.parent
CLASSIC = ("CartPole-v1", "Pendulum-v1", "InvertedPendulum-v5", "Acrobot-v1")
TRPO = ("HalfCheetah", "Hopper", "Swimmer", "Walker2d", "Ant")
OTHERS = {
    "npg": ("HalfCheetah", "Hopper"),
    **dict.fromkeys(("gpomdp", "enac", "nac"), ("HalfCheetah",)),
    **dict.fromkeys(("fdpg", "pgpe"), ("Swimmer",)),
}


class Experiment(NamedTuple):
    algo: str
    env: str
    defaults: bool = False

    @property
    def is_peer(self) -> bool:
        return self.algo not in ALGORITHMS

    @property
    def label(self) -> str:
        return ALGORITHMS.get(self.algo, "sb3-contrib TRPO") + ", defaults" * self.defaults

    @property
    def folder(self) -> Path:
        return Path("benchmarks/results", self.env, self.algo.replace(":", "_") + "_defaults" * self.defaults)

    @property
    def n_seeds(self) -> int:
        return 3 if self.is_peer else 5

    def command(self) -> list[str]:
        words = ["compare", "--algo", self.algo, "--env", self.env, "--n-seeds", str(self.n_seeds)]
        if self.is_peer:
            words += ["--conf-file", "benchmarks/sb3_contrib_trpo.yml"]
        if self.defaults:
            words += ["--defaults", "-n", "100000" if self.env in CLASSIC else "1000000"]
        return [*words, "-f", self.folder.as_posix()]

    @property
    def fingerprint_file(self) -> Path:
        return ROOT / self.folder / "fingerprint.csv"

    def fingerprint(self) -> str:
        """A checksum of the weights after two or three updates. It is repeatable on one kind of processor."""
        torch.set_num_threads(1)
        threadpool_limits(1)
        config = resolve_config(self.algo, self.env, seed=0)
        if self.defaults:
            config = replace(config, hyperparams={"policy": "MlpPolicy"})
        model = make_model(config, make_env(config))
        model.learn(1).learn(model.num_timesteps, reset_num_timesteps=False)
        weights = b"".join(tensor.cpu().numpy().tobytes() for tensor in model.policy.state_dict().values())
        return f"steps,crc32\n{model.num_timesteps},{zlib.crc32(weights)}\n"

    def runs(self) -> list[Run]:
        """All its runs, or none while any is missing."""
        runs = read_results(ROOT / self.folder) if (ROOT / self.folder / "results.csv").exists() else []
        return [replace(run, algorithm=self.label) for run in runs] if len(runs) == self.n_seeds else []


#: By the name of the section's picture, and its title.
GROUPS = {
    ("trpo", "TRPO on MuJoCo, beside sb3-contrib's"): sorted(
        [
            *(Experiment("pg_trpo", f"{task}-v5") for task in TRPO),
            Experiment("pg_trpo", "HalfCheetah-v5", defaults=True),
            *(Experiment("sb3_contrib:TRPO", f"{task}-v5") for task in ("HalfCheetah", "Hopper", "Swimmer")),
        ],
        key=lambda experiment: TRPO.index(experiment.env.removesuffix("-v5")),
    ),
    ("others", "The other methods on MuJoCo"): [
        Experiment(key, f"{task}-v5") for key, tasks in OTHERS.items() for task in tasks
    ],
    ("classic", "Classic control"): [
        Experiment(key, env, defaults=env == "CartPole-v1") for env in CLASSIC for key in ALGORITHMS
    ],
    ("more", "TRPO on two more tasks"): [
        Experiment("pg_trpo", env) for env in ("LunarLander-v3", "MountainCarContinuous-v0")
    ],
}
EXPERIMENTS = [experiment for group in GROUPS.values() for experiment in group]

INTRODUCTION = """# Returns

The figures on this page were measured with release 0.1.0.

Each figure is the mean over seeds 0 to 4 (0 to 2 for sb3-contrib) of the final policy's return, with deterministic
actions over 20 episodes. A row uses the shipped config unless it says "defaults". sb3-contrib has the zoo's -v4
settings, from `benchmarks/sb3_contrib_trpo.yml`.

Configs and defaults were tuned on seeds from 100 up, but results on the reported seeds prompted further tuning of TRPO
on Ant, FDPG on Swimmer, and REINFORCE and TDActorCritic on Pendulum and Acrobot.

NPG and TRPO differ only when a step fails to raise the surrogate. If none does, one seed gives both the same return.

Seconds are for one run on one thread of a two-core AMD EPYC machine. Other programs shared the machine, which can move
a time by half; [benchmarks.md](benchmarks.md) has the timings of an idle one. The curves show training episodes, which
include exploration.

`python benchmarks/returns.py page` writes this page from the CSV files in `benchmarks/results/`, which also hold each
run's config and versions. To repeat a row, delete its folder there and use `python benchmarks/returns.py run`, which
calls, for example:
"""


def run(words: list[str]) -> None:
    for experiment in EXPERIMENTS:
        if any(word in f"{experiment.folder.as_posix()}/" for word in words or [""]) and not experiment.runs():
            subprocess.run([sys.executable, "-m", "sb3_pg_extras", *experiment.command()], cwd=ROOT, check=True)
            if not experiment.is_peer:
                experiment.fingerprint_file.write_text(experiment.fingerprint())


def check() -> None:
    ours = [experiment for experiment in EXPERIMENTS if experiment.runs() and not experiment.is_peer]
    changed = [str(each.folder) for each in ours if each.fingerprint() != each.fingerprint_file.read_text()]
    print(f"{len(ours) - len(changed)} of {len(ours)} experiments give the same weights")
    sys.exit(f"Measure these again: {', '.join(changed)}" if changed else 0)


def row(experiment: Experiment, runs: list[Run]) -> str:
    mean = statistics.mean(run.final_return for run in runs)
    seeds = ", ".join(f"{run.final_return:.0f}" for run in runs)
    seconds = statistics.mean(run.train_seconds for run in runs)
    cells = experiment.env, experiment.label, f"{runs[0].budget:,}", f"{mean:,.0f}", seeds, f"{seconds:.0f}"
    return f"| {' | '.join(cells)} |"


def section(name: str, title: str, experiments: list[Experiment]) -> Iterator[str]:
    measured = {experiment: runs for experiment in experiments if (runs := experiment.runs())}
    yield f"\n## {title}"
    if measured:
        yield "\n| Task | Method | Steps | Mean return | Each seed | Seconds |\n|---|---|--:|--:|---|--:|"
        yield from (row(experiment, runs) for experiment, runs in measured.items())
        picture = f"images/returns_{name}.png"
        # A method keeps one name and colour with or without the defaults, unless the plot shows both of those runs.
        same_name = name != "trpo"
        curves = [
            replace(r, algorithm=r.algorithm.split(",")[0]) if same_name else r for rs in measured.values() for r in rs
        ]
        plot(curves, ROOT / "docs" / picture)
        yield f"\n![Learning curves]({picture})"
    if missing := [f"{each.label} on {each.env}" for each in experiments if each not in measured]:
        yield f"\nNot measured: {'; '.join(missing)}."


def page() -> None:
    lines = [INTRODUCTION, f"```bash\nsb3-pg {shlex.join(EXPERIMENTS[0].command())}\n```"]
    versions: dict[str, set[str]] = {}
    for (name, title), experiments in GROUPS.items():
        lines += section(name, title, experiments)
        for made in (made for experiment in experiments for made in experiment.runs()):
            for package, version in json.loads(made.versions).items():
                versions.setdefault(package, set()).add(version)
    versions = {name: found for name, found in versions.items() if name not in ("source", "inputs")}
    cheetahs = [made for each in EXPERIMENTS if each.env == "HalfCheetah-v5" for made in each.runs()]
    plot([made for made in cheetahs if "TRPO" in made.algorithm], ROOT / "docs" / "images" / "returns_readme.png")
    lines += ["\n## Versions\n", ", ".join(f"{name} {' and '.join(sorted(found))}" for name, found in versions.items())]
    (ROOT / "docs" / "results.md").write_text("\n".join(lines) + "\n", encoding="utf-8")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("action", choices=["run", "page", "check"])
    parser.add_argument("words", nargs="*")
    arguments = parser.parse_args()
    {"run": lambda: run(arguments.words), "page": page, "check": check}[arguments.action]()
