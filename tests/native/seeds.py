"""Inputs for the fuzz targets: the tests replay them, and tools/fuzz starts from them."""

import json
import random
import zlib
from array import array
from itertools import accumulate
from pathlib import Path

from tests.native.fuzz_index import HEADER_SIZE, STORED
from tests.support import wire
from tests.support.wire import tag, varint
from tests.tfds.recorded import REAL
from tfrecord.errors import Damage
from tfrecord.index import binary
from tfrecord.index.entry import FileIndex
from tfrecord.inflate.seek import NO_WINDOW, POINT, SeekPoints

FINDINGS = Path(__file__).parent / "findings"

# As in fuzz_example.cpp.
KEYS = (b"a", b"", b"8 bytes.", b"the same but for 1 in the middle", b"the same but for 2 in the middle")
KEYS += (b"sixteen bytes: 1", b"eleven is 1")
OPEN, CLOSE, REPEAT, LITERAL = 0xF0, b"\xf4", b"\xf5", b"\xf6"


def write(target, folder, count):
    """Writes `count` seeded inputs, and returns their paths with those of the target's past findings."""
    make, rng = MAKERS[target], random.Random(target)
    folder.mkdir(parents=True, exist_ok=True)
    paths = [folder / f"seed-{number}" for number in range(count)]
    for path in paths:
        path.write_bytes(make(rng))
    return sorted(FINDINGS.glob(f"{target}-*")) + paths


def damage_program(rng):
    """Any bytes are a program. 255, in the right place, asks for a large file."""
    return bytes(rng.choice((255, *rng.randbytes(24))) for _ in range(rng.randrange(200)))


def example(rng):
    """A column, and a payload in bracketed form that mostly suits it."""
    key, content, sequence = rng.randrange(len(KEYS)), rng.randrange(7), rng.random() < 0.3
    count = rng.choice((0, rng.randrange(8)))
    column = bytes([key, content, *rng.randbytes(2), count, rng.randrange(128) << 1 | sequence])
    rows = rng.randbytes(3)

    def literal(data):
        return b"".join(LITERAL * (byte > OPEN) + bytes([byte]) for byte in data)

    def field(number, *parts):
        unknown = (tag(9, 0) + b"\1", tag(9, 3) + tag(1, 5) + b"1234" + tag(9, 4), rng.randbytes(2))
        extra = literal(rng.choice(unknown)) if rng.random() < 0.03 else b""
        return bytes([OPEN + number]) + b"".join(parts) + extra + CLOSE

    def few(make):
        return b"".join(make() for _ in range(rng.choice((0, 1, 1, 1, 1, 1, 2, 3))))

    def run(kind):
        bits, count = rng.choice((1, 7, 8, 15, 31, 32, 64)), rng.choice((1, 1, 1, 2, 3, 4, 17, 68))
        if kind == 3:
            values = [varint(rng.getrandbits(bits) - (rng.random() < 0.05) * 128) for _ in range(count)]
        else:
            values = [rng.randbytes(4 if kind == 2 else 1) for _ in range(count)]
        if kind != 1 and rng.random() < 0.1:
            return literal(b"".join(tag(1, 0 if kind == 3 else 5) + value for value in values))
        repeat = REPEAT + bytes([len(values[-1]) - 1, 255]) if rng.random() < 0.1 else b""
        return field(1, literal(b"".join(values)), repeat * 3)

    def feature():
        kind = (3, 2, 1, 1, 1, 1, 3)[content] if rng.random() < 0.9 else rng.randint(1, 3)
        return field(kind, few(lambda: run(kind)))

    def value():
        return field(2, few(lambda: field(1, feature())) if sequence else few(feature))

    def entry():
        name = KEYS[key] if rng.random() < 0.8 else rng.choice((*KEYS, "é€😀".encode(), b"\xed\xa0\x80"))
        return field(1, field(1, literal(name)), few(value))

    def short_entry():
        return field(1, field(1, rng.choice((*KEYS, b"ab", b"eleven is 2"))), field(2, field(3, b"\n\1\1")))

    entries = [short_entry() for _ in range(rng.choice((0, 6)))] + [entry(), few(entry)]
    return column + rows + field(1 + (sequence ^ (rng.random() < 0.05)), *entries)


def string(rng):
    """The size to ask for, then a TensorProto or a zlib stream, perhaps with a byte changed."""
    shape, dtype = (
        [rng.randrange(4) for _ in range(rng.randrange(3))],
        rng.choice((1, 2, 3, 8, 9, 10, 19, 23)),
    )
    listed = wire.field(rng.choice((5, 6, 7, 9, 10, 11, 13, 17)), rng.randbytes(rng.choice((0, 1, 8, 16))))
    size = rng.choice((0, 4, 8, 24))
    data = bytearray(
        rng.choice(
            (
                wire.tensor(dtype, shape, rng.randbytes(size)),
                wire.tensor(dtype, shape, rest=listed),
                zlib.compress(bytes(size)),
            )
        )
    )
    if rng.random() < 0.3:
        data[rng.randrange(len(data))] = rng.randrange(256)
    return bytes([size]) + data


def index(rng):
    data = bytearray(binary_index(rng) if rng.random() < 0.6 else text_index(rng))
    for _ in range(rng.randrange(3) if data else 0):
        data[rng.randrange(len(data))] = rng.choice((0, 1, 255, *b" -\n#", rng.randrange(256)))
    return bytes(data)


def binary_index(rng):
    names = rng.sample(["a", "b/a", "c/b/a", "é"], rng.randint(1, 3))
    files = []
    for name in names:
        at = array("Q", accumulate((rng.randint(16, 99) for _ in range(rng.randrange(4))), initial=0))
        damaged = [record for record in range(len(at) - 1) if rng.random() < 0.4]
        damage = [Damage(name, rng.choice(binary.KINDS), at[n], at[n + 1], n, "why") for n in damaged]
        codec = rng.choice(binary.CODECS)
        points = SeekPoints() if codec == "none" else seek_points(rng, codec)
        crcs = memoryview(rng.randbytes(4 * (len(at) - 1))).cast("I") if rng.random() < 0.8 else None
        files.append(
            FileIndex(
                name,
                len(at) - 1,
                999,
                at[-1],
                codec,
                True,
                1,
                2,
                3,
                4,
                damage,
                points,
                memoryview(at),
                None,
                crcs,
            )
        )
    return b"".join(binary.encode(files, "..", names))


def seek_points(rng, codec):
    """At the starts of the members of STORED, the file that the index target inflates."""
    header, size = HEADER_SIZE[codec], len(STORED[codec]) // 3
    return SeekPoints(
        b"".join(
            POINT.pack(40 * n, 8 * (size * n + header), size * (n + 1), NO_WINDOW, 0)
            for n in range(rng.randrange(4))
        )
    )


def text_index(rng):
    gap, end = rng.choice((" ", " ", "\t", ", ")), rng.choice(("\n", "\n", "\r\n", " # note\n\n"))
    first = rng.choice((0, 2**32 - 40, 10**18 - 50))
    lines = "".join(f"{first + 20 * number}{gap}20{end}" for number in range(rng.randrange(5)))
    return lines.encode(rng.choice(("utf-8", "utf-8", "utf-8-sig", "utf-16", "utf-16-be")))


ODD_VALUES = [
    None,
    -5,
    -1,
    0,
    2**30,
    10**30,
    1e400,
    0.5,
    True,
    "",
    "../a",
    "\x1b",
    "\ud800",
    "{SPLIT}",
    [],
    {},
]
ODD_VALUES += [
    "string",
    "bool",
    "uint64",
    "complex64",
    "zlib",
    [-1, -1],
    [1] * 70,
    {"dimensions": [0, 2**20]},
]


def tfds(rng):
    """One of the files that TFDS wrote, with few of its features, and with some values replaced."""

    def changed(node):
        if rng.random() < 0.04:
            return rng.choice(ODD_VALUES)
        if isinstance(node, dict):
            keys = rng.sample(sorted(node), 2) if len(node) > 7 and "splits" not in node else node
            return {key if rng.random() > 0.01 else "\x1b/..": changed(node[key]) for key in keys}
        return list(map(changed, node)) if isinstance(node, list) else node

    return json.dumps(changed(json.loads(rng.choice(sorted(REAL.glob("*/*/*.json"))).read_text()))).encode()


MAKERS = {
    "framing": damage_program,
    "recovery": damage_program,
    "example": example,
    "string": string,
    "pieces": lambda rng: rng.randbytes(80),
    "index": index,
    "tfds": tfds,
}
