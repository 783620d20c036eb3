"""Model archives: a zip of JSON, raw arrays and the learners' own formats. Never a pickle."""

import json
import os
import warnings
import zipfile
from hashlib import file_digest, sha256
from pathlib import Path
from typing import Any

import sklearn
from sklearn.exceptions import InconsistentVersionWarning
from sklearn.utils.validation import check_is_fitted

from evenhand import __version__
from evenhand.estimators.base import FairEstimator
from evenhand.files.migrations import NEWEST_CHECKED, minor
from evenhand.files.packing import SINCE_VERSION_2, Packer, Unpacker, check_size
from evenhand.inputs.atomic import replacing
from evenhand.learners.pipelines import with_plain_columns

FORMAT = "evenhand-model"
VERSION = 2
"""The newest format. An archive has the lowest version that can hold it, so that an older release
reads what it can and refuses the rest. Version 2 adds `missing` and `SINCE_VERSION_2`."""
MANIFEST = "manifest.json"
MOST_MANIFEST_BYTES = 64 << 20


def save(model: FairEstimator, path: str | os.PathLike[str]) -> None:
    """Write a fitted model. An earlier file at `path` stays whole unless the new one loads."""
    if not isinstance(model, FairEstimator):
        raise TypeError(
            f"model must be a fitted FairClassifier or FairRanker, got {type(model).__name__}."
        )
    check_is_fitted(model)
    if model._decider.cutoffs and any(
        callable(by.source) for by in model._decider.cutoffs.groupings
    ):
        raise TypeError(
            "This model needs its grouping function to decide, and an archive holds no code. "
            "Put the groups in columns of sensitive_features, and group by those."
        )
    packer = Packer()
    declared, fitted = packer.pack(with_plain_columns(model)), packer.pack(model._state())
    manifest = {
        "format": FORMAT,
        "version": 2 if model._missing or packer.kinds & SINCE_VERSION_2 else 1,
        "written_by": __version__,
        "scikit-learn": sklearn.__version__,
        "declared": declared,
        "fitted": fitted,
        **({"missing": list(model._missing)} if model._missing else {}),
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
                    model._restore(**unpacker.unpack(manifest["fitted"]))
                model._missing = tuple(map(str, manifest.get("missing", ())))
                return model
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
    if archive.getinfo(MANIFEST).file_size > MOST_MANIFEST_BYTES:
        raise ValueError(f"its {MANIFEST} is past the limit of {MOST_MANIFEST_BYTES >> 20} MiB")
    with archive.open(MANIFEST) as file:
        manifest = json.loads(file.read(MOST_MANIFEST_BYTES))
    if manifest["format"] != FORMAT or manifest["version"] < 1:
        raise ValueError(f"its format is {manifest['format']!r}, version {manifest['version']}")
    if manifest["version"] > VERSION:
        raise _NewerFormatError(manifest["version"])
    return manifest
