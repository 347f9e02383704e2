"""JSON from another process, within limits.

The standard library's parser, because msgspec refuses the lone surrogates that models do write.
"""

import json
import math
from typing import Any

MAX_BYTES = 64 * 2**20
MAX_DEPTH = 128


class BadInput(ValueError):
    """What was sent can't be read. The text says why, and quotes none of it."""


def read_object(data: bytes) -> dict[str, Any]:
    """Parse one JSON object, or raise `BadInput`."""
    if len(data) > MAX_BYTES:
        raise BadInput(f"the input is larger than {MAX_BYTES >> 20} MiB")
    too_deep = BadInput(f"the input is nested more than {MAX_DEPTH} deep")
    try:
        value = json.loads(data.decode("utf-8-sig"), parse_float=_finite, parse_constant=_finite)
    except UnicodeDecodeError:
        raise BadInput("the input is not UTF-8") from None
    except json.JSONDecodeError as error:
        raise BadInput(f"the input is not JSON: {error}") from None
    except ValueError:
        raise BadInput("the input has a number that is not finite, or has thousands of digits") from None
    except RecursionError:
        raise too_deep from None
    if not isinstance(value, dict):
        raise BadInput("the input is not a JSON object")
    level: list[Any] = [value]
    for _ in range(MAX_DEPTH):
        inside = (item for each in level for item in (each.values() if type(each) is dict else each))
        if not (level := [item for item in inside if type(item) in (dict, list)]):
            return value
    raise too_deep


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(text)
    return number
