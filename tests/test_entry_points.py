"""Every way into the package judges the same set in the same way."""

import glob
import gzip
import json
import os
import shlex
from pathlib import Path

import pytest

import tfrecord
from tests.support import files, wire

SHARDS = [f"d/toy-train.tfrecord-{number:05}-of-00004" for number in range(4)]


@pytest.fixture(autouse=True)
def folder(cli):
    os.mkdir("d")
    for number, shard in enumerate(SHARDS):
        files.write(shard, wire.numbered(5, 5 * number))


def declare():
    splits = [{"name": "train", "shardLengths": ["5"] * 4}]
    Path("d/dataset_info.json").write_text(json.dumps({"name": "toy", "splits": splits}))


def cut_between_records():
    declare()
    files.write(SHARDS[1], wire.numbered(4, 5))


def cut_compressed():
    files.write(SHARDS[1], wire.numbered(5, 5), lambda data: gzip.compress(data)[:-3])


FAULTS = {
    "a flipped length": lambda: files.flip(SHARDS[1], 0),
    "a cut record": lambda: os.truncate(SHARDS[1], os.path.getsize(SHARDS[1]) - 1),
    "a cut stream": cut_compressed,
    "a cut between records": cut_between_records,
    "a failed download": lambda: declare() or os.truncate(SHARDS[1], 0),
    "an error page": lambda: Path(SHARDS[1]).write_text("<html>503</html>"),
    "a missing shard": lambda: os.remove(SHARDS[1]),
}
FORMS = {
    "folder": lambda: ["d"],
    "glob": lambda: ["d/toy-train*"],
    "shell's glob": lambda: sorted(glob.glob("d/toy-train*")),
    "name@N": lambda: ["d/toy-train.tfrecord@4"],
    "braces": lambda: ["d/toy-train.tfrecord-{00000..00003}-of-00004"],
}
CALLS = {
    "Dataset": lambda paths: len(list(tfrecord.Dataset(paths))),
    "build_index": lambda paths: len(tfrecord.build_index(paths)),
    "copy": lambda paths: tfrecord.copy(paths, "copied").records,
    "validate": lambda paths: (report := tfrecord.validate(paths)).ok and report.records,
    "inspect": lambda paths: (report := tfrecord.inspect(paths).report).ok and report.records,
}
COMMANDS = [
    ["validate"],
    ["count"],
    ["index", "-o", "set.tfidx"],
    ["inspect"],
    ["cat"],
    ["copy", "-o", "out"],
]


def records_by_call(paths):
    """False where the call refuses the set, and names the shard that is at fault."""

    def attempt(call):
        try:
            return call(paths)
        except (tfrecord.DamageError, FileNotFoundError) as error:
            return SHARDS[1] not in str(error) and error

    return {name: attempt(call) for name, call in CALLS.items()}


@pytest.mark.parametrize("form", FORMS)
def test_a_whole_set_passes_everywhere_without_a_word(cli, form, caplog, recwarn):
    declare()
    paths = FORMS[form]()
    assert records_by_call(paths) == dict.fromkeys(CALLS, 20)
    assert [cli(*command, *paths).status for command in COMMANDS] == [0] * len(COMMANDS)
    assert (caplog.text, list(recwarn)) == ("", [])


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_is_named_everywhere_and_nothing_is_written(cli, fault, form):
    FAULTS[fault]()
    paths = FORMS[form]()
    assert records_by_call(paths) == dict.fromkeys(CALLS, False)
    for command in COMMANDS:
        ran = cli(*command, *paths)
        assert (ran.status, SHARDS[1] in ran.out + ran.err) == (1, True), command
    assert os.listdir() == ["d"]


@pytest.mark.parametrize("empty", [0, 1, 3])
def test_an_empty_shard_is_lost_beside_full_ones_but_not_in_a_small_set(cli, empty, recwarn):
    os.truncate(SHARDS[empty], 0)
    assert len(tfrecord.Dataset("d")) == tfrecord.validate("d").records == 15
    files.write(SHARDS[2], wire.numbered(50))
    for name in ("Dataset", "build_index", "copy"):
        with pytest.raises(tfrecord.DamageError, match=f"{SHARDS[empty]}.* it is empty"):
            CALLS[name](["d"])
    for command in COMMANDS:
        ran = cli(*command, "d")
        assert (ran.status, "it is empty" in ran.out + ran.err) == (1, True), command
    assert len(tfrecord.Dataset([each for each in SHARDS if each != SHARDS[empty]])) == 60


def test_a_gzip_file_without_bytes_is_lost():
    tfrecord.Writer("d/none.gz").close()
    assert len(tfrecord.Dataset("d")) == 20
    os.truncate("d/none.gz", 0)
    with pytest.raises(tfrecord.DamageError, match="it has no bytes"):
        tfrecord.Dataset("d")


@pytest.mark.parametrize("paths", [SHARDS[:1], SHARDS[:2], ["d/*-0000[013]-of-*"], ["d/*-0000{0,1,3}-of-*"]])
def test_a_choice_of_shards_opens(paths):
    os.remove(SHARDS[2])
    assert len(set(records_by_call(paths).values()) - {5, 10, 15}) == 0


def test_an_index_tells_that_a_file_without_a_count_is_gone(cli):
    for number, shard in enumerate(SHARDS):
        os.rename(shard, f"d/part{number}")
    cli("index", "d", "-o", "set.tfidx")
    os.remove("d/part2")
    assert [(each.kind, each.path) for each in tfrecord.validate("d", index="set.tfidx").damage] == [
        ("missing", "d/part2")
    ]
    with pytest.raises(tfrecord.DamageError, match="part2"):
        tfrecord.Dataset("d", index="set.tfidx")
    assert len(tfrecord.Dataset("d/part[013]", index="set.tfidx")) == 15


def test_skipping_a_missing_shard_counts_its_records():
    os.remove(SHARDS[1])
    with pytest.raises(tfrecord.DamageError, match="max_damaged"):
        tfrecord.Dataset("d", on_damage="skip", max_damaged=4)
    ds = tfrecord.Dataset("d", on_damage="skip", max_damaged=5)
    assert (len(ds), [(each.kind, each.path) for each in ds.damage]) == (15, [("missing", SHARDS[1])])


@pytest.mark.parametrize(
    ("name", "paths", "said"),
    [
        ("toy-validation.tfrecord", ["d"], "several splits"),
        ("toy-Test_0", ["d/*"], "several splits"),
        ("toy-train.tfrecord-00000-of-00001", ["d/toy*"], "two sets with one name"),
        ("toy-train.tfrecord", ["d"], "and shards of that name"),
        ("toy-train.tfrecord.gz", ["d/toy*"], "and shards of that name"),
        (f"{SHARDS[0][2:]}.gz", ["d/*-00000-*"], "its unpacked copy"),
        (None, ["d/*train*", "./d"], "would come twice"),
        (None, [SHARDS[0], "d"], "would come twice"),
    ],
)
def test_more_than_was_meant_is_not_joined_but_is_checked(cli, name, paths, said):
    if name:
        files.write(f"d/{name}", wire.numbered(2))
    for call in ("Dataset", "copy"):
        with pytest.raises(ValueError, match=said):
            CALLS[call](paths)
    assert all(CALLS[call](paths) for call in ("validate", "inspect", "build_index"))
    assert cli("count", *paths).status == 0


def test_a_report_of_damage_is_false_and_a_printed_inspection_names_the_damage():
    assert tfrecord.validate("d")
    os.remove(SHARDS[1])
    assert not tfrecord.validate("d")
    assert f"{SHARDS[1]}: record 0 at offset 0: missing" in str(tfrecord.inspect("d"))


@pytest.mark.parametrize("call", ["Dataset", "build_index", "validate", "inspect"])
def test_the_records_of_a_dataset_are_not_taken_for_paths(call):
    with pytest.raises(TypeError, match="not a Dataset"):
        CALLS[call](tfrecord.Dataset("d"))


def test_a_misspelt_image_key_is_refused_with_the_name_of_the_file_escaped():
    os.rename(SHARDS[0], "d/a\x1b[2J")
    with pytest.raises(ValueError, match=r"no record of d/a\\x1b\[2J has the key"):
        tfrecord.validate("d/a*", images=["absent"])


def test_splits_are_joined_where_each_is_named():
    files.write("d/toy-test.tfrecord", wire.numbered(2))
    assert (
        len(tfrecord.Dataset(["d/*-train*", "d/*-test*"])) == len(tfrecord.Dataset("d/*-{train,test}*")) == 22
    )
    assert len(tfrecord.Dataset(SHARDS * 2)) == 40


def test_sets_whose_names_only_begin_alike_are_joined():
    files.write("d/toy-train-00000-of-00001", wire.numbered(2))
    assert len(tfrecord.Dataset("d")) == 22


def test_names_that_only_look_like_splits_open():
    os.mkdir("classes")
    for name in ("train", "contest", "latest", "valley", "my_test"):
        files.write(f"classes/{name}.tfrecord", [b""])
    assert len(tfrecord.Dataset("classes")) == 5


@pytest.mark.parametrize("other", ["toy-test", "below/more"])
def test_a_suggested_glob_is_one_word_for_a_shell_and_works(other):
    os.rename("d", folder := "Ann's [1] {a,b} \x1b")
    os.mkdir(f"{folder}/below")
    files.write(f"{folder}/{other}", [b""])
    with pytest.raises(ValueError, match="glob") as refusal:
        tfrecord.Dataset(folder)
    message = str(refusal.value)
    assert message.isprintable()
    words = shlex.shlex(message[message.index("'Ann") :].replace("\\x1b", "\x1b"), posix=True)
    words.whitespace_split, words.whitespace = True, " ;"
    assert len(tfrecord.Dataset(words.get_token())) == (21 if "/" in other else 20)


def test_a_link_beside_its_target_is_not_joined_but_links_alone_are():
    os.symlink(os.path.basename(SHARDS[3]), "d/latest")
    with pytest.raises(ValueError, match="a link to it"):
        tfrecord.Dataset("d")
    os.mkdir("cache")
    for name in "ab":
        os.symlink(f"../{SHARDS[0]}", f"cache/{name}")
    assert len(tfrecord.Dataset("cache")) == 10


def test_no_specs_are_inferred_from_part_of_a_set():
    os.remove(SHARDS[1])
    with pytest.raises(tfrecord.DamageError, match="lacks this shard"):
        tfrecord.infer_features("d")


def test_a_copy_opens_by_the_path_in_its_report_whatever_its_name():
    assert len(tfrecord.Dataset(tfrecord.copy("d", "t{a,b}", shards=2).path)) == 20
    for name in "xy":
        tfrecord.copy("d", name, shards=2)
    assert len(tfrecord.Dataset("{x,y}@2")) == 40


def test_a_selection_is_not_copied_into_the_folder_that_it_came_from():
    with pytest.raises(ValueError, match="each record twice"):
        tfrecord.copy(tfrecord.Dataset("d")[:5], "d/part")
    assert tfrecord.copy(tfrecord.Dataset("d/toy*")[:5], "d/part").records == 5
