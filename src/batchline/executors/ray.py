"""Tasks run on a Ray cluster. They are tasks and not actors, so an idle loader holds no CPU."""

from __future__ import annotations

import atexit
import functools
import os
import sys
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import wait
from contextlib import ExitStack
from typing import Any

import numpy as np
import ray
from ray import exceptions

from batchline import workspace
from batchline.buffers import Bytes, Pool
from batchline.executors import cluster, pickling
from batchline.executors.remote import WORKER_ENVIRONMENT, Remote, WorkerLost
from batchline.executors.shared import copied
from batchline.task import Job

_POLL_SECONDS = 0.1
_MOST_LOST_NODES = 8  # under one call, before its rows come under suspicion
_JOBS_KEPT = 4  # by each worker, which may serve several loaders
_COPIED_BELOW = 16 << 20  # larger arrays of a job stay in the object store, and are read-only


class Ray(Remote):
    name = "ray"

    def __init__(self, job: Job, workers: int | None) -> None:
        parts = _as_arrays(pickling.dump_job(job))
        with ExitStack() as stack:
            variables = stack.enter_context(cluster.joined(workers))
            # Inside a list, Ray passes the reference on and does not fetch the job for each task.
            self._stored = [ray.put((parts, sys.path, variables))]
            self._serve = ray.remote(
                num_cpus=1, max_retries=0, runtime_env={"env_vars": WORKER_ENVIRONMENT}
            )(_serve)
            ranks = int(os.environ.get("WORLD_SIZE", 1))
            share = max(int(ray.cluster_resources().get("CPU", 0)) // ranks, 1)
            self._connection = stack.pop_all()
        self._is_open = True
        self._process = os.getpid()
        super().__init__(job, workers or share)
        atexit.register(self.close)  # it runs before Ray's own hook, which is older

    def close(self) -> None:
        if self._is_open and os.getpid() == self._process:
            self._is_open = False
            atexit.unregister(self.close)
            super().close()
            self._stored = []
            if threading.current_thread() in self.alive():  # the others may still be inside Ray
                atexit.register(self._connection.close)
            else:
                self._connection.close()

    def _exchange(self, function: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
        for _ in range(_MOST_LOST_NODES):
            try:
                parts = self._finished(function, arguments)
            except (exceptions.NodeDiedError, exceptions.ObjectLostError):
                continue
            except (exceptions.WorkerCrashedError, exceptions.OutOfMemoryError) as error:
                raise WorkerLost(f"Ray's {type(error).__name__}") from None
            # Kept batches would otherwise fill the object store, and could not be written to.
            return pickling.load_reply([copied(part, self._pool) for part in parts])
        raise WorkerLost("its node was lost")

    def _finished(self, function: Callable[..., Any], arguments: tuple[Any, ...]) -> list[Bytes]:
        _require_connection()
        reference = self._serve.remote(self._stored, function, arguments)
        future = reference.future()
        while wait([future], _POLL_SECONDS).not_done:
            _require_connection()
            if not self._is_open:
                ray.cancel(reference, force=True)
                raise workspace.Cancelled
        return future.result()


def _require_connection() -> None:
    if not ray.is_initialized():  # any call would now start a new cluster
        raise RuntimeError("Ray was shut down under a running loader. Close the loader first.")


def _as_arrays(parts: pickling.Parts) -> list[Bytes]:
    """Ray moves arrays through its object store without pickling them again."""
    return [np.frombuffer(part, np.uint8) for part in parts]


def _serve(stored: list[Any], function: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
    try:
        job, pool = _loaded(stored[0])
        reply = workspace.Workspace(pool).run(function, job, *arguments)
    except BaseException as error:
        reply = error
    return _as_arrays(pickling.dump_reply(reply))


@functools.lru_cache(maxsize=_JOBS_KEPT)
def _loaded(reference: Any) -> tuple[Job, Pool]:
    variables: Mapping[str, str]
    parts, path, variables = ray.get(reference)
    sys.path += [folder for folder in path if folder not in sys.path]
    os.environ.update(variables)
    return pickling.load_job([p.copy() if p.size < _COPIED_BELOW else p for p in parts]), Pool()
