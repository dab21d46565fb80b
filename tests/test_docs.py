"""The docs' examples run, their links lead somewhere, and their scripts work."""

import re
import runpy

import pytest
from PIL import Image

from support.process import ROOT, python
from uniaug_gpu.core.ops import OPS

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").rglob("*.md"))]
# The other pages test their own.
WITH_EXAMPLES = ("README", "augmentation", "ops", "pipelines", "kornia", "recipes")
WITH_EXAMPLES += ("segmentation", "detection", "deep-images", "loading", "test-time-augmentation")
WITH_EXAMPLES += ("formulas", "albumentations")


def examples():
    for page in PAGES:
        blocks = re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.S | re.M)
        for number, code in enumerate(blocks if page.stem in WITH_EXAMPLES else ()):
            yield pytest.param(code, id=f"{page.stem}-{number}")


@pytest.mark.filterwarnings("ignore:::lightning")
@pytest.mark.parametrize("code", list(examples()))
def test_an_example_runs(code, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "example"}
    exec(code, names)
    assert "ua" in names
    assert "loss" not in names or names["loss"].isfinite()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        path = page.parent / target if target else page
        assert path.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text("utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]


def test_the_gallery_regenerates(tmp_path):
    python("docs/gallery.py", tmp_path)
    for kept in (ROOT / "docs" / "pictures").iterdir():
        assert Image.open(tmp_path / kept.name).size == Image.open(kept).size


def test_the_api_reference_is_current():
    script = runpy.run_path(str(ROOT / "docs" / "api.py"))
    assert script["PAGE"].read_text("utf-8") == script["page"](), "run `python docs/api.py`"


def test_every_op_is_described():
    page = (ROOT / "docs" / "reference" / "ops.md").read_text("utf-8")
    assert [name for name in OPS if f"`{name}`" not in page] == []


def test_the_readme_leads_to_every_page():
    linked = re.findall(r"\]\(([^)#]*\.md)", PAGES[0].read_text("utf-8"))
    assert {ROOT / name for name in linked} == set(PAGES[1:])
