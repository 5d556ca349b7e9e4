"""Virtual environments for the tests of the Python client, made with uv."""

import functools
import os
import sys
from pathlib import Path

from tests.interop.harness import run

TOOLS = Path(os.environ.get("ENIGMAGENT_TEST_TOOLS", "/var/tmp/enigmagent-test-tools"))


def uv(*arguments):
    # Beside the environments, so that they are hard links into it.
    settings = {"UV_CACHE_DIR": str(TOOLS / "uv-cache"), "UV_PYTHON_DOWNLOADS": "never"}
    return run([sys.executable, "-m", "uv", "--quiet", *arguments], env={**os.environ, **settings})


def new(folder):
    """Makes an empty environment, and returns its interpreter."""
    uv("venv", "--clear", "--python", sys.executable, folder)
    return folder / "bin/python"


@functools.cache
def pinned(requirements):
    """The interpreter of an environment with exactly these packages, kept between runs."""
    folder = TOOLS / f"python-{requirements.stem}"
    python = folder / "bin/python"
    uv("pip", "sync", "--python", python if python.exists() else new(folder), requirements)
    return python
