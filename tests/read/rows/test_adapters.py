"""Rows through PyTorch, DALI and a GPU."""

import pytest

import tfrecord
from tests.read.rows import models
from tests.read.rows.models import rows_in
from tfrecord import Loader


@pytest.fixture(params=["pack", "windows"])
def rows(request, tmp_path):
    if request.param == "pack":
        return models.open_documents(tmp_path, models.make_documents([9, 3000, 40]), 2, ".gz").pack(200)
    episodes = models.make_episodes([5, 20], 900)
    return models.open_episodes(tmp_path, episodes).windows({"action": 4, "frames": 2}, pad="edge")


@pytest.mark.filterwarnings("ignore:This process .* is multi-threaded", "ignore:This DataLoader will create")
def test_pytorch(rows):
    torch = pytest.importorskip("torch")
    expected = rows_in(Loader(rows, 4))
    assert rows_in(tfrecord.torch.Loader(rows, 4)) == expected
    batches = torch.utils.data.DataLoader(rows, 4, num_workers=1, collate_fn=models.plain)
    assert [row for batch in batches for row in batch] == expected


def test_dali(rows):
    dali = pytest.importorskip("nvidia.dali")

    @dali.pipeline_def(batch_size=4, num_threads=1, device_id=None)
    def pipeline():
        outputs = tfrecord.dali.external_source(Loader(rows, 4))
        return (*outputs["frames"], outputs["action"]) if "frames" in outputs else tuple(outputs.values())

    samples = zip(*([each.at(n).tolist() for n in range(4)] for each in pipeline().run()), strict=True)
    for sample, row in zip(samples, rows_in([rows.read(range(4))]), strict=True):
        assert list(sample) == ([*row["frames"], row["action"]] if "frames" in row else list(row.values()))


def test_gpu(rows, gpu):
    import cupy

    batches = list(Loader(rows, 4, shuffle=True, seed=1, device="cuda"))
    assert all(isinstance(each, cupy.ndarray) for name, each in batches[0].items() if name != "frames")
    assert rows_in(batches) == rows_in(Loader(rows, 4, shuffle=True, seed=1))
