"""The outcome of a fit: whether the rules are met, what they cost, and who gained or lost."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from evenhand.audits.document import evidence_sections, summary_blocks
from evenhand.audits.forecast import Forecast
from evenhand.audits.result import Audit
from evenhand.audits.wording.forecast import forecast_sentences
from evenhand.fitting.proxies.plots import effects_chart
from evenhand.fitting.proxies.record import Proxies
from evenhand.fitting.proxies.wording import proxy_sections
from evenhand.fitting.wording import cost_notes, result_sentences
from evenhand.models.calibration import OperatingPoint
from evenhand.render.blocks import Document, Section
from evenhand.render.charts import figure_or_new
from evenhand.render.document import Documented
from evenhand.render.frames import as_frame
from evenhand.utils.checks import Array


@dataclass(frozen=True, repr=False)
class Result(Documented):
    """The outcome of a fit, which a fitted model holds as `result_`. Print it for a summary.

    Attributes
    ----------
    met : bool
        Whether the model keeps every rule on the validation rows. Training was tuned to those
        rows, so this does not show that the rules hold on new ones.
    certified : bool
        Whether every constraint also passed its test on the certification rows.
    constant : bool
        Whether every validation row gets the same decision or prediction, or every document of a
        query the same score.
    description : str
        What the final model is, such as "a random forest, corrected by 60 trees".
    audit : Audit
        The audit of the validation rows.
    plain : Audit or None
        The audit on the same rows of a model trained without rules. A classifier has one by default,
        and other models with `baseline=True`.
    certificate : Audit or None
        With `confidence`, the audit of the certification rows.
    prices : list of float
        Each rule's shadow price: about how many points of accuracy a bound looser by 0.01 would buy.
        For a regressor, and under rules on scores or an operating point, the points are of the loss,
        with a constant model's at 100. For a ranker, they are of the pairwise error. With several
        classes, a rule has an entry for each.
    binding : list of bool
        For each rule, whether it has a positive price or is not met.
    n_fits : int
        How often the learner was fitted. A fit of all the folds counts once.
    folds : int
        The number of folds if the model was cross-fitted, and otherwise 0. `met` and the audits are
        then about the out-of-fold decisions.
    history : list of dict
        For each `step` of the solver, the `error` and the worst `violation` on the validation rows
        (None if undefined), and whether that step's model was `chosen`.

    Examples
    --------
    >>> import evenhand as eh
    >>> from sklearn.linear_model import LogisticRegression
    >>> X, y, people = [[0], [1]] * 40, [0, 1] * 40, {"sex": list("ffmm" * 20)}
    >>> rule = eh.Parity("selection_rate", by="sex", gap=0.5)
    >>> model = eh.FairClassifier(LogisticRegression(), rules=[rule], holdout=0, margin=0)
    >>> result = model.fit(X, y, sensitive_features=people).result_
    >>> result.met, result.certified
    (True, False)
    """

    audit: Audit
    n_fits: int
    history: list[dict[str, Any]]
    held_out: bool
    """Whether the validation rows are other than the training rows."""
    prices: list[float]
    provenance: dict[str, str]
    """The facts of the fit, as text for the report."""
    n_rows: int
    label_fingerprint: str | None
    """A digest by which to recognise the training labels, if their rows had an order."""
    plain: Audit | None = None
    certificate: Audit | None = None
    sketch: tuple[Any, ...] | None = None
    """The fields of a `Sketch`, by which to recognise the training rows in any order."""
    folds: int = 0
    margin_missed: float = 0.0
    """The share of the margin that the model lacks."""
    fallback: str | None = None
    """Which fallback replaced the solver's model, if any: a key of `wording.FALLBACKS`."""
    operating_point: OperatingPoint | None = None
    on_scores: bool = False
    """Whether training kept the plain loss, so that the prices are shares of a constant's loss."""
    proxy_record: Proxies | None = None
    own_columns: dict[str, str] = field(default_factory=dict)
    """The features that are a rule's column or a copy of one, each with that column's name."""
    seen_by_frozen: bool = False
    """Whether a frozen model within this one was trained on the validation rows."""
    repeated: bool = False
    """Whether rows repeat well beyond chance, so that training has seen copies of the validation rows."""
    binding_band: float | None = None
    """`max_share_change`, if the band holds the model back."""
    description: str = field(default="", compare=False)
    plain_coefficients: Array | None = None
    """Those of a linear plain model, as scores x terms."""

    @property
    def met(self) -> bool:
        """Whether the final model keeps every rule on the validation rows."""
        return self.audit.met

    @property
    def certified(self) -> bool:
        """Whether the rules are met, and every constraint passed its test on the certification rows."""
        return self.met and self.certificate is not None and self.certificate.verdict == "confirmed"

    @property
    def constant(self) -> bool:
        """Whether the model gives every validation row the same decision."""
        return self.audit.totals.constant

    @property
    def binding(self) -> list[bool]:
        """For each rule, whether it has a positive shadow price or is not met."""
        pairs = zip(self.audit.evidence, self.prices, strict=True)
        return [price > 0 or not evidence.status.met for evidence, price in pairs]

    def to_frame(self, *, backend: str | None = None) -> Any:
        """Return a row for each rule.

        Parameters
        ----------
        backend : {"pandas", "polars", "pyarrow"}, optional
            The library of the frame. The default is the first of these that is installed.

        Returns
        -------
        data frame
            The columns `rule`, `met`, `reached` (the tightest bound that the model meets), `binds`
            and `price`.
        """
        evidence = self.audit.evidence
        columns = {
            "rule": [str(part.rule) for part in evidence],
            "met": [part.status.met for part in evidence],
            "reached": [part.attained for part in evidence],
        }
        return as_frame(columns | {"binds": self.binding, "price": self.prices}, backend)

    def forecast(self, rows: int | None = None, *, backend: str | None = None) -> Any:
        """Estimate whether the rules hold for new people, and what an audit of them would find.

        The forecast rests on the certification rows, if there are any. Otherwise it rests on the
        validation rows, and allows for the tuning on them. It is NaN if the learner was trained on
        those rows, as with `holdout=0`, or on copies of them. No verdict depends on it.

        Parameters
        ----------
        rows : int, optional
            The rows in all of the future audit. The default is the number that the forecast rests on.
        backend : {"pandas", "polars", "pyarrow"}, optional
            As in `to_frame`.

        Returns
        -------
        data frame
            The rows and columns of `Audit.forecast`.
        """
        return as_frame(self.forecaster().columns(rows), backend)

    def forecaster(self) -> Forecast:
        if self.certificate is not None:
            return self.certificate.forecaster()
        facts = self.audit.evidence, self.audit.totals.rows, self.audit.confidence
        seen = not self.held_out
        return Forecast(*facts, tuned=self.binding, seen=seen, repeated=self.repeated, of_fit=True)

    def sentences(self) -> list[str]:
        """Return the opening sentences of the printed result."""
        forecast = forecast_sentences(self.forecaster(), self.certificate or self.audit)
        return [*result_sentences(self), *forecast]

    def changes(self, *, backend: str | None = None) -> Any:
        """Compare each group's rate with the plain model's. This needs `plain`.

        Parameters
        ----------
        backend : {"pandas", "polars", "pyarrow"}, optional
            As in `to_frame`.

        Returns
        -------
        data frame
            A row for each rule and group, with the columns `rule`, `group`, `n`, `plain`, `fair`
            and `change`. If a rule has them, there are also `given`, `class` and `top`. Under `top`,
            both models' rates are those at the fair model's worst cutoff.
        """
        if self.plain is None:
            raise ValueError("No plain model was trained to compare with. Fit with baseline=True.")
        pairs = zip(self.plain.evidence, self.audit.evidence, strict=True)
        after = self.audit.columns()
        before = np.concatenate(
            [[], *(plain.values_beside(fair)[fair.listed] for plain, fair in pairs)]
        )
        rates = {"plain": before, "fair": after["value"], "change": after["value"] - before}
        where = [
            column
            for column, name in (("given", "given"), ("class", "classes"), ("top", "top"))
            if any(getattr(e.rule, name) is not None for e in self.audit.evidence)
        ]
        return as_frame(
            {name: after[name] for name in ("rule", "group", *where, "n")} | rates, backend
        )

    def quality(self, *, bins: bool = False, backend: str | None = None) -> Any:
        """Return how good the model is on the validation rows, overall and by group.

        Parameters
        ----------
        bins : bool, default=False
            Return the points of a reliability chart instead.
        backend : {"pandas", "polars", "pyarrow"}, optional
            As in `to_frame`.

        Returns
        -------
        data frame
            The columns of `Audit.quality`, after a column `model`, which is "fair" or, if there is
            a plain model, "plain".
        """
        audits = {"plain": self.plain, "fair": self.audit}
        parts = {name: one.quality_columns(bins) for name, one in audits.items() if one}
        models = [name for name, part in parts.items() for _ in part["group"]]
        joined = {key: np.concatenate([p[key] for p in parts.values()]) for key in parts["fair"]}
        return as_frame({"model": models} | joined, backend)

    def proxies(self, *, backend: str | None = None) -> Any:
        """Say which features the rules acted through. This needs the plain model.

        That comes with `baseline=True`, and with the solvers that start from it.

        Parameters
        ----------
        backend : {"pandas", "polars", "pyarrow"}, optional
            As in `to_frame`.

        Returns
        -------
        data frame
            A row for each `feature`, largest `share` first. That is the feature's part of the
            difference between the two models' scores. The shares sum to 1, unless no feature's effect
            differs. `group_signal`, from 0 to 1, is how well the feature alone tells the groups apart.
        """
        found = self._measured_proxies()
        columns = {"feature": found.features, "share": found.shares, "group_signal": found.signals}
        return as_frame(columns, backend)

    def plot_proxies(self, figure: Any = None) -> Any:
        """Draw the effect of each leading feature's values in the plain model and in this one.

        Parameters
        ----------
        figure : matplotlib.figure.Figure, optional
            An empty figure to draw on. By default, pyplot makes one.

        Returns
        -------
        matplotlib.figure.Figure
        """
        if (chart := effects_chart(self._measured_proxies())) is None:
            raise ValueError("No feature's effect changed enough to be drawn. See proxies().")
        chart.draw(figure := figure_or_new(figure, chart.size))
        return figure

    def _measured_proxies(self) -> Proxies:
        if self.proxy_record is not None:
            return self.proxy_record
        raise ValueError(
            "This fit did not measure proxies. That takes a fit of its own with baseline=True and "
            "some rules, and a learner that can score a row in which one value is another row's."
        )

    def document(self, page: bool = False) -> Document:
        summary = summary_blocks(self.audit, self.plain) if page else []
        yield Section("", [*summary, *self.sentences()])
        costs = [cost_notes(self, at) for at in range(len(self.audit.evidence))]
        yield from evidence_sections(self.audit, page, self.plain, costs)
        yield from proxy_sections(self, page)
