"""All that reaches into the private parts of SB3's ``VecEnv`` classes. Its tests fail if SB3 changes those parts."""

import contextlib
from collections.abc import Iterator
from typing import Any

from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecEnv

from sb3_pg_extras.collection.local_steps import LocalSteps


def steps_in_this_process(env: VecEnv) -> bool:
    """Whether the envs inside are stepped by ``DummyVecEnv``'s own code."""
    return getattr(env.unwrapped.step_wait, "__func__", None) is DummyVecEnv.step_wait


@contextlib.contextmanager
def local_steps(env: VecEnv, keeps_infos: bool) -> Iterator[LocalSteps]:
    """Have a :class:`LocalSteps` do the stepping of the ``DummyVecEnv`` inside ``env``, under any wrappers."""
    inner: Any = env.unwrapped
    steps = LocalSteps(inner, keeps_infos)
    try:
        inner.step_wait = lambda: steps.step(inner.actions)
        yield steps
    finally:
        vars(inner).pop("step_wait", None)


def drop_unread_replies(env: VecEnv) -> None:
    """Empty the pipes of a ``SubprocVecEnv``, in which an interrupted step leaves replies.

    It asks each worker a question whose answer is a bool, and reads up to that answer.
    """
    if isinstance(workers := env.unwrapped, SubprocVecEnv):
        if not all(process.is_alive() for process in workers.processes):
            raise ValueError(
                "The SubprocVecEnv's processes have ended, as Ctrl-C makes them: call set_env with a new one"
            )
        for remote in workers.remotes:
            remote.send(("has_attr", "reset"))
            while remote.recv() is not True:
                pass
        workers.waiting = False
