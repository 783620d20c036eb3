import gzip
import re
import sys

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from benchmarks import hard, harness, ranking, rankings, score_audits
from benchmarks.baselines import robust
from benchmarks.harness import Bench, show


def test_a_benchmark_resumes_from_its_stored_runs(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["demo", "data", "--runs", str(tmp_path)])
    ran = []

    def square(_, x):
        ran.append(x)
        return {"y": x * x}

    Bench("demo", {"part": square}).grid(square, x=[1, 2])
    assert list(Bench("demo", {"part": square}).grid(square, x=[1, 2, 3]).y) == [1, 4, 9]
    assert ran == [1, 2, 3]


def test_a_part_replaces_only_its_own_section_of_the_results(tmp_path, monkeypatch):
    monkeypatch.setattr(harness, "RESULTS", tmp_path)

    def part(_):
        """A table"""
        show(pd.DataFrame({"x": [figures.pop(0)]}))

    figures = [11, 22, 33]
    for only in (["a", "b"], ["a"]):
        monkeypatch.setattr(sys, "argv", ["demo", "data", "--runs", str(tmp_path), "--only", *only])
        Bench("demo", {"a": part, "b": part}).main()
    assert re.findall(r"\| (\d+) \|", (tmp_path / "demo.md").read_text()) == ["33", "22"]


def test_a_table_drops_only_the_zeros_after_the_point(capsys):
    show(pd.DataFrame({"a": [439.7], "b": [-0.2]}), digits=0)
    show(pd.DataFrame({"a": [10.5], "b": [np.nan]}))
    assert {"| 440 | 0 |", "| 10.5 | NA |"} <= set(capsys.readouterr().out.splitlines())


@pytest.mark.parametrize("method", [robust.dro, robust.soft_assign])
def test_the_robust_baselines_learn_a_label_that_needs_no_unfairness(method):
    random = np.random.default_rng(0)
    x, true = random.normal(size=300), random.integers(3, size=300)
    seen = np.where(random.random(300) < 0.1, random.integers(3, size=300), true)
    X, y = np.c_[x, np.ones(300)], (x > 0).astype(int)
    assert np.mean((X @ method(X, y, seen, true, pace=0.01) > 0) == y) > 0.75  # a constant has 0.5


def test_the_true_gap_of_a_simulated_population_is_that_of_a_large_sample():
    scores, mass = score_audits.shifted([0.3, 0.7])
    drawn = np.random.default_rng(0).choice(mass.size, 400_000, p=mass.ravel())
    group, at = np.divmod(drawn, len(scores))
    cutoffs = np.quantile(scores[at], np.arange(30, 91) / 100)
    rates = [(scores[at][group == g, None] > cutoffs).mean(axis=0) for g in (0, 1)]
    truth = score_audits.true_figure(scores, mass, "selection_rate", "gap", (0.1, 0.7))
    assert truth == pytest.approx(np.abs(rates[0] - rates[1]).max(), abs=0.006)


def test_the_simulations_of_score_audits_count_few_wrong_verdicts():
    ranges = score_audits.over_cutoffs(None, "gap, 10% to 70%", "flat", "100 + 100", trials=40)
    means = score_audits.of_means(None, "upper bound", "lognormal", rows=30, trials=40)
    assert max(*ranges.values(), *means.values()) <= 0.05


@pytest.mark.filterwarnings("ignore::evenhand.UnmetRulesWarning")  # some query always misses
@pytest.mark.slow
def test_the_full_mslr_protocol_runs_on_a_folder_of_its_shape(data_folder, tmp_path):
    folder = tmp_path / "MSLR-WEB10K" / "Fold1"
    folder.mkdir(parents=True)
    lines = gzip.decompress((data_folder / "mslr_sample.txt.gz").read_bytes()).splitlines(True)
    for name, part in {"train": lines[:4955], "vali": lines[4955:], "test": lines[4955:]}.items():
        (folder / f"{name}.txt").write_bytes(b"".join(part))
    figures = ranking.one_trial(tmp_path, "per query", steps=200, seed=0)
    train, test = (rankings.mslr(folder / f"{name}.txt")[0] for name in ("train", "test"))
    ridge = make_pipeline(StandardScaler(), Ridge(100)).fit(train.X, train.y)
    linear = ranking.measured(ridge, train, test)
    assert figures["train error"] < linear["train error"] + 0.05
    assert figures["test error"] < linear["test error"] + 0.05 < 0.5


def test_the_true_errors_of_log_normal_labels_are_those_of_a_large_sample():
    residuals = np.random.default_rng(0).lognormal(0, 0.5, 400_000) - 0.8 * np.exp(0.125)
    truths = [score_audits.true_error(metric, 0.5) for metric in score_audits.ERRORS]
    assert truths == pytest.approx(
        [v.mean() for v in (residuals, abs(residuals), residuals**2)], 0.02
    )


@pytest.mark.parametrize("population", hard.POPULATIONS)
@pytest.mark.slow
def test_audits_of_hard_populations_are_seldom_wrong(population):
    """At a true share of 5%, 7 or more of 40 verdicts are wrong with a chance of 0.3%."""
    found = hard.audits_of(None, population, trials=40)
    assert max(found["wrongly confirmed"], found["wrongly violated"]) < 7 / 40
