import numpy as np
import pytest
from support import checksum

import batchline as bl
from batchline import recipes


def example(array=np.asarray):
    first = {"inp": array(np.arange(1, 7, dtype=np.float32).reshape(2, 1, 3)), "target": 7}
    return [first, None, {"inp": array(np.float32([8, 9]).reshape(1, 2, 1)), "target": 2}]


def clip(length, **fields):
    return {"inp": np.full((2, 3, length), length, np.float32), "target": length, **fields}


def check_example(batch):
    assert batch["x"].shape == (2, 2, 2, 3)
    flat = [1, 2, 3, 0, 0, 0, 4, 5, 6, 0, 0, 0, 8, 0, 0, 9, 0, 0, 0, 0, 0, 0, 0, 0]
    assert batch["x"].flatten().tolist() == flat
    assert batch["y"].tolist() == [7, 2]
    assert batch["lengths"].tolist() == [3, 1]
    assert batch["mask"].tolist() == [[True, True, True], [True, False, False]]
    dtypes = {key: str(np.asarray(value).dtype) for key, value in batch.items()}
    assert dtypes == {"x": "float32", "y": "int64", "lengths": "int64", "mask": "bool"}


def test_the_worked_example():
    check_example(recipes.collate_motions(example()))
    [batch] = loader = recipes.motions(example(), 3)
    check_example(batch)
    assert loader.report().dropped == 1


@pytest.mark.frameworks
def test_tensors_come_back_as_tensors_in_a_torch_loader():
    import torch

    rows = example(torch.from_numpy)
    [batch] = torch.utils.data.DataLoader(rows, 3, collate_fn=recipes.collate_motions)
    assert all(isinstance(value, torch.Tensor) for value in batch.values())
    check_example(batch)
    assert isinstance(recipes.motions(rows, 3).peek()["x"], np.ndarray)
    assert isinstance(recipes.motions(rows, 3, to="torch").peek()["x"], torch.Tensor)


@pytest.mark.parametrize("rows", [[], [None, None]])
def test_no_rows_give_fields_of_no_rows(rows):
    batch = recipes.collate_motions(rows)
    assert {key: len(value) for key, value in batch.items()} == dict.fromkeys(
        ["x", "y", "lengths", "mask"], 0
    )


def test_optional_and_unknown_keys_are_kept_and_output_keys_win():
    rows = [
        clip(n, clip_image=np.ones((3, n, 2)), clip_text="walk", clip_path=None, y="lost", id=n)
        | {"all_categories": ("run",) * n, "target": n / 2, "mask": "lost"}
        for n in (1, 2)
    ]
    batch = recipes.collate_motions(rows)
    assert batch["clip_images"].sum(axis=(1, 2, 3)).tolist() == [6, 12]
    assert batch["clip_images"].shape == (2, 3, 2, 2)
    assert (batch["clip_text"], batch["clip_path"]) == (["walk"] * 2, [None] * 2)
    assert batch["all_categories"] == [("run",), ("run", "run")]
    assert (batch["y"].tolist(), batch["y"].dtype) == ([0.5, 1], np.float32)
    assert (batch["id"].tolist(), batch["mask"].dtype) == ([1, 2], bool)


@pytest.mark.parametrize(
    ("odd", "message"),
    [
        (clip(2, clip_text="only here"), "clip_text"),
        ({"inp": clip(2)["inp"]}, "target"),
        ({"inp": np.zeros((2, 3), np.float32), "target": 1}, r"inp.*\(2, 3\)"),
    ],
)
def test_a_row_unlike_the_others_is_named_with_its_key(odd, message):
    rows = [clip(1), clip(2), clip(3), clip(1), clip(2), odd]
    with pytest.raises(bl.DataError, match=f"row 5.*{message}"):
        recipes.collate_motions(rows)
    with pytest.raises(bl.DataError, match=f"row 5.*{message}"):
        list(recipes.motions(rows, 3))


def test_the_first_row_does_not_decide_the_dtype():
    rows = [
        {"inp": np.full((1, 1, 1), n, t), "target": t(n)}
        for n, t in [(1, np.uint8), (300, np.int16)]
    ]
    batch = recipes.collate_motions(rows)
    assert batch["x"].ravel().tolist() == batch["y"].tolist() == [1, 300]


def test_it_shuffles_only_when_asked_and_alike_for_any_workers():
    rows = [clip(length) for length in range(1, 21)]
    assert np.concatenate([b["y"] for b in recipes.motions(rows, 6)]).tolist() == list(range(1, 21))
    inline, threaded = (list(recipes.motions(rows, 6, shuffle=True, workers=n)) for n in (0, 3))
    assert inline[0]["y"].tolist() != list(range(1, 7))
    assert checksum(inline) == checksum(threaded)


def test_real_clips_of_two_dtypes_lose_nothing(real_data):
    clips = [np.load(path).T[:, None] for path in sorted((real_data / "motion").glob("*.npy"))]
    [batch] = recipes.motions([{"inp": x, "target": 0} for x in clips], len(clips))
    assert batch["x"].dtype == np.float64
    for original, padded, mask in zip(clips, batch["x"], batch["mask"], strict=True):
        np.testing.assert_array_equal(padded[..., mask], original)
        assert not padded[..., ~mask].any()
