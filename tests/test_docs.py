"""The manual's code runs, and its links lead somewhere."""

import io
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import tfrecord

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def pages_with(wanted):
    return pytest.mark.parametrize(
        "page", [page for page in PAGES if wanted(page)], ids=lambda page: page.name
    )


def commands(page):
    lines = "".join(blocks(page, "sh")).splitlines()
    return [line for line in lines if re.search(r"(^|\| )(tfrecord|jq) ", line) and "://" not in line]


@pytest.fixture
def train(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    random = np.random.default_rng(0)
    with tfrecord.Writer("train.tfrecord") as writer:
        for number in range(64):
            jpeg = io.BytesIO()
            Image.fromarray(random.integers(0, 256, (32, 32, 3), np.uint8)).save(jpeg, "JPEG")
            tokens, boxes = random.integers(0, 30_000, 1 + number % 9), random.random((1 + number % 3, 4))
            writer.write(
                {"image/encoded": jpeg.getvalue(), "label": number % 10, "tokens": tokens, "boxes": boxes}
            )


@pages_with(lambda page: blocks(page, "python"))
def test_the_python_runs(page, train):
    Path("tensorflow_datasets").symlink_to(ROOT / "tests/tfds/real")
    Path("page.py").write_text("\n".join(blocks(page, "python")))
    done = subprocess.run([sys.executable, "page.py"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pages_with(commands)
def test_the_commands_run(page, train, monkeypatch):
    if "\njq " in page.read_text() and not shutil.which("jq"):
        pytest.skip("this page needs jq")
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    done = subprocess.run(["bash", "-ex", "-c", "\n".join(commands(page))], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pages_with(Path.exists)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings
            ]
