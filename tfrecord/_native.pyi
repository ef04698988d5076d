"""The C++ core. Arrays must be contiguous; offsets, starts and sizes are int64, and a status is uint32."""

from collections.abc import Callable, Sequence
from typing import Any, Literal, TypeAlias

from numpy.typing import NDArray
from typing_extensions import Buffer

from tfrecord.storage.streams import Source

_Array: TypeAlias = NDArray[Any]

def backends() -> list[str]:
    """Those that this processor can run, fastest first."""

def backend() -> str: ...
def use_backend(name: str) -> None: ...
def crc32c(data: Buffer | _Array, crc: int = 0) -> int: ...
def masked_crc32c(data: Buffer | _Array, crc: int = 0) -> int: ...
def permute(positions: _Array, size: int, key: int) -> None:
    """Replaces each position with its image under a keyed permutation of range(size)."""

class Flaw:
    cause: Literal["cut_header", "cut_payload", "length_crc", "data_crc", "bad_example"]
    offset: int
    end: int
    record: int
    length: int
    stored_crc: int
    computed_crc: int
    zeros: bool

class ScanResult:
    size: int
    records: int
    flaw_count: int
    saw_header: bool
    first_crc: int
    last_crc: int
    flaws: list[Flaw]
    marked_records: list[int]  # the record that holds each of the source's faults
    def take_boundaries(self) -> bytes:
        """Each record's offset, then the size of the data, as uint64. Works once."""

    def take_crcs(self) -> bytes:
        """The data CRC that each record stores, or 0 if it has none, as uint32. Works once."""

def scan(
    source: tuple[int, int] | Source,
    verify: bool,
    examples: bool,
    keep_offsets: bool,
    max_flaws: int,
    threads: int,
    piece_size: int,
    on_progress: Callable[[int], None] | None,
) -> ScanResult:
    """Walks a Source, or a (descriptor, size) pair. A negative `max_flaws` lists them all."""

def choose_members(positions: _Array, size: int, count: int, key: int, complement: bool) -> None:
    """Replaces each position with that member of a keyed subset of range(size), or of the rest."""

def bisect(values: _Array, numbers: _Array) -> None: ...
def find_set_bits(positions: _Array, words: _Array, ranks: _Array) -> None:
    """Replaces each position n with the place of the nth set bit. `ranks` counts those before each 512."""

class IdTable:
    def __init__(
        self,
        first_ids: _Array,
        data_sizes: _Array,
        tables: list[tuple[Buffer, Buffer]],
        table_numbers: _Array,
        first_slots: _Array,
        mapped: bool,
    ) -> None: ...
    def locate(self, ids: _Array, places: _Array, status: _Array) -> int:
        """Fills the four rows of `places` and the status; see catalog.Places.

        Returns the total size, or -1 if a mapped index has been cut.
        """

class PooledBlock:
    def __init__(self, block: _Array, give_back: Callable[[Any], object], /) -> None: ...
    def __buffer__(self, flags: int, /) -> memoryview: ...

class LocalFiles:
    """See csrc/local_files.h. Each of `paths` ends in a zero byte."""

    def __init__(
        self,
        paths: bytes,
        stamps: _Array,
        total_size: int,
        max_resident: int,
        max_descriptors: int,
        max_stats: int,
    ) -> None: ...
    def gather(
        self,
        files: _Array,
        offsets: _Array,
        buffer: _Array,
        starts: _Array,
        sizes: _Array,
        status: _Array,
        check: bool,
        bypass: tuple[_Array, _Array] | None,
        trusting: bool,
        prepared: bool,
    ) -> list[int]:
        """An OSError has the file's number as its `filename`."""

    def prepare(self, files: _Array, offsets: _Array, sizes: _Array) -> bool: ...
    def is_settled(self) -> bool: ...
    def rest(self) -> None: ...
    def close(self) -> None: ...

def stamp(fd: int) -> int:
    """A number that changes when the file is written to, renamed or unlinked."""

def check(buffer: _Array, starts: _Array, sizes: _Array, status: _Array) -> None:
    """Checks the framing and both CRCs of the rows whose status is 0."""

def sound_bounds(buffer: Buffer | _Array) -> _Array:
    """The bytes of int64s: where each sound record at the buffer's start begins, and where the last ends."""

def read_sparse(
    fd: int, offset: int, buffer: Buffer, min_string: int, peek: int
) -> tuple[list[int], dict[int, bytes]]:
    """The bounds of the sound records that fit in the buffer, and by place the strings it lacks."""

def copy_ranges(
    source: _Array, source_starts: _Array, sizes: _Array, target: _Array, target_starts: _Array
) -> None: ...
def describe(payload: Buffer | _Array, section: int) -> dict[bytes, list[tuple[int, list[bytes]]]]:
    """For each key that can be read, the kind and the runs of its feature, or of each of its steps."""

def survey(
    buffer: _Array, starts: _Array, sizes: _Array, section: int, kept_kinds: int, only: list[bytes] | None
) -> list[Any]:
    """See decode/survey.py."""

def count_keys(buffer: _Array, starts: _Array, sizes: _Array, section: int, counts: _Array) -> None:
    """Gives each record's number of entries in that section, repeats included, or -1 if it is malformed."""

def zlib_version() -> str: ...
def deflate(content: Buffer, window_bits: int, window: Buffer = b"") -> bytes:
    """One whole stream; or, with raw window bits, blocks that follow `window` and end at a whole byte."""

class Inflate:
    """See csrc/inflate.h. A step gives its state, the bytes that it consumed, and what it produced."""

    def __init__(self, window_bits: int, /) -> None: ...
    def copy(self) -> Inflate: ...
    def reset(self, window_bits: int, /) -> None: ...
    def resume(self, bits: int, last_byte: int, window: Buffer) -> None: ...
    def inflate(
        self, input: Buffer, max_size: int, stop_between_blocks: bool = False
    ) -> tuple[int, int, bytes]: ...
    def inflate_into(self, input: Buffer, output: Buffer | _Array) -> tuple[int, int, int]: ...
    def window(self) -> bytes: ...
    def unread_bits(self) -> int: ...
    def error(self) -> str: ...

def decode_text(buffer: _Array, starts: _Array, sizes: _Array) -> list[str]:
    """Stops before the first string that is no UTF-8."""

class Names:
    def __init__(self, names: list[bytes]) -> None: ...
    def find(self, buffer: _Array, starts: _Array, sizes: _Array) -> _Array:
        """The bytes of an int64 array with each string's place among the names, or -1."""

def tensor_headers(buffer: _Array, starts: _Array, sizes: _Array) -> tuple[_Array, _Array, _Array, _Array]:
    """The bytes of four int64 arrays: TensorFlow's dtypes (0 for no tensor), ranks, all axes, and counts."""

def tensor_values(
    buffer: _Array, starts: _Array, sizes: _Array, dtype: int, out: _Array, out_sizes: _Array
) -> int:
    """Writes the values end to end. Returns the index of the first tensor that fails, or -1."""

def inflate_strings(buffer: _Array, starts: _Array, sizes: _Array, out: _Array, out_sizes: _Array) -> int:
    """Writes the contents end to end. Returns the index of the first that is not of its size, or -1."""

def inflated_sizes(buffer: _Array, starts: _Array, sizes: _Array, owners: _Array) -> _Array:
    """The bytes of int64s. It stops after a -1 for a bad stream, or once an owner's total is too large."""

def copy_to_rows(
    source: _Array, starts: _Array, bounds: _Array, step: int, padded: _Array, clear: bool
) -> None: ...
def any_failed(status: _Array) -> bool: ...
def fill_offsets(lengths: _Array, offsets: _Array) -> None: ...

class Decoder:
    def __init__(
        self, keys: list[tuple[int, bytes]], columns: bytes, defaults: bytes, max_idle: int = 0
    ) -> None: ...
    def decode(
        self,
        buffer: _Array,
        starts: _Array,
        sizes: _Array,
        status: _Array,
        dense: list[_Array],
        bypassed_output: int = ...,
        holes: _Array | None = None,
    ) -> list[tuple[_Array, _Array, _Array]]:
        """Fills `dense`, and returns each ragged output's values, as bytes, and its lengths and steps."""

def encode(
    rows: int,
    columns: Sequence[Any],
    contexts: list[Any],
    feature_lists: list[Any],
    convert: Callable[[Any, Any, int | None, int], object],
    known: dict[str, int],
    first_row: int | None,
) -> tuple[Buffer, int, list[Any]]:
    """See `encode` in format/encoding.py. The int is the first row that is too large, or -1."""

def frame(payloads: list[Buffer]) -> bytes:
    """The framed records, end to end."""

def deal(framed: Buffer, shards: int) -> tuple[int, list[bytes]]:
    """How many records there are, and the share of each shard that gets any when they are dealt in turn."""

# Rows that are made of pieces of records. csrc/pieces.h has the structs, whose bytes pass as arrays.

class Measurer:
    def add(self, buffer: _Array, starts: _Array, sizes: _Array, status: _Array) -> None: ...
    def finish(self) -> tuple[list[bytes], _Array, _Array]:
        """The names of the keys, the entries and the marks."""

class Marks:
    def __init__(
        self, keys: Sequence[tuple[bytes, int, int, int]], addresses: _Array, entries: _Array, marks: _Array
    ) -> None: ...

class Bundler:
    def __init__(self, marks: Marks, pieces: _Array) -> None: ...
    def sizes(self) -> _Array: ...
    def plan_reads(self, starts: _Array | None) -> _Array:
        """Straight into the bundles at `starts`, or else into a buffer of their own."""

    def write(
        self,
        read: _Array,
        read_status: _Array,
        buffer: _Array,
        starts: _Array,
        sizes: _Array,
        status: _Array,
        seals: bool,
    ) -> None: ...

class Bundles:
    """An output has `width` steps for each bundle. `fill` is one step, and pads each row."""

    def __init__(self, buffer: _Array, starts: _Array, sizes: _Array) -> None: ...
    def list_pieces(self) -> _Array: ...
    def lay(
        self, steps: _Array, firsts: _Array, out: _Array, width: int, fill: _Array, repeats_last: bool
    ) -> None: ...
    def decode(self, key: bytes, dtype: int, out: _Array, width: int, fill: _Array) -> bool: ...
    def number(self, segments: _Array, positions: _Array, width: int) -> None:
        """Gives each step its piece's number in the row, from 1, and its position in the piece, as int32s."""

def cut_joined(bounds: _Array, width: int, rows: _Array) -> _Array:
    """The first five fields of each piece, for records that lie end to end at these bounds."""

def fit_lengths(lengths: _Array, room: int, open_rows: int, rows: _Array) -> None: ...
