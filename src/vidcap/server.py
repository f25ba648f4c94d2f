"""The HTTP server behind `vidcap serve`. Requests that arrive while the model is busy are captioned as one batch."""

import asyncio
import base64
import json
from collections.abc import AsyncIterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

from starlette.applications import Starlette
from starlette.datastructures import UploadFile
from starlette.exceptions import HTTPException
from starlette.formparsers import MultiPartException, MultiPartParser
from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.routing import Route

from vidcap.captioner import Captioner
from vidcap.uploads import caption_rows

Row = dict[str, Any]

MAX_ROWS = 256  # in a request
_REQUESTS_AT_ONCE = 16  # the rest wait unread, which bounds memory


class _Batches:
    def __init__(self, captioner: Captioner, max_bytes: int) -> None:
        self._captioner, self._max_bytes = captioner, max_bytes
        self._waiting: list[tuple[Row, asyncio.Future[Row]]] = []
        self._worker: asyncio.Task[None] | None = None
        # One thread does all of torch's work. Each would get its own team of OpenMP threads, which slows them all.
        self._thread = ThreadPoolExecutor(1)
        self._thread.submit(captioner.warm_up).result()

    async def caption(self, rows: list[Row]) -> list[Row]:
        answers = [asyncio.get_running_loop().create_future() for _ in rows]
        self._waiting += zip(rows, answers, strict=True)
        if self._worker is None or self._worker.done():
            self._worker = asyncio.create_task(self._work())
        return list(await asyncio.gather(*answers))

    async def _work(self) -> None:
        while batch := self._waiting:
            self._waiting = []
            rows = [row for row, _ in batch]
            try:
                results = await asyncio.wrap_future(
                    self._thread.submit(caption_rows, self._captioner, rows, self._max_bytes)
                )
            except Exception as error:  # each caller hears of it, and the server goes on
                results = [error] * len(batch)  # type: ignore[list-item]
            for (_, answer), result in zip(batch, results, strict=True):
                with suppress(asyncio.InvalidStateError):  # the client has gone
                    answer.set_exception(result) if isinstance(result, Exception) else answer.set_result(result)


def create_app(captioner: Captioner, max_bytes: int) -> Starlette:
    batches, admitted = _Batches(captioner, max_bytes), asyncio.Semaphore(_REQUESTS_AT_ONCE)

    async def body(request: Request) -> AsyncIterator[bytes]:
        too_large = HTTPException(413, f"The request is past the limit of {max_bytes / 2**20:g} MiB.")
        if int(request.headers.get("content-length", 0)) > max_bytes:
            raise too_large
        size = 0
        async for chunk in request.stream():
            if (size := size + len(chunk)) > max_bytes:
                raise too_large
            yield chunk

    async def caption(request: Request) -> JSONResponse:
        """The body is one video, or a multipart form of several."""
        async with admitted:
            category = request.query_params.get("category")
            if request.headers.get("content-type", "").startswith("multipart/form-data"):
                rows = await _form_rows(MultiPartParser(request.headers, body(request), max_files=MAX_ROWS), category)  # type: ignore[arg-type]
            else:
                rows = [{"video": b"".join([chunk async for chunk in body(request)]), "category": category}]
            return JSONResponse({"predictions": await batches.caption(rows)})

    async def invocations(request: Request) -> JSONResponse:
        """MLflow's scoring protocol, so that a client works with either server."""
        async with admitted:
            rows = _json_rows(b"".join([chunk async for chunk in body(request)]))
            return JSONResponse({"predictions": await batches.caption(rows)})

    async def health(request: Request) -> JSONResponse:
        return JSONResponse({"version": captioner.version})

    async def refuse(request: Request, error: Exception) -> JSONResponse:
        assert isinstance(error, HTTPException)
        return JSONResponse({"error": error.detail}, error.status_code)

    routes = [Route("/caption", caption, methods=["POST"]), Route("/invocations", invocations, methods=["POST"])]
    routes += [Route(path, health) for path in ("/health", "/ping", "/version")]
    return Starlette(routes=routes, exception_handlers={HTTPException: refuse})


async def _form_rows(parser: MultiPartParser, category: str | None) -> list[Row]:
    try:
        form = await parser.parse()
    except MultiPartException as error:
        raise HTTPException(400, error.message) from error
    try:
        files = [value for _, value in form.multi_items() if isinstance(value, UploadFile)]
        if not files:
            raise HTTPException(400, "The form holds no file.")
        return [{"video": await file.read(), "category": form.get("category", category)} for file in files]
    finally:
        await form.close()


def _json_rows(body: bytes) -> list[Row]:
    try:
        ((form, data),) = ((key, value) for key, value in json.loads(body).items() if key != "params")
        if form == "dataframe_split":
            data = [dict(zip(data["columns"], values, strict=True)) for values in data["data"]]
        elif isinstance(data, dict):
            data = [dict(zip(data, values, strict=True)) for values in zip(*data.values(), strict=True)]
        rows = [{**row} for row in data]
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError) as error:
        raise HTTPException(400, 'Send JSON such as {"dataframe_records": [{"video": "<base64>"}]}.') from error
    if len(rows) > MAX_ROWS:
        raise HTTPException(413, f"The request has {len(rows):,} rows, past the limit of {MAX_ROWS}.")
    for row in rows:
        with suppress(ValueError, TypeError, KeyError):  # what is not base64 stays as it is, and fails its own row
            row["video"] = base64.b64decode(row["video"])
    return rows
