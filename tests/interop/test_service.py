"""The package and the system service, each test on a newly booted machine."""

import json
import socket
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.interop.browser import browser, console
from tests.interop.harness import PASSPHRASE, ROOT, run, server, wait_until
from tests.interop.machine import ENVIRONMENT, Machine, debian_tree
from tests.interop.offline import private_network

KEY = "sk-the-key-that-the-api-knows"
WITH_PASSPHRASE = "enigmagent --passphrase-file /root/passphrase"
MANIFEST = "/etc/enigmagent/enigmagent.toml"
VAULT = "/var/lib/enigmagent/vault/vault.json"
MACHINE_KEY = "/etc/credstore.encrypted/enigmagent.machine-key"
SOCKET = "--unix-socket /run/enigmagent/agent.sock localhost"
PORT = "127.0.0.1:3737"
OPERATIONS = """
[services.api]
url = "http://api.test:8080"
allow_networks = ["127.0.0.1/32"]
headers = { Authorization = "Bearer {{API_KEY}}" }

[operations.whoami]
service = "api"
request = "GET /"
returns = ["known"]
"""
ANOTHER = '[operations.another]\nservice = "api"\nrequest = "GET /"\nreturns = ["known"]\n'


class Host(Machine):
    """A machine with an API, and the users alice and bob, of whom only alice runs agents."""

    def prepare(self):
        for name in ("api.py", "load.py"):
            self.write(f"/opt/{name}", (ROOT / "tests/interop/guest" / name).read_text())
        self.write("/etc/hosts", "127.0.0.1 localhost api.test\n")
        self.write("/root/passphrase", PASSPHRASE, "600")
        self.sh("useradd -m alice; useradd -m bob")
        self.start_api()

    def start_api(self):
        self.sh(f"systemd-run --unit api python3 /opt/api.py {KEY}")
        wait_until(lambda: self.attempt("curl -s 127.0.0.1:8080")[0] == 0, "the API answers")

    def install(self, package):
        self.write("/root/package.deb", package.read_bytes())
        # The machine has no network, and only `run` needs bubblewrap.
        return self.sh("dpkg --install --ignore-depends=bubblewrap /root/package.deb")

    def configure(self):
        self.write("/etc/enigmagent/conf.d/api.toml", OPERATIONS)
        self.sh(f"echo {KEY} | {WITH_PASSPHRASE} secret set API_KEY --domain api.test")
        self.token = self.add_agent("bot --allow whoami another")
        self.sh("usermod -aG enigmagent-agents alice")

    def add_agent(self, arguments):
        return self.sh(f"{WITH_PASSPHRASE} agent add {arguments} 2>/dev/null")

    def call(self, door=SOCKET, user="alice", token=None, operation="whoami"):
        """Gives "ok" if the API got its key, and otherwise the code of the refusal."""
        bearer = f"-H 'Authorization: Bearer {token or self.token}'"
        answer = json.loads(
            self.sh(f"curl -sSm60 {bearer} -d{{}} {door}/operations/{operation}", user)
        )
        return "ok" if answer.get("data") == {"known": True} else answer["error"]

    def unit(self, property, name="enigmagent.service"):
        return self.sh(f"systemctl show --value --property {property} {name}")

    def log(self, options=""):
        return self.sh(f"journalctl --sync; journalctl -q -u enigmagent.service -o cat {options}")

    @contextmanager
    def no_call_fails(self):
        command = self.command(f"exec python3 /opt/load.py {self.token}", "alice")
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with subprocess.Popen(command, env=ENVIRONMENT, text=True, **pipes) as load:
            assert load.stdout.readline() == "started\n"
            yield
            outcomes = json.loads(load.communicate(timeout=90)[0])
        print(outcomes)
        assert list(outcomes) == ["ok"]
        assert outcomes["ok"] > 16


def build_package(path, *options):
    debian_tree()
    run([ROOT / "packaging/build-deb", "--fast", "--output", path, *options])
    return path


@pytest.fixture(scope="module")
def package(tmp_path_factory):
    return build_package(tmp_path_factory.mktemp("package") / "enigmagent.deb")


@pytest.fixture
def bare(tmp_path):
    with Host(debian_tree(), tmp_path / "machine") as host:
        host.prepare()
        yield host


@pytest.fixture
def installed(package, bare):
    bare.install(package)
    return bare


@pytest.fixture
def host(installed):
    installed.sh(f"{WITH_PASSPHRASE} init")
    installed.configure()
    installed.sh("systemctl start enigmagent")
    return installed


def test_install_init_and_start_give_a_working_service(installed):
    host = installed
    host.reboot()
    host.start_api()
    assert (host.unit("ActiveState"), host.sh("systemctl is-system-running")) == (
        "inactive",
        "running",
    )

    said = host.sh(f"umask 077; {WITH_PASSPHRASE} init")
    assert "no TPM" in said and "sudo usermod -aG enigmagent-agents USER" in said
    host.sh("systemctl start enigmagent")
    assert host.sh("enigmagent status").startswith("running, unlocked")
    assert host.unit("StatusText") == "unlocked"
    assert host.sh("enigmagent doctor") == "ok: no errors, 0 warnings"

    host.configure()
    host.sh("enigmagent reload")
    assert (host.call(SOCKET), host.call(PORT)) == ("ok", "ok")
    assert host.sh(f"stat -c %U /proc/{host.unit('MainPID')}") == "enigmagent"
    assert host.log("--priority warning") == "The agent bot gains whoami."


def test_the_package_has_manual_pages_and_completions(installed):
    page = installed.sh("zcat /usr/share/man/man1/enigmagent-agent-add.1.gz")
    assert r"\-\-user" in page
    for path in (
        "bash-completion/completions/enigmagent",
        "zsh/vendor-completions/_enigmagent",
        "fish/vendor_completions.d/enigmagent.fish",
    ):
        assert "machine-key" in installed.sh(f"cat /usr/share/{path}")


def test_the_units_are_valid_and_score_at_most_1_2(host):
    assert host.sh("systemd-analyze verify --man=no enigmagent.service enigmagent.socket") == ""
    assert "Overall exposure" in host.sh("systemd-analyze security --threshold=12 enigmagent")


def test_an_agents_user_reaches_nothing_but_the_socket(host):
    pid = host.unit("MainPID")
    credential = f"/proc/{pid}/root/run/credentials/enigmagent.service/enigmagent.machine-key"
    private = [VAULT, MACHINE_KEY, "/var/lib/systemd/credential.secret", credential]
    for path in [*private, f"/proc/{pid}/mem", f"/proc/{pid}/environ", "/var/log/enigmagent"]:
        host.sh(f"test -e {path}")
        assert "Permission denied" in host.fails(f"cat {path}", "alice"), path
    for path in (MANIFEST, "/etc/enigmagent/conf.d/new.toml", "/run/enigmagent/new"):
        assert "Permission denied" in host.fails(f"echo >>{path}", "alice"), path
    admin = "curl -v --unix-socket /run/enigmagent/admin.sock localhost/command"
    assert "Permission denied" in host.fails(admin, "alice")
    assert "sudo" in host.fails("enigmagent secret list", "alice")
    assert "Permission denied" in host.fails(f"echo >>{MANIFEST}", "enigmagent")

    shown = host.sh(f"cat /proc/{pid}/environ /proc/{pid}/cmdline; systemctl show enigmagent")
    for secret in (host.sh(f"cat {credential}"), PASSPHRASE, KEY, host.token):
        assert secret not in shown + host.log()


def test_a_user_outside_the_group_is_told_how_to_join(host):
    call = f"ENIGMAGENT_API_TOKEN={host.token} enigmagent call whoami"
    said = host.fails(call, "bob")
    host.sh(said.split("`")[1].removeprefix("sudo "))
    assert json.loads(host.sh(call, "bob"))["data"] == {"known": True}


def test_a_pinned_token_works_only_for_its_user_on_the_socket(host):
    host.sh("usermod -aG enigmagent-agents bob")
    token = host.add_agent("pinned --allow whoami --user alice")
    assert host.call(SOCKET, "alice", token) == "ok"
    for door, user in ((SOCKET, "bob"), (SOCKET, "root"), (PORT, "alice")):
        assert host.call(door, user, token) == "unauthorized"


def test_it_serves_again_after_a_reboot(host):
    host.reboot()
    assert host.unit("ActiveState") == "active"
    host.start_api()
    assert (host.call(SOCKET), host.call(PORT)) == ("ok", "ok")


def test_restarts_and_reloads_under_load_fail_no_call(host):
    pids = set()
    with host.no_call_fails():
        for _ in range(8):
            host.sh("systemctl restart enigmagent; sleep 0.1; systemctl reload enigmagent")
            host.sh("enigmagent reload")
            pids.add(host.unit("MainPID"))
    assert len(pids) == 8
    host.sh("enigmagent audit verify")


def test_systemctl_reload_takes_a_good_manifest_and_fails_on_a_bad_one(host):
    pid = host.unit("MainPID")
    host.write("/etc/enigmagent/conf.d/more.toml", ANOTHER)
    host.sh("systemctl reload enigmagent")
    assert host.call(operation="another") == "ok"
    assert "operations.another" in host.log()

    host.write("/etc/enigmagent/conf.d/more.toml", ANOTHER + "retruns = []\n")
    host.fails("systemctl reload enigmagent")
    assert "retruns" in host.log("--priority err")
    assert "serving" in host.log("--priority info..info")
    assert (host.call(operation="another"), host.unit("MainPID")) == ("ok", pid)


def test_a_daemon_that_could_not_start_comes_back_once_the_manifest_is_mended(host):
    host.write("/etc/enigmagent/conf.d/more.toml", "[")
    host.fails("systemctl restart enigmagent")
    host.sh("rm /etc/enigmagent/conf.d/more.toml")
    assert host.call() == "ok"


def test_the_watchdog_spares_a_live_daemon_and_replaces_a_stuck_one(host):
    host.write("/etc/systemd/system/enigmagent.service.d/quick.conf", "[Service]\nWatchdogSec=5\n")
    host.sh("systemctl daemon-reload; systemctl restart enigmagent")
    pid = host.unit("MainPID")
    host.sh("sleep 6")
    assert host.unit("MainPID") == pid
    host.sh(f"kill -STOP {pid}")
    assert host.call() == "ok"
    assert host.unit("MainPID") != pid
    assert "Watchdog timeout" in host.log()


def test_landlock_hides_a_folder_that_the_manifest_did_not_name_at_the_start(host, certificates):
    assert "confined to its own folders by Landlock" in host.log()
    service = '[services.other]\nurl = "https://api.test"\nca_file = "{}/ca.pem"\n'
    for folder in ("/etc/enigmagent", "/opt/pki"):
        host.write(f"{folder}/ca.pem", certificates.ca.read_text())

    host.write("/etc/enigmagent/conf.d/other.toml", service.format("/etc/enigmagent"))
    host.sh("enigmagent reload")
    host.write("/etc/enigmagent/conf.d/other.toml", service.format("/opt/pki"))
    assert "Permission denied" in host.fails("enigmagent reload")
    host.sh("systemctl restart enigmagent; enigmagent reload")
    assert host.call() == "ok"


def test_check_reports_a_port_that_the_socket_unit_lacks(host):
    host.sh(f"sed -i s/3737/4747/ {MANIFEST}")
    said = host.fails("enigmagent check")
    assert "the manifest has 127.0.0.1:4747, and enigmagent.socket has 127.0.0.1:3737" in said

    lines = said.split("add the lines ")[1].split(", and ")[0].split(", ")
    host.write("/etc/systemd/system/enigmagent.socket.d/override.conf", "\n".join(lines))
    host.sh("systemctl daemon-reload; systemctl restart enigmagent.socket")
    assert host.sh("enigmagent check") == "ok: 1 operation"
    assert (host.call(SOCKET), host.call("127.0.0.1:4747")) == ("ok", "ok")


def test_with_stay_locked_it_waits_for_the_passphrase_until_it_gets_a_machine_key(installed):
    host = installed
    host.sh(f"{WITH_PASSPHRASE} init --stay-locked; test ! -e {MACHINE_KEY}")
    host.configure()
    host.sh("systemctl start enigmagent")
    assert host.call() == "vault_locked"
    assert host.unit("StatusText").startswith("locked")
    assert "passphrase is needed" in host.fails("enigmagent unlock")
    host.sh(f"{WITH_PASSPHRASE} unlock")
    assert host.call() == "ok"

    host.sh(f"{WITH_PASSPHRASE} vault machine-key add; systemctl restart enigmagent")
    assert host.call() == "ok"
    host.sh(f"enigmagent vault machine-key remove; test ! -e {MACHINE_KEY}")
    host.sh("systemctl restart enigmagent")
    assert host.call() == "vault_locked"


def test_init_with_a_key_file_says_how_the_service_gets_it(installed):
    host = installed
    said = host.sh(f"cd /root; {WITH_PASSPHRASE} init --key-file my.key")
    lines = [line.strip() for line in said.split("and add:")[1].strip().splitlines()[:3]]
    host.write("/etc/systemd/system/enigmagent.service.d/override.conf", "\n".join(lines))
    host.configure()
    host.sh("systemctl daemon-reload; systemctl start enigmagent")
    assert host.call() == "ok"


def test_the_passphrase_recovers_from_a_machine_key_that_no_longer_decrypts(host):
    host.sh("systemctl stop enigmagent; rm /var/lib/systemd/credential.secret")
    host.fails("systemctl start enigmagent")
    host.sh(f"{WITH_PASSPHRASE} vault machine-key add; systemctl restart enigmagent")
    assert host.call() == "ok"


def test_what_root_writes_while_it_is_stopped_belongs_to_the_service(host):
    host.sh("systemctl stop enigmagent.socket enigmagent.service")
    token = host.sh("umask 0; enigmagent agent add late --allow whoami 2>/dev/null")
    wrong = "! -user enigmagent -o -perm /077"
    assert host.sh(f"find /var/lib/enigmagent /var/log/enigmagent {wrong}") == ""
    host.sh("systemctl start enigmagent")
    assert host.call(token=token) == "ok"
    host.sh("enigmagent agent rm late; enigmagent audit verify")


def test_root_follows_no_link_that_the_service_user_planted(host):
    assert "not permitted" in host.fails("rm /run/enigmagent/agent.sock", "enigmagent")
    host.sh("systemctl stop enigmagent.socket enigmagent.service")
    host.write("/root/bait/file", "root's own\n")
    bait = "find /root/bait -printf '%p %u %m %s %T@\\n'"
    before = host.sh(bait)
    change = "echo value | enigmagent secret set OTHER --domain api.test"
    host.sh(change)

    found = host.sh("find /var/lib/enigmagent /var/log/enigmagent -mindepth 1").split()
    assert VAULT in found
    for path in [*found, "/var/lib/enigmagent/vault/.vault.json.new", "/run/enigmagent/admin.sock"]:
        target = "/root/bait" if host.attempt(f"test -d {path}")[0] == 0 else "/root/bait/file"
        host.sh(f"[ ! -e {path} ] || mv {path} {path}~; ln -s {target} {path}", "enigmagent")
        # Root may refuse or may replace the link.
        host.attempt(change)
        host.attempt("systemd-tmpfiles --create enigmagent.conf")
        assert host.sh(bait) == before, path
        host.sh(f"[ ! -L {path} ] || {{ rm {path}; [ ! -e {path}~ ] || mv {path}~ {path}; }}")
        host.sh(f"rm -f {path}~")


def test_doctor_finds_loose_files_and_its_fixes_work(host):
    host.sh(f"chmod 644 {VAULT} {MACHINE_KEY}; chown alice {MANIFEST}")
    findings = json.loads(host.fails("enigmagent doctor --json"))
    # The machine has no sudo.
    fixes = [
        each["fix"].replace("sudo -u enigmagent", "runuser -u enigmagent --") for each in findings
    ]
    fixes = [fix for fix in fixes if fix.startswith(("chmod ", "chown ", "runuser "))]
    assert len(fixes) >= 3
    host.sh("; ".join(fixes))
    assert "ok: no errors" in host.sh("enigmagent doctor")


def test_metrics_need_their_own_grant(host):
    token = host.add_agent("prometheus --metrics")
    host.call()
    scrape = f"curl -sS {PORT}/metrics -H 'Authorization: Bearer {{}}'".format
    assert 'enigmagent_calls_total{operation="whoami",status="2xx"} 1' in host.sh(scrape(token))
    assert "error" in json.loads(host.sh(scrape(host.token)))


def test_an_upgrade_fails_no_call_and_a_purge_leaves_the_vault_whole(host, package, tmp_path):
    newer = build_package(tmp_path / "newer.deb", "--deb-version", "999")
    pid, socket = host.unit("MainPID"), host.unit("InvocationID", "enigmagent.socket")
    with host.no_call_fails():
        host.install(newer)
        assert host.call() == "ok"
    assert host.unit("MainPID") != pid
    assert host.unit("InvocationID", "enigmagent.socket") == socket

    host.sh("dpkg --remove enigmagent")
    assert "Couldn't connect" in host.fails(f"curl -sS {PORT}")
    host.install(package)
    assert host.call() == "ok"

    host.sh("systemctl stop enigmagent.socket enigmagent.service")
    folders = f"/var/lib/enigmagent /var/log/enigmagent /etc/enigmagent {MACHINE_KEY}"
    fingerprint = f"find {folders} -type f -printf '%u %m ' -exec sha256sum {{}} ';'"
    before = host.sh(fingerprint)
    host.sh("dpkg --purge enigmagent; test ! -e /usr/bin/enigmagent")
    assert host.sh(fingerprint) == before
    assert host.sh("find /etc/systemd -name 'enigmagent*'") == ""
    host.install(package)
    host.sh("systemctl start enigmagent; enigmagent audit verify")
    assert host.call() == "ok"


def test_a_binary_from_no_package_sets_the_service_up_and_takes_it_down(bare, program):
    host, own = bare, "/home/bob/.cargo/bin/enigmagent"
    host.write(own, program.read_bytes(), "755")
    assert "only root" in host.fails(f"{own} service install", "bob")
    host.sh(f"umask 077; {own} --passphrase-file /root/passphrase init")
    host.configure()
    host.reboot()
    host.start_api()
    assert (host.call(SOCKET), host.call(PORT)) == ("ok", "ok")
    assert host.sh(f"readlink /proc/{host.unit('MainPID')}/exe") == "/usr/local/bin/enigmagent"
    assert "ok: no errors" in host.sh("enigmagent doctor")

    pid = host.unit("MainPID")
    with host.no_call_fails():
        host.sh(f"{own} service install")
        assert host.call() == "ok"
    assert host.unit("MainPID") != pid

    host.sh(f"enigmagent service uninstall; test -s {VAULT}")
    assert host.sh("find /etc/systemd /etc/*.d /usr/local -name 'enigmagent*'") == ""
    assert "Couldn't connect" in host.fails(f"curl -sS {PORT}")
    host.sh(f"{own} service install; systemctl start enigmagent")
    assert (host.call(), host.unit("UnitFileState")) == ("ok", "enabled")


def test_the_package_can_take_over_from_such_a_binary(bare, program, package):
    host = bare
    host.write("/root/enigmagent", program.read_bytes(), "755")
    host.sh("/root/enigmagent --passphrase-file /root/passphrase init")
    host.configure()
    assert "service uninstall" in host.install(package)
    said = host.sh("/usr/local/bin/enigmagent service uninstall")
    host.sh(said.split("sudo ")[1])
    assert host.call() == "ok"
    assert host.sh(f"readlink /proc/{host.unit('MainPID')}/exe") == "/usr/bin/enigmagent"
    for action in ("install", "uninstall"):
        assert "package" in host.fails(f"enigmagent service {action}")


def test_child_tokens_and_results_are_kept_under_the_units_confinement(bare, program):
    host = bare
    host.write("/root/enigmagent", program.read_bytes(), "755")
    host.sh("/root/enigmagent --passphrase-file /root/passphrase init")
    host.configure()
    host.sh("systemctl start enigmagent")
    curl = f"curl -sS -H 'Authorization: Bearer {host.token}'"
    child = json.loads(host.sh(f"""{curl} -d '{{"allow":["*"]}}' {PORT}/tokens"""))["token"]
    keyed = f"{curl} -i -H 'Idempotency-Key: a' -d{{}} {PORT}/operations/whoami"
    assert "idempotent-replayed" not in host.sh(keyed)

    # The first leaves a write-ahead log to recover, and the second none.
    for end in ("kill --signal KILL", "stop"):
        host.sh(f"systemctl {end} enigmagent; systemctl restart enigmagent")
        assert host.call(token=child) == "ok"
        assert "idempotent-replayed: true" in host.sh(keyed)
    assert host.sh("stat -c '%U %a' /var/lib/enigmagent/state.db") == "enigmagent 600"
    assert "confined to its own folders by Landlock" in host.log() and "state.db" not in host.log()
    assert "ok: no errors" in host.sh("enigmagent doctor")


def test_service_install_adopts_a_vault_that_root_made_without_systemd(bare, program):
    host = bare
    host.write("/root/enigmagent", program.read_bytes(), "755")
    # That folder is how a program tells that systemd runs.
    host.sh("mv /run/systemd/system /run/aside")
    host.sh("/root/enigmagent --passphrase-file /root/passphrase init")
    host.sh("mv /run/aside /run/systemd/system")
    assert host.sh(f"stat -c %U {VAULT}") == "root"

    host.sh(f"/root/enigmagent service install; {WITH_PASSPHRASE} vault machine-key add")
    host.configure()
    host.sh("systemctl start enigmagent")
    assert host.call() == "ok"
    assert "ok: no errors" in host.sh("enigmagent doctor")


def test_passwd_restore_and_raw_values_work_for_the_service(installed):
    host = installed
    host.sh(f"{WITH_PASSPHRASE} init")
    host.configure()
    host.write("/etc/enigmagent/conf.d/raw.toml", '[resolve]\nenabled = true\nsocket_mode = "0666"')
    host.sh("systemctl start enigmagent")
    host.write("/root/new", "another passphrase", "600")
    host.sh("enigmagent vault passwd --new-passphrase-file /root/new")
    backend = host.sh("enigmagent agent add backend --resolve API_KEY --user bob 2>/dev/null")
    host.sh("enigmagent vault backup /root/copy.json; enigmagent secret rm API_KEY")

    restore = "enigmagent vault restore /root/copy.json --passphrase-file /root/new"
    assert "systemctl stop" in host.fails(restore)
    host.sh(f"systemctl stop enigmagent.socket enigmagent; {restore}; systemctl start enigmagent")
    assert host.call() == "ok"
    question = json.dumps({"placeholder": "API_KEY", "origin": "https://api.test"})
    ask = f"curl -sS -H 'Authorization: Bearer {backend}' -d '{question}'"
    ask += " --unix-socket /run/enigmagent/resolve.sock localhost/resolve"
    assert json.loads(host.sh(ask, "bob")) == {"value": KEY}
    assert json.loads(host.sh(ask, "alice"))["error"] == "unauthorized"
    host.sh("enigmagent audit verify")


def test_roots_check_and_doctor_judge_files_as_the_daemon_would(installed):
    host = installed
    host.sh(f"{WITH_PASSPHRASE} init")
    host.configure()
    host.sh("chmod 600 /etc/enigmagent/conf.d/api.toml")
    assert "only root can read" in host.fails("enigmagent check")
    host.sh("chown enigmagent /etc/enigmagent/conf.d/api.toml; enigmagent check")

    host.sh("head -c 32 /dev/urandom | base64 >/tmp/planted.key", "bob")
    adopt = "enigmagent vault machine-key add --key-file /tmp/planted.key"
    assert "someone else may know" in host.fails(adopt)

    host.sh("cd /var/lib/enigmagent; mv vault aside; ln -s /etc vault", "enigmagent")
    report = host.fails("enigmagent doctor")
    assert "is a link" in report and "shadow" not in report


# It first flushes the sessions and objects that the last run left, as the kernel's device would.
WITH_TPM = """#!/usr/bin/python3
import os, socket, sys
for handle in (f"{kind}00000{slot}" for kind in ("02", "03", "80") for slot in range(4)):
    with socket.socket(socket.AF_UNIX) as device:
        device.connect("/run/tpm")
        device.sendall(bytes.fromhex("8001 0000000e 00000165" + handle))
        device.recv(100)
os.environ["SYSTEMD_TPM2_DEVICE"] = "swtpm:path=/run/tpm"
os.execv("/usr/bin/systemd-creds.real", sys.argv)
"""
# TPM2_PCR_Extend for PCR 7, with an empty password and one SHA-256 digest.
EXTEND = bytes.fromhex("8002 00000041 00000182 00000007 00000009 400000090000000000 00000001 000b")


@contextmanager
def tpm(host, state):
    """A software TPM. Only systemd-creds is told of it, since the machine has no devices."""
    state.mkdir()
    path = Path(f"/proc/{host.init}/root/run/tpm")
    command = ["swtpm", "socket", "--tpm2", "--tpmstate", f"dir={state}"]
    command += ["--server", f"type=unixio,path={path}", "--ctrl", f"type=unixio,path={path}.ctrl"]
    with server([*command, "--flags", "not-need-init,startup-clear"], path, state / "log"):
        yield path


def test_a_key_that_a_tpm_seals_needs_that_tpm_and_outlasts_a_secure_boot_update(
    installed, tmp_path
):
    host = installed
    for library in Path("/usr/lib").glob("*/libtss2-*.so.?"):
        host.write(str(library), library.read_bytes())
    host.sh("mv /usr/bin/systemd-creds /usr/bin/systemd-creds.real")
    host.write("/usr/bin/systemd-creds", WITH_TPM, "755")
    with tpm(host, tmp_path / "first") as path:
        assert "sealed by this machine's TPM" in host.sh(f"{WITH_PASSPHRASE} init")
        host.sh("echo a | systemd-creds encrypt --with-key=host+tpm2 --tpm2-pcrs=7 - /root/bound")
        assert host.sh("systemd-creds decrypt /root/bound - 2>/dev/null") == "a"
        with socket.socket(socket.AF_UNIX) as device:
            device.connect(str(path))
            device.sendall(EXTEND + bytes(range(32)))
            assert device.recv(100)[6:10] == bytes(4)
        host.fails("systemd-creds decrypt /root/bound -")
        host.sh(f"echo {KEY} | enigmagent secret set API_KEY --domain api.test")
    with tpm(host, tmp_path / "second"):
        assert "API_KEY" not in host.fails("enigmagent secret list")


def test_the_console_decides_and_suspends_for_the_service_and_the_log_names_who_did(host):
    rule = '[[rules]]\noperations = ["whoami"]\nverdict = "ask"\n'
    host.write("/etc/enigmagent/conf.d/rules.toml", rule)
    host.sh("enigmagent reload")
    held = host.sh(
        f"ENIGMAGENT_API_TOKEN={host.token} enigmagent call whoami --no-wait || :", "alice"
    )
    command = host.command("SUDO_USER=bob exec enigmagent console")
    with (
        console(command, ENVIRONMENT) as (_, link),
        private_network(of=host.init),
        browser("chromium") as page,
    ):
        page.driver.get(link)
        assert page.find("article").get_attribute("id") in held
        page.click("[value=approve]")
        page.wait_for("[role=status]", "The API answered 200")
        page.visit("activity")
        page.wait_for("tbody", "approved by bob (uid 0) in the console")
        page.visit("access")
        page.click("[popovertarget=suspend-bot]")
        page.click("[popover] .primary")
        page.wait_for("#agent-bot", "suspended")
    assert host.call() == "agent_suspended"
    assert host.sh(f"stat -c %U {VAULT}") == "enigmagent"
