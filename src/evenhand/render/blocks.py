"""What a document is made of. A document is a series of sections, each with a list of blocks."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

from evenhand.render.charts import Chart

GOOD, OPEN, BAD, QUIET, NOTICE = "good", "open", "bad", "quiet", "notice"
"""The page's styles: green, amber and red text, grey text, and a highlighted paragraph."""


class Styled(str):
    """A paragraph or a cell that has a `style` on the page, and may have small lines `below` it."""

    style: str
    below: Sequence[str]

    def __new__(cls, text: str, style: str = "", below: Sequence[str] = ()) -> Self:
        styled = super().__new__(cls, text)
        styled.style, styled.below = style, below
        return styled


def quiet(texts: Iterable[str]) -> list[str]:
    return [Styled(text, QUIET) for text in texts]


class Strip(NamedTuple):
    """A cell that the page draws along an `axis`: a shaded `band`, and a mark with its interval.

    `mark` is a value and its two limits, any of which may be NaN. `earlier` is a second, hollow mark.
    """

    axis: tuple[float, float]
    band: Sequence[float]
    mark: Sequence[float]
    earlier: Sequence[float] | None = None


@dataclass(frozen=True)
class TableBlock:
    """Cells by the title of their column.

    Text aligns the columns in `right` to the right. `headings` has a heading to put above some rows,
    by their positions. `style` and `column_styles` name classes of the page's style sheet.
    """

    columns: Mapping[str, Sequence[Any]]
    right: Collection[str] = ()
    headings: Mapping[int, str] = field(default_factory=dict)
    style: str = ""
    column_styles: Mapping[str, str] = field(default_factory=dict)

    @property
    def rows(self) -> list[tuple[Any, ...]]:
        return list(zip(*self.columns.values(), strict=True))


class Blanks(NamedTuple):
    """Lines to write on, each with its label."""

    labels: Sequence[str]


Block = str | TableBlock | Chart | Blanks | Mapping[str, Any]
"""A paragraph or a table. For the page alone, also a chart, blanks, or facts by their names."""


@dataclass(frozen=True)
class Section:
    """Blocks under a `title`, which may be empty, and a short `status` beside the title.

    On the page, the title is a heading of this `level`. With a `tone`, it is a banner in that style.
    """

    title: str
    blocks: Sequence[Block] = ()
    status: str = ""
    level: int = 2
    tone: str = ""


Document = Iterator[Section]
