from contextlib import ExitStack

import pytest

from tests.interop import mock, postgres
from tests.interop.cluster import Cluster
from tests.interop.harness import Certificates, Installation, binary
from tests.interop.python_support import KINDS


@pytest.fixture(scope="session")
def program():
    return binary("release")


@pytest.fixture(scope="session")
def certificates(tmp_path_factory):
    return Certificates(tmp_path_factory.mktemp("certificates"))


@pytest.fixture
def installation(program, tmp_path):
    return Installation(program, tmp_path / "home")


@pytest.fixture
def api(certificates):
    with mock.serving(certificates) as api:
        yield api


@pytest.fixture
def token(installation):
    """Stores the mock's key, and gives the token of an agent that may call everything."""
    installation.cli("secret set KEY --domain 127.0.0.1", mock.KEY)
    return installation.cli("agent add bot --allow *")


@pytest.fixture(scope="module")
def database_server():
    with postgres.running() as server:
        yield server


@pytest.fixture
def cluster(program, tmp_path, database_server):
    with ExitStack() as stack:
        yield Cluster(program, tmp_path, database_server, stack)


@pytest.fixture(params=KINDS)
def kind(request):
    """The Python client, blocking and then asyncio."""
    return KINDS[request.param]


@pytest.fixture(autouse=True)
def no_proxy_for_loopback(monkeypatch):
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.setenv(name, "127.0.0.1,localhost")


def pytest_collection_modifyitems(items):
    """The longest files go first, so that no worker is left alone with one at the end."""
    items.sort(key=lambda item: item.path.stem not in ("test_crashes", "test_service"))
