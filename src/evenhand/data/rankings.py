"""Queries, relevance labels and scores."""

from typing import Any

import numpy as np

from evenhand.data.columns import Text, to_text
from evenhand.data.labels import check_complete, find_classes, read_labels
from evenhand.data.scores import read_scores
from evenhand.data.tables import DataTable, check_aligned
from evenhand.utils.checks import Array


def _one_column(values: Any, argument: str, each: str) -> tuple[DataTable, str]:
    table = None if values is None else DataTable(values, argument)
    if table is None or table.width != 1 or not len(table):
        raise ValueError(f"{argument} must hold {each} for each document.")
    return table, table.headings()[0]


def read_queries(values: Any, argument: str) -> Text:
    """Each document's query. Ids are compared as they are spelled, and rows may come in any order."""
    table, name = _one_column(values, argument, "the id of its query (not the queries' sizes)")
    whole = np.asarray(values).ravel()
    if whole.dtype.kind in "iu":  # as floats, long ids would run together
        levels, codes = np.unique(whole, return_inverse=True)
        return Text(codes, [to_text(level) for level in levels.tolist()])
    text = table.exact(name).as_text()
    check_complete(text.blank, argument)
    used, codes = np.unique(text.codes, return_inverse=True)
    return Text(codes, [text.levels[level] for level in used])


def read_numbers(values: Any, argument: str) -> Array:
    """A finite number for each document."""
    _one_column(values, argument, "a number")
    advice = "For labels of two classes, name the better one as pos_label."
    return read_scores(values, argument, advice)


def read_grades(values: Any, argument: str, pos_label: Any) -> Array:
    """Relevance, higher for better: any numbers or, with `pos_label`, 1 for that class and else 0."""
    if pos_label is None:
        return read_numbers(values, argument)
    labels = read_labels(values, argument)
    return 1.0 * find_classes(labels, argument, pos_label, matters=True).encode(labels, argument)


def read_query_ids(X: Any, query: Any, suffix: str) -> Text:
    """`read_queries` for an argument of `fit`, which must have the rows of X."""
    ids = read_queries(query, f"query{suffix}")
    try:
        check_aligned(**{f"X{suffix}": X, f"query{suffix}": query})
    except ValueError as error:
        hint = f"query{suffix} holds an id for each document, not sizes."
        raise ValueError(f"{error} {hint}") from None
    return ids
