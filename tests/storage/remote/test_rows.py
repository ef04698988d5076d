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


def test_shuffled_windows_fetch_about_the_bytes_that_they_use(tmp_path, put, options, server):
    local = models.open_episodes(tmp_path, models.make_episodes([200] * 2, 8000), 1)
    url, sizes = put("episodes", (tmp_path / "0.tfrecord").read_bytes()), {"frames": 2, "action": 16}
    clips = Dataset(url, models.STEPS, storage_options=options).windows(sizes, stride=20)
    clips[0]  # the file is checked against its index at its first read
    server.seen.clear()
    order = {"shuffle": True, "seed": 2}
    rows = rows_in(Loader(clips, 4, **order))
    assert rows == rows_in(Loader(local.windows(sizes, stride=20), 4, **order))
    used = sum(16 * 12 + sum(map(len, row["frames"])) for row in rows)
    assert used < sum(end - start for start, end in server.ranges()) < 1.3 * used
