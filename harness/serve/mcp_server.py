"""Serves the tools over the Model Context Protocol."""

import asyncio
import functools
import json
from typing import Any

import anyio
from mcp import types
from mcp.server.lowlevel import Server
from mcp.server.stdio import stdio_server

from harness import __version__
from harness.process.awaiting import run_on_thread
from harness.report.replies import Reply
from harness.report.text import printable
from harness.serve.tools import TOOLS, Toolbox

# A wrong kernel is an answer, not a failure of the tool.
_TOOL_FAILURES = ("bad_request", "problem_error", "harness_error")
_PROGRESS_SECONDS = 1.0


async def _with_progress(toolbox: Toolbox, call: types.CallToolRequestParams, session: Any) -> Reply:
    """Report at a steady rate, since a client may give up on a call that has long been silent."""
    activities = ["waiting"]
    answer = functools.partial(toolbox.call, call.name, call.arguments or {}, activities.append)
    work = asyncio.ensure_future(run_on_thread(answer, None))
    try:
        seconds = 0.0
        while not (await asyncio.wait([work], timeout=_PROGRESS_SECONDS))[0]:
            seconds += _PROGRESS_SECONDS
            await session.report_progress(seconds, None, printable(activities[-1]))
        return work.result()
    finally:
        work.cancel()


def make_server(toolbox: Toolbox) -> Server[Any]:
    async def list_tools(*_: object) -> types.ListToolsResult:
        return types.ListToolsResult(
            tools=[
                types.Tool(name=tool.name, description=tool.description, input_schema=tool.schema)
                for tool in TOOLS.values()
            ]
        )

    async def answer(context: Any, call: types.CallToolRequestParams) -> types.CallToolResult:
        reply = await _with_progress(toolbox, call, context.session)
        return types.CallToolResult(
            content=[
                types.TextContent(type="text", text=printable(f"status: {reply['status']}\n{reply['text']}"))
            ],
            # A solution's message may hold half a surrogate pair, which the SDK can't send.
            structured_content=json.loads(json.dumps(reply, ensure_ascii=False).encode(errors="replace")),
            is_error=reply["status"] in _TOOL_FAILURES,
        )

    return Server("kernel-harness", version=__version__, on_list_tools=list_tools, on_call_tool=answer)


def serve_stdio(toolbox: Toolbox) -> None:
    async def run() -> None:
        server = make_server(toolbox)
        async with stdio_server() as (reader, writer):
            await server.run(reader, writer, server.create_initialization_options())

    anyio.run(run)
