import gzip
import sys

import pytest
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from benchmarks import ranking, rankings
from benchmarks.harness import Bench


def test_a_benchmark_resumes_from_its_stored_runs(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["demo", "data", "--runs", str(tmp_path)])
    ran = []

    def square(_, x):
        ran.append(x)
        return {"y": x * x}

    Bench("demo", {"part": square}).grid(square, x=[1, 2])
    assert list(Bench("demo", {"part": square}).grid(square, x=[1, 2, 3]).y) == [1, 4, 9]
    assert ran == [1, 2, 3]


@pytest.mark.filterwarnings("ignore::evenhand.UnmetRulesWarning")  # some query always misses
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
