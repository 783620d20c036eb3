"""Running a task on each of some workers, and failing promptly if one is lost."""

import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import distributed

MAX_SECONDS_WITHOUT_WORKERS = 30.0
"""Time for a cluster to restart its workers, before a fit gives up."""
GRACE_SECONDS = 2.0
"""Seconds that a failure waits for the scheduler to tell what caused it."""


def current_client() -> Any:
    try:
        return distributed.get_client()
    except ValueError:
        raise ValueError(
            "X is a Dask DataFrame, but no cluster is connected. Start a dask.distributed.Client "
            "first, or call compute() on the data."
        ) from None


def from_any_worker(client: Any, futures: list[Any]) -> list[Any]:
    """The results of tasks that Dask can run again elsewhere, so long as there is a worker."""
    seen = time.monotonic()
    while time.monotonic() - seen < MAX_SECONDS_WITHOUT_WORKERS:
        with suppress(TimeoutError):
            distributed.wait(futures, 1)
            try:
                return list(client.gather(futures))
            except distributed.KilledWorker:
                raise ConnectionError(
                    "Dask workers keep dying as they read the data. Use smaller partitions."
                ) from None
        seen = time.monotonic() if client.nthreads() else seen
    raise ConnectionError("The Dask cluster has no workers. Start some, and fit again.")


class WorkerGroup:
    """Workers that each hold a shard.

    Dask would wait for ever for a task that is tied to a dead worker, so every wait checks on them.
    """

    def __init__(self, client: Any, workers: Sequence[str]) -> None:
        self.client, self.workers = client, workers

    def start(self, task: Callable[..., Any], /, *each: Sequence[Any], **shared: Any) -> list[Any]:
        """Run `task` to its end on every worker, and return futures of the results.

        Each sequence in `each` has an argument per worker, and all workers get those in `shared`.
        """
        futures = [
            self.client.submit(task, *own, **shared, workers=[worker], pure=False)
            for worker, *own in zip(self.workers, *each, strict=True)
        ]
        try:
            while not all(future.status == "finished" for future in futures):
                self._watch(futures)
        except BaseException:
            self.client.cancel(futures)
            raise
        return futures

    def run(self, task: Callable[..., Any], /, *each: Sequence[Any], **shared: Any) -> list[Any]:
        """As `start`, but fetch the results."""
        results: list[Any] = []
        for future in self.start(task, *each, **shared):
            while True:
                with suppress(TimeoutError):
                    results.append(future.result(timeout=1))
                    break
                self._check_workers()
        return results

    def _watch(self, futures: list[Any]) -> None:
        """Wait briefly for the tasks, and raise the first cause of any failure."""
        with suppress(TimeoutError, distributed.client.FuturesCancelledError):
            distributed.wait([f for f in futures if f.status != "finished"], 0.5, "FIRST_COMPLETED")
        self._check_workers()
        if not any(future.status in ("error", "cancelled") for future in futures):
            return
        # When one worker fails or dies, its peers fail on the closed socket. Report the cause.
        # XGBoost has one class for all its errors, so only the text tells a peer's error from the cause.
        with suppress(TimeoutError, distributed.client.FuturesCancelledError):
            distributed.wait(futures, GRACE_SECONDS)
        failed = [future for future in futures if future.status == "error"]
        causes = [future for future in failed if "/collective/" not in str(future.exception())]
        if not causes:
            time.sleep(GRACE_SECONDS)
        self._check_workers()
        self.client.gather(causes or failed or futures)

    def _check_workers(self) -> None:
        if lost := sorted(set(self.workers) - set(self.client.nthreads())):
            raise ConnectionError(
                f"The Dask worker {lost[0]} was lost, and its rows with it, so training stopped. It "
                "may have run out of memory. Fit again, on more or larger workers."
            ) from None
