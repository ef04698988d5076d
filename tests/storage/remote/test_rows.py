import pytest

from tests.read.rows import models
from tests.read.rows.models import plain, rows_in
from tfrecord import Dataset, Loader


@pytest.mark.parametrize("suffix", ["", ".gz"])
def test_windows_of_remote_episodes(tmp_path, put, options, suffix):
    local = models.open_episodes(tmp_path, models.make_episodes([30, 2, 40], 900), 2, suffix)
    urls = [put(path.name, path.read_bytes()) for path in sorted(tmp_path.iterdir())]
    remote = Dataset(urls, models.STEPS, storage_options=options).windows(4)
    assert plain(remote[40]) == plain(local.windows(4)[40])
    order = {"shuffle": "blocks", "seed": 2}
    assert rows_in(Loader(remote, 8, **order)) == rows_in(Loader(local.windows(4), 8, **order))
