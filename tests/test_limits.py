"""Large offsets, large records and many files."""

import gzip
import os
import zlib

import crc32c
import pytest

import tfrecord
from tests.support import files
from tests.support.commands import python
from tests.support.files import spans

MIB = 1 << 20
PEAK = 'print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])'


def footer_of_zeros(size):
    crc, zeros = 0, bytes(MIB)
    for at in range(0, size, MIB):
        crc = crc32c.crc32c(zeros[: size - at], crc)
    return (((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF).to_bytes(4, "little")


def validated_in(path):
    """The records and problems of a file, and the KiB that it took to find them."""
    code = (
        f"import sys, tfrecord; r = tfrecord.validate(sys.argv[1]); print(r.records, r.damage_count); {PEAK}"
    )
    return map(int, python(code, path).split())


def test_offsets_past_2_to_the_31_and_32_are_exact(tmp_path, cli):
    path, large = tmp_path / "sparse", 2**31 + 5
    footer = footer_of_zeros(large)
    with open(path, "wb") as file:
        for small in (b"past 2^31", b"past 2^32"):
            file.write(files.header(large))
            file.seek(large, os.SEEK_CUR)
            file.write(footer + files.frame(small))
        file.write(files.flipped(files.frame(b"damaged"), 13))
    offsets = [0, large + 16, large + 41, 2 * large + 57, 2 * large + 82]

    for format in ("binary", "dali"):
        tfrecord.build_index(path).save(tmp_path / "index", format=format)
        assert tfrecord.Index.load(tmp_path / "index").offsets.tolist() == offsets
        ds = tfrecord.Dataset(path, index=tmp_path / "index")
        assert (ds.read([3, 1]), ds.locate(3).offset) == ([b"past 2^32", b"past 2^31"], offsets[3])
        with pytest.raises(tfrecord.DamageError) as raised:
            ds[4]
        assert spans([raised.value.damage]) == [("data_crc", offsets[4], offsets[4] + 23, 4)]
        with pytest.raises(
            tfrecord.TFRecordError, match=rf"offset {offsets[2]} has {large} bytes.*over 2 GiB"
        ):
            ds[2]

    code = f"import sys, tfrecord.cli; tfrecord.cli.main(['validate', '--examples', sys.argv[1]]); {PEAK}"
    *report, peak = python(code, path).splitlines()
    assert any(f"record 4 at offset {offsets[4]}: data_crc" in line for line in report)
    assert int(peak) < 100 << 10


def test_a_small_gzip_file_that_inflates_to_gigabytes_validates_in_bounded_memory(tmp_path):
    size, deflater = 2048 * MIB, zlib.compressobj(wbits=31)
    member = deflater.compress(bytes(64 * MIB)) + deflater.flush()
    stored = gzip.compress(files.header(size)) + member * 32 + gzip.compress(footer_of_zeros(size))
    (tmp_path / "bomb").write_bytes(stored)
    records, problems, peak = validated_in(tmp_path / "bomb")
    assert (records, problems) == (1, 0)
    assert peak < 100 << 10


def test_millions_of_damaged_records_validate_in_bounded_memory(tmp_path):
    (tmp_path / "bad").write_bytes(files.flipped(files.frame(b""), 13) * 3_000_000)
    records, problems, peak = validated_in(tmp_path / "bad")
    assert (records, problems) == (0, 3_000_000)
    assert peak < 100 << 10


def test_20000_shards_with_256_descriptors(tmp_path):
    (tmp_path / "set").mkdir()
    for shard in range(20_000):
        files.write(
            tmp_path / "set" / f"{shard:05}", [b"%d" % shard], gzip.compress if shard % 10 == 0 else bytes
        )
    code = """if True:
        import resource, tfrecord, tfrecord.cli, warnings
        resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
        warnings.simplefilter("ignore")
        assert tfrecord.cli.main(["index", "set", "-o", "index"]) == 0
        ds = tfrecord.Dataset("set", index="index")
        for shuffle in (True, "blocks"):
            loader = tfrecord.Loader(ds, 2000, shuffle=shuffle, threads=8)
            assert sorted(int(payload) for batch in loader for payload in batch) == list(range(20_000))
        others = [tfrecord.Dataset("set/000*", index="index") for _ in range(6)]
        assert [len(list(each)) for each in others] == [100] * 6
        print("read")
    """
    assert python(code, cwd=tmp_path).endswith("read\n")
