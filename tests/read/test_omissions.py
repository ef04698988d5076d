"""Work grows in step with the number of omitted records. Calls are counted, since time would be noisy."""

import numpy as np

import tfrecord
from tests.support import files
from tfrecord import Damage, Dataset, Loader
from tfrecord.read import omissions
from tfrecord.read.omissions import Omissions, Region


def test_each_damaged_id_is_merged_only_a_few_times(monkeypatch):
    merged, concatenate = [], np.concatenate
    monkeypatch.setattr(
        np, "concatenate", lambda parts: merged.append(sum(map(len, parts))) or concatenate(parts)
    )
    monkeypatch.setattr(omissions, "log_event", len)
    known, ids = Omissions(True, 10**9, np.array([1])), np.random.default_rng(0).permutation(4096) * 2
    for each in ids.tolist():
        known.record_damage([Region(Damage("a", "data_crc", each, each + 1, each, ""), np.array([each]))])
    assert sum(merged) < 2 * 2 * 12 * len(ids)
    assert np.flatnonzero(known.among(np.arange(9000))).tolist() == sorted([1, *ids])
    assert [known.damage_to(each) and known.damage_to(each).record for each in (0, 1, 5000)] == [
        0,
        None,
        5000,
    ]


def test_the_search_for_a_stand_in_is_not_repeated(tmp_path, monkeypatch):
    ds = Dataset(
        files.write(tmp_path / "data", [b""] * 20_000), {"real": tfrecord.Mask()}, exclude=range(10_000)
    )
    asked, among = [], Omissions.among
    monkeypatch.setattr(Omissions, "among", lambda self, ids: asked.append(len(ids)) or among(self, ids))
    assert sum(batch["real"].sum() for batch in Loader(ds, 100, threads=1)) == 10_000
    assert sum(asked) < 10 * len(ds)  # a search from the start for each batch takes 50
