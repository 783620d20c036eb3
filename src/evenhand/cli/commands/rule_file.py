"""Rule files: TOML that declares what the Python API can, except for functions.

Pydantic checks the top-level keys. A nested table holds the arguments of a constructor, which checks
them as it does in Python, so that a newly registered grouping or solver needs no schema here.
"""

import inspect
import re
import tomllib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from evenhand.artifacts.archive.registry import subclasses
from evenhand.cli.commands.catalogue import build_learner
from evenhand.data.columns import to_text
from evenhand.data.files.source import Dialect
from evenhand.data.persons import PERSON_IN_RANKING
from evenhand.fitting.estimators.classifier import FairClassifier
from evenhand.fitting.estimators.ranker import FairRanker
from evenhand.fitting.estimators.regressor import FairRegressor
from evenhand.multipliers.models import Multipliers
from evenhand.rules.declarations import Bound, Parity, Rule
from evenhand.rules.groupings.axes import Bins, Merged, check_unknown
from evenhand.rules.groupings.base import Grouping
from evenhand.rules.groupings.categories import Categories
from evenhand.rules.groupings.crossed import CrossedNoisy
from evenhand.rules.groupings.noisy import Noisy, from_counts
from evenhand.rules.groupings.subgroups import Subgroups
from evenhand.rules.rates.metrics import Metric
from evenhand.rules.rule_sets import category_columns, check_for_numbers, check_task, columns_of
from evenhand.solvers.base import LostSolver, Solver
from evenhand.solvers.unconstrained import Unconstrained
from evenhand.utils.checks import check_choice, check_number, nearest

MAX_BYTES = 1 << 20
LONG_KEY = re.compile(
    rb"""(?m)(^|[\[{,])[ \t]*+(([\w-]++|"(?:[^"\\\n]|\\.){0,999}+"|'[^'\n]{0,999}+')[ \t]*+\.[ \t]*+){16}"""
)
"""A dotted key of many parts, which takes the TOML parser quadratic time."""
MAX_TABLES, MAX_VALUES = 20_000, 200_000
"""With `MAX_BYTES`, these bound the time and the memory that a file can cost the parser."""
OPENING = re.compile(rb"\[+|\{|\.(?!\d++\s*+[^.=])")
"""What may open a table or a list: a bracket, a brace, or a dot that is not a number's."""
MODEL_KEYS = {"holdout", "cv", "margin", "confidence", "random_state"}
MODEL_KEYS |= {"top", "threshold", "calibrate", "max_share_change"}
"""The top-level keys that are parameters of the estimator."""

Value = str | bool | int | float
Item = TypeVar("Item")
Items = Annotated[list[Item], Field(fail_fast=True)]
"""A list that is checked only as far as its first wrong item."""


class Settings(BaseModel):
    """The top-level keys of a rule file."""

    model_config = ConfigDict(extra="forbid", strict=True, frozen=True)

    title: str | None = None
    label: str | None = None
    task: str | None = None
    positive: Value | Items[Value] | None = None
    selected: Value | Items[Value] | None = None
    missing: Items[str | int | float] = []
    unknown: str = "group"
    merge: dict[str, dict[str, Value | Items[Value]]] = {}
    weight: str | None = None
    exposure: str | None = None
    person: str | None = None
    independent: bool = False
    query: str | None = None
    drop: Items[str] = []
    keep: Items[str] = []
    categorical: Items[str] = []
    holdout: float | str = "auto"
    cv: int | None = None
    margin: float | str = "auto"
    confidence: float | None = None
    top: float | None = None
    threshold: float | None = None
    calibrate: Any = "auto"
    max_share_change: Any = 1.5
    tolerance: float | None = None
    random_state: int = 0
    learner: str | dict[str, Any] = "lightgbm"
    solver: str | dict[str, Any] | None = None
    rule: Items[dict[str, Any]] = []


@dataclass(frozen=True)
class RuleFile:
    """A checked rule file, with the estimator that it declares."""

    settings: Settings
    rules: list[Rule]
    model: Any
    """Not fitted, and without `pos_label`, which takes its spelling from the data."""
    dialect: Dialect
    """How to read the data: the flags, the file's words for missing values, and its uses of columns."""

    @property
    def grouped(self) -> list[str]:
        """The columns that make the rules' groups and strata."""
        return columns_of(self.rules)

    @property
    def withheld(self) -> set[str]:
        """The columns that are no features unless they are kept. Those of strata are not among them."""
        settings = self.settings
        roles = filter(None, [settings.label, *self.weighting, settings.person, settings.query])
        sensitive = (name for rule in self.rules for name in rule.grouping.column_names)
        return {*roles, *sensitive, *settings.drop}

    @property
    def needed(self) -> list[str]:
        """The columns that the rules read, beside the label."""
        settings = self.settings
        return [*self.weighting, *filter(None, [settings.person, settings.query]), *self.grouped]

    @property
    def weighting(self) -> list[str]:
        """The columns whose product is a row's weight."""
        return list(filter(None, [self.settings.weight, self.settings.exposure]))

    @property
    def seeks_persons(self) -> bool:
        """Whether the rule file leaves open which rows are independent, so that the data must show it."""
        return not (self.settings.person or self.settings.query or self.settings.independent)

    @property
    def as_is(self) -> list[str]:
        """The columns whose cells are codes, however much they look like numbers or dates."""
        settings = self.settings
        return [*settings.categorical, *filter(None, [settings.person, settings.query])]

    @property
    def merges(self) -> bool:
        """Whether `positive` is a list, so that the label may have any number of values."""
        return isinstance(self.settings.positive, list)

    @property
    def positive(self) -> list[Value]:
        return _listed(self.settings.positive)

    @property
    def selected(self) -> list[Value]:
        """The values that select in a column of decisions, if it is worded otherwise than the label."""
        return _listed(self.settings.selected)

    @property
    def graded(self) -> bool:
        """Whether the label is a number, and not a class."""
        return self.regresses or (
            self.settings.query is not None and self.settings.positive is None
        )

    @property
    def regresses(self) -> bool:
        return self.settings.task == "regression"


def _listed(named: Value | list[Value] | None) -> list[Value]:
    return named if isinstance(named, list) else [] if named is None else [named]


def read_rule_file(path: Path, flags: Dialect | None = None) -> RuleFile:
    """Read and check a rule file. `flags` are the command's options for reading data."""
    with path.open("rb") as file:
        content = file.read(MAX_BYTES + 1)
    if len(content) > MAX_BYTES:
        raise ValueError(f"{path} is past the limit of 1 MiB for a rule file. Is it the data?")
    if LONG_KEY.search(content):
        raise ValueError(f"{path} has a key of more than 16 dotted parts. Is it a rule file?")
    if len(OPENING.findall(content)) > MAX_TABLES or content.count(b",") > MAX_VALUES:
        raise ValueError(
            f"{path} is past the limit of {MAX_TABLES:,} tables and lists, or {MAX_VALUES:,} "
            "values in them. Is it a rule file?"
        )
    try:
        return _build(_settings(tomllib.loads(content.decode("utf-8-sig"))), flags or Dialect())
    except UnicodeDecodeError:
        raise ValueError(f"{path} is not UTF-8 text, as a rule file must be. Save it so.") from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise ValueError(
            f'{path} is not valid TOML: {error}. Put text in "straight quotes" and write numbers '
            "as 0.05."
        ) from None
    except (TypeError, ValueError, OverflowError) as error:
        raise ValueError(f"{path}: {str(error)[:1000]}") from None


def _settings(document: dict[str, Any]) -> Settings:
    """Validate with pydantic, and reword the first of its errors, an unknown key before others."""
    try:
        return Settings.model_validate(document)
    except ValidationError as error:
        first = min(error.errors(), key=lambda found: found["type"] != "extra_forbidden")
    key, value = first["loc"][0], first["input"]
    if key == "top" and isinstance(value, list):
        raise ValueError("The model's top is one share. A range belongs in a [[rule]] section.")
    if first["type"] == "extra_forbidden" and key in inspect.signature(Parity).parameters:
        raise ValueError(f"The key {key!r} belongs in a [[rule]] section.")
    if first["type"] == "extra_forbidden":
        raise ValueError(f"The key {key!r} is unknown. {nearest(key, Settings.model_fields)}")
    if key == "merge":
        raise ValueError(
            "Under merge, give each column a section such as [merge.race], with lines such as Asian = "
            '["Chinese", "Korean"]. Other keys belong at the top, before any [section].'
        )
    if key == "rule" and isinstance(document["rule"], dict):
        raise ValueError("Start each rule with [[rule]], in double brackets.")
    raise ValueError(f"{key}: {first['msg']}, got {value!r}.")


def _build(settings: Settings, flags: Dialect) -> RuleFile:
    if not settings.rule:
        raise ValueError("There is no rule. Add a [[rule]] section with metric, by and gap.")
    rules, groupings = [], _Groupings(settings)
    for number, entry in enumerate(settings.rule, start=1):
        try:
            rules.append(_rule(entry, groupings))
        except (TypeError, ValueError) as error:
            raise ValueError(f"rule {number}: {error}") from None
    if idle := sorted(settings.merge.keys() - category_columns(rules)):
        hint = nearest(idle[0], columns_of(rules))
        raise ValueError(f"merge names {idle[0]!r}, by whose values no rule groups. {hint}")
    if settings.positive == []:
        raise ValueError("positive is an empty list. Name the favourable values of the label.")
    if settings.selected == []:
        raise ValueError("selected is an empty list. Name the favourable decisions.")
    if both := sorted(set(settings.drop) & set(settings.keep)):
        raise ValueError(f"{both} are listed under both drop and keep. Choose one.")
    if settings.person is not None and settings.query is not None:
        raise ValueError(PERSON_IN_RANKING)
    if settings.person is not None and settings.independent:
        raise ValueError(
            "person says that some rows belong together, and independent that none do. Choose one."
        )
    if settings.person is not None and settings.person in (*settings.keep, settings.label):
        raise ValueError(
            f"person names {settings.person!r}, which cannot be a feature or the label."
        )
    if exposure := settings.exposure:
        if settings.task != "regression":
            raise ValueError(
                'exposure says that the label is a total over that column, so it needs task = "regression".'
            )
        if exposure in (*settings.keep, settings.label, settings.weight):
            raise ValueError(
                f"exposure names {exposure!r}, which cannot also be a feature, the label or the weight. "
                "The exposure already weighs the rows."
            )
    kind = _estimator(settings, rules)
    if settings.confidence is not None:
        check_number("confidence", settings.confidence, 0.5, 1, strict=True)
    learner = build_learner(
        *_named("learner", settings.learner), kind is FairRegressor, kind is FairRanker
    )
    solver = None if settings.solver is None else _solver(settings.solver)
    options = settings.model_dump(include=MODEL_KEYS, exclude_unset=True)
    if foreign := sorted(options.keys() - inspect.signature(kind).parameters.keys()):
        raise ValueError(f"{kind.__name__} has no {foreign[0]}. Take that key out.")
    if settings.max_share_change is False:  # TOML has no None
        options["max_share_change"] = None
    model = kind(learner, rules=rules, solver=solver, **options)
    model.threshold_settings(rules, holds_out=True)  # an audit reads these keys, and fits nothing
    model.share_band(rules)
    declared = RuleFile(settings, rules, model, flags.with_missing(map(to_text, settings.missing)))
    return replace(declared, dialect=_with_uses(declared))


def _with_uses(declared: RuleFile) -> Dialect:
    """The dialect, with the columns that the rule file uses as numbers and as categories."""
    settings, groups = declared.settings, category_columns(declared.rules)
    numbers = {*declared.grouped, *declared.weighting} - groups
    categories: dict[str, list[str]] = {name: [] for name in (*groups, *settings.categorical)}
    if declared.graded and settings.label:
        numbers.add(settings.label)
    elif settings.label:
        categories[settings.label] = list(map(to_text, declared.positive))
    return declared.dialect.with_uses(numbers, categories)


def _estimator(settings: Settings, rules: list[Rule]) -> Any:
    """The kind of estimator, if the other keys and the rules suit it."""
    ranks = settings.query is not None
    if settings.task is not None:
        check_choice("task", settings.task, ("classification", "regression", "ranking"))
        if ranks != (settings.task == "ranking"):
            raise ValueError('task = "ranking" and query go together. Give both, or neither.')
    if settings.task == "regression":
        for key in (k for k in ("positive", "selected") if getattr(settings, k) is not None):
            raise ValueError(f"{key} names a class, and a regression has none. Take that key out.")
        check_for_numbers(rules)
        return FairRegressor
    if settings.positive is not None and any(rule.classes for rule in rules):
        raise ValueError(
            "positive makes two classes of the label, and a rule's classes is for three or more. "
            "Take one of them out."
        )
    kind: Any = FairRanker if ranks else FairClassifier
    remedy = 'Name the column of queries, as in query = "qid".'
    remedy = "Add first = 10 or the like to the rule, or take query out." if ranks else remedy
    check_task(rules, kind.task.name, remedy)
    return kind


def _call(make: Callable[..., Any], options: Mapping[str, Any], *columns: Any) -> Any:
    """Call a constructor with a table's keys as its arguments."""
    parameters = inspect.signature(make).parameters
    valid = [name for name, kind in parameters.items() if kind.kind is not kind.VAR_POSITIONAL]
    for key in options:
        if key in Settings.model_fields and key not in valid:
            raise ValueError(f"The key {key!r} belongs at the top, before any [section].")
        if key not in valid:
            raise ValueError(f"The key {key!r} is unknown. {nearest(key, valid)}")
    for name in valid:
        if parameters[name].default is inspect.Parameter.empty and name not in options:
            raise ValueError(f"The key {name!r} is missing.")
    return make(*columns, **options)


class _Groupings:
    """Reads `by` and `given` under the file's keys `merge` and `unknown`, which hold for every rule."""

    def __init__(self, settings: Settings) -> None:
        self._unknown = check_unknown(settings.unknown)
        self._merged = {name: Merged(name, groups) for name, groups in settings.merge.items()}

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
        return _call(Bins, entry) if isinstance(entry, dict) else self._declared(entry)

    def _declared(self, entry: Any) -> Any:
        if isinstance(entry, list):
            return [self._declared(part) for part in entry]
        if not isinstance(entry, dict):
            return self._merged.get(entry, entry)
        options = dict(entry)
        if "noisy" in options:
            make, column = from_counts if "counts" in options else Noisy, options.pop("noisy")
            return _call(make, {"column": column} | options)
        if "subgroups" in options:
            return _call(Subgroups, {"groups": options.pop("subgroups")} | options).merging(
                self._merged
            )
        kinds = {
            tag: kind for tag, kind in subclasses(Grouping).items() if kind is not CrossedNoisy
        }
        for key in options.keys() & kinds.keys():
            columns = self._declared(options.pop(key))
            if "unknown" in inspect.signature(kinds[key]).parameters:
                options.setdefault("unknown", self._unknown)
            return _call(
                kinds[key], options, *(columns if isinstance(columns, list) else [columns])
            )
        for key in options:
            check_choice("A key of by", key, ("column", "edges", *kinds))
        return _call(Bins, options)


def _rule(entry: dict[str, Any], groupings: _Groupings) -> Rule:
    options = dict(entry)
    if isinstance(options.get("metric"), dict):
        options["metric"] = _call(Metric, options["metric"])
    if "by" in options:
        options["by"] = groupings.grouping(options["by"])
    if "given" in options:
        options["given"] = groupings.strata(options["given"])
    is_bound = any(key.casefold().startswith("at") for key in options)  # also when misspelt
    if is_bound and options.keys() & {"gap", "ratio"}:
        raise ValueError("A rule has either gap or ratio, or at_least and at_most. Split it up.")
    return _call(Bound if is_bound else Parity, options)


def _named(key: str, entry: Any) -> tuple[str, dict[str, Any]]:
    """A choice that is written as its name alone, or as a table of `name` and options."""
    options = dict(entry) if isinstance(entry, dict) else {"name": entry}
    name = options.pop("name", "lightgbm" if key == "learner" else None)
    if not isinstance(name, str):
        raise ValueError(f"{key} needs a name, got {entry!r}.")
    return name, options


def _choose(key: str, entry: Any, base: type) -> tuple[Any, dict[str, Any]]:
    """The registered subclass of `base` that an entry names, and its options."""
    name, options = _named(key, entry)
    name, kinds = name.replace("_", "").casefold(), subclasses(base)
    check_choice(key, name, [tag for tag in kinds if kinds[tag] not in (Unconstrained, LostSolver)])
    return kinds[name], options


def _solver(entry: Any) -> Any:
    kind, options = _choose("solver", entry, Solver)
    if "multipliers" in options:
        options["multipliers"] = _call(*_choose("multipliers", options["multipliers"], Multipliers))
    return _call(kind, options)
