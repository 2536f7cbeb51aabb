"""Serves the tools over HTTP. They run submitted code, so every call needs the token."""

import asyncio
import functools
import json
import math
import secrets
import signal
import socket
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from types import FrameType
from typing import Annotated, Any

import uvicorn
from fastapi import Depends, FastAPI, HTTPException, Request, Response
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from pydantic import BaseModel, ConfigDict
from starlette.exceptions import HTTPException as AnyHTTPException
from starlette.requests import ClientDisconnect

from harness import __version__
from harness.process.awaiting import run_on_thread
from harness.process.cancellation import POLL_SECONDS
from harness.report.replies import Reply
from harness.serve.tools import TOOLS, Tool, Toolbox
from harness.spec.documents import parse_json
from harness.spec.sources import MAX_SOURCE_BYTES

# Escapes make a source longer in JSON.
MAX_REQUEST_BYTES = 2 * MAX_SOURCE_BYTES
# A slow sender must not hold a place in the queue.
_BODY_SECONDS = 30
# Docker kills a container ten seconds after SIGTERM.
_GRACE_SECONDS = 8
_STATUSES = {401: "unauthorized", 413: "too_large", 429: "busy", 503: "shutting_down"}


class ToolReply(BaseModel):
    """Further fields depend on the tool."""

    model_config = ConfigDict(extra="allow")
    status: str
    text: str


def _respond(reply: Reply, code: int = 200, headers: dict[str, str] | None = None) -> Response:
    # The JSON is ASCII, which can hold even half of a surrogate pair.
    return Response(json.dumps(reply), code, headers, "application/json")


async def _arguments(request: Request) -> object:
    body = bytearray()
    try:
        async with asyncio.timeout(_BODY_SECONDS):
            async for chunk in request.stream():
                body += chunk
                if len(body) > MAX_REQUEST_BYTES:
                    raise HTTPException(413, "The request is over the limit of 2 MiB. Send less.")
        return parse_json(body or b"{}")
    except (TimeoutError, ClientDisconnect):
        raise HTTPException(408, f"The request didn't arrive within {_BODY_SECONDS} s.") from None
    except ValueError as error:
        raise HTTPException(400, f"The request is not valid JSON: {error}.") from None


class _Queue:
    """Limits how many requests are held at once. Only the event loop's thread uses it."""

    def __init__(self, toolbox: Toolbox, size: int) -> None:
        self._toolbox, self.size, self.held = toolbox, size, 0
        self._threads = ThreadPoolExecutor(size)
        self.stops_at = math.inf

    def route(self, tool: Tool[Any]) -> Callable[[Request], Awaitable[Response]]:
        async def call(request: Request) -> Response:
            if "kernel_code" in tool.arguments:
                reply = await self._queued(tool, request)
            else:
                reply = self._toolbox.call(tool.name, await _arguments(request))
            return _respond(reply, 400 if reply["status"] == "bad_request" else 200)

        return call

    async def _queued(self, tool: Tool[Any], request: Request) -> Reply:
        if self.held >= self.size:
            raise HTTPException(
                429, f"{self.size} requests are waiting. Try again shortly.", {"Retry-After": "2"}
            )
        self.held += 1
        try:
            call = functools.partial(self._toolbox.call, tool.name, await _arguments(request))
            return await self._while_wanted(
                asyncio.ensure_future(run_on_thread(call, self._threads)), request
            )
        finally:
            self.held -= 1

    async def _while_wanted(self, work: "asyncio.Future[Reply]", request: Request) -> Reply:
        try:
            while not (await asyncio.wait([work], timeout=POLL_SECONDS))[0]:
                if await request.is_disconnected():
                    raise HTTPException(408, "The client has gone.")
                if time.monotonic() > self.stops_at:
                    message = "The server is shutting down, and won't finish this request. Send it again."
                    raise HTTPException(503, message, {"Retry-After": "5"})
            return work.result()
        finally:
            work.cancel()


def make_app(toolbox: Toolbox, token: str, queue_size: int) -> FastAPI:
    app = FastAPI(title="kernel-harness", version=__version__, docs_url=None, redoc_url=None)
    queue, bearer = _Queue(toolbox, queue_size), HTTPBearer(auto_error=False)
    app.state.queue = queue

    async def authorize(given: Annotated[HTTPAuthorizationCredentials | None, Depends(bearer)]) -> None:
        if not (given and secrets.compare_digest(given.credentials.encode(), token.encode())):
            raise HTTPException(
                401,
                "Send the server's token as `Authorization: Bearer TOKEN`.",
                {"WWW-Authenticate": "Bearer"},
            )

    @app.exception_handler(AnyHTTPException)
    async def refuse(_: Request, error: AnyHTTPException) -> Response:
        reply = {"status": _STATUSES.get(error.status_code, "bad_request"), "text": error.detail}
        return _respond(reply, error.status_code, dict(error.headers or {}))

    @app.get("/health")
    async def health() -> dict[str, str | int]:
        return {"status": "ok", "queued": queue.held, "queue_size": queue.size}

    for tool in TOOLS.values():
        app.post(
            f"/tools/{tool.name}",
            operation_id=tool.name,
            summary=tool.description,
            dependencies=[Depends(authorize)],
            responses={code: {"model": ToolReply} for code in (200, 400, *_STATUSES)},
            openapi_extra={"requestBody": {"content": {"application/json": {"schema": tool.schema}}}},
        )(queue.route(tool))
    return app


def serve(app: FastAPI, listener: socket.socket) -> None:
    class Server(uvicorn.Server):
        def handle_exit(self, number: int, frame: FrameType | None) -> None:
            grace = _GRACE_SECONDS if number == signal.SIGTERM else 0
            app.state.queue.stops_at = min(app.state.queue.stops_at, time.monotonic() + grace)
            super().handle_exit(number, frame)

    config = uvicorn.Config(app, log_level="warning", timeout_graceful_shutdown=_GRACE_SECONDS + 1)
    Server(config).run([listener])
