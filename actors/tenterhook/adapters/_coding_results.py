"""A coding CLI's tool result as texts, and back.

Claude Code keeps the original result unless its replacement has the same shape. So the strings are taken out
for the plugins, and put back where they were.
"""

import re
from collections.abc import Iterator, Sequence
from copy import deepcopy
from typing import Any

# Where tools put their output, as opposed to a path or a title.
_MAIN = frozenset({"stdout", "content", "text", "result", "output"})
# These choose between shapes, as in {"type": "text"}.
_TAGS = frozenset({"type", "mode", "status", "mimeType", "media_type"})
_TAG = re.compile(r"[a-z_/]{1,32}")


def texts_of(result: Any) -> list[str]:
    """Return the strings in `result`, its main output first."""
    return [holder[key] for holder, key in _places([result])]


def with_texts(result: Any, texts: Sequence[str]) -> Any:
    """Return `result` with `texts` for its strings. If their number differs, all go in the first's place."""
    root = [deepcopy(result)]
    places = _places(root)
    if len(texts) != len(places):
        texts = ["\n".join(texts), *[""] * len(places)]
    for (holder, key), text in zip(places, texts, strict=False):
        holder[key] = text
    return root[0]


def _places(root: list[Any]) -> list[tuple[Any, Any]]:
    return sorted(_walk(root), key=lambda place: place[1] not in _MAIN)


def _walk(holder: Any) -> Iterator[tuple[Any, Any]]:
    for key, value in holder.items() if isinstance(holder, dict) else enumerate(holder):
        if isinstance(value, dict | list):
            yield from _walk(value)
        elif isinstance(value, str) and value and not (key in _TAGS and _TAG.fullmatch(value)):
            yield holder, key
