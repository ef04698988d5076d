"""Fixtures that watch the package at work."""

import pytest


@pytest.fixture
def inflated(monkeypatch):
    """Lists the size of each piece that is inflated, by a scan or by a reader."""
    from tfrecord.inflate.content import Inflated
    from tfrecord.inflate.seek import Span

    sizes, next_chunk, inflate_into = [], Inflated._next_chunk, Span.inflate_into

    def counted_chunk(stream):
        sizes.append(len(chunk := next_chunk(stream)))
        return chunk

    monkeypatch.setattr(Inflated, "_next_chunk", counted_chunk)
    monkeypatch.setattr(
        Span, "inflate_into", lambda span, out: sizes.append(len(out)) or inflate_into(span, out)
    )
    return sizes
