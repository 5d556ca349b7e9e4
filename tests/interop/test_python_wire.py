"""The Python client against a scripted peer, for what the real daemon cannot be made to do."""

import json
import socket
from contextlib import contextmanager

import h11
import pytest

from enigmagent import Operation, VaultClient
from enigmagent.adapters import _describe, _strict
from enigmagent.adapters._core import Core
from tests.interop import echo
from tests.interop.python_support import isolate, refusal, shown

TOKEN = "eag_" + "5a" * 32
HANG_UP = b""


def http(status, body, headers=""):
    return f"HTTP/1.1 {status} X\r\n{headers}Content-Length: {len(body)}\r\n\r\n{body}".encode()


STATUS = http(200, '{"status":"ok","unlocked":true,"version":"1"}')
CHILD = f'{{"token":"{TOKEN}","id":"a","expires":"2030-01-01T00:00:00Z"}}'
RESULT = '{"operation":"ping","ok":true}'


@pytest.fixture(autouse=True)
def no_settings(monkeypatch, tmp_path):
    isolate(monkeypatch, tmp_path)


@contextmanager
def peer(kind, *answers):
    """Yields a client, and the request lines that came. The last answer ends its connection."""
    requests = []

    class Scripted(echo.Handler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            answer = answers[len(requests)]
            requests.append(f"{self.command} {self.path}")
            for byte in answer:  # So that it arrives in pieces.
                self.wfile.write(bytes([byte]))
            self.close_connection = answer == HANG_UP or len(requests) == len(answers)

        do_GET = do_POST

    with echo.serving(Scripted) as server:
        yield kind(url=server.url, api_token=TOKEN, timeout=10), requests


def test_when_a_kept_connection_dies_a_read_is_repeated_and_a_write_is_not(kind):
    with peer(kind, STATUS, HANG_UP, STATUS, HANG_UP, STATUS) as (client, requests):
        assert client.get_status() == client.get_status()
        error = refusal(client.execute, "ping")
    assert (error.code, error.sent) == ("connection_lost", True)
    assert requests == ["GET /status"] * 3 + ["POST /operations/ping"]


def test_a_read_is_repeated_only_once(kind):
    with peer(kind, STATUS, HANG_UP, HANG_UP, STATUS) as (client, requests):
        client.get_status()
        error = refusal(client.get_status)
    assert (error.code, error.sent, len(requests)) == ("connection_lost", False, 3)


def test_a_redirect_is_not_followed(kind):
    with peer(kind, http(307, "", "Location: /status\r\n"), STATUS) as (client, requests):
        assert refusal(client.get_status).code == "redirect_not_allowed"
    assert len(requests) == 1


def test_a_refusal_keeps_its_details(kind):
    body = {"error": "operation_failed", "message": "cut", "sent": True, "status": 201}
    with peer(kind, http(502, json.dumps(body), "Retry-After: 7\r\n")) as (client, _):
        error = refusal(client.execute, "ping")
    assert (error.status, error.api_status, error.sent, error.retry_after) == (502, 201, True, 7)
    assert error.to_dict() == {**body, "retry_after": 7}


def test_an_answer_that_a_reverse_proxy_reframed_is_read(kind):
    chunks = "".join(f"{len(part):x};a=b\r\n{part}\r\n" for part in (RESULT[:17], RESULT[17:]))
    head = "HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n"
    with peer(kind, f"{head}{chunks}0\r\nTrailer: x\r\n\r\n".encode(), STATUS) as (client, _):
        result = client.execute("ping")
        assert (result.ok, result.status) == (True, None)
        assert client.get_status().unlocked


@pytest.mark.parametrize(
    ("answer", "code"),
    [
        (b"SSH-2.0-OpenSSH\r\n\r\n", "invalid_response"),
        (b"HTTP/1.1 200 OK\r\nContent-Length: -1\r\n\r\n", "invalid_response"),
        (b"HTTP/1.1 200 OK\r\nContent-Length: 99999999999\r\n\r\n", "invalid_response"),
        (http(502, "<html>Bad Gateway</html>"), "invalid_response"),
        (http(200, "[]"), "invalid_response"),
        (http(200, f'{{"token":"{TOKEN}"}}'), "invalid_response"),
        (http(200, f'{{"token":"{TOKEN}",'), "invalid_response"),
        (http(200, f'{{"token":"{TOKEN}","id":"a"}}')[:-5], "connection_lost"),
        (f"HTTP/1.1 200 OK\r\n{TOKEN}\r\n\r\n".encode(), "invalid_response"),
        (f'HTTP/1.1 200 OK\r\n\r\n{{"token":"{TOKEN}"}}'.encode(), "invalid_response"),
        (http(200, CHILD, "Content-Length: 2\r\n"), "invalid_response"),
        (http(200, CHILD).replace(b"Length: ", b"Length: +"), "invalid_response"),
        (http(101, "", "Upgrade: websocket\r\n"), "invalid_response"),
    ],
    ids=range(13),
)
def test_a_broken_answer_is_an_error_that_shows_no_token(kind, answer, code):
    with peer(kind, answer) as (client, _):
        error = refusal(client.delegate, "*", 60)
    assert (error.code, error.sent) == (code, True)
    assert TOKEN[4:] not in shown(error)


@pytest.mark.parametrize("step", ["send", "receive_data"])
def test_an_interrupt_inside_h11_shows_no_token(step, monkeypatch):
    def interrupt(self, given):
        raise KeyboardInterrupt

    monkeypatch.setattr(h11.Connection, step, interrupt)
    with peer(VaultClient, http(200, CHILD)) as (client, _):
        with pytest.raises(KeyboardInterrupt) as caught:
            client.delegate("*", 60)
    assert caught.traceback[-1].name == "_hiding_frames"
    assert TOKEN[4:] not in shown(caught.value)


def test_a_full_backlog_is_waited_for_until_the_timeout(kind, tmp_path):
    with socket.socket(socket.AF_UNIX) as listener, socket.socket(socket.AF_UNIX) as first:
        listener.bind(str(tmp_path / "s"))
        listener.listen(0)
        first.connect(str(tmp_path / "s"))
        error = refusal(kind(socket=tmp_path / "s", api_token=TOKEN, timeout=0.1).execute, "ping")
    assert (error.code, error.sent) == ("server_unreachable", False)
    assert "timed out" in error.message


@pytest.mark.parametrize(
    ("settings", "advice"),
    [
        ({"url": "http://broker.invalid:3737"}, "https://"),
        ({"url": "http://127.0.0.1.invalid"}, "https://"),
        ({"host": "broker.invalid"}, "https://"),
        ({"url": "http://user@127.0.0.1"}, "and no more"),
        ({"url": "http://127.0.0.1/v1"}, "and no more"),
        ({"url": "127.0.0.1:3737"}, "and no more"),
        ({"port": 70000}, "65535"),
        ({"timeout": 0}, "positive"),
        ({"api_token": None}, "set ENIGMAGENT_API_TOKEN"),
        ({"url": "https://localhost", "ca_file": "absent.pem"}, "absent.pem"),
    ],
)
def test_bad_settings_are_refused_before_any_connection(settings, advice):
    error = refusal(VaultClient, **{"api_token": TOKEN, **settings})
    assert error.code == "invalid_configuration" and advice in error.message


def test_a_tools_reply_can_always_be_encoded():
    answer = http(200, r'{"operation":"ping","ok":true,"data":"\ud83d \u00e9"}')
    with peer(VaultClient, answer) as (client, _):
        text = Core("ping", "", {}, "ping", client._session).text()
    assert "é" in text and json.loads(text.encode())["data"] == "\ud83d é"


@pytest.mark.parametrize(
    ("count", "ending"),
    [(2, "op1(a?: any) Does a thing"), (40, "op39(a?: any)"), (99, ", op98"), (999, ", and more")],
)
def test_the_list_of_operations_shrinks_to_fit(count, ending):
    schema = {"properties": {"a": True}}
    operations = [Operation(f"op{n}", "Does a thing", schema, "read") for n in range(count)]
    text = _describe.generic(operations)
    assert len(text) <= 1024 and text.endswith(ending)


def test_a_strict_schema_is_undone_at_every_depth():
    properties = {"must": {"type": ["string", "null"]}, "may": {"type": "object"}}
    schema = {"type": "array", "items": {"properties": properties, "required": ["must"]}}
    offered = _strict.offer(schema)["items"]["properties"]
    assert offered["must"] == properties["must"]
    assert offered["may"]["anyOf"] == [{"type": "string"}, {"type": "null"}]
    written = [{"must": None, "may": None, "stray": None}, {"may": '{"a": null}'}, {"may": "{"}]
    meant = [{"must": None, "stray": None}, {"may": {"a": None}}, {"may": "{"}]
    assert _strict.recover(written, schema) == meant


def test_signs_and_redactions_reach_the_caller_and_come_before_a_models_data(kind):
    body = '{"operation":"ping","ok":true,"signs":["override"],"redacted":{"email":2},"data":"x"}'
    with peer(kind, http(200, body), http(200, body), http(200, RESULT)) as (client, _):
        result = client.execute("ping")
        assert (result.signs, result.redacted) == (("override",), {"email": 2})
        assert Core("ping", "", {}, "ping", client._session).text() == body
        plain = client.execute("ping")
    assert (plain.signs, plain.redacted, plain.to_dict()) == ((), {}, json.loads(RESULT))


@pytest.mark.parametrize("is_final", [False, True])
def test_a_daemon_with_no_room_to_wait_is_asked_without_waiting(kind, is_final):
    held, busy = http(202, '{"approval":"0a"}'), http(503, '{"error":"broker_busy"}')
    with peer(kind, held, busy, held, busy if is_final else http(200, RESULT)) as (client, asked):
        if is_final:
            assert refusal(client.execute, "ping").code == "broker_busy"
        else:
            assert client.execute("ping").ok
    assert asked[2:] == ["GET /approvals/0a?wait=0.000"] * 2
