"""Documents and episodes, and what packing and windows should make of them, in plain Python."""

import gzip
from itertools import count, islice

import numpy as np

import tfrecord
from tests.support import files
from tfrecord import Bytes, Fixed, List, VarLen

TOKENS = {"tokens": VarLen("int32"), "weights": VarLen("float32")}
STEPS = {"action": VarLen("float32", (-1, 3)), "frames": List(Bytes()), "episode": Fixed("int64")}


def make_documents(lengths, first=1):
    """No token comes twice, and their varints differ in size."""
    numbers = (n if n % 3 else n << 11 | 1 << 30 for n in count(first))
    return [list(islice(numbers, length)) for length in lengths]


def write(folder, records, parts=2, suffix=""):
    folder.mkdir(exist_ok=True)
    paths = [folder / f"{number}.tfrecord{suffix}" for number in range(parts)]
    for number, path in enumerate(paths):
        with tfrecord.Writer(path) as writer:
            for record in records[len(records) * number // parts : len(records) * (number + 1) // parts]:
                writer.write(record)
    return paths


def write_payloads(path, payloads):
    return files.write(path, payloads, gzip.compress if path.suffix == ".gz" else bytes)


def open_documents(folder, documents, parts=2, suffix="", **options):
    records = [
        {"tokens": np.array(each, np.int64), "weights": np.array(each, np.int64) % 7 / 2, "text": "unread"}
        for each in documents
    ]
    return tfrecord.Dataset(write(folder, records, parts, suffix), TOKENS, **options)


def join(documents, length):
    """Rows, each a list of its segments."""
    rows, room = [], 0
    for document in documents:
        while document:
            if room == 0:
                rows.append([])
                room = length
            rows[-1].append(document[:room])
            document, room = document[room:], room - len(rows[-1][-1])
    return rows


def fit(documents, length):
    rows = []
    for document in filter(None, documents):
        row = next((row for row in rows[-64:] if sum(map(len, row)) + len(document) <= length), None)
        rows.append([document]) if row is None else row.append(document)
    return rows


def as_outputs(segments, length, fill=0):
    tokens = [token for segment in segments for token in segment]
    padding = length - len(tokens)
    return {
        "tokens": tokens + [fill] * padding,
        "weights": [token % 7 / 2 for token in tokens] + [fill] * padding,
        "segment_ids": [n for n, segment in enumerate(segments, 1) for _ in segment] + [0] * padding,
        "positions": [n for segment in segments for n in range(len(segment))] + [0] * padding,
    }


def make_episodes(lengths, frame_size, seed=0):
    random = np.random.default_rng(seed)
    return [
        {
            "action": random.random((length, 3), np.float32),
            "frames": [random.bytes(random.integers(frame_size // 2, frame_size)) for _ in range(length)],
            "episode": number,
        }
        for number, length in enumerate(lengths)
    ]


def open_episodes(folder, episodes, parts=2, suffix="", features=STEPS, **options):
    folder.mkdir(exist_ok=True)
    paths = [folder / f"{number}.tfrecord{suffix}" for number in range(parts)]
    for number, path in enumerate(paths):
        with tfrecord.Writer(path, features=STEPS) as writer:
            for each in episodes[len(episodes) * number // parts : len(episodes) * (number + 1) // parts]:
                writer.write(each)
    return tfrecord.Dataset(paths, features, **options)


def slide(records, sizes, stride=1, pad=None, blanks=None):
    """`records` are plain values, and `blanks` has what "zeros" gives for each output."""
    rows, width = [], max(sizes.values())
    for record in records:
        steps = len(record[next(iter(sizes))])
        for start in range(0, steps if pad else steps - width + 1, stride):
            row = {**record, "step": start}
            for name, size in sizes.items():
                own = record[name][start : start + size]
                row[name] = own + [own[-1] if pad == "edge" else pad and blanks[name]] * (size - len(own))
            rows.append(row | ({"valid": [start + n < steps for n in range(width)]} if pad else {}))
    return rows


def plain(value):
    """Byte strings become lists of numbers."""
    if isinstance(value, dict):
        return {name: plain(each) for name, each in value.items()}
    if isinstance(value, list | tfrecord.Ragged | bytes):
        return list(map(plain, value))
    return value.tolist() if hasattr(value, "tolist") else value


def rows_in(batches):
    return [
        dict(zip(batch, row, strict=True))
        for batch in batches
        for row in zip(*map(plain, batch.values()), strict=True)
    ]
