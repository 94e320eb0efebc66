"""Make the runs on a Dask cluster. Jobs and results travel through Dask, so no disk is shared."""

import logging
import multiprocessing
from collections.abc import Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import closing, contextmanager
from typing import TYPE_CHECKING

from sb3_pg_extras.experiments.comparison.jobs import Job
from sb3_pg_extras.experiments.comparison.results import Failure, Outcome
from sb3_pg_extras.experiments.comparison.workers import Outcomes, Worker
from sb3_pg_extras.experiments.errors import blame, describe
from sb3_pg_extras.optional import require
from sb3_pg_extras.workers import hosts

if TYPE_CHECKING:
    from distributed import Client

logger = logging.getLogger(__name__)


@contextmanager
def connect(address: str) -> Iterator["Client"]:
    """Give a client of the scheduler at an address."""
    distributed = require("distributed")
    with blame("--scheduler"):
        client = hosts.connect(address)
    try:
        if not client.nthreads():
            logger.warning("The scheduler has no workers yet; the runs wait for one: dask worker %s", address)
        yield client
    finally:
        # A client that has lost its scheduler logs tracebacks as it closes, which would bury the one line that says so.
        with distributed.utils.silence_logging_cmgr(logging.CRITICAL):
            client.close()


def run_on_cluster(jobs: Sequence[Job], client: "Client") -> Outcomes:
    """Yield each job with its outcome, as it ends. Dask gives the jobs of a lost worker to another one."""
    futures = {client.submit(_run_in_child, job, pure=False): job for job in jobs}
    for future in require("distributed").as_completed(futures, loop=client.loop):
        try:
            outcome = future.result()
        except CancelledError as error:
            raise ConnectionError("the Dask scheduler has gone; start it, then run this command again") from error
        except Exception as error:
            outcome = Failure(describe(error))
        # While a future is held, Dask would train its run again if the worker that has the result were lost.
        future.release()
        yield futures[future], outcome


def _run_in_child(job: Job) -> Outcome:
    """Make one run on a Dask worker, in a process that is ended once no client waits for it or the worker shuts down.

    Dask's own threads would not do, since they share the global random generators and cannot be stopped.
    """
    distributed = require("distributed")
    dask_worker = distributed.get_worker()
    task, client = dask_worker.get_current_task(), distributed.get_client()
    # Dask's workers are daemons, which Python forbids to have children that could be orphaned. Ours exit with their
    # parent, so the ban can be lifted.
    if multiprocessing.current_process().daemon:
        multiprocessing.current_process().daemon = False
    with closing(Worker()) as worker:
        worker.submit(job)
        while not worker.connection.poll(0.5):
            is_closing = dask_worker.status.name in ("closing", "closed")
            # The scheduler stops listing a task once no client waits for it.
            if is_closing or task not in client.processing(dask_worker.address)[dask_worker.address]:
                raise distributed.Reschedule
        return worker.outcome()
