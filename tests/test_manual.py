import re
from pathlib import Path

import pytest
from support import write_images

DOCS = Path(__file__).parents[1] / "docs"


@pytest.mark.parametrize("page", ["../README.md", "tour.md", "datasets.md", "architecture.md"])
def test_every_example_on_a_page_runs(page, tmp_path, monkeypatch):
    names = [f"{kind}/{number}.jpg" for kind in ("cat", "dog") for number in range(15)]
    write_images(tmp_path / "pets", names, size=(80, 100))
    monkeypatch.chdir(tmp_path)
    examples = re.findall(r"```python\n(.*?)```", (DOCS / page).read_text("utf-8"), re.DOTALL)
    assert examples
    exec(compile("\n".join(examples), page, "exec"), {"__name__": __name__})


def test_every_link_between_pages_leads_somewhere():
    for page in [*DOCS.rglob("*.md"), *DOCS.parent.glob("*.md")]:
        for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text("utf-8")):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"
