"""torchvision v2 in a DataLoader, as a peer: on Pillow images, and on uint8 tensors."""

from workloads._torch import data_loader

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def decode(path):
    from torchvision.io import decode_image

    return decode_image(path, mode="RGB")


def normalized():
    import torch
    from torchvision.transforms import v2

    return [v2.ToImage(), v2.ToDtype(torch.float32, scale=True), v2.Normalize(MEAN, STD, True)]


def on_pillow(data, transform, batch_size, **options):
    from torchvision.datasets import ImageFolder

    return data_loader(ImageFolder(data, transform, **options), batch_size)


def on_tensors(data, transform, batch_size):
    return on_pillow(data, transform, batch_size, loader=decode)
