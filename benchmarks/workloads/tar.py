"""Shuffled WebDataset shards: decode, random crop, flip and normalise. Takes a folder of JPEGs.

The images are repeated into eight shards with a class each. Crops are 224 pixels wide, or 64 for
small images. batchline shuffles all rows uniformly; the peer shuffles shards, and a buffer.
"""

import io
import itertools
import tarfile

from PIL import Image

import batchline as bl
from batchline import vision
from workloads._torch import CORES

BATCH_SIZE = 64
NEEDS_FILES = True

SHARDS = 8
SHARD_ROWS = 512


def prepare(files, scratch):
    paths = sorted(path for path in files.rglob("*") if path.suffix.lower() in (".jpg", ".jpeg"))
    samples = enumerate(itertools.cycle(paths))
    for shard in range(SHARDS):
        with tarfile.open(scratch / f"{shard}.tar", "w", format=tarfile.USTAR_FORMAT) as archive:
            for key, path in itertools.islice(samples, SHARD_ROWS):
                for extension, data in [("jpg", path.read_bytes()), ("cls", b"%d" % shard)]:
                    member = tarfile.TarInfo(f"{key:08}.{extension}")
                    member.size = len(data)
                    archive.addfile(member, io.BytesIO(data))
    with Image.open(paths[0]) as image:
        (scratch / "size").write_text("64" if max(image.size) < 224 else "224")
    return scratch


def crop_size(data):
    return int((data / "size").read_text())


def ours(data):
    ops = vision.RandomResizedCrop(crop_size(data)), vision.RandomFlip(), vision.Normalize(0.5, 0.5)
    rows = bl.read_webdataset(data / "*.tar").rename(image="jpg").map(*ops)
    return bl.Loader(rows.select("image", "cls"), BATCH_SIZE, shuffle=True, last="drop")


def webdataset_loader(data, decode):
    """Workers never stop or restart, skip the general decoder, and send whole uint8 batches."""
    import torch
    import webdataset
    from torchvision.transforms import v2

    augment = v2.Compose([v2.RandomResizedCrop(crop_size(data)), v2.RandomHorizontalFlip()])

    def sample(members):
        image = augment(decode(members["jpg"]))
        pixels = image if torch.is_tensor(image) else v2.functional.pil_to_tensor(image)
        return pixels, int(members["cls"])

    shards = sorted(map(str, data.glob("*.tar")))
    rows = webdataset.WebDataset(shards, shardshuffle=SHARDS).repeat().shuffle(1000).map(sample)
    torch.set_num_threads(1)  # the workers have the cores
    for images, classes in webdataset.WebLoader(
        rows.batched(BATCH_SIZE), batch_size=None, num_workers=CORES
    ):
        yield images.float().mul_(2 / 255).sub_(1), classes


def with_pillow(data):
    return webdataset_loader(data, lambda jpeg: Image.open(io.BytesIO(jpeg)).convert("RGB"))


def with_torchvision(data):
    import torch
    from torchvision.io import decode_image

    def decode(jpeg):
        return decode_image(torch.frombuffer(bytearray(jpeg), dtype=torch.uint8), "RGB")

    return webdataset_loader(data, decode)


PEERS = {"webdataset, Pillow": with_pillow, "webdataset, tensors": with_torchvision}
