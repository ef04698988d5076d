"""Which files are a data set, and what each should hold. Every entry point gets its files here.

A set must be whole, and no more than was meant. A path that names its files says what is meant, while a
folder or a glob only finds them, so most of the rules are about those two.
"""

from __future__ import annotations

import fnmatch
import re
import shlex
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import islice
from os.path import islink, realpath, splitext
from typing import NamedTuple

from tfrecord.base.messages import printable, some_of
from tfrecord.base.urls import address_of, folder_of, with_address
from tfrecord.errors import Damage, DamageError
from tfrecord.shards.paths import Listing, as_list, escape, is_absent, list_path, look_up_each, matches
from tfrecord.shards.side_files import OWN_SUFFIXES, name_of
from tfrecord.storage import Paths, Storage, is_url

MAX_MISSING = 100_000  # that are named, of one set of shards
MAX_ABSENT_TRIED = 1_000_000  # against a glob, since one file's name can claim ten million shards
MIN_FULL_SHARD = 50  # records; no way of dealing leaves a shard empty beside one that has so many

_SHARD = re.compile(
    r"(?P<name>.*)-(?P<number>\d+)-of-(?P<count>\d{1,7})(?!\d)(?P<tag>[^/.]*)(?P<extension>[^/]*)", re.DOTALL
)
_SPLIT = re.compile(
    r"(?<![a-z])(?:(?P<train>train(ing)?)|(?P<test>test(ing)?)|(?P<other>val(id(ation)?)?|dev|eval))(?![a-z])",
    re.IGNORECASE,
)

SetName = tuple[str, ...]  # what the shards of one set have in common


class Entry(NamedTuple):
    """A file of the set, a shard that the set lacks, or a path that could not be looked up."""

    path: str
    is_missing: bool = False
    error: Exception | None = None


class Loss(NamedTuple):
    damage: Damage
    records: int  # for a missing shard whose length is not declared, the mean of the others


@dataclass
class Manifest:
    storage: Storage
    entries: list[Entry] = field(default_factory=list)
    declared: dict[str, int] = field(default_factory=dict)  # the records that some files should hold
    excess: list[str] = field(default_factory=list)  # the reasons why these files are not one data set
    absent_splits: list[str] = field(default_factory=list)  # shards of the splits that nobody has fetched
    listings: list[Listing] = field(default_factory=list)
    _empty: dict[SetName, list[str]] = field(
        default_factory=dict
    )  # shards that `check_length` has yet to judge
    _fullest: dict[SetName, int] = field(default_factory=dict)  # the most records that it has seen in a shard

    @classmethod
    def find(cls, paths: Paths | Manifest, storage: Storage, *, keep_errors: bool = False) -> Manifest:
        """With `keep_errors`, a path that cannot be looked up is an entry, and the others still count."""
        if isinstance(paths, Manifest):
            return paths
        if not (given := as_list(paths)):
            raise ValueError("no paths were given")

        def look_up(path: str) -> list[Listing] | Exception:
            try:
                return list_path(path, storage)
            except (OSError, ValueError) as error:
                return error

        manifest = cls(storage)
        for path, found in zip(given, look_up_each(look_up, given), strict=True):
            try:
                if isinstance(found, Exception):
                    raise found
                for listing in found:
                    manifest._add(listing)
            except (OSError, ValueError) as error:
                if not keep_errors:
                    raise
                manifest.entries.append(Entry(path, error=error))
        manifest._check_named_files()
        manifest._check_overlap()
        return manifest

    @classmethod
    def of_split(cls, declared: Mapping[str, int], storage: Storage) -> Manifest:
        """The files of a TensorFlow Datasets split, with the records that each should hold."""
        listing = Listing("", list(declared), is_counted=True)
        return cls(storage, list(map(Entry, declared)), dict(declared), listings=[listing])

    @cached_property
    def files(self) -> list[str]:
        return [each.path for each in self.entries if not (each.is_missing or each.error)]

    @property
    def left_out(self) -> list[str]:
        """What the folders and globs hold that is neither data nor an index of ours."""
        return [path for each in self.listings for path in each.left_out if not path.endswith(OWN_SUFFIXES)]

    def require_one_set(self) -> None:
        """For whatever joins the files. The commands that report on each file take all splits."""
        if self.excess:
            raise ValueError(printable(self.excess[0]))

    def require_all_shards(self) -> None:
        if missing := self._missing():
            raise DamageError(describe_missing(missing[0], len(missing) - 1))

    def expect_indexed(self, names: Sequence[str]) -> None:
        """Takes a set index's names, which are the ends of paths. One that a folder has lost is missing."""
        if not self._found:
            return
        sample = self._found[0].files[0]
        whole = self.storage.absolute(sample)
        if (
            own := max((name for name in names if whole.endswith(f"/{name}")), key=len, default=None)
        ) is None:
            return
        spelled = address_of(sample) if f"/{sample}".endswith(f"/{own}") else whole
        root, known = spelled.removesuffix(own), {self.storage.absolute(each.path) for each in self.entries}
        for path in (with_address(sample, root + name) for name in names):
            if (
                self.storage.absolute(path) not in known
                and self.would_find(path)
                and is_absent(path, self.storage)
            ):
                self.entries.append(Entry(path, is_missing=True))

    def expect_all_splits(self) -> None:
        self.entries += [Entry(path, is_missing=True) for path in self.absent_splits]

    def would_find(self, path: str) -> str | None:
        """The folder or glob that would take a file of this name, if there were one."""
        absolute = self.storage.absolute
        found = (each for each in self._found if matches(absolute(each.pattern or ""), absolute(path)))
        return next((each.path for each in found), None)

    def is_lost(self, path: str, error: Exception) -> bool:
        """Whether an error means that a shard is missing which its path counts on, as `name@N` does."""
        return isinstance(error, OSError) and path in self._counted and is_absent(path, self.storage)

    def check_length(self, path: str, records: int) -> Damage | None:
        """A shard that was cut between records looks sound, except beside its declared length."""
        if path not in self.declared:
            return self._check_for_empty_shard(path, records)
        if self.declared[path] == records:
            return None
        message = (
            f"it holds {records} records, and dataset_info.json says {self.declared[path]}. Fetch it again"
        )
        return Damage(path, "missing", 0, 0, records, message)

    def check(self, lengths: Sequence[int | None]) -> list[Loss]:
        """All that the set lacks. `lengths` has the records in each of `files`, or None for a damaged one."""
        known = {path: each for path, each in zip(self.files, lengths, strict=True) if each is not None}
        mean = -(-sum(known.values()) // max(1, len(known)))
        losses = [
            Loss(describe_missing(path), self.declared.get(path, max(1, mean))) for path in self._missing()
        ]
        for path, records in sorted(known.items(), key=lambda each: not each[1]):  # the empty ones last
            if damage := self.check_length(path, records):
                losses.append(Loss(damage, abs(self.declared.get(path, mean) - records)))
        return losses

    @cached_property
    def _counted(self) -> set[str]:
        return {path for listing in self.listings if listing.is_counted for path in listing.files}

    @cached_property
    def _found(self) -> list[Listing]:
        return [listing for listing in self.listings if listing.pattern is not None]

    def _missing(self) -> list[str]:
        return [each.path for each in self.entries if each.is_missing]

    def _check_for_empty_shard(self, path: str, records: int) -> Damage | None:
        """A failed download leaves one. If it comes before the full ones, it is found along with those."""
        if not records and address_of(path).endswith(".gz"):
            with self.storage.open(path) as file:
                if not file.size:
                    message = "it has no bytes, and even a gzip file without records has some. Fetch it again"
                    return Damage(path, "missing", 0, 0, 0, message)
        if "-of-" not in path or not (shard := _SHARD.fullmatch(address_of(path))):
            return None
        name = _name_set(shard)
        self._fullest[name] = fullest = max(records, self._fullest.get(name, 0))
        if not records:
            self._empty.setdefault(name, []).append(path)
        if fullest < MIN_FULL_SHARD or not self._empty.get(name):
            return None
        message = (
            f"it is empty, and another shard of its set holds {fullest:,} records. Fetch it again; or, if it "
            "was written so, give a list of the other shards"
        )
        return Damage(self._empty[name].pop(), "missing", 0, 0, 0, message)

    def _add(self, listing: Listing) -> None:
        missing: set[str] = set()
        if (pattern := listing.pattern) is not None:
            sets = _shard_sets(listing.files)
            for shards in sets:
                missing.update(shards.find_gaps(pattern.rpartition("/")[2]))
            declared_gaps, joined = self._read_declarations(listing)
            missing.update(declared_gaps)
            reason = joined or _joins_splits(listing) or _joins_versions(sets) or _joins_a_copy(listing, sets)
            self.excess += [reason] if reason else []
        self.listings.append(listing)
        paths = sorted([*listing.files, *missing]) if missing else listing.files
        self.entries += [Entry(path, path in missing) for path in paths]

    def _check_named_files(self) -> None:
        """A list is a choice, unless it has all that is left of a set, as a shell's glob gives it."""
        named = [each for each in self.listings if each.pattern is None]
        files = [path for each in named for path in each.files]
        try:
            self._read_declarations(Listing("", files))
        except ValueError:
            if any(each.is_counted for each in named):
                raise
        sets = _shard_sets(path for each in named if not each.is_counted for path in each.files)
        self.excess += filter(None, [_joins_versions(sets)])
        is_gone = partial(is_absent, storage=self.storage)
        for shards in (each for each in sets if len(each.numbers) > 1):
            gaps = list(shards.find_gaps("*"))
            if gaps and not shards.has_hashes and is_gone(gaps[0]) and all(look_up_each(is_gone, gaps[1:])):
                self.entries += [Entry(path, is_missing=True) for path in gaps]

    def _check_overlap(self) -> None:
        """A file that is named twice is wanted twice. One that is found again is not, as a rule."""
        if len(self.listings) == 1 or not self._found:
            return
        takers: dict[str, Listing] = {}
        for listing in self.listings:
            for path in listing.files:
                other = takers.setdefault(self.storage.absolute(path), listing)
                if other is not listing and (listing.pattern or other.pattern):
                    self.excess.append(
                        f"both {other.path} and {listing.path} take {path}, so its records would come twice. "
                        "Give paths that do not overlap; to repeat records on purpose, use tfrecord.mix"
                    )
                    return

    def _read_declarations(self, listing: Listing) -> tuple[list[str], str | None]:
        """Notes the lengths that TFDS folders declare. Gives the shards that they lack, and any excess."""
        hints = [path for path in listing.left_out if name_of(path) == "dataset_info.json"]
        hints += [path for path in listing.files if ".tfrecord-0" in path]
        if not hints:
            return [], None
        from tfrecord.shards import dataset_info  # late, since json is slow to import

        taken, gaps, reason = set(listing.files), list[str](), None
        for folder in dict.fromkeys(map(folder_of, hints)):
            try:
                info = dataset_info.read(folder, self.storage)
            except (FileNotFoundError, PermissionError):
                continue
            if info is None or info.file_format != "tfrecord":
                continue
            splits = {name: info.lengths(folder, name) for name in info.splits}
            joined = [name for name, shards in splits.items() if not taken.isdisjoint(shards)]
            for name, shards in splits.items():
                self.declared |= {path: records for path, records in shards.items() if records is not None}
                absent = [
                    path
                    for path in shards
                    if path not in taken and matches(listing.pattern or "", address_of(path))
                ]
                # People fetch only the splits that they need, but a folder without any has lost its data.
                (gaps if name in joined or not joined else self.absent_splits).extend(absent)
            if len(joined) > 1:
                shard = escape(address_of(next(iter(splits[joined[0]]))))
                one = shlex.quote(re.sub(r"\d{5,}(-of-\d{5,})?(?=\D*$)", "*", shard))
                reason = (
                    f"{folder or '.'} is a TensorFlow Datasets folder with the splits {some_of(joined, 20)}, "
                    f"which must not be read as one. Use tfrecord.tfds.load, or a glob such as {one}"
                )
        return gaps, reason


def describe_missing(path: str, others: int = 0) -> Damage:
    more = f" and {'at least ' * (others + 1 >= MAX_MISSING)}{others:,} more" if others else ""
    cure = "Fetch the whole set, or give a glob that matches only the shards that you mean"
    return Damage(path, "missing", 0, 0, 0, f"its set lacks this shard{more}. {cure}")


@dataclass
class _ShardSet:
    """Files whose names differ only in their number, and perhaps in a hash that each has."""

    path: str  # of one of them
    first: re.Match[str]
    numbers: set[int] = field(default_factory=set)
    has_hashes: bool = False

    def find_gaps(self, pattern: str) -> Iterator[str]:
        """The absent shards whose names, without their folder, match a glob."""
        name, number, count, tag, extension = self.first.groups()
        folder, slash, name = name.rpartition("/")
        start = int(int(count) in self.numbers)  # some writers count from 1
        absent = (each for each in range(start, start + int(count)) if each not in self.numbers)
        stems = (f"{name}-{each:0{len(number)}}-of-{count}" for each in islice(absent, MAX_ABSENT_TRIED))
        is_wanted = re.compile(fnmatch.translate(pattern)).match
        for stem in islice((stem for stem in stems if is_wanted(stem + tag + extension)), MAX_MISSING):
            yield with_address(
                self.path, folder + slash + stem + ("*" if self.has_hashes else tag) + extension
            )


def _name_set(shard: re.Match[str]) -> SetName:
    return shard.group("name", "count", "extension")


def _shard_sets(files: Iterable[str]) -> list[_ShardSet]:
    sets: dict[SetName, _ShardSet] = {}
    for path in files:
        if "-of-" in path and (shard := _SHARD.fullmatch(address_of(path))):
            known = sets.setdefault(_name_set(shard), _ShardSet(path, shard))
            known.numbers.add(int(shard["number"]))
            known.has_hashes |= shard["tag"] != known.first["tag"]
            if len(shard["number"]) < len(known.first["number"]):
                known.first = shard
    return list(sets.values())


def _joins_versions(sets: list[_ShardSet]) -> str | None:
    by_name: dict[str, _ShardSet] = {}
    for shards in sets:
        other = by_name.setdefault(shards.first["name"], shards)
        if other.first["count"] != shards.first["count"]:
            name, count, extension = _name_set(shards.first)
            one = shlex.quote(f"{name}@{int(count)}{extension}")
            return (
                f"{other.path} and {shards.path} are shards of two sets with one name, which usually hold "
                f"the same records. Remove the older set, or name one, as in {one}"
            )
    return None


def _joins_splits(listing: Listing) -> str | None:
    """Two names that are alike up to a word such as `train` or `test`, and differ in that word."""
    seen: dict[str, dict[str | None, re.Match[str]]] = defaultdict(dict)
    for path in listing.files:
        for word in _SPLIT.finditer(path):
            splits = seen[path[: word.start()]]
            splits.setdefault(word.lastgroup, word)
            if len(splits) > 1:
                first, second = sorted(splits.values(), key=lambda each: each.lastgroup != "train")
                one = shlex.quote(escape(first.string[: first.end()]) + "*")
                return (
                    f"{listing.path} holds several splits, such as {first.string} and {second.string}. "
                    f"Read one with a glob such as {one}; to join them on purpose, give a glob for each"
                )
    return None


def _joins_a_copy(listing: Listing, sets: list[_ShardSet]) -> str | None:
    files = set(listing.files)
    by_name = {each.first["name"] + end: each for each in sets for end in ("", each.first["extension"])}
    for path in listing.files:
        name = address_of(path)
        if (shards := by_name.get(name) or by_name.get(splitext(name)[0])) and not _SHARD.fullmatch(name):
            return (
                f"{listing.path} holds {path} and shards of that name, such as {shards.path}, which usually "
                "hold the same records. Remove one of them, or give a glob that matches only one"
            )
        if path.endswith(".gz") and path.removesuffix(".gz") in files:
            return (
                f"{listing.path} holds {path} and its unpacked copy, so the records would come twice. "
                "Remove one of them, or give a glob that matches only one"
            )
    return _joins_a_link(listing)


def _joins_a_link(listing: Listing) -> str | None:
    """Two links to one file are left alone, since a cache such as Hugging Face's stores equal shards so."""
    if is_url(listing.path):
        return None
    links = {path for path in listing.files if islink(path)}
    targets = {realpath(path): path for path in listing.files if path not in links} if links else {}
    for link in sorted(links):
        if target := targets.get(realpath(link)):
            return (
                f"{listing.path} holds {target} and a link to it, {link}, so the records would come twice. "
                "Give a glob that matches only one"
            )
    return None
