import os
import shutil
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=40, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture
def fixtures():
    return Path(__file__).parent / "fixtures"


@pytest.fixture(scope="session")
def chromium():
    """The path of the browser. CI installs one, so there its absence is a failure."""
    path = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if path is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Chromium is not on the PATH")
    return path


def pytest_make_parametrize_id(val, argname):
    """Parallel workers must name each case alike, and compressed bytes hold the time of day."""
    return argname if isinstance(val, bytes) else None
