"""From decisions or scores and their periods to alarms, with no model."""

from collections.abc import Iterable
from typing import Any

from evenhand.analyses.monitor.periods import read_periods
from evenhand.analyses.monitor.result import Monitor
from evenhand.analyses.monitor.tracking import check_rules, watch
from evenhand.audits.reading import read_predictions
from evenhand.data.columns import arrow_of
from evenhand.data.sensitive import Sensitive
from evenhand.data.tables import check_aligned
from evenhand.rules.declarations import Rule
from evenhand.rules.rule_sets import as_rules, columns_of
from evenhand.utils.checks import check_number


def monitor(
    rules: Rule | Iterable[Rule],
    y_true: Any,
    y_pred: Any,
    *,
    period: Any,
    every: str | None = None,
    y_score: Any = None,
    sensitive_features: Any = None,
    sample_weight: Any = None,
    person: Any = None,
    pos_label: Any = None,
    selected: Any = None,
    confidence: float = 0.95,
) -> Monitor:
    """Watch rules period by period, and raise an alarm when one is shown to be broken.

    Call it after every period with all rows so far. While the rules hold, the chance that it ever
    raises an alarm is at most 1 - `confidence`, over all periods, rules and groups together.

    Parameters
    ----------
    rules : Parity, Bound or iterable of them
        The rules to watch. Pass a fitted model's `rules_` to use the groups that it fixed. Ranking
        metrics, and `Noisy` groups with `method="sample"`, are refused.
    y_true : array-like of shape (n_rows,) or None
        The true classes or numbers, with NaN or None where an outcome is not known yet. It may be
        None if some rule needs no labels.
    y_pred : array-like of shape (n_rows,) or None
        The decisions, or a regressor's predictions, as for `audit`.
    period : array-like of shape (n_rows,)
        Each row's period: a number, a date, a name such as "2025-03" or "Q1 2025", a pandas period or
        an ordered categorical. The rows may come in any order.
    every : {"day", "week", "month", "quarter", "year"}, optional
        Gather the dates or Unix times in `period` into these periods, with names such as "2025-03".
    y_score : array-like of shape (n_rows,) or (n_rows, n_classes), optional
        The scores, as for `audit`. A rule's `top` is a share of each period's rows.
    sensitive_features : data frame, dict of columns or array-like, optional
        The columns that the rules group by.
    sample_weight : array-like of shape (n_rows,), optional
        Importance or survey weights. They are not taken as counts of rows.
    person : array-like of shape (n_rows,), optional
        The id of the person whom each row is about. Give it if anyone may have several rows, in one
        period or in several.
    pos_label : class label, optional
        The positive one of two classes, as for `audit`.
    selected : label or list of labels, optional
        The favourable decisions, where `y_pred` is worded otherwise than `y_true`.
    confidence : float, default=0.95
        The least chance, above 0.5 and below 1, that no false alarm is ever raised.

    Returns
    -------
    Monitor
        The first alarm, the rules that cannot be judged, and each group's rate and verdict in each
        period. Each rule that cannot be judged also gives a `DataWarning`.

    Examples
    --------
    >>> import evenhand as eh
    >>> rule = eh.Parity("selection_rate", by="sex", gap=0.1)
    >>> month = ["2025-01"] * 400 + ["2025-02"] * 400
    >>> people = {"sex": ["f", "m"] * 400}
    >>> decisions = [1, 1, 0, 0] * 100 + [0, 1, 0, 0] * 100
    >>> eh.monitor(rule, None, decisions, period=month, sensitive_features=people).alarm
    '2025-02'
    """
    rules = as_rules(rules)
    check_rules(rules, y_true is not None)
    check_number("confidence", confidence, 0.5, 1, strict=True)
    if period is None or isinstance(period, str):
        raise TypeError(f"period must hold a label or a date for each row, got {period!r}.")
    columns = {"sensitive_features": sensitive_features, "sample_weight": sample_weight}
    check_aligned(
        y_true=y_true, y_pred=y_pred, y_score=y_score, **columns, person=person, period=period
    )
    sensitive = Sensitive.of(sensitive_features, names := columns_of(rules))
    given = y_true, y_pred, y_score, sensitive
    rows = read_predictions(rules, *given, sample_weight, person, pos_label, selected, awaited=True)
    groups = [arrow_of(sensitive.column(name)) for name in names] if sensitive and not every else []
    return watch(rules, rows, read_periods(period, every, groups=groups), confidence)
