"""With the file out of the page cache, as a data set that outgrows memory always is."""

from __future__ import annotations

from collections.abc import Iterator

from bench import contestants, ratios
from bench.contestants import ORDERS
from bench.data import warm, warm_afresh
from bench.harness import Harness, Row, quotient, seconds, speedup
from bench.workloads import Workload


def cold(harness: Harness, workload: Workload) -> Iterator[Row]:
    """Each side with the settings that won on a warm cache."""
    epochs = [contestants.loader(harness, workload, shuffle) for shuffle in ORDERS.values()]
    sides = (
        contestants.plain_read,
        contestants.fastest_decoder,
        contestants.build_index,
        contestants.tfrecord2idx,
        contestants.validate,
        contestants.tfrecord_dataset,
    )
    jobs = [*(side(harness, workload) for side in sides), *epochs]
    path = warm(harness.data.file(workload).path)
    (warm_epoch,) = harness.in_turns(epochs[0])
    if (measured := harness.cold(*filter(None, jobs))) is None:
        yield Row("Plain read", workload.name, None, " s", note="this file system keeps its files in memory")
        return
    warm_afresh(path)
    timings = iter(measured)
    read, decoder, index, their_index, check, their_check, *ours = (job and next(timings) for job in jobs)

    yield Row("Plain read", workload.name, read.seconds, " s", spread=(min(read.rounds), max(read.rounds)))
    bound = read._replace(
        seconds=read.seconds + warm_epoch.seconds, rounds=[each + warm_epoch.seconds for each in read.rounds]
    )
    for order, epoch in zip(ORDERS, ours, strict=True):
        label = f"`Loader` {order}, as a multiple of a plain read plus a warm epoch"
        note = f"{seconds(epoch.seconds)} against {seconds(bound.seconds)}"
        yield quotient(label, workload.name, epoch, bound, note=note)
    yield speedup(ratios.IN_ORDER, workload.name, ours[0], decoder)
    yield speedup(ratios.INDEX, workload.name, index, their_index)
    yield speedup(ratios.VALIDATE, workload.name, check, their_check)
