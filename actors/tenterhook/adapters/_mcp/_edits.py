"""What plugins did to one copy of a value, carried over to the others.

A result can say one thing three times: in a string of its own, in structured content, and in that content
written out as JSON. A plugin may have edited any of them, and what it removed from one must go from all.
"""

import json
from collections.abc import Mapping
from typing import Any

#: What became of each string that changed, or None if that can't be told.
Changes = Mapping[str, str | None]

_WITHHELD = "[withheld]"


def with_changes(original: Any, edited: Any, changes: Changes) -> Any:
    """Return `edited` with `changes` made to its strings. One that was changed in two ways is withheld."""
    if isinstance(edited, str):
        was = original if isinstance(original, str) and original in changes else edited
        text = changes.get(was, was)
        return text if text is not None and edited in (was, text) else _WITHHELD
    if isinstance(edited, dict):
        before = original if isinstance(original, dict) else {}
        return {name: with_changes(before.get(name), item, changes) for name, item in edited.items()}
    if isinstance(edited, list):
        items = original if _same_length(original, edited) else [None] * len(edited)
        return [with_changes(was, item, changes) for was, item in zip(items, edited, strict=True)]
    return edited


def both(original: Any, first: Any, second: Any) -> Any:
    """Return `original` with two sets of edits. Where they meet, the first stands."""
    if first == original:
        return second
    if second in (original, first):
        return first
    if all(isinstance(each, dict) for each in (original, first, second)):
        shared = original.keys() & first.keys() & second.keys()
        return {
            name: both(original[name], item, second[name]) if name in shared else item
            for name, item in first.items()
            if name in shared or name not in original
        }
    if _same_length(original, first, second):
        return list(map(both, original, first, second))
    return first


def parsed(text: str | None) -> Any:
    """Return the object or array that `text` spells in JSON, or None."""
    try:
        return json.loads(text) if text and text.lstrip().startswith(("{", "[")) else None
    except (ValueError, RecursionError):
        return None


def _same_length(*values: object) -> bool:
    lengths = {len(value) if isinstance(value, list) else None for value in values}
    return len(lengths) == 1 and None not in lengths
