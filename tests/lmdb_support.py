"""Databases and tokenizers that the LMDB, text and latents tests share."""

import csv
import functools

import lmdb
import numpy as np


def write_entries(path, entries, **options):
    """Write a database with py-lmdb alone."""
    with lmdb.open(str(path), 1 << 30, **options) as database, database.begin(write=True) as writer:
        for key, value in entries.items():
            writer.put(key if isinstance(key, bytes) else key.encode(), value)
    return path


def column_entries(**columns):
    """The entries that DMD2's writer makes of arrays and of lists of strings."""
    entries = {}
    for name, rows in columns.items():
        for index, row in enumerate(rows):
            entries[f"{name}_{index}_data"] = row.encode() if type(row) is str else row.tobytes()
        entries[f"{name}_shape"] = " ".join(map(str, np.shape(rows))).encode()
    return entries


def entries_in(path, **options):
    with lmdb.open(str(path), readonly=True, lock=False, **options) as database:
        return dict(database.begin().cursor())


def halves(*shape):
    return np.random.default_rng(0).standard_normal(shape).astype(np.float16)


def parti_prompts(real_data):
    with open(real_data / "prompts/PartiPrompts.tsv", encoding="utf-8") as table:
        return [row[0] for row in csv.reader(table, "excel-tab", quoting=csv.QUOTE_NONE)][1:]


@functools.cache
def clip_tokenizer(real_data, name):
    from transformers import CLIPTokenizer

    return CLIPTokenizer.from_pretrained(real_data / "clip_tokenizer/sdxl" / name)
