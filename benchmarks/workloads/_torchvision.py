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


def peers(batch_size, make_transform, make_collate=lambda classes: None):
    """Both of torchvision's paths, since which is faster depends on the ops."""

    def loader(data, **options):
        from torchvision.datasets import ImageFolder

        dataset = ImageFolder(data, make_transform(), **options)
        return data_loader(dataset, batch_size, collate_fn=make_collate(len(dataset.classes)))

    return {
        "torchvision Pillow": loader,
        "torchvision tensors": lambda data: loader(data, loader=decode),
    }
