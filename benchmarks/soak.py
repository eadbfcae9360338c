"""A long run with worker kills and resumes: is every row there once, and does anything grow?

Two jobs take turns in this process. One keeps its loader throughout, and loses a worker now and
then. The other is rebuilt again and again from a checkpoint, with other ranks and workers.
"""

import argparse
import io
import json
import os
import random
import sys
import tarfile
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

import batchline as bl
from batchline import vision

ROWS_PER_FORMAT = 200
ROWS = 5 * ROWS_PER_FORMAT
KILL_SECONDS, RESUME_SECONDS = 30, 10  # on average
MEMORY_SLACK = 1.05


def level(id):
    return id * 7 % 256


def write_data(folder):
    """Images of one grey level each, in five formats."""

    def jpeg(id):
        Image.new("L", (96 + id % 40, 80), level(id)).save(file := io.BytesIO(), "JPEG")
        return file.getvalue()

    def columns(ids):
        return {"id": ids, "image": list(map(jpeg, ids))}

    files, members, *others = np.arange(ROWS).reshape(5, -1).tolist()
    (folder / "images").mkdir()
    for id in files:
        (folder / "images" / f"{id:04}.jpg").write_bytes(jpeg(id))
    with tarfile.open(folder / "a.tar.gz", "w:gz") as archive:
        for id in members:
            for name, data in (f"{id}.jpg", jpeg(id)), (f"{id}.cls", b"%d" % id):
                (member := tarfile.TarInfo(name)).size = len(data)
                archive.addfile(member, io.BytesIO(data))
    pq.write_table(pa.table(columns(others[0])), folder / "a.parquet", row_group_size=20)
    bl.write_lmdb(folder / "lmdb", bl.from_arrays(**columns(others[1])))
    bl.write_tfrecord(folder / "a.tfrecord", bl.from_arrays(**columns(others[2])))


def dataset(folder):
    features = {"id": bl.Feature("int64", ()), "image": bl.Feature("bytes", ())}
    parts = [
        bl.read_images(folder / "images").with_columns(id=np.arange(ROWS_PER_FORMAT)),
        bl.read_webdataset(folder / "a.tar.gz").rename(id="cls", image="jpg"),
        bl.read_parquet(folder / "a.parquet").map(vision.Decode()),
        bl.read_lmdb(folder / "lmdb", {"id": "int64", "image": bytes}).map(vision.Decode()),
        bl.read_tfrecord(folder / "a.tfrecord", features).map(vision.Decode()).cache(folder),
    ]
    data = bl.concat(*(part.select("id", "image") for part in parts))
    return data.map(vision.RandomResizedCrop(64), vision.RandomFlip(), vision.Normalize(0, 1 / 255))


class Job:
    """A loader for each rank, and a count of each row's deliveries in this epoch."""

    def __init__(self, data):
        self.data, self.loaders, self.loops = data, [], []
        self.seen, self.epochs, self.rows = np.zeros(ROWS, int), 0, 0
        self.checkpoint = None

    def start(self, world_size, batch_size, **options):
        options |= {"shuffle": True, "world_size": world_size}
        self.loaders = [
            bl.Loader(self.data, batch_size, rank=r, **options) for r in range(world_size)
        ]
        self.roll_back()

    def stop(self):
        for loader in self.loaders:
            loader.close()

    def save(self):
        self.checkpoint = json.dumps(self.loaders[0].state_dict()), self.seen.copy(), self.epochs

    def roll_back(self):
        if self.checkpoint:
            state, seen, self.epochs = self.checkpoint
            self.seen = seen.copy()
            for loader in self.loaders:
                loader.load_state_dict(json.loads(state))
        self.loops = [loader.repeat() for loader in self.loaders]

    def step(self):
        for batch in map(next, self.loops):
            errors = abs(batch["image"][:, :, ::21, ::21].T - level(batch["id"]))
            assert errors.max() < 2, f"wrong pixels among rows {batch['id']}"
            np.add.at(self.seen, batch["id"], 1)
            self.rows += len(batch["id"])
        first = self.loaders[0]
        assert first.epoch == self.epochs, f"epoch {self.epochs} ended early"
        if first.step == len(first):
            assert (self.seen == 1).all(), (
                f"rows {np.flatnonzero(self.seen != 1)} did not come once"
            )
            self.seen[:], self.epochs = 0, self.epochs + 1
        elif len(first) - first.step > 2 and random.random() < 0.1:  # rows for any number of ranks
            self.save()


def workers():
    """This process's workers, the eldest first."""
    children = [c for c in psutil.Process().children() if c.status() != psutil.STATUS_ZOMBIE]
    found = [child for child in children if "popen_loky" in " ".join(child.cmdline())]
    return sorted(found, key=psutil.Process.create_time)


def usage(name, process):
    return {
        f"{name} MB": process.memory_info().rss >> 20,
        f"{name} threads": process.num_threads(),
        f"{name} descriptors": process.num_fds(),
    }


def soak(data, seconds, pause):
    steady, resumed = Job(data), Job(data)
    steady.start(1, 16, executor="processes", workers=2)
    steady.step()
    survivor, samples, kills = workers()[0], [], 0
    started = time.monotonic()
    while (now := time.monotonic()) < started + seconds:
        executor = random.choice(["threads", "auto"] * 5 + ["processes"])
        ranks, count = (1, 1) if executor == "processes" else random.choices([1, 2, 3], k=2)
        resumed.start(ranks, random.randint(4, 8), executor=executor, workers=count)
        until = now + random.uniform(0, 2 * RESUME_SECONDS)
        while time.monotonic() < until:
            steady.step()
            resumed.step()
            if random.random() < pause / KILL_SECONDS:  # now, while the next batches are being made
                for victim in [worker for worker in workers() if worker != survivor][:1]:
                    victim.kill()
                    kills += 1
            time.sleep(pause)
        resumed.stop()
        if random.random() < 0.2:
            steady.roll_back()
        own = usage("main", psutil.Process()) | {"children": len(psutil.Process().children())}
        samples.append((time.monotonic() - started, own | usage("worker", survivor)))
    steady.stop()
    epochs, rows = steady.epochs + resumed.epochs, steady.rows + resumed.rows
    print(f"{epochs} whole epochs, {rows:,} rows, {kills} kills, {len(samples)} resumes")
    return samples


def grown(samples):
    """Print the peaks in each quarter of the run. The first is for warming up."""
    quarters = [[], [], [], []]
    for seconds, sample in samples:
        quarters[min(int(4 * seconds / samples[-1][0]), 3)].append(sample)
    names = []
    for name in samples[0][1]:
        peaks = [max((sample[name] for sample in quarter), default=0) for quarter in quarters]
        print(f"{name:20}", *(f"{peak:6}" for peak in peaks))
        # A sample may catch a file or two that a worker is reading.
        allowed = max(peaks[:2]) * MEMORY_SLACK if name.endswith("MB") else max(peaks[:2]) + 2
        names += [name] * (peaks[3] > allowed)
    return names


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=20)
    parser.add_argument("--pause", type=float, default=0.15, help="seconds of rest after each step")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    random.seed(options.seed)
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["BATCHLINE_CACHE"] = f"{scratch}/cache"
        write_data(Path(scratch))
        samples = soak(dataset(Path(scratch)), 60 * options.minutes, options.pause)
    if names := grown(samples):
        sys.exit(f"These grew: {', '.join(names)}")


if __name__ == "__main__":
    main()
