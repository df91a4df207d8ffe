import os

import pytest
from click.testing import CliRunner
from hypothesis import HealthCheck, settings

from tosapy.cli import main

# Small graphs would never be worth planning, and the tests must reach the fast route too.
os.environ.setdefault("TOSAPY_PLAN", "always")

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=40,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture
def cli():
    """Runs `tosapy`, checks its exit status, and returns all that it printed."""

    def invoke(*arguments, status=0):
        result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result.output

    return invoke
