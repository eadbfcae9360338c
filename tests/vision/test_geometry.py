import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from support import checksum, encoded, noise

import batchline as bl
from batchline import vision
from batchline.vision import libjpeg

EVERYTHING = slice(None)


def coordinates(height, width, rows):
    """Images whose pixels say where they came from."""
    image = np.stack(np.indices((height, width)), axis=2).astype(np.uint8)
    return bl.from_arrays(image=np.broadcast_to(image, (rows, *image.shape)))


def render(row):
    return {**row}


sizes = st.tuples(st.integers(5, 40), st.integers(5, 40))
filters = st.sampled_from(["bilinear", "bicubic", "lanczos", "nearest"])
ops = st.one_of(
    st.builds(vision.Resize, sizes | st.integers(5, 40), filter=filters),
    st.builds(vision.CenterCrop, sizes),
    st.builds(vision.RandomCrop, sizes, st.integers(0, 3), pad_if_needed=st.just(True)),
    st.builds(vision.RandomResizedCrop, sizes, filter=filters),
    st.builds(vision.Pad, st.integers(0, 3), st.just(9), st.sampled_from(["constant", "reflect"])),
    st.sampled_from([vision.RandomFlip(), vision.RandomVerticalFlip()]),
)


@given(st.lists(ops, min_size=1, max_size=5))
def test_laziness_and_neighbours_change_no_pixel(ops):
    files = [
        encoded(noise(20 + 7 * i, 50 - 9 * i, seed=i), ("JPEG", "PNG")[i % 2]) for i in range(4)
    ]
    lazy = bl.from_arrays(image=files).map(vision.Decode(), *ops)
    eager = bl.from_arrays(image=files).map(
        vision.Decode(), *(x for op in ops for x in (render, op))
    )
    batch = lazy.gather(EVERYTHING, pad={"image": bl.Pad((0, 1))})["image"]
    for row, padded in enumerate(batch):
        image = eager[row]["image"]
        np.testing.assert_array_equal(lazy[row]["image"], image)
        np.testing.assert_array_equal(padded[: image.shape[0], : image.shape[1]], image)


@pytest.mark.frameworks
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("Resize", {"size": (20, 31)}),
        ("Resize", {"size": 20}),
        ("Resize", {"size": [57]}),
        ("Resize", {"size": 40, "max_size": 47}),
        ("CenterCrop", {"size": 20}),
        ("CenterCrop", {"size": (21, 50)}),
        ("CenterCrop", {"size": 80}),
        ("Pad", {"padding": 3, "fill": (1, 2, 3)}),
        *[
            ("Pad", {"padding": (1, 2, 3, 4), "padding_mode": m})
            for m in ("edge", "reflect", "symmetric")
        ],
        ("Pad", {"padding": (5, 2)}),
        ("RandomVerticalFlip", {"p": 1}),
    ],
)
def test_ops_match_torchvision(name, arguments):
    from torchvision.transforms import v2

    images = [noise(*size) for size in [(37, 64), (64, 37), (23, 25), (45, 45), (43, 66)]]
    ours = bl.from_arrays(image=images).map(getattr(vision, name)(**arguments))
    for image, row in zip(images, ours, strict=True):
        expected = np.asarray(getattr(v2, name)(**arguments)(Image.fromarray(image)), int)
        assert row["image"].shape == expected.shape
        assert np.abs(row["image"] - expected).max() <= (name == "Resize")


@pytest.mark.frameworks
@pytest.mark.parametrize("size", [(200, 250), (250, 40), (5, 250)])
def test_random_resized_crop_draws_torchvisions_windows(size):
    import torch
    from scipy.stats import ks_2samp
    from torchvision.transforms import RandomResizedCrop

    torch.manual_seed(0)
    image, count = torch.empty(1, *size), 3000
    theirs = np.array(
        [RandomResizedCrop.get_params(image, (0.08, 1), (3 / 4, 4 / 3)) for _ in range(count)]
    )
    data = coordinates(*size, count).map(vision.RandomResizedCrop(250, filter="nearest"))
    corners = np.concatenate(
        [b["image"][:, [0, -1], [0, -1]] for b in bl.Loader(data, 100)]
    ).astype(int)
    ours = np.hstack([corners[:, 0], corners[:, 1] - corners[:, 0] + 1])
    assert min(ks_2samp(ours, theirs, method="asymp").pvalue) > 1e-3


def test_random_crop_reaches_every_place_equally_often():
    crops = coordinates(6, 9, 2400).map(vision.RandomCrop((4, 6))).gather(EVERYTHING)["image"]
    places, counts = np.unique(crops[:, 0, 0], axis=0, return_counts=True)
    assert places.tolist() == [[y, x] for y in range(3) for x in range(4)]
    assert 150 < counts.min() <= counts.max() < 250


@pytest.mark.parametrize("p", [0, 0.2, 0.5, 1])
def test_flips_happen_with_their_probability_and_independently(p):
    data = coordinates(2, 2, 4000).map(vision.RandomFlip(p), vision.RandomVerticalFlip(p))
    is_upside_down, is_mirrored = data.gather(EVERYTHING)["image"][:, 0, 0].T
    shares = is_upside_down.mean(), is_mirrored.mean(), (is_upside_down & is_mirrored).mean()
    assert shares == pytest.approx((p, p, p * p), abs=0.03)


def test_paired_fields_share_each_draw_and_need_one_size():
    images = [noise(30, 40, seed=seed) for seed in range(8)]
    pair = ("a", "b")
    ops = vision.RandomResizedCrop(16, field=pair), vision.RandomFlip(field=pair)
    batch = (
        bl.from_arrays(a=images, b=[encoded(x) for x in images])
        .map(vision.Decode("b"), *ops)
        .gather(EVERYTHING)
    )
    np.testing.assert_array_equal(batch["a"], batch["b"])
    with pytest.raises(bl.DataError, match=r"row 0: 'a' is \[30, 40\] but 'b' is \[9, 9\]"):
        bl.from_arrays(a=images[:1], b=[noise(9, 9)]).map(*ops)[0]


def test_geometry_after_normalize_acts_on_the_floats():
    data, normalize = bl.from_arrays(image=[noise(20, 30), noise(8, 8)]), vision.Normalize(0.5, 0.5)
    cropped = data.map(normalize, vision.CenterCrop(10)).gather([0, 1])["image"]
    np.testing.assert_array_equal(cropped[0], data.map(normalize)[0]["image"][:, 5:15, 10:20])
    np.testing.assert_array_equal(
        cropped[1], np.pad(data.map(normalize)[1]["image"], [(0, 0), (1, 1), (1, 1)])
    )
    before, after = data.map(normalize, vision.Resize(7)), data.map(vision.Resize(7), normalize)
    np.testing.assert_allclose(before[0]["image"], after[0]["image"], atol=1.001 / 255)


def test_tuple_rows_of_pillow_images_and_plain_grey_arrays_work():
    rows = [(Image.fromarray(noise(9, 9)).convert(mode), 3) for mode in ("RGB", "CMYK", "P")]
    images, labels = bl.from_dataset(rows).map(vision.RandomFlip(1, field=0)).gather(EVERYTHING)
    np.testing.assert_array_equal(images[:, :, ::-1], [image.convert("RGB") for image, _ in rows])
    assert labels.tolist() == [3, 3, 3]
    grey = np.zeros((28, 28), np.uint8)
    assert bl.from_arrays(image=[grey]).map(vision.Resize(14))[0]["image"].shape == (14, 14)
    digits = bl.from_dataset([{"image": Image.fromarray(grey)}] * 2).map(vision.Resize(14))
    assert digits.map(vision.Normalize(0, 1)).gather([0, 1])["image"].shape == (2, 1, 14, 14)


def test_a_function_decodes_only_the_images_that_it_reads(monkeypatch):
    calls, decode = [], libjpeg.Decoder
    monkeypatch.setattr(libjpeg, "Decoder", lambda f, *rest: calls.extend(f) or decode(f, *rest))

    def invert_odd_rows(row):
        if row["index"] % 2:
            row["image"] = 255 - row["image"]
        return row

    files = [encoded(noise(16, 16, seed=seed), "JPEG") for seed in range(6)]
    data = bl.from_arrays(image=files).with_index().map(vision.Decode(), invert_odd_rows)
    data = data.map(vision.RandomResizedCrop(8), vision.Normalize(0, 1))
    data.select("index").gather(EVERYTHING)
    assert len(calls) == 3
    assert checksum(list(data.gather(EVERYTHING)["image"])) == checksum(
        [row["image"] for row in data]
    )


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: vision.Resize(0), "size.*0"),
        (lambda: vision.Resize((1, 2, 3)), "height, width"),
        (lambda: vision.Resize(2.5), r"2\.5"),
        (lambda: vision.Resize((8, 8), max_size=9), "short side"),
        (lambda: vision.Resize(8, max_size=7), "max_size.*7"),
        (lambda: vision.Resize(8, filter="area"), "bilinear.*area"),
        (lambda: vision.Resize(8, filter="bicubic", antialias=False), "antialias"),
        (lambda: vision.RandomResize([]), "sizes"),
        (lambda: vision.RandomCrop(8, padding=(1, 2, 3)), "padding"),
        (lambda: vision.RandomCrop(8, padding_mode="wrap"), "wrap"),
        (lambda: vision.RandomResizedCrop(8, scale=(1, 0.5)), "scale"),
        (lambda: vision.RandomFlip(1.5), r"1\.5"),
        (lambda: vision.Decode(mode="BGR"), "BGR"),
        (lambda: vision.Load(root="/no/such/folder"), "folder"),
        (lambda: coordinates(5, 5, 1).map(vision.RandomCrop(6))[0], r"row 0.*\[5, 5\].*\[6, 6\]"),
        (lambda: coordinates(5, 5, 1).map(vision.Pad(1, fill=300))[0], "fill=300"),
        (lambda: bl.from_arrays(image=[b"x"]).map(vision.Resize(4))[0], "Decode"),
        (lambda: bl.from_arrays(image=np.zeros((1, 3, 9, 9))).map(vision.Resize(4))[0], "C, H, W"),
    ],
)
def test_wrong_arguments_are_refused_with_their_value(build, message):
    with pytest.raises(ValueError, match=message):
        build()


def test_an_unknown_field_is_refused_when_the_op_is_mapped():
    with pytest.raises(KeyError, match=r"no field 'image'\. The fields are 'picture'"):
        bl.from_arrays(picture=[noise(4, 4)]).map(vision.Resize(2))
