"""What a training loop adds: splits, mixes, PyTorch's DataLoader, and the records of a recommender."""

from __future__ import annotations

from collections.abc import Iterator

from bench import contestants
from bench.contestants import ORDERS, TENSORFLOW_BUFFERS
from bench.data import warm
from bench.harness import Harness, Row, call, quotient, seconds, speedup
from bench.processes import BenchmarkError
from bench.workloads import LOG_KEYS, LOGS, NARROW_TOKENS, WORKLOADS, Workload

VIEWS = {"split": "A 90% split", "mix": "A 70/30 mix of two files"}
DATALOADER_FRACTION, DATALOADER_BATCH = 8, 256


def subsets(harness: Harness, workload: Workload) -> Iterator[Row]:
    file = harness.data.file(workload)
    halves, records = warm(harness.data.split(file, 2)), set(contestants.expected(harness, workload, 1))
    for order, shuffle in ORDERS.items():
        jobs = [harness.epoch(workload, halves, "decode_view", view=view, shuffle=shuffle) for view in VIEWS]
        values = [harness.values(job) for job in jobs]
        if not all(records.issuperset(each) for each in values):
            raise BenchmarkError("a split or a mix gave a record that its sources do not hold")
        sources, *views = harness.in_turns(contestants.loader(harness, workload, shuffle, halves), *jobs)
        for name, view, drawn in zip(VIEWS.values(), views, values, strict=True):
            label = f"{name}, {order}: share of its sources' records a second"
            yield quotient(label, workload.name, sources, view, "%", len(drawn) / file.records)


def dataloader(harness: Harness) -> Iterator[Row]:
    workload = WORKLOADS["tabular"]
    path = warm(harness.data.file(workload, DATALOADER_FRACTION).path)
    expected = contestants.expected(harness, workload, DATALOADER_FRACTION)
    common = {"path": path, "workload": workload.name, "batch_size": DATALOADER_BATCH}
    ours, collate = harness.in_turns(
        *(harness.check(call("torch", job, **common), expected, False) for job in ("dataloader", "collate"))
    )
    label = "PyTorch's `DataLoader` over a `tabular` `Dataset`, as a multiple of its collate alone"
    note = f"{seconds(ours.seconds)} against {seconds(collate.seconds)}"
    yield quotient(label, "", ours, collate, note=note)


def logs(harness: Harness) -> Iterator[Row]:
    path = warm(harness.data.file(LOGS).path)
    ours, theirs = call("ours", "decode_logs", path=path, threads=harness.threads), None
    if "tensorflow" in harness.peers:
        expected = harness.values(ours)
        common = {"path": path, "batch_size": LOGS.batch_size, "threads": harness.threads, **LOG_KEYS}
        jobs = [call("logs_tensorflow", "decode", buffer_size=size, **common) for size in TENSORFLOW_BUFFERS]
        theirs = harness.fastest([harness.check(job, expected) for job in jobs]).call
    yield speedup("`Loader` on `logs`, against tf.data", "", *harness.contest(ours, theirs))


def narrow_tokens(harness: Harness) -> Iterator[Row]:
    jobs = (
        contestants.loader(harness, NARROW_TOKENS, False),
        contestants.decoder(harness, NARROW_TOKENS, "tensorflow"),
    )
    label = "`Loader` on `tokens` as int32 ids and uint8 masks, against tf.data"
    yield speedup(label, "", *harness.contest(*jobs))
