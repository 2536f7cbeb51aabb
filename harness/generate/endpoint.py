"""Gets replies from an OpenAI-compatible endpoint. None of its errors says anything about a kernel."""

import asyncio
import os
import re
from dataclasses import dataclass
from typing import Annotated, Any

import openai
from pydantic import Field

from harness.errors import HarnessError, UsageError
from harness.generate.conversations import Conversation, Turn
from harness.spec.sources import type_adapter

KEY_VARIABLE = "OPENAI_API_KEY"
# After this many requests in a row have failed on every try, the endpoint is taken to be down.
_MAX_FAILURES = 8
_TOO_LONG = re.compile(r"(?i)context[ _](length|size|window)|prompt is too long")
_MESSAGE_CHARS = 300


class EndpointError(HarnessError):
    """There is no reply. The next run asks again."""


class ContextFullError(EndpointError):
    """The conversation has outgrown what the model can read."""


@dataclass(frozen=True)
class _Message:
    content: str | None = None
    reasoning_content: str | None = None
    reasoning: Any = None


@dataclass(frozen=True)
class _Choice:
    message: _Message
    # Some servers report a failure of their own in this way.
    finish_reason: Annotated[str, Field(pattern=re.compile("^(?!error|abort)"))] | None = None


@dataclass(frozen=True)
class _Usage:
    prompt_tokens: int | None = None
    completion_tokens: int | None = None


@dataclass(frozen=True)
class _Completion:
    choices: Annotated[list[_Choice], Field(min_length=1)]
    usage: _Usage | None = None


class Endpoint:
    def __init__(self, url: str, requests: int, retries: int, timeout: float) -> None:
        self._key = os.environ.get(KEY_VARIABLE, "").strip()
        if not (self._key.isascii() and self._key.isprintable()):
            raise UsageError(f"{KEY_VARIABLE} has a character that no key has. Set it again.")
        # A local server needs no key, and the client needs one.
        self._client = openai.AsyncOpenAI(
            base_url=url, api_key=self._key or "none", max_retries=retries, timeout=timeout
        )
        self.requests, self._retries = requests, retries
        self._slots, self._failures = asyncio.Semaphore(requests), 0
        # Why nothing more is asked. Requests that are under way still end, since they are paid for.
        self.stopped: EndpointError | UsageError | None = None

    async def aclose(self) -> None:
        await self._client.close()

    async def ask(self, conversation: Conversation, prompt: str) -> Turn:
        async with self._slots:
            if self.stopped:
                raise EndpointError(str(self.stopped))
            try:
                completion = await self._complete(conversation, prompt)
            except (openai.APIError, ValueError) as error:
                raise self._failure(error) from None
        self._failures = 0
        choice, usage = completion.choices[0], completion.usage or _Usage()
        reasoning = choice.message.reasoning_content or choice.message.reasoning
        # Half of a surrogate pair couldn't be sent back in the next turn.
        reply = (choice.message.content or "").encode(errors="replace").decode()
        return Turn(prompt, reply, choice.finish_reason, reasoning and str(reasoning), **vars(usage))

    async def _complete(self, conversation: Conversation, prompt: str) -> _Completion:
        """The client tries again after an error, a stall or a rate limit, but not after a garbled success."""
        messages: Any = conversation.messages(prompt)
        tries = 0
        while True:
            response = await self._client.chat.completions.with_raw_response.create(
                model=conversation.model, messages=messages, extra_body=conversation.parameters
            )
            try:
                completion: _Completion = type_adapter(_Completion).validate_python(
                    response.http_response.json()
                )
                return completion
            except ValueError:
                if (tries := tries + 1) > self._retries:
                    raise
                await asyncio.sleep(tries / 2)

    def _failure(self, error: Exception) -> EndpointError:
        text = "Its answer is no chat completion." if isinstance(error, ValueError) else ""
        text = text or (str(error).replace(self._key, "[key]") if self._key else str(error))
        message = f"The endpoint failed: {text[:_MESSAGE_CHARS]}"
        if isinstance(error, openai.BadRequestError) and _TOO_LONG.search(text):
            return ContextFullError(message)
        self._failures += 1
        if isinstance(error, openai.AuthenticationError | openai.PermissionDeniedError):
            self.stopped = UsageError(f"{message} Set {KEY_VARIABLE} to a key that it accepts.")
        elif isinstance(error, openai.NotFoundError):
            self.stopped = UsageError(f"{message} Check --model, and --endpoint, which often ends in /v1.")
        elif self._failures >= _MAX_FAILURES:
            self.stopped = self.stopped or EndpointError(message)
        return EndpointError(message)
