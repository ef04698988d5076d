"""Forks, exits and Ctrl-C at random moments, with other threads at work. test_moments.py runs this.

usage: moments.py FOLDER EVENT COUNT
"""

import faulthandler
import gc
import logging
import os
import pickle
import random
import signal
import sys
import threading
import time
from pathlib import Path

import tfrecord
from tfrecord import Dataset, Loader

FEATURES = {"n": tfrecord.Fixed("int64"), "x": tfrecord.Bytes()}
RECORDS = 60


def jobs(folder):
    """Each uses a public object and checks what it gives. The objects are shared by all threads."""
    paths = [str(folder / name) for name in ("plain", "gzip")]
    ds, index = Dataset(paths, FEATURES, on_damage="skip"), tfrecord.build_index(paths, on_damage="skip")
    blend = tfrecord.mix(ds.split([0.5, 0.5]), [0.7, 0.3])

    def epoch(data, **options):
        assert (
            sum(len(batch["n"]) for batch in Loader(data, 8, threads=3, last_batch="pad", **options))
            == 2 * RECORDS
        )

    def read():
        batch = pickle.loads(pickle.dumps(ds.read(range(10, 2 * RECORDS, 3))))
        assert batch["x"].values[batch["x"].offsets[:-1]].tolist() == batch["n"].tolist()

    def opening():
        assert len(list(Dataset(paths, FEATURES, on_damage="skip"))) == 2 * RECORDS - 1

    def checking():
        assert [tfrecord.validate(path).records for path in paths] == [RECORDS - 1, RECORDS]

    def indexing():
        try:
            index.save(folder / f"{os.getpid()}.tfidx")
        except (OSError, ValueError):  # the exit removes an unfinished file, and its writer is told
            if threading.main_thread().is_alive():
                raise
        assert len(tfrecord.build_index(paths[1]).offsets) + len(index.sizes) == 3 * RECORDS

    def inferring():
        assert tfrecord.infer_features(paths) == FEATURES

    loops = [lambda: epoch(ds), lambda: epoch(ds, shuffle=True), lambda: epoch(blend, shuffle="blocks")]
    return [*loops, read, opening, checking, indexing, inferring]


def keep_busy(work, seed):
    def run(rng):
        while True:
            rng.choice(work)()

    for number in range(2):
        threading.Thread(target=run, args=[random.Random(seed + number)], daemon=True).start()


def wait_for(child):
    status = os.waitpid(child, 0)[1]
    assert status == 0, f"a child ended with status {status:#x}"


def fork(work, rng, count):
    keep_busy(work, 0)
    for _ in range(count):
        time.sleep(rng.uniform(0, 0.005))
        chosen = rng.sample(work, 2)
        if (child := os.fork()) == 0:
            signal.alarm(60)
            try:
                for job in chosen:
                    job()
                os._exit(0)
            except BaseException:
                sys.excepthook(*sys.exc_info())
                os._exit(1)
        wait_for(child)


def leave(work, _, count):
    """Each child has its imports done already, and goes through the interpreter's whole exit."""
    for seed in range(count):
        if (child := os.fork()) == 0:
            signal.alarm(60)
            keep_busy([work[seed % len(work)]], seed)
            time.sleep(random.Random(seed).uniform(0.001, 0.03))
            sys.exit()
        wait_for(child)


def interrupt(work, rng, count):
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    interrupted = 0
    for _ in range(count):
        job, began = rng.choice(work), time.monotonic()
        try:
            try:
                signal.setitimer(signal.ITIMER_REAL, rng.uniform(1e-5, 4e-3))
                job()
            finally:
                signal.setitimer(signal.ITIMER_REAL, 0)
        except KeyboardInterrupt:
            interrupted += 1
        assert time.monotonic() - began < 9, "a thread was waited for until the timeout"
    for job in work:
        job()
    assert interrupted > count / 4
    deadline = time.monotonic() + 30
    while threading.active_count() > 1:
        assert time.monotonic() < deadline, threading.enumerate()
        gc.collect()
        time.sleep(0.01)


if __name__ == "__main__":
    logging.disable()
    faulthandler.enable()
    folder, event, count = Path(sys.argv[1]), sys.argv[2], int(sys.argv[3])
    for name, compression in (("plain", None), ("gzip", "gzip")):
        with tfrecord.Writer(folder / name, compression) as writer:
            for n in range(RECORDS):
                writer.write({"n": n, "x": bytes([n]) * 70_000})
    with open(folder / "plain", "r+b") as file:
        file.seek(100)
        file.write(b"damage")
    work = jobs(folder)
    for job in work:  # a fork in the middle of another thread's import would be Python's own hazard
        job()
    globals()[event](work, random.Random(0), count)
