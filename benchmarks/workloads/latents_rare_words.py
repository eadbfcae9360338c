"""The latents workload with prompts of 20 random words, which the word memo cannot help with.

Takes a folder with SDXL's `tokenizer/` and `tokenizer_2/`, at any depth. There are three times as
many words as the memo holds.
"""

import string

from workloads import latents
from workloads.latents import BATCH_SIZE, NEEDS_FILES, PEERS, ROWS, ours

__all__ = ["BATCH_SIZE", "NEEDS_FILES", "PEERS", "ours", "prepare"]


def prompts(files, rng):
    letters = rng.choice(list(string.ascii_lowercase), (ROWS, 20, 10)).tolist()
    lengths = rng.integers(4, 11, (ROWS, 20)).tolist()
    return [
        " ".join("".join(word[:length]) for word, length in zip(*row, strict=True))
        for row in zip(letters, lengths, strict=True)
    ]


def prepare(files, scratch):
    return latents.prepare(files, scratch, prompts)
