import io
import struct

import numpy as np
import pytest
from PIL import Image, ImageFile, ImageOps
from support import encoded, noise, write_images

import batchline as bl
from batchline import vision
from batchline.vision import libjpeg


def decoded(files, *ops, **options):
    return bl.from_arrays(image=files).map(vision.Decode(**options), *ops)


def opened(data):
    return Image.open(io.BytesIO(data))


def with_orientation(orientation):
    exif = Image.Exif()
    exif[0x112] = orientation
    return exif


def test_every_real_file_decodes_as_pillow_does(real_data):
    data = bl.read_images(real_data / "image_formats", classes=False)
    files = [path for path in (real_data / "image_formats").rglob("*") if path.is_file()]
    assert len(data) == len(files)
    valid = data.filter(lambda row: "invalid" not in row["path"])
    through_the_kernel = valid.map(vision.Layout("CHW"))
    for row, planar in zip(valid, through_the_kernel, strict=True):
        with Image.open(row["path"]) as file:
            image = ImageOps.exif_transpose(file)
        if image.mode.startswith("I"):
            image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
        expected = np.asarray(image.convert("RGBA"))[..., :3]
        np.testing.assert_array_equal(row["image"], expected, row["path"])
        np.testing.assert_array_equal(planar["image"], expected.transpose(2, 0, 1), row["path"])


def test_every_invalid_png_is_refused_by_name(real_data):
    folder = real_data / "image_formats/pngsuite/invalid"
    loader = bl.Loader(bl.read_images(folder).map(vision.Resize((4, 4))), 4, max_errors=99)
    assert list(loader) == []
    assert [error.file for error in loader.report().errors] == sorted(map(str, folder.iterdir()))


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP"])
@pytest.mark.parametrize("exif", [True, False])
def test_all_eight_orientations(format, exif):
    files = [encoded(noise(20, 30), format, exif=with_orientation(n)) for n in range(1, 9)]
    rows = decoded(files, vision.Size(), vision.Crop(1, 2, 15, 17), exif=exif)
    for file, row in zip(files, rows, strict=True):
        expected = np.asarray(ImageOps.exif_transpose(opened(file)) if exif else opened(file))
        assert tuple(row["size"]) == expected.shape[:2]
        np.testing.assert_array_equal(row["image"], expected[1:16, 2:19])


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("size", [(160, 240), (163, 241)])
def test_draft_decoding_turns_images_upright_too(orientation, size):
    y, x = np.mgrid[: size[0], : size[1]]
    ramps = np.stack([y, x, (x + y) // 2], axis=2).astype(np.uint8)
    files = [encoded(ramps, "JPEG", quality=95, exif=with_orientation(orientation))]
    exact, draft = (
        decoded(files, vision.Resize(20), draft=draft)[0]["image"] for draft in (False, True)
    )
    assert np.abs(draft - exact.astype(int)).mean() < 1
    assert (draft != exact).any() == (orientation == 1 or size == (160, 240))


def test_orientation_in_xmp_counts_and_damaged_exif_does_not():
    xmp = encoded(noise(8, 16), "JPEG", xmp=b'<rdf:Description tiff:Orientation="6"/>')
    damaged = encoded(noise(8, 16), "JPEG", exif=b"Exif\0\0II*\0\xff\xff\0\0")
    assert ImageOps.exif_transpose(opened(xmp)).size == (8, 16)
    assert [row["image"].shape for row in decoded([xmp, damaged])] == [(16, 8, 3), (8, 16, 3)]


def test_cmyk_ycck_grey_and_progressive_files_share_a_batch(real_data):
    names = ["jpg-cmyk-1", "jpg-cmyk-2", "ycck", "jpg-gray", "progressive3", "mjpeg"]
    files = [(real_data / f"image_formats/jpeg_decoder/{n}.jpg").read_bytes() for n in names]
    ours = decoded(files, vision.Resize((40, 40))).gather(slice(None))["image"]
    theirs = [opened(file).convert("RGB").resize((40, 40), Image.BILINEAR) for file in files]
    assert np.abs(ours - np.stack(theirs).astype(int)).max() <= 1


def test_the_format_is_told_by_content(tmp_path):
    formats = ["BMP", "GIF", "PNG", "TIFF", "WEBP"]
    for format in formats:
        (tmp_path / f"{format}.jpg").write_bytes(encoded(noise(9, 7), format))
    for format, row in zip(formats, bl.read_images(tmp_path), strict=True):
        expected = opened(encoded(noise(9, 7), format)).convert("RGB")
        np.testing.assert_array_equal(row["image"], expected)


@pytest.mark.parametrize("format", ["PNG", "TIFF", "PPM"])
def test_a_16_bit_ramp_is_exact_as_uint16_and_has_256_levels_as_uint8(format):
    ramp = np.arange(65536, dtype=np.uint16).reshape(256, 256, 1)
    files = [encoded(ramp[..., 0], format)]
    np.testing.assert_array_equal(decoded(files, mode="I;16")[0]["image"], ramp, strict=True)
    flipped = decoded(files, vision.RandomFlip(1), mode="I;16").gather([0])["image"]
    np.testing.assert_array_equal(flipped[0], ramp[:, ::-1], strict=True)
    np.testing.assert_array_equal(decoded(files)[0]["image"], (ramp >> 8).repeat(3, axis=2))


def test_float_images_need_their_own_mode():
    depth = np.linspace(0, 3, 12, dtype=np.float32).reshape(3, 4)
    with pytest.raises(bl.DataError, match='mode="F"'):
        decoded([encoded(depth, "TIFF")])[0]
    np.testing.assert_array_equal(
        decoded([encoded(depth, "TIFF")], mode="F")[0]["image"][..., 0], depth
    )


@pytest.mark.parametrize("mode", ["L", "RGB", "RGBA"])
def test_modes_convert_as_pillow_does(mode):
    images = [(noise(9, 9), "JPEG"), (noise(9, 9)[..., 0], "JPEG"), (noise(9, 9, 4), "PNG")]
    files = [encoded(*image) for image in images]
    expected = [np.atleast_3d(opened(file).convert(mode)) for file in files]
    np.testing.assert_array_equal(decoded(files, mode=mode).gather(slice(None))["image"], expected)


JPEG_KINDS = [
    {"subsampling": 0},
    {"subsampling": 1},
    {"subsampling": 2},
    {"progressive": True},
    {"restart_marker_rows": 1},
]


def windows(height, width, count):
    dice = np.random.default_rng(0)
    for _ in range(count):
        top, bottom = sorted(dice.choice(height + 1, 2, replace=False).tolist())
        left, right = sorted(dice.choice(width + 1, 2, replace=False).tolist())
        yield vision.Crop(top, left, bottom - top, right - left), np.s_[top:bottom, left:right]


@pytest.mark.parametrize("options", JPEG_KINDS)
def test_decoding_only_a_window_changes_no_pixel(options):
    file = encoded(noise(131, 99), "JPEG", **options)
    whole = np.asarray(opened(file))
    for crop, window in windows(131, 99, 150):
        np.testing.assert_array_equal(decoded([file], crop)[0]["image"], whole[window])


def test_windows_of_real_jpegs_equal_pillow_s(real_data):
    for path in sorted((real_data / "image_formats").rglob("*.jpg")):
        if "invalid" not in path.parts and (image := opened(path.read_bytes())).width > 1:
            whole = np.asarray(image.convert("RGB"))
            for crop, window in windows(*whole.shape[:2], 3):
                ours = decoded([path.read_bytes()], crop, exif=False)[0]["image"]
                np.testing.assert_array_equal(ours, whole[window], str(path))


@pytest.mark.parametrize("size", [None, 30, 150, 700])
@pytest.mark.parametrize("filter", ["lanczos", "bilinear", "nearest"])
@pytest.mark.parametrize("draft", [False, True])
def test_a_crop_after_a_resize_needs_only_a_window_too(size, filter, draft, monkeypatch):
    shares, decoder = [], libjpeg.Decoder

    def watched(files, requests, out):
        out.fill(len(shares) % 256)  # so that pixels outside the window would show
        assert decoder(files, requests, out)(0, 1) == {}
        [[_, _, height, width, _, top, left, bottom, right]] = requests
        shares.append((bottom - top) * (right - left) / (height * width))
        return lambda start, stop: {}

    monkeypatch.setattr(libjpeg, "Decoder", watched)
    resize = [vision.Resize((size, size), filter=filter)] if size else []
    data = decoded([encoded(noise(300, 320), "JPEG")], *resize, draft=draft)
    whole = data[0]["image"]
    for crop, window in windows(*whole.shape[:2], 30):
        np.testing.assert_array_equal(data.map(crop)[0]["image"], whole[window])
    assert min(shares) < 0.5


def test_a_file_without_tables_does_not_borrow_its_neighbour_s():
    file = encoded(noise(16, 16), "JPEG", optimize=True)
    lacking = file.replace(b"\xff\xdb", b"\xff\xfe")  # the quantisation tables become comments
    with pytest.raises(bl.DataError, match="row 1"):
        decoded([file, lacking]).gather([0, 1])


def test_pillow_decodes_where_it_does_not_export_libjpeg(monkeypatch):
    files = [encoded(noise(40, 50, seed=seed), "JPEG") for seed in range(40)]
    data = decoded(files, vision.RandomResizedCrop(16))
    expected = data.gather(slice(None))["image"]
    monkeypatch.setattr(libjpeg, "_library", lambda: None)
    np.testing.assert_array_equal(data.gather(slice(None))["image"], expected)
    with pytest.raises(bl.DataError, match="cut"):
        decoded([files[0][:-200]])[0]


@pytest.mark.parametrize("options", JPEG_KINDS)
@pytest.mark.parametrize("kept", [0.1, 0.5, 0.98])
def test_a_cut_jpeg_fails_whatever_the_crop_and_whatever_pillow_was_told(
    options, kept, monkeypatch
):
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", True)  # some libraries set it on import
    file = encoded(noise(200, 64), "JPEG", **options)
    for ops in [], [vision.Crop(0, 0, 4, 4)]:
        with pytest.raises(bl.DataError, match="cut"):
            decoded([file[: int(len(file) * kept)]], *ops)[0]


def test_a_jpeg_with_a_hole_fails_but_one_with_stray_or_trailing_bytes_does_not():
    file = encoded(noise(64, 64), "JPEG")
    with pytest.raises(bl.DataError, match="damaged"):
        decoded([file[:1000] + file[-500:]])[0]
    for odd in file + b"trailer", file[:-2] + bytes(9) + file[-2:], file[:20] + b"\0\0" + file[20:]:
        np.testing.assert_array_equal(
            decoded([odd], vision.Crop(0, 0, 9, 64))[0]["image"], np.asarray(opened(file))[:9]
        )


@pytest.mark.parametrize("extension", ["jpg", "png"])
def test_empty_half_and_junk_files_are_named_counted_and_capped(tmp_path, extension):
    paths = sorted(write_images(tmp_path, [f"{i}.{extension}" for i in range(9)]).iterdir())
    paths[1].write_bytes(b"")
    paths[4].write_bytes(paths[4].read_bytes()[:900])
    paths[8].write_bytes(b"\x1b[2Jnot an image")
    data = bl.read_images(tmp_path).with_index()
    with pytest.raises(bl.DataError, match=rf"1\.{extension}, row 1: .*empty") as raised:
        list(bl.Loader(data, 3))
    assert (raised.value.file, raised.value.row) == (str(paths[1]), 1)

    loader = bl.Loader(data, 3, max_errors=3)
    assert [batch["index"].tolist() for batch in loader] == [[0, 2], [3, 5], [6, 7]]
    assert [error.file for error in loader.report().errors] == [str(paths[i]) for i in (1, 4, 8)]
    with pytest.raises(bl.DataError, match="max_errors=2") as raised:
        list(bl.Loader(data, 3, max_errors=2))
    assert "\x1b" not in str(raised.value)


def test_a_header_that_claims_billions_of_pixels_is_refused():
    file = bytearray(encoded(noise(8, 8), "JPEG"))
    struct.pack_into(">HH", file, file.index(b"\xff\xc0") + 5, 65000, 65000)
    with pytest.raises(bl.DataError, match="65000 by 65000"):
        decoded([bytes(file)])[0]


@pytest.mark.parametrize("format", ["JPEG", "PNG", "BMP", "PPM"])
def test_one_variable_sets_the_limit_on_pixels(format, monkeypatch):
    data = decoded([encoded(noise(32, 33), format)])
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 10)
    assert data[0]["image"].shape == (32, 33, 3)
    assert Image.MAX_IMAGE_PIXELS == 10
    monkeypatch.setenv("BATCHLINE_PIXEL_LIMIT", "1K")
    with pytest.raises(bl.DataError, match=r"(?s)32 by 33.*1,024 pixels.*BATCHLINE_PIXEL_LIMIT"):
        data[0]


def test_a_limit_inside_a_pillow_plugin_is_named(monkeypatch):
    data = decoded([encoded(noise(32, 33), "TIFF")])
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 10)
    with pytest.raises(bl.DataError, match=r"(?s)too large.*MAX_IMAGE_PIXELS"):
        data[0]


def test_files_with_equal_headers_and_files_without_go_together():
    sizes = [(16, 16), (16, 16), (16, 24), (16, 16)]
    files = [encoded(noise(*size, seed=seed), "JPEG") for seed, size in enumerate(sizes)]
    files[2:2] = [encoded(noise(5, 6)), encoded(noise(7, 8))]
    batch = decoded(files).gather(slice(None), pad={"image": bl.Pad((0, 1), lengths="size")})
    for file, image, (height, width) in zip(files, batch["image"], batch["size"], strict=True):
        np.testing.assert_array_equal(image[:height, :width], opened(file))


@pytest.mark.parametrize("filter", ["bilinear", "bicubic"])
@pytest.mark.parametrize("size", [100, 60, 30, 12])
def test_draft_decoding_keeps_the_crop_in_place(size, filter):
    y, x = np.mgrid[:403, :331]
    file = encoded(
        np.stack([y // 2, x // 2, (x + y) // 3], axis=2).astype(np.uint8), "JPEG", quality=95
    )
    ops = vision.Crop(37, 51, 211, 223), vision.Resize((size, size), filter=filter)
    exact, draft = (decoded([file], *ops, draft=draft)[0]["image"] for draft in (False, True))
    errors = draft - exact.astype(int)
    assert np.abs(errors.mean(axis=(0, 1))).max() < 0.3
    assert 0 < np.abs(errors).mean() < 1


def test_load_reads_paths_under_a_root_and_names_the_missing(tmp_path):
    write_images(tmp_path, ["a.png", "deep/b.png"])
    paths = bl.from_arrays(file=["deep/b.png", str(tmp_path / "a.png"), "lost.png"])
    data = paths.map(vision.Load("file", root=tmp_path))
    np.testing.assert_array_equal(
        data.gather([0, 1])["file"], [noise(24, 32, seed=s) for s in (1, 0)]
    )
    with pytest.raises(bl.DataError, match=r"lost\.png, row 2: No such file"):
        data.gather([0, 1, 2])


def test_files_larger_than_the_read_buffer_are_read_whole(tmp_path):
    sizes = [(10, 10), (900, 900), (600, 600), (600, 600), (10, 10)]
    for index, size in enumerate(sizes):
        (tmp_path / f"{index}.bmp").write_bytes(encoded(noise(*size, seed=index), "BMP"))
    ours = bl.read_images(tmp_path).map(vision.Crop(0, 0, 10, 10)).gather(slice(None))["image"]
    np.testing.assert_array_equal(
        ours, [noise(*size, seed=i)[:10, :10] for i, size in enumerate(sizes)]
    )
