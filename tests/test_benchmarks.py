import sys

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
