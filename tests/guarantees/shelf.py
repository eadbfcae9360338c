"""The same numbered rows in every format, whole or with some of them bad."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from sharding import write_tar
from support import encoded, noise

import batchline as bl
from batchline import vision

SHAPE = (4, 6, 3)
FIELDS = ("id", "image", "name")


def is_breakable(id):
    return id % 8 == 2


def is_droppable(id):
    return id % 8 in (4, 5, 7)


def pixels(id):
    return noise(*SHAPE, seed=id)


def row(id):
    return {"id": id, "image": pixels(id), "name": f"né {id}"}


def broken(row):
    if is_breakable(row["id"]):
        raise OSError("unreadable")
    return row


class Rows:
    def __init__(self, ids, is_damaged):
        self.ids, self.is_damaged = ids, is_damaged

    def __len__(self):
        return len(self.ids)

    def __getitem__(self, index):
        return broken(row(self.ids[index])) if self.is_damaged else row(self.ids[index])


def _png(id, is_damaged):
    return b"junk" if is_damaged and is_breakable(id) else encoded(pixels(id))


def _columns(ids):
    images = np.array([pixels(id) for id in ids], np.uint8).reshape(-1, *SHAPE)
    return {"id": np.array(ids, int), "image": images, "name": [row(id)["name"] for id in ids]}


def _shards(folder, ids, suffix):
    """Uneven files, one of them empty, and the ids of each."""
    cuts = [ids[:3], [], ids[3:12], ids[12:]]
    return [(folder / f"{number}.{suffix}", part) for number, part in enumerate(cuts)]


def _broken_if(is_damaged, data):
    return data.map(broken) if is_damaged else data


def arrays(folder, ids, is_damaged):
    return _broken_if(is_damaged, bl.from_arrays(**_columns(ids)))


def dicts(folder, ids, is_damaged):
    return _broken_if(is_damaged, bl.from_dataset([row(id) for id in ids]))


def tuples(folder, ids, is_damaged):
    data = bl.from_dataset([tuple(row(id).values()) for id in ids])
    return _broken_if(is_damaged, data.rename(id=0, image=1, name=2))


def indexable(folder, ids, is_damaged):
    return bl.from_dataset(Rows(ids, is_damaged))


def images(folder, ids, is_damaged):
    for id in ids:
        (folder / f"{id:04}.png").write_bytes(_png(id, is_damaged))
    others = {key: values for key, values in _columns(ids).items() if key != "image"}
    return bl.read_images(folder).with_columns(**others).select(*FIELDS)


def tfrecord(folder, ids, is_damaged):
    for path, part in _shards(folder, ids, "tfrecord"):
        files = [_png(id, is_damaged) for id in part]
        bl.write_tfrecord(path, bl.from_arrays(**_columns(part) | {"image": files}))
    features = {"id": bl.Feature("int64", ()), "image": bl.Feature("bytes", ())}
    data = bl.read_tfrecord(folder, features | {"name": bl.Feature("bytes", ())})
    return data.map(vision.Decode(), lambda row: row | {"name": row["name"].decode()})


def tar(folder, ids, is_damaged):
    for path, part in _shards(folder, ids, "tar"):
        members = [(f"{id}.png", _png(id, is_damaged)) for id in part]
        members += [(f"{id}.cls", str(id)) for id in part]
        members += [(f"{id}.txt", row(id)["name"]) for id in part]
        write_tar(path, members, mode="w:gz" if len(part) > 3 else "w")
    return bl.read_webdataset(folder).rename(id="cls", image="png", name="txt").select(*FIELDS)


def lines(folder, ids, is_damaged):
    def line(id):
        text = json.dumps(row(id) | {"image": pixels(id).tolist()})
        return f"{text[:-9] if is_damaged and is_breakable(id) else text}\n"

    for path, part in _shards(folder, ids, "jsonl"):
        path.write_text("".join(map(line, part)))
    return bl.read_lines(folder).map(lambda row: row | {"image": np.array(row["image"], np.uint8)})


def parquet(folder, ids, is_damaged):
    schema = pa.schema({"id": pa.int64(), "image": pa.binary(), "name": pa.string()})
    for path, part in _shards(folder, ids, "parquet"):
        columns = _columns(part) | {"image": [_png(id, is_damaged) for id in part]}
        pq.write_table(pa.table(columns, schema), path, row_group_size=4)
    return bl.read_parquet(folder).map(vision.Decode())


def lmdb(folder, ids, is_damaged):
    columns = bl.write_lmdb(folder, bl.from_arrays(**_columns(ids)))
    return _broken_if(is_damaged, bl.read_lmdb(folder, columns))


SOURCES = [arrays, dicts, tuples, indexable, images, tfrecord, tar, lines, parquet, lmdb]
