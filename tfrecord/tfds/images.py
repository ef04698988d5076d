"""Decodes an image to the pixels that TFDS gives. Pillow alone would lose the precision of some."""

from __future__ import annotations

import io
from typing import Any

import numpy as np
from PIL import Image

from tfrecord.base.arrays import Array

_MODES = {1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}  # by the number of channels
_PNG_CHANNELS = {0: 1, 2: 3, 4: 2, 6: 4}  # by colour type
_GREY_WEIGHTS = np.array([9797, 19234, 3737])  # libpng's, out of 2**15, as TensorFlow sets them


def decode_image(encoded: bytes, dtype: str, channels: int) -> Array:
    """An array of (height, width, channels). With -1, it has as many channels as are stored."""
    if dtype not in ("uint8", "uint16", "float32") or channels not in (-1, *_MODES):
        raise ValueError(f"TFDS has no images of {dtype!r} with {channels} channels")
    if dtype == "float32":  # TFDS stores the four bytes of each value as the channels of an RGBA pixel
        image = Image.open(io.BytesIO(encoded))
        if image.mode != "RGBA":
            raise ValueError(f"a float32 image is stored as an RGBA PNG, but this one is {image.mode}")
        return np.array(image).view("<f4")
    pixels = _with_channels(_read_pixels(encoded, channels), channels)
    if pixels.dtype == dtype:
        return pixels
    return (pixels >> 8).astype(dtype) if dtype == "uint8" else pixels.astype(dtype) * np.uint16(257)


def _read_pixels(encoded: bytes, channels: int) -> Array:
    image: Any = Image.open(io.BytesIO(encoded))
    if image.format == "PNG" and encoded[24] == 16:  # the bit depth, which the colour type follows
        return _read_deep_png(encoded, _PNG_CHANNELS[encoded[25]])
    if image.format == "JPEG" and channels == 1:
        image.draft("L", None)  # the stored luminance, without a detour through RGB
    is_grey = Image.getmodebase(image.mode) == "L" and image.mode != "P"
    has_alpha = "A" in image.getbands() or "transparency" in image.info
    return np.atleast_3d(np.array(image.convert(_MODES[(1 if is_grey else 3) + has_alpha])))


def _read_deep_png(encoded: bytes, channels: int) -> Array:
    """Pillow keeps only one byte of each 16-bit colour, so each byte takes a decode of its own."""

    def read(raw_mode: str) -> Array:
        image: Any = Image.open(io.BytesIO(encoded))
        (tile,) = image.tile
        image.tile = [tile._replace(args=raw_mode) if hasattr(tile, "_replace") else (*tile[:3], raw_mode)]
        return np.array(image)

    if channels == 1:
        return np.atleast_3d(np.array(Image.open(io.BytesIO(encoded)), np.uint16))
    if channels == 2:
        return read("RGBA").view(">u2").astype(np.uint16)
    return read(f"{_MODES[channels]};16B").astype(np.uint16) << 8 | read(f"{_MODES[channels]};16L")


def _with_channels(pixels: Array, channels: int) -> Array:
    stored = pixels.shape[2]
    if channels in (stored, -1):
        return pixels
    colours = pixels[..., : 3 if stored > 2 else 1]
    if stored > 2 >= channels:
        rounding = 1 << 14 if pixels.dtype == np.uint16 else 0  # libpng rounds only 16-bit values
        colours = ((colours @ _GREY_WEIGHTS + rounding) >> 15).astype(pixels.dtype)[..., None]
    elif channels > 2 >= stored:
        colours = colours.repeat(3, axis=2)
    if channels % 2:
        return np.ascontiguousarray(colours)
    alpha = np.full_like(pixels[..., :1], np.iinfo(pixels.dtype).max) if stored % 2 else pixels[..., -1:]
    return np.concatenate([colours, alpha], axis=2)
