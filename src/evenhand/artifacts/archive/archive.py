"""Model archives: a zip of JSON, raw arrays and the learners' own formats. Never a pickle."""

import json
import os
import warnings
import zipfile
from dataclasses import replace
from hashlib import file_digest, sha256
from pathlib import Path
from typing import Any

import sklearn
from sklearn.exceptions import InconsistentVersionWarning
from sklearn.utils.validation import check_is_fitted

from evenhand import __version__
from evenhand.artifacts.archive.migrations import NEWEST_CHECKED, minor
from evenhand.artifacts.archive.packing import FILE_FACTS, FITTED, Packer, Unpacker
from evenhand.artifacts.archive.skops_io import check_size
from evenhand.fitting.estimators.base import FairEstimator
from evenhand.fitting.identifiers import check_no_identifiers
from evenhand.models.learners.pipelines import with_plain_columns
from evenhand.utils.atomic import replacing
from evenhand.utils.checks import Array

FORMAT = "evenhand-model"
VERSION = 3
"""The format that is written. All earlier ones are read too."""
MANIFEST = "manifest.json"
MAX_MANIFEST_BYTES = 64 << 20
"""Lower than the limit on a whole archive, since parsed JSON takes many times its size."""


def save(model: FairEstimator, path: str | os.PathLike[str]) -> None:
    """Write a fitted model to an archive: a zip file that holds no pickle and no code.

    The archive is loaded back as a check before it replaces an earlier file.

    Parameters
    ----------
    model : FairClassifier, FairRegressor or FairRanker
        The fitted model.
    path : str or path-like
        The file to write.

    Raises
    ------
    TypeError
        If the model needs your own code to predict, such as a custom pipeline step, or if such a
        step holds values that belong to one person each, such as names.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> import evenhand as eh
    >>> model = eh.FairClassifier().fit([[0], [1]] * 40, [0, 1] * 40)
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     eh.save(model, pathlib.Path(folder, "model.evenhand"))
    """
    check_storable(model)
    fitted, cutoffs = model.fitted_, model.fitted_.predictor.cutoffs
    if cutoffs and not all(fixed.grouping.storable for fixed in cutoffs.groupings):
        raise TypeError(
            "This model needs its grouping function to decide, and an archive holds no code. "
            "Put the groups in columns of sensitive_features, and group by those."
        )
    packer = Packer()
    declared = packer.pack(with_plain_columns(model))
    state = packer.pack(FITTED.encode(fitted))
    manifest = {
        "format": FORMAT,
        "version": VERSION,
        "written_by": __version__,
        "scikit-learn": sklearn.__version__,
        "declared": declared,
        "fitted": state,
        "fitted_sha256": _checksum(state),
        **{name: getattr(fitted, name) for name in FILE_FACTS if getattr(fitted, name)},
        "sha256": {name: sha256(content).hexdigest() for name, content in packer.members.items()},
    }
    members = {MANIFEST: json.dumps(manifest, allow_nan=False).encode(), **packer.members}
    with replacing(Path(path)) as draft:
        with zipfile.ZipFile(draft, "w") as archive:
            for name, content in members.items():  # undated, so that equal models are equal files
                archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED, 1)
        _read(draft, shown=f"The archive for {path}")


def check_storable(model: FairEstimator) -> None:
    """Refuse what is no fitted model of ours, and a model that holds persons' names or ids."""
    if not isinstance(model, FairEstimator):
        kinds = "FairClassifier, FairRegressor or FairRanker"
        raise TypeError(f"model must be a fitted {kinds}, got {type(model).__name__}.")
    check_is_fitted(model)
    check_no_identifiers(model.fitted_.identifiers)


def load(path: str | os.PathLike[str]) -> Any:
    """Read a model that `save` wrote, in this release or an earlier one.

    No code in the file runs. Trees are handed to native libraries, however, so load archives only
    from people you trust.

    Parameters
    ----------
    path : str or path-like
        The archive.

    Returns
    -------
    FairClassifier, FairRegressor or FairRanker
        The fitted model, with its `result_`.

    Raises
    ------
    ValueError
        If the file is damaged, has a newer format, or needs another version of scikit-learn.

    Examples
    --------
    >>> import tempfile
    >>> import evenhand as eh
    >>> model = eh.FairClassifier().fit([[0], [1]] * 40, [0, 1] * 40)
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     eh.save(model, f"{folder}/model.evenhand")
    ...     loaded = eh.load(f"{folder}/model.evenhand")
    >>> loaded.predict([[0], [1]]).tolist()
    [0, 1]
    """
    return _read(Path(path), shown=str(path))


def _read(path: Path, shown: str) -> Any:
    """Load an archive. Any failure becomes a ValueError that calls the file `shown`."""
    cause = "is damaged or is not an Evenhand model archive"
    with path.open("rb") as file:
        try:
            archive = zipfile.ZipFile(file)
            manifest = _manifest(archive)
            if manifest["version"] <= VERSION:
                _check_contents(archive, manifest)
                old, new = manifest["scikit-learn"], sklearn.__version__
                if old != new and any(name.endswith(".skops") for name in archive.namelist()):
                    cause = (
                        f"needs scikit-learn {old}, which wrote it (this is {new}), or is damaged"
                    )
                return _model(archive, manifest)
        except ModuleNotFoundError:
            raise
        except Exception as error:  # zip, JSON and each learner fail in ways of their own
            raise ValueError(f"{shown} {cause}: {error}") from error
    raise ValueError(
        f"{shown} has format version {manifest['version']}, newer than this Evenhand "
        f"({__version__}) reads, which is up to {VERSION}. Upgrade Evenhand."
    )


def _model(archive: zipfile.ZipFile, manifest: dict[str, Any]) -> Any:
    old, new = manifest["scikit-learn"], sklearn.__version__
    unpacker = Unpacker(archive, migrated=old != new)
    with warnings.catch_warnings():
        if minor(old) <= minor(new) <= NEWEST_CHECKED:
            warnings.simplefilter("ignore", InconsistentVersionWarning)
        model = unpacker.unpack(manifest["declared"])
        fitted = FITTED.decode(unpacker.unpack(manifest["fitted"]))
    facts = {name: tuple(map(str, manifest.get(name, ()))) for name in FILE_FACTS}
    return model.set_fitted(replace(fitted, **facts))


def _checksum(state: Any) -> str:
    return sha256(json.dumps(state).encode()).hexdigest()


def _check_contents(archive: zipfile.ZipFile, manifest: Any) -> None:
    """Compare checksums before any learner's native code runs. Earlier releases wrote fewer."""
    found = _checksum(manifest["fitted"])
    if manifest.get("fitted_sha256", found) != found:
        raise ValueError("its fitted model has changed since it was saved")
    for name, expected in manifest.get("sha256", {}).items():
        member: Any = archive.open(name)
        with member:
            if file_digest(member, sha256).hexdigest() != expected:
                raise ValueError(f"its member {name} has changed since it was saved")


def _manifest(archive: zipfile.ZipFile) -> Any:
    check_size(archive)
    if archive.getinfo(MANIFEST).file_size > MAX_MANIFEST_BYTES:
        raise ValueError(f"its {MANIFEST} is past the limit of {MAX_MANIFEST_BYTES >> 20} MiB")
    with archive.open(MANIFEST) as file:
        manifest = json.loads(file.read(MAX_MANIFEST_BYTES))
    if manifest["format"] != FORMAT or manifest["version"] < 1:
        raise ValueError(f"its format is {manifest['format']!r}, version {manifest['version']}")
    return manifest


class Served:
    """An archive's model in the form that MLflow's `pyfunc` flavour loads."""

    def __init__(self, path: str) -> None:
        self.model = load(path)

    def predict(self, model_input: Any) -> Array:
        """MLflow passes one table, which also has the groups if the cutoffs depend on them."""
        by_group = self.model.fitted_.predictor.cutoffs is not None
        groups = {"sensitive_features": model_input} if by_group else {}
        return self.model.predict(model_input, **groups)

    def get_raw_model(self) -> Any:
        return self.model
