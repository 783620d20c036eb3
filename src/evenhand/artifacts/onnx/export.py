"""`export`: convert a model, check the result, and only then write it."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

from evenhand.artifacts.archive.archive import check_storable
from evenhand.fitting.estimators.base import FairEstimator
from evenhand.utils.atomic import check_writable, replacing
from evenhand.utils.checks import import_extra
from evenhand.utils.warnings import warn

if TYPE_CHECKING:
    from evenhand.artifacts.onnx.checking import Checked


def export(model: FairEstimator, path: str | os.PathLike[str]) -> None:
    """Write a fitted model as an ONNX file, which needs neither Python nor Evenhand to run.

    The file has an input for each raw column, by name, of shape (rows, 1): doubles with NaN for a
    missing value, or strings with "" for one. Its output `decision` is what `predict` gives. Its output
    `score` is the probability of the positive class or of each of several classes, or a regressor's or
    a ranker's number.

    ONNX Runtime compares the file with the model on probe rows before it replaces an earlier file.
    This needs the `onnx` extra.

    Parameters
    ----------
    model : FairClassifier, FairRegressor or FairRanker
        The fitted model.
    path : str or path-like
        The file to write.

    Raises
    ------
    TypeError
        If a part of the model has no form in ONNX. The message names it.
    ValueError
        If the file does not give the model's decisions and scores.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> import evenhand as eh
    >>> model = eh.FairClassifier().fit([[0], [1]] * 40, [0, 1] * 40)
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     eh.export(model, pathlib.Path(folder, "model.onnx"))
    """
    write_onnx(model, Path(path))


def write_onnx(model: FairEstimator, path: Path) -> "Checked":
    """As `export`, and returns what the check found."""
    check_storable(model)
    check_writable(path)
    for package in ("onnx", "onnxruntime"):
        import_extra(package, "onnx")
    from google.protobuf.message import EncodeError

    from evenhand.artifacts.onnx.checking import Checker
    from evenhand.artifacts.onnx.columns import input_name
    from evenhand.artifacts.onnx.graph import UnexportableError
    from evenhand.artifacts.onnx.outputs import converted

    graph, sources = converted(model.fitted_)
    try:
        content = graph.SerializeToString()
    except EncodeError:
        raise UnexportableError("a model of over 2 GB", "Grow fewer or smaller trees.") from None
    checked = Checker(model.fitted_, content).check(sources)
    for name in (source.name for source in sources if input_name(source.name) != source.name):
        warn(f"No input can be named {name!r}, so that column is the input {input_name(name)!r}.")
    with replacing(path) as draft:
        draft.write_bytes(content)
    return checked
