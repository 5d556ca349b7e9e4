"""The main job, against a real Gitea over HTTPS."""

import base64
import json
import os
import shutil
import ssl
import subprocess
import tempfile
import urllib.request
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.interop.harness import free_port, server

PASSWORD = "a password for tests 1"

SETTINGS = """
[server]
PROTOCOL = https
HTTP_ADDR = 127.0.0.1
HTTP_PORT = {port}
ROOT_URL = https://localhost:{port}/
CERT_FILE = {folder}/cert.pem
KEY_FILE = {folder}/key.pem
DISABLE_SSH = true
OFFLINE_MODE = true
[database]
DB_TYPE = sqlite3
PATH = {folder}/gitea.db
[security]
INSTALL_LOCK = true
[cron.update_checker]
ENABLED = false
"""

MANIFEST = """
[services.gitea]
url = "{url}"
allow_networks = ["127.0.0.1/32"]
ca_file = "{ca}"
headers = {{ Authorization = "token {{{{GITEA_TOKEN}}}}" }}

[operations.create_issue]
service = "gitea"
request = "POST /repos/acme/{{repo}}/issues"
params.repo = {{ enum = ["widgets", "docs"], default = "widgets" }}
params.title = {{ type = "string", maxLength = 200 }}
params.body = {{ type = "string", optional = true }}
returns = ["number", "html_url"]

[operations.list_issues]
service = "gitea"
request = "GET /repos/acme/widgets/issues"
params.state = {{ enum = ["open", "closed"], default = "open" }}
returns = ["number", "title", "user.login"]

[operations.read_issue]
service = "gitea"
request = "GET /repos/acme/widgets/issues/{{number}}"
params.number = {{ type = "integer" }}
returns = "body"
"""


@pytest.fixture(scope="module")
def gitea(certificates):
    with tempfile.TemporaryDirectory() as name:
        folder, port = Path(name), free_port()
        shutil.copy(certificates.cert, folder)
        shutil.copy(certificates.key, folder)
        (folder / "app.ini").write_text(SETTINGS.format(port=port, folder=folder))
        options = {"env": {"HOME": name, "USER": "nobody", "PATH": os.environ["PATH"]}, "cwd": name}
        if os.geteuid() == 0:  # Gitea refuses to run as root.
            options["user"] = "nobody"
            for path in [folder, *folder.iterdir()]:
                shutil.chown(path, "nobody")
        command = ["gitea", "--config", folder / "app.ini", "--work-path", folder]
        account = ["--username", "acme", "--password", PASSWORD, "--email", "acme@example.com"]
        for step in (["migrate"], ["admin", "user", "create", "--admin", *account]):
            subprocess.run([*command, *step], check=True, capture_output=True, **options)

        url = f"https://localhost:{port}/api/v1"
        tls = urllib.request.HTTPSHandler(
            context=ssl.create_default_context(cafile=certificates.ca)
        )
        opener = urllib.request.build_opener(tls, urllib.request.ProxyHandler({}))

        def ask(path, body=None):
            login = base64.b64encode(f"acme:{PASSWORD}".encode()).decode()
            headers = {"Authorization": f"Basic {login}", "Content-Type": "application/json"}
            data = json.dumps(body).encode() if body else None
            return json.load(opener.open(urllib.request.Request(url + path, data, headers)))

        with server([*command, "web"], port, folder / "gitea.log", **options):
            for repository in ("widgets", "payroll"):
                ask("/user/repos", {"name": repository, "private": True})
            key = ask("/users/acme/tokens", {"name": "broker", "scopes": ["write:issue"]})["sha1"]
            yield SimpleNamespace(url=url, ask=ask, key=key)


def test_an_agent_works_with_issues_and_never_gets_the_key(gitea, certificates, installation):
    installation.manifest(MANIFEST.format(url=gitea.url, ca=certificates.ca))
    installation.cli("secret set GITEA_TOKEN --domain localhost", gitea.key + "\n")
    token = installation.cli("agent add bot --allow *_issue list_*")
    assert installation.cli("check") == "ok: 3 operations"
    replies = []

    def call(operation, **arguments):
        replies.append(installation.curl(token, operation, arguments))
        return replies[-1]

    with installation.serve():
        status, created = call("create_issue", title="Hi", body="{{GITEA_TOKEN}}")
        assert (status, created["status"], created["data"]["number"]) == (200, 201, 1)
        issue = gitea.ask("/repos/acme/widgets/issues/1")
        assert (issue["title"], issue["body"]) == ("Hi", "{{GITEA_TOKEN}}")
        assert created["data"] == {"number": 1, "html_url": issue["html_url"]}

        listed = [{"number": 1, "title": "Hi", "user": {"login": "acme"}}]
        assert call("list_issues")[1]["data"] == listed
        assert call("list_issues", state="closed")[1]["data"] == []

        status, refusal = call("create_issue", title="Hi", repo="payroll")
        assert (status, refusal["error"]) == (400, "invalid_arguments")
        assert gitea.ask("/repos/acme/payroll/issues") == []

        gitea.ask("/repos/acme/widgets/issues", {"title": "Oops", "body": f"I pasted {gitea.key}"})
        assert call("read_issue", number=2)[1]["data"]["body"] == "I pasted " + "*" * 40

    assert installation.cli("audit verify").startswith("ok")
    files = [path.read_text() for path in installation.home.rglob("*") if path.is_file()]
    assert len(files) >= 5
    assert all(gitea.key not in text for text in [json.dumps(replies), *files])
