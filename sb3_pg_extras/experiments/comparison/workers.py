"""Processes that make runs, so that a crash costs one run and no two runs share random generators at one time.

A library's pool does not fit: in loky's, one dead process fails every job, and the workers outlive a killed parent.
"""

import gc
import multiprocessing
import os
import signal
import threading
import traceback
from collections import deque
from collections.abc import Generator, Sequence
from contextlib import ExitStack, closing, suppress
from multiprocessing.connection import Connection, wait
from typing import Any

import torch
from threadpoolctl import threadpool_limits

from sb3_pg_extras.experiments.comparison.jobs import Job, execute
from sb3_pg_extras.experiments.comparison.results import Failure, Outcome
from sb3_pg_extras.experiments.errors import describe

Outcomes = Generator[tuple[Job, Outcome], None, None]


class Worker:
    """A process that takes one job at a time, and that ends with the process that started it."""

    def __init__(self) -> None:
        context = multiprocessing.get_context("spawn")
        self.connection, theirs = context.Pipe()
        self.process = context.Process(target=_serve, args=(theirs,))
        self.process.start()
        theirs.close()

    def submit(self, job: Job) -> None:
        """Start a job. If the process is dead, ``outcome`` says so."""
        with suppress(OSError):
            self.connection.send(job)

    def outcome(self) -> Outcome:
        """Wait for the job to end."""
        try:
            return self.connection.recv()
        except (EOFError, OSError):
            self.process.join(timeout=5)
            self.close()
            code = self.process.exitcode or 0
            how = f"signal {-code} ({signal.strsignal(-code)})" if code < 0 else f"exit code {code}"
            return Failure(f"its process died with {how}; check the env for crashes, and the free memory")

    def close(self) -> None:
        """End the process, whatever it is doing."""
        self.process.kill()
        self.process.join()
        self.connection.close()


def run_locally(jobs: Sequence[Job], n_workers: int) -> Outcomes:
    """Yield each job with its outcome, as it ends. A worker takes job after job, since importing torch is slow."""
    waiting, idle = deque(jobs), deque[Worker]()
    busy: dict[Any, tuple[Worker, Job]] = {}
    with ExitStack() as workers:
        while waiting or busy:
            while waiting and len(busy) < n_workers:
                worker = idle.pop() if idle else workers.enter_context(closing(Worker()))
                if not worker.connection.closed:
                    worker.submit(job := waiting.popleft())
                    busy[worker.connection] = worker, job
            for connection in wait(list(busy)):
                worker, job = busy.pop(connection)
                yield job, worker.outcome()
                idle.append(worker)


def _serve(connection: Connection) -> None:
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    # Ctrl-C reaches every process of the terminal, and the parent decides what follows.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    # threadpool_limits reaches only the libraries that are loaded. The variables limit those that an env loads later.
    os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", MKL_NUM_THREADS="1")
    threadpool_limits(1)
    torch.set_num_threads(1)
    with suppress(EOFError, ConnectionError):
        while True:
            connection.send(_attempt(connection.recv()))


def _attempt(job: Job) -> Outcome:
    try:
        return execute(job)
    except Exception as error:
        return Failure(describe(error), traceback.format_exc())
    finally:
        # A closed AsyncVectorEnv still holds semaphores, which Python reports as leaked if this process is then killed.
        if job.config.vec_env == "async":
            gc.collect()


def _exit_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)
