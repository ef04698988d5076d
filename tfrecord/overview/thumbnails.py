"""Small copies of encoded images, as URLs that hold their own data."""

from __future__ import annotations

import base64
import io
import warnings
from typing import Any, NamedTuple

from tfrecord.inspection.payloads import image_format

SIDE = 192  # pixels
MAX_UNSHRUNK = 256 << 10  # bytes of an image that goes into the page as it is, where Pillow is missing

_BROWSERS_SHOW = ("JPEG", "PNG", "GIF", "WebP", "BMP")


class Thumbnail(NamedTuple):
    url: str | None
    about: str  # the original's format and size, or why there is no URL


def thumbnail(encoded: bytes) -> Thumbnail:
    name = str(image_format(encoded))
    try:
        from PIL import Image
    except ImportError:
        if name in _BROWSERS_SHOW and len(encoded) <= MAX_UNSHRUNK:
            return Thumbnail(_url(name, encoded), name)
        return Thumbnail(None, f"this {name} needs the images extra")
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            warnings.simplefilter("error", Image.DecompressionBombWarning)
            image = Image.open(io.BytesIO(encoded), formats=[name.upper()])
            about = f"{name}, {image.width} x {image.height}"
            image.draft(None, (SIDE, SIDE))
            small = _make_displayable(image)
            small.thumbnail((SIDE, SIDE))
    except (Image.DecompressionBombWarning, Image.DecompressionBombError):
        return Thumbnail(None, f"this {name} is too large to show")
    except Exception:  # Pillow's decoders raise many types
        return Thumbnail(None, f"this {name} cannot be decoded")
    file, is_photo = io.BytesIO(), name == "JPEG" and max(small.size) > SIDE // 2
    small.save(file, "JPEG" if is_photo else "PNG", quality=85, icc_profile=None)
    return Thumbnail(_url("JPEG" if is_photo else "PNG", file.getvalue()), about)


def _make_displayable(image: Any) -> Any:
    if image.mode.startswith(("I", "F")):  # more than 8 bits, so the greatest value becomes white
        image = image.convert("F")
        scale = 255 / (image.getextrema()[1] or 1)
        image = image.point(lambda value: value * scale)
    return image.convert("RGBA" if image.mode in ("RGBA", "LA") or "transparency" in image.info else "RGB")


def _url(name: str, data: bytes) -> str:
    return f"data:image/{name.lower()};base64,{base64.b64encode(data).decode()}"
