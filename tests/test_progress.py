import io
import sys
import time

import pytest
from support import run_python

from batchline.progress import progress


class Terminal(io.StringIO):
    def isatty(self):
        return True


def drawn(monkeypatch, stream, label="Indexing", patience=0.3):
    monkeypatch.setattr(sys, "stderr", stream)
    monkeypatch.setenv("TERM", "xterm")
    deadline = time.monotonic() + patience
    with progress(label, 10, delay=0) as advance, progress("Inner", None, delay=5 * patience):
        advance(3)
        while "3/10" not in stream.getvalue() and time.monotonic() < deadline:
            time.sleep(0.01)
    return stream.getvalue()


def test_a_bar_shows_during_one_long_step_with_its_label_as_text(monkeypatch):
    text = drawn(monkeypatch, Terminal(), "[red]\x1b[2J", patience=30)
    assert "3/10" in text
    assert "[red]\\x1b[2J" in text


def test_a_pipe_gets_nothing(monkeypatch):
    assert drawn(monkeypatch, io.StringIO()) == ""


@pytest.mark.parametrize("variable", ["RANK", "LOCAL_RANK"])
def test_other_ranks_draw_nothing(monkeypatch, variable):
    monkeypatch.setenv(variable, "1")
    assert drawn(monkeypatch, Terminal()) == ""


@pytest.mark.frameworks
def test_a_rank_that_only_torch_knows_draws_nothing(tmp_path, monkeypatch):
    from concurrent.futures import ThreadPoolExecutor

    code = """
        import io, sys, time, torch.distributed as dist
        from batchline.progress import progress
        dist.init_process_group("gloo", sys.argv[1], rank=int(sys.argv[2]), world_size=2)
        sys.stderr = type("Terminal", (io.StringIO,), {"isatty": lambda self: True})()
        with progress("Indexing", 10, delay=0):
            time.sleep(2)
        print("Indexing" in sys.stderr.getvalue())
        dist.barrier()
        dist.destroy_process_group()
    """
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo" if sys.platform == "linux" else "lo0")
    monkeypatch.setenv("TERM", "xterm")
    with ThreadPoolExecutor(2) as pool:
        outputs = pool.map(
            lambda rank: run_python(code, (tmp_path / "store").as_uri(), rank), [0, 1]
        )
    assert [out.split()[-1] for out in outputs] == ["True", "False"]
