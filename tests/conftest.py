import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def public_data():
    """The folder of public datasets that TOOLBOX_TEST_DATA names."""
    folder = os.environ.get("TOOLBOX_TEST_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("set TOOLBOX_TEST_DATA to the folder of public test data")
    return Path(folder).resolve()
