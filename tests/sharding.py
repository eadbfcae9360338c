"""Small shards for tests, and a web server on loopback that can misbehave."""

import functools
import io
import re
import tarfile
import threading
from contextlib import contextmanager
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import batchline as bl


def write_tar(path, members, format=tarfile.PAX_FORMAT, mode="w"):
    """`members` is a list of (name, bytes or text)."""
    with tarfile.open(path, mode, format=format) as archive:
        for name, data in members:
            data = data.encode() if isinstance(data, str) else data
            info = tarfile.TarInfo(name)
            info.size = len(data)
            archive.addfile(info, io.BytesIO(data))
    return path


def write_numbered(folder, shards, rows, width=0):
    """Text files whose lines count up from 0, filled with zeros to `width`."""
    folder.mkdir(exist_ok=True)
    for shard in range(shards):
        numbers = range(shard * rows, (shard + 1) * rows)
        (folder / f"{shard:04}.txt").write_text("".join(f"{n:0{width}}\n" for n in numbers))
    return folder


def epoch(data, field, batch_size=8, **options):
    """One field of every row that a Loader delivers, and the errors that it skipped."""
    with bl.Loader(data.select(field), batch_size, **options) as loader:
        return [value for batch in loader for value in batch[field]], loader.report().errors


class _Handler(SimpleHTTPRequestHandler):
    def log_message(self, *arguments):
        pass

    def do_HEAD(self):
        if self.server.refusals:
            self.send_error(self.server.refusals.pop())
        else:
            super().do_HEAD()

    def do_GET(self):
        server, path = self.server, Path(self.translate_path(self.path))
        if not path.is_file():
            return super().do_GET()
        server.fetched.append(path.name)
        body = path.read_bytes()
        wanted = server.has_ranges and re.match(r"bytes=(\d+)-(\d+)", self.headers["Range"] or "")
        if wanted:
            body = body[int(wanted[1]) : int(wanted[2]) + 1]
        self.send_response(206 if wanted else 200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        is_dropped = server.fetched.count(path.name) <= server.drops
        return self.wfile.write(body[: len(body) // 2] if is_dropped else body)


@contextmanager
def serving(folder, drops=0, has_ranges=True):
    """A server that hangs up halfway through its first `drops` answers for each file."""
    handler = functools.partial(_Handler, directory=folder)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        server.drops, server.has_ranges, server.fetched, server.refusals = drops, has_ranges, [], []
        server.url = f"http://127.0.0.1:{server.server_port}"
        thread = threading.Thread(target=server.serve_forever, args=[0.01])
        thread.start()
        try:
            yield server
        finally:
            server.shutdown()
            thread.join()
