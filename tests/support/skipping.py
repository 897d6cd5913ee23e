"""What a test does when this machine lacks something that it needs."""

import os

import pytest


def missing(what):
    """Skip the test, except under CI, where everything must run."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{what} is missing")
