"""Folders, where a store has none or cannot list them."""

import errno
import re

import pytest
from werkzeug.wrappers import Request, Response

import tfrecord
from tests.storage.remote.server import Server, status
from tests.support.files import flipped, framed

RECORDS = [b"a", b"b"]

stores = pytest.mark.parametrize("place", ["s3", "gs"], indirect=True)
only_http = pytest.mark.parametrize("place", ["http"], indirect=True)


@stores
def test_an_object_with_the_name_of_a_folder(place):
    marker, url = place.put("m", b""), place.put("m/a", flipped(framed(RECORDS), 12))
    for path in (marker, f"{marker}/", f"{place.folder}/m*", f"{place.folder}/**"):
        report = tfrecord.validate(path, storage_options=place.options)
        assert (report.records, [damage.path for damage in report.damage]) == (1, [url])
    place.put("m", framed(RECORDS * 2))
    assert len(place.open(marker)) == 4
    assert len(place.open(f"{marker}/")) == 2
    assert len(place.open(place.put("empty", b""))) == 0


@stores
def test_what_spark_leaves_behind(place, caplog):
    for name in ("dt=1/part-0", "dt=2/part-0", "_temporary/0/dt=1/part-0", ".spark-staging-1/dt=1/part-0"):
        place.put(name, framed(RECORDS))
    for name in ("dt=1_$folder$", "dt=1/_committed_1", "dt=1/notes.csv"):
        place.put(name, b"a,b")
    for pattern in ("dt=*", "**", "**/part-*", "*"):
        assert list(place.open(f"{place.folder}/{pattern}")) == RECORDS * 2
    assert not caplog.text
    place.put("part-0", framed(RECORDS))
    with pytest.raises(ValueError, match=re.escape(f"'{place.folder}/**'")):
        place.open(place.folder)


@pytest.mark.parametrize("place", ["s3", "http"], indirect=True)
def test_shards_where_an_absent_key_is_refused(place):
    def refuse_the_absent(request, answer):
        reply = answer()
        return status(403, "AccessDenied")(answer) if reply.status_code == 404 or request.args else reply

    for number in range(3):
        place.put(f"whole-0000{number}-of-00003", framed(RECORDS))
    place.put("part-00001-of-00002", framed(RECORDS))
    place.server.rewrite = refuse_the_absent
    assert list(place.open(f"{place.folder}/whole@3")) == RECORDS * 3
    for name in ("part", "absent"):
        with pytest.raises(PermissionError) as caught:
            place.open(f"{place.folder}/{name}@2")
        assert caught.value.filename == f"{place.folder}/{name}-00000-of-00002"


@only_http
@pytest.mark.parametrize("end", ["", "/"])
def test_an_http_folder_is_refused_and_a_glob_follows_its_links(place, cli, end):
    def index_page(request, answer):
        if not place.folder.endswith(request.path.rstrip("/")):
            return answer()
        if not request.path.endswith("/"):
            return Response(status=301, headers={"Location": f"{request.path}/"})
        return Response('<html><a href="a.tfrecord">a</a></html>', mimetype="text/html")

    place.put("a.tfrecord", framed(RECORDS))
    place.server.rewrite = index_page
    with pytest.raises(IsADirectoryError, match=r"no way to list.*name@N"):
        place.open(place.folder + end)
    assert [cli(command, place.folder + end).status for command in ("validate", "show")] == [2, 2]
    assert list(place.open(f"{place.folder}/*.tfrecord")) == RECORDS


@only_http
def test_writing_to_http_is_refused(place, cli):
    url = place.put("a", framed(RECORDS))
    with pytest.raises(OSError, match="can only be read") as caught:
        tfrecord.Writer(url)
    assert caught.value.errno == errno.EROFS
    for arguments in (["index", url], ["repair", url, f"{url}.copy"]):
        ran = cli(*arguments)
        assert (ran.status, "can only be read" in ran.err, "wrote" in ran.out) == (2, True, False)
    assert {each.method for each in place.server.seen} == {"GET", "HEAD"}


@pytest.mark.parametrize("link", ["sub/../../secret", "%2e%2e%2fsecret", "sub/.%2E/%2E./secret"])
def test_a_link_on_an_index_page_cannot_lead_outside(link):
    def answer(request):
        if request.path.rstrip("/") == "/set":
            return Response(
                f'<a href="../">up</a> <a href="a">a</a> <a href="{link}">b</a>', mimetype="text/html"
            )
        if "*" in request.path:
            return Response(status=404)
        return Response(framed(RECORDS)).make_conditional(request, True, len(framed(RECORDS)))

    web = Server(Request.application(answer))
    try:
        with pytest.raises(OSError, match="lies outside the folder"):
            tfrecord.Dataset(f"{web.endpoint}/set/**")
    finally:
        web.close()


@pytest.mark.parametrize("place", ["s3"], indirect=True)
def test_a_key_in_a_listing_cannot_lead_outside(place):
    def add_steps(request, answer):
        reply = answer()
        if "list-type" in request.args:
            reply.data = reply.data.replace(b"/b</Key>", b"/../secret</Key>")
        return reply

    for name in "ab":
        place.put(name, framed(RECORDS))
    place.server.rewrite = add_steps
    for path in (place.folder, f"{place.folder}/**"):
        with pytest.raises(OSError, match=r"/\.\./secret', which lies outside the folder"):
            place.open(path)
