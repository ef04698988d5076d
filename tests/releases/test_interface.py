"""The names, arguments and flags of each release are still there."""

import json
from pathlib import Path

import pytest

from tests.releases.interface import interface

NEW_DEFAULTS = {("copy", "--compression")}  # each has an upgrade step in CHANGELOG.md


@pytest.fixture(params=["298a5e2", "f551da9"])
def released(request):
    return json.loads((Path(__file__).with_name(request.param) / "interface.json").read_text())


def takes_the_same_calls(released, current):
    """The released parameters keep their kinds, defaults and positions, and each new one is optional."""
    positional = [each for each in released if not each.startswith(("keyword_only", "var_keyword"))]
    added = [each for each in current if each not in released]
    return (
        current[: len(positional)] == positional
        and set(released) <= set(current)
        and all("=" in each for each in added)
    )


def test_every_name_and_signature_is_still_there(released):
    current = interface()["names"]
    assert released["names"].keys() <= current.keys()
    # The docs say to get an Index from `build_index` or `Index.load`, so its constructor is private.
    callables = {name: each for name, each in released["names"].items() if each and name != "tfrecord.Index"}
    assert [name for name, each in callables.items() if not takes_the_same_calls(each, current[name])] == []


@pytest.mark.parametrize("current", [["p b", "p a"], ["p a"], ["p a", "p b", "p c"], ["p a", "p b=1"]])
def test_a_changed_signature_would_be_noticed(current):
    assert not takes_the_same_calls(["p a", "p b"], current)


def test_every_flag_is_still_there(released):
    current = interface()["commands"]
    for command, flags in released["commands"].items():
        kept = {flag: form for flag, form in flags.items() if (command, flag) not in NEW_DEFAULTS}
        assert (flags.keys() <= current[command].keys(), kept.items() <= current[command].items()) == (
            True,
            True,
        )
