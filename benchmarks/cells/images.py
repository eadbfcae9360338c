"""Cells on images: containers, codecs, sizes, ops and executors."""

import functools
import io

import numpy as np
from PIL import Image
from workloads._torch import CORES, Rows
from workloads._torchvision import MEAN, STD, decode, normalized
from workloads.torch_dataset import Photos

import batchline as bl
from batchline import vision
from cells import cell, inputs
from cells.cell import WARM_UP, torch_loader, torch_loaders
from cells.tables import hugging_face, lmdb_reader, tf_records, web_dataset

SIDE = 128
TORCHVISION_NAMES = {"RandomFlip": "RandomHorizontalFlip"}

loading = functools.partial(cell.loading, warm_up=WARM_UP)  # decoding keeps all threads


class Torchvision:
    """torchvision v2 under batchline's names, so that one function lists the ops for both."""

    def __getattr__(self, name):
        from torchvision.transforms import v2

        return getattr(v2, TORCHVISION_NAMES.get(name, name))


def training(ops, side=SIDE):
    return [ops.RandomResizedCrop(side), ops.RandomFlip()]


def trained(data, steps=training):
    return data.map(*steps(vision), vision.Normalize(MEAN, STD))


def transform(steps=training):
    return Torchvision().Compose([*steps(Torchvision()), *normalized()])


def image_folder(folder, steps, **options):
    from torchvision.datasets import ImageFolder

    return ImageFolder(folder(), transform(steps), **options)


def torchvision_peers(dataset, **options):
    """DataLoaders with workers on `dataset(**options)`, a function like ImageFolder."""
    return {
        "torchvision, Pillow": torch_loader(dataset, CORES, **options),
        "torchvision, tensors": torch_loader(lambda: dataset(loader=decode), CORES, **options),
    }


def on_folder(folder=inputs.photos, steps=training, **options):
    peers = torchvision_peers(lambda **how: image_folder(folder, steps, **how))
    return loading(lambda: trained(bl.read_images(folder()), steps), peers, **options)


def alone(make):
    return on_folder(steps=lambda ops: [make(ops)])


def after_crop(make):
    return on_folder(steps=lambda ops: [ops.RandomResizedCrop(SIDE), make(ops)])


def tiny(ops):
    return [ops.RandomCrop(32, padding=4), ops.RandomFlip()]


def decoded(jpeg):
    import torch
    from torchvision.io import decode_image

    return decode_image(torch.frombuffer(bytearray(jpeg), dtype=torch.uint8), "RGB")


def from_bytes(rows):
    """Peers on `rows()`, a sequence of JPEGs."""

    def dataset(loader=None):
        jpegs, steps = rows(), transform()
        read = decoded if loader else lambda jpeg: Image.open(io.BytesIO(jpeg)).convert("RGB")
        return Rows(len(jpegs), lambda row: steps(read(jpegs[row])))

    return torchvision_peers(dataset)


def lmdb_jpegs():
    count, get = lmdb_reader(inputs.lmdb_photos())
    return Rows(count, lambda row: get(b"%08d" % row))


def parquet_jpegs():
    rows = hugging_face(inputs.parquet_photos)
    return Rows(len(rows), lambda row: rows[row]["image"])


def tar_peer(batch_size):
    steps = transform()
    sample = lambda row: (steps(decoded(row["jpg"])), int(row["cls"]))  # noqa: E731
    return web_dataset(inputs.tar_photos, lambda rows: rows.map(sample), batch_size, CORES)


def tfrecord_peer(batch_size):
    import tensorflow as tf

    def sample(record):
        kinds = {"image": tf.string, "label": tf.int64}
        features = {name: tf.io.FixedLenFeature([], kind) for name, kind in kinds.items()}
        row = tf.io.parse_single_example(record, features)
        begin, size, _ = tf.image.sample_distorted_bounding_box(
            tf.image.extract_jpeg_shape(row["image"]),
            tf.zeros([1, 0, 4]),
            min_object_covered=0,
            area_range=(0.08, 1),
            use_image_if_no_bounding_boxes=True,
        )
        window = tf.concat([begin[:2], size[:2]], 0)
        image = tf.io.decode_and_crop_jpeg(row["image"], window, channels=3)
        image = tf.image.random_flip_left_right(tf.image.resize(image, [SIDE] * 2, antialias=True))
        return (image / 255 - MEAN) / STD, row["label"]

    rows = tf_records(inputs.tfrecord_photos).map(sample, tf.data.AUTOTUNE)
    return rows.batch(batch_size).prefetch(tf.data.AUTOTUNE).as_numpy_iterator()


def tfrecord_photos():
    features = {"image": bl.Feature(bytes), "label": bl.Feature("int64")}
    return trained(bl.read_tfrecord(inputs.tfrecord_photos(), features).map(vision.Decode()))


def resized():
    return bl.read_images(inputs.photos()).select("image", "label").map(vision.Resize((160, 160)))


def cached():
    data = resized().cache(inputs.folder() / "resized")
    with bl.Loader(data, 256) as filling:
        for _ in filling:
            pass
    return trained(data)


@inputs.kept
def resized_array(path, rng):
    np.save(path / "x.npy", resized().gather(slice(None))["image"])


def memmap_of_resized():
    import torch

    pixels, steps = np.load(resized_array() / "x.npy", "c"), transform()
    return Rows(len(pixels), lambda row: steps(torch.from_numpy(pixels[row]).permute(2, 0, 1)))


def erasing():
    def dataset(**how):
        rows = image_folder(inputs.photos, training, **how)
        rows.transform.transforms.append(Torchvision().RandomErasing(p=1, inplace=True))
        return rows

    return loading(lambda: photos().map(vision.RandomErasing(p=1)), torchvision_peers(dataset))


def mixing(name):
    def collate(rows):
        from torch.utils.data import default_collate

        return getattr(Torchvision(), name)(num_classes=10)(*default_collate(rows))

    def dataset(**how):
        return image_folder(inputs.photos, training, **how)

    peers = torchvision_peers(dataset, collate_fn=collate)
    return loading(lambda: photos().map_batch(getattr(vision, name)(num_classes=10)), peers)


def views():
    def ours():
        view = [*training(vision), vision.Normalize(MEAN, STD)]
        return bl.read_images(inputs.photos()).map(vision.Views(first=view, second=view))

    def dataset(**how):
        rows, view = image_folder(inputs.photos, training, **how), transform()
        rows.transform = lambda image: (view(image), view(image))
        return rows

    return loading(ours, torchvision_peers(dataset))


def with_targets(name, targets, declaration, wrap, **options):
    """Boxes or a mask that follow the crop and the flip."""

    def ours():
        paths = inputs.files(inputs.photos())
        data = bl.from_arrays(image=paths, **{name: [targets] * len(paths)})
        return trained(data.map(vision.Load(), declaration))

    def dataset(loader=lambda path: Image.open(path).convert("RGB")):
        paths, steps = inputs.files(inputs.photos()), transform()
        return Rows(len(paths), lambda row: steps(loader(paths[row]), wrap(targets)))

    return loading(ours, torchvision_peers(dataset), **options)


def boxes():
    def wrap(corners):
        from torchvision import tv_tensors

        return tv_tensors.BoundingBoxes(corners, format="XYXY", canvas_size=(240, 320))

    corners = np.random.default_rng(0).uniform(0, 240, (8, 2, 2)).astype(np.float32)
    corners, pad = np.sort(corners, axis=1).reshape(-1, 4), {"boxes": bl.Pad(axis=0, to=8)}
    return with_targets("boxes", corners, vision.Boxes("boxes", "xyxy"), wrap, pad=pad)


def masks():
    def wrap(ids):
        from torchvision import tv_tensors

        return tv_tensors.Mask(ids)

    ids = (np.indices((240, 320)).sum(axis=0) // 40).astype(np.uint8)
    return with_targets("mask", ids, vision.Mask("mask"), wrap)


def pixel_arrays():
    def pixels():
        return np.random.default_rng(0).integers(0, 256, (20_000, 32, 32, 3), np.uint8)

    def dataset():
        images, steps = pixels(), transform(tiny)
        return Rows(len(images), lambda row: steps(Image.fromarray(images[row])))

    return loading(lambda: trained(bl.from_arrays(image=pixels()), tiny), torch_loaders(dataset))


def photos():
    return trained(bl.read_images(inputs.photos()))


def inverted(row):
    return {**row, "image": 255 - row["image"]}


def pixel_function():
    def ours():
        data = bl.read_images(inputs.photos()).map(*training(vision), inverted)
        return data.map(vision.Normalize(MEAN, STD))

    def steps(ops):
        return [*training(ops), ops.RandomInvert(p=1)]

    return loading(ours, torchvision_peers(lambda **how: image_folder(inputs.photos, steps, **how)))


CELLS = {
    "source/images": on_folder(),
    "source/images-png": on_folder(inputs.png_photos),
    "source/images-webp": on_folder(inputs.webp_photos),
    "source/images-32px": on_folder(inputs.tiny_photos, tiny),
    "source/images-32px-png": on_folder(inputs.tiny_pngs, tiny),
    "source/images-12mp": on_folder(inputs.huge_photos),
    "source/images-in-array": pixel_arrays(),
    "source/images-in-lmdb": loading(
        lambda: trained(
            bl.read_lmdb(inputs.lmdb_photos()).rename(image="value").map(vision.Decode())
        ),
        from_bytes(lmdb_jpegs),
    ),
    "source/images-in-parquet": loading(
        lambda: trained(bl.read_parquet(inputs.parquet_photos()).map(vision.Decode())),
        from_bytes(parquet_jpegs),
    ),
    "source/images-in-tar": loading(
        lambda: trained(bl.read_webdataset(inputs.tar_photos()).rename(image="jpg")),
        {"webdataset": tar_peer},
    ),
    "source/images-in-tfrecord": loading(tfrecord_photos, {"tf.data": tfrecord_peer}),
    "source/images-in-cache": loading(
        cached, {"torchvision, memmap": torch_loader(memmap_of_resized, CORES)}
    ),
    "source/images-from-dataset": loading(
        lambda: bl.from_dataset(Photos(inputs.photos())),
        {"torch, workers": torch_loader(lambda: Photos(inputs.photos()), CORES)},
    ).slow_to_settle(),
    "op/Resize": alone(lambda ops: ops.Resize((SIDE, SIDE))),
    "op/CenterCrop": on_folder(steps=lambda ops: [ops.Resize(146), ops.CenterCrop(SIDE)]),
    "op/RandomCrop": alone(lambda ops: ops.RandomCrop(SIDE, 8, padding_mode="reflect")),
    "op/Pad": after_crop(lambda ops: ops.Pad(8)),
    "op/RandomRotation": after_crop(lambda ops: ops.RandomRotation(30)),
    "op/RandomAffine": after_crop(lambda ops: ops.RandomAffine(15, (0.1, 0.1), (0.9, 1.1), 10)),
    "op/ColorJitter": after_crop(lambda ops: ops.ColorJitter(0.4, 0.4, 0.4, 0.1)),
    "op/RandomGrayscale": after_crop(lambda ops: ops.RandomGrayscale(p=1)),
    "op/RandomSolarize": after_crop(lambda ops: ops.RandomSolarize(128, p=1)),
    "op/GaussianBlur": after_crop(lambda ops: ops.GaussianBlur(9)),
    "op/RandAugment": after_crop(lambda ops: ops.RandAugment()),
    "op/TrivialAugmentWide": after_crop(lambda ops: ops.TrivialAugmentWide()),
    "op/RandomChoice": after_crop(
        lambda ops: ops.RandomChoice(
            [ops.RandomVerticalFlip(), ops.RandomApply([ops.ColorJitter(0.4)])]
        )
    ),
    "op/RandomErasing": erasing(),
    "op/MixUp": mixing("MixUp"),
    "op/CutMix": mixing("CutMix"),
    "op/Views": views(),
    "op/Boxes": boxes(),
    "op/Mask": masks(),
    "op/function-of-pixels": pixel_function(),
    "batch/1-images": on_folder(batch_size=1),
    "batch/1024-images-32px": on_folder(inputs.tiny_photos, tiny, batch_size=1024),
    "rows/100-images": on_folder(inputs.few_photos),
    "executor/inline": loading(
        photos,
        {"torch, inline": torch_loader(lambda: image_folder(inputs.photos, training))},
        workers=0,
    ),
    "executor/threads": on_folder(executor="threads"),
    "executor/processes": on_folder(executor="processes").slow_to_settle(),
    "executor/ray": on_folder(executor="ray").slow_to_settle(),
    "consumer/busy-images": on_folder().beside_busy_thread(),
}
