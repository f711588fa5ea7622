import pytest
from reference_events import SAMPLE_DIRECTORY, read_events


@pytest.fixture(scope="session")
def dijets():
    """Simulated QCD from the packaged sample."""
    return read_events(SAMPLE_DIRECTORY, "qcd_flat_test.root").select_rows(slice(1200))
