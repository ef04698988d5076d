"""What the second release stored still opens, and its states resume in their own order."""

import json
import pickle
import shutil
from pathlib import Path

import pytest

import tfrecord
from tests.releases.f551da9_programs import FEATURES, NUMBERS, TFDS, datasets, loader, plain
from tests.support.commands import python
from tests.support.files import spans

STORED = Path(__file__).with_name("f551da9")
RECORDS = json.loads((STORED / "records.json").read_text())
LOOPS = list(map(json.loads, (STORED / "loops.jsonl").read_text().splitlines()))


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(STORED, tmp_path / "stored"))


def load(name, pickled_again=False):
    value = pickle.loads(Path(f"{name}.pickle").read_bytes())
    return pickle.loads(pickle.dumps(value)) if pickled_again else value


def numbers(ds):
    return [int(row["n"]) for row in ds]


def test_each_pickle_loads_in_a_process_that_has_imported_nothing():
    code = "import pickle, sys; print(type(pickle.load(open(sys.argv[1], 'rb'))).__name__)"
    expected = {"dataset": "Dataset", "index": "Index", "tfds-specs": "dict", "tfds-info": "Info"}
    assert {name: python(code, f"{name}.pickle").strip() for name in expected} == expected


def test_specs():
    assert load("specs").items() >= FEATURES.items()
    stored = load("tfds-specs")
    current = {name: tfrecord.tfds.info(TFDS / name).features for name in stored}
    current["custom"]["brain_float"] = tfrecord.BytesList()  # as that release read a bfloat16
    assert stored == current
    assert load("tfds-info") == tfrecord.tfds.info(TFDS / "shapes")


def check_batch(batch):
    assert batch["n"].tolist() == batch["id"].tolist() == [31, 2]
    assert (batch["tokens"].tolist(), batch["length"].tolist()) == ([[0], [0, 1]], [1, 2])
    assert (batch["text"], batch["words"]) == (["№31", "№2"], [["a"], ["a", "b"]])
    assert batch["raw"].tolist() == [[31, -31], [2, -2]]
    assert batch["tensor"].tolist() == [[[31, 0.5]], [[2, 0.5]]]
    assert batch["bands"].tolist() == [[[31, 1], [2, 3]], [[2, 1], [2, 3]]]
    assert batch["steps"].tolist() == [[[31, 31]], [[2, 2], [2, 2]]]
    assert batch["real"].all()


def test_a_batch():
    check_batch(load("batch"))


@pytest.mark.parametrize("pickled_again", [False, True])
def test_a_dataset(pickled_again):
    ds = load("dataset", pickled_again)
    check_batch(ds.read([31, 2]))
    assert ds.read([31])["hash"].tolist() == load("batch")["hash"][:1].tolist()
    assert ds.locate(31) == load("location")


@pytest.mark.parametrize("pickled_again", [False, True])
def test_selections_splits_and_mixes_keep_their_records(pickled_again):
    assert {name: numbers(ds) for name, ds in load("datasets", pickled_again).items()} == RECORDS


def test_a_dataset_that_leaves_records_out():
    assert numbers(load("omitting")) == [0, 2, *range(4, 30)]


def test_datasets_with_named_indexes():
    assert list(map(numbers, load("indexed-datasets"))) == [RECORDS["files"], RECORDS["plain"]]


@pytest.mark.parametrize("name", RECORDS)
@pytest.mark.parametrize("made", [lambda: load("datasets"), datasets], ids=["pickled", "made anew"])
def test_a_state_resumes_in_its_own_order(name, made):
    ds = made()[name]
    for case in (each for each in LOOPS if each["data"] == name):
        resumed = loader(ds, case["loader"])
        resumed.load_state_dict(case["state"])
        epoch, following = case["epochs"]
        assert [plain(resumed), plain(resumed)] == [epoch[1:], following], case["loader"]


@pytest.mark.parametrize("name", RECORDS)
def test_a_seed_gives_the_order_that_it_gave(name):
    ds = datasets()[name]
    for case in (each for each in LOOPS if each["data"] == name):
        fresh = loader(ds, case["loader"])
        fresh.set_epoch(1)
        assert plain(fresh) == case["epochs"][0], case["loader"]


def test_a_torch_loader_goes_on_where_it_was():
    pytest.importorskip("torch")
    fresh = tfrecord.torch.Loader(datasets()["files"], 4, shuffle=True, seed=5)
    fresh.set_epoch(2)
    stored = load("torch-loader")
    assert stored.state_dict()["epoch"] == 2
    stored.load_state_dict(stored.state_dict())
    assert plain(stored) == plain(fresh)[1:]


def test_a_report_and_errors():
    report, (damage_error, feature_error) = load("report"), load("errors")
    assert (type(report), report.ok, report.records) == (tfrecord.Report, False, 29)
    assert spans(report.damage) == spans([damage_error.damage]) == spans(tfrecord.validate("damaged").damage)
    assert (type(feature_error), feature_error.record, feature_error.key) == (tfrecord.FeatureError, 1, "x")


def test_seek_points_spare_inflating_the_file(inflated):
    assert tfrecord.Dataset("long", NUMBERS, index="long.tfidx")[19]["n"] == 19
    assert 0 < sum(inflated) < 5 << 19


@pytest.mark.parametrize("pickled_again", [False, True])
def test_indexes(pickled_again):
    built = load("index", pickled_again)
    fresh = tfrecord.build_index(["long", "damaged"], verify=True, on_damage="skip")
    assert (built.offsets.tolist(), built.sizes.tolist()) == (fresh.offsets.tolist(), fresh.sizes.tolist())
    assert spans(built.damage) == spans(fresh.damage)

    long, of_set, text = load("loaded-indexes", pickled_again)
    long.save("long-again.tfidx"), of_set.save("set-again.tfidx"), text.save("again.idx", format="dali")
    assert numbers(tfrecord.Dataset("long", NUMBERS, index="long-again.tfidx")) == list(range(20))
    files = tfrecord.Dataset(["plain", "gzip", "part@3"], NUMBERS, index="set-again.tfidx")
    assert numbers(files) == RECORDS["files"]
    assert Path("again.idx").read_bytes() == Path("plain-text.idx").read_bytes()
