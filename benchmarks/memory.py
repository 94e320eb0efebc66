"""Policies with memory: recalling a cue, control without velocities, and the cost of long sequences.

    python benchmarks/memory.py recall
    python benchmarks/memory.py control --folder runs/memory
    python benchmarks/memory.py length

Times are the process's CPU seconds, on one thread. ``control`` keeps its runs in the folder, and goes on from there.
"""

import argparse
import json
import resource
import subprocess
import sys
import time
from importlib.util import find_spec
from pathlib import Path

import cloudpickle
import gymnasium as gym
import numpy as np
import torch as th
import yaml
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.utils import LinearSchedule
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize, sync_envs_normalization

import sb3_pg_extras

#: The entries of the observation that are velocities, which the zoo's NoVel envs set to 0.
VELOCITIES = {"CartPole": [1, 3], "Pendulum": [2]}
EVALUATION_SEED = 10_000


class Recall(gym.Env):
    """A cue of ±1, and then zeros. The action so many steps after the cue is paid 1 if it names the cue."""

    observation_space, action_space = gym.spaces.Box(-1, 1, (1,)), gym.spaces.Discrete(2)

    def __init__(self, delay=10):
        self.delay = delay

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue, self.time = int(self.np_random.integers(2)), 0
        return np.array([2 * self.cue - 1], np.float32), {}

    def step(self, action):
        is_over, self.time = self.time == self.delay, self.time + 1
        return np.zeros(1, np.float32), float(is_over and action == self.cue), is_over, False, {}


def score(model, env, n_episodes, deterministic=True):
    env.seed(EVALUATION_SEED)
    return float(evaluate_policy(model, env, n_episodes, deterministic)[0])


def recall(arguments):
    """The share of sampled answers that are right. Guessing gets 0.5."""
    for name in arguments.methods or ["TRPO", "GPOMDP", "ENAC"]:
        for seed in arguments.seeds:
            start = time.process_time()
            model = getattr(sb3_pg_extras, name)("MlpLstmPolicy", Recall(), seed=seed).learn(arguments.steps)
            seconds, right = time.process_time() - start, score(model, make_vec_env(Recall, 50), 1000, False)
            print(f"{name} seed {seed}: {right:.3f} after {model.num_timesteps} steps, {seconds:.1f} s", flush=True)


class NoVelocity(gym.ObservationWrapper):
    def __init__(self, env, hidden):
        super().__init__(env)
        self.kept = np.ones(env.observation_space.shape, np.float32)
        self.kept[hidden] = 0

    def observation(self, observation):
        return observation * self.kept


def blind_envs(task, n_envs, method):
    envs = make_vec_env(f"{task}-v1", n_envs, wrapper_class=NoVelocity, wrapper_kwargs={"hidden": VELOCITIES[task]})
    return VecFrameStack(envs, 2) if method == "TRPO-stacked" else envs


def zoo_model(task, seed):
    """RecurrentPPO as the zoo configures it, and its budget."""
    from sb3_contrib import RecurrentPPO

    # Importing the zoo would patch Gymnasium.
    path = Path(find_spec("rl_zoo3").origin).parent / "hyperparams" / "ppo_lstm.yml"
    config = yaml.safe_load(path.read_text())[f"{task}NoVel-v1"]
    assert config.pop("normalize") is True
    env = VecNormalize(blind_envs(task, config.pop("n_envs"), "RecurrentPPO"), gamma=config["gamma"])
    config["policy_kwargs"] = eval(config["policy_kwargs"], {"nn": th.nn})
    for name, value in config.items():
        if str(value).startswith("lin_"):
            config[name] = LinearSchedule(float(value[4:]), 0, 1)
    budget = int(config.pop("n_timesteps"))
    return RecurrentPPO(env=env, seed=seed, device="cpu", **config), budget


class Pause(BaseCallback):
    """Stops training at the first step of a rollout, once the time is up."""

    def __init__(self, until):
        super().__init__()
        self.until, self.is_due = until, False

    def _on_rollout_start(self):
        self.is_due = time.monotonic() > self.until

    def _on_step(self):
        return not self.is_due


def evaluate(model, task, method):
    env = blind_envs(task, 50, method)
    if method == "RecurrentPPO":
        env = VecNormalize(env, training=False, norm_reward=False)
        sync_envs_normalization(model.env, env)
    return score(model, env, 50)


def run_rival(task, seed, folder, until):
    """The time and the return at the end of the zoo's budget, or None if the run was paused."""
    paused = folder / f"{task}-{seed}.pickle"
    model, budget, seconds = (*zoo_model(task, seed), 0)
    if paused.exists():
        model, seconds, random_state = cloudpickle.loads(paused.read_bytes())
        th.set_rng_state(random_state)
        model.env.set_venv(blind_envs(task, model.n_envs, "RecurrentPPO"))  # VecNormalize is pickled without them.
        model.env.seed(seed + model.num_timesteps)
    start = time.process_time()
    model.learn(budget - model.num_timesteps, Pause(until), reset_num_timesteps=False)
    seconds += time.process_time() - start
    if model.num_timesteps < budget:
        model._last_obs, model._logger = None, None
        paused.write_bytes(cloudpickle.dumps((model, seconds, th.get_rng_state())))
        return None
    return [(seconds, model.num_timesteps, evaluate(model, task, "RecurrentPPO"))]


def run_ours(task, method, seed, seconds):
    """The time, the steps and the return at the last update before each fifth of the time is up."""
    policy = "MlpPolicy" if method == "TRPO-stacked" else "MlpLstmPolicy"
    model, used, last, curve = sb3_pg_extras.TRPO(policy, blind_envs(task, 8, method), seed=seed), 0, 0, []
    for limit in np.linspace(0, seconds, 6)[1:]:
        while used + last < limit:
            start = time.process_time()
            model.learn(1, reset_num_timesteps=False)
            last = time.process_time() - start
            used += last
        curve.append((used, model.num_timesteps, evaluate(model, task, method)))
    return curve


def control(arguments):
    """The deterministic return over 50 episodes. Evaluations are not timed."""
    folder, until = arguments.folder, time.monotonic() + arguments.pause_after
    folder.mkdir(parents=True, exist_ok=True)
    for task in arguments.tasks:
        for method in arguments.methods or ["RecurrentPPO", "TRPO", "TRPO-stacked"]:
            for seed in arguments.seeds:
                if not (path := folder / f"{task}-{method}-{seed}.json").exists():
                    if method == "RecurrentPPO":
                        curve = run_rival(task, seed, folder, until)
                    else:
                        has_time = time.monotonic() + arguments.seconds < until
                        curve = run_ours(task, method, seed, arguments.seconds) if has_time else None
                    if curve is None:
                        return print("Paused: run the same command again")
                    path.write_text(json.dumps(curve))
                points = (f"{found:.0f} at {used:.0f} s ({n} steps)" for used, n, found in json.loads(path.read_text()))
                print(f"{task} {method} seed {seed}:", ", ".join(points), flush=True)


def one_length(arguments):
    """TRPO's updates on 8 sequences of this length: their median time, and what they add to the peak memory."""
    envs = make_vec_env(lambda: gym.make("Pendulum-v1", max_episode_steps=arguments.steps), 8)
    sb3_pg_extras.TRPO("MlpLstmPolicy", envs, n_steps=4, seed=0).learn(64)
    before, times = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, []
    model = sb3_pg_extras.TRPO("MlpLstmPolicy", envs, n_steps=arguments.steps, seed=0)
    for _ in range(3):
        start = time.process_time()
        model.learn(1)
        times.append(time.process_time() - start)
    added = (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) / 1024
    print(f"{arguments.steps} steps: {np.median(times):.2f} s, {added:.0f} MiB")


def length(arguments):
    """Each length has a process of its own, since a peak of memory cannot be reset."""
    for steps in (200, 600, 2000):
        subprocess.run([sys.executable, __file__, "one_length", "--steps", str(steps)], check=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    commands = {command.__name__: command for command in (recall, control, length, one_length)}
    parser.add_argument("command", choices=commands)
    parser.add_argument("--methods", nargs="+")
    parser.add_argument("--seeds", nargs="+", type=int, default=range(5))
    parser.add_argument("--tasks", nargs="+", choices=VELOCITIES, default=list(VELOCITIES))
    parser.add_argument("--steps", type=int, default=20_000, help="the budget of recall")
    parser.add_argument("--seconds", type=float, default=40, help="TRPO's budget in control")
    parser.add_argument("--folder", type=Path, default=Path("runs/memory"))
    parser.add_argument("--pause-after", type=float, default=np.inf, help="seconds after which control stops")
    arguments = parser.parse_args()
    th.set_num_threads(1)
    commands[arguments.command](arguments)


if __name__ == "__main__":
    main()
