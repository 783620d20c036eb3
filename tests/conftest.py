import os
from pathlib import Path

import pytest
from helpers import loans
from hypothesis import settings

settings.register_profile("quick", max_examples=30, derandomize=True, deadline=None, database=None)
settings.load_profile("quick")

DATA = Path(__file__).parents[2] / "shared" / "data"


@pytest.fixture(scope="session")
def data_folder():
    if not DATA.is_dir():
        reason = "the public data sets are not in ../shared/data"
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)
    return DATA


@pytest.fixture(scope="session")
def table():
    return loans()
