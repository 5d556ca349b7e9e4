import pytest

from tests.interop.harness import Certificates, Installation, binary


@pytest.fixture(scope="session")
def program():
    return binary("release")


@pytest.fixture(scope="session")
def certificates(tmp_path_factory):
    return Certificates(tmp_path_factory.mktemp("certificates"))


@pytest.fixture
def installation(program, tmp_path):
    return Installation(program, tmp_path / "home")
