"""What is left in the daemon's memory after `lock`. Only root can look."""

import base64
import os
import secrets
from pathlib import Path

import pytest

from tests.interop.harness import PASSPHRASE, free_port, server
from tests.interop.postgres import PASSWORD

MANIFEST = """
[services.files]
url = "https://localhost:{api}"
allow_networks = ["127.0.0.1/32"]
ca_file = "{ca}"
headers = {{ Authorization = "Bearer {{{{KEY}}}}" }}
query = {{ key = "{{{{KEY}}}}" }}

[operations.read]
service = "files"
request = "GET /{{file}}"
params.file = {{ type = "string" }}
returns = "body"
"""
# The allocator reserves far more than it uses.
BLANK = bytes(64 << 10)


def memory_of(pid):
    image = bytearray()
    with open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:
        for line in Path(f"/proc/{pid}/maps").read_text().splitlines():
            span, permissions = line.split()[:2]
            start, end = (int(address, 16) for address in span.split("-"))
            if permissions.startswith("rw"):
                for at in range(start, end, len(BLANK)):
                    piece = os.pread(memory.fileno(), min(len(BLANK), end - at), at)
                    image += piece if piece != BLANK else b""
    return image


@pytest.mark.skipif(os.geteuid() != 0, reason="the daemon forbids other users to read its memory")
def test_lock_leaves_no_secret_in_memory(installation, certificates, tmp_path):
    api, key = free_port(), secrets.token_hex(24)
    (tmp_path / "small").write_text(f'{{"echo": "{key}"}}')
    # It is filtered on a worker thread.
    (tmp_path / "large").write_text(f"{key} and more text\n" * 20_000)
    installation.manifest(MANIFEST.format(api=api, ca=certificates.ca))
    token = installation.cli("agent add bot --allow read")
    nghttpd = ["nghttpd", "-a", "127.0.0.1", "-d", tmp_path, str(api)]
    traces = [
        key[:24],
        key[24:],
        key.encode().hex(),
        base64.b64encode(key.encode()).decode().lower(),
    ]

    with (
        server([*nghttpd, certificates.key, certificates.cert], api, tmp_path / "api.log"),
        installation.serve() as daemon,
    ):
        installation.cli("secret set KEY --domain localhost", key)
        for file in ("small", "large"):
            assert "*" * 48 in str(installation.curl(token, "read", {"file": file})[1]["data"])
        unlocked = memory_of(daemon.pid)
        installation.cli("lock")
        locked = memory_of(daemon.pid)

    assert all(trace.encode() in unlocked for trace in traces)
    assert PASSPHRASE.encode() not in unlocked
    assert [trace for trace in traces if trace.encode() in locked] == []


@pytest.mark.skipif(os.geteuid() != 0, reason="the daemon forbids other users to read its memory")
def test_lock_leaves_no_secret_of_a_cluster_in_memory(cluster):
    a, b = cluster.start(2)
    key = secrets.token_hex(24)
    b.cli("secret set KEY", key)
    assert a.status(cluster.token, "pay", key="k") == 200
    unlocked = memory_of(a.process.pid)
    a.cli("lock")
    locked = memory_of(a.process.pid)
    for trace in (key, PASSWORD):
        assert trace.encode() in unlocked and trace.encode() not in locked
