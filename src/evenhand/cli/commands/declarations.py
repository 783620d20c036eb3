"""The values of `by` and `given` in a rule file, as groupings."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

from evenhand.artifacts.archive.registry import subclasses
from evenhand.rules.groupings.axes import Bins, Merged
from evenhand.rules.groupings.base import Grouping
from evenhand.rules.groupings.categories import Categories
from evenhand.rules.groupings.crossed import CrossedNoisy
from evenhand.rules.groupings.noisy import Noisy, from_counts
from evenhand.utils.checks import check_choice


class Columns:
    """Reads them under the file's keys `merge` and `unknown`, which hold for every rule.

    `call` calls a constructor with a table's keys, and then any columns.
    """

    def __init__(
        self, merge: Mapping[str, Mapping[str, Any]], unknown: str, call: Callable[..., Any]
    ) -> None:
        self._merged = {name: Merged(name, groups) for name, groups in merge.items()}
        self._unknown, self._call = unknown, call

    def grouping(self, entry: Any) -> Any:
        """The value of `by`: a column's name, a table that declares a grouping, or a list of those."""
        found = self._declared(entry)
        parts = found if isinstance(found, list) else [found]
        axes = [part for part in parts if not isinstance(part, Grouping)]
        if self._unknown == "group" or not axes:
            return found
        whole = [part for part in parts if isinstance(part, Grouping)]
        return [*whole, Categories(*axes, unknown=self._unknown)]

    def strata(self, entry: Any) -> Any:
        """The value of `given`: a column's name, a table of `column` and `edges`, or a list of those."""
        if isinstance(entry, list):
            return [self.strata(part) for part in entry]
        return self._call(Bins, entry) if isinstance(entry, dict) else self._declared(entry)

    def _declared(self, entry: Any) -> Any:
        if isinstance(entry, list):
            return [self._declared(part) for part in entry]
        if not isinstance(entry, dict):
            return self._merged.get(entry, entry)
        options = dict(entry)
        if "noisy" in options:
            make, column = from_counts if "counts" in options else Noisy, options.pop("noisy")
            return self._call(make, {"column": column} | options)
        kinds = {
            tag: kind for tag, kind in subclasses(Grouping).items() if kind is not CrossedNoisy
        }
        for key in options.keys() & kinds.keys():
            columns = self._declared(options.pop(key))
            if "unknown" in inspect.signature(kinds[key]).parameters:
                options.setdefault("unknown", self._unknown)
            return self._call(
                kinds[key], options, *(columns if isinstance(columns, list) else [columns])
            )
        for key in options:
            check_choice("A key of by", key, ("column", "edges", *kinds))
        return self._call(Bins, options)
