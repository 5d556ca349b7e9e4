"""Secrets in a real Vault server, shared by two daemons."""

import json
import urllib.request

import pytest

from tests.interop import mock
from tests.interop.harness import Installation, run, wait_until
from tests.interop.test_connect import VAULT_TOKEN, vault  # noqa: F401 (a fixture)

STORE = """
[stores.corp]
url = "{url}"
allow_networks = ["127.0.0.1/32"]
cache = "200ms"
timeout = "1m"
auth = {{ {auth} }}

[operations.ping]
service = "api"
request = "GET /ping"
returns = "body"
"""


@pytest.fixture
def ask(request):
    base, opener = request.getfixturevalue("vault"), urllib.request.build_opener()

    def ask(path, body=None):
        data = None if body is None else json.dumps(body).encode()
        asked = urllib.request.Request(f"{base}/{path}", data, {"X-Vault-Token": VAULT_TOKEN})
        return json.loads(opener.open(asked).read() or "{}")

    ask.url = base.removesuffix("/v1")
    return ask


def test_a_key_rotated_in_vault_reaches_every_daemon(ask, program, api, certificates, tmp_path):
    ask("secret/data/team/my%20api", {"data": {"key": "the first key"}})
    ask("sys/policy/reader", {"policy": 'path "secret/data/team/*" { capabilities = ["read"] }'})
    ask("sys/auth/approle", {"type": "approle"})
    ask("auth/approle/role/broker", {"token_policies": ["reader"], "token_ttl": "1h"})
    role = ask("auth/approle/role/broker/role-id")["data"]["role_id"]
    logins = {
        'type = "token", token = "{{LOGIN}}"': (
            ask("auth/token/create", {"policies": ["reader"]})["auth"]["client_token"]
        ),
        f'type = "approle", role_id = "{role}", secret_id = "{{{{LOGIN}}}}"': (
            ask("auth/approle/role/broker/secret-id", {})["data"]["secret_id"]
        ),
    }
    fleet = {}
    for number, (auth, login) in enumerate(logins.items()):
        one = Installation(program, tmp_path / f"home{number}")
        one.manifest(
            mock.service("api", api.url, certificates) + STORE.format(url=ask.url, auth=auth)
        )
        one.cli("secret set LOGIN --domain 127.0.0.1", login)
        link = [program, *"secret link KEY --store corp --field key --domain 127.0.0.1".split()]
        run([*link, "--path", "team/my api"], env=one.env)
        assert one.cli("check") == "ok: 1 operation"
        fleet[one.cli("agent add bot --allow ping")] = one

    def outcomes():
        """For each daemon, the key that the API got, or else the refusal."""
        for token, one in fleet.items():
            status, reply = one.curl(token, "ping", {})
            assert status != 200 or set(reply["data"]["seen"].removeprefix("Bearer ")) == {"*"}
            yield api.received[-1].headers["Authorization"] if status == 200 else reply["message"]

    def all_come_to(text):
        wait_until(lambda: all(text in outcome for outcome in outcomes()), text)

    by_token, by_role = fleet.values()
    with by_token.serve(), by_role.serve():
        assert list(outcomes()) == ["Bearer the first key"] * 2
        ask("secret/data/team/my%20api", {"data": {"key": "the second key"}})
        all_come_to("Bearer the second key")

        # The AppRole's token is revoked, so that daemon logs in again.
        ask("sys/leases/revoke-prefix/auth/approle/login", {"sync": True})
        ask("secret/data/team/my%20api", {"data": {"key": "the third key"}})
        all_come_to("Bearer the third key")

        ask("sys/seal", {})
        all_come_to("the secret KEY could not be read: the secret store answered 503")
