"""A first rule file for a data file, with its guesses marked as such."""

import json
import re
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from evenhand.cli.commands import claims
from evenhand.cli.commands.labels import conventional_positive, label_key
from evenhand.cli.commands.persons import looks_like_ids, person_codes_in, person_column
from evenhand.cli.commands.protected import attributes_among
from evenhand.data.columns import Column, Numbers
from evenhand.data.favour import favour
from evenhand.data.files.reading import Batch, DataFile, Dialect, RowCount
from evenhand.data.files.source import header_key
from evenhand.data.labels import MANY_CLASSES
from evenhand.data.likeness import copies_among, is_id
from evenhand.data.parsing import UnparseableCellError, coerced, interpret, unparseable_cells
from evenhand.utils.atomic import replacing

LABEL = re.compile(r"\b(label|target|outcome|class|y|relevance)\b")
QUERY = re.compile(r"^(qid|query( id)?)$")
MAX_GROUPS = 12
"""A column with more values is no guess for groups or grades, and its numbers are cut into ranges."""
SMALL_GROUP = 400
"""The 95% interval of a rate on fewer rows reaches about 0.05 or further, the gap that is suggested."""
OPERATING_POINT = (
    "# top = 0.5         # select this share of the rows, highest scores first; or",
    "# threshold = 0.5   # select where the probability is above this",
    "# calibrate = true  # make the scores calibrated probabilities",
)
SCOPE = (
    "# top = [0.3, 0.7]  # keep the rule wherever 30% to 70% of the rows are selected",
    '# given = ""        # keep it within each value of this column, such as a product',
)
RARE = 0.01
"""Whole numbers from 0 are taken for counts if the highest is in under this share of the rows."""
LOSSES = (
    '# learner = { objective = "huber" }  # or "l1"; by default the squared error',
    '# learner = { objective = "poisson" }  # or "gamma" or "tweedie"',
    '# exposure = ""     # if the label is a total, such as claims: the column to divide it by',
)
PRICES = (
    'metric = "mean_score"  # or mean_residual, for actual less expected claims',
    "ratio = 0.9  # the lowest mean price over the highest",
)
DISTRIBUTION = (
    'metric = "selection_rate"  # or, without top: mean_score, mean_residual, mean_absolute_error, ...',
    "top = [0.05, 0.95]  # the groups are alike in how often they reach the highest 5% to 95%",
    "gap = 0.05  # highest minus lowest",
)


def write_starter(
    path: Path, dialect: Dialect, output: Path, label: str | None
) -> tuple[RowCount, list[str]]:
    """Write a rule file whose entries are guessed from the first batch of rows.

    Also returns any sentence on what it takes for selected.
    """
    if output.exists():
        raise ValueError(f"{output} exists already. Remove it, or name another file with -o.")
    file = DataFile(path, dialect, list(filter(None, [label])))
    chunks = file.chunks()
    chunk = next(chunks)
    names = [n for n in dict.fromkeys(file.names) if n and (n not in file.index or n == label)]
    twice = [name for name in names if name != label and file.first_difference(chunk, name)]
    names = [name for name in names if name not in twice]
    batch = file.batch(chunk, names)
    count = RowCount(path, len(chunk.rows), whole=False) if next(chunks, None) else file.count
    nested = [field.name for field in batch.table.schema if pa.types.is_nested(field.type)]
    columns = {name: batch.column(name) for name in names if name not in nested or name == label}
    starter = _Starter(batch, columns, label)
    text = starter.text(path.name, [*nested, *twice], dialect.missing)
    with replacing(output) as draft:
        draft.write_text(text, encoding="utf-8")
    return count, starter.selection()


def _typed(name: str, column: Column) -> tuple[Column, list[str]]:
    """The column as `fit` would read it, and its unparseable cells, to be offered as `missing`."""
    try:
        return interpret(name, column), []
    except UnparseableCellError:
        return Numbers(coerced(column.as_text())), unparseable_cells(column.as_text())


def as_toml(value: Any) -> str:
    """A value as TOML, escaped so that no text can end a string or a comment."""
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")


class _Starter:
    """Guesses the label, the groups and the columns to drop, and words them as a rule file."""

    def __init__(self, batch: Batch, columns: dict[str, Column], label: str | None) -> None:
        typed = {name: _typed(name, column) for name, column in columns.items()}
        self._numbers = {n: c.values for n, (c, _) in typed.items() if isinstance(c, Numbers)}
        self._ids = [name for name, (column, _) in typed.items() if is_id(name, column)]
        self._unparseable = {name: cells for name, (_, cells) in typed.items()}
        self._values = {name: column.as_text().merged()[0] for name, column in columns.items()}
        self._distinct = {name: len(values.levels) for name, values in self._values.items()}
        self._query = next((name for name in columns if QUERY.search(header_key(name))), None)
        self._sensitive = [name for name in attributes_among(columns) if name != label]
        taken = (label, self._query, *self._sensitive, *self._ids)
        others = {name: column for name, column in columns.items() if name not in taken}
        self._copies = copies_among(others, {name: columns[name] for name in self._sensitive})
        exposure = claims.exposure_among({n: v for n, v in self._numbers.items() if n != label})
        counts = claims.counts_among(self._numbers) if exposure and not self._query else []
        self._label = label or next(iter(counts), None) or self._guess_label()
        amounts = self._regresses and exposure != self._label
        insured = amounts and claims.are_claims(self._label, self._numbers[self._label])
        self._exposure = exposure if insured else None
        features = {n: c for n, c in others.items() if n not in (self._label, self._exposure)}
        self._leaks = claims.leaks_among(features, columns[self._label])
        self._person = None if self._query else self._guess_person(batch, list(columns))
        if self._person:
            person = person_codes_in(batch.table[self._person])
            self._ids = [
                n for n, (c, _) in typed.items() if n == self._person or is_id(n, c, person)
            ]

    def _guess_person(self, batch: Batch, names: list[str]) -> str | None:
        cells = {name: batch.table[name] for name in names}
        found = person_column(cells, [], [self._label], [cells[self._label]])
        return found if found and looks_like_ids(found, cells[found]) else None

    def _guess_label(self) -> str:
        limit = MAX_GROUPS if self._query else 2
        taken = *self._sensitive, *self._copies, self._query
        fitting = [
            n for n, count in self._distinct.items() if 2 <= count <= limit and n not in taken
        ]
        others = [n for n in self._distinct if n not in (*taken, *self._ids) and self._is_label(n)]
        named = [name for name in fitting if LABEL.search(header_key(name))]
        named += [name for name in others if LABEL.fullmatch(header_key(name))]
        if not (guesses := [*named, *fitting[::-1], *others[::-1]]):
            raise ValueError("No column holds classes or numbers to predict. Name it with --label.")
        return guesses[0]

    def _is_label(self, name: str) -> bool:
        return self._distinct[name] > 1 and (
            name in self._numbers or self._distinct[name] <= MANY_CLASSES
        )

    @cached_property
    def _regresses(self) -> bool:
        """Whether the label is an amount: many numbers, fractions, or counts that thin out from 0."""
        if self._query or self._label not in self._numbers or self._distinct[self._label] <= 2:
            return False
        numbers = self._numbers[self._label]
        values, counts = np.unique(numbers[np.isfinite(numbers)], return_counts=True)
        thinning = values[0] == 0 == counts.argmax() and counts[-1] < RARE * counts.sum()
        thinning |= claims.is_count(numbers) and bool(claims.exposure_among(self._numbers))
        return bool(len(values) > MAX_GROUPS or (values % 1).any() or thinning)

    @property
    def _several(self) -> bool:
        return self._distinct[self._label] > 2 and not (self._query or self._regresses)

    def text(self, source: str, unreadable: list[str], missing: Sequence[str]) -> str:
        """The whole rule file: one rule, and others as comments."""
        distinct = self._distinct
        others = [n for n in distinct if n not in (self._label, self._query, self._exposure)]
        named = [name for name in self._sensitive if name in others]
        few = [name for name in others if 2 <= distinct[name] <= MAX_GROUPS]
        ranges = [name for name in others if name in self._numbers and distinct[name] > MAX_GROUPS]
        usable = [name for name in named if name in (*few, *ranges)]
        examples = sorted([*few, *ranges], key=self._leaks.__contains__)[:1]
        groupings = sorted(usable, key=lambda n: (distinct[n], n in self._numbers)) or examples
        if not groupings:
            raise ValueError("No column holds a few groups that a rule could compare. Add one.")
        ids = [name for name in self._ids if name in others]
        hidden = dict.fromkeys((*unreadable, *ids, *named, *self._copies, *self._leaks))
        dropped = [name for name in hidden if name != groupings[0]]
        example = "# No column suggests a protected attribute, so this column is only an example."
        lines = [
            f"# Rules for {as_toml(source)}. Every line is a guess from the file: check each one.\n",
            f"label = {as_toml(self._label)}  # the column to predict",
            self._about_label(),
            "\n# The learner sees all other columns, but not those that a rule groups by.",
            f"drop = {as_toml(dropped)}  # no features either",
            *(
                f"# {as_toml(n)} is a copy or recoding of {as_toml(of)}."
                for n, of in self._copies.items()
            ),
            *(f"# {as_toml(name)} gives the label away." for name in self._leaks),
            self._about_missing(missing, [name for name in others if name not in dropped]),
            '# unknown = "omit"  # leave the rows of an unknown group out of the rules, and count them',
            "# keep = []         # columns that a rule groups by and the learner may see",
            "# categorical = []  # numbers that are codes",
            self._about_weight(),
            self._about_person(),
            *self._about_model(),
            "# confidence = 0.95 # set rows aside to certify the model\n",
            *([] if usable else [example]),
            *self._rule(groupings[0]),
            *self._scope(),
        ]
        for name in groupings[1:]:
            lines += ["", *(f"# {line}" for line in self._rule(name))]
        return "\n".join([*lines, ""])

    @property
    def _is_rate(self) -> bool:
        """Whether the label is already divided by an exposure."""
        name, labels = self._label, self._numbers.get(self._label, np.zeros(0))
        return bool(self._exposure and claims.is_rate(name, labels, self._numbers[self._exposure]))

    def _about_weight(self) -> str:
        if self._is_rate:
            return f"weight = {as_toml(self._exposure)}  # the label is already a rate per unit of this"
        return '# weight = ""       # a column of sample weights'

    def _about_claims(self) -> Sequence[str]:
        """The exposure, and the generalised linear model that is usual for a count or an amount."""
        labels, exposure = self._numbers[self._label], self._numbers[self._exposure or ""]
        counted = claims.is_count((labels * exposure).round(1) if self._is_rate else labels)
        loss = "poisson" if counted else "tweedie"
        total = f"exposure = {as_toml(self._exposure)}  # the label is a total: predict it per unit of this"
        learner = f'learner = "{loss}_regression"  # or trees: {{ objective = "{loss}" }}'
        return [learner] if self._is_rate else [total, learner]

    def _about_model(self) -> Sequence[str]:
        if self._exposure:
            return self._about_claims()
        if self._regresses:
            return LOSSES if np.nanmin(self._numbers[self._label]) >= 0 else LOSSES[:1]
        return () if self._query or self._several else OPERATING_POINT

    def _scope(self) -> Sequence[str]:
        if self._several:
            first = as_toml(self._values[self._label].levels[:1])
            return f"# classes = {first}  # keep the rule for these classes only", SCOPE[1]
        return () if self._query else SCOPE[self._regresses :]

    def _about_person(self) -> str:
        """Name a column of persons' ids if every row has one, and else only offer the key."""
        if self._person and self._values[self._person].codes.min() >= 0:
            return f"person = {as_toml(self._person)}  # the rows of one person count together"
        return '# person = ""       # a column of ids, if anyone has several rows'

    def _about_missing(self, missing: Sequence[str], features: list[str]) -> str:
        """Offer the words among numbers as missing values. Cells such as "12 kg" are left to `fit`."""
        cells = (cell for name in features for cell in self._unparseable[name])
        words = list(dict.fromkeys([*missing, *(c for c in cells if not re.search(r"\d", c))]))
        listed = as_toml(words[: MAX_GROUPS + len(missing)])
        entry = f"missing = {listed}" if words else "# missing = []    "
        return f"{entry}  # cells that mean no value"

    def _about_label(self) -> str:
        """The line after the label's: the query of a ranking, the task, or the positive class."""
        if self._query and self._label in self._numbers:
            return f"query = {as_toml(self._query)}  # documents are ranked within its values"
        self._query = None
        levels = self._values[self._label].levels
        if not self._is_label(self._label):
            problem = (
                f"holds {len(levels):,} values, and a label needs numbers, or two or a few classes"
            )
            raise ValueError(f"Column {self._label!r} {problem}.")
        if self._regresses:
            return 'task = "regression"  # the label is a number'
        if self._several:
            lines = [f"# Its {len(levels)} classes are {as_toml(sorted(levels))}."]
            good = [level for level in levels if favour(self._label, level) > 0]
            listed = as_toml(sorted(good)) if good else "[...]"
            lines.append(f"# positive = {listed}  # to make two of them, list the favourable ones")
            numeric = [
                '# task = "regression"  # to predict it as a number; the rule then needs top'
            ]
            return "\n".join(lines + numeric * (self._label in self._numbers))
        chosen, other = map(as_toml, self._two_classes())
        return (
            f"positive = {chosen}  # what counts as selected; the other class is {other}\n"
            "# Make it the outcome that is good for the person: a ratio of the other's rates differs."
        )

    def _two_classes(self) -> list[str]:
        """The label's values, the favourable one first. If no word tells, it is a yes or the rarer."""
        levels, counts = self._values[self._label].levels, self._values[self._label].counts()
        yes = conventional_positive(map(label_key, levels)), "yes", "y"
        rank = {
            level: (-favour(self._label, level), label_key(level) not in yes, count)
            for level, count in zip(levels, counts, strict=True)
        }
        return sorted(levels, key=rank.__getitem__)

    def selection(self) -> list[str]:
        if self._query or self._distinct[self._label] != 2:
            return []
        chosen, other = self._two_classes()
        return [
            f"Selected means {chosen!r} in column {self._label!r}. That should be the favourable "
            f"outcome: if {other!r} is, change positive."
        ]

    def _rule(self, name: str) -> list[str]:
        """The lines of a rule by this column. Numbers are cut into thirds, and tiny groups left out."""
        by = as_toml(name)
        sizes = np.unique(self._values[name].codes, return_counts=True)[1]  # missing is a group too
        if self._distinct[name] > MAX_GROUPS and name in self._numbers:
            present = np.sort(self._numbers[name][np.isfinite(self._numbers[name])])
            thirds = present[[len(present) // 3, 2 * len(present) // 3]]
            edges = np.unique(np.maximum(thirds, np.unique(present)[1])).tolist()  # none is empty
            by = f"{{ column = {by}, edges = {edges} }}"
        elif sizes.min() < SMALL_GROUP <= np.sort(sizes)[-2] / 2:
            by = f"{{ intersections = [{by}], min_size = {SMALL_GROUP // 4} }}  # small groups are left out"
        if self._query:
            gap = "gap = 0.1  # highest minus lowest"
            per_query = "# per_query = true  # in each query, not on average"
            metric = 'metric = "pairwise_error"  # or exposure, or selection_rate with first = 10'
            return ["[[rule]]", metric, f"by = {by}", gap, per_query]
        if self._exposure:
            return ["[[rule]]", PRICES[0], f"by = {by}", PRICES[1]]
        if self._regresses:
            return ["[[rule]]", DISTRIBUTION[0], f"by = {by}", *DISTRIBUTION[1:]]
        metric = 'metric = "selection_rate"  # or recall, false_positive_rate, precision, error_rate, ...'
        if self._several:
            gap = "gap = 0.05  # highest minus lowest, for each class"
            return ["[[rule]]", metric, f"by = {by}", gap]
        ratio = "ratio = 0.8  # lowest over highest; or gap = 0.05, highest minus lowest"
        return ["[[rule]]", metric, f"by = {by}", ratio]
