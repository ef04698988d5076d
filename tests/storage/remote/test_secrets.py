"""An object is known without its signature, and no secret is stored or shown."""

import copy
import gzip
import pickle
import traceback
from multiprocessing.reduction import ForkingPickler
from pathlib import Path

import pytest

import tfrecord
from tests.storage.remote.server import garbled, status
from tests.support.files import flipped, framed
from tests.support.wire import numbered
from tfrecord.base.urls import (
    add_suffix,
    as_path,
    folder_of,
    join,
    pickle_with_secrets,
    redacted,
    signed_form,
    with_address,
)
from tfrecord.storage import Storage

RECORDS = [bytes([n]) * 5000 for n in range(20)]
SECRET = "hunter" + "2"  # in two parts, since a traceback quotes the source

only_http = pytest.mark.parametrize("place", ["http"], indirect=True)


def signed(url, number=0):
    return f"{url}?Expires={number}&Signature={SECRET}/{number}&Key-Pair-Id=K"


@pytest.mark.parametrize(
    ("url", "known_as"),
    [
        ("https://h/a?X-Amz-Date=1&X-Amz-Credential=a%2Fb&X-Amz-Signature=f0&x-id=GetObject", "https://h/a"),
        ("https://h/a?versionId=3&AWSAccessKeyId=A&Signature=b%3D&Expires=1", "https://h/a?versionId=3"),
        ("https://h/a?X-Goog-Algorithm=G&X-Goog-Signature=f0&generation=7", "https://h/a?generation=7"),
        ("https://h/a?GoogleAccessId=a@b&Expires=1&Signature=f0", "https://h/a"),
        ("https://h/a?sp=r&st=2026-01-01T00:00:00Z&se=2027&spr=https&sv=2022&sr=b&sig=f0%3D", "https://h/a"),
        ("https://h/a?Policy=e~_&Signature=f-~_&Key-Pair-Id=K&response-content-type=x", "https://h/a"),
        ("https://h/my file?alt=media&access_token=f0", "https://h/my file?alt=media"),
        ("https://h/a?split=train&token=f0&set=2", "https://h/a?split=train&set=2"),
        ("https://h/a?md5=f0&expires=1", "https://h/a"),
        ("simplecache::https://user:f0@h/a?api_key=f0", "simplecache::https://h/a"),
        ("https://f0@h/a", "https://h/a"),
        ("sftp://user:f0@h:22/a", "sftp://user@h:22/a"),
        ("ftp://user:f@0@h/a", "ftp://user@h/a"),
        *[
            (same, same)
            for same in (
                "https://h:80/get?id=7&key=train-0&tokenizer=bpe&author=me&st=1&md5=f0",
                "https://h/train@4",
                "abfs://container@account.dfs.core.windows.net/a",
                "s3://b/what?token=1",
                "data/a?token=1",
            )
        ],
    ],
)
def test_what_an_object_is_known_as(url, known_as):
    path = as_path(url)
    assert (f"{path}", repr(path), pickle.loads(pickle.dumps(path))) == (known_as, repr(known_as), known_as)
    assert signed_form(path) == url
    sentence = "{0}: see '{0}', or {0}.\n`tfrecord index {0}` ({0})"
    assert redacted(sentence.format(url)) == sentence.format(known_as)


def test_a_derived_name_keeps_the_secrets_on_its_own_server():
    url = as_path("https://me:f0@h/set/a?x=1&sig=f1")
    derived = [join(folder_of(url), "b"), add_suffix(url, ".idx"), with_address(url, "https://other/a")]
    assert derived == ["https://h/set/b?x=1", "https://h/set/a.idx?x=1", "https://other/a"]
    assert list(map(signed_form, derived)) == [
        "https://me:f0@h/set/b?x=1&sig=f1",
        "https://me:f0@h/set/a.idx?x=1&sig=f1",
        "https://other/a",
    ]


@pytest.mark.parametrize(
    ("harmless", "secret"),
    [
        ({"anon": False, "endpoint_url": "http://h"}, {"key": SECRET, "secret": SECRET, "token": SECRET}),
        ({"token": "anon", "requests_timeout": 5}, {"client_kwargs": {"aws_secret_access_key": SECRET}}),
        ({"account_name": "me"}, {"connection_string": SECRET, "unheard_of": [SECRET], "password": 7654321}),
        ({"config_kwargs": {"read_timeout": 9}}, {"token": {"project": SECRET}, "auth": ("me", SECRET)}),
        ({}, {"headers": {"Authorization": SECRET}, "endpoint_url": f"http://me:{SECRET}@h"}),
    ],
)
def test_which_options_are_saved(harmless, secret):
    storage = Storage({**harmless, **secret})
    for saved in (
        pickle.dumps(storage, 0),
        pickle.dumps(storage.settings(), 0),
        repr(vars(storage)).encode(),
    ):
        assert SECRET.encode() not in saved
        assert b"7654321" not in saved
    assert harmless.items() <= pickle.loads(pickle.dumps(storage)).settings()["options"].items()


@pytest.mark.parametrize("place", ["s3", "http"], indirect=True)
def test_secrets_reach_copies_and_workers_but_no_other_pickle(place):
    url = place.put("a", framed(RECORDS))
    if not place.options:
        url, refusal = signed(url), status(403, "No")
        place.server.rewrite = lambda request, answer: answer() if request.args else refusal(answer)
    ds = tfrecord.Dataset(url, storage_options=place.options and {**place.options, "secret": SECRET})
    for travel in (copy.deepcopy, lambda ds: pickle.loads(ForkingPickler.dumps(ds))):
        assert travel(travel(ds))[3] == RECORDS[3]
    assert pickle.loads(pickle_with_secrets(ds))[3] == RECORDS[3]
    assert SECRET.encode() not in pickle.dumps(ds)
    lacking = "key, secret" if place.options else "the URLs' signatures"
    with pytest.raises(
        PermissionError, match=f"from a pickle, which holds no secrets and so lacks {lacking}"
    ):
        pickle.loads(pickle.dumps(ds))[3]


@only_http
def test_a_new_signature_finds_the_same_indexes(place, cache, tmp_path):
    urls = [place.put(name, framed(RECORDS)) for name in "ab"]
    tfrecord.build_index([signed(url) for url in urls]).save(tmp_path / "set.tfidx")
    assert len(place.open([signed(url) for url in urls])) == 40
    place.server.reset()
    for index in (None, tmp_path / "set.tfidx"):
        assert place.open([signed(url, 1) for url in urls], index=index)[23] == RECORDS[3]
    assert max(end - begin for begin, end in place.server.ranges()) < 10_000
    stored = [tmp_path / "set.tfidx", *cache.iterdir()]
    assert not [path for path in stored if SECRET.encode() in path.read_bytes()]


@only_http
def test_each_shard_gets_the_signature_of_its_set(place):
    for number in range(2):
        place.put(f"a-0000{number}-of-00002", framed(RECORDS))
    place.server.rewrite = lambda request, answer: (
        answer() if request.args.get("sig") == SECRET else status(403, "No")(answer)
    )
    assert len(place.open(f"{place.folder}/a@2?sig={SECRET}")) == 40
    name = f"{place.folder}/a-00000-of-00002"
    assert Storage().open(Storage().open(f"{name}?sig={SECRET}").path).path == name


@only_http
def test_every_route_keeps_the_signature(place, cli, tmp_path):
    urls = [
        signed(place.put("a", framed(numbered(3)))),
        signed(place.put("b", gzip.compress(framed(numbered(1, first=3))))),
    ]
    damaged = signed(place.put("c", flipped(framed(RECORDS), 3)))
    refused = []
    place.server.rewrite = lambda request, answer: (
        answer() if "Signature" in request.args else refused.append(request.path) or status(403, "No")(answer)
    )
    tfrecord.build_index(urls).save(tmp_path / "set.tfidx")
    for index in (None, tmp_path / "set.tfidx"):
        ds = tfrecord.Dataset(urls, tfrecord.infer_features(urls), index=index)
        assert copy.deepcopy(ds).column("n").tolist() == [0, 1, 2, 3]
        assert len(tfrecord.Dataset(ds.locate(3).path)) == 1
    assert len(list(tfrecord.Dataset(damaged, on_damage="skip"))) == len(RECORDS) - 1
    assert tfrecord.validate(urls, index=tmp_path / "set.tfidx").ok
    for command in (["count"], ["cat"], ["inspect"], ["copy", "-o", "copy"], ["index", "-o", "i"]):
        assert cli(*command, *urls).status == 0
    assert not refused


@only_http
def test_python_shows_no_secret(place, caplog, tmp_path):
    sound, damaged = (
        signed(place.put("a", framed(RECORDS))),
        signed(place.put("b", flipped(framed(RECORDS), 14))),
    )
    tfrecord.build_index(sound).save(tmp_path / "index")
    ds, skipping = place.open(sound), place.open(damaged, on_damage="skip")
    ds[0], list(skipping)
    place.server.spoil("GET", garbled, times=1)
    ds[1]

    def when_the_server_says(number):
        place.server.rewrite = lambda request, answer: status(number, "No")(answer)
        ds[2]

    shown = [
        repr(skipping.damage),
        repr(tfrecord.validate(damaged)),
        repr(tfrecord.validate([sound, damaged])),
    ]
    for fail in (
        lambda: place.open(damaged)[0],
        lambda: place.open(signed(place.put("c", framed(RECORDS[:1]))), index=tmp_path / "index"),
        lambda: place.open(sound, features={"x": tfrecord.Fixed("int64")})[0],
        lambda: place.open(signed(f"{place.folder}/absent")),
        lambda: place.open(signed(f"{place.folder}/absent@2")),
        lambda: place.open(f"http://user:{SECRET}@127.0.0.1:port/a"),
        lambda: tfrecord.Writer(sound),
        *(lambda number=number: when_the_server_says(number) for number in (400, 403, 500)),
    ):
        with pytest.raises((OSError, ValueError, tfrecord.TFRecordError)) as caught:
            fail()
        shown += [*traceback.format_exception(caught.value), repr(vars(caught.value))]
    assert f"{place.folder}/b" in caplog.text
    assert SECRET not in "".join([*shown, caplog.text])


@only_http
def test_the_commands_show_no_secret(place, cli):
    sound, damaged = (
        signed(place.put("a", framed(RECORDS))),
        signed(place.put("b", flipped(framed(RECORDS), 14))),
    )
    absent = signed(f"{place.folder}/absent")
    for arguments in (
        ["validate", sound, damaged, absent],
        ["validate", "--json", sound, damaged, absent, "--expect-records", 1],
        ["inspect", "--json", sound, absent],
        ["index", sound],
        ["index", sound, "--index-dir", "indexes"],
        ["show", sound, "--record", 99],
        ["repair", damaged, "mended"],
        ["show", sound, sound],
    ):
        ran = cli(*arguments)
        assert place.folder in ran.out + ran.err
        assert SECRET not in ran.out + ran.err
    assert [path.name for path in Path("indexes").iterdir()] == ["a.tfidx"]


def test_a_url_inside_a_record_is_shown_as_it_is(cli):
    with tfrecord.Writer("a") as writer:
        writer.write({"source": signed("https://h/a")})
    assert signed("https://h/a") in cli("show", "a").out


@only_http
def test_indexes_that_were_stored_with_signatures_still_fit(place, cli, monkeypatch):
    urls = [place.put(name, framed(RECORDS[:count])) for name, count in (("a", 2), ("b", 3))]
    with monkeypatch.context() as first_release:
        first_release.setattr(Storage, "absolute", lambda _, path: signed(path) if "://" in path else path)
        tfrecord.build_index(urls).save("old.tfidx")
    assert SECRET.encode() in Path("old.tfidx").read_bytes()
    assert cli("index", *map(signed, urls), "--index-dir", "indexes").status == 0
    for index in ("old.tfidx", "indexes"):
        assert list(place.open([signed(url, 1) for url in urls], index=index)) == RECORDS[:2] + RECORDS[:3]
