"""How an object is stored: the tag and fields of the format, apart from any class's own layout."""

import re
from collections.abc import Callable
from copy import copy
from dataclasses import dataclass, field
from typing import Any

Values = dict[str, Any]
ABSENT = object()
"""As a default: the attribute is not set, as in an estimator that is not fitted."""


@dataclass(frozen=True)
class Codec:
    """The stored form of one class.

    `fields` names the stored fields, each followed by ":attribute" where the attribute has another
    name. An older archive may lack a field that ends in "?", which is then None, and one that has an
    entry in `defaults`.

    `write` gives further stored fields of an object, and `read` further attributes from all stored
    fields. With `constructed`, the fields are the arguments of the class's constructor. `kind` is
    the class or, if that needs an extra, a function that imports it. Where classes share a tag, the
    first whose codec `matches` the stored fields is built.
    """

    tag: str
    kind: Any
    fields: str = ""
    defaults: Values = field(default_factory=dict)
    write: Callable[[Any], Values] = lambda _: {}
    read: Callable[[Values], Values] = lambda _: {}
    matches: Callable[[Values], bool] = lambda _: True
    constructed: bool = False

    @property
    def attributes(self) -> dict[str, str]:
        entries = (entry.split(":") for entry in self.fields.replace("?", "").split())
        return {entry[0]: entry[-1] for entry in entries}

    def encode(self, value: Any) -> Values:
        """The stored fields."""
        stored = {name: getattr(value, own, ABSENT) for name, own in self.attributes.items()}
        return {name: v for name, v in stored.items() if v is not ABSENT} | self.write(value)

    def decode(self, stored: Values) -> Any:
        """Build the object. Unless it is `constructed`, its constructor is bypassed."""
        defaults = dict.fromkeys(re.findall(r"(\w+)\S*\?", self.fields)) | self.defaults
        stored = {name: v if v is ABSENT else copy(v) for name, v in defaults.items()} | stored
        values = {attribute: stored[name] for name, attribute in self.attributes.items()}
        values = {name: v for name, v in (values | self.read(stored)).items() if v is not ABSENT}
        kind = self.kind if isinstance(self.kind, type) else self.kind()
        if self.constructed:
            return kind(**values)
        built = object.__new__(kind)
        vars(built).update(values)
        return built


CODECS: list[Codec] = []
"""All registered codecs. Rule files look up their groupings and solvers here too."""


def register(tag: str, kind: Any, fields: str = "", **options: Any) -> None:
    """Let archives hold a class. Its tag and fields then change only with a new version."""
    options.setdefault("constructed", hasattr(kind, "get_params"))
    CODECS.append(Codec(tag, kind, fields, **options))


def codec_of(value: Any) -> Codec | None:
    """The value's codec, if any. A class that needs an extra is matched by name, not imported."""
    kind = type(value)
    name = kind.__name__ if kind.__module__.startswith("evenhand.") else None
    found = (c for c in CODECS if (c.kind is kind if isinstance(c.kind, type) else c.tag == name))
    return next(found, None)


def decode(tag: str, stored: Values) -> Any:
    """Build the object that has this tag and these stored fields."""
    return next(c for c in CODECS if c.tag == tag and c.matches(stored)).decode(stored)


def subclasses(base: type) -> dict[str, Any]:
    """The registered subclasses of a class, by their tags in lower case."""
    imported = (codec for codec in CODECS if isinstance(codec.kind, type))
    return {c.tag.casefold(): c.kind for c in imported if issubclass(c.kind, base)}
