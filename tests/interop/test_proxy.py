"""Egress through a real company proxy, to a real HTTP/2 server."""

from tests.interop.harness import free_port, server

MANIFEST = """
[egress]
proxy = "http://127.0.0.1:{proxy}"
proxy_auth = {{ username = "broker", password = "{{{{PROXY_PASSWORD}}}}" }}

[services.files]
url = "https://localhost:{api}"
allow_networks = ["127.0.0.1/32"]
ca_file = "{ca}"

[operations.read]
service = "files"
request = "GET /answer.json"
returns = ["n"]
"""


def test_a_call_goes_through_tinyproxy_to_nghttpd(installation, certificates, tmp_path):
    proxy, api = free_port(), free_port()
    (tmp_path / "answer.json").write_text('{"n": 42, "other": 0}')
    settings = tmp_path / "tinyproxy.conf"
    settings.write_text(f"Listen 127.0.0.1\nPort {proxy}\nBasicAuth broker sesame\n")
    installation.manifest(MANIFEST.format(proxy=proxy, api=api, ca=certificates.ca))
    installation.cli("secret set PROXY_PASSWORD --domain 127.0.0.1", "wrong")
    token = installation.cli("agent add bot --allow read")
    nghttpd = ["nghttpd", "-a", "127.0.0.1", "-d", tmp_path, str(api)]

    with (
        server(["tinyproxy", "-d", "-c", settings], proxy, tmp_path / "proxy.log"),
        server([*nghttpd, certificates.key, certificates.cert], api, tmp_path / "api.log"),
        installation.serve(),
    ):
        status, refusal = installation.curl(token, "read", {})
        assert (status, "sent" in refusal) == (502, False)
        assert "proxy" in refusal["message"]
        installation.cli("secret set PROXY_PASSWORD", "sesame")
        assert installation.curl(token, "read", {})[1]["data"] == {"n": 42}
    assert f"CONNECT 127.0.0.1:{api}" in (tmp_path / "proxy.log").read_text()
