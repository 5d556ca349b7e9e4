"""Operations, git and passthrough, against a real Gitea over HTTPS."""

import base64
import json
import os
import random
import shutil
import ssl
import subprocess
import tempfile
import urllib.request
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.interop.harness import free_port, run, server

PASSWORD = "a password for tests 1"

SETTINGS = """
[server]
PROTOCOL = https
HTTP_ADDR = 127.0.0.1
HTTP_PORT = {port}
ROOT_URL = https://{host}:{port}/
CERT_FILE = {folder}/cert.pem
KEY_FILE = {folder}/key.pem
DISABLE_SSH = true
LFS_START_SERVER = true
OFFLINE_MODE = true
[database]
DB_TYPE = sqlite3
PATH = {folder}/gitea.db
[security]
INSTALL_LOCK = true
[oauth2]
INVALIDATE_REFRESH_TOKENS = true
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

GIT = """
[services.git]
url = "{origin}"
allow_networks = ["127.0.0.1/32"]
ca_file = "{ca}"
auth = {{ type = "basic", username = "acme", password = "{{{{GITEA_TOKEN}}}}" }}

[operations.git_refs]
service = "git"
request = "GET /acme/{{repo}}/info/refs"
passthrough = true
params.repo = {{ enum = ["widgets.git"] }}
forward_query = ["service"]

[operations.git_fetch]
service = "git"
request = "POST /acme/widgets.git/git-upload-pack"
passthrough = true

[operations.git_push]
service = "git"
request = "POST /acme/widgets.git/git-receive-pack"
passthrough = true

[operations.read_whole]
service = "git"
request = "GET /api/v1/repos/acme/docs/raw/whole.txt"
passthrough = true
drop_headers = ["Range"]

[operations.read_slice]
service = "git"
request = "GET /api/v1/repos/acme/docs/raw/sliced.txt"
passthrough = true
"""


@pytest.fixture(scope="module")
def gitea(certificates):
    with serving_gitea(certificates, "localhost") as served:
        yield served


@contextmanager
def serving_gitea(certificates, host):
    with tempfile.TemporaryDirectory() as name:
        folder, port = Path(name), free_port()
        shutil.copy(certificates.cert, folder)
        shutil.copy(certificates.key, folder)
        (folder / "app.ini").write_text(SETTINGS.format(host=host, port=port, folder=folder))
        options = {"env": {"HOME": name, "USER": "nobody", "PATH": os.environ["PATH"]}, "cwd": name}
        if os.geteuid() == 0:  # Gitea refuses to run as root.
            options["user"] = "nobody"
            for path in [folder, *folder.iterdir()]:
                shutil.chown(path, "nobody")
        command = ["gitea", "--config", folder / "app.ini", "--work-path", folder]
        account = ["--username", "acme", "--password", PASSWORD, "--email", "acme@example.com"]
        for step in (["migrate"], ["admin", "user", "create", "--admin", *account]):
            subprocess.run([*command, *step], check=True, capture_output=True, **options)

        origin, url = f"https://{host}:{port}", f"https://localhost:{port}/api/v1"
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
            for repository in ("widgets", "docs", "payroll"):
                ask("/user/repos", {"name": repository, "private": True})
            scopes = ["write:issue", "write:repository"]
            key = ask("/users/acme/tokens", {"name": "broker", "scopes": scopes})["sha1"]
            yield SimpleNamespace(origin=origin, url=url, ask=ask, key=key)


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
    files = [path.read_bytes() for path in installation.home.rglob("*") if path.is_file()]
    assert len(files) >= 5
    assert all(gitea.key.encode() not in text for text in [json.dumps(replies).encode(), *files])


@pytest.fixture
def under_run(gitea, certificates, installation, tmp_path):
    """Runs a shell command under `enigmagent run`. It has no key, and does not trust Gitea's CA."""
    installation.manifest(GIT.format(origin=gitea.origin, ca=certificates.ca), has_port=False)
    installation.cli("secret set GITEA_TOKEN --domain localhost", gitea.key)
    env = installation.agent_env(installation.cli("agent add bot --allow *"))
    env |= {"HOME": str(tmp_path), "GIT_CONFIG_NOSYSTEM": "1", "GIT_TERMINAL_PROMPT": "0"}
    (tmp_path / ".gitconfig").write_text("[user]\nname = Bot\nemail = bot@example.com\n")

    def shell(script, allow="*"):
        command = [installation.program, "run", "--no-sandbox", "--allow", allow, "--", "sh", "-ec"]
        return run([*command, f"cd; {script}"], env=env).strip()

    with installation.serve():
        yield shell


def test_git_clones_and_pushes_one_repository_and_no_other(gitea, under_run, tmp_path):
    widgets = f"{gitea.origin}/acme/widgets.git"
    under_run(f"git clone {widgets} first")
    # Over 1 MiB, git first sends a probe, and then the pack in chunks.
    large = random.Random(1).randbytes(3 << 20)
    for name, content in [("small", b"Hello"), ("large", large)]:
        (tmp_path / "first" / name).write_bytes(content)
        under_run(f"cd first; git add .; git commit -m {name}; git push origin HEAD:main")
        pushed = gitea.ask("/repos/acme/widgets/git/refs/heads/main")[0]["object"]["sha"]
        assert pushed == under_run("git -C first rev-parse HEAD")

    # With this many refs to ask for, git compresses its request.
    tag = "git commit --allow-empty -m $n; git tag v$n"
    under_run(f"cd first; for n in $(seq 40); do {tag}; done; git push --tags")
    trace = under_run(f"GIT_TRACE_CURL=1 GIT_TRACE_CURL_NO_DATA=1 git clone -b main {widgets} 2>&1")
    assert "content-encoding: gzip" in trace.lower()
    assert (tmp_path / "widgets/large").read_bytes() == large
    assert under_run("git -C widgets config remote.origin.url") == widgets
    assert not any(
        word in (tmp_path / "widgets/.git/config").read_text() for word in ("eag_", "127.")
    )

    payroll = f"{gitea.origin}/acme/payroll.git"
    for refused in (f"git clone {payroll}", f"git -C first push {payroll} HEAD:main"):
        with pytest.raises(RuntimeError, match="error: 400"):
            under_run(refused)
    assert gitea.ask("/repos/acme/payroll")["empty"]
    with pytest.raises(RuntimeError, match=r"remote rejected\] HEAD -> main \(enigmagent: "):
        under_run("git -C first push origin HEAD:main", allow="git_refs,git_fetch")
    assert gitea.ask("/repos/acme/widgets/git/refs/heads/main")[0]["object"]["sha"] == pushed


def test_a_range_is_served_unless_the_operator_drops_it(gitea, under_run):
    content = base64.b64encode(b"0123456789").decode()
    for name in ("whole.txt", "sliced.txt"):
        gitea.ask(f"/repos/acme/docs/contents/{name}", {"content": content})
    curl = """curl -sS -r 2-5 -u ":$GIT_API_KEY" -w ' %{http_code} %header{content-range}'"""
    raw = "$GIT_BASE_URL/api/v1/repos/acme/docs/raw"
    assert under_run(f"{curl} {raw}/sliced.txt") == "2345 206 bytes 2-5/10"
    assert under_run(f"{curl} {raw}/whole.txt") == "0123456789 200"
