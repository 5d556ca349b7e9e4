"""`enigmagent connect`, with a real Gitea, a real Vault, and GitHub's description."""

import json
import shlex
import ssl
import subprocess
import tomllib
import urllib.request

import pexpect
import pytest

from benches.openapi import TOOLS, github_description
from tests.interop.harness import free_port, run, server, wait_until
from tests.interop.test_gitea import gitea  # noqa: F401 (a fixture)
from tests.interop.test_service import KEY, WITH_PASSPHRASE, bare  # noqa: F401

VAULT_TOKEN = "a-root-token-for-tests"


def fetch(url, headers, ca=None):
    tls = urllib.request.HTTPSHandler(context=ssl.create_default_context(cafile=ca))
    opener = urllib.request.build_opener(tls, urllib.request.ProxyHandler({}))
    return opener.open(urllib.request.Request(url, headers=headers)).read()


def connect(installation, arguments, stdin=""):
    """Returns what the command said."""
    command = [installation.program, "connect", *arguments.split()]
    done = subprocess.run(
        command, input=stdin, env=installation.env, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stderr


@pytest.fixture
def forge(request, certificates):
    """Gitea, with a repository and a token for this test alone."""
    served, name = request.getfixturevalue("gitea"), f"repo{free_port()}"
    served.ask("/user/repos", {"name": name, "private": True, "auto_init": True})
    scopes = ["write:issue", "read:repository"]
    served.key = served.ask("/users/acme/tokens", {"name": name, "scopes": scopes})["sha1"]
    served.repository, served.origin = name, served.url.removesuffix("/api/v1")
    served.flags = f"--url {served.origin} --allow-network 127.0.0.1 --ca-file {certificates.ca}"
    return served


@pytest.fixture
def vault(tmp_path):
    program, port = TOOLS / "stores/bin/vault", free_port()
    options = [f"-dev-listen-address=127.0.0.1:{port}", f"-dev-root-token-id={VAULT_TOKEN}"]
    command = [program, "server", "-dev", "-dev-no-store-token", *options]
    log = tmp_path / "vault.log"
    with server(command, port, log, env={"HOME": str(tmp_path)}):
        wait_until(lambda: "Root Token" in log.read_text(), "Vault is unsealed")
        yield f"http://127.0.0.1:{port}/v1"


def test_the_gitea_preset_gives_an_agent_one_repository(forge, installation):
    installation.manifest("")
    with installation.serve():
        arguments = f"gitea --repository acme/{forge.repository} {forge.flags}"
        said = connect(installation, arguments, forge.key)
        assert f'answered 200: {{"full_name":"acme/{forge.repository}"' in said
        advised = shlex.split(said.splitlines()[-1])[1:]
        reader = run([installation.program, *advised], env=installation.env).strip()
        writer = installation.cli("agent add writer --allow gitea_*")

        assert installation.curl(reader, "gitea_write_issue", {"title": "Hi"})[0] == 403
        assert installation.curl(writer, "gitea_write_issue", {"title": "Hi"})[1]["status"] == 201
        issue = installation.curl(reader, "gitea_read_issue", {"number": 1})[1]["data"]
        assert issue["title"] == "Hi"
        readme = installation.curl(reader, "gitea_read_file", {"path": "README.md"})[1]["data"]
        assert forge.repository in readme


def test_at_a_terminal_the_preset_asks_and_hides_the_token(forge, installation):
    arguments = ["connect", "gitea", *forge.flags.split()]
    command = pexpect.spawn(str(installation.program), arguments, env=installation.env)
    for typed in ("no slash", f"acme/{forge.repository}"):
        command.expect("OWNER/NAME: ")
        command.sendline(typed)
    command.expect("those that they create.: ")
    command.sendline("")
    command.expect("will go only to localhost.*token: ")
    command.waitnoecho()
    command.sendline(forge.key)
    shown = command.read().decode()
    assert (command.wait(), "answered 200" in shown, forge.key in shown) == (0, True, False)


def test_root_connects_for_the_system_service_whatever_its_umask(request, program):
    host = request.getfixturevalue("bare")
    host.write("/usr/bin/enigmagent", program.read_bytes(), "755")
    host.sh(f"{WITH_PASSPHRASE} init; systemctl stop enigmagent.socket enigmagent.service")
    flags = "--url http://api.test:8080 --allow-network 127.0.0.1"
    command = f"umask 077; echo {KEY} | enigmagent connect"
    said = host.sh(f"{command} gitea --repository acme/widgets {flags}")
    assert "the daemon is not running, and runs as another user" in said
    assert host.sh("stat -c '%U %a' /etc/enigmagent/conf.d/gitea.toml") == "root 644"

    host.sh("systemctl start enigmagent")
    said = host.sh(f"{command} gitlab --project acme/widgets {flags}")
    assert "the API answered 200" in said
    assert said.endswith("sudo enigmagent agent add gitlab-agent --allow 'gitlab_read_*'")
    assert host.sh("enigmagent check").startswith("ok")


def test_giteas_own_description_is_imported_and_called(forge, certificates, installation, tmp_path):
    file = tmp_path / "gitea.json"
    file.write_bytes(fetch(f"{forge.origin}/swagger.v1.json", {}, certificates.ca))
    installation.manifest("")
    arguments = f"--openapi {file} --all --returns number,title {forge.flags}"
    print(connect(installation, arguments, f"token {forge.key}"))
    assert installation.cli("check").startswith("ok")
    token = installation.cli("agent add bot --allow gitea_*_issue_*")
    where = {"owner": "acme", "repo": forge.repository}
    with installation.serve():
        made = installation.curl(token, "gitea_write_issue_create_issue", where | {"title": "Hi"})
        assert made[1]["data"] == {"number": 1, "title": "Hi"}
        listed = installation.curl(token, "gitea_read_issue_list_issues", where | {"state": "open"})
        assert listed[1]["data"] == [{"number": 1, "title": "Hi"}]
        assert installation.curl(token, "gitea_write_issue_create_issue", where)[0] == 400


def test_vaults_own_description_is_imported_and_called(vault, installation, tmp_path):
    file = tmp_path / "vault.json"
    file.write_bytes(fetch(f"{vault}/sys/internal/specs/openapi", {"X-Vault-Token": VAULT_TOKEN}))
    installation.manifest("")
    flags = f"--url {vault} --allow-network 127.0.0.1 --auth header:X-Vault-Token"
    print(connect(installation, f"--openapi {file} --all --returns data {flags}", VAULT_TOKEN))
    assert installation.cli("check").startswith("ok")
    token = installation.cli("agent add bot --allow vault_*_kv_v2_*")
    with installation.serve():
        entry = {"path": "team/colour", "data": {"value": "blue"}}
        assert installation.curl(token, "vault_write_kv_v2_write", entry)[1]["ok"]
        read = installation.curl(token, "vault_read_kv_v2_read", {"path": "team/colour"})
        assert read[1]["data"]["data"]["data"] == {"value": "blue"}


def test_nearly_all_of_githubs_json_operations_are_usable(installation):
    """Usable: the daemon has it, and drafts a request from GitHub's own example. None is sent."""
    file = github_description()
    description = json.loads(file.read_text())
    installation.manifest("")
    said = connect(installation, f"--openapi {file} --name github --all --auth bearer", "unused")
    assert installation.cli("check").startswith("ok")
    token = installation.cli("agent add bot --allow github_*")
    manifest = tomllib.loads((installation.home / "conf.d/github.toml").read_text())
    imported = {table["request"]: (name, table) for name, table in manifest["operations"].items()}

    total, failures = 0, []
    with installation.serve():
        for path, item in description["paths"].items():
            for method, operation in item.items():
                content = operation.get("requestBody", {}).get("content", {})
                if content and "application/json" not in content:
                    continue
                total += 1
                if f"{method.upper()} {path}" not in imported:
                    assert f"Skipped {operation['operationId']} " in said
                    failures.append((operation["operationId"], "skipped"))
                    continue
                name, table = imported[f"{method.upper()} {path}"]
                arguments = example_arguments(description, content, table)
                status, answer = installation.curl(token, f"{name}?dry_run=true", arguments)
                if status != 200:
                    failures.append((name, answer["message"]))
    print(said, *failures, f"{total - len(failures)} of {total} are usable", sep="\n")
    assert total > 1000
    assert len(failures) <= total * 0.05


def example_arguments(description, content, table):
    """The description's first example of the body, and a plain value for what else is required."""
    params = table.get("params", {})
    arguments = {name: plain(schema) for name, schema in params.items() if "optional" not in schema}
    examples = content.get("application/json", {}).get("examples", {})
    example = next(iter(examples.values()), {})
    if "$ref" in example:
        example = description["components"]["examples"][example["$ref"].split("/")[-1]]
    body, placed = example.get("value"), table.get("body", {})
    if body is None:
        return arguments
    if isinstance(placed, str):
        return arguments | {placed.strip("{}"): body}
    return arguments | {placed.get(key, key).strip("{}"): value for key, value in body.items()}


def plain(schema):
    if "enum" in schema:
        return schema["enum"][0]
    if "oneOf" in schema:
        return plain(schema["oneOf"][0])
    return 1 if schema.get("type") == "integer" else "a"
