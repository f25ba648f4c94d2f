"""A folder with a file of subtitles for each video. A file that a person wrote or edited stays as it is."""

import hashlib
from pathlib import Path, PurePosixPath

from vidcap.archive.formats import as_text
from vidcap.archive.ledger import Ledger
from vidcap.archive.scratch import DiskIndex, Journal
from vidcap.archive.sources import Video
from vidcap.archive.table import set_aside
from vidcap.errors import ClipError, VidcapError, printable
from vidcap.storage import file_hash, replacing

TABLE = "subtitles.csv"  # in that folder, the rows that its files are made from


class Subtitles:
    def __init__(self, folder: Path, form: str, ledger: Ledger, state: Path, overwrite: bool) -> None:
        self._folder, self._form, self._ledger, self._overwrite = folder, form, ledger, overwrite
        self._written, self._uses = Journal(state, "subtitles"), DiskIndex[Video]()
        for video in ledger.videos:
            for other in self._uses[key := self._short_name(video).casefold()]:
                if other.relative.casefold() == video.relative.casefold():
                    raise VidcapError(
                        printable(f"{other.name} and {video.name} would get the same file of subtitles. ")
                        + "Give the folder that holds both."
                    )
            self._uses.add(key, video)

    def write(self, video: Video) -> None:
        """Raises ClipError if there is new text for a file that is not vidcap's to replace."""
        rows = self._ledger.standing(video).rows
        if not any("caption" in row for row in rows):
            return
        name = self._short_name(video)
        if len(self._uses[name.casefold()]) > 1:  # such as a.mp4 beside a.mov
            name = f"{video.relative}.{self._form}"
        content, path = "".join(as_text(self._form, rows, {})).encode(), (self._folder / name).resolve()
        new, ours = hashlib.sha256(content).hexdigest(), self._written[name]
        present = file_hash(path) if path.exists() and path.stat().st_size else None
        if present not in (None, new, *ours):
            if self._overwrite:
                set_aside(path)
            elif ours[-1:] == [new]:
                return
            else:
                raise ClipError(
                    f"{path} was edited, or vidcap did not write it, so it is kept; --overwrite replaces it"
                )
        if ours[-1:] != [new]:
            self._written.add(name, new)
        if present != new:
            with replacing(path, "subtitles") as draft:
                draft.write_bytes(content)

    def _short_name(self, video: Video) -> str:
        return str(PurePosixPath(video.relative).with_suffix(f".{self._form}"))
