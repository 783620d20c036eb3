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
from evenhand.estimators.base import FairEstimator
from evenhand.fitting.workflow import Fitted
from evenhand.learners.pipelines import with_plain_columns
from evenhand.persistence.codecs import Codec
from evenhand.persistence.migrations import NEWEST_CHECKED, minor
from evenhand.persistence.packing import Packer, Unpacker, check_size
from evenhand.utils.atomic import replacing

FORMAT = "evenhand-model"
VERSION = 2
"""The newest format. An archive has the lowest version that can hold it, so that an older release
reads what it can and refuses the rest. Version 2 adds `missing`, and the classes that say so."""
MANIFEST = "manifest.json"
FITTED = Codec(
    "fitted",
    Fitted,
    "decider:predictor result names width classes",
    {"classes": None},
    {"classes": 1},
)
OF_FILES = ("missing", "dates")
"""What a model knows of the file that it was trained from. These stand at the top of the manifest."""
MAX_MANIFEST_BYTES = 64 << 20


def save(model: FairEstimator, path: str | os.PathLike[str]) -> None:
    """Write a fitted model. An earlier file at `path` stays whole unless the new one loads."""
    if not isinstance(model, FairEstimator):
        raise TypeError(
            f"model must be a fitted FairClassifier or FairRanker, got {type(model).__name__}."
        )
    check_is_fitted(model)
    fitted = model.fitted_
    if fitted.predictor.cutoffs and not all(
        by.grouping.storable for by in fitted.predictor.cutoffs.groupings
    ):
        raise TypeError(
            "This model needs its grouping function to decide, and an archive holds no code. "
            "Put the groups in columns of sensitive_features, and group by those."
        )
    packer = Packer()
    declared = packer.pack(with_plain_columns(model))
    state = packer.pack(FITTED.encode(fitted)[0])
    manifest = {
        "format": FORMAT,
        "version": max(packer.version, 2 if fitted.missing else 1),
        "written_by": __version__,
        "scikit-learn": sklearn.__version__,
        "declared": declared,
        "fitted": state,
        **{name: getattr(fitted, name) for name in OF_FILES if getattr(fitted, name)},
        "sha256": {name: sha256(content).hexdigest() for name, content in packer.members.items()},
    }
    members = {MANIFEST: json.dumps(manifest, allow_nan=False).encode(), **packer.members}
    with replacing(Path(path)) as draft:
        with zipfile.ZipFile(draft, "w") as archive:
            for name, content in members.items():  # undated, so that equal models are equal files
                archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED, 1)
        _read(draft, shown=f"The archive for {path}")


def load(path: str | os.PathLike[str]) -> Any:
    """Read a model. No code in the file runs, but load tree models only from people you trust."""
    return _read(Path(path), shown=str(path))


class _NewerFormatError(Exception):
    pass


def _read(path: Path, shown: str) -> Any:
    cause = "is damaged or is not an Evenhand model archive"
    with path.open("rb") as file:
        try:
            with zipfile.ZipFile(file) as archive:
                manifest = _manifest(archive)
                _check_members(archive, manifest.get("sha256", {}))
                then, now = manifest["scikit-learn"], sklearn.__version__
                if then != now and any(name.endswith(".skops") for name in archive.namelist()):
                    cause = (
                        f"needs scikit-learn {then}, which wrote it (this is {now}), or is damaged"
                    )
                unpacker = Unpacker(archive, migrated=then != now)
                with warnings.catch_warnings():
                    if minor(then) <= minor(now) <= NEWEST_CHECKED:
                        warnings.simplefilter("ignore", InconsistentVersionWarning)
                    model = unpacker.unpack(manifest["declared"])
                    fitted = FITTED.decode(unpacker.unpack(manifest["fitted"]))
                words = {name: tuple(map(str, manifest.get(name, ()))) for name in OF_FILES}
                return model.set_fitted(replace(fitted, **words))
        except _NewerFormatError as error:
            raise ValueError(
                f"{shown} has format version {error}, newer than this Evenhand ({__version__}) "
                f"reads, which is up to {VERSION}. Upgrade Evenhand."
            ) from None
        except ModuleNotFoundError:
            raise
        except Exception as error:  # zip, JSON and each learner fail in ways of their own
            raise ValueError(f"{shown} {cause}: {error}") from error


def _check_members(archive: zipfile.ZipFile, checksums: dict[str, str]) -> None:
    """Before any learner's native code sees them. The first release wrote no checksums."""
    for name, expected in checksums.items():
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
    if manifest["version"] > VERSION:
        raise _NewerFormatError(manifest["version"])
    return manifest
