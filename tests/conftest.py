from pathlib import Path

import pytest

SHARED_DATA = Path(__file__).resolve().parents[2] / "shared" / "data"


@pytest.fixture(scope="session")
def real_data():
    """The folder of real recordings and word tables, which is kept beside the checkout."""
    if not SHARED_DATA.is_dir():
        pytest.skip("real data: ../shared/data is absent")
    return SHARED_DATA


@pytest.fixture(scope="session")
def campaign(tmp_path_factory):
    """A small simulated study with its finished output, and ways to run it again under faults."""
    from tests.faults import Campaign

    return Campaign(tmp_path_factory.mktemp("study"))
