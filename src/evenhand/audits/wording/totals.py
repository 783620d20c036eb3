"""The words for each task's totals."""

from dataclasses import dataclass
from functools import singledispatch

import numpy as np

from evenhand.audits.quality import OF_CLAIMS, TOP
from evenhand.audits.totals import (
    ClassTotals,
    DecisionTotals,
    NumberTotals,
    RankingTotals,
    Totals,
)
from evenhand.render.numbers import Style, amount, number
from evenhand.utils.checks import listing

MAX_CLASSES = 12
"""The shares of more classes would not read as one sentence."""


@dataclass(frozen=True)
class Wording:
    """How to speak of the audited rows. `brief` is a phrase with their figures, `sentence` a full one."""

    count: int
    unit: str
    population: str
    """What new data would consist of."""
    constant: str
    """What a constant model gives."""
    brief: str
    sentence: str
    persons: int | None = None
    outputs: str = "decisions"
    """What the model gives each row."""
    measured: str = "scores"
    """What the table of quality is about."""
    score: str = "score"
    stated: tuple[str, ...] = ()
    """The measures of quality that `sentence` gives."""
    learn_more: str = "better features, more rounds or class weights"
    weak: str = "The rules leave little of the model."
    """The finding for a model that does worse than a constant one, if the plain model does not."""

    @property
    def extent(self) -> str:
        rows = f"{self.count:,} {self.unit}"
        return rows if self.persons is None else f"{rows} of {self.persons:,} persons"


@singledispatch
def wording(totals: Totals) -> Wording:
    raise NotImplementedError


@wording.register
def _of_decisions(totals: DecisionTotals) -> Wording:
    brief = sentence = "The rows have scores, and no decisions."
    if totals.selected is not None:
        brief = sentence = f"{totals.selected:.1%} of the decisions are positive."
    if totals.accuracy is not None:
        brief = f"accuracy {totals.accuracy:.4f}, with {totals.selected:.1%} positive decisions"
        constant = f"one decision for everyone would score {totals.constant_accuracy:.4f}"
        sentence = f"{brief.capitalize()}; {constant}."
    if totals.constant:
        who = "everyone" if totals.selected else "no one"
        sentence = f"The decisions are constant: {who} gets the positive one. {sentence}"
    constant = "everyone one decision"
    return Wording(totals.rows, "rows", "people", constant, brief, sentence, totals.persons)


@wording.register
def _of_classes(totals: ClassTotals) -> Wording:
    shown = np.sort(np.argsort(np.negative(totals.decided), kind="stable")[:MAX_CLASSES])
    parts = [f"{listing([totals.classes[at]])} {totals.decided[at]:.1%}" for at in shown]
    if labelled := totals.labelled:
        parts = [f"{part} ({labelled[at]:.1%})" for part, at in zip(parts, shown, strict=True)]
    more = f", and {len(totals.classes) - len(shown)} more" * (len(totals.classes) > len(shown))
    title = f"The classes' shares of the decisions{' (and of the labels)' if labelled else ''}"
    brief = sentence = f"{title}: {', '.join(parts)}{more}."
    if totals.accuracy is not None:
        brief = f"accuracy {totals.accuracy:.4f}"
        constant = f"one decision for everyone would score {totals.constant_accuracy:.4f}"
        sentence = f"{brief.capitalize()}; {constant}. {sentence}"
    if totals.constant:
        sentence = f"The decisions are constant: everyone gets one class. {sentence}"
    said = totals.rows, "rows", "people", "everyone one decision", brief, sentence, totals.persons
    return Wording(*said, measured="decisions", stated=("accuracy",))


@wording.register
def _of_numbers(totals: NumberTotals) -> Wording:
    style = Style.of([totals.mean_score, totals.observed])
    brief = sentence = f"The mean prediction is {style(totals.mean_score)}."
    if totals.rmse is not None and totals.mae is not None and totals.observed is not None:
        r2 = "" if totals.r2 is None else f"R2 {totals.r2:.4f}, "
        brief = f"{r2}RMSE {amount(totals.rmse)} and MAE {amount(totals.mae)}"
        brief = _of_claims(totals) or brief
        means = f"{sentence[:-1]}, and the mean label {style(totals.observed)}."
        sentence = f"The predictions have {brief}. {means}"
    if totals.constant:
        sentence = f"The predictions are constant. {sentence}"
    said = totals.rows, "rows", "people", "everyone one prediction", brief, sentence, totals.persons
    return Wording(
        *said,
        outputs="predictions",
        measured="predictions",
        score="prediction",
        stated=("r2", "rmse", "mae", "calibration_error", *OF_CLAIMS),
        learn_more="better features, a weaker penalty or more rounds",
        weak="The labels' mean fits them better than the model does. Unless it predicts a "
        "quantile, the rules leave little of it.",
    )


def _of_claims(totals: NumberTotals) -> str:
    """The figures of a tariff that are defined, or nothing for any other model."""
    deviance = {1.0: "Poisson", 2.0: "gamma"}.get(totals.power or 0, f"Tweedie({totals.power})")
    titles = f"{deviance} deviance explained", "Gini", "actual to expected"
    figures = zip(titles, map(totals.measures().get, OF_CLAIMS), strict=True)
    parts = [f"{title} {number(value)}" for title, value in figures if value is not None]
    return " and ".join(filter(None, [", ".join(parts[:-1]), *parts[-1:]]))


@wording.register
def _of_rankings(totals: RankingTotals) -> Wording:
    error, ndcg = ("undefined" if x is None else f"{x:.4f}" for x in totals.figures().values())
    brief = f"pairwise error {error} and NDCG@{TOP} {ndcg}"
    sentence = f"The ranking of {totals.rows:,} documents has {brief}."
    if totals.pairwise_error is None and totals.ndcg is None:
        sentence = (
            f"The ranking of {totals.rows:,} documents has no labels to judge its quality by."
        )
    if totals.constant:
        sentence = f"The scores are constant within every query. {sentence}"
    constant = "every document one score"
    return Wording(totals.queries, "queries", "queries", constant, brief, sentence)
