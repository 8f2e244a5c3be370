"""Skip a test whose tools are not installed, except in CI."""

import os

import pytest


def skip_outside_ci(reason):
    """Skip the test. If the variable CI is set, fail it: .ci/run installs every tool, so a skip would hide a fault."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)
