"""An event on its way to handlers: encoded once, and decoded for each.

Strings and frozen structs are safe to share, so only the fields that can be changed are encoded, and of those
only the ones that some handler reads. The others are left as the host gave them, where no handler can reach.
"""

from collections.abc import Callable, Collection, Iterable, Mapping
from functools import cache, partial
from typing import Any

import msgspec
from msgspec import inspect
from msgspec.structs import astuple, force_setattr, replace

from ._errors import HostError, InvalidMessage
from ._hook import Hook
from ._wire import pack, unpack, unpacker

Decoders = tuple[tuple[str, Callable[[bytes], Any]], ...]

# Filled for each handler by its own actor, and so never sent.
_PERSONAL = ("context", "plugin_config")
_BULKY = 4096
_SHAREABLE = frozenset({str, int, float, bool, type(None)})
_SCALARS = (
    inspect.NoneType, inspect.BoolType, inspect.IntType, inspect.FloatType, inspect.StrType,
    inspect.BytesType, inspect.LiteralType, inspect.EnumType,
)  # fmt: skip


class Envelope(msgspec.Struct, gc=False):
    """`parts` and `ctx_parts` hold the encoded mutable fields; `error` says why one could not be encoded."""

    event: Any
    ctx: Any
    parts: dict[str, bytes]
    ctx_parts: dict[str, bytes]
    error: str | None = None
    #: For each of `parts`, a function that makes a handler's own copy.
    copiers: dict[str, Callable[[], Any]] = {}
    #: Some part is large enough to be worth leaving encoded until a handler reads it.
    bulky: bool = False
    #: Each part is a dict of strings and numbers, of which `event` holds a copy that is not the host's.
    flat: bool = True

    def size(self) -> int:
        """Return roughly how many bytes it keeps alive, once detached."""
        parts = (*self.parts.values(), *self.ctx_parts.values())
        return sum(map(len, parts)) + _text_size(self.event) + _text_size(self.ctx)

    def detached(self) -> "Envelope":
        """Return a copy that keeps none of the host's mutable objects alive."""
        event = replace(self.event, **_blanks(self.event.__class__))
        return replace(self, event=event, ctx=replace(self.ctx, **_blanks(self.ctx.__class__)), flat=False)

    def without(self, blanks: Mapping[str, Any]) -> "Envelope":
        """Return a copy with `blanks` in place of those fields of the event."""
        envelope = self.fork(replace(self.event, **blanks))
        for name in blanks.keys() & self.parts.keys():
            envelope.put(name, name, blanks[name], unpack)
        return envelope

    def fork(self, event: Any) -> "Envelope":
        return replace(self, event=event, parts=dict(self.parts), copiers=dict(self.copiers))

    def put(self, name: str, wire_name: str, value: Any, decode: Callable[[bytes], Any]) -> None:
        """Encode a mutable field of the event, or raise `InvalidMessage`."""
        data = self.parts[name] = pack(value, wire_name)
        # Most tools' params hold only strings and numbers. Copying those is six times faster than decoding.
        if type(value) is dict and _SHAREABLE.issuperset(map(type, value.values())):
            value, self.event = value.copy(), self.event.__copy__()
            force_setattr(self.event, name, value)
            self.copiers[name] = value.copy
        else:
            self.flat = False
            self.copiers[name] = partial(decode, data)
            self.bulky |= len(data) > _BULKY


class Unopened:
    """Stands in for an event whose handler only ever reads its fields, and decodes each one when it does."""

    def __init__(self, envelope: Envelope) -> None:
        self._envelope = envelope

    def __getattr__(self, name: str) -> Any:
        copy = self._envelope.copiers.get(name)
        return self.__dict__.setdefault(name, copy() if copy else getattr(self._envelope.event, name))

    def __repr__(self) -> str:
        return repr(self._envelope.event)  # For debuggers, which alone can see it.


class Packer:
    """Makes the envelopes of one hook, for handlers that between them can reach `reads` (None: all)."""

    def __init__(self, hook: Hook, reads: Collection[str] | None) -> None:
        self._hook = hook
        self._event_fields = _wire_names(hook.event, decoders(hook.event, reads))
        reads_ctx = reads is None or "context" in reads
        self._ctx_fields = _wire_names(hook.context, decoders(hook.context, None if reads_ctx else ()))
        shared = {*hook.context.__struct_fields__} & {*hook.event.__struct_fields__}
        self._from_event = tuple(shared) if reads_ctx else ()
        self._from_context = [name for name in hook.from_context if reads is None or name in reads]

    def seal(self, event: Any, ctx: Any) -> Envelope:
        """Check what the host passed, raising `HostError` if it is malformed, and encode it."""
        hook = self._hook
        what = "event"
        try:
            try:
                event = msgspec.convert(event, hook.event)
            except msgspec.ValidationError:
                event = _with_any_keys(event, hook.event)
            what = "context"
            ctx = msgspec.convert(_own_context(hook, event) if ctx is None else ctx, hook.context)
        except (msgspec.ValidationError, UnicodeError) as error:
            raise HostError(f"bad {what} for {hook.name}: {error}") from None
        if self._from_context:
            event = _fill(event, ctx, self._from_context)
        if self._from_event:
            ctx = _fill(ctx, event, self._from_event)
        if hook.derive is not None:
            event = hook.derive(event)
        envelope = Envelope(event, ctx, {}, {})
        try:
            for name, wire_name, decode in self._event_fields:
                if (value := getattr(event, name)) is not None:
                    envelope.put(name, wire_name, value, decode)
            for name, wire_name, _ in self._ctx_fields:
                if (value := getattr(ctx, name)) is not None:
                    envelope.ctx_parts[name] = pack(value, wire_name)
        except InvalidMessage as error:
            envelope.error = str(error)
        return envelope

    def rewrite(self, envelope: Envelope, changes: Mapping[str, Any]) -> Envelope:
        """Return the envelope of the same event with `changes`. The other fields are not encoded again."""
        before = envelope.event
        event = replace(before, **changes)
        if self._hook.derive is not None:
            event = self._hook.derive(event)
        envelope = envelope.fork(event)
        for name, wire_name, decode in self._event_fields:
            if (value := getattr(event, name)) is not getattr(before, name):
                envelope.put(name, wire_name, value, decode)
        return envelope


def decoders(struct: type, reads: Collection[str] | None) -> Decoders:
    """Return a decoder for each mutable field of `struct` that is among `reads`."""
    return tuple(
        (name, _decoder(_types(struct)[name])) for name in _blanks(struct) if reads is None or name in reads
    )


def flatten(value: Any, parts: Mapping[str, bytes], reads: Collection[str] | None) -> dict[str, bytes]:
    """Encode an event or context for another process, field by field, reusing the `parts` already encoded."""
    flat = {}
    for name, wire_name, item in zip(
        value.__struct_fields__, value.__struct_encode_fields__, astuple(value), strict=True
    ):
        if name in _PERSONAL or (reads is not None and name not in reads):
            continue
        if name in parts:
            flat[wire_name] = parts[name]
        elif item is not None:
            flat[wire_name] = pack(item, wire_name)
    return flat


def unflatten(struct: type, flat: Mapping[str, bytes]) -> Any:
    """Undo `flatten`. A field that was left out is None."""
    return struct(
        **{
            name: decode(flat[wire_name]) if wire_name in flat else None
            for name, wire_name, decode in _all_decoders(struct)
        }
    )


def _with_any_keys(fields: Any, struct: Any) -> Any:
    """Convert an event whose free-form dicts may have keys that are not strings, as a struct's may."""
    given = fields if isinstance(fields, dict) else {}
    free = [
        field
        for field in msgspec.structs.fields(struct)
        if field.type in (dict[str, Any], dict[str, Any] | None)
        and type(given.get(field.encode_name)) is dict
    ]
    event = msgspec.convert(given | {field.encode_name: {} for field in free} or fields, struct)
    return replace(event, **{field.name: given[field.encode_name] for field in free})


def _own_context(hook: Hook, event: Any) -> object:
    return event.context if isinstance(event.context, hook.context) else {}


def _fill(target: Any, source: Any, names: Iterable[str]) -> Any:
    missing = {
        name: value
        for name in names
        if (value := getattr(source, name)) is not None and getattr(target, name) in (None, "")
    }
    return replace(target, **missing) if missing else target


@cache
def _all_decoders(struct: Any) -> list[tuple[str, str, Callable[[bytes], Any]]]:
    fields = msgspec.structs.fields(struct)
    return [(f.name, f.encode_name, _decoder(f.type)) for f in fields if f.name not in _PERSONAL]


@cache
def _types(struct: Any) -> dict[str, Any]:
    return {field.name: field.type for field in msgspec.structs.fields(struct) if field.name not in _PERSONAL}


@cache
def _blanks(struct: type) -> dict[str, None]:
    """Map each mutable field to None."""
    return {name: None for name, kind in _types(struct).items() if not _frozen(inspect.type_info(kind), ())}


@cache
def _decoder(kind: Any) -> Callable[[bytes], Any]:
    return unpack if _untyped(inspect.type_info(kind)) else unpacker(kind)


def _untyped(kind: inspect.Type) -> bool:
    """Say whether decoding gives a `kind` with no help, which is a quarter faster."""
    if isinstance(kind, inspect.UnionType):
        return all(map(_untyped, kind.types))
    if isinstance(kind, inspect.ListType):
        return _untyped(kind.item_type)
    if isinstance(kind, inspect.DictType):
        return _untyped(kind.key_type) and _untyped(kind.value_type)
    return isinstance(kind, inspect.AnyType | inspect.StrType | inspect.NoneType)


def _frozen(kind: inspect.Type, within: tuple[type, ...]) -> bool:
    if isinstance(kind, inspect.Metadata):
        return _frozen(kind.type, within)
    if isinstance(kind, inspect.UnionType):
        return all(_frozen(each, within) for each in kind.types)
    if isinstance(kind, inspect.StructType) and kind.cls.__struct_config__.frozen and kind.cls not in within:
        return all(_frozen(field.type, (*within, kind.cls)) for field in kind.fields)
    return isinstance(kind, _SCALARS)


def _wire_names(struct: Any, chosen: Decoders) -> list[tuple[str, str, Callable[[bytes], Any]]]:
    wire_names = dict(zip(struct.__struct_fields__, struct.__struct_encode_fields__, strict=True))
    return [(name, wire_names[name], decode) for name, decode in chosen]


def _text_size(value: Any) -> int:
    size = 0
    for item in astuple(value):
        if item is None:
            continue
        if isinstance(item, str | bytes):
            size += len(item)
        elif isinstance(item, msgspec.Struct):
            size += _text_size(item)
    return size
