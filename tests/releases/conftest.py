"""Each release, taken from the history of this clone."""

import io
import shutil
import subprocess
import tarfile
import tomllib
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.releases.releases import RELEASES
from tests.support.paths import ROOT
from tests.support.skipping import missing


@dataclass
class Release:
    format: str
    source: Path
    env: dict  # under which `phaseboard` and `python` run the release, on today's libraries


@pytest.fixture(scope="session", params=RELEASES)
def release(request, tmp_path_factory):
    """Each release, unpacked from git history."""
    archive = subprocess.run(["git", "archive", request.param], cwd=ROOT, capture_output=True)
    if archive.returncode:
        missing(f"The commit {request.param}")
    source, installed = tmp_path_factory.mktemp("source"), tmp_path_factory.mktemp("installed")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(source, filter="data")
    setuptools = tomllib.loads((source / "pyproject.toml").read_text("utf-8"))["tool"]["setuptools"]
    for package, folder in setuptools.get("package-dir", {"phaseboard": "phaseboard"}).items():
        shutil.copytree(source / folder, installed.joinpath(*package.split(".")))
    return Release(RELEASES[request.param], source, {"PYTHONPATH": str(installed)})
