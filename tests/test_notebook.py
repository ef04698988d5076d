"""Progress bars and `inspect`'s page, in a real Jupyter kernel."""

import html
import re

import pytest

from tests.support import files, wire

nbclient = pytest.importorskip("nbclient")

CELLS = {
    "setup": "import tfrecord, tfrecord.base.progress; tfrecord.base.progress.QUIET_SECONDS = 0",
    "validate": "tfrecord.validate(['a', 'empty', 'b'], threads=1).records",
    "open": "len(tfrecord.Dataset(['a', 'b']))",
    "copy": "tfrecord.copy(['a', 'b'], 'c', shuffle=True).records",
    "inspect": "tfrecord.inspect(['a', 'b'])",
}


@pytest.fixture(scope="module")
def outputs(tmp_path_factory):
    from jupyter_client import AsyncKernelManager
    from nbformat.v4 import new_code_cell, new_notebook

    folder = tmp_path_factory.mktemp("notebook")
    for name, count in (("a", 3), ("empty", 0), ("b", 2)):
        files.write(folder / name, [wire.example({"<b>": wire.integers(n)}) for n in range(count)])
    notebook = new_notebook(cells=list(map(new_code_cell, CELLS.values())))
    kernel = AsyncKernelManager(transport="ipc", connection_file=str(folder / "k.json"), ip=str(folder / "k"))
    with pytest.MonkeyPatch.context() as patch:
        for name in ("IPYTHONDIR", "JUPYTER_DATA_DIR", "TFRECORD_CACHE_DIR"):
            patch.setenv(name, str(folder / name))
        nbclient.NotebookClient(notebook, kernel, timeout=120).execute(cwd=folder, cleanup_kc=True)
    return {name: cell.outputs for name, cell in zip(CELLS, notebook.cells, strict=True)}


def written(outputs):
    return "".join(each.text for each in outputs if each.output_type == "stream")


def left_on_screen(text):
    """A carriage return goes back to the start of the line, and what follows is written over it."""
    lines = []
    for line in text.split("\n"):
        shown = ""
        for part in line.split("\r"):
            shown = part + shown[len(part) :]
        lines.append(shown.rstrip())
    return "\n".join(lines)


@pytest.mark.parametrize(("cell", "label"), [("open", "indexing"), ("copy", "writing")])
def test_a_bar_is_drawn_in_its_own_cell_and_wiped(outputs, cell, label):
    assert re.search(rf"\r{label}: +\d+%\|", written(outputs[cell]))
    assert left_on_screen(written(outputs[cell])) == ""
    assert outputs[cell][-1].data["text/plain"] == "5"


def test_a_warning_leaves_no_piece_of_the_bar(outputs):
    assert "B/s" in written(outputs["validate"]).partition("TFRecordWarning")[0]
    screen = left_on_screen(written(outputs["validate"]))
    assert "TFRecordWarning: empty is empty" in screen
    assert "B/s" not in screen


def test_inspect_shows_its_page_in_a_frame_without_scripts(outputs):
    shown = outputs["inspect"][-1].data
    assert shown["text/plain"].startswith("2 files, 5 records")
    frame = re.fullmatch(r'<iframe srcdoc="([^"]*)" sandbox="" [^>]*></iframe>', shown["text/html"])
    assert "<h3>&lt;b&gt;</h3>" in html.unescape(frame[1])
