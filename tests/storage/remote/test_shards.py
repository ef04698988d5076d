"""A set of shards in object storage appears whole, or leaves the old one."""

import sys

import fsspec
import pytest

import tfrecord
from tests.storage.remote.server import status
from tests.support.commands import spawned


def begin(place, payloads, name="a", shards=2):
    writer = tfrecord.Writer(f"{place.folder}/{name}", shards=shards, storage_options=place.options)
    writer.write_batch(payloads)
    return writer


def write(place, payloads, name="a"):
    begin(place, payloads, name).close()


only_s3 = pytest.mark.parametrize("place", ["s3"], indirect=True)


@pytest.mark.parametrize("place", ["s3", "gs"], indirect=True)
def test_a_set_is_written_and_replaced(place):
    for first in (b"old", bytes(300_000)):
        write(place, [first, b"1", b"2"])
        assert list(place.open(f"{place.folder}/a@2")) == [first, b"2", b"1"]


@only_s3
def test_a_failure_leaves_what_was_there(place, s3):
    def refuse_once(number):
        place.server.spoil("PUT", lambda answer: answer(), times=number)
        place.server.spoil("PUT", status(403, "AccessDenied"), times=1)
        with pytest.raises(PermissionError):
            write(place, [b"new", b"new"])

    refuse_once(1)
    assert s3.find(place.folder) == []
    write(place, [b"old", b"old"])
    for number in (1, 2, 4, 6):  # the last upload, the claim, the last move of an old shard, and of a new one
        refuse_once(number)
        assert (list(place.open(f"{place.folder}/a@2")), len(s3.find(place.folder))) == ([b"old"] * 2, 2)
    write(place, [b"new", b"new"])
    assert len(s3.find(place.folder)) == 2


@pytest.mark.parametrize("place", ["http"], indirect=True)
def test_http_is_refused_before_anything_is_written(place):
    with pytest.raises(OSError, match="can only be read"):
        tfrecord.Writer(f"{place.folder}/a", shards=2)


@only_s3
@pytest.mark.parametrize("name", ["fold[1]/a", "*", "a::b %41+é?#"])
def test_a_name_is_taken_literally(place, s3, name):
    write(place, [b"other"] * 2, "fold1/a")
    for payload in (b"old", b"new"):
        write(place, [payload] * 2, name)
    folder = place.folder.removeprefix("s3://")
    assert {key.removeprefix(f"{folder}/"): s3.cat_file(key)[12:-4] for key in s3.find(folder)} == {
        f"{stem}-0000{number}-of-00002": payload
        for stem, payload in (("fold1/a", b"other"), (name, b"new"))
        for number in range(2)
    }


@only_s3
@pytest.mark.parametrize(
    ("shards", "has_old", "moment"), [(None, False, 0), (None, True, 0), (2, False, 0), (2, True, 2)]
)
def test_a_rival_that_comes_between_the_look_and_the_upload(place, s3, shards, has_old, moment):
    if has_old:
        begin(place, [b"old"] * 2, shards=shards).close()
    loser, winner = (begin(place, [payload] * 2, shards=shards) for payload in (b"lost", b"won"))

    def let_the_rival_in(answer):
        winner.close()
        return answer()

    place.server.spoil("PUT", lambda answer: answer(), times=moment)
    place.server.spoil("PUT", let_the_rival_in, times=1)
    with pytest.raises(FileExistsError, match="Another writer"):
        loser.close()
    assert (list(place.open(place.folder)), len(s3.find(place.folder))) == ([b"won"] * 2, shards or 1)


@only_s3
def test_a_set_that_is_being_replaced_is_not_touched_by_a_rival(place, s3):
    write(place, [b"old"] * 2)
    loser, winner = (begin(place, [payload] * 2) for payload in (b"lost", b"won"))
    refusals = []

    def let_the_rival_in(answer):
        try:
            loser.close()
        except FileExistsError as error:
            refusals.append(str(error))
        return answer()

    place.server.spoil("PUT", lambda answer: answer(), times=3)  # two uploads and the claim
    place.server.spoil("PUT", let_the_rival_in, times=1)
    winner.close()
    assert [".lock" in each for each in refusals] == [True]
    assert (list(place.open(place.folder)), len(s3.find(place.folder))) == ([b"won"] * 2, 2)


@only_s3
def test_an_upload_whose_reply_is_lost_is_not_its_own_rival(place):
    for payload in (b"old", b"new"):
        place.server.spoil("PUT", lambda answer: answer() and status(500, "InternalError")(answer), times=1)
        begin(place, [payload], shards=None).close()
        assert list(place.open(place.folder)) == [payload]


@only_s3
def test_a_lone_file_that_is_removed_during_the_upload_of_its_successor(place, s3):
    begin(place, [b"old"], shards=None).close()
    place.server.spoil("PUT", lambda answer: s3.rm_file(f"{place.folder}/a") or answer(), times=1)
    begin(place, [b"new"], shards=None).close()
    assert list(place.open(place.folder)) == [b"new"]


@only_s3
def test_an_upload_in_parts_names_the_version_that_it_replaces(place, s3, monkeypatch):
    monkeypatch.setattr("s3fs.core.calculate_chunksize", lambda size, chunksize: size // 2)
    monkeypatch.setattr("moto.s3.models.S3_UPLOAD_PART_MIN_SIZE", 0)
    etag, conditions = s3.info(place.put("a", b"old"))["ETag"], []

    def note(request, answer):
        if "If-Match" in request.headers:
            conditions.append((request.method, list(request.args), request.headers["If-Match"]))
        return answer()

    place.server.rewrite = note
    begin(place, [b"new"], shards=None).close()
    assert (conditions, list(place.open(place.folder))) == ([("POST", ["uploadId"], etag)], [b"new"])


@pytest.mark.parametrize("place", ["gs"], indirect=True)
def test_on_gcs_an_upload_names_the_generation_that_it_replaces(place):
    """The emulator ignores the condition, so the refusal is made here."""
    client, path = fsspec.url_to_fs(place.put("a", b"old"), use_listings_cache=False, **place.options)
    generation = str(client.info(path)["generation"])

    def let_a_rival_in(request, answer):
        if request.args.get("ifGenerationMatch") != generation:
            return answer()
        client.pipe_file(path, b"the rival's")
        return status(412, "conditionNotMet")(answer)

    place.server.rewrite = let_a_rival_in
    with pytest.raises(FileExistsError, match="Another writer"):
        begin(place, [b"lost"], shards=None).close()
    assert client.cat_file(path) == b"the rival's"


@only_s3
@pytest.mark.parametrize("shards", [None, 2])
def test_the_right_to_upload_is_enough(place, shards):
    refusal = status(403, "AccessDenied")
    place.server.rewrite = lambda request, answer: answer() if request.method == "PUT" else refusal(answer)
    for payload in (b"old", b"new"):
        begin(place, [payload] * 2, shards=shards).close()
    place.server.reset()
    assert list(place.open(place.folder)) == [b"new"] * 2


@only_s3
@pytest.mark.parametrize("shards", [None, 2])
def test_a_server_without_conditional_writes(place, shards):
    unknown = status(501, "NotImplemented")
    place.server.rewrite = lambda request, answer: (
        unknown(answer) if request.if_none_match or request.if_match else answer()
    )
    for payload in (b"old", b"new"):
        begin(place, [payload] * 2, shards=shards).close()
    assert list(place.open(place.folder)) == [b"new"] * 2


@only_s3
def test_an_older_set_of_another_size_is_refused(place):
    write(place, [b"old"])
    with pytest.raises(FileExistsError, match="older set"):
        begin(place, [b"new"], shards=3)


@only_s3
def test_a_writer_that_is_open_at_exit_is_uploaded(place):
    code = f"""if True:
        import tfrecord
        writer = tfrecord.Writer("{place.folder}/a", shards=2, storage_options={place.options})
        writer.write_batch([b"0", b"1"])
    """
    assert spawned(command=[sys.executable, "-c", code]) == (0, "", "")
    assert list(place.open(place.folder)) == [b"0", b"1"]


@pytest.mark.parametrize("place", ["s3", "gs"], indirect=True)
def test_shards_by_size_are_written_replaced_or_kept(place):
    def write_by_size(payloads):
        with tfrecord.Writer(f"{place.folder}/a", shard_bytes=40, storage_options=place.options) as writer:
            writer.write_batch(payloads)

    for word in (b"old", b"new"):
        write_by_size([word] * 5)
        assert list(place.open(f"{place.folder}/a@3")) == [word] * 5
    client = fsspec.url_to_fs(place.folder, use_listings_cache=False, **place.options)[0]
    assert len(client.find(place.folder)) == 3
    with pytest.raises(FileExistsError, match="older set") as raised:
        write_by_size([b"few"] * 3)
    assert list(place.open(raised.value.strerror.split()[-1])) == [b"few"] * 3
