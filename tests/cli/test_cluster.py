"""A real Dask scheduler and two worker processes, on loopback."""

import gzip
import json
import os
import signal
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

import pytest

import tfrecord
from tests.support import files, wire
from tests.support.commands import COMMAND, spawned
from tfrecord.write import shuffle

distributed = pytest.importorskip("distributed")

PAYLOADS = [b"%d " % number * (1500 if number == 120 else number % 9 * 9 + 1) for number in range(200)]


class Cluster:
    def __init__(self, folder):
        self._folder = folder  # not the data's, so relative paths must travel well
        self.workers, self._scheduler = [], self._start("scheduler", "--port", "0")
        self.client = distributed.Client(scheduler_file=folder / "address", timeout=120, set_as_default=False)
        self.address = self.client.scheduler.address

    def replace_lost_workers(self):
        self.workers = [worker for worker in self.workers if worker.poll() is None]
        while len(self.client.nthreads()) > len(self.workers):
            time.sleep(0.05)
        while len(self.workers) < 2:
            flags = ["--no-nanny", "--nthreads", "1", "--local-directory", self._folder]
            self.workers.append(self._start("worker", *flags))
        self.client.wait_for_workers(2, timeout=120)

    def tell_workers(self, code):
        self.client.run(exec, code, {})

    def close(self):
        self.client.close()
        for process in (self._scheduler, *self.workers):
            process.kill()
            process.wait()

    def _start(self, *arguments):
        command = [sys.executable, "-m", "dask", *arguments, "--scheduler-file", self._folder / "address"]
        command += ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
        patience = {"DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT": "5s"}  # with a worker that has been killed
        return subprocess.Popen(
            command, cwd=self._folder, env=os.environ | patience, stderr=subprocess.DEVNULL
        )


@pytest.fixture(scope="module")
def running_cluster(tmp_path_factory):
    with closing(Cluster(tmp_path_factory.mktemp("cluster"))) as cluster:
        yield cluster


@pytest.fixture
def cluster(running_cluster):
    running_cluster.replace_lost_workers()
    return running_cluster


@pytest.fixture
def sources(cluster, cli, monkeypatch):
    """With so little memory, on every machine, that a shuffle needs two levels of buckets."""
    monkeypatch.setattr(shuffle, "MAX_IN_MEMORY", 6000)
    monkeypatch.setattr(shuffle, "BUCKETS", 4)
    cluster.tell_workers(
        "from tfrecord.scan import forward; from tfrecord.write import shuffle, spread\n"
        "shuffle.MAX_IN_MEMORY, shuffle.BUCKETS, spread.SPILL_SIZE, spread.BLOCK_SIZE = 6000, 4, 4000, 3000\n"
        "forward.FIRST_READ_SIZE = forward.READ_SIZE = forward.MAX_COPIED_WHOLE = shuffle.READ_SIZE = 1500"
    )
    os.mkdir("set")
    files.write("set/a", PAYLOADS[:100], gzip.compress)
    files.write("set/b", [])
    files.write("set/c", PAYLOADS[100:])


def contents(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir()}


@pytest.mark.parametrize(
    "flags",
    [
        "",
        "--shards 7 --compression gzip",
        "--shard-bytes 4K",
        "--shuffle --shards 5",
        "--shuffle --seed 3 --shard-bytes 5kB --compression zlib",
    ],
)
def test_a_copy_is_that_of_one_machine(cluster, sources, cli, flags):
    files.flip("set/c", 14)
    Path("ids").write_text("3\n150\n")
    arguments = ["copy", "set", "--exclude", "ids", "--skip-damaged", *flags.split(), "-o", "out/train"]
    here = cli(*arguments)
    os.rename("out", "here")
    assert cli(*arguments, "--scheduler", cluster.address) == here
    assert contents("out") == contents("here")
    assert "wrote 197 records" in here.out


@pytest.mark.filterwarnings("ignore:.*empty")
@pytest.mark.parametrize("shuffled", [False, True])
@pytest.mark.parametrize("ids", [range(199, -1, -1), [150, 3, 3, 99], []], ids=["all", "few", "none"])
def test_a_selection_is_copied_as_on_one_machine(cluster, sources, ids, shuffled):
    files.flip("set/c", 14)
    ds = tfrecord.Dataset("set", on_damage="skip").select(ids)
    report = tfrecord.copy(ds, "out/train", shards=6, shuffle=shuffled, scheduler=cluster.address)
    tfrecord.copy(ds, "here/train", shards=6, shuffle=shuffled)
    assert contents("out") == contents("here")
    arranged = sorted if shuffled else list
    assert arranged(tfrecord.Dataset(report.path)) == arranged(PAYLOADS[n] for n in ids if n != 100)


def wait_until_idle(cluster):
    while any(cluster.client.run(lambda dask_worker: dask_worker.state.executing_count).values()):
        time.sleep(0.05)


def sabotage(cluster, spill, deed):
    """The first worker that has written such a file does the deed, in place of giving the file its name."""
    cluster.tell_workers(f"""if True:
        import os
        from tfrecord.storage.output import LocalOutput

        def seal(output, seal=LocalOutput.seal):
            seal(output)
            if os.path.basename(output.paths[0]).startswith({spill!r}):
                try:
                    os.mkdir({os.path.abspath("done")!r})
                except OSError:
                    return
                draft = output._drafts[0].path
                {deed}

        LocalOutput.seal = seal
    """)


@pytest.mark.parametrize("spill", ["dealt-0-1", "arranged-2", "1"])
def test_a_worker_that_is_killed_loses_nothing(cluster, sources, spill):
    sabotage(cluster, spill, "os.kill(os.getpid(), 9)")
    tfrecord.copy("set", "out/train", shards=3, shuffle=True, scheduler=cluster.address)
    tfrecord.copy("set", "here/train", shards=3, shuffle=True)
    assert contents("out") == contents("here")
    assert {worker.poll() for worker in cluster.workers} == {None, -9}


@pytest.mark.parametrize(
    ("spill", "deed", "said"),
    [
        ("dealt", "os.pwrite(os.open(draft, os.O_WRONLY), b'!', 12)", "came back damaged"),
        ("arranged", "os.truncate(draft, 0)", "came back damaged"),
        ("2", "raise OSError(28, 'No space left')", "No space left"),
        ("1", "open(os.path.dirname(draft) + '/../train-00001-of-00003', 'x').close()", "never overwritten"),
    ],
)
def test_a_failed_copy_leaves_nothing(cluster, sources, spill, deed, said):
    sabotage(cluster, spill, deed)
    with pytest.raises(OSError, match=said):
        tfrecord.copy("set", "out/train", shards=3, shuffle=True, scheduler=cluster.address)
    wait_until_idle(cluster)
    assert contents("out") == ({"train-00001-of-00003": b""} if "overwritten" in said else {})


def test_a_copy_that_is_ended_leaves_nothing_although_its_tasks_go_on(cluster, sources):
    with subprocess.Popen(
        [*COMMAND, "copy", "set", "-o", "out/train", "--scheduler", cluster.address]
    ) as run:
        run.send_signal(signal.SIGSTOP)
        wait = "[__import__('time').sleep(0.05) for _ in iter(lambda: os.path.exists(draft), False)]"
        sabotage(cluster, "arranged", f"os.kill({run.pid}, 15); {wait}")
        run.send_signal(signal.SIGCONT)
    wait_until_idle(cluster)
    assert (run.returncode, os.listdir("out")) == (128 + signal.SIGTERM, [])


def test_workers_must_see_the_output(cluster, sources):
    pytest.importorskip("fsspec")
    with pytest.raises(FileNotFoundError, match="storage that all the machines share"):
        tfrecord.copy("set", "memory://private/train", scheduler=cluster.address)


def test_a_copy_within_s3(cluster, sources):
    fsspec, _, _ = map(pytest.importorskip, ("fsspec", "s3fs", "moto"))
    from tests.storage.remote.server import KEY, S3Server, status

    with closing(S3Server()) as server:
        options = {"key": KEY, "secret": "dummy", "endpoint_url": server.endpoint}
        s3 = fsspec.filesystem("s3", use_listings_cache=False, **options)
        s3.mkdir("copies")
        s3.pipe({f"copies/set/{name}": data for name, data in contents("set").items()})
        how = {"shard_bytes": 9000, "shuffle": True, "storage_options": options}
        tfrecord.copy("set", "here/train", **how)
        tfrecord.copy("s3://copies/set", "s3://copies/out/train", scheduler=cluster.address, **how)
        stored = {key.removeprefix("copies/out/"): s3.cat(key) for key in s3.find("copies/out")}
        assert stored == contents("here")

        def refuse_a_shard(request, answer):
            is_refused = request.method == "PUT" and "train-00001" in request.path
            return status(403, "AccessDenied")(answer) if is_refused else answer()

        server.rewrite = refuse_a_shard
        with pytest.raises(PermissionError, match="train-00001"):
            tfrecord.copy(
                "set/a",
                "s3://copies/failed/train",
                shards=3,
                scheduler=cluster.address,
                storage_options=options,
            )
        assert s3.find("copies/failed") == []


def test_lengths_are_stored_from_a_cluster(cluster, cli, cache):
    os.mkdir("texts")
    for number in range(3):
        files.write(f"texts/{number}", [wire.example(tokens=wire.integers(*range(n))) for n in (5, 6000)])
    assert cli("index", "texts", "-o", "all.tfidx", "--lengths", "--scheduler", cluster.address).status == 0
    rows = tfrecord.Dataset("texts", {"tokens": tfrecord.VarLen("int32")}, index="all.tfidx").pack(5)
    assert rows.column("tokens").ravel().tolist() == [*range(5), *range(6000)] * 3
    assert not list(cache.glob("*.tflen"))


def has_open(process, name):
    return any(os.path.realpath(fd).endswith(name) for fd in Path(f"/proc/{process.pid}/fd").iterdir())


def test_a_cluster_gives_what_one_machine_gives_even_when_a_worker_dies(cluster, cli):
    address, workers = cluster.address, cluster.workers
    os.mkdir("set")
    for shard in range(40):
        files.write(f"set/{shard:02}", wire.numbered(20, 20 * shard))
    files.flip("set/07", 15)
    files.write("images", [wire.example(image=wire.strings(image)) for image in (b"P5 1 1 255 x", b"")])

    decoding = ["validate", "--json", "--images", "image", "images", "images"]
    for arguments in (
        ["validate", "set", "absent"],
        decoding,
        ["index", "--json", "--force", "--skip-damaged", "set", "-o", "all"],
    ):
        assert spawned(*arguments, "--scheduler", address) == cli(*arguments)
    assert [line["damage"][0]["id"] for line in cli(*decoding).lines] == [1, 3]
    assert spawned("index", "set", "--scheduler", address).status == 0
    assert len(list(Path("set").glob("*.tfidx"))) == 40
    assert len(tfrecord.Dataset("set")) == 800

    # Whichever worker opens the pipe waits there, in mid-run, until it is killed.
    os.mkfifo("slow")
    held_open = os.open("slow", os.O_RDWR)
    arguments = ["validate", "--json", "set/0*", os.path.abspath("slow"), "set/[123]*"]
    with subprocess.Popen([*COMMAND, *arguments, "--scheduler", address], stdout=subprocess.PIPE) as run:
        out = b"".join(run.stdout.readline() for _ in range(10))  # or Dask may try 30 s to fetch them from it
        while not (victims := [worker for worker in workers if has_open(worker, "/slow")]):
            assert run.poll() is None
            time.sleep(0.05)
        os.replace(files.write("real", [b"found by the other worker"]), "slow")
        victims[0].kill()
        out = (out + run.stdout.read()).decode()
    os.close(held_open)
    assert (run.returncode, out) == cli(*arguments)[:2]
    assert [json.loads(line)["records"] for line in out.splitlines()].count(20) == 39

    for worker in workers:
        worker.kill()
        worker.wait()
    with subprocess.Popen(
        [*COMMAND, "validate", "set", "--scheduler", address], stderr=subprocess.PIPE
    ) as run:
        said, is_waiting = run.stderr.readline().decode(), run.poll() is None
        run.kill()
    assert (said.startswith(f"warning: {address} has no workers"), is_waiting) == (True, True)
