"""Fits in which a person has several rows, with their ids and without."""

import warnings

import numpy as np
import pandas as pd
import pytest
import sklearn
from helpers import GAP, booster, loans, run
from scipy import sparse
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold, TimeSeriesSplit, cross_validate

import evenhand as eh
from evenhand.data.dataset import Arguments, Dataset
from evenhand.solvers import Boosting
from evenhand.tasks.splitting import holds_copies

LOOSE = eh.Parity("selection_rate", "sex", gap=0.8)


def repeated(persons=600, times=5):
    """Shuffled copies of each person's row, and the persons' ids."""
    X, y, S = loans(persons)
    who = np.random.default_rng(0).permutation(np.repeat(np.arange(persons), times))
    X, S = (table.iloc[who].reset_index(drop=True) for table in (X, S))
    return X, y[who], S, np.char.add("c", who.astype(str))


def model(**options):
    return eh.FairClassifier(booster(n_estimators=10), **{"rules": LOOSE} | options)


class Watching(Boosting):
    """Keeps the problem that it was given."""

    def solve(self, problem):
        self.problem = problem
        return super().solve(problem)


@pytest.mark.parametrize("confidence", [None, 0.9])
@pytest.mark.parametrize(
    "options",
    [{}, {"holdout": 0.3}, {"cv": 3}, {"cv": GroupKFold(3)}, {"cv": KFold(20)}],
    ids=str,
)
def test_no_person_is_on_both_sides_of_a_split(options, confidence):
    X, y, S, who = repeated()
    fitted = model(solver=Watching(), confidence=confidence, **options)
    problem = fitted.fit(X, y, sensitive_features=S, person=who).solver.problem
    # No two persons have the same income.
    train, validation = (d.features.numbers("income") for d in (problem.train, problem.validation))
    pairs = [(train, validation)]
    if problem.folds:
        pairs = [(train[fitted_on], train[scored]) for fitted_on, scored in problem.folds.splits]
    assert not any(np.intersect1d(*pair).size for pair in pairs)
    unseen = ~X.income.isin(np.r_[train, validation])
    assert unseen.sum() == (750 if confidence else 0)
    if confidence:
        rates = pd.Series(fitted.predict(X))[unseen].groupby(S.sex).mean()
        assert list(fitted.result_.certificate.to_frame().value) == pytest.approx(list(rates))


@pytest.mark.parametrize("options", [{}, {"holdout": 0.3}, {"confidence": 0.9}], ids=str)
def test_ids_that_are_all_distinct_change_nothing(table, options):
    fits = [
        model(rules=GAP, **options).fit(table.X, table.y, sensitive_features=table.S, person=ids)
        for ids in (None, np.arange(3000)[::-1])
    ]
    np.testing.assert_array_equal(*(fit.predict_proba(table.X) for fit in fits))
    assert str(fits[0].result_) == str(fits[1].result_)


def test_margins_and_the_certificate_count_persons(tmp_path):
    X, y, S, who = repeated()
    rules = LOOSE.amended(against="overall")
    fitted = model(rules=rules, solver=Watching(), confidence=0.9)
    data = fitted.fit(X, y, sensitive_features=S, person=who).solver.problem.validation
    women = data.sensitive.native().sex == "f"
    rate = data.labels[women].mean()
    variance = data.constraints.rules[0].rates.variance(data.labels)[0]
    assert variance == pytest.approx(rate * (1 - rate) / (women.sum() / 5), rel=0.01)
    assert "750 rows of 150 persons" in str(fitted.result_)
    eh.save(fitted, tmp_path / "model")
    assert str(eh.load(tmp_path / "model").result_.certificate) == str(fitted.result_.certificate)


def test_a_splitter_that_mixes_persons_loses_their_training_rows():
    X, y, S, who = repeated()
    with pytest.warns(eh.DataWarning, match="both sides of a split.*GroupKFold"):
        model(cv=KFold(3)).fit(X, y, sensitive_features=S, person=who)
    with pytest.raises(ValueError, match="loses 100%"):
        model(cv=TimeSeriesSplit(4)).fit(X, y, sensitive_features=S, person=np.arange(3000) % 600)


def test_validation_rows_must_be_of_other_persons(held):
    X, y, S, who = repeated()
    given = {"sensitive_features": S, "person": who, **held.validation()}
    fitted = model().fit(X, y, **given, person_val=np.arange(2000) // 2)
    assert fitted.result_.audit.totals.persons == 1000
    with pytest.raises(ValueError, match=r"2 rows of X_val .* such as 'c7'"):
        model().fit(X, y, **given, person_val=["c7", "c8", *range(1998)])
    with pytest.warns(eh.DataWarning, match="Only one of person and person_val"):
        model().fit(X, y, **given)


def test_too_few_persons_are_named():
    X, y, S, _ = repeated()
    for options in ({"cv": 4}, {"confidence": 0.9}):
        with pytest.raises(ValueError, match="3 persons are too few"):
            model(**options).fit(X, y, sensitive_features=S, person=np.arange(3000) % 3)


def test_routing_and_the_frontier_pass_the_ids_on():
    X, y, S, who = repeated()
    given = {"sensitive_features": S, "person": who}
    with sklearn.config_context(enable_metadata_routing=True):
        fits = cross_validate(model(), X, y, params=given, cv=2, return_estimator=True)["estimator"]
    fits += eh.frontier(model(solver=Boosting()), X, y, points=2, **given).models
    assert all(fit.result_.audit.totals.persons for fit in fits)


def test_copies_without_ids_withhold_the_certificate(tmp_path):
    X, y, S, who = repeated()
    with pytest.warns(eh.DataWarning, match="Rows repeat.*person="):
        fitted = model(confidence=0.9).fit(X, y, sensitive_features=S)
    eh.save(fitted, tmp_path / "model")
    for result in (fitted.result_, eh.load(tmp_path / "model").result_):
        assert result.met and not result.certified
        assert "NOT certified. Rows repeat" in str(result)
    assert model(confidence=0.9).fit(X, y, sensitive_features=S, person=who).result_.certified


def test_a_rule_file_names_the_persons_and_they_are_no_feature(tmp_path):
    X, y, S, who = repeated()
    X.assign(sex=S.sex, y=y, who=who).to_csv(data := tmp_path / "rows.csv", index=False)
    (rules := tmp_path / "rules.toml").write_text(
        'label = "y"\nperson = "who"\nconfidence = 0.9\nlearner = { n_estimators = 5 }\n'
        '[[rule]]\nmetric = "selection_rate"\nby = "sex"\ngap = 0.6\n'
    )
    assert "750 rows of 150 persons" in run("fit", rules, data, "-o", tmp_path / "model").stdout
    assert list(eh.load(tmp_path / "model").feature_names_in_) == list(X)


def has_copies(X, y, S, rows=None):
    data = Dataset.read(Arguments(X, y, S))
    with warnings.catch_warnings(action="error"):
        return holds_copies([LOOSE], data if rows is None else data.take(rows))


@pytest.mark.parametrize("form", ["frame", "array", "sparse", "rounded"])
def test_copies_are_found_however_they_came(table, form):
    X, y, S = table
    X = {
        "frame": X,
        "array": table.numbers,
        "sparse": sparse.csr_array(table.numbers),
        "rounded": X.round(1),
    }[form]
    random, rows = np.random.default_rng(0), np.arange(3000)
    few = np.flatnonzero((S.sex == "f") & (y == 1))[:100]
    assert not has_copies(X, y, S)
    assert has_copies(X, y, S, np.tile(rows, 30))
    assert has_copies(X, y, S, random.choice(rows, 3000))
    assert has_copies(X, y, S, np.append(rows, random.choice(few, 400)))


def test_a_row_number_does_not_hide_copies():
    X, y, S, _ = repeated()
    assert has_copies(X.assign(row=range(3000)), y, S)


def test_a_join_with_months_is_found_and_one_with_districts_is_not():
    X, y, S, _ = repeated()
    random = np.random.default_rng(0)
    X = X.assign(month=random.integers(12, size=3000), balance=random.normal(size=3000))
    assert has_copies(X, random.permutation(y), S)
    assert not has_copies(X, y, S.sample(frac=1, random_state=0, ignore_index=True))


def test_coarse_rows_and_a_row_of_defaults_are_no_copies(table):
    X, y, S = table
    flags = np.random.default_rng(0).integers(2, size=(3000, 3))
    assert not has_copies(flags, y, S) and not has_copies(flags, flags[:, 0] & flags[:, 1], S)
    assert not has_copies(pd.get_dummies(X.round().astype(str)), y, S)
    assert not has_copies(X.mask(S.age < 25), y, S)


@pytest.mark.parametrize(
    ("name", "label", "group", "unused"),
    [
        ("compas", "is_recid", "race", ["c_charge_desc"]),
        ("adult", "income", "sex", ["fnlwgt"]),
        ("bank", "y", "marital", ["duration"]),
        ("lsac", "pass_bar", "race", ["zfygpa", "zgpa"]),
        ("census_kdd", "income", "sex", ["instance_weight"]),
    ],
)
def test_public_tables_have_no_copies_until_they_are_oversampled(
    data_folder, name, label, group, unused
):
    X = pd.read_csv(data_folder / f"{name}.csv.gz", nrows=60_000)
    y, S = X.pop(label), {"sex": X[group]}
    assert not has_copies(X, y, S) and not has_copies(X.drop(columns=unused), y, S)
    assert has_copies(X, y, S, np.random.default_rng(0).choice(5000, 10_000))


def test_a_search_gives_the_persons_to_its_splitter():
    X, y, S, ids = repeated()
    seen = []

    class Spy(GroupKFold):
        def split(self, X, y, groups):
            seen.append(np.bincount(groups))
            return super().split(X, y, groups)

    search = GridSearchCV(booster(n_estimators=5), {"num_leaves": [2, 4]}, cv=Spy(2))
    eh.FairClassifier(search, rules=LOOSE).fit(X, y, sensitive_features=S, person=ids)
    assert len(seen[0]) == 600 and (seen[0] == 5).all()
