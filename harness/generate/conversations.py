"""Stores each conversation in a file, which is replaced whole whenever a reply or a verdict arrives."""

import dataclasses
import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from harness.errors import UsageError
from harness.results.storage import write_atomically
from harness.spec.sources import type_adapter


@dataclass
class Turn:
    prompt: str
    reply: str
    finish_reason: str | None = None
    reasoning: str | None = None
    # Some endpoints give no counts.
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    # The name of its result's file, once it is judged.
    result: str | None = None


@dataclass
class Conversation:
    # The version of this format.
    conversation: Literal[1]
    model: str
    problem: str
    sample: int
    parameters: dict[str, Any]
    turns: list[Turn] = field(default_factory=list)

    def messages(self, prompt: str) -> list[dict[str, str]]:
        """Return everything that was said, and then `prompt`."""
        texts = [*(text for turn in self.turns for text in (turn.prompt, turn.reply)), prompt]
        # Some endpoints refuse an empty message.
        return [
            {"role": "assistant" if number % 2 else "user", "content": text if text.strip() else "(no reply)"}
            for number, text in enumerate(texts)
        ]


def read_conversation(path: Path) -> Conversation | None:
    try:
        conversation: Conversation = type_adapter(Conversation).validate_python(json.loads(path.read_bytes()))
    except FileNotFoundError:
        return None
    except ValueError:
        raise UsageError(
            f"{path} is damaged, or comes from a later version. Remove it to ask for its replies again."
        ) from None
    return conversation


def write_conversation(conversation: Conversation, path: Path) -> None:
    write_atomically(path, f"{json.dumps(dataclasses.asdict(conversation))}\n".encode())
