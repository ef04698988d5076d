"""Our speed as a multiple of the peers', with the files in the page cache."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace

from bench import contestants
from bench.contestants import DECODERS, PREFIXES
from bench.data import warm
from bench.harness import TIMES, Call, Harness, Row, compare, details, quotient, seconds, speedup
from bench.short_lists import SHORT_LISTS
from bench.workloads import Workload

SHARDS = 1024
RESIZED_FRACTION = 8  # of the `images` file, since decoding takes far longer than reading

SHUFFLED_SHARDS = "`Loader` shuffled over 1,024 shards, against the fastest peer in order on one file"
SHUFFLED = "`Loader` shuffled, against the fastest peer in order"
IN_ORDER = "`Loader` in order, against the fastest peer"
PIPELINE = "DALI pipeline against `fn.readers.tfrecord`"
RESIZING = "The same, decoding and resizing"
INDEX = "`build_index` and `save`, against `tfrecord2idx`"
VALIDATE = "`validate` against `TFRecordDataset`"
CHARTED = (SHUFFLED, IN_ORDER, PIPELINE, INDEX, VALIDATE)


def loader(harness: Harness, workload: Workload) -> Iterator[Row]:
    file = harness.data.file(workload)
    shards = warm(harness.data.split(file, min(harness.data.scaled(SHARDS) + 1, SHARDS)))
    ours = [contestants.loader(harness, workload, shuffle) for shuffle in (False, True)]
    ours += [contestants.loader(harness, workload, shuffle, shards) for shuffle in (False, True)]
    ours += [contestants.loader(harness, workload, "blocks")]
    decoders = [contestants.decoder(harness, workload, peer) for peer in DECODERS]
    in_order, shuffled, sharded, sharded_shuffled, blocks, *peers = harness.contest(*ours, *decoders)
    theirs = min(filter(None, peers), key=lambda timing: timing.seconds, default=None)
    yield speedup(SHUFFLED_SHARDS, workload.name, sharded_shuffled, theirs)
    yield speedup(SHUFFLED, workload.name, shuffled, theirs)
    yield speedup(IN_ORDER, workload.name, in_order, theirs)
    yield speedup("`Loader` in blocks, against the fastest peer in order", workload.name, blocks, theirs)
    for order, one, many in (("in order", in_order, sharded), ("shuffled", shuffled, sharded_shuffled)):
        label = f"Share of its rate that the `Loader` keeps over 1,024 shards, {order}"
        yield quotient(label, workload.name, one, many, "%", note=seconds(many.seconds))
    for (peer, name), timing in zip(DECODERS.items(), peers, strict=True):
        if timing:
            fraction = PREFIXES.get((peer, workload.name))
            label, note = f"A pass of {name}", f"scaled from the first 1/{fraction}" if fraction else ""
            yield Row(label, workload.name, timing.seconds, " s", note=note, details=details(theirs=timing))


def dali(harness: Harness, workload: Workload) -> Iterator[Row]:
    theirs = contestants.decoder(harness, workload, "dali")
    path, expected = warm(harness.data.file(workload).path), contestants.expected(harness, workload, 1)
    jobs = [harness.epoch(workload, path, "through_dali", exec_dynamic=dynamic) for dynamic in (True, False)]
    ours = harness.fastest([harness.check(job, expected) for job in jobs]).call
    replay = ours._replace(arguments={**ours.arguments, "replay": True})
    *sides, alone = harness.contest(ours, theirs, replay)
    yield speedup(PIPELINE, workload.name, *sides)
    label = "DALI alone, handed one batch again and again"
    yield Row(label, workload.name, alone.seconds, " s", details=details(limit=alone))
    if workload.name == "images":
        yield _resizing(harness, workload, ours, theirs)


def short_lists(harness: Harness) -> Iterator[Row]:
    pipeline, alone = dali(harness, SHORT_LISTS)
    label = f"{PIPELINE}, on 20 short lists"
    yield replace(pipeline, label=label, column="")
    if pipeline.value:
        ours, theirs = (pipeline.details[side]["cpu"] for side in ("ours", "theirs"))
        note = f"{seconds(ours)} against {seconds(theirs)}"
        yield Row(f"{label}, in CPU time", "", theirs / ours, TIMES, note=note)
    yield replace(alone, label=f"{alone.label}, on 20 short lists", column="")


def _resizing(harness: Harness, workload: Workload, ours: Call, theirs: Call | None) -> Row:
    file = harness.data.file(workload, RESIZED_FRACTION)
    common = {"path": warm(file.path), "resize": True}
    ours = ours._replace(arguments={**ours.arguments, **common})
    if theirs:
        arguments = {**theirs.arguments, **common, "text_index": file.text_index, "records": file.records}
        covered = math.ceil(file.records / workload.batch_size) * workload.batch_size
        theirs = Call("dali", "decode", arguments, file.records / covered)
        compare("DALI", harness.values(ours), harness.values(theirs)[: file.records])
    remark = f", on the first 1/{RESIZED_FRACTION}"
    return speedup(RESIZING, workload.name, *harness.contest(ours, theirs), remark)


def index(harness: Harness, workload: Workload) -> Iterator[Row]:
    jobs = contestants.build_index(harness, workload), contestants.tfrecord2idx(harness, workload)
    warm(harness.data.file(workload).path)
    yield speedup(INDEX, workload.name, *harness.contest(*jobs))


def validate(harness: Harness, workload: Workload) -> Iterator[Row]:
    sides = contestants.validate, contestants.tfrecord_dataset, contestants.plain_read
    ours, theirs, limit = harness.contest(*(side(harness, workload) for side in sides))
    yield speedup(VALIDATE, workload.name, ours, theirs)
    label, note = "`validate`, share of the speed of a plain read", f"plain read {seconds(limit.seconds)}"
    yield quotient(label, workload.name, limit, ours, "%", note=note)
