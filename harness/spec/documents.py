"""Parses YAML and JSON within limits, so that a small file can't take long or use much memory."""

import contextlib
import json
import unicodedata
from collections import Counter
from collections.abc import Sequence
from typing import Any

import yaml

MAX_DEPTH = 32
MAX_YAML_VALUES = 10_000
_TOO_DEEP = f"it is nested over the limit of {MAX_DEPTH} levels"


class _Loader(yaml.SafeLoader):
    """Refuses what PyYAML would silently read as something other than was meant."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                raise _refusal(f"the key {str(key.value)[:100]!r} is given twice", key.start_mark)
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)

    def construct_decimal(self, node: yaml.ScalarNode) -> int:
        # YAML 1.1 reads 010 as eight.
        return int(node.value) if node.value.isdecimal() else self.construct_yaml_int(node)


_Loader.add_constructor("tag:yaml.org,2002:int", _Loader.construct_decimal)


def _refusal(problem: str, mark: Any) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(problem=problem, problem_mark=mark)


def parse_yaml(text: str) -> Any:
    """Raise YAMLError or ValueError for text that is invalid or over a limit."""
    # Editors and web pages put in spaces that only look like the one that YAML knows.
    text = "".join(" " if unicodedata.category(each) == "Zs" else each for each in text)
    values, sizes = 0, dict[str | None, int]()
    open_collections: list[tuple[str | None, int]] = []
    for event in yaml.parse(text, _Loader):
        if isinstance(event, yaml.CollectionStartEvent):
            open_collections.append((event.anchor, values))
            # An alias inside its own anchor expands without end.
            values, sizes[event.anchor] = values + 1, MAX_YAML_VALUES
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before = open_collections.pop()
            sizes[anchor] = values - before
        elif isinstance(event, yaml.NodeEvent):
            values += sizes.get(event.anchor, 1) if isinstance(event, yaml.AliasEvent) else 1
        if len(open_collections) > MAX_DEPTH:
            raise _refusal(_TOO_DEEP, event.start_mark)
        if values > MAX_YAML_VALUES:
            problem = f"it is over the limit of {MAX_YAML_VALUES:,} values, with its aliases expanded"
            raise _refusal(problem, event.start_mark)
    return yaml.load(text, _Loader)


def _without_repeats(pairs: Sequence[tuple[str, Any]]) -> dict[str, Any]:
    if len(mapping := dict(pairs)) < len(pairs):
        ((key, _),) = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"the key {key[:100]!r} is given twice")
    return mapping


def parse_json(text: str | bytes | bytearray) -> Any:
    """Raise ValueError for text that is invalid or over the limit."""
    with contextlib.suppress(RecursionError):
        if _depth(value := json.loads(text, object_pairs_hook=_without_repeats)) <= MAX_DEPTH:
            return value
    raise ValueError(_TOO_DEEP)


def _depth(value: object) -> int:
    items = list(value.values()) if isinstance(value, dict) else value
    return 1 + max(map(_depth, items), default=0) if isinstance(items, list) else 0
