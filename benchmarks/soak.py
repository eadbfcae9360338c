"""A long run with worker kills and resumes: is every row there once, and does anything grow?

Three jobs take turns in this process. One keeps its worker throughout, one loses its worker now and
then, and one is restarted again and again from a checkpoint, with other ranks and workers.
"""

import argparse
import io
import json
import os
import random
import statistics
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
# malloc keeps more or less of what is free, and each of a worker's pooled buffers has a descriptor.
SLACK = {"MB": 1.1, "objects": 1.02, "descriptors": 1.1}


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
    children = [c for c in psutil.Process().children() if c.status() != psutil.STATUS_ZOMBIE]
    return {child for child in children if "popen_loky" in " ".join(child.cmdline())}


def usage(name, process):
    return {
        f"{name} MB": process.memory_info().rss >> 20,
        f"{name} threads": process.num_threads(),
        f"{name} descriptors": process.num_fds(),
    }


def restart(job):
    executor = random.choice(["threads", "auto"] * 5 + ["processes"])
    ranks, count = (1, 1) if executor == "processes" else random.choices([1, 2, 3], k=2)
    job.start(ranks, random.randint(4, 8), executor=executor, workers=count)


def kill(job, victims):
    """Half of the kills come just after a resume, when the workers are sure to have tasks."""
    if random.random() < 0.5:
        job.roll_back()
        job.step()
    for victim in victims:
        victim.kill()
    return len(victims)


def soak(data, seconds, pause):
    jobs = steady, killed, resumed = Job(data), Job(data), Job(data)
    steady.start(1, 8, executor="processes", workers=1)
    steady.step()
    [survivor], samples, kills = workers(), [], 0
    killed.start(1, 8, executor="processes", workers=1)
    started = time.monotonic()
    while (now := time.monotonic()) < started + seconds:
        restart(resumed)
        until = now + random.uniform(0, 2 * RESUME_SECONDS)
        while time.monotonic() < until:
            for job in jobs:
                job.step()
            if random.random() < pause / KILL_SECONDS:
                kills += kill(killed, workers() - {survivor})
            time.sleep(pause)
        resumed.stop()
        main = usage("main", psutil.Process()) | {"main objects": sys.getallocatedblocks()}
        main |= {"children": len(psutil.Process().children())}
        samples.append((time.monotonic() - started, main | usage("worker", survivor)))
    steady.stop()
    killed.stop()
    epochs, rows = sum(job.epochs for job in jobs), sum(job.rows for job in jobs)
    print(f"{epochs} whole epochs, {rows:,} rows, {kills} kills, {len(samples)} restarts")
    return samples


def grown(samples):
    """Print the medians in each quarter of the run, and compare the last with the first two."""
    quarters = [[], [], [], []]
    for seconds, sample in samples:
        quarters[min(int(4 * seconds / samples[-1][0]), 3)].append(sample)
    names = []
    for name in samples[0][1]:
        medians = [statistics.median_low([s[name] for s in quarter] or [0]) for quarter in quarters]
        print(f"{name:20}", *(f"{median:8}" for median in medians))
        if medians[3] > max(medians[:2]) * SLACK.get(name.split()[-1], 1):
            names.append(name)
    return names


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=20)
    parser.add_argument("--pause", type=float, default=0.2, help="seconds of rest after each step")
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
