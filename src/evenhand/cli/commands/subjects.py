"""What the audit of a file is about: a model's output, or columns of decisions and scores."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

import numpy as np

from evenhand.audits.wording.selection import quoted, selection_of
from evenhand.cli.commands import labels, roles
from evenhand.cli.commands.favour import note_unfavourable
from evenhand.cli.commands.labels import DecisionColumn, LabelColumn
from evenhand.cli.commands.predict import inputs_of, outputs_of, scores_of, several_classes
from evenhand.cli.commands.rule_file import RuleFile
from evenhand.data.class_scores import note_other_class
from evenhand.data.files.reading import Batch
from evenhand.data.singles import both_forms
from evenhand.fitting.wording import operating_sentence
from evenhand.rules.rates.cutoffs import chance_of_ties, cutoffs_at
from evenhand.rules.rates.selections import NEAR
from evenhand.utils.checks import Array, check_number, listing
from evenhand.utils.warnings import warn


class Outputs(NamedTuple):
    """The arguments of `audit` that have these names. With `labelled`, `y_true` is of those rows."""

    y_true: Array | None
    y_pred: Array | None
    y_score: Array | None
    pos_label: Any
    labelled: Array | None = None


class Subject(Protocol):
    """The scores of some rows, and the decisions that go with them."""

    @property
    def model(self) -> Any: ...

    @property
    def decision(self) -> str | None:
        """The column that holds the decisions, if one does."""

    @property
    def has_scores(self) -> bool: ...

    @property
    def cutoff(self) -> float | None:
        """The decisions depend only on whether a score is above this. If None, on all the scores."""

    @property
    def inputs(self) -> list[str]:
        """The columns of the file that it needs."""

    def scores(self, batch: Batch) -> Array:
        """The scores of some rows of the file, or zeros if it has none."""

    def outputs(
        self, batch: Batch, truth: LabelColumn | None, scores: Array, weights: Array | None
    ) -> Outputs:
        """What is audited, for all rows with those `scores`."""

    def check(self) -> None:
        """Refuse or remark on the scores of the whole file, once they are read."""

    def described(self) -> str:
        """Where the scores come from, and how they become decisions, if there is anything to say."""

    def selection(self, found: Outputs) -> str:
        """What counts as selected, if it can say more than `audit` does. It warns of a bad outcome."""


@dataclass(frozen=True)
class OfModel:
    """A model's own decisions, and the probabilities that it reports."""

    declared: RuleFile
    model: Any

    decision, has_scores, cutoff = None, True, 0.0

    @property
    def inputs(self) -> list[str]:
        return inputs_of(self.model)

    def scores(self, batch: Batch) -> Array:
        return scores_of(self.model, batch)

    def outputs(
        self, batch: Batch, truth: LabelColumn | None, scores: Array, weights: Array | None
    ) -> Outputs:
        known, classes = self.model.classes_, self.model.fitted_.classes
        y_true, positive = labels.against_model(self.declared, truth, self.model)
        columns = outputs_of(self.model, scores)
        own = positive == known[classes.positive]
        y_score = columns["score"] if own else 1 - columns["score"]
        return Outputs(y_true, columns["decision"], y_score, positive)

    def check(self) -> None:
        pass

    def described(self) -> str:
        return " ".join(operating_sentence(self.model.result_))

    def selection(self, found: Outputs) -> str:
        rules, label = self.declared.rules, self.declared.settings.label
        remark = note_unfavourable(rules, label or "", found.pos_label, "positive")
        return selection_of(rules, found.pos_label, label) + remark


class OfClassModel(OfModel):
    """A model's decisions among three or more classes. A row's score is its class's position."""

    has_scores = False

    def scores(self, batch: Batch) -> Array:
        return scores_of(self.model, batch).argmax(axis=1)

    def outputs(
        self, batch: Batch, truth: LabelColumn | None, scores: Array, weights: Array | None
    ) -> Outputs:
        known = self.model.classes_
        if truth and (foreign := set(truth.keys) - labels.keys_of(known.tolist())):
            raise ValueError(
                f"Column {truth.name!r} holds {listing(sorted(foreign))}, but the model's classes are "
                f"{listing(known.tolist())}. Spell the labels as they were in training."
            )
        y_true = None if truth is None else truth.classes(known)
        return Outputs(y_true, known[scores.astype(int)], None, None)


@dataclass(frozen=True)
class OfPredictions:
    """Predicted numbers: those of a regressor, or those in a column."""

    model: Any
    column: str = ""

    decision, has_scores, cutoff = None, True, None

    @property
    def inputs(self) -> list[str]:
        return inputs_of(self.model) if self.model else [self.column]

    def scores(self, batch: Batch) -> Array:
        return scores_of(self.model, batch) if self.model else roles.scores_in(batch, self.column)

    def outputs(
        self, batch: Batch, truth: LabelColumn | None, scores: Array, weights: Array | None
    ) -> Outputs:
        return Outputs(None, None, scores, None)

    def check(self) -> None:
        pass

    def described(self) -> str:
        return "" if self.model else f"The predictions are in column {self.column!r}."

    def selection(self, found: Outputs) -> str:
        return ""


@dataclass
class OfDecisions:
    """A column of decisions, and perhaps one of scores beside it."""

    declared: RuleFile
    decision: str
    score: str | None

    _chosen: list[Any] = field(default_factory=list)
    """The column's own spellings of the decision that selects."""

    model, cutoff = None, np.inf

    @property
    def has_scores(self) -> bool:
        return self.score is not None

    @property
    def inputs(self) -> list[str]:
        return list(filter(None, [self.decision, self.score]))

    def scores(self, batch: Batch) -> Array:
        return roles.scores_in(batch, self.score) if self.score else np.zeros(len(batch.rows))

    def outputs(
        self, batch: Batch, truth: LabelColumn | None, scores: Array, weights: Array | None
    ) -> Outputs:
        decided, scored = DecisionColumn(self.declared, batch, self.decision), self.has_scores
        y_true, y_pred, positive = labels.against_decisions(self.declared, truth, decided, scored)
        listed = decided.levels_in(y_pred == positive) if self.declared.merges else []
        self._chosen = self.declared.selected or listed or [positive]
        return Outputs(y_true, y_pred, scores if scored else None, positive)

    def check(self) -> None:
        pass

    def described(self) -> str:
        both = f"The decisions are those in column {self.decision!r}, and the scores those in"
        return f"{both} {self.score!r}." if self.score else ""

    def selection(self, found: Outputs) -> str:
        if found.pos_label is None or not selection_of(self.declared.rules, found.pos_label):
            return ""
        key = "selected" if self.declared.selected else "positive"
        remark = note_unfavourable(self.declared.rules, self.decision, self._chosen[0], key)
        return f"{' or '.join(map(quoted, self._chosen))} in column {self.decision!r}{remark}"


@dataclass
class OfScores:
    """A column of scores. Those above `cutoff` are selected, or the share `top`, if either is set."""

    declared: RuleFile
    score: str
    cutoff: float | None = None
    top: float | None = None
    origin: str = ""
    """The option or the key that says where to select."""

    model, decision, has_scores = None, None, True
    _low, _high, _at_cutoff = np.inf, -np.inf, 0

    @property
    def inputs(self) -> list[str]:
        return [self.score]

    def scores(self, batch: Batch) -> Array:
        scores = roles.scores_in(batch, self.score)
        if self.cutoff is not None:  # in single precision, a score of 0.3 lies above 0.3
            scores = np.where(np.isin(scores, both_forms([self.cutoff])), self.cutoff, scores)
        self._low, self._high = min(self._low, scores.min()), max(self._high, scores.max())
        self._at_cutoff += int((scores == self.cutoff).sum())
        return scores

    def outputs(
        self, batch: Batch, truth: LabelColumn | None, scores: Array, weights: Array | None
    ) -> Outputs:
        y_true = None if truth is None else labels.against_scores(self.declared, truth)
        if truth is not None and y_true is not None and self.declared.positive:
            note_other_class(self.score, self.declared.positive[0], truth.levels_in(~y_true))
        if self.top is not None:
            self.cutoff = float(cutoffs_at(np.array([self.top]), scores, weights)[0])
            self._check_reached(self.top, scores > self.cutoff, scores == self.cutoff, weights)
        return Outputs(y_true, None if self.cutoff is None else scores > self.cutoff, scores, True)

    def _check_reached(self, top: float, above: Array, on: Array, weights: Array | None) -> None:
        """Decisions that stop well short of the share would be audited in the place of other ones."""
        fewer, tied = (np.average(rows, weights=weights) for rows in (above, on))
        if fewer and chance_of_ties(top - fewer, tied, on.sum(), NEAR):
            raise ValueError(
                f"{self.origin} falls among the rows whose {self.score!r} is {self.cutoff:.10g}, so a "
                f"cutoff selects {fewer:.0%} or {fewer + tied:.0%} of the rows. Give the one that is "
                "in use as --cutoff X, or audit a column of decisions with --decision."
            )

    def check(self) -> None:
        """A cutoff on another scale than the scores would meet every rule of parity."""
        if self.cutoff is not None and not self._low <= self.cutoff < self._high:
            found = f"{self.origin} selects {'all' if self.cutoff < self._low else 'no'} rows"
            cause = (
                f"run from {self._low:g} to {self._high:g}. Give --cutoff a value between those."
            )
            if self._low == self._high:
                cause = f"are all {self._low:g}. Is that the right column?"
            elif self.top is not None and 0 < self.top < 1:
                cause = f"are tied at the highest, {self._high:g}. Give --cutoff a value below it."
            raise ValueError(f"{found}, since the scores in column {self.score!r} {cause}")
        if self._at_cutoff:
            warn(
                f"Only scores above the cutoff are selected, and not the {self._at_cutoff:,} that "
                f"equal {self.cutoff:g}."
            )

    def described(self) -> str:
        if self.cutoff is None:
            return (
                "" if self.declared.settings.query else f"The scores are in column {self.score!r}."
            )
        selected = f"Rows are selected where {self.score!r} is above {self.cutoff:.10g}"
        return f"{selected}, as set by {self.origin}."

    def selection(self, found: Outputs) -> str:
        label, positive = self.declared.settings.label, self.declared.positive or [1]
        where = "among the highest" if self.cutoff is None else f"above {self.cutoff:.10g}"
        if not selection_of(self.declared.rules, None if self.cutoff is None else True):
            return ""
        remark = note_unfavourable(self.declared.rules, label or "", positive[0], "positive")
        meant = f", which stands for {quoted(positive[0])} in {label!r}" if label else ""
        return f"a score in {self.score!r} {where}{meant}{remark}"


def subject_of(
    declared: RuleFile, model: Any, decision: str | None, score: str | None, cutoff: float | None
) -> Subject:
    """What the options of `evenhand audit` name, if it can answer the rules."""
    if bool(model) == bool(decision or score):
        raise ValueError(
            "Give exactly one of --model MODEL, --decision COLUMN and --score COLUMN, or the last "
            "two together."
        )
    if cutoff is not None and (
        decision or not score or declared.settings.query or declared.regresses
    ):
        raise ValueError(
            "--cutoff makes decisions from the column under --score. It is not for --model, "
            "--decision, a regression or a ranking."
        )
    if not (declared.regresses or declared.settings.query):
        labels.check_no_classes(declared, several_classes(model) is None if model else bool(score))
    if model:
        return _of_model(declared, model)
    if declared.regresses:
        if decision and score:
            raise ValueError(
                "A regression has one column of predictions. Name it with --score alone."
            )
        return OfPredictions(None, score or decision or "")
    if declared.settings.query or not decision:
        return _of_scores(declared, score or decision or "", cutoff)
    if not score and (rule := next((r for r in declared.rules if r.reads_scores), None)):
        raise ValueError(f"The rule '{rule}' reads scores. Name their column with --score.")
    return OfDecisions(declared, decision, score)


def _of_model(declared: RuleFile, model: Any) -> Subject:
    if len(tasks := {model.task.name, declared.model.task.name}) > 1:
        only = "rankings." if "ranking" in tasks else 'regression, which takes task = "regression".'
        raise ValueError(f"The rule file and the model differ: only one is for {only}")
    if declared.regresses:
        return OfPredictions(model)
    if (classes := several_classes(model)) is None:
        return OfModel(declared, model)
    if declared.positive:
        raise ValueError(
            f"The model has {len(classes)} classes, so take positive out. To check only some of "
            "them, list those in a rule, as in classes = [...]."
        )
    if rule := next((rule for rule in declared.rules if rule.reads_scores), None):
        raise ValueError(
            f"The rule '{rule}' reads one score, and the model has one for each class. Write them "
            "with predict, list one class under positive, and audit its column with --score."
        )
    return OfClassModel(declared, model)


def _of_scores(declared: RuleFile, name: str, cutoff: float | None) -> OfScores:
    """Scores become decisions at `--cutoff` or, failing that, where the rule file's model selects."""
    settings = declared.settings
    if cutoff is not None:
        return OfScores(declared, name, check_number("--cutoff", cutoff), origin="--cutoff")
    counting = [rule for rule in declared.rules if not rule.reads_scores]
    if settings.query or not counting:
        return OfScores(declared, name)
    if settings.threshold is None and settings.top is None:
        raise ValueError(
            f"The rule '{counting[0]}' counts decisions. Give --cutoff X to select the scores above "
            "X, or give the rule a top, as in top = [0.3, 0.7]."
        )
    key = f"threshold = {settings.threshold}" if settings.top is None else f"top = {settings.top}"
    return OfScores(declared, name, settings.threshold, settings.top, f"{key} in the rule file")
