import io
import json
import zipfile

import numpy as np
import pytest
from helpers import GAP, booster, fit
from numpy.lib.recfunctions import repack_fields
from sklearn.base import clone
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, SplineTransformer

import evenhand as eh
from evenhand.files import archive, packing, skops_io


@pytest.fixture(scope="module")
def model(table):
    named = table._replace(y=np.array(["no", "yes"], dtype=object)[table.y])
    X = table.X.assign(name=[f"person-{row}" for row in range(3000)])
    rule = eh.Bound(
        eh.Metric("cost", {"fn": 2}), eh.Intersections("region", eh.Bins("age", [40])), at_most=1
    )
    return fit(
        named, [GAP, rule], booster(class_weight={"no": 1, "yes": 1.5}), X=X, pos_label="yes"
    )


@pytest.fixture
def path(model, tmp_path):
    eh.save(model, tmp_path / "loans.evenhand")
    return tmp_path / "loans.evenhand"


def members(path):
    with zipfile.ZipFile(path) as opened:
        return {name: opened.read(name) for name in opened.namelist()}


def rewrite(path, **changes):
    content = members(path)
    content["manifest.json"] = json.dumps(json.loads(content["manifest.json"]) | changes)
    with zipfile.ZipFile(path, "w") as opened:
        for name, member in content.items():
            opened.writestr(name, member)


def test_a_loaded_model_is_whole(model, path, table):
    loaded, X = eh.load(path), table.X.assign(name="")
    np.testing.assert_array_equal(loaded.predict_proba(X), model.predict_proba(X))
    np.testing.assert_array_equal(loaded.predict(X), model.predict(X))
    assert loaded.result_.audit.to_frame().equals(model.result_.audit.to_frame())
    assert loaded.result_.history == model.result_.history
    assert repr(clone(loaded)) == repr(clone(model))


def test_it_holds_no_pickle_and_no_rows(path):
    content = members(path)
    assert {name.rpartition(".")[2] for name in content} == {"json", "txt", "bin"}
    assert not any(b"person-" in member for member in content.values())
    assert all(len(member) < 200 for name, member in content.items() if name.endswith(".bin"))


def test_a_function_is_kept_by_name_only(table, tmp_path):
    def by_sex(S):
        return {"f": S.sex == "f", "m": S.sex == "m"}

    model = fit(table, eh.Parity("selection_rate", by_sex, gap=0.05))
    eh.save(model, tmp_path / "m")
    loaded = eh.load(tmp_path / "m")
    np.testing.assert_array_equal(loaded.predict(table.X), model.predict(table.X))
    with pytest.raises(ValueError, match="function 'by_sex'"):
        eh.audit(loaded.rules_, table.y, table.y, sensitive_features=table.S)


def test_damage_is_refused_or_harmless(model, path, table):
    whole, X = path.read_bytes(), table.X.assign(name="")[:50]
    random, refused = np.random.default_rng(0), 0
    for trial in range(150):
        damaged = bytearray(whole[: random.integers(len(whole))] if trial < 20 else whole)
        if trial >= 20:
            damaged[random.integers(len(whole))] ^= 1 << random.integers(8)
        path.write_bytes(damaged)
        try:
            loaded = eh.load(path)
        except ValueError as error:
            refused += "damaged" in str(error)
        else:
            np.testing.assert_array_equal(loaded.predict_proba(X), model.predict_proba(X))
    assert refused > 100


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"version": archive.VERSION + 1}, "newer.*Upgrade"),
        ({"format": "other"}, "not an Evenhand model"),
        ({"declared": {"kind": "Popen", "params": {}}}, "damaged"),
    ],
)
def test_newer_and_foreign_files_are_refused(path, changes, message):
    rewrite(path, **changes)
    with pytest.raises(ValueError, match=message):
        eh.load(path)


def test_an_oversized_archive_is_refused(path, monkeypatch):
    monkeypatch.setattr(packing, "MOST_BYTES", 1000)
    with pytest.raises(ValueError, match="past the limit"):
        eh.load(path)


def test_a_forest_from_an_older_scikit_learn(table):
    """One that lacks a field of today's nodes, and a parameter."""
    model = fit(table, estimator=RandomForestClassifier(3, max_depth=3), X=table.numbers)
    assert model.estimator_._sample_weight is None
    del model.estimator_.ccp_alpha
    older = io.BytesIO()
    with (
        zipfile.ZipFile(io.BytesIO(skops_io.dumps([model.estimator_]))) as new,
        zipfile.ZipFile(older, "w") as old,
    ):
        for name in new.namelist():
            content = new.read(name)
            if name.endswith(".npy") and (
                fields := (array := np.load(io.BytesIO(content))).dtype.names
            ):
                np.save(
                    buffer := io.BytesIO(),
                    repack_fields(array[[f for f in fields if f != "missing_go_to_left"]]),
                )
                content = buffer.getvalue()
            old.writestr(name, content)
    (forest,) = skops_io.loads(older.getvalue(), packing.check_size)
    assert forest.get_params()["ccp_alpha"] == 0
    np.testing.assert_array_equal(forest.predict(table.numbers), model.predict(table.numbers))


def test_scores_that_another_scikit_learn_would_change_are_refused(table, tmp_path, monkeypatch):
    path = tmp_path / "model"
    eh.save(
        fit(table, estimator=make_pipeline(SimpleImputer(), LogisticRegression()), X=table.numbers),
        path,
    )
    rewrite(path, **{"scikit-learn": "1.7.0"})
    assert eh.load(path).result_.met
    monkeypatch.setattr(LogisticRegression, "decision_function", lambda self, X: X[:, 0])
    with pytest.raises(ValueError, match="needs scikit-learn 1.7.0.*no longer gives"):
        eh.load(path)


def test_a_failed_save_leaves_the_earlier_file(model, path, table, monkeypatch):
    earlier = path.read_bytes()
    odd = fit(table, estimator=make_pipeline(FunctionTransformer(lambda X: X), booster()))
    with pytest.raises(TypeError, match="may not"):
        eh.save(odd, path)

    def interrupt(*_, **__):
        raise KeyboardInterrupt

    monkeypatch.setattr(zipfile.ZipFile, "writestr", interrupt)
    with pytest.raises(KeyboardInterrupt):
        eh.save(model, path)
    assert path.read_bytes() == earlier
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize(
    "select",
    [
        lambda X: X.select_dtypes("number").columns,
        lambda X: make_column_selector(dtype_include=np.number),
    ],
)
def test_pipelines_as_people_write_them(table, select, tmp_path):
    numbers = make_pipeline(SimpleImputer(), SplineTransformer())
    text = make_column_selector(dtype_exclude=np.number)
    encoder = make_column_transformer((numbers, select(table.X)), (OneHotEncoder(), text))
    model = fit(table, estimator=make_pipeline(encoder, LogisticRegression()))
    eh.save(model, tmp_path / "model")
    reordered = table.X.iloc[:, ::-1].assign(extra=1)
    np.testing.assert_array_equal(
        eh.load(tmp_path / "model").predict(reordered), model.predict(table.X)
    )
