"""A hidden folder beside an output, for the files from which it is made."""

from __future__ import annotations

import errno
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from tfrecord.base.messages import warn
from tfrecord.base.urls import folder_of, join
from tfrecord.storage import Storage, is_url
from tfrecord.storage.local import with_path
from tfrecord.storage.output import Output

_IN_USE = "in-use"  # a file that is there as long as the others are wanted


class Scratch:
    """It pickles, so that other machines can write there too. Its owner calls `begin`, and then `remove`."""

    def __init__(self, storage: Storage, beside: str) -> None:
        self.storage, self._name = storage, f".tfrecord-{os.urandom(8).hex()}"
        self.folder, self._beside, self._is_begun = join(folder_of(beside), self._name), beside, False

    def begin(self) -> None:
        self._is_begun = True
        try:
            self.storage.at(self.folder).make_folder(self.folder)
            with self.storage.create(self.path_of(_IN_USE)):
                pass
        except OSError as error:
            self._is_begun = False
            if not is_url(self.folder):
                with suppress(OSError):
                    self.storage.at(self.folder).remove_folder(self.folder)
            raise with_path(self._beside, error) from None

    def path_of(self, name: str) -> str:
        return join(self.folder, name)

    @contextmanager
    def create(self, name: str) -> Iterator[Output]:
        """For work on another machine, which may be done twice, or go on after the owner has given up."""
        store, in_use = self.storage.at(self.folder), self.path_of(_IN_USE)
        message = "A worker does not see this folder; write to storage that all the machines share"
        if not store.exists(in_use):
            raise FileNotFoundError(errno.ENOENT, message, self.folder)
        try:
            with self.storage.create(self.path_of(name)) as output:
                yield output
        finally:
            if not store.exists(in_use):  # the owner may have cleared up before this file came
                with suppress(OSError):
                    store.remove_folder(self.folder)

    def hand_over(self, paths: Sequence[str], overwrite: bool) -> Output:
        """A sealed output of the files that are named 0, 1 and so on."""
        output = self.storage.create(*paths, durable=True, overwrite=overwrite)
        try:
            for number in range(len(paths)):
                output.adopt(f"{self._name}/{number}", number)
            output.seal()
        except BaseException:
            output.undo()
            raise
        return output

    def remove(self) -> None:
        if not self._is_begun:
            return
        store = self.storage.at(self.folder)
        try:
            store.remove(self.path_of(_IN_USE))
            store.remove_folder(self.folder)
        except OSError as error:
            if error.errno != errno.ENOTEMPTY:  # or else a late worker has come, and will clear up
                warn(f"the temporary files in {self.folder} could not be removed: {error}")
        self._is_begun = False
