"""The Ray cluster to work on: the user's, or else one on this machine that talks to nobody."""

from __future__ import annotations

import logging
import os
import secrets
import site
import tempfile
import threading
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path

import ray

from batchline.executors.cpus import usable_cpus

_lock = threading.RLock()  # a finalizer may leave a cluster while its thread is joining one
_users = 0
_own: ExitStack | None = None  # ends the cluster or the connection, if we made it


@contextmanager
def joined(cpus: int | None) -> Iterator[Mapping[str, str]]:
    """Be connected to a cluster. Gives the variables that its workers must set for themselves."""
    global _users, _own
    with _lock:
        if not ray.is_initialized():
            _own = _connected(cpus or usable_cpus())
        _users += 1
    try:
        yield {"HOME": str(Path.home())} if _own and _is_on_loopback() else {}
    finally:
        with _lock:
            _users -= 1
            if _own and not _users:
                own, _own = _own, None
                own.close()


def _is_on_loopback() -> bool:
    return all(node["NodeManagerAddress"] in ("127.0.0.1", "::1") for node in ray.nodes())


def _connected(cpus: int) -> ExitStack:
    # These are private, so a program that has connected by itself does not depend on them.
    from ray._private import services
    from ray._raylet import AuthenticationTokenLoader  # type: ignore[attr-defined, unused-ignore]

    with ExitStack() as stack:
        if services.get_ray_address_from_environment(None, None):
            ray.init()
        else:
            home = stack.enter_context(tempfile.TemporaryDirectory(prefix="batchline-ray-"))
            # Ray keeps its token in the home folder, and remembers the first one that it reads.
            Path(home, ".ray").mkdir()
            Path(home, ".ray", "auth_token").write_text(secrets.token_hex())
            forget_token = AuthenticationTokenLoader.instance().reset_cache
            forget_token()
            stack.callback(forget_token)
            with on_loopback(home):
                ray.init(
                    address="local",
                    num_cpus=cpus,
                    num_gpus=0,
                    resources={"TPU": 0},  # finding one, Ray would ask the cloud about it
                    include_dashboard=False,
                    logging_level=logging.WARNING,
                )
        stack.callback(ray.shutdown)
        return stack.pop_all()


@contextmanager
def on_loopback(home: str | os.PathLike[str]) -> Iterator[None]:
    """Nodes started in this block listen on loopback alone, and contact nothing outside it.

    Left to itself, Ray listens on the host's address, which it finds by aiming a socket at a public
    one. Even with usage statistics off, it asks three clouds' metadata addresses where it runs,
    unless the home folder has a cluster file. `home` gets one, and must outlast the nodes.
    """
    from ray._private import ray_constants

    Path(home, "ray_bootstrap_config.yaml").write_text("{}")
    variables = {
        **dict.fromkeys(["HOME", "USERPROFILE"], os.fspath(home)),
        "PYTHONUSERBASE": site.getuserbase(),  # packages in the real home must still be found
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_USAGE_STATS_REPORT_URL": "none:",  # some clusters report that they do not report
    }
    saved = {name: os.environ.get(name) for name in variables}
    was_enabled, ray_constants.ENABLE_RAY_CLUSTER = ray_constants.ENABLE_RAY_CLUSTER, False
    os.environ.update(variables)
    try:
        yield
    finally:
        ray_constants.ENABLE_RAY_CLUSTER = was_enabled
        for name, value in saved.items():
            if value is None:
                del os.environ[name]
            else:
                os.environ[name] = value
