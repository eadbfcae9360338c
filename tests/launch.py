"""Real jobs of several processes, with every socket on the loopback address."""

import os
import socket
import subprocess
import sys
from contextlib import ExitStack, contextmanager

import psutil

# torchrun's store listens on every interface whatever --master-addr says. It shares a store that
# is already on its port, so one is started first, on a socket of our own.
_TORCHRUN = """
import socket, sys
from torch.distributed import TCPStore, run
listener = socket.create_server(("127.0.0.1", 0))
port = listener.getsockname()[1]
store = TCPStore(
    "127.0.0.1", port, is_master=True, multi_tenant=True, master_listen_fd=listener.detach()
)
addresses = ["--master-addr=127.0.0.1", f"--master-port={port}", "--local-addr=127.0.0.1"]
run.main(addresses + sys.argv[1:])
"""

# gloo's threads free a collective's tensors after it has returned, which takes the GIL. If Python
# is ending by then, torch aborts the process, so each rank leaves them a moment.
_RANK = """
import atexit, os, runpy, sys, time
atexit.register(time.sleep, 0.5)
_, *sys.argv = sys.argv
sys.path[0] = os.path.dirname(sys.argv[0])
runpy.run_path(sys.argv[0], run_name="__main__")
"""

# JAX has no setting for the address of its collectives, which is the host's name by default.
_JAX = """
import functools, runpy, sys
import jax
from jax._src.lib import _jax
gloo = functools.partial(_jax.make_gloo_tcp_collectives, hostname="127.0.0.1")
_jax.make_gloo_tcp_collectives = gloo
_, address, count, index, *sys.argv = sys.argv
jax.distributed.initialize(
    address, int(count), int(index),
    coordinator_bind_address=address, cluster_detection_method="deactivate",
)
runpy.run_path(sys.argv[0], run_name="__main__")
"""


def torchrun(script, ranks, *arguments, timeout=180, check=True):
    """Run a script under torchrun. Gives its output, or with `check=False` its errors."""
    command = "--no-python", sys.executable, "-c", _RANK, script
    with _started(_TORCHRUN, f"--nproc-per-node={ranks}", *command, *arguments) as process:
        output, errors = process.communicate(timeout=timeout)
    assert (process.returncode == 0) == check, errors
    return output if check else errors


def jax_hosts(script, hosts, *arguments, timeout=180):
    """Run a script in each process of a `jax.distributed` job, with two CPU devices each."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    with ExitStack() as stack:
        processes = [
            stack.enter_context(_started(_JAX, address, hosts, index, script, *arguments))
            for index in range(hosts)
        ]
        for process in processes:
            _, errors = process.communicate(timeout=timeout)
            assert process.returncode == 0, errors


@contextmanager
def _started(code, *arguments):
    environment = os.environ | {
        "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
        "JAX_PLATFORMS": "cpu",
        "JAX_NUM_CPU_DEVICES": "2",
        "OMP_NUM_THREADS": "1",
    }
    command = [sys.executable, "-c", code, *map(str, arguments)]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, env=environment, stdout=pipe, stderr=pipe, text=True) as process:
        try:
            yield process
        finally:
            if process.poll() is None:
                for member in [*psutil.Process(process.pid).children(recursive=True), process]:
                    member.kill()
