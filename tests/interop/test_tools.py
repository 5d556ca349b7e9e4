"""Everyday tools, unchanged, in the sandbox and with the shipped presets."""

import base64
import gzip
import hashlib
import json
import os
import random
import shutil
from pathlib import Path

import pytest

from tests.interop import mock, offline, registries
from tests.interop.harness import Certificates, run
from tests.interop.test_gitea import PASSWORD, serving_gitea
from tests.interop.test_s3 import KEY_ID, SECRET, minio, stored  # noqa: F401
from tests.interop.venvs import TOOLS

GITEA = "git.example.com"
LOGS, UPLOADS = "productionresultssa7.blob.core.windows.net", "github-cloud.s3.amazonaws.com"
DOWNLOADS, VERIFIER = "github-cloud.githubusercontent.com", "lfs.github.com"
GITHUB = ["api.github.com", "github.com", LOGS, UPLOADS, DOWNLOADS, VERIFIER]
HOSTS = ["api.example.com", "other.example.com", GITEA, *GITHUB, *registries.HOSTS]


@pytest.fixture(scope="module")
def certificates(tmp_path_factory):
    return Certificates(tmp_path_factory.mktemp("certificates"), HOSTS)


@pytest.fixture(scope="module", autouse=True)
def network(program):
    with offline.private_network():
        yield


@pytest.fixture
def answers():
    public = dict.fromkeys(registries.HOSTS, registries.answer)
    return dict.fromkeys(HOSTS, mock.echo_the_key) | public


@pytest.fixture
def api(certificates, answers):
    with offline.hosted(certificates, answers) as api:
        yield api


@pytest.fixture
def user(installation, certificates, api, tmp_path):
    with offline.User(installation, certificates, tmp_path).serving() as user:
        # The first has Python 3.13 and pip too, and the second has uv.
        user.path[:0] = [TOOLS / "aws/bin", TOOLS / "python/bin"]
        yield user


PYTHON = """
import ssl, sys, urllib.request
assert sys.version_info[:2] == (3, 13)
assert ssl.create_default_context().verify_flags & ssl.VERIFY_X509_STRICT
try:
    print(urllib.request.urlopen(sys.argv[1]).read().decode())
except urllib.error.HTTPError as error:
    sys.exit(error.read().decode())
"""
NODE = """
const answer = await fetch(process.argv[1]);
console.log(await answer.text());
process.exitCode = answer.ok ? 0 : 1;
"""
CURL = ["curl", "-sS", "--fail-with-body", "-w", " HTTP/%{http_version}"]
CLIENTS = {
    "curl 1.1": ([*CURL, "--http1.1"], " HTTP/1.1"),
    "curl 2": ([*CURL, "--http2"], " HTTP/2"),
    "python": (["python3", "-c", PYTHON], ""),
    "node": (["node", "--input-type=module", "-e", NODE], ""),
}


@pytest.mark.parametrize("client", CLIENTS)
def test_a_client_reaches_a_service_by_its_real_url_and_no_other_host(user, api, client):
    command, ending = CLIENTS[client]
    user.open_host("api", "api.example.com", "Authorization")
    user.grant("api_*")
    output = user.run(*command, "https://api.example.com/a%2Fb?c=d")
    assert output == json.dumps({"seen": mock.STARS}) + ending
    assert "other.example.com" in user.run(*command, "https://other.example.com/", works=False)
    sent = [(it.line, it.headers["Authorization"]) for it in api.received]
    assert sent == [("GET /a%2Fb?c=d", mock.KEY)]


@pytest.fixture(scope="module")
def gitea(certificates):
    with serving_gitea(certificates, GITEA) as served:
        yield served


GIT = "git config --global user.name Bot; git config --global user.email bot@example.com"
LFS = f"{GIT}; git lfs install --skip-repo"
LARGE = random.Random(1).randbytes(3 << 20)


def repository(gitea, user, name):
    gitea.ask("/user/repos", {"name": name, "private": True, "auto_init": True})
    user.connect(f"gitea --url {gitea.origin} --repository acme/{name}", gitea.key)
    user.grant("gitea_*")


@pytest.mark.parametrize(
    ("name", "remote"),
    [
        ("https", "{origin}/acme/{name}.git"),
        ("short", "{origin}/acme/{name}"),
        ("scp", f"git@{GITEA}:acme/{{name}}.git"),
        ("ssh", f"ssh://git@{GITEA}:2222/acme/{{name}}.git"),
    ],
)
def test_git_clones_and_pushes_by_any_kind_of_remote(gitea, user, name, remote):
    repository(gitea, user, name)
    own, other = (remote.format(origin=gitea.origin, name=it) for it in (name, "payroll"))
    user.sh(f"{GIT}; git clone {own} clone; cd clone; git switch -c agent/fix")
    (user.project / "clone/large").write_bytes(LARGE)
    user.sh("cd clone; git add .; git commit -m Fix; git push -u origin agent/fix")
    pushed = gitea.ask(f"/repos/acme/{name}/git/refs/heads/agent/fix")[0]["object"]["sha"]
    assert pushed == user.sh("git -C clone rev-parse HEAD")
    assert user.sh("git -C clone config remote.origin.url") == own

    user.sh(f"git -C clone push {other} HEAD:main", works=False)
    assert gitea.ask("/repos/acme/payroll")["empty"]
    assert user.files_with(gitea.key) == user.files_with("eag_") == []


@pytest.mark.parametrize("name", ["lfs-https", "lfs-ssh", "lfs-outside"])
def test_git_lfs_uploads_and_downloads_and_a_reader_cannot_upload(gitea, user, name):
    repository(gitea, user, name)
    user.flags = ["--no-sandbox"] if "outside" in name else []
    remote = (f"git@{GITEA}:" if "ssh" in name else f"{gitea.origin}/") + f"acme/{name}.git"
    user.sh(f"{LFS}; git clone {remote} first; cd first; git lfs track '*.bin'")
    (user.project / "first/large.bin").write_bytes(LARGE + name.encode())
    trace = user.sh("cd first; git add .; git commit -m Add; GIT_TRACE=1 git push origin HEAD:lfs")
    assert "objects/batch" in trace and gitea.key not in trace
    pointer = gitea.ask(f"/repos/acme/{name}/contents/large.bin?ref=lfs")["content"]
    assert base64.b64decode(pointer).startswith(b"version https://git-lfs")

    user.grant("gitea_read_*", "reader")
    user.sh(f"{LFS}; git clone -b lfs {remote} second")
    assert (user.project / "second/large.bin").read_bytes() == LARGE + name.encode()
    change = "cd second; echo more >>large.bin; git commit -am More"
    refused = user.sh(f"{change}; git lfs push origin lfs", works=False)
    assert 'must be one of ["download"]' in refused


def test_githubs_lfs_files_are_on_its_storage_hosts(user, api, answers):
    oid, kept = hashlib.sha256(LARGE).hexdigest(), {}

    def action(url):
        return {"href": f"https://{url}", "header": {"Authorization": "RemoteAuth for-storage"}}

    def batch(request):
        if request.path.endswith("/locks/verify"):
            return request.reply_json({"ours": [], "theirs": []})
        actions = {"download": action(f"{DOWNLOADS}/media/{oid}?signature=1")}
        if json.loads(request.body)["operation"] == "upload":
            actions = {"upload": action(f"{UPLOADS}/media/{oid}?actor_id=1")}
            actions["verify"] = action(f"{VERIFIER}/acme/widgets/objects/{oid}/verify")
        found = {"objects": [{"oid": oid, "size": len(LARGE), "actions": actions}]}
        request.reply(200, {"Content-Type": "application/json"}, json.dumps(found).encode())

    def storage(request):
        kept[request.headers["Host"]] = request.body
        request.reply(200, {}, kept[UPLOADS] if request.command == "GET" else b"")

    answers |= dict.fromkeys([UPLOADS, DOWNLOADS, VERIFIER], storage) | {"github.com": batch}
    user.connect("github --repository acme/widgets --no-probe")
    user.grant("github_*")
    (user.project / "large").write_bytes(LARGE)
    user.sh(f"""{LFS}; git init clone; cd clone
        git remote add origin https://github.com/acme/widgets.git
        git lfs clean <../large >pointer
        git lfs push --object-id origin {oid}
        rm -r .git/lfs
        git lfs smudge <pointer >../copy""")
    assert (user.project / "copy").read_bytes() == LARGE
    login = "Basic " + base64.b64encode(f"x-access-token:{mock.KEY}".encode()).decode()
    assert {(it.headers["Host"], it.headers["Authorization"]) for it in api.received} == {
        ("github.com", login),
        *((host, "RemoteAuth for-storage") for host in (UPLOADS, DOWNLOADS, VERIFIER)),
    }


def test_curl_follows_github_to_one_ci_log(user, api, answers):
    log = f"https://{LOGS}/actions-results/job-logs.txt?sig=a%2Fb"
    answers["api.github.com"] = lambda request: request.reply(302, {"Location": log}, b"")
    answers[LOGS] = lambda request: request.reply(200, {}, b"It passed")
    user.connect("github --repository acme/widgets --no-probe")
    user.grant("github_read_*")
    job = "https://api.github.com/repos/acme/widgets/actions/jobs/7/logs"
    assert user.sh(f'curl -fsSL -H "Authorization: Bearer $GH_TOKEN" {job}') == "It passed"
    user.sh(f"curl -fsS {job}; curl -fsS '{log}&more=1'", works=False)
    sent = [(it.headers["Host"], it.headers["Authorization"]) for it in api.received]
    asked = ("api.github.com", f"Bearer {mock.KEY}")
    assert sent == [asked, (LOGS, None), asked]


INSTALLS = {
    "pip": "python3 -m venv env; env/bin/pip install heron; env/bin/python -m heron",
    "uv": "uv venv env; uv pip install --python env heron; env/bin/python -m heron",
    "npm": "npm init -y; npm install @birds/heron; npm audit; node node_modules/@birds/heron",
    "cargo": """cargo init --vcs none --name app; cargo add heron
        echo 'fn main() { println!("{}", heron::GREETING) }' >src/main.rs; cargo run -q""",
}


@pytest.mark.parametrize("tool", INSTALLS)
def test_a_package_comes_from_its_public_registry(user, tool):
    user.path.append(Path(shutil.which("cargo")).parent)
    user.variables["RUSTUP_HOME"] = os.environ.get("RUSTUP_HOME", str(Path.home() / ".rustup"))
    user.connect("packages", "")
    user.grant("packages_*")
    assert "public" in user.sh(INSTALLS[tool]).splitlines()


def test_nothing_is_published_with_an_agents_own_key(user, api):
    user.connect("packages", "")
    user.grant("packages_*")
    (user.project / ".npmrc").write_text("//registry.npmjs.org/:_authToken=its-own-key\n")
    assert "E403" in user.sh("npm init -y; npm view @birds/heron; npm publish", works=False)
    sent = {(it.line.split()[0], it.headers["Authorization"]) for it in api.received}
    assert sent == {("GET", None)}


@pytest.fixture(scope="module")
def package_key(gitea, certificates, tmp_path_factory):
    """Publishes two private packages, and gives a token that can read them."""
    gitea.ask("/orgs", {"username": "birds", "visibility": "private"})
    url = gitea.url.removesuffix("/v1") + "/packages/birds"
    curl = ["curl", "-fsS", "--cacert", certificates.ca, "-u", f"acme:{PASSWORD}"]
    wheel = tmp_path_factory.mktemp("wheel") / registries.WHEEL
    wheel.write_bytes(registries.wheel("private"))
    digest = hashlib.sha256(wheel.read_bytes()).hexdigest()
    form = ["name=heron", "version=1.0.0", f"sha256_digest={digest}", f"content=@{wheel}"]
    run([*curl, *(f"-F{field}" for field in form), f"{url}/pypi"])
    package, file = registries.npm_package("@birds/heron", "private")
    package["_attachments"] = {"heron-1.0.0.tgz": {"data": base64.b64encode(file).decode()}}
    run([*curl, "-XPUT", "--json", "@-", f"{url}/npm/@birds%2fheron"], json.dumps(package))
    return gitea.ask("/users/acme/tokens", {"name": "reader", "scopes": ["read:package"]})["sha1"]


@pytest.mark.parametrize(
    ("tool", "preset", "flags"),
    [("pip", "pypi", ""), ("uv", "pypi", ""), ("npm", "npm", ""), ("npm", "npm", "--scope @birds")],
)
def test_a_private_package_wins_over_a_public_one(gitea, package_key, user, tool, preset, flags):
    user.connect("packages", "")
    user.connect(f"{preset} --url {gitea.origin}/api/packages/birds/{preset} {flags}", package_key)
    user.grant(f"packages_* {preset}_read_*")
    assert "private" in user.sh(INSTALLS[tool].replace("npm audit;", "")).splitlines()
    assert user.files_with(package_key) == user.files_with("eag_") == []


def test_npms_own_registry_gets_the_key_for_packages_and_not_for_the_account(user, api):
    user.connect("packages", "")
    user.connect("npm --url https://registry.npmjs.org")
    user.grant("packages_* npm_read_*")
    user.sh("npm init -y; npm install @birds/heron")
    assert "npm_packages_only" in user.sh("curl -sS https://registry.npmjs.org/-/npm/v1/tokens")
    with_key = {it.line for it in api.received if it.headers["Authorization"]}
    assert {"GET /@birds%2fheron", "GET /@birds/heron/-/heron-1.0.0.tgz"} <= with_key
    assert not any(line.startswith("GET /-") for line in with_key)


def test_aws_copies_within_its_prefix(user, minio):  # noqa: F811
    user.connect(f"s3 --url {minio.url} --bucket files --prefix work/", f"{KEY_ID}\n{SECRET}\n")
    user.grant("s3_*")
    # By its own defaults, it would copy this much in ranges.
    (user.project / "large").write_bytes(LARGE * 3)
    user.sh("aws s3 cp large s3://files/work/large; aws s3 sync s3://files/work/ copies")
    assert stored(minio, "work/large") == (user.project / "copies/large").read_bytes() == LARGE * 3
    assert user.sh(f"aws --endpoint-url {minio.url} s3 ls s3://files/work/").endswith(" large")
    assert "must lie in s3://files/work/" in user.sh("aws s3 ls s3://files/payroll/", works=False)

    zipped = gzip.compress(LARGE * 3)
    minio.direct.put_object(Bucket="files", Key="work/a.gz", Body=zipped, ContentEncoding="gzip")
    user.sh("aws s3 cp s3://files/work/a.gz .")
    assert (user.project / "a.gz").read_bytes() == zipped
    assert "object_exists" in user.sh("aws s3 cp a.gz s3://files/work/large", works=False)
    user.decide("aws s3 mv s3://files/work/large s3://files/work/moved")
    assert stored(minio, "work/moved") == LARGE * 3
    assert "Contents" not in minio.direct.list_objects_v2(Bucket="files", Prefix="work/large")


S3_IN_JAVASCRIPT = """
const sdk = require("@aws-sdk/client-s3"), s3 = new sdk.S3({ forcePathStyle: true });
const Bucket = "files";
(async () => {
  await s3.putObject({ Bucket, Key: "js/a", Body: "text" });
  await s3.copyObject({ Bucket, Key: "js/b", CopySource: "files/js/a" });
  const { Contents } = await s3.listObjectsV2({ Bucket, Prefix: "js/" });
  const { Body } = await s3.getObject({ Bucket, Key: "js/b" });
  const again = await s3.putObject({ Bucket, Key: "js/a", Body: "-" }).catch((error) => error.name);
  console.log(Contents.map((it) => it.Key).join(), await Body.transformToString(), again);
})();
"""


def test_the_javascript_sdk_writes_copies_and_lists(user, minio):  # noqa: F811
    user.connect(f"s3 --url {minio.url} --bucket files --prefix js/", f"{KEY_ID}\n{SECRET}\n")
    user.grant("s3_*")
    modules = f"NODE_PATH={TOOLS}/node/lib/node_modules"
    output = user.run("env", modules, "node", "-e", S3_IN_JAVASCRIPT)
    assert output == "js/a,js/b text object_exists"
