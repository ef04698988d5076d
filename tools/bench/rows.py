"""Packed rows and windows: against their source, against Grain's packers, and the bytes that they read."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

import tfrecord
from bench.data import warm
from bench.harness import TIMES, Harness, Row, Timing, call, details, seconds

LENGTH, BATCH_SIZE, MEDIAN_DOCUMENT = 2048, 64, 400
TOKENS, TOKENS_FOR_GRAIN = 64_000_000, 4_000_000
EPISODES, STEPS, FRAME_SIZE = 40, 200, 8000


def rows(harness: Harness) -> Iterator[Row]:
    yield from against_the_source(harness)
    yield from against_grain(harness)
    count = harness.data.scaled(EPISODES)
    path = harness.data.made(f"episodes-{count}.tfrecord", partial(write_episodes, count))
    job = call("rows", "windows", path=path, threads=harness.threads)
    read = harness.worker("rows").ask("bytes_read", job.job, job.arguments)
    yield Row(
        "Shuffled `windows` of frames: bytes read over bytes used", "", read / sum(harness.values(job)), TIMES
    )


def against_the_source(harness: Harness) -> Iterator[Row]:
    tokens = harness.data.scaled(TOKENS)
    for column, suffix in ("plain", ""), ("gzip", ".gz"):
        path = harness.data.made(f"documents-{tokens}.tfrecord{suffix}", partial(write_documents, tokens))
        common = {"path": warm(path), "threads": harness.threads, "shuffle": "blocks"}
        source = call("rows", "documents", **common)
        cut, whole = (call("rows", "packed", whole=whole, **common) for whole in (False, True))
        harness.check(whole, harness.values(source), ordered=False)
        source, *packers = harness.in_turns(source, cut, whole)
        for kind, packer in zip(("cut", "whole"), packers, strict=True):
            label = f"`pack({LENGTH})`, {kind}, block order: share of its source's tokens a CPU second"
            yield compare_cpu(label, column, packer, source, "%")


def against_grain(harness: Harness) -> Iterator[Row]:
    """Grain gets its documents decoded and in memory. Our time includes reading, checking and decoding."""
    tokens = harness.data.scaled(TOKENS_FOR_GRAIN)
    path = harness.data.made(f"documents-{tokens}.tfrecord", partial(write_documents, tokens))
    arrays = harness.data.made(f"documents-{tokens}.npz", partial(write_arrays, path))
    for kind, whole in ("cut", False), ("whole", True):
        label = f"`pack({LENGTH})`, {kind}, against Grain's packer, in CPU time"
        ours = call("rows", "packed", path=warm(path), whole=whole, threads=harness.threads)
        if "grain" not in harness.peers:
            yield Row(label, "plain", None, TIMES, note="no peer was run")
            continue
        theirs = call("grain", "packed", path=arrays, whole=whole, length=LENGTH, batch_size=BATCH_SIZE)
        harness.check(theirs, harness.values(ours), ordered=False)
        yield compare_cpu(label, "plain", *harness.in_turns(ours, theirs), TIMES)


def compare_cpu(label: str, column: str, ours: Timing, theirs: Timing, unit: str) -> Row:
    value = theirs.cpu / ours.cpu * (100 if unit == "%" else 1)
    note = f"{seconds(ours.cpu)} against {seconds(theirs.cpu)}"
    return Row(label, column, value, unit, note=note, details=details(ours=ours, theirs=theirs))


def write_documents(tokens: int, path: Path) -> None:
    """Their lengths are log-normal, up to a row's. The tokens' frequencies follow Zipf's law."""
    random = np.random.default_rng(0)
    with tfrecord.Writer(path) as writer:
        while tokens > 0:
            length = min(LENGTH, 1 + int(random.lognormal(np.log(MEDIAN_DOCUMENT), 1)))
            writer.write({"tokens": (50_000 ** random.random(length)).astype(np.int64)})
            tokens -= length


def write_arrays(source: Path, path: Path) -> None:
    documents = tfrecord.Dataset(source, {"tokens": tfrecord.VarLen("int32")}).column("tokens")
    np.savez(path, values=documents.values, offsets=documents.offsets)


def write_episodes(count: int, path: Path) -> None:
    random = np.random.default_rng(0)
    with tfrecord.Writer(path) as writer:
        for _ in range(count):
            frames = list(map(random.bytes, random.integers(FRAME_SIZE // 2, FRAME_SIZE * 3 // 2, STEPS)))
            writer.write({"frames": frames, "action": random.random(7 * STEPS, np.float32)})
