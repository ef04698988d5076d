"""The benchmark at a tiny scale: what it reports and when it refuses, never how fast anything is."""

import json
import os
import subprocess
import sys
from importlib import import_module
from pathlib import Path
from xml.etree import ElementTree

import pytest

ROOT = Path(__file__).parents[2]


def benchmark(folder, arguments):
    quick = ["--work", "work", "--scale", "0.001", "--passes", "1", "--seconds", "0", "--rounds", "1"]
    command = [sys.executable, ROOT / "tools" / "benchmark", *quick, *arguments.split()]
    environment = {**os.environ, "OPENBLAS_NUM_THREADS": "1"}  # its threads spin in each of many processes
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, check=False)


def measured(folder, arguments):
    ended = benchmark(folder, f"{arguments} --json run.json")
    assert ended.returncode == 0, ended.stderr
    return json.loads((folder / "run.json").read_text())


@pytest.fixture
def bench(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "tools")
    return lambda name: import_module(f"bench.{name}")


def test_dali_agrees_with_us_and_the_run_goes_into_the_docs(tmp_path, bench):
    pytest.importorskip("nvidia.dali")
    run = measured(tmp_path, "--rows index validate loader dali --workloads tokens --peers dali --here dali")
    ratios, report = bench("ratios"), bench("report")
    rows = {(row["label"], row["column"]): row for row in run["tables"][report.WARM]}
    assert rows[ratios.VALIDATE, "tokens"]["value"] is None  # its peer was left out
    for label in (ratios.INDEX, ratios.IN_ORDER, ratios.SHUFFLED, ratios.PIPELINE):
        row = rows[label, "tokens"]
        assert row["value"] == row["details"]["theirs"]["seconds"] / row["details"]["ours"]["seconds"]
        assert len(row["details"]["ours"]["rounds"]) == len(row["details"]["theirs"]["rounds"])
        assert row["spread"][0] <= row["value"] <= row["spread"][1]
    assert (
        rows[ratios.IN_ORDER, "tokens"]["details"]["theirs"]["seconds"]
        == rows["A pass of DALI", "tokens"]["value"]
    )
    assert "scaled from the first" in rows["A pass of DALI", "tokens"]["note"]
    assert "nvidia-dali" in run["setting"]["Peers"]

    before, after = report.around_marks(ROOT / "docs" / "performance.md")
    page = tmp_path / "page.md"
    page.write_text(f"{before}{report.BEGIN}\nan older run\n{report.END}{after}")
    assert benchmark(tmp_path, "--load run.json --docs page.md").returncode == 0
    assert report.around_marks(page) == (before, after)
    assert "an older run" not in page.read_text()
    assert all(label in page.read_text() for label in ratios.CHARTED)
    assert list(ElementTree.parse(tmp_path / "page.svg").getroot().itertext()).count("tokens") == 4


def test_the_rows_without_a_peer_are_all_measured(tmp_path):
    rows = "gzip subsets remote memory index-memory growth startup tiny-files costs"
    run = measured(tmp_path, f"--rows {rows} --workloads tabular --peers")
    assert [len(table) for table in run["tables"].values()] == [8, 6, 5, 4, 4, 4, 21]
    figures = {
        (row["label"], row["column"]): row["value"] for table in run["tables"].values() for row in table
    }
    assert all(value is not None or "against tf.data" in label for (label, _), value in figures.items())
    assert figures["The index file: size", "a record"] == pytest.approx(12, abs=0.5)


def test_the_rows_of_training_at_scale_are_measured(tmp_path):
    run = measured(tmp_path, "--rows large small-batches cores --workloads tokens --peers")
    unmapped, *rows = run["tables"]["As people train"]
    assert "no peer was run" in unmapped["note"]
    assert all(row["value"] > 0 for row in rows)
    assert sum("GIL" in row["label"] and row["value"] >= 1 for row in rows) == 2


def test_the_gil_clock_counts_python_and_no_native_work(tmp_path, bench):
    code = """if True:
        import ctypes, threading, time, zlib
        clock, data = ctypes.CDLL(None), bytes(1 << 26)
        clock.read_gil_clock.restype = ctypes.c_double
        clock.start_gil_clock()
        for work in (lambda: [n for n in range(10**6)], lambda: zlib.compress(data, 1)):
            held, cpu = clock.read_gil_clock(), time.process_time()
            threads = [threading.Thread(target=work) for _ in range(2)]
            [each.start() for each in threads], [each.join() for each in threads]
            print(round((clock.read_gil_clock() - held) / (time.process_time() - cpu)))
    """
    environment = {**os.environ, "LD_PRELOAD": str(bench("scale").build_gil_clock(tmp_path))}
    assert subprocess.check_output([sys.executable, "-c", code], env=environment).split() == [b"1", b"0"]


def test_a_side_with_other_values_is_refused(tmp_path, bench):
    harness = bench("harness").Harness(
        tmp_path, scale=0.001, threads=1, peers={}, passes=1, seconds=0, rounds=1
    )
    file = harness.data.file(bench("workloads").WORKLOADS["volumes"])
    job = bench("harness").call("limits", "read", path=file.path, threads=2, block=1000)
    try:
        harness.check(job, [file.size])
        for other in ([file.size + 1], [file.size] * 2, []):
            with pytest.raises(bench("processes").BenchmarkError, match=r"limits\.read gave"):
                harness.check(job, other)
    finally:
        harness.close()


def test_a_checksum_covers_each_output_of_its_own_record(bench):
    checksums = bench("worker").row_checksums
    first, second = checksums([[b"a", b"b"], [b"c", b"d"]])
    for changed in ([[b"a", b"x"], [b"c", b"d"]], [[b"a", b"b"], [b"c", b"x"]]):
        assert checksums(changed)[0] == first
        assert checksums(changed)[1] != second


def test_a_page_without_the_marks_is_refused_before_the_run(tmp_path):
    (tmp_path / "page.md").write_text("mine")
    ended = benchmark(tmp_path, "--peers --docs page.md")
    assert ended.returncode == 1
    assert "page.md must hold" in ended.stderr
    assert (tmp_path / "page.md").read_text() == "mine"
    assert not (tmp_path / "work").exists()
