"""Build frozen dataclasses from plain YAML or JSON values, checking each against its annotation."""

import dataclasses
import json
import math
from contextlib import suppress
from dataclasses import dataclass
from types import UnionType
from typing import Annotated, Any, ClassVar, Literal, TypeVar, Union, cast, get_args, get_origin, get_type_hints

from vidcap.errors import VidcapError, nearest

T = TypeVar("T")

_NAMES = {int: "a whole number", float: "a number", bool: "true or false", str: "text"}


@dataclass(frozen=True)
class Range:
    """Inclusive bounds on an annotated number."""

    low: float
    high: float = math.inf


Count = Annotated[int, Range(1)]
Natural = Annotated[int, Range(0)]
Share = Annotated[float, Range(0, 1)]
Weight = Annotated[float, Range(0)]


class Kind:
    """The base of a family of settings. Each subclass is registered by its `kind`; the base's is the default."""

    kind: str
    kinds: ClassVar[dict[str, Any]]

    def __init_subclass__(cls) -> None:
        if Kind in cls.__bases__:
            cls.kinds = {}
        elif "kind" in vars(cls):
            cls.kinds[cls.kind] = cls


def to_plain(settings: Any) -> Any:
    """The dicts, lists and scalars from which `from_plain` builds `settings` again."""
    return json.loads(json.dumps(settings, default=dataclasses.asdict))


def from_plain(kind: type[T], value: Any) -> T:
    return cast(T, _build(kind, value, ""))


def flatten(plain: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested settings by the dotted keys that `--set` takes."""
    flat: dict[str, Any] = {}
    for key, value in plain.items():
        flat |= flatten(value, f"{prefix}{key}.") if isinstance(value, dict) else {f"{prefix}{key}": value}
    return flat


def _wrong(key: str, wanted: str, value: Any) -> VidcapError:
    return VidcapError(f"Setting '{key or 'recipe'}' must be {wanted}, not {value!r}.")


def _build(kind: Any, value: Any, key: str) -> Any:
    origin, arguments = get_origin(kind), get_args(kind)
    if origin is Annotated:
        number, bounds = _build(arguments[0], value, key), arguments[1]
        if not bounds.low <= number <= bounds.high:
            limits = f"at least {bounds.low}" if bounds.high == math.inf else f"from {bounds.low} to {bounds.high}"
            raise _wrong(key, limits, value)
        return number
    if origin in (Union, UnionType):
        return None if value is None else _build(arguments[0], value, key)
    if origin is Literal:
        if value not in arguments:
            raise _wrong(key, "one of " + ", ".join(arguments), value)
        return value
    if origin is tuple:
        return tuple(_build(arguments[0], item, key) for item in (value if isinstance(value, list) else [value]))
    if origin is dict or dataclasses.is_dataclass(kind):
        if not isinstance(value, dict):
            raise _wrong(key, "a mapping", value)
        if origin is dict:
            return {str(name): _build(arguments[1], item, f"{key}.{name}") for name, item in value.items()}
        if issubclass(kind, Kind):
            kind = kind.kinds[_build(Literal[tuple(kind.kinds)], value.get("kind") or kind.kind, f"{key}.kind")]
        return _build_dataclass(kind, value, f"{key}." if key else "")
    if kind is float and type(value) in (int, float, str):
        with suppress(ValueError):  # YAML reads 1e-3 as text
            if math.isfinite(float(value)):
                return float(value)
    elif type(value) is kind:
        return value
    raise _wrong(key, _NAMES[kind], value)


def _build_dataclass(kind: Any, value: dict[str, Any], prefix: str) -> Any:
    annotations = get_type_hints(kind, include_extras=True)
    hints = {field.name: annotations[field.name] for field in dataclasses.fields(kind)}
    for name in value:
        if name not in hints:
            raise VidcapError(f"Unknown setting '{prefix}{name}'. {nearest(str(name), hints)}")
    given = dict(value)
    for field in dataclasses.fields(kind):
        if field.default is field.default_factory is dataclasses.MISSING:
            if field.name not in given:
                raise VidcapError(f"Setting '{prefix}{field.name}' is missing.")
        elif (changes := given.get(field.name)) is None:  # a null stands for the default
            given.pop(field.name, None)
        elif dataclasses.is_dataclass(field.default) and isinstance(changes, dict):
            # A section's defaults are those of this field, which may differ from those of its class.
            defaults = to_plain(field.default)
            given[field.name] = changes | {name: item for name, item in defaults.items() if changes.get(name) is None}
    return kind(**{name: _build(hints[name], item, prefix + name) for name, item in given.items()})
