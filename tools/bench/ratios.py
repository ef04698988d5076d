"""Our speed as a multiple of the peers', and of a plain read, with a warm page cache and a cold one."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from functools import wraps
from typing import Any, TypeVar

import numpy as np

from bench.data import warm
from bench.harness import TIMES, Call, Harness, Row, Timing, call, compare, details, seconds
from bench.workloads import MIB, WORKLOADS, Workload

INDEX = "`build_index` against `tfrecord2idx`"
VALIDATE = "`validate` against `TFRecordDataset`"
IN_ORDER = "`Loader` in order, against the fastest peer"
SHUFFLED = "`Loader` shuffled, against the fastest peer in order"
PIPELINE = "DALI pipeline against `fn.readers.tfrecord`"

# The target and the aim, for each workload in turn.
TARGETS = {
    INDEX: [(30, 80), (12, 30), (10, 25), (100, None)],
    VALIDATE: [(20, 40), (10, 18), (6, 9), (6, 12)],
    IN_ORDER: [(8, 20), (4, 12), (3, 5), (3, 6)],
    SHUFFLED: [(3, 10), (3, 8), (3, 5), (3, 6)],
    PIPELINE: [(25, 60), (2, 3.5), (1, 1.5), (1, 1.5)],
}

# Where a whole pass would take too long, the peer reads the first 1/N of the file.
PREFIXES = {
    ("dali", "tabular"): 16,
    ("dali", "tokens"): 4,
    ("package", "tabular"): 64,
    ("package", "tokens"): 8,
}

DECODERS = {"tensorflow": "tf.data", "dali": "DALI", "package": "the `tfrecord` package"}
TENSORFLOW_BUFFERS = (256 << 10, 8 * MIB)

Result = TypeVar("Result")


def once(measure: Callable[..., Result]) -> Callable[..., Result]:
    @wraps(measure)
    def remembered(harness: Harness, workload: Workload, *rest: Any) -> Result:
        key = (measure.__name__, workload.name, *rest)
        if key not in harness.remembered:
            warm(harness.data.file(workload).path)
            harness.remembered[key] = measure(harness, workload, *rest)
        return harness.remembered[key]

    return remembered


def index(harness: Harness, workload: Workload) -> Iterator[Row]:
    theirs = _tfrecord2idx(harness, workload)
    yield _ratio(INDEX, workload, *_contest(harness, _build_index(harness, workload), theirs))


def validate(harness: Harness, workload: Workload) -> Iterator[Row]:
    theirs = _tfrecord_dataset(harness, workload)
    ours, limit, theirs = _contest(
        harness, _validate(harness, workload), _plain_read(harness, workload), theirs
    )
    yield _ratio(VALIDATE, workload, ours, theirs)
    yield Row(
        "`validate`, share of the speed of a plain read",
        workload.name,
        100 * limit.seconds / ours.seconds,
        "%",
        target=60,
        aim=90,
        note=f"plain read {seconds(limit.seconds)}",
        details=details(ours=ours, limit=limit),
    )


def loader(harness: Harness, workload: Workload) -> Iterator[Row]:
    peers = [_peer_decode(harness, workload, peer) for peer in DECODERS]
    ours = [_loader(harness, workload, shuffle) for shuffle in (False, True)]
    in_order, shuffled, *peers = _contest(harness, *ours, *peers)
    theirs = _fastest_decoder(harness, workload)
    yield _ratio(IN_ORDER, workload, in_order, theirs)
    yield _ratio(SHUFFLED, workload, shuffled, theirs)
    for (peer, name), timing in zip(DECODERS.items(), peers, strict=True):
        if timing:
            fraction = PREFIXES.get((peer, workload.name))
            label, note = f"A pass of {name}", f"scaled from the first 1/{fraction}" if fraction else ""
            yield Row(label, workload.name, timing.seconds, " s", note=note, details=details(theirs=timing))
    file = harness.data.file(workload)
    batch = file.size * min(workload.batch_size, file.records) // file.records
    read = call("limits", "read", path=file.path, threads=harness.threads, block=batch)
    yield _limit("A plain read, a batch at a time", harness, workload, [harness.check(read, [file.size])])


def dali(harness: Harness, workload: Workload) -> Iterator[Row]:
    theirs = _peer_decode(harness, workload, "dali")
    path = warm(harness.data.file(workload).path)
    expected = _expected(harness, workload, 1)
    jobs = [harness.epoch(workload, path, "through_dali", exec_dynamic=dynamic) for dynamic in (True, False)]
    ours = harness.fastest([harness.check(job, expected) for job in jobs])
    yield _ratio(PIPELINE, workload, *_contest(harness, ours, theirs))
    replays = [job._replace(arguments={**job.arguments, "replay": True}) for job in jobs]
    yield _limit("DALI alone, handed one batch again and again", harness, workload, replays)


def cold(harness: Harness, workload: Workload) -> Iterator[Row]:
    """Each side with the settings that won on a warm cache."""
    decoder = _fastest_decoder(harness, workload)
    contests = {
        INDEX: (_build_index(harness, workload), _tfrecord2idx(harness, workload)),
        VALIDATE: (_validate(harness, workload), _tfrecord_dataset(harness, workload)),
        IN_ORDER: (_loader(harness, workload, False), decoder),
        SHUFFLED: (_loader(harness, workload, True), decoder),
    }
    read = _plain_read(harness, workload).call
    harness.cold(read)  # whoever went first would fill the caches below the kernel's for the others
    limit = harness.cold(read)
    if limit is None:
        yield Row("Plain read", workload.name, None, " s", note="this file system keeps its files in memory")
        return
    yield Row("Plain read", workload.name, limit, " s")
    decoding = decoder and harness.cold(decoder.call)
    for label, (ours, theirs) in contests.items():
        ours_took = harness.cold(ours.call)
        theirs_took = decoding if theirs is decoder else theirs and harness.cold(theirs.call)
        took = " against ".join(seconds(each) for each in (ours_took, theirs_took) if each)
        yield Row(
            label, workload.name, ours_took and theirs_took and theirs_took / ours_took, TIMES, note=took
        )


def _contest(harness: Harness, *sides: Timing | None) -> list[Any]:
    """Times each side again, in turns, with the settings that won. One that was left out stays None."""
    timings = iter(harness.in_turns(*(side.call for side in sides if side)))
    return [side and next(timings) for side in sides]


def _ratio(label: str, workload: Workload, ours: Timing, theirs: Timing | None) -> Row:
    target, aim = TARGETS[label][list(WORKLOADS).index(workload.name)]
    if theirs is None:
        note = f"{seconds(ours.seconds)}; no peer was run"
        return Row(label, workload.name, None, TIMES, target, aim=aim, note=note, details=details(ours=ours))
    return Row(
        label,
        workload.name,
        theirs.seconds / ours.seconds,
        TIMES,
        target,
        aim=aim,
        note=f"{seconds(ours.seconds)} against {seconds(theirs.seconds)}",
        details=details(ours=ours, theirs=theirs),
    )


def _limit(label: str, harness: Harness, workload: Workload, jobs: list[Call]) -> Row:
    (limit,) = harness.in_turns(harness.fastest(jobs).call)
    return Row(label, workload.name, limit.seconds, " s", details=details(limit=limit))


@once
def _plain_read(harness: Harness, workload: Workload) -> Timing:
    file = harness.data.file(workload)
    jobs = [
        call("limits", "read", path=file.path, threads=harness.threads, block=b) for b in (256 << 10, MIB)
    ]
    return harness.fastest([harness.check(job, [file.size]) for job in jobs])


@once
def _build_index(harness: Harness, workload: Workload) -> Timing:
    return harness.fastest([call("ours", "index", path=harness.data.file(workload).path)])


@once
def _tfrecord2idx(harness: Harness, workload: Workload) -> Timing | None:
    if "dali" not in harness.peers:
        return None
    path = harness.data.file(workload).path
    expected = harness.values(call("ours", "index", path=path))
    return harness.fastest([harness.check(call("dali", "index", path=path), expected)])


@once
def _validate(harness: Harness, workload: Workload) -> Timing:
    file = harness.data.file(workload)
    return harness.fastest([harness.check(call("ours", "check", path=file.path), [file.records, 0])])


@once
def _tfrecord_dataset(harness: Harness, workload: Workload) -> Timing | None:
    if "tensorflow" not in harness.peers:
        return None
    file = harness.data.file(workload)
    jobs = [
        call("tensorflow", "check", path=file.path, batch_size=workload.batch_size, buffer_size=size)
        for size in TENSORFLOW_BUFFERS
    ]
    return harness.fastest([harness.check(job, [file.records, 0]) for job in jobs])


@once
def _loader(harness: Harness, workload: Workload, shuffle: bool) -> Timing:
    job = _epoch(harness, workload, shuffle)
    if shuffle:
        harness.check(job, _expected(harness, workload, 1), ordered=False)
    return harness.fastest([job])


@once
def _expected(harness: Harness, workload: Workload, fraction: int) -> list[int]:
    return harness.values(_epoch(harness, workload, fraction=fraction))


def _epoch(harness: Harness, workload: Workload, shuffle: bool = False, fraction: int = 1) -> Call:
    return harness.epoch(workload, harness.data.file(workload, fraction).path, shuffle=shuffle)


def _fastest_decoder(harness: Harness, workload: Workload) -> Timing | None:
    jobs = [timing.call for peer in DECODERS if (timing := _peer_decode(harness, workload, peer))]
    return harness.best_so_far(*jobs) if jobs else None


@once
def _peer_decode(harness: Harness, workload: Workload, peer: str) -> Timing | None:
    if peer not in harness.peers:
        return None
    fraction = PREFIXES.get((peer, workload.name), 1)
    file, threads = harness.data.file(workload, fraction), harness.threads
    expected = _expected(harness, workload, fraction)
    covered = file.records
    if peer == "tensorflow":
        settings = [{"threads": threads, "buffer_size": size} for size in TENSORFLOW_BUFFERS]
    elif peer == "package":
        settings = [{"text_index": file.text_index, "readers": n} for n in {1, min(threads, file.records)}]
    else:
        covered = math.ceil(file.records / workload.batch_size) * workload.batch_size
        common = {"text_index": file.text_index, "records": file.records, "threads": threads}
        settings = [
            {**common, "exec_dynamic": dynamic, "mmap": mmap}
            for dynamic in (True, False)
            for mmap in (True, False)
        ]

    arguments = {"path": file.path, "outputs": _outputs(workload), "batch_size": workload.batch_size}
    scale = harness.data.file(workload).records / covered
    jobs = [Call(peer, "decode", {**arguments, **each}, scale) for each in settings]
    for job in jobs:
        theirs = harness.values(job)[: file.records if covered > file.records else None]
        compare(DECODERS[peer], expected, theirs, ordered=job.arguments.get("readers", 1) == 1)
    return harness.fastest(jobs)


def _outputs(workload: Workload) -> list[dict[str, Any]]:
    """The feature specs, in a form that a peer's process can take."""
    return [
        {
            "spec": type(spec).__name__,
            "keys": list(spec.keys) if hasattr(spec, "keys") else [spec.key or name],
            "dtype": np.dtype(getattr(spec, "dtype", np.uint8)).name,
            "shape": list(getattr(spec, "shape", ())),
        }
        for name, spec in workload.features.items()
    ]
