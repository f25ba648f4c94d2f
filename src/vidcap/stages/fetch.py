"""Copy a job's data from S3 to the volume, so that nobody has to copy files into a pod."""

import posixpath
import shutil
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from typing import Any

from vidcap.errors import VidcapError, some
from vidcap.progress import reporting, say
from vidcap.recipes.job import Job
from vidcap.storage import digest, link_or_copy, publish_once, replacing

_SCHEME = "s3://"
_DOWNLOADS = 10  # at a time; the size of boto3's connection pool
_ATTEMPTS = 5  # boto3 repeats a request, but not the reading of its answer


@dataclass(frozen=True)
class _Object:
    bucket: str
    key: str
    etag: str

    @property
    def fingerprint(self) -> str:
        return digest([self.bucket, self.key, self.etag])


def is_url(path: str) -> bool:
    return path.startswith(_SCHEME)


def map_paths(job: Job, change: Callable[[str], str]) -> Job:
    """The job with `change` applied to each file or folder that it reads."""
    # A feature's source may also be a hub's revision, a run's id or a URL to download, which are no paths.
    job = job.with_sources(lambda source: change(source) if source.startswith(("/", _SCHEME)) else source)
    return replace(job, videos=job.videos and change(job.videos), captions=tuple(map(change, job.captions)))


def fetch_job(job: Job, state: Path) -> Job:
    """The job with each s3:// URL replaced by the path of a copy."""
    store, urls = state / "fetched", [path for path in job.captions if is_url(path)]
    # Caption files are copied together, because the names of their folders may tell their splits and their videos.
    copies = dict(zip(urls, fetch_together(urls, store), strict=True)) if urls else {}
    return map_paths(job, lambda path: str(copies.get(path) or fetch(path, store)) if is_url(path) else path)


def fetch(url: str, store: Path) -> Path:
    """A copy of an object, or of all objects under a prefix."""
    return fetch_together([url], store)[0]


def fetch_together(urls: Sequence[str], store: Path) -> list[Path]:
    """Copies that lie to each other as the URLs do. Only new and changed objects are downloaded.

    A copy is named by its listing and never changes. So changed data gets a new path, and a run keeps its own.
    """
    import boto3
    from botocore.exceptions import BotoCoreError, ClientError

    places = [PurePosixPath("/", url.removeprefix(_SCHEME)) for url in urls]
    root = posixpath.commonpath([place.parent for place in places])
    names = [str(place.relative_to(root)) for place in places]
    try:
        client, objects = boto3.Session().client("s3"), dict[str, _Object]()
        for url, name in zip(urls, names, strict=True):
            bucket, _, key = url.removeprefix(_SCHEME).partition("/")
            if not (listed := _list(client, bucket, key, name)):
                raise VidcapError(f"There is nothing at {url}. Upload the data there, or correct the URL.")
            objects |= listed
        copy = store / "copies" / digest({path: item.fingerprint for path, item in objects.items()})

        def assemble(draft: Path) -> None:
            _download(client, list(objects.values()), store / "objects")
            for path, item in objects.items():
                link_or_copy(store / "objects" / item.fingerprint, draft / "files" / path)

        publish_once(copy, "fetched data", assemble)
    except (BotoCoreError, ClientError) as error:
        raise VidcapError(f"Cannot fetch {some(urls)}: {error}. Check the URL and the AWS_* variables.") from error
    return [copy / "files" / name for name in names]


def _list(client: Any, bucket: str, key: str, name: str) -> dict[str, _Object]:
    """The object at `key`, or else those under it, by their paths in the copy."""
    prefix = f"{key.rstrip('/')}/" if key else ""
    objects: dict[str, _Object] = {}
    empty = set()
    for page in client.get_paginator("list_objects_v2").paginate(Bucket=bucket, Prefix=key):
        for entry in page.get("Contents", ()):
            item = _Object(bucket, entry["Key"], entry["ETag"])
            is_marker = item.key.endswith("/") and not entry["Size"]  # a console makes one for each folder
            if is_marker or not (item.key == key or item.key.startswith(prefix)):
                continue
            path = PurePosixPath(f"{name}/{item.key[len(prefix) :]}")  # this drops empty parts and "."
            if ".." in path.parts or item.key.endswith("/"):
                raise VidcapError(f"The key '{item.key}' in the bucket {bucket} cannot be a file's name. Rename it.")
            if (twin := objects.setdefault(str(path), item)) != item:
                raise VidcapError(f"The keys '{twin.key}' and '{item.key}' in {bucket} are one file name. Rename one.")
            if not entry["Size"]:
                empty.add(str(path))
    for folder in {str(parent) for path in objects for parent in PurePosixPath(path).parents} & objects.keys():
        if folder not in empty:
            raise VidcapError(f"The key '{objects[folder].key}' in {bucket} is both a file and a folder. Rename it.")
        del objects[folder]  # some tools mark a folder without the slash
    return objects


def _download(client: Any, objects: list[_Object], folder: Path) -> None:
    from botocore.exceptions import HTTPClientError, IncompleteReadError

    def download(item: _Object) -> None:
        for attempt in range(1, _ATTEMPTS + 1):
            body = client.get_object(Bucket=item.bucket, Key=item.key, IfMatch=item.etag)["Body"]
            try:
                with replacing(folder / item.fingerprint) as draft, draft.open("wb") as file:
                    return shutil.copyfileobj(body, file)
            except (HTTPClientError, IncompleteReadError):
                if attempt == _ATTEMPTS:
                    raise
                time.sleep(0.1 * 2**attempt)

    missing = [item for item in objects if not (folder / item.fingerprint).exists()]
    say(f"Downloading {len(missing):,} of {len(objects):,} files.")
    with ThreadPoolExecutor(_DOWNLOADS) as pool, reporting("Fetching", len(missing), "file") as progress:
        for _ in pool.map(download, missing):
            progress.update()
