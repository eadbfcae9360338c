import numpy as np
import pytest
from lmdb_support import clip_tokenizer, column_entries, halves, parti_prompts, write_entries
from numpy.testing import assert_array_equal
from support import checksum

from batchline.recipes import latents

pytestmark = pytest.mark.frameworks


@pytest.fixture
def tokenizers(real_data):
    return [clip_tokenizer(real_data, name) for name in ("tokenizer", "tokenizer_2")]


@pytest.mark.parametrize("side", [64, 128])
def test_a_batch_is_the_widened_latents_and_each_tokenizers_ids(tmp_path, tokenizers, side):
    stored, prompts = halves(4, 4, side, side), ["a photo of a cat", "a cat!", "", "cat " * 100]
    write_entries(tmp_path, column_entries(latents=stored, prompts=prompts))
    [batch] = latents(tmp_path, 4, *tokenizers, shuffle=False)
    assert list(batch) == ["images", "text_input_ids_one", "text_input_ids_two"]
    assert_array_equal(batch["images"], stored.astype(np.float32), strict=True)
    for name, pad, mark in [("text_input_ids_one", 49407, 256), ("text_input_ids_two", 0, 0)]:
        texts = [[320, 1125, 539, 320, 2368], [320, 2368, mark], [], [2368] * 75]
        expected = [[[49406, *ids, 49407] + [pad] * (75 - len(ids))] for ids in texts]
        assert_array_equal(batch[name], np.array(expected, np.int64), strict=True)


def test_one_tokenizer_gives_one_field_and_options_reach_the_loader(tmp_path, tokenizers):
    import torch

    write_entries(tmp_path, column_entries(latents=halves(3, 4, 8, 8), prompts=["a"] * 3))
    [batch] = latents(tmp_path, 4, tokenizers[0], last="pad", to="torch")
    assert {name: (field.dtype, *field.shape) for name, field in batch.items()} == {
        "images": (torch.float32, 4, 4, 8, 8),
        "text_input_ids_one": (torch.int64, 4, 1, 77),
        "batch_mask": (torch.bool, 4),
    }


def test_shuffled_rows_keep_their_prompts_with_any_workers(tmp_path, tokenizers, real_data):
    prompts = parti_prompts(real_data)
    stored = halves(len(prompts), 4, 32, 32)
    stored[:, 0, 0, 0] = np.arange(len(prompts))
    write_entries(tmp_path, column_entries(latents=stored, prompts=prompts))
    batches = list(latents(tmp_path, 64, *tokenizers, workers=0))
    epoch = {name: np.concatenate([batch[name] for batch in batches]) for name in batches[0]}
    rows = epoch["images"][:, 0, 0, 0].astype(int)
    assert sorted(rows) == list(range(len(prompts))) != rows.tolist()
    assert_array_equal(epoch["images"], stored[rows])
    for name, tokenizer in zip(list(epoch)[1:], tokenizers, strict=True):
        expected = tokenizer(prompts, padding="max_length", truncation=True, return_tensors="np")
        assert_array_equal(epoch[name][:, 0], expected["input_ids"][rows])
    for options in {"workers": 3}, {"workers": 2, "executor": "processes"}:
        with latents(tmp_path, 64, *tokenizers, **options) as loader:
            assert checksum(list(loader)) == checksum(batches)
