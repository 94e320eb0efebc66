"""The parent's side: sharing the envs among workers, and replacing a worker that is lost."""

import contextlib
import functools
import pickle
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import gymnasium as gym
import loky

from sb3_pg_extras.workers.group import Job, Recipe
from sb3_pg_extras.workers.hosts import Cluster, DaskHost, Host, LocalHost
from sb3_pg_extras.workers.messages import Failure, WorkerLost, dumps

# Starting a worker imports torch and makes simulators, which takes far longer than an env step.
_START_ALLOWANCE = 10
_BEATS_PER_TIMEOUT = 10
_CLOSING_SECONDS = 5


class Worker:
    """Some of the envs, and the host that has them at present, if any has."""

    def __init__(self, recipes: dict[int, Recipe], new_host: Callable[[], Host], timeout: float) -> None:
        self.recipes, self._new_host, self._timeout = recipes, new_host, timeout
        self.host: Host | None = None
        #: Whether the host owes a reply, and the request that must wait until it has built the envs.
        self.is_busy = False
        self._queued: bytes | None = None

    def send(self, request: bytes) -> None:
        """Start on a request. With no host, it first starts one, which takes the envs to where they were."""
        self._request, self.is_busy = request, True
        if self.host is None:
            self.host, self._queued = self._new_host(), request
            request = dumps(("build", self.recipes, _registered_specs()))
        self.host.send(request)

    def receive(self) -> Any:
        """The result, or a ``Failure``. A request that loses its worker is tried once more, on another."""
        try:
            return self._receive()
        except WorkerLost as loss:
            warnings.warn(f"The worker of envs {list(self.recipes)} {loss}. Another takes them over", stacklevel=2)
        self.stop()
        self.send(self._request)
        try:
            return self._receive()
        except WorkerLost as loss:
            raise WorkerLost(
                f"The second worker in a row for envs {list(self.recipes)} {loss}. Run the env in a DummyVecEnv to "
                "see why, or if it is only slow, give WorkerVecEnv a longer timeout"
            ) from loss

    def _receive(self) -> Any:
        assert self.host is not None
        if (request := self._queued) is not None:
            if isinstance(failure := self._read(_START_ALLOWANCE * self._timeout), Failure):
                return failure
            self._queued = None
            self.host.send(request)
        result = self._read(self._timeout)
        self.is_busy = False
        return result

    def _read(self, patience: float) -> Any:
        assert self.host is not None
        result, news = pickle.loads(self.host.receive(patience))
        # While it builds the envs a worker only repeats their trails, and may be lost again halfway.
        for index, trail in news.items() if self._queued is None else ():
            self.recipes[index].trail.extend(trail)
        return pickle.loads(result)

    def stop(self) -> None:
        """Give up the host."""
        if self.host is not None:
            self.host.stop()
        self.host, self.is_busy = None, False


class Pool:
    """Workers that each hold a fixed share of the envs. :class:`WorkerVecEnv` describes the arguments."""

    def __init__(
        self, env_fns: Sequence[Callable[[], gym.Env]], n_workers: int | None, scheduler: Any, timeout: float
    ) -> None:
        self._cluster = None if scheduler is None else Cluster(scheduler)
        new_host: Callable[[], Host] = functools.partial(LocalHost, timeout / _BEATS_PER_TIMEOUT)
        if self._cluster is not None:
            new_host = functools.partial(DaskHost, self._cluster, timeout / _BEATS_PER_TIMEOUT, timeout)
        available = loky.cpu_count() if self._cluster is None else len(self._cluster.addresses()) or len(env_fns)
        n_workers = min(n_workers or available, len(env_fns))
        shares = [range(first, len(env_fns), n_workers) for first in range(n_workers)]
        self.workers = [Worker({env: Recipe(env_fns[env]) for env in share}, new_host, timeout) for share in shares]

    def run(self, job: Job, shared: Any, own: dict[int, Any], changes: str | None = None) -> list[Any]:
        """The results of a job for the envs that ``own`` has, in its order.

        :param changes: the name of what the job changes in an env, if it must be repeated when the env is made again
        """
        if not self.workers:
            raise ValueError("This WorkerVecEnv is closed: make a new one")
        pickled = dumps(shared)
        # A worker with no host is asked too, so that all of them start at the same time.
        asked = [worker for worker in self.workers if worker.host is None or own.keys() & worker.recipes.keys()]
        try:
            for worker in asked:
                worker.send(dumps(("run", job, pickled, {env: own[env] for env in worker.recipes if env in own})))
            replies = [worker.receive() for worker in asked]
        finally:
            # After Ctrl-C, a reply that is still to come would be taken for that of the next request.
            for worker in asked:
                if worker.is_busy:
                    worker.stop()
        results: dict[int, Any] = {}
        for reply in replies:
            if isinstance(reply, Failure):
                reply.reraise()
            results |= reply
        for env in own if changes is not None else ():
            recipe = self.workers[env % len(self.workers)].recipes[env]
            recipe.changes = {name: call for name, call in recipe.changes.items() if name != changes}
            recipe.changes[str(changes)] = job, shared
        return [results[env] for env in own]

    def close(self) -> None:
        """Close the envs, and end the workers."""
        workers, self.workers = self.workers, []
        hosts = [worker.host for worker in workers if worker.host is not None]
        with contextlib.suppress(Exception):  # A worker that cannot close its envs is ended all the same.
            for host in hosts:
                host.send(dumps(("close",)))
            for host in hosts:
                host.receive(_CLOSING_SECONDS)
        for worker in workers:
            worker.stop()
        if self._cluster is not None:
            self._cluster.close()


def _registered_specs() -> dict[str, bytes]:
    """Each spec in Gymnasium's registry that can be pickled."""
    specs = {}
    for name, spec in gym.registry.items():
        with contextlib.suppress(Exception):
            specs[name] = dumps(spec)
    return specs
