"""The search for a less discriminatory alternative, with its evidence."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from evenhand.analyses.compare.contenders import (
    NO_RANKINGS,
    Reader,
    classifies,
    is_estimator,
    named_models,
    own_positive,
    regresses,
)
from evenhand.analyses.compare.judging import ComparedRows, judge
from evenhand.analyses.compare.result import Comparison
from evenhand.audits.predictions import Predictions
from evenhand.audits.reading import could_be_classes, weights_of
from evenhand.audits.wording.selection import quoted, unfavourable
from evenhand.data.class_scores import ClassScores
from evenhand.data.dataset import Dataset
from evenhand.data.labels import (
    Classes,
    SeveralClasses,
    all_classes,
    find_classes,
    find_several,
    has_several,
    read_labels,
    read_numbers,
)
from evenhand.data.scores import read_quantities
from evenhand.data.sensitive import Sensitive
from evenhand.data.tables import DataTable, check_aligned
from evenhand.rules.declarations import Rule
from evenhand.rules.rates.metrics import Metric
from evenhand.rules.rule_sets import (
    as_rules,
    check_features,
    check_task,
    columns_of,
    need_unrevealing_features,
)
from evenhand.tasks.splitting import holds_copies
from evenhand.utils.checks import check_number


def compare(
    models: Any,
    rules: Rule | Iterable[Rule],
    X: Any,
    y: Any,
    *,
    sensitive_features: Any = None,
    top: float | None = None,
    tolerance: float | None = None,
    sample_weight: Any = None,
    person: Any = None,
    pos_label: Any = None,
    confidence: float = 0.95,
) -> Comparison:
    """Compare challengers with a champion, on rows that none of them was trained on.

    A challenger is viable if it is shown to lose no more than `tolerance`, is shown to be fairer,
    and breaks no rule that the champion keeps.

    Parameters
    ----------
    models : mapping, list or Frontier
        Names, each with a fitted model or with an array of scores, higher for the positive class. The
        first is the champion. A `Frontier`, alone or under a name, stands for all its points. For three
        or more classes, an array holds the decisions, or a column for each class. Columns that are named
        for the classes are matched by name, and others are taken in the classes' sorted order.
    rules : Parity, Bound or iterable of them
        The rules that say what is fair.
    X : table of shape (n_rows, n_features) or None
        The features, as the models take them. It may be None if all are arrays.
    y : array-like of shape (n_rows,)
        The true classes or numbers.
    sensitive_features : data frame, dict of columns or array-like, optional
        The columns that the rules group by.
    top : float, optional
        The share of the rows that every model selects, highest scores first. By default it is the
        share that the champion selects by itself, which for an array of probabilities is that above
        0.5. Three or more classes take none.
    tolerance : float, optional
        The loss that is acceptable: of AUC, of accuracy for three or more classes, of a regressor's
        R2, or of a tariff's deviance explained. By default none is. It never counts for more than the
        champion's lead over a constant.
    sample_weight : array-like of shape (n_rows,), optional
        Importance or survey weights. They are not taken as counts of rows.
    person : array-like of shape (n_rows,), optional
        The id of the person whom each row is about. Intervals then count persons.
    pos_label : class label, optional
        The one of two classes that is selected. It is needed unless the classes are 0 and 1, -1 and 1,
        or False and True, or a `FairClassifier` among the models names it.
    confidence : float, default=0.95
        The level of each challenger's interval, and of its test of being fairer.

    Returns
    -------
    Comparison
        A row for each model, and who gains and loses under each.

    Warns
    -----
    DataWarning
        If one of Evenhand's models was fitted on these rows, if they repeat and no `person` is given,
        or if the champion's scores run backwards. No model is then viable.

    Examples
    --------
    >>> import numpy as np
    >>> import evenhand as eh
    >>> random = np.random.default_rng(0)
    >>> sex, merit = random.integers(2, size=4000), random.normal(size=4000)
    >>> y = merit + 0.2 * sex + random.normal(size=4000) > 0
    >>> scores = {"old": merit + 0.5 * sex, "new": merit, "noise": random.random(4000)}
    >>> rule = eh.Parity("selection_rate", by="sex", ratio=0.8)
    >>> people = {"sex": sex}
    >>> eh.compare(scores, rule, None, y, sensitive_features=people, top=0.5, tolerance=0.02).viable
    ['new']
    """
    named, rules = named_models(models), checked_rules(rules, top, tolerance, confidence)
    if y is None:
        raise ValueError("y is None. Models are compared by how well they predict the labels.")
    columns = {"sensitive_features": sensitive_features, "sample_weight": sample_weight}
    check_aligned(X=X, y=y, **columns, person=person)
    classes = _classes(named, rules, y, own_positive(named) if pos_label is None else pos_label)
    labels = read_numbers(y, "y") if classes is None else classes.encode(read_labels(y, "y"), "y")
    of_rows, repeated = weights_of(sample_weight, person, len(labels)), False
    sensitive = Sensitive.of(sensitive_features, columns_of(rules))
    several = classes if isinstance(classes, SeveralClasses) else None
    truth = Predictions(of_rows, sensitive, labels, classes=several, numeric=classes is None)
    reader = Reader(X, y, sensitive_features, truth)
    rows = ComparedRows(rules, {n: reader.read(n, one, classes) for n, one in named.items()}, top)
    groups = (
        None if sensitive_features is None else DataTable(sensitive_features, "sensitive_features")
    )
    if X is not None and person is None:
        repeated = holds_copies(rules, Dataset(DataTable(X, "X"), labels, of_rows.weights, groups))
    if need_unrevealing_features(rules):
        for model in filter(is_estimator, named.values()):
            seen = DataTable(X, "X").in_order(list(getattr(model, "feature_names_in_", [])))
            check_features(rules, seen, groups, truth.positives)
    selects = None
    if classes and classes.selected is not None:
        selects = quoted(classes.selected) + unfavourable(rules, classes.selected, "as pos_label.")
    return judge(rows, tolerance, confidence, selects, repeated)


def checked_rules(rules: Any, top: Any, tolerance: Any, confidence: Any) -> tuple[Rule, ...]:
    """The rules as a tuple, once they and the settings of a comparison are checked."""
    if not (found := as_rules(rules)):
        raise ValueError("rules is empty, so nothing says what is fairer. Give at least one rule.")
    check_task(found, Metric.task, NO_RANKINGS)
    if isinstance(top, list | tuple):
        raise ValueError(
            f"top is the one share that all models select, got {top!r}. A range goes on a rule."
        )
    if top is not None:
        check_number("top", top, 0, 1, strict=True)
    if tolerance is not None:
        check_number("tolerance", tolerance, 0)
    check_number("confidence", confidence, 0.5, 1, strict=True)
    return found


def _classes(
    models: Mapping[str, Any], rules: Sequence[Rule], y: Any, pos_label: Any
) -> Classes | None:
    """The classes, or None for numbers. Of whole numbers, the models or else the rules tell which."""
    numbers, given = read_quantities(y, "y"), list(models.values())
    if all(map(regresses, given)):
        return None
    if numbers is not None and pos_label is None:
        arrays = [np.asarray(model) for model in given if not is_estimator(model)]
        fractions = any(cells.dtype.kind == "f" and (cells % 1).any() for cells in arrays)
        counting = any(rule.classes or not rule.reads_scores for rule in rules)
        by_rules = counting and not fractions and not any(map(regresses, given))
        if not (could_be_classes(numbers) and (by_rules or any(map(classifies, given)))):
            return None
    labels = read_labels(y, "y")
    if pos_label is None:
        # A class that the models know may be missing from a sample.
        known = [np.asarray(getattr(model, "classes_", ())).tolist() for model in given]
        present = set(find_several(labels, "y").values.tolist())
        for name, model in models.items():
            if classifies(model) and not is_estimator(model):
                by_class = ClassScores.read(model, f"models[{name!r}]")
                known.append((by_class and by_class.classes(list(present))) or [])
        every = present.union(*(own for own in known if present <= set(own)))
        if has_several(labels) or len(every) > 2 or any(rule.classes for rule in rules):
            return SeveralClasses(all_classes(np.array(list(every), object), "y"))
    return find_classes(labels, "y", pos_label, matters=True)
