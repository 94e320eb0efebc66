"""What each ``sb3-pg`` command does with its parsed flags."""

import inspect
import json
import sys
from argparse import Namespace
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch

from sb3_pg_extras.cli.process import output_to_stderr
from sb3_pg_extras.experiments.comparison import Contender, compare, table
from sb3_pg_extras.experiments.config.literals import parse_pairs, parse_sweeps
from sb3_pg_extras.experiments.config.run_config import evaluation_seed, resolve_config
from sb3_pg_extras.experiments.runs.evaluation import evaluate
from sb3_pg_extras.experiments.runs.exporting import export_saved
from sb3_pg_extras.experiments.runs.resuming import resolve_start
from sb3_pg_extras.experiments.runs.training import TrainOptions, train
from sb3_pg_extras.experiments.storage.saved import ModelFile
from sb3_pg_extras.experiments.zoo.registration import run_script

#: The options that a resumed run takes from its record unless they are given again.
_INHERITED = ("eval_freq", "eval_episodes", "eval_env_kwargs", "save_freq", "keep_checkpoints", "tensorboard_log")


def _keywords(args: Namespace, function: Callable[..., Any], **replaced: Any) -> dict[str, Any]:
    """Return the flags that are keywords of a function. Those that are None are left to the function's defaults."""
    flags = vars(args) | replaced
    return {name: flags[name] for name in inspect.signature(function).parameters if flags.get(name) is not None}


def train_command(args: Namespace) -> None:
    """Train, resume or warm-start one run."""
    if args.num_threads > 0:
        torch.set_num_threads(args.num_threads)
    pairs = {
        "hyperparams": parse_pairs(args.hyperparams, "--hyperparams"),
        "env_kwargs": parse_pairs(args.env_kwargs, "--env-kwargs"),
        "eval_env_kwargs": parse_pairs(args.eval_env_kwargs, "--eval-env-kwargs") or None,
    }
    settings, options = _keywords(args, resolve_config, **pairs), _keywords(args, TrainOptions, **pairs)
    if args.workers is not None or args.scheduler is not None:
        settings.setdefault("vec_env", "workers")
    log_folder, start = Path("logs"), None
    if args.trained_agent:
        config, start = resolve_start(ModelFile.find(args.trained_agent), **settings)
        if not start.is_warm and (earlier := start.saved.folder):
            recorded = earlier.read_arguments()
            options = {key: recorded[key] for key in _INHERITED if recorded.get(key) is not None} | options
            # A run that still lies in LOG_FOLDER/ALGO goes on in the same log folder.
            if earlier.path.resolve().parent.name == recorded["algo"]:
                log_folder = (earlier.path if len(earlier.path.parents) > 1 else earlier.path.resolve()).parents[1]
    elif args.algo and args.env:
        config = resolve_config(**settings)
    else:
        raise ValueError("give --algo and --env, as in --algo enac --env CartPole-v1, or a saved model with -i")
    command = ["sb3-pg", *args.argv, *(["--seed", str(config.seed)] if args.seed is None else [])]
    run = train(config, args.log_folder or log_folder, TrainOptions(**options), start, command)
    if run.evaluation:
        print(f"Final model: {_figures(run.evaluation.summary())}, evaluation seed {evaluation_seed(config)}")
    print(f"Saved {run.folder.final_model}")


def evaluate_command(args: Namespace) -> None:
    """Evaluate one saved model, and print the result."""
    with output_to_stderr():
        result = evaluate(**_keywords(args, evaluate, env_kwargs=parse_pairs(args.env_kwargs, "--env-kwargs")))
    if args.json:
        print(json.dumps(result))
        return
    steps, budget = result["timesteps"], result["total_timesteps"]
    trained = f"{steps} of {budget}" if budget and steps < budget else steps
    print(f"{result['model']}: {result['algo']} on {result['env']}, trained for {trained} steps")
    print(f"{'Deterministic' if args.deterministic else 'Stochastic'} actions: {_figures(result)}")


def export_command(args: Namespace) -> None:
    """Export one saved model, and print what the file takes."""
    with output_to_stderr():
        inputs = export_saved(**_keywords(args, export_saved))
    print(f"Wrote {args.output}, which gave predict's actions in a check. It takes:", *inputs, sep="\n  ")


def compare_command(args: Namespace) -> int:
    """Run a comparison and print its table. The exit code is 1 if any run failed."""
    files, pairs, sweeps = (_by_algorithm(words, args.algo) for words in (args.conf_file, args.hyperparams, args.sweep))

    def settings_of(algo: str | None) -> dict[str, Any]:
        return {
            "conf_file": _one_file(files[algo]),
            "hyperparams": parse_pairs(pairs[algo], "--hyperparams"),
            "sweep": parse_sweeps(sweeps[algo], "--sweep"),
        }

    contenders = [Contender(algo, **settings_of(algo)) for algo in args.algo]
    references, env_kwargs = _reference_scores(args.reference_scores), parse_pairs(args.env_kwargs, "--env-kwargs")
    settings = _keywords(args, compare, env_kwargs=env_kwargs, reference_scores=references, **settings_of(None))
    result = compare(contenders, args.env, args.log_folder, progress=args.verbose > 0, **settings)
    if result.runs:
        print(table(result.runs, references))
        print(f"\nIQM: interquartile mean over seeds of the final policy's return in {args.eval_episodes} episodes.")
        *names, last = [path.name for path in result.files] + ["models/"] * args.keep_models
        print(f"Wrote {', '.join(names)} and {last} in {args.log_folder}")
    if result.failures:
        share = f"{len(result.failures)} of {len(result.failures) + len(result.runs)}"
        heading = f"sb3-pg: error: {share} runs failed and are left out; the same command tries them again"
        print(heading, *result.failures, sep="\n  ", file=sys.stderr)
    return 1 if result.failures else 0


def zoo_command(args: Namespace) -> None:
    """Run one of the zoo's scripts."""
    run_script(args.script, args.arguments)


def _figures(summary: dict[str, Any]) -> str:
    text = "return {mean_reward:.2f} +/- {std_reward:.2f} (standard deviation of {n_episodes} episodes)"
    text += ", mean length {mean_length:.1f}" + (", {success_rate:.0%} successes" if "success_rate" in summary else "")
    return text.format(**summary)


def _by_algorithm(words: Sequence[str], algos: Sequence[str]) -> dict[str | None, list[str]]:
    """Sort words of the form ``ALGO=WORD`` by algorithm. The rest, which are for all, go under None."""
    sorted_words: dict[str | None, list[str]] = {algo: [] for algo in (None, *algos)}
    for word in words:
        algo, _, rest = word.partition("=")
        if rest and algo in algos:
            sorted_words[algo].append(rest)
        elif rest and algo.isidentifier():
            raise ValueError(
                f"{word!r} is not for any of --algo {' '.join(algos)}; write ALGO=FILE or [ALGO=]KEY:VALUE"
            )
        else:
            sorted_words[None].append(word)
    return sorted_words


def _reference_scores(words: Sequence[str]) -> dict[str, tuple[float, float]] | None:
    references = {}
    for word in words:
        # An env may be given as module:id, as after --env.
        *names, numbers = word.split(":")
        try:
            env, (low, high) = names[-1], map(float, numbers.split(","))
        except (IndexError, ValueError) as error:
            form = "ENV:LOW,HIGH, as in CartPole-v1:20,500"
            raise ValueError(f"--reference-scores: {word!r} is not of the form {form}") from error
        if env in references:
            raise ValueError(f"--reference-scores: {env} is given twice; keep one")
        references[env] = low, high
    return references or None


def _one_file(paths: list[str]) -> str | None:
    if len(paths) > 1:
        raise ValueError(f"--conf-file: {' and '.join(paths)} are for the same algorithm; write each as ALGO=FILE")
    return paths[0] if paths else None
