"""What the audit of a file is about: a model's output, or columns of decisions and scores."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from evenhand.analyses.compare.contenders import power_of
from evenhand.audits.predictions import Predictions
from evenhand.audits.reading import encode
from evenhand.audits.wording.selection import quoted, selection_of
from evenhand.cli.commands import labels, roles
from evenhand.cli.commands.labels import DecisionColumn, LabelColumn, note_unfavourable
from evenhand.cli.commands.predict import inputs_of, outputs_of, scores_of, several_classes
from evenhand.cli.commands.rule_file import RuleFile
from evenhand.data.class_scores import note_other_class
from evenhand.data.files.reading import Batch
from evenhand.data.files.source import header_key
from evenhand.data.singles import both_forms
from evenhand.fitting.wording import operating_sentence
from evenhand.rules.declarations import Rule
from evenhand.rules.rates.cutoffs import chance_of_ties, cutoffs_at
from evenhand.rules.rates.selections import NEAR
from evenhand.rules.rule_sets import any_noisy
from evenhand.utils.checks import Array, check_number, listing
from evenhand.utils.warnings import warn


@dataclass
class Subject(ABC):
    """A `model`, or the columns that hold a `decision`, a `score` or both.

    The decisions depend only on whether a score is above `cutoff`, so that rows can be merged. If it is
    None, each row's score is needed.
    """

    declared: RuleFile
    model: Any = None
    decision: str | None = None
    score: str | None = None
    cutoff: float | None = None

    @cached_property
    def rules(self) -> list[Rule]:
        """The declared rules. Any that the model was trained under has the groups that it fixed."""
        if (model := self.model) is None:
            return self.declared.rules
        fixed = {rule.amended(by=rule.grouping.declared): rule for rule in model.rules_}
        each = model.task_.each_rule(self.declared.rules, model.fitted_.classes)
        if any_noisy(model.rules_):
            each = [rule.amended(by=rule.grouping.after_training().declared) for rule in each]
        return [fixed.get(rule, rule) for rule in each]

    @property
    def has_scores(self) -> bool:
        return several_classes(self.model) is None if self.model else self.score is not None

    @property
    def inputs(self) -> list[str]:
        """The columns of the file that the subject needs."""
        columns = filter(None, [self.decision, self.score])
        return inputs_of(self.model) if self.model else list(columns)

    def scores(self, batch: Batch) -> Array:
        """A number for each row: its score, the position of its class among several, or else 0."""
        if self.model:
            scores = scores_of(self.model, batch)
            return scores if self.has_scores else scores.argmax(axis=1)
        return roles.scores_in(batch, self.score) if self.score else np.zeros(len(batch.rows))

    @abstractmethod
    def read(
        self, rows: Predictions, batch: Batch, truth: LabelColumn | None, weights: Array | None
    ) -> Predictions:
        """The `rows`, which so far have only their `scores`, with labels, decisions and `selection`.

        The `batch` has their cells, and `weights` their weights as the file gives them.
        """

    @abstractmethod
    def described(self) -> str:
        """Where the scores come from, and how they become decisions, if there is anything to say."""


class OfModel(Subject):
    """A classifier's own decisions and, of two classes, the probabilities that it reports."""

    def read(
        self, rows: Predictions, batch: Batch, truth: LabelColumn | None, weights: Array | None
    ) -> Predictions:
        assert rows.scores is not None
        declared, positive, proba = self.declared, None, None
        if (classes := several_classes(self.model)) is None:
            y_true, positive = labels.against_model(declared, truth, self.model)
            decisions, proba = decisions_of(self.model, rows.scores, positive)
        elif truth and (foreign := set(truth.keys) - labels.keys_of(classes.tolist())):
            raise ValueError(
                f"Column {truth.name!r} holds {listing(sorted(foreign))}, but the model's classes are "
                f"{listing(classes.tolist())}. Spell the labels as they were in training."
            )
        else:
            y_true, decisions = truth and truth.classes(classes), classes[rows.scores.astype(int)]
        rows = encode(rows, self.rules, y_true, decisions, proba, positive, classes)
        label = declared.settings.label
        remark = note_unfavourable(declared, label or "", positive)
        selection = selection_of(declared.rules, positive, label) + remark
        return replace(rows, selection=selection or rows.selection)

    def described(self) -> str:
        return " ".join(operating_sentence(self.model.result_))


def decisions_of(model: Any, scores: Array, positive: Any) -> tuple[Array, Array]:
    """A model's decisions between two classes, and its probabilities of the class `positive`."""
    columns = outputs_of(model, scores)
    own = positive == model.classes_[model.fitted_.classes.positive]
    return columns["decision"], columns["score"] if own else 1 - columns["score"]


class OfNumbers(Subject):
    """Predicted numbers: those of a regressor, or those in a column. The caller adds the labels."""

    def read(
        self, rows: Predictions, batch: Batch, truth: LabelColumn | None, weights: Array | None
    ) -> Predictions:
        power = power_of(self.model)
        return replace(rows, numeric=True, power=power, selection=selection_of(self.rules, None))

    def described(self) -> str:
        source = [] if self.model else [f"The predictions are in column {self.score!r}."]
        trained = self.model and self.model.result_.provenance.get("exposure")
        return " ".join([*source, *roles.unit_sentence(trained or self.declared.settings.exposure)])


class OfDecisions(Subject):
    """A column of decisions, and perhaps one of scores beside it."""

    def read(
        self, rows: Predictions, batch: Batch, truth: LabelColumn | None, weights: Array | None
    ) -> Predictions:
        declared, scored = self.declared, self.has_scores
        decided = DecisionColumn(declared, batch, self.decision or "")
        y_true, y_pred, positive = labels.against_decisions(declared, truth, decided, scored)
        rows = encode(rows, self.rules, y_true, y_pred, rows.scores if scored else None, positive)
        if positive is None or not selection_of(declared.rules, positive):
            return rows
        listed = decided.levels_in(y_pred == positive) if declared.merges else []
        chosen = declared.selected or listed or [positive]
        key = "selected" if declared.selected else "positive"
        remark = note_unfavourable(declared, decided.name, chosen[0], key)
        words = " or ".join(map(quoted, chosen))
        return replace(rows, selection=f"{words} in column {self.decision!r}{remark}")

    def described(self) -> str:
        both = f"The decisions are those in column {self.decision!r}, and the scores those in"
        return f"{both} {self.score!r}." if self.score else ""


@dataclass
class OfScores(Subject):
    """A column of scores. Those above `cutoff` are selected, or the share `top`, if either is set."""

    top: float | None = None
    origin: str = ""
    """The option or the key that says where to select."""

    _low, _high, _at_cutoff = np.inf, -np.inf, 0

    def scores(self, batch: Batch) -> Array:
        scores = super().scores(batch)
        if self.cutoff is not None:  # in single precision, a score of 0.3 lies above 0.3
            scores = np.where(np.isin(scores, both_forms([self.cutoff])), self.cutoff, scores)
        self._low, self._high = min(self._low, scores.min()), max(self._high, scores.max())
        self._at_cutoff += int((scores == self.cutoff).sum())
        return scores

    def read(
        self, rows: Predictions, batch: Batch, truth: LabelColumn | None, weights: Array | None
    ) -> Predictions:
        scores = rows.scores
        assert scores is not None and self.score is not None
        y_true = None if truth is None else labels.against_scores(self.declared, truth)
        if truth is not None and y_true is not None and self.declared.positive:
            note_other_class(self.score, self.declared.positive[0], truth.levels_in(~y_true))
        if self.top is not None:
            self.cutoff = float(cutoffs_at(np.array([self.top]), scores, weights)[0])
            self._check_reached(self.top, scores > self.cutoff, scores == self.cutoff, weights)
        self._check_cutoff()
        decisions = None if self.cutoff is None else scores > self.cutoff
        rows = encode(rows, self.rules, y_true, decisions, scores, True)
        return replace(rows, selection=self._selection() or rows.selection)

    def _check_reached(self, top: float, above: Array, on: Array, weights: Array | None) -> None:
        """Refuse a share that falls within a large tie, since no cutoff would select about that share."""
        fewer, tied = (np.average(rows, weights=weights) for rows in (above, on))
        if fewer and chance_of_ties(top - fewer, tied, on.sum(), NEAR):
            raise ValueError(
                f"{self.origin} falls among the rows whose {self.score!r} is {self.cutoff:.10g}, so a "
                f"cutoff selects {fewer:.0%} or {fewer + tied:.0%} of the rows. Give the one that is "
                "in use as --cutoff X, or audit a column of decisions with --decision."
            )

    def _check_cutoff(self) -> None:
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
        if self.declared.settings.query:
            return f"The documents are ranked by column {self.score!r}, highest first."
        if self.cutoff is None:
            return f"The scores are in column {self.score!r}."
        selected = f"Rows are selected where {self.score!r} is above {self.cutoff:.10g}"
        return f"{selected}, as set by {self.origin}."

    def _selection(self) -> str:
        label, positive = self.declared.settings.label, self.declared.positive or [1]
        where = (
            "in the top share that a rule names"
            if self.cutoff is None
            else f"above {self.cutoff:.10g}"
        )
        if not selection_of(self.declared.rules, None if self.cutoff is None else True):
            return ""
        remark = note_unfavourable(self.declared, label or "", positive[0])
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
        return OfNumbers(declared, score=score or decision)
    if declared.settings.query or not decision:
        return _of_scores(declared, score or decision or "", cutoff)
    if not score and (rule := next((r for r in declared.rules if r.reads_scores), None)):
        raise ValueError(f"The rule '{rule}' reads scores. Name their column with --score.")
    return OfDecisions(declared, decision=decision, score=score, cutoff=np.inf)


def _of_model(declared: RuleFile, model: Any) -> Subject:
    if len(tasks := {model.task.name, declared.model.task.name}) > 1:
        only = "rankings." if "ranking" in tasks else 'regression, which takes task = "regression".'
        raise ValueError(f"The rule file and the model differ: only one is for {only}")
    if declared.regresses:
        _check_same_unit(declared, model)
        return OfNumbers(declared, model)
    if (classes := several_classes(model)) is None:
        return OfModel(declared, model, cutoff=0.0)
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
    return OfModel(declared, model, cutoff=0.0)


def _check_same_unit(declared: RuleFile, model: Any) -> None:
    """Refuse a rule file that takes the model's label per another unit than training did."""
    trained, settings = model.result_.provenance, declared.settings
    if not model.fitted_.reading or not _same(trained.get("label"), settings.label):
        return
    if (exposure := trained.get("exposure")) and not _same(exposure, settings.exposure):
        raise ValueError(
            f"The model predicts {settings.label!r} per unit of {exposure!r}. Name that column in the "
            f'rule file, as in exposure = "{exposure}".'
        )
    if settings.exposure and not exposure:
        raise ValueError(
            f"The model was trained without exposure, so it predicts totals of {settings.label!r}, and "
            "the rule file asks for rates. Train it again under this rule file."
        )


def _same(column: str | None, other: str | None) -> bool:
    return header_key(column or "") == header_key(other or "")


def _of_scores(declared: RuleFile, name: str, cutoff: float | None) -> OfScores:
    """Scores become decisions at `--cutoff` or, failing that, where the rule file's model selects."""
    settings = declared.settings
    if cutoff is not None:
        cutoff = check_number("--cutoff", cutoff)
        return OfScores(declared, score=name, cutoff=cutoff, origin="--cutoff")
    counting = [rule for rule in declared.rules if not rule.reads_scores]
    if settings.query or not counting:
        return OfScores(declared, score=name)
    if settings.threshold is None and settings.top is None:
        raise ValueError(
            f"The rule '{counting[0]}' counts decisions. Give --cutoff X to select the scores above "
            "X, or give the rule a top, as in top = [0.3, 0.7]."
        )
    key = f"threshold = {settings.threshold}" if settings.top is None else f"top = {settings.top}"
    origin = f"{key} in the rule file"
    return OfScores(
        declared, score=name, cutoff=settings.threshold, top=settings.top, origin=origin
    )
