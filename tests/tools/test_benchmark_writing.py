"""The benchmark's Writer rows, without their peer. Our files are still compared with the workload's."""

from tests.tools.test_benchmark import measured


def test_both_rows_are_checked_and_timed(tmp_path):
    rows = measured(tmp_path, "--rows writing --peers")["tables"]["Writing"]
    assert [row["details"]["ours"]["job"] for row in rows] == ["dicts", "batches"]
    assert all(row["note"].endswith("`tabular` records") for row in rows)
