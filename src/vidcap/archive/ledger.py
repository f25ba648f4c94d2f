"""What an archive's table should hold: the rows that it had, the rows made since, and which of them count."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, Literal, NamedTuple

from vidcap.archive.captioning import Captioned, Options, Task
from vidcap.archive.rows import COLUMNS, Model, Row, is_edited, renamed, stamp_of, stamped
from vidcap.archive.scratch import DiskIndex, DiskMemo, Journal
from vidcap.archive.sources import Source, Video
from vidcap.errors import ClipError, VidcapError, some
from vidcap.storage import digest

OtherVersions = Literal["refuse", "keep", "redo"]

_UNREADABLE = "0" * 12  # as the source of a video's rows


class Standing(NamedTuple):
    rows: list[Row]
    done: set[int]  # the numbers of the rows that need no captioning
    complete: bool
    outdated: bool = False  # it has changed, but a person has edited its rows


def columns_for(options: Options, found: dict[str, Any]) -> dict[str, Any]:
    """vidcap's columns in their order, and then those of the `found` that a person added."""
    optional = {"start": options.timed, "end": options.timed, "candidates": options.explain, "stamp": False}
    ours = [name for name in COLUMNS if optional.get(name, True) or name in found]
    return dict.fromkeys(ours) | {name: example for name, example in found.items() if name not in COLUMNS}


class Ledger:
    """`state` holds each new row from the moment that it is made, and the videos' hashes."""

    def __init__(self, source: Source, options: Options, state: Path, writer: str = "0") -> None:
        self.source, self.options = source, options
        self.model, self._other_versions = Model("", None), "refuse"
        self._hashes, self._new = DiskMemo(Journal(state, "hashes", writer)), Journal(state, "rows", writer)
        self.has_news = False
        self._sources = DiskIndex[str]()  # by key, for the videos that have been looked at
        self.videos = DiskIndex[Video]()  # by key, each once
        for video in source.videos:
            if not self.videos[key := source.key(video.name)]:
                self.videos.add(key, video)
        self.load(())

    def load(self, rows: Iterable[Row]) -> None:
        """Take these as the rows that the table has. If reading them fails, nothing changes."""
        old, strays, columns = DiskIndex[Row](), DiskIndex[str](), {"stamp": None}
        unlisted = DiskIndex[Row]()
        for row in rows:
            old.add(key := self.source.key(row["video"]), row)
            columns |= {name: cell for name, cell in row.items() if name not in columns}
            if not self.videos[key]:
                unlisted.add(key, row)
                if (stamp := stamp_of(row)) and not stamp.number and stamp.source != _UNREADABLE:
                    strays.add(stamp.source, key)
        self._unlisted = unlisted  # unlike in `_old`, rows stay here when their video turns up under another name
        self._old, self._strays, self.columns = old, strays, columns_for(self.options, columns)
        for video in self.videos if len(strays) else ():
            for source in self._sources[self.source.key(video.name)]:
                self._follow_move(video, source)

    def use(self, model: Model, other_versions: OtherVersions, table: object) -> None:
        """Raises VidcapError if the table has captions by another model, and nothing says what becomes of them."""
        self.model, self._other_versions = model, other_versions
        theirs = (row for row in self._old if "caption" in row and not is_edited(row))
        others = {row["version"] for row in theirs if not row["stamp"].startswith(model.mark)}
        if others and other_versions == "refuse":
            names = [f"version {each}" if each and each != model.version else "another model" for each in others]
            raise VidcapError(
                f"{table} has captions by {some(sorted(set(names)))}, and this is "
                f"{f'version {model.version}' if model.version else 'a model with no version'}. Give that one as "
                "--model, or add --other-versions keep to mix them, or --other-versions redo to caption the unedited "
                "rows again."
            )

    def examine(self, video: Video) -> Task | None:
        """What is left to do of a video, as its content now is."""
        try:
            fingerprint = self.source.fingerprint(video, self._hashes)
            source = digest([fingerprint, self.options.category, self.options.every, self.options.shots])[:12]
            self._follow_move(video, source)
        except ClipError:
            source = _UNREADABLE  # captioning it gives the reason
        self._sources.add(self.source.key(video.name), source)
        standing = self.standing(video)
        return None if standing.complete else Task(video, standing.done)

    def record(self, captioned: Captioned) -> None:
        part = captioned.part
        (source,) = self._sources[key := self.source.key(part.video.name)]
        self._new.add(self._work(key, source), stamped(captioned.row, self.model, source, part.number, part.last))
        self.has_news = True

    def finish(self) -> None:
        """Call once the table holds every row."""
        self._new.delete_files()

    def rows(self) -> Iterator[Row]:
        yield from self.others()
        yield from self.listed()

    def others(self) -> Iterator[Row]:
        """The rows of videos that were not given this time. Their captions may be all that is left of them."""
        unlisted = (row for row in self._old if not self.videos[self.source.key(row["video"])])
        return (row for row in unlisted if "caption" in row or is_edited(row))

    def listed(self) -> Iterator[Row]:
        return (row for video in self.videos for row in self.standing(video).rows)

    def standing(self, video: Video) -> Standing:
        old = self._old[key := self.source.key(video.name)]
        if not (looked_at := self._sources[key]):
            return Standing(old, set(), False)
        source, edited = looked_at[0], list(map(is_edited, old))
        stamps = list(map(stamp_of, old))
        if old and not any(stamps):
            return Standing(old, set(), True)
        if source == _UNREADABLE and any(edit or "caption" in row for row, edit in zip(old, edited, strict=True)):
            return Standing(old, set(), all(edited))  # it may be back tomorrow
        if any(edit and stamp and stamp.source != source for edit, stamp in zip(edited, stamps, strict=True)):
            return Standing(old, set(), True, outdated=True)
        staying = [row for row, edit in zip(old, edited, strict=True) if edit or self._is_current(row, source)]
        done = {stamp.number: stamp.last for stamp in map(stamp_of, staying) if stamp}
        attempts = sorted(self._new[self._work(key, source)], key=lambda row: "caption" in row)  # a success wins
        new = {stamp.number: (row, stamp) for row in attempts if (stamp := stamp_of(row))}
        added = [row for number, (row, _) in sorted(new.items()) if number not in done]
        done |= {number: stamp.last for number, (row, stamp) in new.items() if "caption" in row}
        complete = bool(done) and done[max(done)] and len(done) == max(done) + 1
        rows = sorted([*staying, *added], key=lambda row: row.get("start", float("inf"))) if added else old
        return Standing(rows, set(done), complete)

    def _is_current(self, row: Row, source: str) -> bool:
        stamp = stamp_of(row)
        if not stamp or stamp.source != source or "caption" not in row:
            return False
        if stamp.model != self.model.mark:
            return self._other_versions == "keep"
        return "candidates" in row or not self.options.explain

    def _work(self, key: str, source: str) -> str:
        return digest([key, source, self.model.mark, self.options.explain])[:24]

    def _follow_move(self, video: Video, source: str) -> None:
        """A video with no rows takes over those of one with the same content that is no longer there."""
        key = self.source.key(video.name)
        for former in () if self._old[key] else self._strays[source]:
            rows = self._unlisted[former]
            moved = [renamed(row, video.name) if stamp_of(row) else row | {"video": video.name} for row in rows]
            if rows and all(moved) and self.source.is_gone(rows[0]["video"]):
                self._old.remove(former)
                for row in filter(None, moved):
                    self._old.add(key, row)
                return
