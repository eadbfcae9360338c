import base64
import io
from html.parser import HTMLParser

import numpy as np
from PIL import Image
from support import noise, write_images

import batchline as bl
from batchline import vision

HOSTILE = '<script>"&amp;\x1b[2J'


class Page(HTMLParser):
    def __init__(self, data):
        super().__init__()
        self.tags, self.texts, self.images = set(), [], []
        self.feed(data._repr_html_())

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        if tag == "img":
            png = base64.b64decode(dict(attrs)["src"].partition(",")[2])
            self.images.append(np.array(Image.open(io.BytesIO(png))))

    def handle_data(self, data):
        self.texts.append(data)


def test_repr_names_classes_fields_and_ops(tmp_path):
    data = bl.read_images(write_images(tmp_path / "pets", ["cat/a.png", "dog/a.png"]))
    assert repr(data.map(vision.Resize(8), vision.RandomFlip())[:1]) == (
        "<Dataset of 1 row, 2 classes, fields 'image', 'path', 'label', after Resize > RandomFlip>"
    )


def test_thumbnails_have_true_colours_after_normalising(tmp_path):
    data = bl.read_images(write_images(tmp_path / "pets", ["cat/a.png"]))
    page = Page(data.map(vision.Normalize(0.3, 0.2)))
    assert np.array_equal(page.images, [noise(24, 32)])
    assert {"float32 [3, 24, 32]", "0 (cat)"} <= set(page.texts)


def test_markup_and_control_characters_stay_text_and_a_bad_row_does_not_raise(tmp_path):
    root = write_images(tmp_path / "pets", [f"{HOSTILE}/a.png"])
    (root / HOSTILE / "b.png").write_bytes(b"junk")
    page = Page(bl.read_images(root).with_columns(**{HOSTILE: [HOSTILE, ""]}))
    assert "script" not in page.tags
    assert "\x1b" not in "".join(page.texts)
    shown = '<script>"&amp;\\x1b[2J'
    assert page.texts.count(shown) == 2  # a field's name, and its value
    assert f"0 ({shown})" in page.texts
    assert any(text.startswith("DataError") and shown in text for text in page.texts)
