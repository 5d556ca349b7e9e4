"""Making, joining and leaving a cluster, and its backups."""

import itertools
import shutil
import subprocess

import pytest

from tests.interop import postgres
from tests.interop.harness import PASSPHRASE, Installation, run, wait_until


class Past:
    """Some of each kind of state, and the check that a host has it all."""

    def __init__(self, cluster, host):
        self.cluster, self.token = cluster, cluster.token
        self.reader = host.cli("agent add reader --allow *")
        self.child = host.request("POST /tokens", self.token, {"allow": ["ping"]})[1]["token"]
        self.held = host.hold(self.token)
        assert host.status(self.token, "pay", key="k", amount=90) == 200
        assert host.status(self.reader, "ticket") == 200

    def check(self, host, holds=True):
        assert host.status(self.child, "ping") == 200
        assert host.status(self.token, "pay", amount=11) == 429
        assert host.status(self.token, "pay", key="k", amount=90) == 200
        assert len(self.cluster.sent("POST /pay")) == 1
        assert [it["tainted"] for it in host.json("agent list")] == [False, True]
        wait_until(lambda: host.waiting() == [self.held] * holds, "the held call is where it was")


def test_the_state_moves_in_and_out_under_a_running_daemon(cluster):
    a = cluster.first
    a.start()
    a.cli("secret set OWN --memory", "only in memory")
    past = Past(cluster, a)
    cluster.create()
    assert not list(a.home.glob("state.db*"))
    b = cluster.join()
    b.start()
    past.check(a), past.check(b)
    assert "ok: no errors" in b.cli("doctor")

    a.cli("cluster leave")
    past.check(a), past.check(b, holds=False)
    assert a.cli("secret reveal OWN --allow-raw-output") == "only in memory"
    assert len(b.json("cluster status")["hosts"]) == 1
    b.cli("cluster leave")
    past.check(b, holds=False)
    assert cluster.sql("SELECT count(*) FROM pg_tables WHERE schemaname = 'enigmagent'") == "0"
    cluster.create()
    past.check(a)
    a.cli("audit verify"), b.cli("audit verify")


@pytest.mark.parametrize("call", ["renameat", "sendto"])
def test_a_kill_at_each_step_of_create_and_leave_loses_nothing(cluster, call):
    a = cluster.first
    a.start()
    past = Past(cluster, a)
    a.stop()
    create, env = cluster.creation()
    leave = [*create[:2], "leave"]
    # Each try is cut short later than the last, until one gets to its end.
    for command in (create, leave):
        for number in itertools.count(1, 1 if call == "renameat" else 3):
            kill = ["-fo/dev/null", f"-einject={call}:signal=KILL:when={number}"]
            done = subprocess.run([shutil.which("strace"), *kill, *command], env=env)
            a.start()
            past.check(a)
            a.stop()
            if done.returncode == 0:
                break
            assert done.returncode == -9
        assert number > 3
        assert len(a.json("cluster status")["hosts"]) == (command is create)


def test_a_backup_restores_alone_and_a_dump_restores_the_cluster(cluster):
    a, b = cluster.start(2)
    past, backup = Past(cluster, a), cluster.folder / "backup"
    b.cli(f"vault backup {backup}")
    with pytest.raises(RuntimeError, match="this host is in a cluster"):
        b.cli(f"vault restore {backup}")
    alone = cluster.new_host(f"vault restore {backup} --keep-tokens")
    alone.start()
    assert alone.json("cluster status")["hosts"] == []
    assert [alone.status(past.token, "pay", amount=n) for n in (11, 10)] == [429, 200]
    assert alone.status(past.reader, "post") == 202
    cluster.api.received.pop()

    a.stop(), b.stop()
    dump = cluster.postgres.client("pg_dump", cluster.database)
    cluster.sql("DROP SCHEMA enigmagent CASCADE")
    a.start()
    assert a.status(past.token, "ping") == 503
    a.cli(f"vault backup {backup}-without-state")
    cluster.sql(f"BEGIN; {dump}\nCOMMIT;")
    assert a.once_back(past.token, "pay", amount=11) == 429
    past.check(a)


def test_a_member_joins_again_once_its_database_has_moved(cluster):
    (a,) = cluster.start(1)
    past, server = Past(cluster, a), cluster.postgres
    a.env["PGPASSWORD"] = postgres.PASSWORD
    moved = server.new_database()
    with pytest.raises(RuntimeError, match="tables are missing"):
        a.cli(f"cluster join {server.url(moved)}")
    assert a.status(past.token, "ping") == 200
    a.stop()
    server.sql(moved, server.client("pg_dump", cluster.database))
    server.sql("postgres", f"DROP DATABASE {cluster.database} (FORCE)")
    a.start()
    a.cli(f"cluster join {server.url(moved)}")
    past.check(a)


def test_an_older_dump_at_a_new_address_is_recovered_and_no_newer_vault_is_lost(cluster):
    (a, b), server = cluster.start(2), cluster.postgres
    moved = server.new_database()
    server.sql(moved, server.client("pg_dump", cluster.database))
    a.stop()
    revoked = cluster.token
    b.cli("agent rm bot")
    for host in (a, b):
        host.env["PGPASSWORD"] = postgres.PASSWORD
        with pytest.raises(RuntimeError, match="lacks commits"):
            host.cli(f"cluster join {server.url(moved)}")
    a.cli("vault recover")
    for _ in range(3):
        a.cli("agent resume bot")
    with pytest.raises(RuntimeError, match="lacks commits"):
        b.cli("agent list")
    assert b.status(revoked, "ping") == 503
    b.cli("vault recover")
    assert a.json("agent list") == b.json("agent list") == []


def test_what_is_refused_says_why_and_changes_nothing(cluster, program, tmp_path):
    url, password = cluster.postgres.url(cluster.database), {"PGPASSWORD": postgres.PASSWORD}
    weak = Installation(program, tmp_path / "weak", variables={"ENIGMAGENT_PASS": "Summer2027!!"})
    other = Installation(program, tmp_path / "other", variables=password)

    def fails(why, env, *arguments):
        with pytest.raises(RuntimeError, match=why) as failure:
            run([program, "cluster", *arguments], env=env)
        assert "hunter2" not in str(failure.value)

    empty = other.env | {"ENIGMAGENT_HOME": str(tmp_path / "empty")}
    fails("too easy to guess", weak.env | password, "create", url)
    fails("has a password", other.env, "create", url.replace("@", ":hunter2@"))
    fails("authentication failed", other.env | {"PGPASSWORD": "hunter2"}, "create", url)
    fails("needs TLS", other.env, "create", "postgres://db.example.com/d?sslmode=disable")
    fails("holds no cluster", empty, "join", url)
    cluster.create()
    fails("holds a cluster already", other.env, "create", url)
    fails("only a host with no vault", other.env, "join", url)
    fails("passphrase is wrong", empty | {"ENIGMAGENT_PASS": "another one"}, "join", url)
    assert other.cli("cluster status") == other.cli("cluster leave") == ""

    new = tmp_path / "passphrase"
    new.write_text("Summer2027!!")
    with pytest.raises(RuntimeError, match="too easy to guess"):
        cluster.first.cli(f"vault passwd --new-passphrase-file {new}")
    new.write_text(f"{PASSPHRASE}, and longer")
    cluster.first.cli(f"vault passwd --new-passphrase-file {new}")
    fails("passphrase is wrong", empty, "join", url)
    run([program, "cluster", "join", url, "--passphrase-file", new], env=empty)
    files = [path for path in tmp_path.rglob("*") if path.is_file()]
    assert not any(postgres.PASSWORD.encode() in path.read_bytes() for path in files)


def test_tls_is_verified(installation, certificates, database_server):
    installation.env["PGPASSWORD"] = postgres.PASSWORD
    with pytest.raises(RuntimeError, match="does not support TLS"):
        installation.cli(f"cluster create {database_server.url('postgres')}?sslmode=require")
    with postgres.running(certificates) as server:
        url, roots = server.url("postgres"), f"sslrootcert={certificates.ca}"
        misnamed = url.replace("127.0.0.1", "db.example.com") + f"?hostaddr=127.0.0.1&{roots}"
        with pytest.raises(RuntimeError, match="UnknownIssuer"):
            installation.cli(f"cluster create {url}?sslmode=require")
        with pytest.raises(RuntimeError, match="not valid for name"):
            installation.cli(f"cluster create {misnamed}")
        installation.cli(f"cluster create {url}?{roots}")
        installation.manifest("")
        with installation.serve():
            assert "with TLS" in installation.cli("cluster status")
            plain = "SELECT count(*) FILTER (WHERE ssl), count(*) FILTER (WHERE NOT ssl)"
            ours = "pg_stat_ssl JOIN pg_stat_activity USING (pid) WHERE application_name"
            assert server.sql("postgres", f"{plain} FROM {ours} = 'enigmagent'") == "2|0"
