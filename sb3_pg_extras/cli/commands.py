"""What ``sb3-pg train``, ``evaluate`` and ``zoo`` do with their parsed flags."""

import json
from argparse import Namespace
from dataclasses import fields
from pathlib import Path
from typing import Any

import torch

from sb3_pg_extras.cli.process import output_to_stderr
from sb3_pg_extras.experiments.config.literals import parse_pairs
from sb3_pg_extras.experiments.config.run_config import evaluation_seed, resolve_config
from sb3_pg_extras.experiments.runs.evaluation import evaluate
from sb3_pg_extras.experiments.runs.resuming import Resume, resolve_start
from sb3_pg_extras.experiments.runs.training import TrainOptions, train
from sb3_pg_extras.experiments.storage.saved import ModelFile
from sb3_pg_extras.experiments.zoo.registration import run_script

#: The options that a resumed run takes from its record unless they are given again.
_INHERITED = ("eval_freq", "eval_episodes", "eval_env_kwargs", "save_freq", "keep_checkpoints", "tensorboard_log")


def _given(values: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}


def train_command(args: Namespace) -> None:
    """Train, resume or warm-start one run."""
    if args.num_threads > 0:
        torch.set_num_threads(args.num_threads)
    flags = ("n_timesteps", "conf_file", "entry", "gym_packages", "vec_env", "device")
    settings = _given({name: getattr(args, name) for name in flags})
    settings["seed"] = None if args.seed == -1 else args.seed
    settings["hyperparams"] = parse_pairs(args.hyperparams, "--hyperparams")
    settings["env_kwargs"] = parse_pairs(args.env_kwargs, "--env-kwargs")
    options = {option.name: getattr(args, option.name) for option in fields(TrainOptions)}
    options["eval_env_kwargs"] = parse_pairs(args.eval_env_kwargs, "--eval-env-kwargs") or None
    options["log_interval"] = None if args.log_interval == -1 else args.log_interval
    options, log_folder, start = _given(options), Path("logs"), None
    if args.trained_agent:
        config, start = resolve_start(ModelFile.find(args.trained_agent), args.algo, args.env, **settings)
        if isinstance(start, Resume) and (earlier := start.saved.folder):
            options = _given({key: earlier.read_arguments().get(key) for key in _INHERITED}) | options
            if earlier.path.resolve().parent.name == earlier.read_arguments()["algo"]:
                log_folder = (earlier.path if len(earlier.path.parents) > 1 else earlier.path.resolve()).parents[1]
    elif args.algo and args.env:
        config = resolve_config(args.algo, args.env, **settings)
    else:
        raise ValueError("give --algo and --env, as in --algo enac --env CartPole-v1, or a saved model with -i")
    command = ["sb3-pg", *args.argv, *(["--seed", str(config.seed)] if settings["seed"] is None else [])]
    run = train(config, args.log_folder or log_folder, TrainOptions(**options), start, command)
    if run.evaluation:
        print(f"Final model: {_figures(run.evaluation.summary())}, evaluation seed {evaluation_seed(config)}")
    print(f"Saved {run.folder.final_model}")


def evaluate_command(args: Namespace) -> None:
    """Evaluate one saved model, and print the result."""
    flags = ("which", "n_episodes", "seed", "deterministic", "render", "algo", "env", "conf_file", "gym_packages")
    settings = {name: getattr(args, name) for name in (*flags, "device")}
    with output_to_stderr():
        result = evaluate(args.path, env_kwargs=parse_pairs(args.env_kwargs, "--env-kwargs"), **settings)
    if args.json:
        print(json.dumps(result))
        return
    steps, budget = result["timesteps"], result["total_timesteps"]
    trained = f"{steps} of {budget}" if budget and steps < budget else steps
    print(f"{result['model']}: {result['algo']} on {result['env']}, trained for {trained} steps")
    print(f"{'Deterministic' if args.deterministic else 'Stochastic'} actions: {_figures(result)}")


def zoo_command(args: Namespace) -> None:
    """Run one of the zoo's scripts."""
    run_script(args.script, args.arguments)


def _figures(summary: dict[str, Any]) -> str:
    text = "return {mean_reward:.2f} +/- {std_reward:.2f} (standard deviation of {n_episodes} episodes)"
    text += ", mean length {mean_length:.1f}" + (", {success_rate:.0%} successes" if "success_rate" in summary else "")
    return text.format(**summary)
