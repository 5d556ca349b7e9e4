"""The Python client against the real daemon. test_python_wire.py has what a daemon would not do."""

import asyncio
import copy
import inspect
import json
import os
import pickle
import sys
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import asdict, replace
from datetime import datetime
from types import SimpleNamespace

import pytest

from enigmagent import _address, _pool
from enigmagent.adapters import make_tool
from enigmagent.adapters._core import Core
from enigmagent.client import AsyncVaultClient, VaultClient, VaultEntry
from tests.interop import echo, venvs
from tests.interop.harness import ROOT, Installation, free_port, run, wait_until
from tests.interop.python_support import Blocking, isolate, refusal, shown


@contextmanager
def configured(installation, settings=""):
    with echo.echo_api() as api:
        token = echo.set_up(installation, api, settings)
        socket = installation.home / "agent.sock"
        yield SimpleNamespace(
            api=api,
            token=token,
            installation=installation,
            socket=socket,
            port=installation.port,
            settings={"socket": socket, "api_token": token},
        )


@pytest.fixture(scope="module")
def shared(program, tmp_path_factory):
    installation = Installation(program, tmp_path_factory.mktemp("broker") / "home")
    resolver_port = free_port()
    settings = f'[resolve]\nenabled = true\ntcp = "127.0.0.1:{resolver_port}"\n'
    with configured(installation, settings) as broker, installation.serve():
        broker.resolver_port = resolver_port
        broker.resolver_token = installation.cli("agent add backend --resolve ECHO_KEY")
        yield broker


@pytest.fixture
def broker(shared):
    shared.api.received.clear()
    yield shared
    shared.api.running.set()


@pytest.fixture(autouse=True)
def no_settings(monkeypatch, tmp_path):
    isolate(monkeypatch, tmp_path)


@pytest.fixture
def dials(monkeypatch):
    """A list that grows with each new connection."""
    made, dial = [], _pool.dial
    monkeypatch.setattr(_pool, "dial", lambda *arguments: made.append(1) or dial(*arguments))
    return made


def titled(client, title):
    return client.execute("note", title=title).data["got"]["title"]


@pytest.mark.parametrize("door", ["socket", "port"])
def test_every_route_over_one_connection(broker, kind, door, dials):
    client = kind(api_token=broker.token, **{door: getattr(broker, door)})
    status = client.get_status()
    assert (status.status, status.unlocked) == ("ok", True)
    assert client.list_secrets() == [VaultEntry("ECHO_KEY", ("127.0.0.1",))]
    assert client.list_secrets()[0].domain == "127.0.0.1"
    assert client.list_operations() == ["note", "odd-names", "odd_names", "ping"]
    note = client.describe_operations()[0]
    assert (note.description, note.input_schema["required"]) == ("Leave a note", ["title"])

    result = client.execute("note", title="é 🔑", count=2)
    assert (result.operation, result.status, result.ok) == ("note", 200, True)
    assert result.data == {"key": echo.SCRUBBED, "got": {"title": "é 🔑", "count": 2}}
    assert titled(client, "x" * 900_000) == "x" * 900_000
    assert client.execute(operation="ping").to_dict() == {
        "operation": "ping",
        "status": 200,
        "ok": True,
    }
    assert client.execute("odd-names", **echo.ODD).data["got"] == echo.ODD
    assert client.call("odd-names", echo.ODD).data["got"] == echo.ODD
    assert len(dials) == 1


def test_both_clients_have_the_same_methods():
    def methods(client):
        names = {name for name in dir(client) if name[0] != "_"} - {"close", "aclose"}
        members = {name: getattr(client, name) for name in names}
        return {name: inspect.signature(it) for name, it in members.items() if callable(it)}

    assert methods(VaultClient) == methods(AsyncVaultClient)


def test_a_refusal_has_the_daemons_words_and_the_client_goes_on(broker, kind):
    client = kind(**broker.settings)
    error = refusal(client.execute, "note", title="Hi", count=11)
    assert (error.code, error.status, error.sent) == ("invalid_arguments", 400, False)
    assert "`count`" in error.message and str(error) == f"invalid_arguments: {error.message}"
    assert vars(pickle.loads(pickle.dumps(error))) == vars(error)
    for size in (100, 300_000, 8 << 20):
        assert refusal(client.execute, "payroll", a="x" * size).code == "operation_not_allowed"
        assert client.execute("ping").ok
    assert refusal(client.execute, "note", title="x" * (8 << 20)).code == "request_too_large"
    assert refusal(kind(socket=broker.socket, api_token="eag_wrong").get_status).status == 401
    assert broker.api.received == [("/ping", None)] * 3


def test_what_cannot_be_sent_as_it_is_meant_is_not_sent(broker, dials):
    client = VaultClient(**broker.settings)
    attempts = [
        *[{"operation": name} for name in ("", "../list", "ping?dry_run=true", "ping\n", None)],
        *[{"params": {"ratio": it}} for it in (float("nan"), b"bytes", "\ud800")],
        {"params": [("title", "Hi")]},
        {"idempotency_key": "a\r\nOrigin: b"},
        {"idempotency_key": ""},
    ]
    for attempt in attempts:
        assert refusal(client.call, **{"operation": "note", **attempt}).code == "invalid_arguments"
    assert dials == []


def test_a_dry_run_decides_and_sends_nothing(broker, kind):
    client = kind(**broker.settings)
    decision = asdict(client.dry_run("note", {"title": "Hi"}))
    assert decision == {
        "operation": "note",
        "verdict": "allow",
        "arguments": {"title": "Hi"},
        "rule": None,
    }
    assert refusal(client.dry_run, "payroll").code == "operation_not_allowed"
    assert broker.api.received == []


def test_each_operation_has_its_effect(broker):
    effects = {it.name: it.effect for it in VaultClient(**broker.settings).describe_operations()}
    assert (effects["ping"], effects["note"]) == ("read", "write")


def test_a_repeat_with_the_same_key_gets_the_first_result(broker, kind):
    client, key = kind(**broker.settings), str(uuid.uuid4())
    first, second = (client.call("note", {"title": "Hi"}, idempotency_key=key) for _ in range(2))
    assert not first.replayed and second == replace(first, replayed=True)
    error = refusal(client.call, "note", {"title": "Other"}, idempotency_key=key)
    assert (error.code, error.status) == ("idempotency_conflict", 409)
    assert broker.api.received == [("/note", {"title": "Hi"})]


def test_a_delegated_client_is_narrower_until_it_is_revoked(broker, kind):
    parent = kind(**broker.settings)
    child = parent.delegate(["p*"], 60)
    assert child.list_operations() == ["ping"] and child.execute("ping").ok
    assert refusal(child.execute, "payroll").code == "operation_not_allowed"
    assert refusal(child.execute, "note", title="Hi").code == "operation_not_allowed"
    assert 0 < datetime.fromisoformat(child.expires).timestamp() - time.time() <= 61
    assert VaultClient(socket=broker.socket, api_token=child.reveal_token()).execute("ping").ok
    parent.revoke(child.token_id)
    error = refusal(child.execute, "ping")
    assert error.code == "unauthorized" and child.reveal_token() not in shown(error)
    assert titled(parent, "Hi") == "Hi"


def test_resolve_goes_to_the_resolvers_listener(broker, kind):
    backend, origin = {"api_token": broker.resolver_token}, "https://127.0.0.1"
    assert kind(socket=broker.socket, **backend).resolve("ECHO_KEY", origin) == echo.KEY
    client = kind("127.0.0.1", broker.resolver_port, 5, origin, **backend)
    assert client.resolve("ECHO_KEY") == echo.KEY
    assert refusal(client.resolve, "ECHO_KEY", "https://localhost").code == "domain_mismatch"
    for client in (
        kind(**broker.settings),
        kind(port=broker.port, **backend),
        kind(socket=broker.socket, allow_raw_resolve=False, **backend),
    ):
        assert refusal(client.resolve, "ECHO_KEY", origin).code == "raw_resolve_disabled"


def test_each_setting_in_the_environment_leads_to_the_daemon(broker, tmp_path, monkeypatch):
    (tmp_path / "token").write_text(broker.token + "\r\n", encoding="utf-8-sig")
    monkeypatch.setenv("ENIGMAGENT_API_TOKEN_FILE", str(tmp_path / "token"))
    for settings in (
        {"SOCKET": broker.socket, "PORT": broker.api.server_port},
        {"SOCKET": tmp_path / "absent", "PORT": broker.port},
        {"URL": f"http://localhost:{broker.port}/", "PORT": broker.api.server_port},
        {"PORT": broker.port, "HOME": tmp_path, "SOCKET": "", "URL": ""},
        {"HOME": broker.installation.home},
        {"HOME": broker.installation.home, "API_TOKEN": "eag_stale"},
    ):
        with monkeypatch.context() as scope:
            for name, value in settings.items():
                scope.setenv(f"ENIGMAGENT_{name}", str(value))
            assert VaultClient.from_env().get_status().unlocked


def test_with_no_setting_the_order_is_system_then_own_then_port(broker, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setattr(_address, "DEFAULT_PORT", port := free_port())
    system, own = tmp_path / "run", tmp_path / ".local/share/enigmagent"
    client = VaultClient(api_token=broker.token)
    error = refusal(client.execute, "ping")
    assert (error.code, error.sent) == ("server_unreachable", False)
    places = [f"{system}/agent.sock", f"{own}/agent.sock", f"127.0.0.1:{port}"]
    assert sorted(places, key=error.message.index) == places

    own.parent.mkdir(parents=True)
    for folder in (own, system):
        folder.symlink_to(broker.installation.home)
        assert client.execute("ping").ok
        client.close()
        folder.unlink()
    monkeypatch.setattr(_address, "DEFAULT_PORT", broker.port)
    assert VaultClient(api_token=broker.token).execute("ping").ok


def test_proxy_variables_are_not_read(broker, kind, monkeypatch):
    for name in ("http_proxy", "HTTP_PROXY", "all_proxy", "ALL_PROXY"):
        monkeypatch.setenv(name, f"http://127.0.0.1:{free_port()}")
    monkeypatch.delenv("no_proxy", raising=False)
    monkeypatch.delenv("NO_PROXY", raising=False)
    assert kind(port=broker.port, api_token=broker.token).execute("ping").ok


def test_tls_is_verified(installation, certificates, kind, dials):
    tls = f'tls = {{ cert_file = "{certificates.cert}", key_file = "{certificates.key}" }}\n'
    with configured(installation, tls) as broker, installation.serve():
        settings = {"url": f"https://localhost:{broker.port}", "api_token": broker.token}
        client = kind(**settings, ca_file=certificates.ca)
        for title in ("short", "x" * 900_000, "short"):
            assert titled(client, title) == title
        assert len(dials) == 1
        assert refusal(client.execute, "note", title="x" * (8 << 20)).code == "request_too_large"
        error = refusal(kind(**settings).execute, "ping")
        assert (error.code, error.sent) == ("server_unreachable", False)
        assert "CERTIFICATE_VERIFY_FAILED" in error.message


def test_a_client_outlasts_an_idle_connection_and_a_restart(installation, kind, dials):
    with configured(installation, 'idle_timeout = "200ms"\n') as broker:
        clients = [kind(**broker.settings), kind(port=broker.port, api_token=broker.token)]

        def call_each():
            assert [titled(client, "Hi") for client in clients] == ["Hi", "Hi"]

        with installation.serve():
            call_each()
            time.sleep(1.5)
            call_each()
            assert len(dials) == 4
        with installation.serve():
            call_each()
        for client in clients:
            error = refusal(client.execute, "ping")
            assert (error.code, error.sent) == ("server_unreachable", False)
        assert len(broker.api.received) == 6


def test_a_write_that_is_cut_off_is_reported_as_sent(installation, kind):
    with configured(installation) as broker, installation.serve() as daemon:
        client = kind(**broker.settings)
        client.get_status()
        broker.api.running.clear()
        with ThreadPoolExecutor() as threads:
            call = threads.submit(refusal, client.execute, "note", title="Hi")
            wait_until(lambda: broker.api.received, "the API has the call")
            daemon.kill()
        broker.api.running.set()
        assert (call.result().code, call.result().sent) == ("connection_lost", True)


def test_a_late_answer_never_reaches_the_next_call(broker, kind):
    client = kind(**broker.settings)
    broker.api.running.clear()
    error = refusal(client.call, "note", {"title": "late"}, timeout=1.5)
    assert (error.code, error.sent) == ("timeout", True)
    broker.api.running.set()
    assert titled(client, "next") == "next"


def test_async_calls_overlap_and_one_can_be_cancelled(broker):
    async def main():
        async with AsyncVaultClient(**broker.settings) as client:
            broker.api.running.clear()
            calls = [asyncio.create_task(client.execute("note", title=str(n))) for n in range(100)]
            await asyncio.to_thread(wait_until, lambda: len(broker.api.received) == 100, "all wait")
            calls.pop().cancel()
            await asyncio.sleep(0)
            broker.api.running.set()
            results = [*await asyncio.gather(*calls), await client.execute("note", title="99")]
        return [result.data["got"]["title"] for result in results]

    assert asyncio.run(main()) == [str(n) for n in range(100)]


def test_threads_share_a_client(broker, kind, dials):
    client, titles = kind(**broker.settings), [str(n) for n in range(400)]
    with ThreadPoolExecutor(8) as threads:
        assert list(threads.map(lambda title: titled(client, title), titles)) == titles
    assert len(dials) <= 8


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_leaves_its_parents_connection_alone(broker, kind, dials):
    client = kind(**broker.settings)
    client.get_status()
    if (child := os.fork()) == 0:
        try:
            os._exit(0 if titled(client, "child") == "child" and len(dials) == 2 else 1)
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0
    assert titled(client, "parent") == "parent" and len(dials) == 1


def test_a_client_shows_no_token_and_cannot_be_pickled(broker, kind):
    client = kind(**broker.settings)
    client.get_status()
    client = getattr(client, "inner", client)
    twin = copy.deepcopy(client)
    for it in (client, twin):
        assert broker.token[4:] not in f"{it} {it!r} {vars(it)}"
        for protocol in range(pickle.HIGHEST_PROTOCOL + 1):
            with pytest.raises(TypeError, match="holds a token"):
                pickle.dumps(it, protocol)
    assert Blocking(twin).execute("ping").ok


def test_no_traceback_shows_the_token(broker, kind, tmp_path, monkeypatch):
    token, client = broker.token, kind(**broker.settings)
    broker.api.running.clear()
    errors = [
        refusal(client.execute, "payroll"),
        refusal(client.call, "ping", timeout=0.05),
        refusal(kind(socket=tmp_path / "absent", api_token=token).get_status),
        refusal(kind, port=0, api_token=token),
        refusal(kind, port=1, api_token=f"{token}\r\nOrigin: x"),
        refusal(kind, port=1, api_token=f"{token}\udc80é"),
        refusal(kind, port=1, api_token=token.encode()),
    ]
    (tmp_path / "token").write_bytes(token.encode() + b"\n\xff")
    for file in (tmp_path / "token", token):
        monkeypatch.setenv("ENIGMAGENT_API_TOKEN_FILE", str(file))
        errors.append(refusal(kind))
    for error in errors:
        assert "self = " in shown(error) and token[4:] not in shown(error)


def test_the_generic_tool_works_once_the_daemon_does(broker, tmp_path, monkeypatch):
    monkeypatch.setenv("ENIGMAGENT_SOCKET", str(tmp_path / "absent"))
    monkeypatch.setenv("ENIGMAGENT_API_TOKEN", broker.token)
    tool = pickle.loads(pickle.dumps(Core.generic(None)))
    assert "ping" not in tool.description
    assert json.loads(tool.text(operation="ping"))["error"] == "server_unreachable"
    monkeypatch.setenv("ENIGMAGENT_SOCKET", str(broker.socket))
    assert json.loads(tool.text(operation="ping"))["ok"]
    with pytest.raises(ValueError, match="one of langchain, langgraph"):
        make_tool("_core")


def test_the_wheel_installs_and_runs_in_a_clean_environment(broker, tmp_path):
    venvs.uv("build", "--python", sys.executable, "--out-dir", tmp_path, ROOT / "clients/python")
    [wheel] = tmp_path.glob("*.whl")
    python = venvs.new(tmp_path / "venv")
    venvs.uv("pip", "install", "--python", python, wheel)
    assert list(tmp_path.glob("venv/lib/*/site-packages/enigmagent/py.typed"))
    assert wheel.name.split("-")[1] == VaultClient(**broker.settings).get_status().version

    program = """
import asyncio, enigmagent.adapters
print(enigmagent.VaultClient.from_env().execute("note", title="Hi").data["key"])
print(asyncio.run(enigmagent.AsyncVaultClient.from_env().execute("ping")).status)
try:
    enigmagent.adapters.make_tool("haystack")
except ImportError as error:
    print(*error.__notes__)
"""
    env = {"ENIGMAGENT_API_TOKEN": broker.token, "ENIGMAGENT_SOCKET": str(broker.socket)}
    lines = run([python, "-I", "-c", program], env=env).splitlines()
    assert lines == [echo.SCRUBBED, "200", "Install it with `pip install haystack-ai`."]
