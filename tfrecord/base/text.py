"""The one way to read a text file that a person may have saved."""

from __future__ import annotations

from tfrecord.base.messages import printable


def decode_text(content: bytes, path: str) -> str:
    """UTF-8 or UTF-16, with or without a byte order mark. All line ends become line feeds."""
    import json  # late, for the sake of start-up time

    try:
        text = content.decode(json.detect_encoding(content))
    except UnicodeDecodeError as error:
        problem = f"is not UTF-8 or UTF-16 text (see byte {error.start}); save it as UTF-8"
        raise ValueError(printable(f"{path} {problem}")) from None
    return text.replace("\r\n", "\n").replace("\r", "\n")
