"""The server's routes."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from vidcap.captioner import Captioner
from vidcap.errors import VidcapError, shown
from vidcap.progress import say
from vidcap.serving.bodies import Body, Spool
from vidcap.serving.following import Follower
from vidcap.serving.scheduler import Row, Scheduler

STOP_SECONDS = 15  # that requests get to finish, once the server is told to stop
_CLIENT_LEFT = 499  # nginx's status for it; nobody receives it


def create_app(model: Captioner | Follower, max_bytes: int) -> Starlette:
    scheduler, spool = Scheduler(None if isinstance(model, Follower) else model, max_bytes), Spool(max_bytes)

    @asynccontextmanager
    async def lifespan(app: Starlette) -> AsyncIterator[None]:
        following = asyncio.create_task(model.run(scheduler)) if isinstance(model, Follower) else None
        yield
        if following:
            following.cancel()

    def loaded() -> Captioner:
        if scheduler.captioner is None:
            raise HTTPException(503, "No model is loaded yet. The server's log says why.", {"Retry-After": "10"})
        return scheduler.captioner

    def captioning(read: Callable[[Body], Awaitable[list[Row]]]) -> Callable[[Request], Awaitable[Response]]:
        async def endpoint(request: Request) -> Response:
            loaded()
            try:
                with spool.body_of(request) as body:
                    rows = await read(body)
                    return JSONResponse({"predictions": await _while_connected(request, scheduler.caption(rows))})
            except ClientDisconnect:
                return Response(status_code=_CLIENT_LEFT)
            except asyncio.CancelledError:  # by uvicorn, after STOP_SECONDS
                return JSONResponse({"error": "The server is stopping."}, 503)
            except (ExceptionGroup, VidcapError, OSError) as error:
                fault = error.exceptions[0] if isinstance(error, ExceptionGroup) else error
                say(message := shown(f"{type(fault).__name__}: {fault}"))
                return JSONResponse({"error": message}, 500)

        return endpoint

    async def health(request: Request) -> JSONResponse:
        return JSONResponse({"version": loaded().version})

    async def alive(request: Request) -> JSONResponse:
        return JSONResponse({})

    async def refuse(request: Request, error: Exception) -> JSONResponse:
        assert isinstance(error, HTTPException)
        return JSONResponse({"error": error.detail}, error.status_code, error.headers)

    routes = [
        Route("/caption", captioning(Body.videos), methods=["POST"]),
        Route("/invocations", captioning(Body.records), methods=["POST"]),
        *(Route(path, health) for path in ("/health", "/ping", "/version")),
        Route("/live", alive),
    ]
    return Starlette(routes=routes, exception_handlers={HTTPException: refuse}, lifespan=lifespan)


async def _while_connected(request: Request, work: Awaitable[list[Row]]) -> list[Row]:
    """Once the body has been read, the only message that can still come is that the client has left."""
    working, leaving = asyncio.ensure_future(work), asyncio.ensure_future(request.receive())
    try:
        await asyncio.wait([working, leaving], return_when=asyncio.FIRST_COMPLETED)
        if not working.done():
            raise ClientDisconnect
        return working.result()
    finally:
        working.cancel()
        leaving.cancel()
