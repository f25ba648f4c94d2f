"""The steps of the captioning pipeline. Shards keep their rows in journals on the volume, which are then merged.

A journal's rows are known by their video's content and their model, so they serve a retry and a later run alike.
"""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory

from vidcap import bundle
from vidcap.archive import s3
from vidcap.archive.captioning import Options
from vidcap.archive.formats import TABLES
from vidcap.archive.ledger import Ledger, OtherVersions
from vidcap.archive.rows import Model
from vidcap.archive.scratch import DiskIndex
from vidcap.archive.sources import Source, Video, list_files
from vidcap.archive.table import Table
from vidcap.archive.updating import update
from vidcap.errors import VidcapError, printable, without_secrets
from vidcap.progress import say
from vidcap.settings.schema import from_plain, to_plain
from vidcap.settings.sections import DEFAULT_NAME, PRETRAINED
from vidcap.stages.fetch import is_url
from vidcap.stages.helpers.layout import Layout
from vidcap.storage import digest, opened, publishing, read_json, write_json
from vidcap.tracking.locate import locate

_SURVEY, _SETTINGS, _VIDEOS, _TABLE = "survey", "settings.json", "videos.jsonl", "table"


@dataclass(frozen=True, kw_only=True)
class Request:
    videos: str  # a folder or an s3:// prefix
    out: str
    model: str = "champion"
    name: str = DEFAULT_NAME
    other_versions: OtherVersions = "refuse"
    options: Options

    @property
    def form(self) -> str:
        return PurePosixPath(self.out).suffix.lower().removeprefix(".")

    def check(self, mount: str) -> None:
        for place in (self.videos, self.out):
            if without_secrets(place) != place:
                raise VidcapError(f"{without_secrets(place)} is stored with the run, so it may hold no key or query.")
            if not (is_url(place) or PurePosixPath(place).is_relative_to(mount)):
                raise VidcapError(f"No pod can open '{place}'. Give an s3:// URL, or a path under {mount}.")
        if self.form not in TABLES:
            raise VidcapError(f"On a cluster, the output must end in one of .{', .'.join(TABLES)}.")


def survey(layout: Layout, request: Request) -> None:
    """Pin the model's version, list the videos, and refuse a table that could not be brought up to date."""
    request.check(str(layout.workspace))
    folder, version = _locate(layout, request)
    if version and (registered := re.fullmatch(r"models:/([^/@]+)[/@].*|@?[\w-]+", request.model)):
        request = replace(request, name=registered[1] or request.name, model=str(version))
    model = Model(bundle.fingerprint(folder) if folder else PRETRAINED, version)
    if not is_url(request.videos) and not Path(request.videos).is_dir():
        raise VidcapError(f"{request.videos} is not a folder of videos.")
    videos = s3.list_objects(request.videos) if is_url(request.videos) else list_files([Path(request.videos)])
    with publishing(layout.output(_SURVEY), _SURVEY) as draft:
        write_json(draft / _SETTINGS, {"request": to_plain(request), "model": model})
        with (draft / _VIDEOS).open("w", encoding="utf-8") as file:
            file.writelines(json.dumps(video) + "\n" for video in videos)
        if is_url(request.out):
            s3.download_table(request.out, draft / _TABLE)  # for the shards
        else:
            Path(request.out).parent.mkdir(parents=True, exist_ok=True)
            TemporaryDirectory(dir=Path(request.out).parent, prefix=".").cleanup()  # fail now if it cannot be written
        _open(layout, draft, "survey")
    say(f"Captioning {len(videos):,} videos with " + (f"version {version}." if version else f"{request.model}."))


def caption_shard(layout: Layout, index: int, count: int) -> None:
    from vidcap.captioner import Captioner

    request, ledger, _ = _open(layout, opened(layout.output(_SURVEY), _SURVEY), str(index))
    captioner = Captioner(*_locate(layout, request))
    if captioner.fingerprint != ledger.model.fingerprint:
        raise VidcapError(f"The files of {request.model} have changed since this run began. Start another.")
    captioner.known_category(request.options.category)
    share = DiskIndex[Video]()
    for video in islice(ledger.videos, index, None, count):
        share.add("", video)
    say(f"Shard {index + 1} of {count}: {update(ledger, captioner, share)}")


def merge(layout: Layout) -> dict[str, int]:
    """Write the table, and return the counts of its videos. The table is read anew, since it may have been edited."""
    surveyed = opened(layout.output(_SURVEY), _SURVEY)
    request, _ = _settings(surveyed)
    with _output(request.out) as file:
        _, ledger, table = _open(layout, surveyed, "merge", file)
        unfinished = sum(bool(ledger.examine(video)) for video in ledger.videos)
        table.write()
    ledger.finish()
    counts = {"videos": len(ledger.videos), "failed": unfinished}
    say(printable(f"Wrote {request.out}: {counts['videos'] - counts['failed']:,} videos have their captions."))
    if counts["failed"] == counts["videos"]:
        raise VidcapError(f"No video could be captioned. The error column of {request.out} gives the reasons.")
    return counts


def _locate(layout: Layout, request: Request) -> tuple[Path | None, int | None]:
    return (None, None) if request.model == PRETRAINED else locate(request.model, layout.workspace, request.name)


@contextmanager
def _output(out: str) -> Iterator[Path]:
    if not is_url(out):
        yield Path(out)
        return
    with TemporaryDirectory() as folder:
        etag = s3.download_table(out, file := Path(folder, _TABLE))
        yield file
        s3.upload_table(file, out, etag)


def _settings(surveyed: Path) -> tuple[Request, Model]:
    settings = read_json(surveyed / _SETTINGS)
    return from_plain(Request, settings["request"]), Model(*settings["model"])


def _open(layout: Layout, surveyed: Path, writer: str, file: Path | None = None) -> tuple[Request, Ledger, Table]:
    (request, model), videos = _settings(surveyed), DiskIndex[Video]()
    with (surveyed / _VIDEOS).open(encoding="utf-8") as listing:
        for line in listing:
            videos.add("", Video(*json.loads(line)))
    (state := layout.state / "captioning" / digest(request.out)[:32]).mkdir(parents=True, exist_ok=True)
    ledger = Ledger((s3.Objects if is_url(request.videos) else Source)(videos), request.options, state, writer)
    file = file or (surveyed / _TABLE if is_url(request.out) else Path(request.out))
    try:
        table = Table(file, request.form, ledger)
    except VidcapError as error:
        raise VidcapError(f"{str(error).replace(str(file), request.out)} Or name another file.") from error
    ledger.use(model, request.other_versions, request.out)
    return request, ledger, table
