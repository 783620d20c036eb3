"""svmlight files with qid, as a table of the columns label, qid, f1, f2 and so on."""

import io
import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
from sklearn.datasets import load_svmlight_file

from evenhand.data.files.source import Chunk, Location, OpenTable, header_key, open_text

MAX_FEATURES = 10_000
"""Each feature becomes a dense column, so a file of very many would fill the memory."""


def is_svmlight(lines: Sequence[str]) -> bool:
    return any(re.match(r"\s*[-+.\d]+\s+qid:", line) for line in lines)


def open_svmlight(path: Location, wanted: Sequence[str], encoding: str) -> OpenTable:
    """A feature that a line leaves out is 0, and so is one that is wanted and on no line."""
    with open_text(path, encoding) as text:
        content = io.BytesIO(text.read().encode())
    try:
        X, labels, queries = load_svmlight_file(content, query_id=True, zero_based=True)
    except (ValueError, OverflowError) as error:
        example = "A line is: 2 qid:7 1:0.5 2:3"
        raise ValueError(f"{path} is not valid svmlight ({error}). {example}") from None
    if lacking := len(labels) - len(queries):
        raise ValueError(f"{lacking:,} lines of {path} have no qid. Give each one.")
    asked = (re.fullmatch(r"f(\d{1,4})", header_key(name)) for name in wanted)
    numbers = np.union1d(X.indices, [int(found[1]) for found in asked if found]).astype(int)
    if (width := len(numbers)) > MAX_FEATURES:
        raise ValueError(f"{path} has {width:,} features, past the limit of {MAX_FEATURES:,}.")
    X.resize(X.shape[0], numbers.max(initial=0) + 1)
    features = X[:, numbers].toarray(order="F").T
    columns = {"label": labels, "qid": queries}
    columns |= {f"f{number}": values for number, values in zip(numbers, features, strict=True)}
    return OpenTable(list(columns), iter([Chunk(pa.table(columns), 1 + np.arange(len(labels)))]))
