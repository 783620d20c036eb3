"""A table says which of its columns hold numbers or text."""

import pandas as pd
from scipy import sparse

from evenhand.data.tables import DataTable


def test_nested_cells_and_sparse_matrices_are_not_readable():
    frame = pd.DataFrame({"age": [30, 40], "tags": [["a"], []], "town": ["Ayr", None]})
    assert DataTable(frame, "X").readable() == ["age", "town"]
    assert DataTable(sparse.eye_array(2), "X").readable() == []


def test_an_unparseable_cell_makes_a_lenient_column_text():
    table = DataTable({"clean": list("12345"), "odd": list("1234x")}, "X")
    assert table.lenient("clean").values.tolist() == [1, 2, 3, 4, 5]
    assert table.lenient("odd").levels == list("1234x")
