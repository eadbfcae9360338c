"""The pages that must keep up with the code: the API reference, the sources and migrating."""

import re
import runpy
import shutil
from pathlib import Path

import pytest
from support import run_python, write_images

import batchline as bl

DOCS = Path(__file__).parents[1] / "docs"
CHECK = """
    import runpy, sys, batchline
    {change}
    sys.argv = [sys.argv[1], "--check"]
    runpy.run_path(sys.argv[0], run_name="__main__")
"""


def test_the_api_page_is_current_and_every_public_name_has_a_docstring():
    run_python(CHECK.format(change=""), DOCS / "api.py")


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        ("batchline.concat.__doc__ = 'New words.'", "api.md is stale"),
        ("batchline.Loader.peek.__doc__ = None", "lack a docstring: Loader.peek"),
        ("batchline.Pad.__doc__ = 'Pad(axis=-1)'", "lack a docstring: bl.Pad"),
    ],
)
def test_the_api_check_notices(change, complaint, tmp_path):
    for name in ("api.py", "api.md"):
        shutil.copy(DOCS / name, tmp_path)
    with pytest.raises(AssertionError, match=complaint):
        run_python(CHECK.format(change=change), tmp_path / "api.py")


def test_the_chart_shows_the_figures_of_the_performance_page():
    assert (DOCS / "speed.svg").read_text("utf-8") == runpy.run_path(DOCS / "chart.py")["chart"]()


def test_the_table_of_sources_has_them_all():
    listed = re.findall(r"\| `bl\.(\w+)\(", (DOCS / "sources.md").read_text("utf-8"))
    assert sorted(listed) == [name for name in bl.__all__ if name.startswith(("from_", "read_"))]


@pytest.mark.parametrize("page", ["api.md", "checking.md", "migrating.md", "sources.md"])
def test_links_lead_to_pages_and_headings_that_exist(page):
    links = re.findall(r"\]\(([\w/]+\.md)?(?:#([\w-]+))?\)", (DOCS / page).read_text("utf-8"))
    assert links
    for target, anchor in links:
        headings = re.findall(r"^#+ (.*)", (DOCS / (target or page)).read_text("utf-8"), re.M)
        anchors = {re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings}
        assert not anchor or anchor in anchors, f"{target}#{anchor}"


@pytest.mark.frameworks
def test_the_migrated_pipelines_give_what_pytorch_and_tensorflow_do(tmp_path):
    names = [f"{kind}/{number}.jpg" for kind in ("cat", "dog") for number in range(15)]
    write_images(tmp_path / "pets", names, size=(80, 100))
    blocks = re.findall(r"```python\n(.*?)```", (DOCS / "migrating.md").read_text("utf-8"), re.S)
    code = "\n".join(block for block in blocks if "import grain" not in block)
    assert code.count("assert ") >= 6
    run_python(code, cwd=tmp_path, timeout=300)
