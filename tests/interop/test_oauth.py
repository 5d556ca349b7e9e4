"""OAuth 2 against a real Gitea, and against a clock that jumps."""

import re
import ssl
import subprocess
import urllib.request
from pathlib import Path
from urllib.parse import parse_qsl, urlencode, urlsplit

from tests.interop import mock
from tests.interop.harness import free_port
from tests.interop.test_gitea import PASSWORD, gitea  # noqa: F401 (a fixture)

MANIFEST = """
[services.api]
url = "{url}"
allow_networks = ["127.0.0.1/32"]
ca_file = "{ca}"

[services.api.auth]
type = "oauth2"
client_id = "{client_id}"
client_secret = "{{{{KEY}}}}"
token_url = "{origin}/login/oauth/access_token"
{more}

[operations.whoami]
service = "api"
request = "GET /user"
returns = ["login"]
"""


def approve(link, origin, ca):
    """Does in Gitea's pages what a person would, and follows the redirect to the CLI."""
    tls = urllib.request.HTTPSHandler(context=ssl.create_default_context(cafile=ca))
    handlers = [tls, urllib.request.ProxyHandler({}), urllib.request.HTTPCookieProcessor()]
    browser = urllib.request.build_opener(*handlers)

    def submit(page, action, **fields):
        html = browser.open(page).read().decode()
        hidden = dict(re.findall(r'<input type="hidden" name="(\w+)" value="([^"]*)"', html))
        return browser.open(origin + action, urlencode(hidden | fields).encode()).read().decode()

    submit(f"{origin}/user/login", "/user/login", user_name="acme", password=PASSWORD)
    return submit(link, "/login/oauth/grant", granted="true")


def test_a_login_to_gitea_is_refreshed_across_restarts(request, certificates, installation):
    forge, port = request.getfixturevalue("gitea"), free_port()
    redirect = f"http://127.0.0.1:{port}/callback"
    wanted = {"name": "broker", "redirect_uris": [redirect], "confidential_client": True}
    app = forge.ask("/user/applications/oauth2", wanted)
    more = f'authorize_url = "{forge.origin}/login/oauth/authorize"\n'
    more += 'refresh_token = "{{REFRESH}}"\nscopes = ["read:user"]'
    where = {"url": forge.url, "origin": forge.origin, "ca": certificates.ca}
    installation.manifest(MANIFEST.format(**where, client_id=app["client_id"], more=more))
    installation.cli("secret set KEY --domain localhost", app["client_secret"])
    token = installation.cli("agent add bot --allow whoami")

    command = [installation.program, "login", "api", "--port", str(port)]
    with subprocess.Popen(command, env=installation.env, stdout=subprocess.PIPE, text=True) as cli:
        try:
            link = cli.stdout.readline().strip()
            assert dict(parse_qsl(urlsplit(link).query))["code_challenge_method"] == "S256"
            assert "You can close this page" in approve(link, forge.origin, certificates.ca)
            assert cli.wait(mock.PATIENCE) == 0
        finally:
            cli.kill()

    held = [installation.cli("secret reveal REFRESH --allow-raw-output")]
    for _ in range(2):
        with installation.serve():
            for _ in range(2):
                assert installation.curl(token, "whoami", {})[1]["data"] == {"login": "acme"}
        held.append(installation.cli("secret reveal REFRESH --allow-raw-output"))
    assert len(set(held)) == 3
    assert installation.cli("audit tail --json -n 100").count("secret_renew") == 2

    installation.cli("secret set REFRESH", held[0])
    with installation.serve():
        status, refusal = installation.curl(token, "whoami", {})
    assert (status, refusal["error"]) == (503, "secret_unavailable")
    assert "answered 400" in refusal["message"]


def test_a_token_expires_while_the_machine_sleeps(installation, api, certificates, token, tmp_path):
    """Only the wall clock jumps, as after a sleep."""
    where = {"url": api.url, "origin": api.url, "ca": certificates.ca}
    installation.manifest(MANIFEST.format(**where, client_id="app", more=""))
    answer = {}
    api.answer = lambda request: request.reply_json(answer if request.command == "POST" else {})
    clock = installation.home / "clock"  # The daemon confines itself to this folder.
    clock.write_text("+0")
    faked = [
        f"LD_PRELOAD={next(Path('/usr/lib').glob('*/faketime/libfaketimeMT.so.1'))}",
        f"FAKETIME_TIMESTAMP_FILE={clock}",
        "FAKETIME_NO_CACHE=1",
        "FAKETIME_DONT_FAKE_MONOTONIC=1",
    ]

    def sent_at(seconds, offered):
        answer.clear()
        answer.update({"access_token": offered, "expires_in": "36000"} if offered else {})
        (tmp_path / "next").write_text(f"+{seconds}")
        (tmp_path / "next").replace(clock)
        status, reply = installation.curl(token, "whoami", {})
        return api.received[-1].headers["Authorization"] if status == 200 else reply["error"]

    with installation.serve(["env", *faked]):
        assert sent_at(0, "first") == "Bearer first"
        assert sent_at(30000, "second") == "Bearer first"
        assert sent_at(37000, None) == "secret_unavailable"
        assert sent_at(37000, "second") == "Bearer second"
