"""Read a request's body to disk, within limits of size and time, and turn it into rows."""

import asyncio
import json
import shutil
import tempfile
import time
from collections.abc import AsyncGenerator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

from starlette.datastructures import UploadFile
from starlette.exceptions import HTTPException
from starlette.formparsers import MultiPartException, MultiPartParser
from starlette.requests import Request

from vidcap.serving.scheduler import Row
from vidcap.uploads import video_bytes

MAX_ROWS = 256  # in a request
STALL_SECONDS = 20.0  # without a byte
_SLOWEST_BYTES_PER_SECOND = 16 * 2**10  # on average; a trickle cannot hold a connection for ever
_FULL_REQUESTS_ON_DISK = 32


class Spool:
    """The disk space that the bodies of all requests share."""

    def __init__(self, max_bytes: int) -> None:
        self.max_bytes, self.free = max_bytes, _FULL_REQUESTS_ON_DISK * max_bytes
        self.parser = ThreadPoolExecutor(1)  # JSON is parsed in memory, so only one body at a time

    @contextmanager
    def body_of(self, request: Request) -> Iterator["Body"]:
        """Its files last as long as the block."""
        with tempfile.TemporaryDirectory(prefix="vidcap-upload-", ignore_cleanup_errors=True) as folder:
            body = Body(request, Path(folder), self)
            try:
                yield body
            finally:
                self.free += body.size


class Body:
    def __init__(self, request: Request, folder: Path, spool: Spool) -> None:
        self._request, self._folder, self._spool = request, folder, spool
        self.size = 0

    async def videos(self) -> list[Row]:
        """The body is one video, or a multipart form of several."""
        category = self._request.query_params.get("category")
        if not self._request.headers.get("content-type", "").startswith("multipart/form-data"):
            return [{"video": await self._saved(), "category": category}]
        try:
            form = await MultiPartParser(self._request.headers, self._chunks(), max_files=MAX_ROWS).parse()
        except MultiPartException as error:
            raise HTTPException(400, error.message) from error
        try:
            uploads = [value for _, value in form.multi_items() if isinstance(value, UploadFile)]
            if not uploads:
                raise HTTPException(400, "The form holds no file.")
            paths = [self._folder / str(number) for number in range(len(uploads))]
            for upload, path in zip(uploads, paths, strict=True):
                with path.open("wb") as file:
                    await asyncio.to_thread(shutil.copyfileobj, upload.file, file)
            return [{"video": path, "category": form.get("category", category)} for path in paths]
        finally:
            await form.close()

    async def records(self) -> list[Row]:
        """The body is JSON in MLflow's scoring protocol, so that a client works with either server."""
        return await asyncio.wrap_future(self._spool.parser.submit(_json_rows, await self._saved()))

    async def _saved(self) -> Path:
        with (path := self._folder / "body").open("wb") as file:
            async for chunk in self._chunks():
                file.write(chunk)
        return path

    async def _chunks(self) -> AsyncGenerator[bytes, None]:
        spool, stream, started = self._spool, self._request.stream(), time.monotonic()
        too_large = HTTPException(413, f"The request is past the limit of {spool.max_bytes / 2**20:g} MiB.")
        if int(self._request.headers.get("content-length", 0)) > spool.max_bytes:
            raise too_large
        while True:
            ahead = self.size / _SLOWEST_BYTES_PER_SECOND - (time.monotonic() - started)
            try:
                async with asyncio.timeout(STALL_SECONDS + min(0, ahead)):
                    chunk = await anext(stream, None)
            except TimeoutError as error:
                raise HTTPException(408, "The upload stalled.", {"Connection": "close"}) from error
            if chunk is None:
                return
            self.size, spool.free = self.size + len(chunk), spool.free - len(chunk)
            if self.size > spool.max_bytes:
                raise too_large
            if spool.free < 0:
                raise HTTPException(503, "Too many uploads are waiting. Try again later.", {"Retry-After": "10"})
            yield chunk


def _json_rows(body: Path) -> list[Row]:
    try:
        ((form, data),) = ((key, value) for key, value in json.loads(body.read_bytes()).items() if key != "params")
        if form == "dataframe_split":
            data = [dict(zip(data["columns"], values, strict=True)) for values in data["data"]]
        elif isinstance(data, dict) and not all(isinstance(column, list) for column in data.values()):
            data = [data]
        elif isinstance(data, dict):
            data = [dict(zip(data, values, strict=True)) for values in zip(*data.values(), strict=True)]
        rows = [{**row} for row in data]
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError) as error:
        raise HTTPException(400, 'Send JSON such as {"dataframe_records": [{"video": "<base64>"}]}.') from error
    if len(rows) > MAX_ROWS:
        raise HTTPException(413, f"The request has {len(rows):,} rows, past the limit of {MAX_ROWS}.")
    body.unlink()
    for number, row in enumerate(rows):
        if (content := video_bytes(row.get("video"))) is not None:  # what is not base64 fails its own row
            row["video"] = body.with_name(str(number))
            row["video"].write_bytes(content)
    return rows
