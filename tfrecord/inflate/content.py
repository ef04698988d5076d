"""A file's record bytes by offset, whether or not it is compressed."""

from __future__ import annotations

from tfrecord.inflate.deflate import Codec
from tfrecord.inflate.inflater import Inflater, Limits
from tfrecord.inflate.seek import SeekPointBuilder
from tfrecord.storage.files import File, Read
from tfrecord.storage.streams import MIB, PIPE_LOOK_BACK, Fault, ReadAhead, Source, Stream


class Inflated(Stream):
    """A compressed file's content. Going back resumes from a saved state of the inflater."""

    MAX_FAULTS = 100_000
    SPACING = 4 * MIB
    MAX_STATES = 32  # of about 100 KB each

    def __init__(
        self,
        read: Read,
        codec: Codec,
        rewindable: bool = True,
        limits: Limits | None = None,
        points: SeekPointBuilder | None = None,
    ) -> None:
        super().__init__(MIB if rewindable else PIPE_LOOK_BACK + 2 * MIB)
        self._rewindable = rewindable
        self._inflater = Inflater(read, codec, limits, points)
        self._states = [self._inflater.copy()]
        self._furthest = 0
        self.inflated = 0  # bytes, counting those inflated again

    @property
    def earliest(self) -> int:
        if not self._rewindable:
            return super().earliest
        # Recovery must take linear time even on a file that was made to send it back and forth.
        return 0 if self.inflated <= 8 * self._furthest + 64 * MIB else self._begin

    def _next_chunk(self) -> bytes:
        if self._end >= self._states[-1].position + self.SPACING:
            self._save_state()
        chunk = self._inflater.next_chunk(self._note)
        self.inflated += len(chunk)
        self._furthest = max(self._furthest, self._inflater.position)
        return chunk

    def _note(self, fault: Fault) -> None:
        is_new = not self.faults or fault.offset > self.faults[-1].offset
        if is_new and len(self.faults) < self.MAX_FAULTS:
            self.faults.append(fault)

    def _save_state(self) -> None:
        self._states.append(self._inflater.copy())
        if len(self._states) > self.MAX_STATES:
            # Thin out where states are densest for their age, so that a short way back stays cheap.
            at = [state.position for state in self._states]
            crowded = min(
                range(1, len(at) - 1), key=lambda i: (at[i + 1] - at[i - 1]) / (at[-1] - at[i]) ** 0.5
            )
            del self._states[crowded]

    def _seek(self, offset: int) -> None:
        state = next(state for state in reversed(self._states) if state.position <= offset)
        if offset > self._end >= state.position:
            return
        if self._end > self._states[-1].position:
            self._save_state()  # to come back to
        self._inflater = state.copy()
        self._chunks.clear()
        self._begin = self._end = state.position


def content_of(file: File, codec: Codec, limits: Limits | None = None) -> Source:
    """The file's record bytes, for one reader that mostly goes forward. `limits` are those of its scan."""
    return ReadAhead(file) if codec == "none" else Inflated(file.read_forward(), codec, limits=limits)
