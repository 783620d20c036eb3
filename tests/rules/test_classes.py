"""Rules bound to labels of several classes, against scikit-learn's metrics."""

import numpy as np
import pytest
from sklearn.metrics import accuracy_score, precision_score, recall_score

import evenhand as eh
from evenhand.audits.bound import audit_decisions
from evenhand.data.labels import SeveralClasses
from evenhand.data.sensitive import Sensitive
from evenhand.data.weights import RowWeights
from evenhand.rules.constraints.classes import bind_classes

RANDOM = np.random.default_rng(0)
CLASSES = SeveralClasses(np.array(["approve", "decline", "refer"]))
LABELS, DECISIONS = RANDOM.integers(3, size=(2, 300))
SEX, WEIGHTS = RANDOM.choice(["f", "m"], 300), RANDOM.uniform(0.5, 1.5, 300)


def bound(*rules):
    sensitive = Sensitive.of({"sex": SEX}, ["sex"])
    return bind_classes(rules, CLASSES, LABELS, RowWeights(WEIGHTS), sensitive)


def by_sex(metric, **options):
    return np.array(
        [
            metric(LABELS[own], DECISIONS[own], sample_weight=WEIGHTS[own], **options)
            for own in (SEX == "f", SEX == "m")
        ]
    )


@pytest.mark.parametrize(
    ("name", "metric"), [("recall", recall_score), ("precision", precision_score)]
)
def test_a_rule_stands_for_one_of_each_class_against_the_rest(name, metric):
    audit = audit_decisions(bound(eh.Parity(name, "sex", gap=0.1)), LABELS, DECISIONS)
    assert [one.rule.classes for one in audit.evidence] == [(name,) for name in CLASSES.values]
    np.testing.assert_allclose(audit.columns()["value"], by_sex(metric, average=None).T.ravel())


def test_accuracy_is_overall_unless_the_rule_names_classes():
    overall, one = (eh.Bound("accuracy", "sex", at_least=0.5, classes=c) for c in (None, "Refer"))
    audit = audit_decisions(bound(overall, one), LABELS, DECISIONS)
    refer = by_sex(lambda y, d, **weights: accuracy_score(y == 2, d == 2, **weights))
    np.testing.assert_allclose(audit.columns()["value"], [*by_sex(accuracy_score), *refer])
    assert str(audit.evidence[1].rule) == "accuracy by sex: at least 0.5 for class refer"


def test_the_costs_are_what_each_change_of_a_decision_adds():
    constraints = bound(
        eh.Parity("recall", "sex", gap=0.1, against="overall"),
        eh.Bound("error_rate", "sex", at_most=0.2),
    )
    multipliers = RANDOM.random(len(constraints))

    def total(decisions):
        return multipliers @ constraints.violations(constraints.linearize(decisions))

    costs, other = constraints.costs(multipliers, constraints.linearize(DECISIONS)), DECISIONS[::-1]
    added = costs[np.arange(300), other] - costs[np.arange(300), DECISIONS]
    assert added.sum() == pytest.approx(total(other) - total(DECISIONS))
    assert total(np.eye(3)[other]) == pytest.approx(total(other))


def test_classes_that_cannot_be_counted_are_refused():
    with pytest.raises(ValueError, match=r"'aprove', which is no class\. Did you mean 'approve'"):
        bound(eh.Parity("recall", "sex", gap=0.1, classes=["aprove"]))
    with pytest.raises(ValueError, match="one or more of the labels"):
        eh.Bound("recall", at_least=0.1, classes=[])
    with pytest.raises(ValueError, match="has no classes"):
        eh.Parity("pairwise_error", "sex", gap=0.1, classes=[1])
    with pytest.raises(ValueError, match="three or more classes"):
        eh.FairClassifier(rules=eh.Bound("recall", at_least=0.1, classes=1)).fit(
            WEIGHTS[:, None], LABELS > 0
        )
