"""The flags of the ``sb3-pg`` command. This module imports no torch, so that ``--help`` is quick."""

import argparse
from typing import Any, NoReturn

from sb3_pg_extras.registry import ALGORITHMS

_ALGO_HELP = f"{', '.join(ALGORITHMS)}, trpo (the same as pg_trpo), or package:Class for any SB3 algorithm"
_VEC_ENVS = ["dummy", "subproc", "gymnasium", "sync", "async"]
_VEC_ENV_HELP = "SB3's dummy (default) or subproc; Gymnasium's sync or async; gymnasium: the native one, or else sync"
_WORDS: dict[str, Any] = {"nargs": "+", "action": "extend", "default": []}
_PAIRS: dict[str, Any] = {**_WORDS, "metavar": "KEY:VALUE"}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"sb3-pg: error: {message}; see {self.prog} --help\n")


def integer(text: str) -> int:
    """Read a whole number, which may be written as ``1e5``."""
    if not float(text).is_integer():
        raise ValueError(text)
    return int(float(text))


def optional_integer(text: str) -> int | None:
    """Read a whole number. As in the zoo, -1 asks for the default."""
    return None if integer(text) == -1 else integer(text)


def positive_integer(text: str) -> int:
    """Read a count."""
    if integer(text) < 1:
        raise argparse.ArgumentTypeError(f"must be at least 1, not {text}")
    return integer(text)


def _add_env_arguments(parser: argparse.ArgumentParser, device: str = "auto") -> None:
    add = parser.add_argument
    add("--env-kwargs", **_PAIRS, help="keywords for the env, added to the config's")
    add("--gym-packages", **_WORDS, metavar="MODULE", help="installed or local modules that register envs")
    add("--device", default=device, help=f"the torch device (default: {device})")


def _add_train(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--algo", help=_ALGO_HELP)
    add("--env", help="a Gymnasium id")
    _add_env_arguments(parser)
    add("-n", "--n-timesteps", type=positive_integer, metavar="N", help="budget in env steps; on resuming, N more")
    add("--seed", type=optional_integer, help="default: drawn at random, and recorded")
    add("-conf", "--conf-file", metavar="YAML", help="a config in the zoo's layout (default: the shipped one)")
    add("--entry", help="the config's entry to use (default: the env's, then 'default')")
    add("-params", "--hyperparams", **_PAIRS, help="values that replace the config's, as in gamma:0.9")
    add("-i", "--trained-agent", metavar="MODEL", help="a run folder or zip to resume, or to warm-start from")
    add("--vec-env", choices=[*_VEC_ENVS, "workers"], help=f"{_VEC_ENV_HELP}; workers: one for each core")
    add("--workers", type=positive_integer, metavar="N", help="share the config's n_envs among N worker processes")
    add("--scheduler", metavar="ADDRESS", help="put the workers on this Dask scheduler's cluster")
    add("--num-threads", type=integer, default=-1, metavar="N", help="torch's threads (default: torch's choice)")
    add = parser.add_argument_group("output").add_argument
    add("-f", "--log-folder", metavar="FOLDER", help="runs go to FOLDER/ALGO/ENV_NUMBER (default: logs)")
    add("--eval-freq", type=integer, metavar="N", help="env steps between evaluations, -1: none (default: 25000)")
    add("--eval-episodes", type=positive_integer, metavar="N", help="episodes of an evaluation (default: 5)")
    add("--eval-env-kwargs", **_PAIRS, help="keywords for the evaluation env, added to the training env's")
    add("--save-freq", type=integer, metavar="N", help="env steps between checkpoints, -1: none (default: 10 s)")
    add("--keep-checkpoints", type=positive_integer, metavar="N", help="keep only the newest N checkpoints")
    add("-tb", "--tensorboard-log", metavar="FOLDER", help="where to write TensorBoard's files")
    add("--log-interval", type=optional_integer, metavar="N", help="updates between logs, -2: none (default: 1)")
    add("-P", "--progress", action="store_true", help="show a progress bar")
    add("--verbose", type=integer, default=1, help="0 prints only warnings and the result (default: 1)")


def _add_evaluate(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("path", help="a run folder, ours or the zoo's, or a model's zip")
    add("--n-episodes", "--eval-episodes", type=positive_integer, default=20, metavar="N", help="default: 20")
    add("--seed", type=integer, default=0, help="default: 0")
    add("--stochastic", dest="deterministic", action="store_false", help="sample actions, not take the most likely")
    add("--render", action="store_true", help="show the episodes in a window")
    add("--json", action="store_true", help="print the result, with every episode, as JSON")
    add("--env", help="a Gymnasium id (default: the run's)")
    _add_env_arguments(parser)
    add("--vec-env", choices=_VEC_ENVS, help="gymnasium: the native vector env; others: one env (default: the run's)")
    add("--algo", help="the algorithm of a zip that is not ours and lies in no run folder")
    add("-conf", "--conf-file", metavar="YAML", help="the env's wrappers, for a zip that lies in no run folder")
    _add_which_model(parser)


def _add_which_model(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("which model (default: the final one)").add_mutually_exclusive_group().add_argument
    add("--load-best", dest="which", action="store_const", const="best", help="the best one that training evaluated")
    add("--load-checkpoint", dest="which", type=integer, metavar="STEPS", help="the checkpoint at this env step")
    add("--load-last-checkpoint", dest="which", action="store_const", const="last", help="the newest checkpoint")


def _add_export(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("path", help="a run folder or a model's zip")
    add("output", help="the file to write: NAME.onnx, NAME.pt2 or NAME.npz")
    add("--gym-packages", **_WORDS, metavar="MODULE", help="modules that define the model's classes or its env")
    _add_which_model(parser)


def _add_compare(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--algo", **_WORDS, required=True, help=_ALGO_HELP)
    add("--env", **_WORDS, required=True, help="Gymnasium ids")
    _add_env_arguments(parser, device="cpu")
    add("--vec-env", choices=_VEC_ENVS, help=_VEC_ENV_HELP)
    add("-n", "--n-timesteps", type=positive_integer, metavar="N", help="the budget (default: each config's own)")
    add("--n-seeds", type=positive_integer, default=10, metavar="N", help="runs of each algorithm (default: 10)")
    add("--seed", type=integer, default=0, help="the first seed (default: 0)")
    add("--eval-episodes", type=positive_integer, default=20, metavar="N", help="to score a run (default: 20)")
    add("-conf", "--conf-file", **_WORDS, metavar="[ALGO=]YAML", help="for all or for one (default: the shipped ones)")
    add("--defaults", action="store_true", help="use the classes' defaults, not the shipped configs")
    add("-params", "--hyperparams", **_WORDS, metavar="[ALGO=]KEY:VALUE", help="for all that take the key, or for one")
    add("--sweep", **_WORDS, metavar="[ALGO=]KEY:V1,V2", help="a contender for each value; several keys make a grid")
    scale = "the returns that count as 0 and 1 across envs (default: the worst and the best run's)"
    add("--reference-scores", **_WORDS, metavar="ENV:LOW,HIGH", help=scale)
    add("--eval-freq", type=optional_integer, metavar="N", help="env steps between evaluations (default: none)")
    add("--keep-models", action="store_true", help="save each final model in FOLDER/models")
    add("-f", "--log-folder", default="comparison", metavar="FOLDER", help="for the results (default: comparison)")
    add("-j", "--n-workers", type=positive_integer, metavar="N", help="runs at one time (default: one for each core)")
    add("--scheduler", metavar="ADDRESS", help="send the runs to this Dask scheduler")
    add("--verbose", type=integer, default=1, help="0 prints only warnings and the result (default: 1)")


def _add_zoo(parser: argparse.ArgumentParser) -> None:
    scripts = ["train", "enjoy", "record_video", "plot_train", "all_plots", "plot_from_file"]
    parser.add_argument("script", choices=scripts)
    parser.add_argument("arguments", nargs=argparse.REMAINDER, help="the script's own, which its --help lists")


def make_parser() -> argparse.ArgumentParser:
    """Build the parser. A flag is named after the keyword that it sets in the command's Python function."""
    parser = _Parser(prog="sb3-pg", description="Train and evaluate policy-gradient methods, as in the RL Zoo.")
    parser.set_defaults(verbose=1)
    commands = parser.add_subparsers(title="commands", dest="command", metavar="COMMAND", required=True)
    for name, add_arguments, summary in (
        ("train", _add_train, "train an algorithm into a new run folder, or resume a run"),
        ("evaluate", _add_evaluate, "measure the return of a saved model"),
        ("export", _add_export, "write a saved model's actor to a file that runs without this package"),
        ("compare", _add_compare, "train algorithms over many seeds, and tabulate and plot their returns"),
        ("zoo", _add_zoo, "run a script of the RL Zoo, with our algorithms registered"),
    ):
        add_arguments(commands.add_parser(name, help=summary, description=summary))
    return parser
