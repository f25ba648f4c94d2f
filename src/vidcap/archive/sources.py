"""Where the videos to caption come from: files and folders, with or without precomputed arrays."""

import os
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np

from vidcap.archive.scratch import DiskIndex
from vidcap.data import limits
from vidcap.data.captions import clip_id
from vidcap.data.videos_folder import NameIndex, videos_in
from vidcap.errors import ClipError, TransientError, VidcapError, unless_failed
from vidcap.features.arrays import PrecomputedArrays
from vidcap.features.table import checksum
from vidcap.memo import Memo
from vidcap.storage import digest


class Video(NamedTuple):
    name: str  # as its rows give it
    relative: str  # its name within the folder that was given
    size: int = 0  # in bytes, if it has to be downloaded
    tag: str = ""  # what its store says of its content


def in_order_of_paths(videos: Iterable[Video]) -> Iterator[Video]:
    index = DiskIndex[Video]()
    for video in videos:
        index.add(video.relative.replace("/", "\0"), video)
    yield from index.by_key()


def list_files(paths: Sequence[Path]) -> DiskIndex[Video]:
    listed = DiskIndex[Video]()
    for source in paths:
        for video in in_order_of_paths(Video(str(path), relative) for relative, path in videos_in(source)):
            listed.add("", video)
    return listed


class Source:
    """Videos in files of this machine."""

    def __init__(self, videos: DiskIndex[Video]) -> None:
        self.videos = videos

    def key(self, name: str) -> str:
        """The same for every spelling of a video's name."""
        return os.path.abspath(name)  # noqa: PTH100

    def is_gone(self, name: str) -> bool:
        """For a video that is not among those listed."""
        return not os.path.lexists(name)

    def fingerprint(self, video: Video, hashes: Memo) -> str:
        """Raises ClipError if the video cannot be read."""
        try:
            limits.check_video_file(path := Path(video.name))
            return hashes.file_hash(path)
        except OSError as error:
            raise TransientError(f"cannot be read: {error.strerror}") from error

    def arrays(self, video: Video) -> dict[str, np.ndarray]:
        """Its precomputed features. Raises ClipError if one is missing."""
        return {}

    @contextmanager
    def opened(self, videos: Sequence[Video]) -> Iterator[Sequence[Path | ClipError]]:
        """A file for each of these videos, for as long as the block lasts."""
        yield [Path(video.name).absolute() for video in videos]  # a worker may have started in another folder


class WithArrays(Source):
    """With no videos, the clips of the first feature stand in for them."""

    def __init__(self, videos: DiskIndex[Video], paths: Mapping[str, str]) -> None:
        self._files = {name: PrecomputedArrays(Path(path)) for name, path in paths.items()}
        self._has_files = bool(len(videos))
        if self._has_files:
            self._ids = _ids(videos)
        else:
            self._ids = {name: name for name in next(iter(self._files.values()))}
            for name in self._ids:
                videos.add("", Video(name, name))
        if not self._ids:
            raise VidcapError(f"{next(iter(paths.values()))} holds no arrays.")
        self._keys = {
            name: NameIndex(((key, key) for key in file), f"arrays of {name}").match(self._ids.values())
            for name, file in self._files.items()
        }
        super().__init__(videos)

    def is_gone(self, name: str) -> bool:
        return self._has_files and super().is_gone(name)

    def fingerprint(self, video: Video, hashes: Memo) -> str:
        file = super().fingerprint(video, hashes) if self._has_files and Path(video.name).exists() else None
        return digest([file, {name: [array.shape, checksum(array)] for name, array in self.arrays(video).items()}])

    def arrays(self, video: Video) -> dict[str, np.ndarray]:
        clip = self._ids[video.name]
        return {name: file[unless_failed(self._keys[name][clip])] for name, file in self._files.items()}


def _ids(videos: Iterable[Video]) -> dict[str, str]:
    uses = Counter(video.relative for video in set(videos))
    return {video.name: clip_id(video.relative if uses[video.relative] == 1 else video.name) for video in videos}
