"""What `inspect` has found, as one page that loads nothing else, and has no script."""

from __future__ import annotations

import base64
import errno
import io
import os
import re
import warnings
from collections.abc import Iterator
from contextlib import suppress
from importlib import resources
from itertools import pairwise
from typing import Any
from xml.etree.ElementTree import Element, tostring

import numpy as np

from tfrecord.base.messages import describe_error, printable
from tfrecord.inspection.payloads import image_format
from tfrecord.inspection.pictures import MAX_LABELS, Picture
from tfrecord.inspection.statistics import Distribution
from tfrecord.overview.findings import Findings, Key, amount, number_text, shorten, span_text
from tfrecord.storage import Storage, is_url

DOCTYPE = "<!doctype html>"
POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
BINS, MAX_BARS, MAX_CAPTIONS, MAX_FAULTS = 32, 10, 2, 10
SIDE = 192  # of a thumbnail, in pixels
MAX_UNSHRUNK = 256 << 10  # bytes of an image that goes into the page as it is, where Pillow is missing

_BROWSERS_SHOW = ("JPEG", "PNG", "GIF", "WebP", "BMP")
_LABEL = re.compile(r"label|class|categor|caption|target", re.IGNORECASE)


def check_page_name(path: str, storage: Storage) -> None:
    """In `inspect --html data/*`, the shell puts a data file in the page's place."""
    if is_url(path) or os.path.isfile(path):
        with suppress(FileNotFoundError), storage.open(path) as file:
            if file.read(0, 256).lstrip().lower().startswith((b"<!doctype html", b"<html")) or not file.size:
                return
            message = "This file is no page, so it is not overwritten; give the page a name such as data.html"
            raise FileExistsError(errno.EEXIST, message, file.path)


def in_frame(page: str) -> str:
    """For a notebook, whose own style and policy the page must not change."""
    frame = Element("iframe", srcdoc=page, sandbox="", style="width:100%;height:40em;border:0")
    return tostring(frame, "unicode", short_empty_elements=False)


def render(title: str, findings: Findings) -> str:
    style = resources.files("tfrecord.overview").joinpath("page.css").read_text()
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", http_equiv="Content-Security-Policy", content=POLICY),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("title", title),
        tag("link", rel="icon", href="data:,"),  # or a browser asks the server for one
        tag("style", *style.split("\n")),
    )
    page = tag("html", head, tag("body", tag("h1", title), *_draw_sections(findings)), lang="en")
    return DOCTYPE + tostring(page, "unicode", method="html")


def tag(element_name: str, /, *content: Element | str, **attributes: str) -> Element:
    """It holds elements, or lines of text, never markup. An attribute's underscores stand for hyphens."""
    names = [key.strip("_").replace("_", "-") for key in attributes]
    element = Element(element_name, dict(zip(names, map(printable, attributes.values()), strict=True)))
    element.text = "\n".join(printable(line) for line in content if isinstance(line, str))
    element.extend(part for part in content if isinstance(part, Element))
    return element


def _draw_sections(findings: Findings) -> Iterator[Element]:
    yield from (tag("p", line[0].upper() + line[1:] + ".", class_="summary") for line in findings.summary())
    faulty = [outcome for outcome in findings.outcomes if not outcome.ok]
    for outcome in faulty[:MAX_FAULTS]:
        fault = describe_error(outcome.error) if outcome.error else str(outcome.report.damage[0])
        yield tag("p", fault, class_="caution")
    if len(faulty) > MAX_FAULTS:
        yield tag("p", f"{len(faulty) - MAX_FAULTS:,} more files are not clean.", class_="caution")
    if findings.sample.payload is None:
        return
    keys = findings.keys()
    yield from (tag("p", f"{key.name}: {text}.", class_="caution") for key in keys for text in key.cautions)
    if pictures := list(findings.sample.pictures.by_rank.values()):
        order = {path: number for number, path in enumerate(findings.first_ids)}
        pictures.sort(key=lambda each: (order[each.origin.path], each.origin.record))
        labels = _choose_labels(keys)
        yield tag("h2", "Sample images")
        yield tag("div", *(_draw_figure(each, labels, findings) for each in pictures), class_="sheet")
    sizes = tag(
        "section", tag("h3", "Record sizes"), *_draw_histogram(findings.sample.sizes.summary(), " bytes")
    )
    yield tag("h2", "Values in the sample")
    yield tag("div", sizes, *map(_draw_card, keys), class_="cards")
    yield tag("h2", "Specs that read it")
    yield tag("pre", *findings.source())


def _choose_labels(keys: list[Key]) -> list[Key]:
    """Keys with class names come first, and then keys of text."""
    labels = [key for key in keys if key.class_names or _LABEL.search(key.name)]
    return sorted(labels, key=lambda key: (not key.class_names, not key.seen.strings.are_text))


def _draw_figure(picture: Picture, labels: list[Key], findings: Findings) -> Element:
    images = []
    for key, encoded in picture.images.items():
        url, about = _make_thumbnail(encoded)
        title = f"{key}: {about}"
        images.append(tag("img", src=url, alt=title, title=title) if url else tag("p", about, title=title))
    captions = []
    for label in [each for each in labels if each.name in picture.labels][:MAX_CAPTIONS]:
        values = picture.labels[label.name]
        names = [
            each.decode(errors="backslashreplace") if isinstance(each, bytes) else label.name_of(each)
            for each in values[:MAX_LABELS]
        ]
        text = ", ".join(names) + (", ..." if len(values) > MAX_LABELS else "")
        if isinstance(values[0], int) and not label.class_names:
            text = f"{label.name.rpartition('/')[2]} {text}"
        captions.append(tag("div", text, title=f"{label.name}: {text}"))
    place = f"record {picture.origin.record} of {picture.origin.path}"
    caption = tag(
        "figcaption", *captions, tag("div", findings.id_of(picture.origin), title=place, class_="id")
    )
    return tag("figure", tag("div", *images), caption)


def _draw_card(key: Key) -> Element:
    seen, numbers = key.seen, key.seen.numbers.summary()
    values = amount(seen.lengths, "value") if seen.lengths.bounds else ""
    facts = [key.kind, values, f"in {key.share} of records", *key.remarks]
    parts = [tag("h3", key.name), tag("p", ", ".join(filter(None, facts)), class_="facts")]
    special = {"NaN": numbers.nans, "infinite": round(numbers.counts[np.isinf(numbers.values)].sum())}
    if odd := [f"{count:,} {name}" for name, count in special.items() if count]:
        parts.append(tag("p", ", ".join(odd), class_="caution"))
    is_category = seen.strings.are_words or key.class_names or len(numbers.values) <= MAX_BARS
    if is_category and (commonest := key.commonest(MAX_BARS)):
        distinct = len(seen.words.counts if seen.strings.are_words else numbers.values)
        parts.append(table := tag("table"))
        for value, times, share in commonest:
            name, bar = tag("th", shorten(value, 80), title=value), tag("div", style=f"width:{share:.1%}")
            table.append(tag("tr", name, tag("td", bar), tag("td", times)))
        if distinct > len(table):
            parts.append(tag("p", f"and at least {distinct - len(table):,} other values", class_="facts"))
    elif len(numbers.values):
        parts += _draw_histogram(numbers, "")
    elif seen.string_sizes.bounds:
        if seen.strings.are_text and seen.words.counts:
            example = repr(max(seen.words.counts, key=len).decode())
            parts.append(tag("p", f"such as {shorten(example, 100)}", class_="facts"))
        parts += _draw_histogram(seen.sizes.summary(), " bytes")
    return tag("section", *parts)


def _draw_histogram(numbers: Distribution, unit: str) -> Iterator[Element]:
    finite = np.isfinite(numbers.values)
    values, counts = numbers.values[finite], numbers.counts[finite]
    if not len(values):
        return
    low, high = numbers.bounds if np.isfinite(numbers.bounds).all() else values[[0, -1]].tolist()
    if low == high:
        yield tag("p", f"always {number_text(low)}{unit}", class_="facts")
        return
    if isinstance(low, int) and isinstance(high, int):
        step = (high - low) // BINS + 1  # so that each bin has as many integers
        spans = [(first, min(first + step - 1, high)) for first in range(low, high + 1, step)]
    else:
        spans = list(pairwise(low * (1 - n / BINS) + high * (n / BINS) for n in range(BINS + 1)))
    bins = np.searchsorted([first for first, _ in spans[1:]], values, "right")
    heights, chart = np.bincount(bins, counts, len(spans)), tag("div", class_="histogram")
    for span, height in zip(spans, heights.tolist(), strict=True):
        bar = [tag("div", style=f"height:{height / heights.max():.1%}")] if height else []
        chart.append(tag("div", *bar, title=f"{span_text(span)}{unit}: {round(height):,}"))
    yield chart
    axis = [number_text(low), f"tallest bar: {round(heights.max()):,}", number_text(high) + unit]
    yield tag("div", *(tag("span", each) for each in axis), class_="axis")


def _make_thumbnail(encoded: bytes) -> tuple[str | None, str]:
    """A URL that holds a small copy, and the original's format and size; or None, and why."""
    name = str(image_format(encoded))
    try:
        from PIL import Image
    except ImportError:
        if name in _BROWSERS_SHOW and len(encoded) <= MAX_UNSHRUNK:
            return _url(name, encoded), name
        return None, f"this {name} needs the images extra"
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
        return None, f"this {name} is too large to show"
    except Exception:  # Pillow's decoders raise many types
        return None, f"this {name} cannot be decoded"
    file, is_photo = io.BytesIO(), name == "JPEG" and max(small.size) > SIDE // 2
    small.save(file, "JPEG" if is_photo else "PNG", quality=85, icc_profile=None)
    return _url("JPEG" if is_photo else "PNG", file.getvalue()), about


def _make_displayable(image: Any) -> Any:
    if image.mode.startswith(("I", "F")):  # more than 8 bits, so the greatest value becomes white
        image = image.convert("F")
        scale = 255 / (image.getextrema()[1] or 1)
        image = image.point(lambda value: value * scale)
    return image.convert("RGBA" if image.mode in ("RGBA", "LA") or "transparency" in image.info else "RGB")


def _url(name: str, data: bytes) -> str:
    return f"data:image/{name.lower()};base64,{base64.b64encode(data).decode()}"
