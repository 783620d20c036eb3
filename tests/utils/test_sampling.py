"""Evenly spaced rows of a stream."""

import numpy as np
import pyarrow as pa
import pytest

from evenhand.utils.sampling import EvenSample


@pytest.mark.parametrize("batch", [1, 7, 64, 1000])
@pytest.mark.parametrize(("limit", "step"), [(1000, 1), (999, 2), (100, 16)])
def test_the_sample_does_not_depend_on_the_batches_or_the_container(batch, limit, step):
    arrays, tables = EvenSample(limit, np.concatenate), EvenSample(limit, pa.concat_tables)
    for rows in np.split(np.arange(1000), range(batch, 1000, batch)):
        arrays.add(rows)
        tables.add(pa.table({"row": rows}))
    assert arrays.rows.tolist() == tables.rows["row"].to_pylist() == list(range(0, 1000, step))
