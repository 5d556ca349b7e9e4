import os
from pathlib import Path

import pytest

from tests.interop.harness import Certificates, Installation, binary


@pytest.fixture(scope="session")
def program():
    named = os.environ.get("ENIGMAGENT_TEST_PROGRAM")
    return Path(named) if named else binary("release")


@pytest.fixture(scope="session")
def certificates(tmp_path_factory):
    return Certificates(tmp_path_factory.mktemp("certificates"))


@pytest.fixture
def installation(program, tmp_path):
    return Installation(program, tmp_path / "home")
