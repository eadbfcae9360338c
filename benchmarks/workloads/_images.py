"""The strongest CPU loaders of image folders, tuned as an expert would."""

import math
import os
import shutil
import tarfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from workloads._floors import decoding
from workloads._torch import CORES, Rows, data_loader


def jpegs(folder):
    walked = (os.path.join(parent, name) for parent, _, names in os.walk(folder) for name in names)
    return sorted(path for path in walked if path.lower().endswith((".jpg", ".jpeg")))


def enlarged(folder, scratch, count, packed):
    """A folder of at least `count` JPEGs, so that an epoch is not over in a moment.

    A small folder's files are repeated under many names. The first `packed` also go into a tar
    beside `scratch`'s cache folder, for TurboLoader, which reads nothing else.
    """
    files = jpegs(folder)
    if len(files) < count:
        originals, files, folder = files, [], scratch / "images"
        for index in range(count):
            path = folder / f"class{index % 10}" / f"{index:06d}.jpg"
            path.parent.mkdir(parents=True, exist_ok=True)
            if index < len(originals):
                shutil.copy(originals[index], path)
            else:
                os.link(files[index % len(originals)], path)
            files.append(path)
    with tarfile.open(_tar(), "w", format=tarfile.USTAR_FORMAT, dereference=True) as tar:
        for index, path in enumerate(files[:packed]):
            tar.add(path, f"{index:06d}.jpg")
    return folder


def _tar():
    return Path(os.environ["BATCHLINE_CACHE"]).with_name("images.tar")


def random_window(height, width, rng):
    """RandomResizedCrop's top, left, height and width."""
    for _ in range(10):
        area = height * width * rng.uniform(0.08, 1)
        ratio = math.exp(rng.uniform(math.log(3 / 4), math.log(4 / 3)))
        h, w = round(math.sqrt(area / ratio)), round(math.sqrt(area * ratio))
        if 0 < h <= height and 0 < w <= width:
            return int(rng.integers(height - h + 1)), int(rng.integers(width - w + 1)), h, w
    return 0, 0, height, width


@dataclass
class ImagePeers:
    """Each gives shuffled float32 [B, 3, side, side]: resized or cropped, flipped, normalised."""

    batch_size: int
    side: int
    crops: bool
    mean: tuple
    std: tuple

    def all(self):
        return {
            "torch, Pillow": self.torch_pillow,
            "torch, tuned": self.torch_tuned,
            "SPDL": self.spdl,
            "Grain": self.grain,
            "DALI on CPU": self.dali,
        }

    def levels(self):
        return (np.float32(values).reshape(3, 1, 1) * 255 for values in (self.mean, self.std))

    def torch_pillow(self, data):
        from PIL import Image
        from torchvision import transforms as t

        first = t.RandomResizedCrop(self.side) if self.crops else t.Resize((self.side,) * 2)
        steps = t.Compose(
            [first, t.RandomHorizontalFlip(), t.ToTensor(), t.Normalize(self.mean, self.std)]
        )
        files = jpegs(data)
        rows = Rows(len(files), lambda i: steps(Image.open(files[i]).convert("RGB")))
        return data_loader(rows, self.batch_size)

    def torch_tuned(self, data):
        """torchvision's decoder, its SIMD resize of uint8, and one normalisation per batch."""
        import torch
        from torch.nn.functional import interpolate
        from torchvision.io import decode_image

        files, rng = jpegs(data), np.random.default_rng(0)
        mean, std = map(torch.from_numpy, self.levels())

        def load(index):
            image = decode_image(files[index], "RGB")
            if self.crops:
                top, left, height, width = random_window(*image.shape[1:], rng)
                image = image[:, top : top + height, left : left + width]
            image = interpolate(image[None], self.side, mode="bilinear", antialias=True)[0]
            return image.flip(2) if rng.random() < 0.5 else image

        def collate(images):
            return torch.stack(images).float().sub_(mean).div_(std)

        return data_loader(Rows(len(files), load), self.batch_size, CORES + 1, collate_fn=collate)

    def opencv(self, data):
        import cv2

        cv2.setNumThreads(0)
        files, rng, (mean, std) = jpegs(data), np.random.default_rng(0), self.levels()

        def load(index):
            image = cv2.imread(files[index], cv2.IMREAD_COLOR_RGB)
            if self.crops:
                top, left, height, width = random_window(*image.shape[:2], rng)
                image = image[top : top + height, left : left + width]
            image = cv2.resize(image, (self.side, self.side), interpolation=cv2.INTER_AREA)
            return cv2.flip(image, 1) if rng.random() < 0.5 else image

        def collate(images):
            batch = np.stack(images).transpose(0, 3, 1, 2).astype(np.float32, order="C")
            batch -= mean
            batch /= std
            return batch

        return Rows(len(files), load), collate

    def spdl(self, data):
        from spdl.pipeline import PipelineBuilder

        rows, collate = self.opencv(data)
        builder = PipelineBuilder().add_source(self.shuffled(len(rows)) * 100)
        builder = builder.pipe(lambda batch: collate([rows[i] for i in batch]), concurrency=CORES)
        pipeline = builder.add_sink(2 * CORES).build(num_threads=CORES)
        pipeline.start()
        return pipeline.get_iterator(timeout=60)

    def grain(self, data):
        import grain

        rows, collate = self.opencv(data)
        batches = (
            grain.MapDataset.source(rows)
            .shuffle(0)
            .repeat()
            .batch(self.batch_size, batch_fn=collate)
        )
        return batches.to_iter_dataset(grain.ReadOptions(CORES, prefetch_buffer_size=2 * CORES))

    def dali(self, data):
        from nvidia.dali import fn, pipeline_def, types

        files, (mean, std) = jpegs(data), (levels.ravel().tolist() for levels in self.levels())

        @pipeline_def(batch_size=self.batch_size, num_threads=CORES + 1, device_id=None)
        def graph():
            file, _ = fn.readers.file(
                files=files, labels=[0] * len(files), shuffle_after_epoch=True
            )
            if self.crops:
                image = fn.decoders.image_random_crop(file, device="cpu", random_area=[0.08, 1.0])
            else:
                image = fn.decoders.image(file, device="cpu")
            image = fn.resize(image, size=[self.side] * 2, interp_type=types.INTERP_LINEAR)
            flip = fn.random.coin_flip()
            return fn.crop_mirror_normalize(
                image, mean=mean, std=std, mirror=flip, dtype=types.FLOAT
            )

        pipeline = graph()
        pipeline.build()
        return iter(pipeline.run, None)

    def turboloader(self, data):
        """Its pixels are approximate. Without crops it does not flip, to stay on its fast path."""
        import turboloader

        return turboloader.DataLoader(
            str(_tar()),
            self.batch_size,
            shuffle=True,
            drop_last=True,
            image_size=self.side,
            output_format="pytorch",
            antialias=True,
            train_aug=self.crops,
            transform=turboloader.ImageNetNormalize(),
        )

    def bare_decoding(self, data):
        files = jpegs(data)

        def read(row):
            with open(files[row], "rb", buffering=0) as file:
                return file.read()

        return decoding(read, self.shuffled(len(files)))

    def shuffled(self, count):
        order = np.random.default_rng(0).permutation(count)
        return order[: count - count % self.batch_size].reshape(-1, self.batch_size).tolist()
