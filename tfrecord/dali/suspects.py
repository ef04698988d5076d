"""Names the records of a batch that DALI failed on, since an external source cannot set `source_info`."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import islice

from tfrecord.base.messages import place, printable
from tfrecord.feed.feed import Feed
from tfrecord.order.schedule import Position


def describe_batches(feed: Feed, position: Position, count: int) -> str:
    """The records of so many batches from this position on. It reads none of them."""
    which = "this batch" if count == 1 else f"one of these {count} batches"
    heading = f"The pipeline failed on {which}. Dataset(exclude=...) takes the ids."
    return "\n".join([heading, *_samples(feed, position, count)])


def _samples(feed: Feed, position: Position, count: int) -> Iterator[str]:
    backing = feed.reader.backing()
    for step in islice(feed.cursor.schedule.from_position(position, feed.cursor.repeat), count):
        addresses = feed.reader.addresses(step.draw.ids())
        omitted = backing.omitted(addresses)
        if omitted.all():
            yield "  only stand-ins, which are copies of the data set's first intact record"
        for sample, address in enumerate(addresses.tolist()):
            if not omitted[sample]:  # or it is a copy of another sample
                file, record, offset, _ = backing.catalog.place_of(address)
                where = printable(place(backing.catalog.paths[file], record, offset))
                yield f"  sample {sample}, id {address - backing.set_of(address)[1]}: {where}"
