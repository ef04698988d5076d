"""Random programs of loops, looks, early exits and resumes, on every shard, against a plain model."""

import json
import random
from itertools import islice

import pytest

from tests.support import numbered
from tests.support.numbered import FEATURES, flat, steps
from tfrecord import Dataset, Loader

RECORDS = 29
ORDERS = {
    "in order": {},
    "shuffled": {"shuffle": True},
    "blocks": {"shuffle": "blocks"},
    "sampler": {"sampler": lambda epoch: [(epoch - 3 * n) % RECORDS for n in range(RECORDS)]},
}


def deal(ids, batch_size, shards, last_batch):
    """Each step as a list of ids for each shard, and the ids that are left after it."""
    size, dealt = batch_size * shards, []
    while len(ids) >= (size if last_batch == "drop" else 1):
        step, ids = ids[:size], ids[size:]
        parts = [step[len(step) * k // shards : len(step) * (k + 1) // shards] for k in range(shards)]
        if 0 < len(ids) < shards and batch_size > 1 and last_batch == "partial":
            tail = deal(ids, 1, shards, "pad")[0][0]
            ids = [own[0] if own else part.pop() for own, part in zip(tail, parts, strict=True)]
        dealt.append((parts, ids))
    return dealt


class Job:
    """A loader for each shard, and what the rules say that they should do next."""

    def __init__(self, paths, rng):
        self.rng, self.order = rng, rng.choice(list(ORDERS))
        self.excluded = set(rng.sample(range(RECORDS), rng.choice((0, 0, 3, 9))))
        self.has_mask, self.last_batch = rng.random() < 0.4, rng.choice(("partial", "partial", "pad", "drop"))
        features = FEATURES if self.has_mask else {"n": FEATURES["n"]}
        self.whole, self.ds = Dataset(paths, FEATURES), Dataset(paths, features, exclude=self.excluded)
        self.choose_sizes()
        self.loaders = self.make(self.ds, self.batch_size, self.last_batch)
        self.start = self.stop = 0, None  # an epoch and the ids left in it: of the next loop, and of a state
        self.has_looked = self.resumes = False

    def choose_sizes(self):
        self.batch_size, self.shards = self.rng.choice((1, 2, 2, 3, 4)), self.rng.choice((1, 1, 2, 3, 7))

    def make(self, ds, batch_size, last_batch):
        options = {"num_shards": self.shards, "last_batch": last_batch, "seed": 5, **ORDERS[self.order]}
        return [Loader(ds, batch_size, shard_id=k, threads=1, **options) for k in range(self.shards)]

    def ids_of(self, epoch):
        """The order itself is not under test. In block order, each shard has its own."""
        ids, references = [None] * RECORDS, self.make(self.whole, 5, "pad")
        own = self.batch_size, self.shards, self.last_batch.replace("drop", "pad")
        dealt = deal(list(range(RECORDS)), *(own if self.order == "blocks" else (5, self.shards, "pad")))
        for k, loader in enumerate(references):
            loader.set_epoch(epoch)
            for place, n in zip(flat(parts[k] for parts, _ in dealt), flat(steps(loader)), strict=True):
                ids[place] = n
        return ids

    def loop(self, limit=None):
        """Returns False if an evaluation was rightly refused."""
        epoch, left = self.start
        dealt = deal(
            self.ids_of(epoch) if left is None else left, self.batch_size, self.shards, self.last_batch
        )
        kept = [(parts, rest, at == len(dealt)) for at, (parts, rest) in enumerate(dealt, 1)]
        if self.shards == 1:
            kept = [step for step in kept if set(step[0][0]) - self.excluded]
        taken = kept[:limit]
        for k, loader in enumerate(self.loaders):
            batches = islice(loader, limit)
            for parts, _, _ in taken:
                if not self.check_next(batches, parts[k]):
                    return False
            assert next(batches, None) is None
            del batches

        has_ended = limit is None or limit > len(kept)
        is_look = limit == 1 and not has_ended
        self.stop = (epoch + 1, None) if has_ended or taken[-1][2] else (epoch, taken[-1][1])
        if not is_look or self.has_looked:
            self.start, self.resumes = (epoch + 1, None), False
        self.has_looked = is_look
        return True

    def check_next(self, batches, ids):
        real = [n for n in ids if n not in self.excluded]
        asks_for_stand_ins = self.has_mask or self.last_batch != "partial"
        if not (real or asks_for_stand_ins) and self.order == "in order":
            with pytest.raises(ValueError, match="Mask"):
                next(batches)
            return False
        batch = next(batches)
        rows = batch["n"].tolist()
        assert not self.excluded & set(rows)
        if self.has_mask:
            assert batch["n"][batch["real"]].tolist() == real
        if asks_for_stand_ins:
            assert len(rows) == (self.batch_size if self.last_batch == "pad" else max(1, len(ids)))
            assert set(rows) == set(real) if real else len(set(rows)) == 1
        else:
            assert rows == real if real else len(rows) == 1
        return True

    def set_epoch(self, epoch):
        for loader in self.loaders:
            loader.set_epoch(epoch)
        if not (self.resumes and epoch == self.start[0]):
            self.start = self.stop = epoch, None
            self.has_looked = self.resumes = False

    def resume(self):
        states = [json.loads(json.dumps(loader.state_dict())) for loader in self.loaders]
        assert states == [states[0]] * self.shards
        if self.order != "blocks":
            self.choose_sizes()
        self.loaders = self.make(self.ds, self.batch_size, self.last_batch)
        for loader in self.loaders:
            loader.load_state_dict(states[0])
        self.start, self.has_looked, self.resumes = self.stop, False, True


@pytest.fixture(scope="module")
def paths(tmp_path_factory):
    return numbered.write(tmp_path_factory.mktemp("rules"), 11, RECORDS - 11)


@pytest.mark.parametrize("seeds", range(0, 80, 20))
def test_any_program(paths, seeds):
    for seed in range(seeds, seeds + 20):
        rng = random.Random(seed)
        job = Job(paths, rng)
        for _ in range(8):
            action = rng.choice(("loop", "look", "look", "leave", "leave", "resume", "resume", "set_epoch"))
            if action == "resume":
                job.resume()
            elif action == "set_epoch":
                job.set_epoch(rng.randrange(3))
            elif not job.loop({"loop": None, "look": 1, "leave": rng.randint(2, 5)}[action]):
                break


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize(("batch_size", "shards"), [(2, 7), (4, 7), (7, 2), (3, 3)])
def test_a_state_from_between_two_evened_steps_gives_each_record_once(paths, order, batch_size, shards):
    def make(batch_size, shards):
        options = {"num_shards": shards, "seed": 5, **ORDERS[order]}
        return [Loader(Dataset(paths, FEATURES), batch_size, shard_id=k, **options) for k in range(shards)]

    stopped = make(batch_size, shards)
    before = flat(flat(steps(loader, len(loader) - 1)) for loader in stopped)
    assert len(stopped[0].state_dict()["rest"]) == shards
    for sizes in [(1, shards), (1, 1), (2, 3), (5, 8)]:
        resumed = make(*sizes)
        after = flat(flat(each.load_state_dict(stopped[0].state_dict()) or steps(each)) for each in resumed)
        assert sorted(before + after) == list(range(RECORDS))
