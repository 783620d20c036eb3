import gzip
import sys

from benchmarks import ranking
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


def test_the_full_mslr_protocol_runs_on_a_folder_of_its_shape(data_folder, tmp_path):
    (tmp_path / "MSLR-WEB10K" / "Fold1").mkdir(parents=True)
    lines = gzip.decompress((data_folder / "mslr_sample.txt.gz").read_bytes()).splitlines(True)
    for name, part in {"train": lines[:4955], "vali": lines[4955:], "test": lines[4955:]}.items():
        (tmp_path / "MSLR-WEB10K" / "Fold1" / f"{name}.txt").write_bytes(b"".join(part))
    figures = ranking.one_trial(tmp_path, "per query", steps=200, seed=0)
    assert figures["train error"] < 0.4
    assert figures["test error"] < 0.5
