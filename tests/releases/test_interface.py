"""The names, arguments and flags of each release are still there."""

import json
from pathlib import Path

import pytest

from tests.releases.interface import interface

# Each has an upgrade step in CHANGELOG.md.
NEW_DEFAULTS = {
    ("copy", "--compression"),
    *(("tfrecord.Loader", name) for name in ("seed", "shard_id", "num_shards")),
    *(("tfrecord.dali.reader", name) for name in ("shard_id", "num_shards")),
}


@pytest.fixture(params=["298a5e2", "f551da9"])
def released(request):
    return json.loads((Path(__file__).with_name(request.param) / "interface.json").read_text())


def takes_the_same_calls(released, current):
    """The released parameters keep their kinds, defaults and positions, and each new one is optional."""
    released, current = ([each for each in side if "var_keyword" not in each] for side in (released, current))
    positional = [each for each in released if not each.startswith("keyword_only")]
    added = [each for each in current if each not in released]
    return (
        current[: len(positional)] == positional
        and set(released) <= set(current)
        and all("=" in each for each in added)
    )


def without_new_defaults(name, parameters):
    def plain(parameter):
        start = parameter.partition("=")[0]
        return f"{start}=" if (name, start.split()[1]) in NEW_DEFAULTS and "=" in parameter else parameter

    return list(map(plain, parameters))


def test_every_name_and_signature_is_still_there(released):
    current = interface()["names"]
    assert released["names"].keys() <= current.keys()
    # The docs say to get an Index from `build_index` or `Index.load`, so its constructor is private.
    # A TFRecordError takes any arguments, as every exception does, and so has no signature.
    unsigned = ("tfrecord.Index", "tfrecord.TFRecordError")
    callables = {name: each for name, each in released["names"].items() if each and name not in unsigned}
    changed = [
        name
        for name, each in callables.items()
        if not takes_the_same_calls(
            without_new_defaults(name, each), without_new_defaults(name, current[name])
        )
    ]
    assert changed == []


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
