"""Each cluster lives in a program of its own, on loopback, with its files in a new folder."""

import os
import sys
import tempfile

import numpy as np
import pytest
from support import run_python, write_images

import batchline as bl


@pytest.fixture
def environment():
    with tempfile.TemporaryDirectory(prefix="ray") as folder:  # short, for its sockets' sake
        yield {
            **{name: value for name, value in os.environ.items() if name != "RAY_ADDRESS"},
            "HOME": folder,
            "RAY_TMPDIR": folder,
            "RAY_ENABLE_AUTO_CONNECT": "0",
            "PYTHONPATH": os.path.dirname(sys.modules["support"].__file__),
        }


def test_without_ray_the_message_says_how_to_get_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    with pytest.raises(ModuleNotFoundError, match=r"pip install batchline\[ray\]"):
        list(bl.Loader(bl.from_arrays(x=np.arange(4)), 2, executor="ray"))


@pytest.mark.frameworks
def test_every_executor_gives_the_same_batches_though_a_node_is_removed(tmp_path, environment):
    write_images(tmp_path / "images", [f"{i % 3}/{i}.jpg" for i in range(120)])
    program = """
        import sys, time
        import ray, batchline as bl
        from batchline import vision
        from batchline.executors.cluster import on_loopback
        from ray.cluster_utils import Cluster
        from support import checksum

        def slowly(row, rng):
            ray = sys.modules.get("ray")
            node = ray.get_runtime_context().get_node_id() if ray and ray.is_initialized() else ""
            time.sleep(0.05 if node else 0)
            return row | {"draw": rng.random(), "node": node}

        data = bl.read_images(sys.argv[1] + "/images").map(
            vision.RandomResizedCrop(64), vision.RandomFlip(), vision.Normalize(0.5, 0.5), slowly
        )

        def run(epochs, after_step, **options):
            hashes = []
            with bl.Loader(data, 4, shuffle=True, **options) as loader:
                for batch in loader.repeat():
                    after_step(loader.step, batch.pop("node"))
                    hashes.append(checksum(batch))
                    if len(hashes) == epochs * len(loader):
                        return checksum(hashes)

        def remove_a_node(step, nodes):
            if other.node_id in nodes and cluster.worker_nodes and step < 20:
                cluster.remove_node(other, allow_graceful=False)

        with on_loopback(sys.argv[1]):
            cluster = Cluster(True, True, {"include_dashboard": False, "resources": {"TPU": 0}})
            other = cluster.add_node(resources={"TPU": 0})
            on_ray = run(2, remove_a_node, executor="ray")
            assert not cluster.worker_nodes and ray.is_initialized()
            ray.shutdown()
            cluster.shutdown()
        assert run(2, lambda *_: None, workers=0) == on_ray
        for executor in "threads", "processes", "auto":
            assert run(2, lambda *_: None, executor=executor) == on_ray, executor
    """
    run_python(program, tmp_path, env=environment, timeout=240)


@pytest.mark.frameworks
def test_a_cluster_of_our_own_stays_on_loopback_and_ends_with_its_loader(environment):
    program = """
        import ipaddress, os, psutil, ray, batchline as bl

        def row(i):
            if i == 5:
                os._exit(1)
            return 1 // (i - 2), os.environ["HOME"], os.environ["OMP_NUM_THREADS"]

        before = dict(os.environ)
        data = bl.from_dataset(range(6)).map(row)
        with bl.Loader(data, 3, executor="ray", workers=1, max_errors=2, prefetch=0) as loader:
            batches = list(loader)
            processes = psutil.Process().children(recursive=True)
            for socket in psutil.net_connections():
                if socket.pid in {p.pid for p in processes}:
                    for end in filter(None, [socket.laddr, socket.raddr]):
                        assert ipaddress.ip_address(end.ip.removeprefix("::ffff:")).is_loopback
        assert batches[0][1:] == ([before["HOME"]] * 2, ["1"] * 2)
        assert batches[0][0].flags.writeable
        raised, killed = loader.report().errors
        assert type(raised.__cause__) is ZeroDivisionError
        assert killed.row == 5 and "killed its worker twice" in killed.cause
        assert os.environ["HOME"] == before["HOME"] and not ray.is_initialized()
        alive = psutil.wait_procs(processes, timeout=20)[1]
        assert all(process.status() == psutil.STATUS_ZOMBIE for process in alive), alive

        # A second one starts as well, and is left for the interpreter's exit to end.
        loader = bl.Loader(data[:2], 2, executor="ray", workers=1)
        print(next(iter(loader))[0])
    """
    assert "[-1 -1]" in run_python(program, env=environment, timeout=240)
