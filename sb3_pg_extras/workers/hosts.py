"""Where a group of envs lives: in a process of this machine, or on a Dask worker."""

import asyncio
import contextlib
import math
import os
import queue
import signal
import threading
import time
import uuid
from collections import Counter
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from typing import Any, Protocol

from loky.backend import get_context
from loky.backend.utils import kill_process_tree

from sb3_pg_extras.optional import require
from sb3_pg_extras.workers.group import EnvGroup
from sb3_pg_extras.workers.messages import WorkerLost

_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
# A message up to this size fits into a pipe, whether or not anybody reads it.
_FITS_IN_PIPE = 4096
# The time that a worker has to close its envs once its parent has gone.
_LAST_SECONDS = 2
# The time in which Dask usually replaces a worker that has died.
_REPLACEMENT_SECONDS = 5


class Host(Protocol):
    """Holds one :class:`EnvGroup`, and takes one request at a time."""

    def send(self, request: bytes) -> None:
        """Start on a request, without waiting."""

    def receive(self, patience: float) -> bytes:
        """The reply. It raises ``WorkerLost`` if the worker dies, or shows no progress for so many seconds."""

    def stop(self) -> None:
        """Give the group up, whatever it is doing."""


class LocalHost:
    """A child process. Loky starts it without running the user's script again, so the script needs no main guard."""

    def __init__(self, beat_seconds: float) -> None:
        self._pipe, other_end = Pipe()
        self._process = get_context("loky").Process(
            target=_serve, args=(other_end, beat_seconds), env=_ONE_THREAD, daemon=True
        )
        self._process.start()
        other_end.close()
        self._messages = _read_in_background(self._pipe)

    def send(self, request: bytes) -> None:
        def write() -> None:
            with contextlib.suppress(OSError):  # If the worker has died, ``receive`` says so.
                self._pipe.send_bytes(request)

        if len(request) <= _FITS_IN_PIPE:
            return write()
        threading.Thread(target=write, daemon=True).start()

    def receive(self, patience: float) -> bytes:
        message: bytes | None = b""
        while not message:  # An empty message is a sign of progress.
            try:
                message = self._messages.get(timeout=None if math.isinf(patience) else patience)
            except queue.Empty:
                raise WorkerLost(f"made no progress for {patience:g} seconds") from None
            if message is None:
                self._process.join(1)
                raise WorkerLost(f"died with exit code {self._process.exitcode}")
        return message

    def stop(self) -> None:
        if self._process.is_alive():
            kill_process_tree(self._process)


def _read_in_background(pipe: Connection, at_end: Any = lambda: None) -> "queue.SimpleQueue[bytes | None]":
    """The messages from a pipe, and then None. A queue can be waited on with a timeout; half a message cannot."""
    messages: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()

    def read() -> None:
        with contextlib.suppress(EOFError, OSError):
            while True:
                messages.put(pipe.recv_bytes())
        messages.put(None)
        at_end()

    threading.Thread(target=read, daemon=True).start()
    return messages


def _serve(pipe: Connection, beat_seconds: float) -> None:
    """A local worker's whole life. When the parent's end of the pipe closes, it exits, even if an env is stuck."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the whole process group, and is the parent's affair.
    group = EnvGroup(beat_seconds)
    requests = _read_in_background(pipe, at_end=threading.Timer(_LAST_SECONDS, os._exit, [0]).start)
    with contextlib.suppress(OSError):
        for request in iter(requests.get, None):
            pipe.send_bytes(group.answer(request, lambda: pipe.send_bytes(b"")))
    group.close()


class Cluster:
    """A connection to a Dask scheduler, and which of its workers hold groups.

    :param scheduler: an address, or a ``distributed.Client``, which is then left open
    """

    def __init__(self, scheduler: Any) -> None:
        self._owns_client = isinstance(scheduler, str)
        self.client = connect(scheduler) if self._owns_client else scheduler
        self.n_groups: Counter[str] = Counter()
        self.lost: set[str] = set()

    def addresses(self) -> list[str]:
        """Those of the workers that can be used."""
        return sorted(self.client.nthreads().keys() - self.lost)

    def least_busy(self, patience: float) -> str:
        """The worker with the fewest groups. After a loss, it waits a little for one with none."""
        start = time.monotonic()
        while True:
            address, waited = (
                min(self.addresses(), key=self.n_groups.__getitem__, default=None),
                time.monotonic() - start,
            )
            if address is not None and not (self.lost and self.n_groups[address] and waited < _REPLACEMENT_SECONDS):
                return address
            if address is None and waited > patience:
                raise WorkerLost(f"The Dask scheduler has had no usable worker for {patience:g} seconds: start one")
            time.sleep(0.1)

    def close(self) -> None:
        """Disconnect."""
        if self._owns_client:
            self.client.close()


def connect(address: str) -> Any:
    """A Dask client that does not become the process's default one."""
    distributed = require("distributed")
    try:
        return distributed.Client(address, timeout=10, set_as_default=False)
    except (OSError, ValueError) as error:
        raise ConnectionError(
            f"No Dask scheduler answers at {address} ({error}): start one, or check the address"
        ) from error


class DaskHost:
    """The group is the result of a task, so it stays in one worker's memory, where the tasks that use it run."""

    def __init__(self, cluster: Cluster, beat_seconds: float, patience: float) -> None:
        self._cluster, self._address = cluster, cluster.least_busy(patience)
        self._topic = f"sb3-pg-{uuid.uuid4().hex}"
        self._group = self._submit(EnvGroup, beat_seconds)
        cluster.n_groups[self._address] += 1

    def _submit(self, function: Any, *arguments: Any) -> Any:
        return self._cluster.client.submit(function, *arguments, workers=[self._address], pure=False)

    def send(self, request: bytes) -> None:
        self._reply = self._submit(_answer_on_dask, self._group, request, self._topic)

    def receive(self, patience: float) -> bytes:
        client, last_beat, since = self._cluster.client, None, time.monotonic()
        while self._address in self._cluster.addresses():
            try:
                return self._reply.result(timeout=min(1, patience))
            except (TimeoutError, asyncio.TimeoutError):
                if (beat := client.get_events(self._topic)[-1:]) != last_beat:
                    last_beat, since = beat, time.monotonic()
                elif time.monotonic() - since > patience:
                    self._cluster.lost.add(self._address)
                    raise WorkerLost(f"made no progress for {patience:g} seconds") from None
            except Exception as error:
                # The group catches its envs' errors, so this one is Dask's: the worker died, or lacks this package.
                if self._address in self._cluster.addresses():
                    raise WorkerLost(f"failed with {error!r}") from error
        self._cluster.lost.add(self._address)
        raise WorkerLost("left the cluster")

    def stop(self) -> None:
        """Dask forgets a result once no future refers to it."""
        self._group = self._reply = None
        self._cluster.n_groups[self._address] -= 1


def _answer_on_dask(group: EnvGroup, request: bytes, topic: str) -> bytes:
    from distributed import get_worker

    worker = get_worker()
    return group.answer(request, lambda: worker.log_event(topic, "progress"))
