"""Numbers and dates in the notations of spreadsheets, rewritten as 1234.5 and 2024-01-31.

The result is text again, so that `data.parsing` alone decides whether a column holds numbers and
which cells are unparseable, for files as for data frames.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from evenhand.data.arrow import matches
from evenhand.data.dates import (
    ISO_DATE,
    TIME_ZONE,
    USUAL_LAST_YEAR,
    Dates,
    as_iso,
    best_orders,
    read_dates,
    with_time_of_day,
)
from evenhand.data.files.cells import Cells
from evenhand.data.files.source import Dialect
from evenhand.utils.checks import Array
from evenhand.utils.warnings import warn

_USUAL_MARK: dict[str | None, str] = {",": ".", ";": ","}
"""Per separator, the decimal mark that files with it mostly have."""
_AMBIGUITIES = {
    "decimal": (
        "whose mark may be a decimal mark or part the thousands",
        "Say which is the decimal mark with --decimal . or --decimal ,",
    ),
    "dates": (
        "which may have the day or the month first",
        "Say which with --dates dmy or --dates mdy.",
    ),
}
"""Per flag, the problem of a cell that has two readings without it, and the remedy."""


class _Choice:
    """One choice of notation, "decimal" or "dates", in all the columns of a file.

    A cell with two readings may be read on an assumption, such as the notation of a model's training
    file. If other cells then show another notation, the file is refused. To follow those cells
    would make a row's decision depend on the rows beside it.
    """

    def __init__(self, flag: str, trained: Mapping[str, Any]) -> None:
        self._flag, self._trained = flag, trained
        self.shown: dict[str, str] = {}
        """Per column, the notation of its cells that have one reading."""
        self._assumed: dict[str, tuple[str, ValueError]] = {}

    def in_training(self, name: str) -> str | None:
        own = self._trained.get("columns", {}).get(name, {})
        return own.get(self._flag) or self._trained.get(self._flag)

    def throughout(self) -> str | None:
        """The notation, if all the columns that show one agree."""
        shown = set(self.shown.values())
        return shown.pop() if len(shown) == 1 else None

    def error(self, cells: Cells, ambiguous: Array, more: str = "") -> ValueError:
        problem, remedy = _AMBIGUITIES[self._flag]
        return cells.error(ambiguous, problem + more, remedy)

    def assume(self, notation: str, cells: Cells, ambiguous: Array) -> None:
        if cells.name not in self._assumed:
            trained = notation == self.in_training(cells.name)
            cause = "the model was trained with" if trained else "by itself it would be read with"
            more = (
                f": {cause} --{self._flag} {notation} but other cells of this file show otherwise"
            )
            self._assumed[cells.name] = notation, self.error(cells, ambiguous, more)
        self.check()

    def check(self) -> None:
        """Refuse an assumption that its column contradicts, or a notation that is new since training."""
        new = {shown for name, shown in self.shown.items() if shown != self.in_training(name)}
        for name, (notation, error) in self._assumed.items():
            if ({self.shown[name]} if name in self.shown else new) - {notation}:
                raise error


class Normalizer:
    """Settles the decimal mark and date order of each column.

    A flag comes first, then a model's training file, and then the cells that allow one reading. What
    a batch settles holds for the later ones.
    """

    def __init__(self, dialect: Dialect, separator: str | None, groups: Collection[str]) -> None:
        self._dialect, self._separator = dialect, separator
        self._groups = set(groups) - dialect.numbers
        self._marks, self._orders = (_Choice(flag, dialect.trained) for flag in _AMBIGUITIES)
        self.facts: dict[str, dict[str, Any]] = defaultdict(dict)
        """Per column, how it was read. See `DataFile.reading`."""
        self.commas = False
        """Whether commas have parted the thousands in any column."""

    def normalize(
        self,
        columns: Mapping[str, pa.Array],
        rows: Array,
        typed: Mapping[str, Array],
        as_is: Collection[str],
    ) -> dict[str, pa.Array]:
        """`rows` holds the row numbers, for messages. Cells marked in `typed` stay as they are.

        The columns in `as_is` stay too, unless a model's training file had them trimmed as text.
        """
        words = {n for n in self._dialect.decisive if self._in_training(n, "text")}
        names = (name for name in columns if name in words or name not in as_is)
        texts = [Cells(name, columns[name], rows, typed.get(name)) for name in names]
        others = [cells for cells in texts if cells.name not in words]
        dated = {cells for cells in others if cells.mostly(cells.dated)}
        numeric = [cells for cells in others if cells not in dated and self._is_numeric(cells)]
        for cells in numeric:  # all of them first, since one column's mark may settle another's
            if cells.name not in self._marks.shown and (mark := cells.evident_mark()):
                self._marks.shown[cells.name] = mark
        self._marks.check()
        normalized = {}
        for cells in texts:
            if cells in numeric:
                levels = self._as_numbers(cells)
            else:
                levels = self._as_dates(cells) if cells in dated else self._as_text(cells)
            normalized[cells.name] = cells.rewritten(levels)
        self._orders.check()
        return normalized

    def _in_training(self, name: str, fact: str) -> Any:
        return self._dialect.trained.get("columns", {}).get(name, {}).get(fact)

    def _as_text(self, cells: Cells) -> pa.Array:
        if cells.is_text:
            self.facts[cells.name]["text"] = True
        return cells.levels

    def _is_numeric(self, cells: Cells) -> bool:
        """Whether to read numbers. In a column of groups, "$100" and "€100" must stay apart."""
        if self._in_training(cells.name, "decimal"):
            return True
        mostly = cells.mostly(cells.numeric, typed=True)
        return mostly and (cells.name not in self._groups or cells.bare.equals(cells.plain))

    def _as_numbers(self, cells: Cells) -> pa.Array:
        marks, mark = self._marks, self._dialect.decimal
        if mark is None and cells.ambiguous().any():
            mark = self._mark_of_ambiguous(cells)
        if mark := mark or marks.shown.get(cells.name) or marks.throughout():
            self.facts[cells.name]["decimal"] = mark
        if mark == "." and not self.commas:
            self.commas = bool(cells.with_commas().any())
        return cells.as_numbers(mark or ".")

    def _mark_of_ambiguous(self, cells: Cells) -> str:
        """The decimal mark of a column with cells such as 1,200."""
        marks, ambiguous = self._marks, cells.ambiguous()
        own, assumed = marks.shown.get(cells.name), self._mark_by_itself(cells)
        if assumed and (cells.name in self._dialect.decisive or not own):
            marks.assume(assumed, cells, ambiguous)
            return assumed
        mark, commas = own or marks.throughout(), cells.ambiguous(",")
        # Among numbers with a decimal point, one comma may as well be a slip.
        slip = mark == "." and not assumed and commas.sum() == cells.with_commas().sum() == 1
        if mark is None or slip:
            raise marks.error(cells, commas if commas.any() else ambiguous)
        return mark

    def _mark_by_itself(self, cells: Cells) -> str | None:
        """The decimal mark under which ambiguous cells are read whatever the other cells show."""
        training, money = self._dialect.trained, self._of_money(cells)
        trained, flagged = self._marks.in_training(cells.name), "decimal" in training
        if trained == "." and not (flagged or training.get("commas") or cells.ambiguous(".").any()):
            trained = None  # decimal points alone do not say what a comma means
        if trained is None:
            settled = self._marks.throughout() and cells.name not in self._dialect.decisive
            return money or (None if settled else self._default_mark(cells))
        moved = self._separator != training.get("separator")
        if moved and _USUAL_MARK.get(self._separator, trained) != trained:
            return money  # another separator may have brought its own decimal mark
        return trained if flagged or money in (None, trained) else None

    def _of_money(self, cells: Cells) -> str | None:
        """The decimal mark under which amounts such as $48,310 are whole, if the file agrees.

        Only prices such as that of fuel have three decimals. So "1,459 €" stays ambiguous, unless
        commas separate the file's cells.
        """
        commas, points = cells.ambiguous(","), cells.ambiguous(".")
        if cells.all_money(commas) and not points.any():
            return "." if self._separator == "," or cells.in_point_currency(commas) else None
        if cells.all_money(points) and not commas.any() and not cells.in_point_currency(points):
            return "," if self._separator == ";" else None
        return None

    def _default_mark(self, cells: Cells) -> str | None:
        """1.200 has a decimal point, unless a semicolon or a currency such as € casts doubt on that."""
        points = cells.ambiguous(".")
        doubtful = cells.all_money(points) and not cells.in_point_currency(points)
        return None if doubtful or self._separator == ";" or cells.ambiguous(",").any() else "."

    def _as_dates(self, cells: Cells) -> pa.Array:
        """The levels as ISO dates. Cells that are mostly no dates, such as 20-45-67, are codes."""
        if matches(cells.plain, ISO_DATE)[cells.dated].all():
            return with_time_of_day(cells.levels)
        dialect, name = self._dialect, cells.name
        last_year = dialect.last_year or dialect.trained.get("last_year")
        chosen = dialect.dates or self._orders.shown.get(name)
        orders = dict.fromkeys(filter(None, [chosen, self._orders.in_training(name), "dmy", "mdy"]))
        # A cell with a zone keeps its text, since the ISO dates that are written here have none.
        unzoned = pc.if_else(cells.dated & ~matches(cells.plain, TIME_ZONE), cells.plain, "")
        readings = read_dates(unzoned, orders, last_year or USUAL_LAST_YEAR)
        known = name in self._orders.shown or self._in_training(name, "decade")
        if not known and not any(cells.mostly(~np.isnat(one.local)) for one in readings.values()):
            return self._as_text(cells)
        order = self._order_of(cells, readings, chosen)
        moments, _, short = readings[order]
        valid = ~np.isnat(moments)
        if chosen and not cells.mostly(valid):
            remedy = "Use one order throughout, and name it with --dates."
            raise cells.error(
                cells.dated & ~valid, f"which is no date in the order {order}", remedy
            )
        if dialect.last_year is None and short.any():
            _check_century(cells, moments, short, last_year, self._in_training(name, "decade"))
        if valid.any():
            self.facts[name]["decade"] = int(_years(moments[valid]).min()) // 10 * 10
        return pc.if_else(valid, as_iso(moments), cells.levels)

    def _order_of(self, cells: Cells, readings: Mapping[str, Dates], chosen: str | None) -> str:
        """The order that was `chosen`, or else the first order that fits the most cells."""
        orders, name = self._orders, cells.name
        order, *rivals = [chosen] if chosen else best_orders(readings)
        trained = orders.in_training(name)
        if not rivals:
            self.facts[name]["dates"] = order
        if self._dialect.dates:
            return order
        if not rivals:
            orders.shown[name] = order
            rivals = [trained] if trained and name in self._dialect.decisive else []
        for rival in rivals:
            gap = readings[order].local - readings[rival].local
            if (ambiguous := ~np.isnat(gap) & (gap != np.timedelta64(0, "s"))).any():
                if trained is None or trained not in (order, rival):
                    raise orders.error(cells, ambiguous)
                orders.assume(trained, cells, ambiguous)
        return order


def _years(moments: Array) -> Array:
    return 1970 + moments.astype("datetime64[Y]").astype(int)


def _check_century(
    cells: Cells, moments: Array, short: Array, last_year: int | None, decade: int | None
) -> None:
    """Refuse a year of two digits that may as well lie in another century, where no flag says.

    Without a `last_year` from training, a year in the future is doubtful: it may be a year of birth.
    With one, a year is doubtful if the year a century later has come by now, and lies nearer to
    `last_year` than the year itself does to the first `decade` of training.
    """
    today = np.datetime64("today")
    if last_year is None:
        doubtful, problem = moments >= today + 1, "whose year may be in this century or the last"
    else:
        years = _years(np.where(short, moments, today))
        nearer = years + 100 - last_year < (decade or last_year) - years
        doubtful = nearer & (years + 100 <= _years(np.array(today)))
        problem = f"whose year may have come after the model's --last-year {last_year}"
    if (doubtful & short).any():
        remedy = f"Name the latest year that a date can have, as in --last-year {str(today)[:4]}."
        raise cells.error(doubtful & short, problem, remedy)
    if last_year is None:
        warn(
            f"Column {cells.name!r} has years of two digits. They are read as 1969 or later; "
            "--last-year names another hundred years."
        )
