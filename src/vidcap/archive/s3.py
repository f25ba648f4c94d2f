"""Videos and a table in S3. Only the videos that are being captioned are ever on the disk."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from vidcap.archive.scratch import DiskIndex
from vidcap.archive.sources import Source, Video, in_order_of_paths
from vidcap.data import limits
from vidcap.data.videos_folder import FILM_SUFFIXES, VIDEO_SUFFIXES, stem_and_suffix
from vidcap.errors import ClipError, TransientError, VidcapError
from vidcap.memo import Memo
from vidcap.progress import say

SCHEME = "s3://"
_DOWNLOADS = 8  # at a time


@cache
def _client() -> Any:
    import boto3
    from botocore.config import Config

    return boto3.Session().client("s3", config=Config(max_pool_connections=_DOWNLOADS))


def _place(url: str) -> dict[str, str]:
    bucket, _, key = url.removeprefix(SCHEME).partition("/")
    return {"Bucket": bucket, "Key": key}


@contextmanager
def _explained(doing: str) -> Iterator[None]:
    from boto3.exceptions import Boto3Error
    from botocore.exceptions import BotoCoreError, ClientError

    try:
        yield
    except (Boto3Error, BotoCoreError, ClientError) as error:
        raise VidcapError(f"Cannot {doing}: {error}. Check the URL and the AWS_* variables.") from error


def list_objects(url: str) -> DiskIndex[Video]:
    """The videos under a prefix, chosen and ordered as those of a folder are."""
    bucket, prefix = _place(url.rstrip("/") + "/").values()
    found, films, others = DiskIndex[Video](), DiskIndex[bool](), 0
    with _explained(f"list {url}"):
        for page in _client().get_paginator("list_objects_v2").paginate(Bucket=bucket, Prefix=prefix):
            for entry in page.get("Contents", ()):
                stem, suffix = stem_and_suffix(relative := entry["Key"].removeprefix(prefix))
                if suffix not in VIDEO_SUFFIXES:
                    others += bool(entry["Size"])  # a folder's marker is empty
                elif "/." not in f"/{relative}":
                    found.add("", Video(f"{SCHEME}{bucket}/{entry['Key']}", relative, entry["Size"], entry["ETag"]))
                    if suffix in FILM_SUFFIXES:
                        films.add(stem, True)

    def is_thumbnail(video: Video) -> bool:
        stem, suffix = stem_and_suffix(video.relative)
        return suffix not in FILM_SUFFIXES and bool(films[stem])

    listed = DiskIndex[Video]()
    for video in in_order_of_paths(video for video in found if not is_thumbnail(video)):
        listed.add("", video)
    if others := others + len(found) - len(listed):
        say(f"Passed over {others:,} objects under {url}, as not videos by their names.")
    if not len(listed):
        raise VidcapError(f"There are no videos under {url}. Upload them there, or correct the URL.")
    return listed


class Objects(Source):
    def key(self, name: str) -> str:
        return name

    def is_gone(self, name: str) -> bool:
        """Whether a listing of this prefix should have had it."""
        first = next(iter(self.videos))
        return name.startswith(first.name.removesuffix(first.relative))

    def fingerprint(self, video: Video, hashes: Memo) -> str:
        return f"{video.tag} {video.size}"

    @contextmanager
    def opened(self, videos: Sequence[Video]) -> Iterator[Sequence[Path | ClipError]]:
        _client()  # which threads may share, but not make
        with TemporaryDirectory(prefix="vidcap-videos-") as folder:
            with ThreadPoolExecutor(_DOWNLOADS) as pool:
                files = list(pool.map(_download, videos, (Path(folder, str(at)) for at in range(len(videos)))))
            yield files


def _download(video: Video, file: Path) -> Path | ClipError:
    from boto3.s3.transfer import TransferConfig

    try:
        limits.check_video_size(video.size)
        with _explained("download it"):
            _client().download_file(**_place(video.name), Filename=str(file), Config=TransferConfig(use_threads=False))
    except VidcapError as error:
        return error if isinstance(error, ClipError) else TransientError(str(error))
    return file


def download_table(url: str, file: Path) -> str | None:
    """Returns the object's ETag, or None if there is no such object."""
    file.unlink(missing_ok=True)
    with _explained(f"read {url}"):
        try:
            answer = _client().get_object(**_place(url))
        except _client().exceptions.NoSuchKey:
            return None
        with file.open("wb") as copy:
            copy.writelines(answer["Body"].iter_chunks(2**20))
    return str(answer["ETag"])


def upload_table(file: Path, url: str, etag: str | None) -> None:
    """The store refuses if somebody has replaced the object since it had this ETag, so their edits stay."""
    with _explained(f"write {url}"), file.open("rb") as body:
        _client().put_object(**_place(url), Body=body, **({"IfMatch": etag} if etag else {"IfNoneMatch": "*"}))
