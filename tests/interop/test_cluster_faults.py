"""A cluster whose database, links or hosts fail."""

import itertools
import random
import shutil
import signal
import socket
import subprocess
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from tests.interop.cluster import MANIFEST
from tests.interop.harness import wait_until


def wait_for(status, host, token, operation="ping"):
    wait_until(lambda: host.status(token, operation) == status, f"{operation} gives {status}")


@pytest.mark.parametrize("fault", ["killed", "silent"])
def test_with_the_database_away_nothing_is_sent_and_the_hosts_recover(cluster, fault):
    (a, b), token = cluster.start(2), cluster.token
    assert a.status(token, "pay", amount=99) == 200
    child = a.request("POST /tokens", token, {"allow": ["ping"]})[1]["token"]
    if fault == "killed":
        cluster.postgres.kill()
    else:
        a.link.flowing.clear(), b.link.flowing.clear()
    try:
        for operation in ("pay", "post", "ticket", "refund"):
            assert a.call(token, operation)[1]["error"] == "state_unavailable"
        time.sleep(1)
        assert a.status(token, "ping") == 503
        with pytest.raises(RuntimeError, match="database cannot be used"):
            a.cli("agent add late --allow ping")
        assert "calls are refused: the cluster's database" in a.cli("status")
        b.stop()
        b.start()
        assert [b.status(token, "ping"), b.status(child, "ping")] == [503, 503]
    finally:
        cluster.postgres.start() if fault == "killed" else None
        a.link.flowing.set(), b.link.flowing.set()
    assert len(cluster.api.received) == 1
    assert [b.once_back(token, "pay"), a.once_back(token, "pay")] == [200, 429]


def test_a_host_that_is_cut_off_or_paused_never_serves_a_revoked_token(cluster):
    a, b, c = cluster.start(3)
    b.link.flowing.clear()
    c.process.send_signal(signal.SIGSTOP)
    # A call under a limit takes the lock, which each of the others may hold for a second.
    time.sleep(2)
    assert a.once_back(cluster.token, "pay") == 200
    a.cli("agent rm bot")
    c.process.send_signal(signal.SIGCONT)
    assert c.once_back(cluster.token, "ping") == 401
    assert b.status(cluster.token, "ping") == 503
    b.link.flowing.set()
    wait_for(401, b, cluster.token)
    assert cluster.sent("GET /ping") == []


def test_a_claim_whose_commit_was_not_answered_is_taken_back(cluster):
    (a, b), token = cluster.start(2), cluster.token
    lost = Counter()
    # A host's own beat can be the commit that is lost.
    while min(lost["key"], lost["approval"], lost["pay"]) == 0:
        assert a.once_back(token, "ping") == 200
        key, held = f"k{lost['rounds']}", a.hold(token)
        lost["rounds"] += 1
        a.link.commits_to_lose = 1
        lost["key"] += a.status(token, "post", key=key) == 503
        wait_until(lambda key=key: b.status(token, "post", key=key) == 200, "the key is free")
        a.link.commits_to_lose = 1
        try:
            a.cli(f"approvals approve {held}")
        except RuntimeError:
            lost["approval"] += 1
            wait_until(b.waiting, "it waits again")
            b.cli(f"approvals approve {held}")
        a.link.commits_to_lose = 1
        lost["pay"] += a.status(token, "pay") == 503
    assert len(cluster.sent("POST /post")) == len(cluster.sent("POST /refund")) == lost["rounds"]
    left = 100 - len(cluster.sent("POST /pay"))
    wait_until(lambda: b.status(token, "pay", amount=left) == 200, "the amount is given back")


def test_an_approved_call_is_not_lost_with_the_answer_to_a_commit(cluster):
    a, b = cluster.start(2)
    cluster.set_manifest(b, MANIFEST.replace("POST /refund", "POST /elsewhere"))
    b.cli("reload")
    for sent in range(1, 4):
        assert a.once_back(cluster.token, "ping") == 200
        held = a.hold(cluster.token)
        a.link.commits_to_lose = 2
        b.cli(f"approvals approve {held}")
        assert b.request(f"GET /approvals/{held}?wait=30", cluster.token)[0] == 200
        assert len(cluster.sent("POST /refund")) == sent
        a.link.commits_to_lose = 0


EDITS = {
    "removed": "DELETE FROM enigmagent.rows WHERE name = (SELECT name FROM new LIMIT 1)",
    "brought back": """UPDATE enigmagent.rows SET label = old.label, body = old.body
        FROM old WHERE old.name = rows.name AND rows.name IN (SELECT name FROM new)""",
    "swapped": """UPDATE enigmagent.rows SET body = (SELECT body FROM old ORDER BY length(body) DESC
        LIMIT 1) WHERE name IN (SELECT name FROM new)""",
    "forged": "INSERT INTO enigmagent.rows VALUES ('x', 1, sha512('x'), sha512('y'), true)",
}


@pytest.mark.parametrize("edit", EDITS)
def test_a_writer_of_the_database_can_neither_undo_a_revocation_nor_add_anything(cluster, edit):
    a, b = cluster.start(2)
    revoked = a.cli("agent add revoked --allow *")
    a.stop(), b.stop()
    cluster.sql("CREATE TABLE old AS TABLE enigmagent.rows")
    a.cli("agent rm revoked")
    newer = "SELECT name FROM enigmagent.rows WHERE generation > (SELECT max(generation) FROM old)"
    cluster.sql(f"CREATE TABLE new AS {newer}; {EDITS[edit]}")
    b.start()
    assert [b.status(revoked, "ping"), b.status(cluster.token, "ping")] == [503, 503]
    wait_until(lambda: "state_lost" in b.log(), "it says why")
    assert cluster.api.received == []


def test_a_failover_that_lost_commits_is_noticed_even_once_it_has_caught_up(cluster):
    (a, b), token, postgres = cluster.start(2), cluster.token, cluster.postgres
    b.stop(), a.stop(), postgres.stop()
    standby = shutil.copytree(postgres.data, postgres.folder / "standby")
    postgres.start(), a.start()
    assert [a.status(token, "pay", amount=100), a.status(token, "ticket")] == [200, 200]
    a.link.is_refusing = True
    postgres.kill()
    postgres.adopt(standby)
    postgres.start(), b.start()
    # It never saw what was lost, and goes on.
    assert [b.status(token, "post", key=f"k{n}") for n in range(30)] == [200] * 30
    a.link.is_refusing = False
    wait_until(lambda: "lacks commits that this host has seen" in a.log(), "it notices")
    a.stop(), a.start()
    assert a.status(token, "ping") == 503

    a.cli("vault recover")
    wait_for(403, b, token)
    b.cli("agent resume bot")
    for host in (a, b):
        assert host.status(token, "post") == 202
    a.cli("agent untaint bot")
    assert [a.status(token, "pay"), b.status(token, "pay")] == [429, 429]
    b.cli("vault recover --refill-limits")
    assert [a.status(token, "pay"), b.status(token, "pay")] == [200, 200]


def test_a_revocation_that_a_failover_lost_is_not_undone_by_another_hosts_change(cluster):
    (a, b), postgres = cluster.start(2), cluster.postgres
    revoked = a.cli("agent add revoked --allow ping")
    b.stop(), a.stop(), postgres.stop()
    standby = shutil.copytree(postgres.data, postgres.folder / "standby-of-the-vault")
    postgres.start()
    a.cli("agent rm revoked")
    postgres.kill()
    postgres.adopt(standby)
    postgres.start()
    b.cli("agent add later --allow ping")
    done = subprocess.run([a.program, "vault", "recover"], env=a.env, capture_output=True)
    assert b"undoes what other hosts have changed" in done.stderr
    b.start()
    assert b.once_back(revoked, "ping") == 401
    assert [agent["name"] for agent in b.json("agent list")] == ["bot"]


def test_a_server_that_accepts_and_stays_silent_does_not_hide_the_next(cluster):
    (a,) = cluster.start(1)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = cluster.postgres.url(cluster.database, a.link.port)
        url = url.replace("@", f"@127.0.0.1:{silent.getsockname()[1]},")
        b = cluster.new_host(f"cluster join {url}")
        b.start()
        assert b.once_back(cluster.token, "pay") == 200


def test_an_older_host_refuses_a_newer_schema_and_changes_nothing(cluster):
    (a,) = cluster.start(1)
    cluster.sql("UPDATE enigmagent.head SET version = version + 1")
    wait_for(503, a, cluster.token)
    seal = cluster.sql("SELECT seal FROM enigmagent.head")
    for attempt in (cluster.join, lambda: a.cli("vault recover"), lambda: a.cli("cluster leave")):
        with pytest.raises(RuntimeError, match="newer version of enigmagent"):
            attempt()
    assert cluster.sql("SELECT seal FROM enigmagent.head") == seal


def test_a_host_that_has_missed_deletions_reads_everything_again(cluster):
    a, b = cluster.start(2)
    child = a.request("POST /tokens", cluster.token, {"allow": ["ping"]})[1]
    assert b.status(child["token"], "ping") == 200
    b.link.is_refusing = True
    b.link.cut()
    assert a.request(f"DELETE /tokens/{child['id']}", cluster.token)[0] == 200
    cluster.sql("DELETE FROM enigmagent.rows WHERE body IS NULL")
    b.link.is_refusing = False
    wait_for(401, b, child["token"])
    assert b.status(cluster.token, "ping") == 200


class Load:
    """Agents and an operator who go on through every failure, and note what they were told."""

    def __init__(self, cluster):
        self.cluster, self.numbers, self.is_over = cluster, itertools.count(), False
        self.approved, self.held, self.after_taint, self.answered = set(), {}, set(), set()
        self.launcher = cluster.first.cli("agent add launcher --allow * --launcher")

    def host(self):
        return random.choice(self.cluster.hosts)

    def repeat(self, step):
        while not self.is_over:
            step(f"{step.__name__}-{next(self.numbers)}")
            time.sleep(0.01)

    def pay(self, note):
        self.host().call(self.cluster.token, "pay", amount=random.randint(1, 5), note=note)

    def retry(self, note):
        for _ in range(4):
            if self.host().status(self.cluster.token, "post", key=note, note=note) == 200:
                self.answered.add(note)

    def write_after_reading(self, note):
        status, child = self.host().request("POST /tokens", self.launcher, {"allow": ["*"]})
        if status == 200 and self.host().status(child["token"], "ticket") == 200:
            self.after_taint.add(note)
            self.host().call(child["token"], "post", note=note)

    def approve(self, note):
        status, answer = self.host().call(self.cluster.token, "refund", note=note)
        if status == 202:
            self.held[note] = answer["approval"]
            for host in (self.host(), self.host()):
                with suppress(RuntimeError):
                    host.cli(f"approvals approve {self.held[note]}")
                    self.approved.add(note)


def test_three_hosts_keep_their_promises_while_daemons_the_database_and_links_fail(cluster):
    deny = '[taint]\nverdict = "deny"\n[approvals]\nmax_pending = 1000\n'
    hosts = cluster.start(3, MANIFEST.replace("max = 100", "max = 1500") + deny)
    load, seeded = Load(cluster), random.Random(7)

    def kill_daemon(host):
        host.stop(kills=True), host.start()

    def kill_database(_):
        cluster.postgres.kill(), cluster.postgres.start()

    def pause(host):
        host.link.flowing.clear(), time.sleep(1.5), host.link.flowing.set()

    def lose_answers(host):
        host.link.commits_to_lose = 3

    faults = [kill_daemon, kill_database, pause, lose_answers, lambda host: host.link.cut()] * 4
    with ThreadPoolExecutor(8) as pool:
        steps = [load.pay, load.pay, load.retry, load.retry, load.write_after_reading, load.approve]
        workers = [pool.submit(load.repeat, step) for step in steps]
        try:
            for fault in faults:
                time.sleep(1)
                fault(seeded.choice(hosts))
        finally:
            load.is_over = True
    assert [worker.result() for worker in workers] == [None] * len(steps)
    for host in hosts:
        host.link.commits_to_lose = 0
        wait_for(200, host, cluster.token, "post")
    for held in hosts[0].waiting():
        hosts[1].cli(f"approvals approve {held}")
    for _ in range(1500):
        if load.host().status(cluster.token, "pay", amount=5) == 429:
            break
    results = {
        note: hosts[2].request(f"GET /approvals/{held}?wait=30", cluster.token)
        for note, held in load.held.items()
    }

    # A daemon that is killed forfeits what it had reserved.
    assert 1400 <= sum(body["amount"] for body in cluster.sent("POST /pay")) <= 1500
    bodies = [body for name in ("pay", "post", "refund") for body in cluster.sent(f"POST /{name}")]
    times_sent = Counter(body["note"] for body in bodies if body["note"])
    assert max(times_sent.values()) == 1
    assert load.answered | load.approved <= set(times_sent)
    assert not load.after_taint & set(times_sent)
    assert min(map(len, (load.answered, load.approved, load.after_taint))) >= 10
    for note, (status, answer) in results.items():
        # No call has vanished: it was sent, or its agent is told that it failed.
        assert (status == 200 and note in times_sent) or status in (502, 503), answer
