"""The stored form of a class is its codec's, whatever the class's own layout."""

import inspect
import json
import zipfile
from dataclasses import dataclass, fields, is_dataclass

import pytest
from helpers import booster, fit, loans

import evenhand as eh
from evenhand.artifacts.archive.codecs import ABSENT, Codec
from evenhand.artifacts.archive.registry import CODECS


@dataclass
class Interval:
    lower: float
    upper: float
    closed: bool = True


def test_stored_names_are_apart_from_the_attributes():
    codec = Codec("Range", Interval, "least:lower most:upper closed")
    stored = {"least": 1, "most": 2, "closed": False}
    assert codec.encode(Interval(1, 2, False)) == stored
    assert codec.decode(stored) == Interval(1, 2, False)


def test_an_attribute_that_is_not_listed_is_neither_stored_nor_set():
    codec, value = Codec("Range", Interval, "lower upper"), Interval(1, 2)
    value.cache = "large"
    assert codec.encode(value) == {"lower": 1, "upper": 2}
    assert vars(codec.decode({"lower": 1, "upper": 2, "cache": 0})) == {"lower": 1, "upper": 2}


def test_only_a_field_with_a_default_may_be_missing():
    codec = Codec("Range", Interval, "lower upper closed", {"upper": 9, "closed": ABSENT})
    assert vars(codec.decode({"lower": 1})) == {"lower": 1, "upper": 9}
    with pytest.raises(KeyError, match="lower"):
        codec.decode({"upper": 2})


def test_an_optional_field_is_none_only_where_it_is_missing():
    codec = Codec("Range", Interval, "lower most:upper? closed?")
    assert codec.decode({"lower": 1}) == Interval(1, None, None)
    assert codec.decode(codec.encode(Interval(1, 2))) == Interval(1, 2)


def test_stored_fields_can_be_computed_both_ways():
    codec = Codec(
        "Range",
        Interval,
        "lower",
        write=lambda value: {"width": value.upper - value.lower},
        read=lambda stored: {"upper": stored["lower"] + stored["width"]},
    )
    assert codec.encode(Interval(1, 4)) == {"lower": 1, "width": 3}
    assert codec.decode({"lower": 1, "width": 3}) == Interval(1, 4)


def kind_of(codec):
    return codec.kind if isinstance(codec.kind, type) else codec.kind()


def each(codecs):
    return pytest.mark.parametrize("codec", list(codecs), ids=lambda codec: codec.tag)


@each(codec for codec in CODECS if codec.constructed)
def test_an_estimator_stores_exactly_its_parameters(codec):
    assert set(codec.attributes.values()) == set(inspect.signature(kind_of(codec)).parameters)


@each(codec for codec in CODECS if is_dataclass(kind_of(codec)))
def test_a_record_stores_every_field_that_it_compares(codec):
    """No model's own audit has a `source`, which is about a file, or `unlabelled` rows."""
    exempt = {"FixedGroups": {"grouping"}, "Audit": {"role", "source"}}
    exempt["ScoreMetric"] = {"numerator", "denominator", "coefficients"}
    exempt["ExposureMetric"] = exempt["ScoreMetric"] | {"name"}  # it has no settings
    exempt["Evidence"] = {"unlabelled", "least", "most"}
    exempt = exempt.get(codec.tag, set())
    wanted = {field.name for field in fields(kind_of(codec)) if field.compare}
    assert wanted - set(codec.attributes.values()) == exempt


def test_only_stored_fields_have_defaults():
    for codec in CODECS:
        assert set(codec.defaults) <= set(codec.attributes), codec.tag


def test_every_public_solver_and_multiplier_model_is_registered():
    kinds = set(map(kind_of, CODECS))
    for module in (eh.solvers, eh.multipliers):
        assert [name for name in module.__all__ if getattr(module, name) not in kinds] == []


@pytest.mark.parametrize("n_jobs", [None, -1, 1])
def test_an_archive_holds_the_users_n_jobs_and_no_count_of_threads(n_jobs, tmp_path, monkeypatch):
    asked, table = [], loans(300)
    eh.save(fit(table, (), booster(n_estimators=2, n_jobs=n_jobs)), tmp_path / "model")
    manifest = json.loads(zipfile.Path(tmp_path / "model", "manifest.json").read_bytes())
    stored = dict(manifest["fitted"]["items"])["decider"]["model"]
    assert stored["n_jobs"] == n_jobs

    loaded = eh.load(tmp_path / "model")
    predict = loaded.booster_.predict

    def spy(*arguments, num_threads, **options):
        asked.append(num_threads)
        return predict(*arguments, **options)

    monkeypatch.setattr(loaded.booster_, "predict", spy)
    monkeypatch.setenv("LOKY_MAX_CPU_COUNT", "1")  # as on a machine with one core
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    loaded.predict(table.X)
    assert asked == [1]
