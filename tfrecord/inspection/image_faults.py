"""Finds what would stop a training job's decoder on an encoded image.

Pillow decodes it. DALI's decoder is stricter in a few ways, which are checked here too.
"""

from __future__ import annotations

import io
import re
import struct
import zlib

from PIL import ExifTags, Image, ImageFile, UnidentifiedImageError

from tfrecord.inspection.payloads import image_format
from tfrecord.scan.findings import HEAD_SIZE, look_alike

MAX_PIXELS = 89_478_485  # above this, Pillow takes an image for a decompression bomb
MAX_SIDE = 1_000_000  # libpng's limit
FORMATS = ("JPEG", "PNG", "BMP", "TIFF", "WEBP", "JPEG2000", "PPM")  # Pillow's names for those that DALI has

_JPEG_MARKER = re.compile(rb"\xff+([^\0\xff])(..)", re.DOTALL)  # and the length of its segment
_START_OF_SCAN = b"\xda"
_PNG_SIGNATURE_SIZE = 8
# The names of its chunks, end to end. One that starts in lower case is optional.
_PNG_CHUNKS = re.compile(rb"IHDR%(any)s(PLTE%(any)s)?(IDAT)+%(any)sIEND" % {b"any": rb"([a-z]\w{3})*"})
_PNG_CHANNELS = {0: 1, 2: 3, 3: 1, 4: 2, 6: 4}  # by colour type, of which 3 has a palette
_MODES_THAT_DALI_LACKS = {"TIFF": ("1", "I"), "JPEG2000": ("LA",), "PPM": ("F",)}


def check_pillow() -> None:
    if ImageFile.LOAD_TRUNCATED_IMAGES:
        raise ValueError(
            "something in this process has set Pillow's LOAD_TRUNCATED_IMAGES, so cut images would pass; "
            "use workers that have not"
        )


def image_fault(encoded: bytes) -> str | None:
    """What is wrong with the image, as the rest of a sentence."""
    if not encoded:
        return "is an empty string"
    name = image_format(encoded)
    if name == "GIF":
        return "is a GIF, which DALI does not decode"
    try:
        return _fault_of(encoded)
    except Image.DecompressionBombError:
        return f"has more than the limit of {MAX_PIXELS:,} pixels"
    except UnidentifiedImageError:
        if name:
            return f"is a {name} whose header is cut or broken"
        seems = look_alike(encoded[:HEAD_SIZE])
        return (
            f"is {seems[0] if seems else 'in no format that DALI decodes'}, and starts with {encoded[:24]!r}"
        )
    except MemoryError:
        raise  # a lack of memory says nothing of the image
    except Exception as error:  # Pillow's decoders raise many types
        return f"is a {name or 'PNM'} that does not decode: {error}"


def is_turned(encoded: bytes) -> bool:
    """Whether DALI's decoder would rotate or mirror it by its EXIF tag. Only the header is read."""
    try:
        image = Image.open(io.BytesIO(encoded), formats=("JPEG", "PNG", "TIFF", "WEBP"))
        if (tags := getattr(image, "tag_v2", None)) is None:
            tags = Image.Exif()  # `getexif` would also follow XMP, which DALI does not
            tags.load(image.info.get("exif", b""))
        return tags.get(ExifTags.Base.Orientation) in range(2, 9)
    except Exception:  # of many types; whether it decodes is for `image_fault` to say
        return False


def _fault_of(encoded: bytes) -> str | None:
    image = Image.open(io.BytesIO(encoded), formats=FORMATS)
    if image.width * image.height > MAX_PIXELS or max(image.size) > MAX_SIDE:
        return (
            f"has {image.width} x {image.height} pixels, "
            f"and the limit is {MAX_PIXELS:,} in all and {MAX_SIDE:,} a side"
        )
    if image.mode in _MODES_THAT_DALI_LACKS.get(str(image.format), ()):
        return f"is a {image.format} of Pillow's mode {image.mode!r}, which DALI does not decode"
    if image.format == "PNG" and (fault := _fault_of_png(encoded)):
        return f"is a PNG {fault}"
    if image.format in ("JPEG", "MPO") and (offset := _stray_byte_in_jpeg(encoded)):
        return f"is a JPEG with stray bytes in its header, at byte {offset}"
    image.draft(None, (1, 1))  # a JPEG then has all its data read, and an eighth of its width computed
    image.load()
    return None


def _stray_byte_in_jpeg(encoded: bytes) -> int | None:
    """libjpeg passes over bytes between the segments, and DALI does not."""
    offset = 2
    while marker := _JPEG_MARKER.match(encoded, offset):
        if marker[1] == _START_OF_SCAN:
            return None
        offset = marker.start(2) + int.from_bytes(marker[2], "big")
    return offset


def _fault_of_png(encoded: bytes) -> str | None:
    """Pillow stops once it has pixels enough, and fills in those that it lacks. libpng does neither."""
    names, stream, offset = list[bytes](), list[memoryview | bytes](), _PNG_SIGNATURE_SIZE
    while b"IEND" not in names[-1:]:
        end = offset + 8 + int.from_bytes(encoded[offset : offset + 4], "big")
        chunk = memoryview(encoded)[offset + 4 : end]
        if encoded[end : end + 4] != zlib.crc32(chunk).to_bytes(4, "big"):
            return f"that is cut or fails a CRC, in its chunk at byte {offset}"
        names.append(bytes(chunk[:4]))
        stream += [chunk[4:]] if names[-1] == b"IDAT" else []
        offset = end + 4
    width, height, depth, colour, compression = struct.unpack_from(">IIBBB", encoded, _PNG_SIGNATURE_SIZE + 8)
    if not _PNG_CHUNKS.fullmatch(b"".join(names)) or compression or (colour == 3 and b"PLTE" not in names):
        return "whose chunks break the format's rules"
    inflater, size = zlib.decompressobj(), 0
    for piece in stream:
        while not inflater.eof and (inflated := inflater.decompress(piece, 1 << 20)):
            piece, size = inflater.unconsumed_tail, size + len(inflated)
    row_size = 1 + -(-width * depth * _PNG_CHANNELS[colour] // 8)
    return None if inflater.eof and size >= height * row_size else "whose image data ends early"
