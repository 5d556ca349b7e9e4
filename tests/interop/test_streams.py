"""Passthrough of what is not one small HTTP/1.1 exchange."""

import random
import subprocess
import threading

import pytest
from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.sync.client import connect
from websockets.sync.server import serve

from tests.interop import mock
from tests.interop.harness import free_port, resident_megabytes, run, server

OPERATIONS = """
[operations.get]
service = "api"
request = "GET /file"
passthrough = true
websocket = true

[operations.put]
service = "api"
request = "PUT /file"
passthrough = true

[operations.get_any]
service = "api"
request = "GET /any/{path*}"
params.path = { type = "string" }
passthrough = true
"""


def noise_around(text, size):
    noise = random.Random(1).randbytes(size - len(text))
    return noise[: size // 3] + text.encode() + noise[size // 3 :]


def test_a_gibibyte_passes_the_daemon_and_run_with_flat_memory(
    installation, token, api, certificates
):
    sent, expected = (noise_around(text, 1 << 20) for text in (mock.KEY, mock.STARS))
    api.answer = lambda request: request.stream({}, [sent] * 1024)
    installation.manifest(mock.service("api", api.url, certificates) + OPERATIONS, has_port=False)
    curl = 'exec curl -fsS -H "x-api-key: $API_API_KEY" "$API_BASE_URL/file"'
    command = [installation.program, "run", "--no-sandbox", "--", "sh", "-c", curl]
    memory = []

    with (
        installation.serve() as daemon,
        subprocess.Popen(command, env=installation.agent_env(token), stdout=subprocess.PIPE) as ran,
    ):
        idle = resident_megabytes(daemon.pid)
        for number in range(1024):
            is_right = ran.stdout.read(len(expected)) == expected
            assert is_right, f"mebibyte {number}"
            # `run` is sure to be alive only while it has much left to pass on.
            if number < 960:
                memory.append((resident_megabytes(daemon.pid), resident_megabytes(ran.pid)))
        assert (ran.stdout.read(), ran.wait()) == (b"", 0)

    of_daemon, of_run = zip(*memory, strict=True)
    assert max(of_daemon) - idle < 24
    assert max(of_run) - of_run[0] < 8


@pytest.mark.parametrize(
    "framing", [[], ["-H", "Transfer-Encoding: chunked"]], ids=["sized", "not"]
)
def test_an_upload_and_its_echo_pass_to_a_server_with_only_http2(
    framing, installation, token, certificates, tmp_path
):
    # Many times HTTP/2's first window, in each direction.
    size, port = 2 << 20, free_port()
    # In its own letter case, the key would not get out.
    (tmp_path / "sent").write_bytes(noise_around(mock.KEY.swapcase(), size))
    url = f"https://127.0.0.1:{port}"
    installation.manifest(mock.service("api", url, certificates) + OPERATIONS)
    nghttpd = ["nghttpd", "-v", "-a", "127.0.0.1", "-d", tmp_path, "--echo-upload", str(port)]
    curl = ["curl", "-fsS", "-u", f":{token}", "-T", tmp_path / "sent", "-o", tmp_path / "echo"]
    with (
        server([*nghttpd, certificates.key, certificates.cert], port, tmp_path / "api.log"),
        installation.serve(),
    ):
        run([*curl, *framing, f"{installation.url}/proxy/api/file"])
    is_right = (tmp_path / "echo").read_bytes() == noise_around(mock.STARS, size)
    assert is_right
    # An upload in tiny pieces would be right too, and a thousand times slower.
    frames = (tmp_path / "api.log").read_text().count("recv DATA frame")
    assert 0 < frames < size / 512


def test_a_websocket_reaches_a_tls_server_and_each_message_is_scrubbed(
    installation, token, certificates
):
    handshakes = []

    def converse(agent):
        handshakes.append(agent.request.headers)
        agent.send(f"{agent.recv()} {mock.KEY}")
        agent.send([mock.KEY[:9].encode(), mock.KEY[9:].encode(), agent.recv()])
        agent.recv()
        agent.close(4000, mock.KEY)

    # As many servers do, it would rather speak HTTP/2, which has no Upgrade.
    tls = mock.server_context(certificates)
    tls.set_alpn_protocols(["h2", "http/1.1"])
    large = noise_around("", 1 << 20)
    with serve(converse, "127.0.0.1", 0, ssl=tls, subprotocols=["chat"], max_size=None) as api:
        threading.Thread(target=api.serve_forever, daemon=True).start()
        url = f"https://127.0.0.1:{api.socket.getsockname()[1]}"
        installation.manifest(mock.service("api", url, certificates) + OPERATIONS)
        base = f"ws://127.0.0.1:{installation.port}/proxy/api"
        options = {"additional_headers": {"Authorization": f"Bearer {token}"}, "max_size": None}

        with installation.serve():
            with connect(f"{base}/file", subprotocols=["other", "chat"], **options) as socket:
                assert socket.subprotocol == "chat"
                socket.send("Hello")
                assert socket.recv(mock.PATIENCE) == f"Hello {mock.STARS}"
                socket.send(large)
                assert socket.recv(mock.PATIENCE) == mock.STARS.encode() + large
                assert socket.ping().wait(mock.PATIENCE)
                socket.send("Goodbye")
                with pytest.raises(ConnectionClosed) as closed:
                    socket.recv(mock.PATIENCE)
            with pytest.raises(InvalidStatus, match="403"), connect(f"{base}/any/shell", **options):
                pass

    assert (closed.value.rcvd.code, closed.value.rcvd.reason) == (4000, mock.STARS)
    [headers] = handshakes
    assert headers["Authorization"] == f"Bearer {mock.KEY}"
    assert "Sec-WebSocket-Extensions" not in headers
