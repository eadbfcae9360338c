import numpy as np
import pytest
from PIL import Image
from support import checksum, encoded, noise, write_images

import batchline as bl
from batchline import recipes
from batchline.recipes.images import IMAGENET_MEAN, IMAGENET_STD


def face_levels(loader):
    images = np.concatenate([batch["image"] for batch in loader])
    assert images.dtype == np.float32
    assert -1 <= images.min() <= images.max() <= 1
    levels = (images.transpose(0, 2, 3, 1) + 1) * 127.5
    assert np.abs(levels - np.rint(levels)).max() < 1e-4
    return np.rint(levels)


def pillow_faces(paths, size=64):
    images = [Image.open(path).convert("RGB") for path in paths]
    return np.stack([image.resize((size, size), Image.BILINEAR) for image in images])


def test_real_faces_are_within_one_level_of_pillow(real_data):
    ours = face_levels(recipes.faces(real_data / "faces", 64, flip=False, shuffle=False))
    assert np.abs(ours - pillow_faces(sorted((real_data / "faces").iterdir()))).max() <= 1


def test_draft_faces_are_under_one_level_from_pillow_on_average(real_data):
    loader = recipes.faces(real_data / "faces", 64, flip=False, shuffle=False, draft=True)
    errors = np.abs(face_levels(loader) - pillow_faces(sorted((real_data / "faces").iterdir())))
    assert 0.3 < errors.mean() < 1


def test_real_photos_are_within_one_level_of_pillow(real_data):
    batches = recipes.imagenet(real_data / "photos", 32, train=False)
    ours = np.concatenate([batch["image"] for batch in batches]).transpose(0, 2, 3, 1)
    levels = np.rint((ours * IMAGENET_STD + IMAGENET_MEAN) * 255)
    for path, image in zip(sorted((real_data / "photos").iterdir()), levels, strict=True):
        photo = Image.open(path).convert("RGB")
        width, height = (256 * side // min(photo.size) for side in photo.size)
        top, left = round((height - 224) / 2), round((width - 224) / 2)
        theirs = photo.resize((width, height), Image.BILINEAR).crop(
            (left, top, left + 224, top + 224)
        )
        assert np.abs(image - np.asarray(theirs)).max() <= 1, path


@pytest.mark.frameworks
def test_a_pretrained_resnet_answers_as_it_does_through_torchvision(real_data):
    import timm
    import torch
    from torchvision import transforms

    steps = [transforms.Resize(256), transforms.CenterCrop(224), transforms.ToTensor()]
    steps = transforms.Compose([*steps, transforms.Normalize(IMAGENET_MEAN, IMAGENET_STD)])
    paths = sorted((real_data / "photos").iterdir())
    theirs = torch.stack([steps(Image.open(path).convert("RGB")) for path in paths])
    [ours] = recipes.imagenet(real_data / "photos", len(paths), train=False, to="torch")
    model = timm.create_model("resnet18.a1_in1k", pretrained=True).eval()
    with torch.inference_mode():
        expected, answers = model(theirs).topk(2), model(ours["image"]).argmax(1)
    is_clear = expected.values[:, 0] - expected.values[:, 1] > 0.2
    assert is_clear.sum() > 0.9 * len(paths)
    assert answers[is_clear].tolist() == expected.indices[is_clear, 0].tolist()


def test_the_crop_floors_its_offset_and_comes_before_the_flip(tmp_path):
    write_images(tmp_path, [f"{i:02d}.png" for i in range(40)])
    plain = pillow_faces(sorted(tmp_path.iterdir()), 16)[:, 1:14, 1:14]  # rounding would give 2
    ours = face_levels(recipes.faces(tmp_path, 7, load_size=16, fine_size=13, shuffle=False))
    is_plain = np.abs(ours - plain).max(axis=(1, 2, 3)) <= 1
    is_mirrored = np.abs(ours - plain[:, :, ::-1]).max(axis=(1, 2, 3)) <= 1
    assert (is_plain ^ is_mirrored).all()
    assert 10 < is_mirrored.sum() < 30


def test_faces_shuffles_unless_told_not_to_and_keeps_the_short_batch(tmp_path):
    write_images(tmp_path, [f"{i:02d}.png" for i in range(10)])
    batches = list(recipes.faces(tmp_path, 4, flip=False))
    assert [(list(b), len(b["image"])) for b in batches] == [(["image"], n) for n in (4, 4, 2)]
    in_order = face_levels(recipes.faces(tmp_path, 4, flip=False, shuffle=False))
    assert np.abs(in_order - pillow_faces(sorted(tmp_path.iterdir()))).max() <= 1
    shuffled, in_order = ([checksum(x) for x in xs] for xs in (face_levels(batches), in_order))
    assert shuffled != in_order
    assert sorted(shuffled) == sorted(in_order)


def test_any_size_case_and_alpha_go_together_and_hidden_things_stay_out(tmp_path):
    write_images(tmp_path, ["b.JPG", ".hidden.jpg", ".thumbnails/c.jpg"], size=(64, 100))
    (tmp_path / "a.png").write_bytes(encoded(noise(64, 64, 4)))
    (tmp_path / "folder.jpg").mkdir()
    ours = face_levels(recipes.faces(tmp_path, 8, flip=False, shuffle=False))
    assert np.abs(ours - pillow_faces([tmp_path / "a.png", tmp_path / "b.JPG"])).max() <= 1


def test_a_crop_larger_than_the_image_an_empty_folder_and_a_corrupt_file_are_refused(tmp_path):
    with pytest.raises(ValueError, match="fine_size=65"):
        recipes.faces(tmp_path, 4, fine_size=65)
    with pytest.raises(ValueError, match=tmp_path.name):
        recipes.faces(tmp_path, 4)
    (tmp_path / "broken.jpg").write_bytes(b"<html>")
    with pytest.raises(bl.DataError, match=r"broken\.jpg"):
        recipes.faces(tmp_path, 4).peek()


def test_imagenet_has_labels_and_shuffles_only_for_training(tmp_path):
    write_images(tmp_path, [f"{name}/{i}.jpg" for name in "abc" for i in range(5)])
    [train], [valid] = (recipes.imagenet(tmp_path, 15, train, size=16) for train in (True, False))
    assert list(train) == list(valid) == ["image", "label"]
    assert train["image"].shape == valid["image"].shape == (15, 3, 16, 16)
    assert valid["label"].tolist() == sorted(train["label"]) != train["label"].tolist()


def test_augmented_batches_are_byte_equal_for_any_workers_and_after_any_resume(tmp_path):
    write_images(tmp_path, [f"{i % 3}/{i}.{('png', 'jpg')[i % 2]}" for i in range(23)], (70, 50))

    def loader(**options):
        return recipes.imagenet(tmp_path, 5, train=True, size=24, **options)

    unbroken, states = loader(workers=0), []
    expected = [(states.append(unbroken.state_dict()), checksum(b))[1] for b in unbroken]
    for options in [{"workers": n} for n in (1, 2, 7)] + [{"workers": 7, "prefetch": 1}]:
        assert [checksum(batch) for batch in loader(**options)] == expected
    for step, state in enumerate(states[:-1], start=1):
        (resumed := loader()).load_state_dict(state)
        assert [checksum(batch) for batch in resumed] == expected[step:]
