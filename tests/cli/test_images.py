"""`validate --images`, held to what DALI's own decoder does."""

import gzip
import io
import os
import shutil
import struct
import sys
import threading
import zlib
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageFile

import tfrecord
from tests.dali.pipelines import arrays, pipeline
from tests.support import files, wire
from tests.support.wire import example, integers, strings
from tfrecord.inspection import image_check

PICTURE = Image.fromarray(np.random.default_rng(0).integers(0, 256, (24, 32, 3), np.uint8))


def encoded(format, mode="RGB", picture=PICTURE, **options):
    picture.convert(mode).save(file := io.BytesIO(), format, **options)
    return file.getvalue()


def claiming(side):
    at = JPEG.index(b"\xff\xc0") + 5
    return JPEG[:at] + side.to_bytes(2, "big") * 2 + JPEG[at + 4 :]


def png(*chunks):
    framed = (
        struct.pack(f">I{len(each)}sI", len(each) - 4, each, zlib.crc32(each)) for each in (*chunks, b"IEND")
    )
    return PNG[:8] + b"".join(framed)


IHDR, ROWS = b"IHDR" + struct.pack(">II5B", 32, 24, 1, 0, 0, 0, 0), zlib.compress(bytes(24 * 5))
JPEG, PNG = encoded("JPEG"), encoded("PNG")
GOOD = [
    *(encoded(format) for format in ("JPEG", "PNG", "BMP", "TIFF", "WEBP", "JPEG2000", "PPM")),
    *(encoded("JPEG", mode) for mode in ("L", "CMYK")),
    *(encoded("PNG", mode) for mode in ("1", "P", "RGBA")),
    encoded("JPEG", progressive=True),
    encoded("MPO", save_all=True, append_images=[PICTURE]),
    JPEG + b"more",
    PNG + b"more",
    png(IHDR, b"abCd", b"IDAT" + ROWS[:1], b"IDAT", b"IDAT" + ROWS[1:], b"tEXta\0b"),
    JPEG.replace(b"\xff\xdb", b"\xff\xff\xdb", 1),
]
BAD = [
    (b"", "is an empty string"),
    (b"<html>404</html>", "is an HTML page, and starts with b'<html>404"),
    (b"\1\2\3", "in no format"),
    (JPEG[:20], "is a JPEG"),
    (JPEG[:-200], "is a JPEG that does not decode: image file is truncated"),
    (JPEG[:-2], "is a JPEG that does not decode"),
    (JPEG[:-200] + bytes(200), "is a JPEG that does not decode"),
    (encoded("JPEG", progressive=True)[:-20], "is a JPEG that does not decode"),
    (encoded("WEBP")[:-20], "is a WebP"),
    # Pillow alone decodes the rest.
    (JPEG.replace(b"\xff\xc4", b"ab\xff\xc4", 1), "stray bytes"),
    (PNG[:-2], "is a PNG that is cut"),
    (PNG[:-12], "is a PNG"),
    (files.flipped(PNG, len(PNG) - 14), "fails a CRC"),
    (png(IHDR, b"IDAT" + zlib.compress(bytes(5))), "image data ends early"),
    (png(IHDR, b"IDAT" + ROWS[:-4]), "image data ends early"),
    (png(IHDR, IHDR, b"IDAT" + ROWS), "break the format's rules"),
    (encoded("PNG", "1", Image.new("1", (1_000_001, 1))), "1,000,000 a side"),
    (encoded("GIF"), "is a GIF"),
    (encoded("TGA"), "in no format"),
    (encoded("TIFF", "1"), "mode '1'"),
    (encoded("JPEG2000", "LA"), "mode 'LA'"),
]


def write(path, images, compress=bytes):
    return files.write(path, [example(image=strings(image), n=integers(1)) for image in images], compress)


def damage(ran):
    return [each for line in ran.lines for each in line["damage"]]


def test_it_reports_what_ends_a_dali_job_and_nothing_else(cli):
    write("a", GOOD + [image for image, _ in BAD])
    ran = cli("validate", "a", "--images", "image", "--json")
    assert (ran.status, ran.err, ran.lines[0]["records"]) == (1, "", len(GOOD))
    for number, (found, (_, said)) in enumerate(zip(damage(ran), BAD, strict=True), len(GOOD)):
        assert (found["kind"], found["id"], said in found["message"]) == ("bad_image", number, True), found

    fn = pytest.importorskip("nvidia.dali.fn")

    def decode(images):
        batch = [np.frombuffer(image, np.uint8) for image in images]
        return pipeline(lambda: fn.decoders.image(fn.external_source(lambda: batch)), len(batch)).run()[0]

    assert decode(GOOD).shape() == [(24, 32, 3)] * len(GOOD)
    for image, _ in BAD:
        with pytest.raises(RuntimeError, match=r"decoders\.image"):
            decode([image])


def test_sizes_past_the_limit_are_not_decoded(cli):
    ran = cli("validate", write("a", [claiming(9460), claiming(65000)]), "--images", "image", "--json")
    assert (ran.err, ["89,478,485" in each["message"] for each in damage(ran)]) == ("", [True, True])


def test_every_string_of_every_key_is_decoded_and_a_record_needs_one(cli):
    mask = {"mask": strings(PNG)}
    records = {
        example(image=strings(JPEG, PNG), **mask): None,
        example(mask) + wire.feature_lists(image=[strings(JPEG)] * 2): None,
        example(image=strings(JPEG), abc=b"", **mask).replace(b"abc", b"a\xffc"): None,
        example(image=strings(JPEG, b""), **mask): "string 1 of 'image' is an empty",
        example(mask) + wire.feature_lists(image=[strings(JPEG), strings(b"")]): "string 1 of 'image'",
        example(image=strings(JPEG), mask=strings(b"")): "'mask' is an empty",
        example(image=strings(), **mask): "has no string",
        example(image=b"", **mask): "has no string",
        example(image=integers(1), **mask): "int64_list",
        example(mask): "there is no 'image'; the record has 'mask'",
        b"\xff": "no keys",
    }
    arguments = "validate", files.write("a", records), "--json", "--images", "image", "--images", "mask"
    for found, said in zip(damage(cli(*arguments)), filter(None, records.values()), strict=True):
        assert said in found["message"]
    cli("index", "a")
    (line,) = cli(*arguments, "--examples", "--index", "a.tfidx").lines
    assert [each["kind"][4:] for each in line["damage"]] == ["example", *["image"] * 7, "example"]
    assert line["records"] == 2


def test_wrong_use_gives_no_report(cli, monkeypatch):
    write("a", [JPEG] * 3)
    ran = cli("validate", "a", "--images", "imgae", "--json")
    assert (ran.status, ran.out, "no record of a has the key 'imgae'" in ran.err) == (2, "", True)
    assert cli("validate", "-", "--images", "image").status == 2
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", True)
    assert "LOAD_TRUNCATED_IMAGES" in cli("validate", "a", "--images", "image").err
    monkeypatch.setitem(sys.modules, "PIL", None)
    assert "tfrecord-gpu[images]" in cli("validate", "a", "--images", "image").err


def test_the_report_leads_to_exclude_and_to_a_clean_copy(cli):
    os.mkdir("set")
    files.flip(write("set/a", [JPEG, JPEG, b"", JPEG]), 20)
    write("set/b", [PNG, *[b""] * 1001, PNG], gzip.compress)
    ran = cli("validate", "set", "--images", "image", "--json", "--expect-records", 5)
    *ids, shortfall = [each["id"] for each in damage(ran)]
    assert (ids, shortfall) == ([0, 2, *range(5, 1006)], None)
    assert "--exclude` (id 2)\n" in cli("validate", "set", "--images", "image").out
    assert tfrecord.validate("set", images="image").ids == tuple(ids)
    kept = list(tfrecord.Dataset("set", exclude=ids))
    Path("ids").write_text("\n".join(map(str, ids)))
    assert cli("copy", "set", "-o", "clean", "--exclude", "ids").status == 0
    assert list(tfrecord.Dataset("clean")) == kept
    assert cli("validate", "clean", "--images", "image") == (0, "ok: clean: 4 records\n", "")


def test_ids_that_run_through_several_splits_are_not_given(cli):
    shutil.copytree(Path(__file__).parents[1] / "tfds/real/shapes/1.0.0", "tfds")
    assert cli("validate", "tfds", "--images", "image")[::2] == (0, "")
    files.flip("tfds/shapes-train.tfrecord-00000-of-00002", 20)
    ran = cli("validate", "tfds", "--images", "image", "--json")
    assert ("no ids are given" in ran.err, damage(ran)[0]["id"]) == (True, None)
    ran = cli("validate", "tfds/*-train.*", "--images", "image", "--json")
    assert (ran.err, damage(ran)[0]["id"]) == ("", 0)


def test_one_file_among_small_ones_keeps_all_threads_busy(cli, monkeypatch):
    together = threading.Barrier(3, timeout=60)
    monkeypatch.setattr(image_check, "TASK_SIZE", 1)
    monkeypatch.setattr(image_check, "image_fault", lambda image: together.wait() and None)
    paths = write("a", [JPEG] * 3), write("b", []), write("c", [])
    assert cli("validate", *paths, "--images", "image", "-j", 3).status == 0


def oriented(format, orientation):
    exif = Image.Exif()
    exif[274] = orientation
    return encoded(format, exif=exif)


def test_the_images_that_dali_turns_are_named_and_not_excluded(cli):
    formats = "JPEG", "PNG", "WEBP", "TIFF"
    images = [oriented(format, each) for format in formats for each in (1, 2, 6)]
    images += [JPEG, encoded("JPEG", xmp=b'<x tiff:Orientation="6"/>'), oriented("JPEG", 0)]
    path = write("a", [*images, oriented("JPEG", 6)[:-200]])

    fn = pytest.importorskip("nvidia.dali.fn")
    batch = [np.frombuffer(image, np.uint8) for image in images]

    def define():
        source = fn.external_source(lambda: batch)
        return tuple(fn.decoders.image(source, adjust_orientation=each) for each in (True, False))

    pairs = zip(*arrays(pipeline(define, len(batch)).run()), strict=True)
    turned = [number for number, pair in enumerate(pairs) if not np.array_equal(*pair)]
    assert turned == [1, 2, 4, 5, 7, 8, 10, 11]

    report, ds = tfrecord.validate(path, images="image"), tfrecord.Dataset(path)
    assert (list(report.turned), report.ids) == (list(map(ds.locate, turned)), (len(images),))
    ran = cli("validate", write("b", images), "--images", "image")
    assert (ran.status, "note: b: records 1, 2, 4, 5, 7, 8, 10, 11 have an EXIF" in ran.out) == (0, True)
    assert cli("validate", "b", "--images", "image", "--json").lines[0]["turned"] == turned
    assert "8 of 15 sampled images, first in id 1 (record 1 of b), have an EXIF" in cli("inspect", "b").out
