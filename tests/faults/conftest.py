import pytest

from bench.campaign.faults import FAKETIME
from tests.support.skipping import missing


@pytest.fixture
def faketime():
    """Requires libfaketime, which gives a process a wrong clock."""
    if not FAKETIME:
        missing("libfaketime")
