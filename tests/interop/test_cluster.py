"""What the hosts of a cluster share, while nothing fails."""

import json
import subprocess
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import parse_qs

import pytest

from tests.interop import mock
from tests.interop.cluster import MANIFEST
from tests.interop.harness import wait_until


def at_once(work, hosts, times):
    with ThreadPoolExecutor(12) as pool:
        return list(pool.map(lambda n: work(hosts[n % len(hosts)]), range(times)))


def test_a_change_holds_on_every_host_once_its_command_has_returned(cluster):
    a, b = cluster.start(2)
    token = a.cli("agent add late --allow ping")
    assert [b.status(token, "ping"), b.status(token, "post")] == [200, 403]
    a.cli("agent grant late post")
    assert b.status(token, "post") == 200
    b.cli("secret set KEY", "the-second-key")
    assert a.status(token, "ping") == 200
    assert cluster.api.received[-1].headers["Authorization"] == "Bearer the-second-key"
    a.stop()
    a.cli("agent rm late")
    assert b.status(token, "ping") == 401
    assert "ok" in b.cli("audit verify").lower() and "cluster_update" in b.cli("audit tail --json")


def test_changes_on_two_hosts_at_once_are_all_kept(cluster):
    a, b = cluster.start(2)
    a.cli("secret set OWN --memory", "only on this host")
    names = iter(range(20))
    at_once(lambda host: host.cli(f"agent add a{next(names)} --allow ping"), [a, b], 20)
    assert len(a.json("agent list")) == len(b.json("agent list")) == 21
    assert [len(host.json("secret list")) for host in (a, b)] == [2, 1]


def test_a_value_in_one_hosts_memory_follows_what_another_does_to_its_secret(cluster):
    a, b = cluster.start(2)
    a.cli("secret set KEY --memory", "only-on-this-host")
    b.cli("secret rename KEY OTHER"), b.cli("secret rename OTHER KEY")
    assert [a.status(cluster.token, "ping"), b.status(cluster.token, "ping")] == [200, 503]
    assert cluster.api.received[-1].headers["Authorization"] == "Bearer only-on-this-host"
    b.cli("secret bind KEY --domain example.com")
    assert a.call(cluster.token, "ping")[1]["error"] == "domain_mismatch"


def test_a_child_token_works_everywhere_and_ends_everywhere(cluster):
    a, b = cluster.start(2)
    child = a.request("POST /tokens", cluster.token, {"allow": ["ping"]})[1]
    below = b.request("POST /tokens", child["token"], {"allow": ["ping"]})[1]
    assert a.status(below["token"], "ping") == 200
    assert b.request(f"DELETE /tokens/{child['id']}", cluster.token)[0] == 200
    time.sleep(1)
    assert [a.once_back(it["token"], "ping") for it in (child, below)] == [401, 401]


def test_a_run_keeps_its_token_although_no_other_host_feels_its_tether(cluster):
    a = cluster.first
    a.start()
    script = f"echo started; read line; {a.program} call ping"
    command = [a.program, "run", "--no-sandbox", "--", "sh", "-c", script]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    before = subprocess.Popen(command, env=a.agent_env(cluster.token), **pipes)
    assert before.stdout.readline()
    cluster.create()
    cluster.join().start()
    after = subprocess.Popen(command, env=a.agent_env(cluster.token), **pipes)
    assert after.stdout.readline()
    time.sleep(14)
    assert [json.loads(run.communicate("\n")[0])["ok"] for run in (before, after)] == [True, True]


def test_a_budget_is_exact_across_hosts_whose_clocks_differ(cluster):
    a, b, c = cluster.start(3)
    library = str(next(Path("/usr/lib").glob("*/faketime/libfaketimeMT.so.1")))
    for host, shift in ((b, "+3d"), (c, "-3d")):
        host.stop()
        host.start(LD_PRELOAD=library, FAKETIME=shift, FAKETIME_DONT_FAKE_MONOTONIC="1")
    statuses = at_once(lambda host: host.status(cluster.token, "pay", amount=3), [a, b, c], 90)
    assert Counter(statuses) == {200: 33, 429: 57}
    assert [host.status(cluster.token, "pay") for host in (b, c, a)] == [200, 429, 429]
    assert sum(body["amount"] for body in cluster.sent("POST /pay")) == 100
    brief = c.cli("agent add brief --allow ping --ttl 1h")
    assert [host.status(brief, "ping") for host in (a, b, c)] == [200] * 3


@pytest.mark.parametrize(
    "edit", [("max = 100", "max = 150"), ('per = "1d"', 'per = "1h"'), ('["pay"]', '["post"]')]
)
def test_a_host_whose_limit_differs_refuses_until_all_have_it_and_nothing_is_refilled(
    cluster, edit
):
    a, b = cluster.start(2)
    assert a.status(cluster.token, "pay", amount=90) == 200
    cluster.set_manifest(b, MANIFEST.replace(*edit))
    b.cli("reload")
    status, answer = b.call(cluster.token, "pay")
    assert (status, "differ" in answer["message"]) == (503, True)
    assert [b.status(cluster.token, "ping"), a.status(cluster.token, "pay")] == [200, 200]
    shown = b.json("cluster status")
    assert shown["manifests_differ"] and "pay" in shown["refused_operations"]
    assert "The manifests differ." in a.cli("cluster status")

    cluster.set_manifest(a, MANIFEST.replace(*edit))
    a.cli("reload")
    for host in (a, b):
        wait_until(lambda it=host: not it.json("cluster status")["refused_operations"], "all agree")
    shown = a.json("cluster status")
    assert not shown["manifests_differ"]
    assert [(it["version"], it["is_serving"]) for it in shown["hosts"]] == [("0.1.0", True)] * 2
    expected = 200 if "post" in edit[1] else 429
    assert [host.status(cluster.token, "pay", amount=60) for host in (a, b)] == [expected] * 2


def test_a_model_call_waits_for_another_hosts_to_settle(cluster):
    model = """
[services.llm]
url = "URL"
allow_networks = ["127.0.0.1/32"]
meter = "openai"
[operations.chat]
service = "llm"
request = "POST /chat/completions"
passthrough = true
[[limits]]
operations = ["chat"]
sum = "usage.tokens"
max = 1500
per = "1d"
"""
    a, b = cluster.start(2, MANIFEST + model)

    def answer(request):
        time.sleep(0.5)
        request.reply_json({"usage": {"prompt_tokens": 5, "completion_tokens": 5}})

    cluster.api.answer = answer
    chat = {"model": "m", "max_tokens": 1000, "messages": [{"role": "user", "content": "Hi"}]}
    route = "POST /proxy/llm/chat/completions"
    assert at_once(lambda host: host.request(route, cluster.token, chat)[0], [a, b], 4) == [200] * 4
    assert [body["max_tokens"] for body in cluster.sent("POST /chat/completions")] == [1000] * 4


def test_a_taint_holds_for_the_very_next_write_on_another_host(cluster):
    a, b = cluster.start(2)
    for reader, writer in [(a, b), (b, a)] * 5:
        assert writer.status(cluster.token, "post") == 200
        assert reader.status(cluster.token, "ticket") == 200
        assert writer.status(cluster.token, "post") == 202
        writer.cli("agent untaint bot")


def test_known_values_and_message_receipts_are_shared(cluster):
    target = 'params.note = { type = "string", target = true }'
    a, b = cluster.start(
        2, MANIFEST.replace('params.note = { type = "string", default = "" }', target)
    )
    a.request("POST /tokens", cluster.token, {"allow": ["ping"], "task": "Tell ann@example.com"})
    a.call(cluster.token, "ticket")
    notes = ["ann@example.com", "eve@example.com"]
    assert [b.status(cluster.token, "post", note=note) for note in notes] == [200, 202]

    other = a.cli("agent add other --allow *")
    signed = b.request("POST /messages/sign", cluster.token, {"to": "other", "text": "go"})[1]
    message = {"message": signed["message"]}
    answers = at_once(lambda host: host.request("POST /messages/verify", other, message), [a, b], 8)
    assert [answer["tainted"] for status, answer in answers if status == 200] == [True]


def test_calls_with_one_idempotency_key_on_two_hosts_send_once_and_all_get_the_result(cluster):
    hosts = cluster.start(2)
    cluster.api.answer = lambda request: (time.sleep(0.3), request.reply_json({"id": 7}))
    answers = at_once(lambda host: host.call(cluster.token, "post", key="k"), hosts, 10)
    assert [(status, answer["data"]) for status, answer in answers] == [(200, {"id": 7})] * 10
    assert len(cluster.sent("POST /post")) == 1


def test_a_large_result_goes_ahead_of_its_commit_and_any_host_replays_it(cluster):
    a, b = cluster.start(2)
    large = {"id": "x" * 3_000_000}
    cluster.api.answer = lambda request: request.reply_json(large)
    held = a.hold(cluster.token, note="y" * 200_000)
    b.cli(f"approvals approve {held}")
    assert a.call(cluster.token, "post", key="k")[1]["data"] == large
    assert cluster.sql("SELECT max(length(body)) < 65536 FROM enigmagent.rows") == "t"
    # The two results, and no longer the request.
    assert cluster.sql("SELECT count(*) FROM enigmagent.bodies") == "2"
    for _ in range(2):
        assert b.call(cluster.token, "post", key="k")[1]["data"] == large
        assert b.request(f"GET /approvals/{held}", cluster.token)[1]["data"] == large
        b.cli("cluster leave")
    assert len(cluster.api.received) == 2


def test_a_flood_of_deposits_on_one_host_gets_no_call_refused_on_another(cluster):
    a, b = cluster.start(2)
    token, due = a.cli("agent add ci --deposit CI_=example.com"), time.monotonic() + 3

    def deposit():
        while time.monotonic() < due:
            assert a.request("POST /secrets", token, {"name": "CI_A", "value": "a value"})[0] == 200

    with ThreadPoolExecutor() as pool:
        floods = [pool.submit(deposit) for _ in range(3)]
        while time.monotonic() < due:
            assert b.status(cluster.token, "ping") == 200
    assert [flood.exception() for flood in floods] == [None] * 3


def test_a_flood_of_deposits_on_one_host_does_not_keep_another_from_revoking(cluster):
    a, b = cluster.start(2)
    token = a.cli("agent add ci --deposit CI_=example.com")
    statuses = Counter()

    def deposit():
        while not statuses.keys() - {200, 503}:
            statuses[
                a.request("POST /secrets", token, {"name": "CI_A", "value": "a value"})[0]
            ] += 1

    with ThreadPoolExecutor() as pool:
        floods = [pool.submit(deposit) for _ in range(4)]
        wait_until(lambda: statuses[200] > 20, "it floods")
        b.cli("agent rm ci")
    assert [flood.exception() for flood in floods] == [None] * 4
    # The flood's allowance would have ended it with 429.
    assert statuses[401] and not statuses[429]


def test_no_piece_of_an_upload_follows_a_taint_on_another_host(cluster):
    a, b = cluster.start(2, MANIFEST.replace('["refund", "upload"]', '["refund"]'))

    def pieces():
        yield b"a" * 100_000
        time.sleep(0.3)
        assert a.status(cluster.token, "ticket") == 200
        yield b"what it has read"

    with closing(HTTPConnection("127.0.0.1", b.port)) as client, suppress(OSError):
        headers = {"Authorization": f"Bearer {cluster.token}", "Content-Type": "text/plain"}
        client.request("POST", "/proxy/api/upload", pieces(), headers)
        assert client.getresponse().status == 403
    assert [it.line for it in cluster.api.received if b"has read" in it.body] == []


def test_any_host_decides_a_held_call_and_only_one_sends_it(cluster):
    a, b, c = cluster.start(3)
    denied, raced = a.hold(cluster.token, note="no"), a.hold(cluster.token, note="x" * 50_000)
    assert b.waiting() == [denied, raced]
    b.cli(f"approvals deny {denied} --reason Frozen")
    assert "Frozen" in c.request(f"GET /approvals/{denied}", cluster.token)[1]["message"]

    release = threading.Event()
    cluster.api.answer = lambda request: (release.wait(60), request.reply_json({"id": 7}))
    with ThreadPoolExecutor() as pool:
        tries = [pool.submit(host.cli, f"approvals approve {raced}") for host in (a, b, c)]
        wait_until(lambda: cluster.sent("POST /refund"), "it is sent")
        looks = [host.request(f"GET /approvals/{raced}", cluster.token)[0] for host in (a, b, c)]
        release.set()
    assert looks == [202] * 3
    assert [attempt.exception() for attempt in tries].count(None) == 1
    for host in (a, b, c):
        assert host.request(f"GET /approvals/{raced}", cluster.token)[1]["data"] == {"id": 7}
        assert host.waiting() == []
    assert len(cluster.sent("POST /refund")) == 1


@pytest.mark.parametrize("edit", [("POST /refund", "POST /elsewhere"), ('["pay"]', '["refund"]')])
def test_a_host_that_cannot_send_an_approved_call_leaves_it_to_one_that_can(cluster, edit):
    a, b = cluster.start(2)
    cluster.set_manifest(b, MANIFEST.replace(*edit))
    b.cli("reload")
    held = a.hold(cluster.token)
    a.stop(kills=True)
    time.sleep(1.5)
    b.cli(f"approvals approve {held}")
    assert b.request(f"GET /approvals/{held}", cluster.token)[0] == 202
    a.start()
    assert b.request(f"GET /approvals/{held}?wait=30", cluster.token)[0] == 200
    assert [it.line for it in cluster.api.received] == ["POST /refund"]


@pytest.mark.parametrize(("verdict", "status"), [("approve", 200), ("deny", 403)])
def test_a_connection_that_waits_at_one_host_is_decided_at_another(cluster, verdict, status):
    a, b = cluster.start(2)
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(a.request, "POST /proxy/api/upload", cluster.token, {"n": 1})
        wait_until(b.waiting, "it is held")
        b.cli(f"approvals {verdict} {b.waiting()[0]}")
        assert waiting.result()[0] == status
    assert cluster.sent("POST /upload") == [{"n": 1}] * (status == 200)
    assert a.waiting() == b.waiting() == []


def test_a_refresh_token_is_used_once_even_if_the_database_goes_as_it_is_spent(cluster):
    oauth = """
[services.calendar]
url = "URL"
allow_networks = ["127.0.0.1/32"]
auth = { type = "oauth2", token_url = "URL/token", client_id = "c", refresh_token = "{{REFRESH}}" }
[operations.events]
service = "calendar"
request = "GET /events"
"""
    cluster.first.cli("secret set REFRESH --domain 127.0.0.1", "refresh-token-0")
    hosts, used, breaks = cluster.start(3, MANIFEST + oauth), [], threading.Event()

    def answer(request):
        if request.path != "/token":
            return request.reply_json({})
        used.append(parse_qs(request.body.decode())["refresh_token"][0])
        if breaks.is_set():
            breaks.clear()
            hosts[0].link.is_refusing = True
            hosts[0].link.cut()
        tokens = {name: f"{name}-{len(used)}" for name in ("access-token", "refresh-token")}
        request.reply_json({k.replace("-", "_"): v for k, v in tokens.items()} | {"expires_in": 1})

    cluster.api.answer = answer
    for _ in range(3):
        assert at_once(lambda host: host.status(cluster.token, "events"), hosts, 12) == [200] * 12
        time.sleep(1)
    breaks.set()
    assert hosts[0].status(cluster.token, "events") == 503
    threading.Timer(1.5, setattr, (hosts[0].link, "is_refusing", False)).start()
    assert hosts[1].status(cluster.token, "events") == 200
    assert len(used) >= 11 and used == [f"refresh-token-{n}" for n in range(len(used))]


def test_a_reader_of_the_database_learns_no_key_token_name_or_argument(cluster):
    a, _ = cluster.start(2)
    child = a.request("POST /tokens", cluster.token, {"allow": ["ping"]})[1]
    held = a.hold(cluster.token, note="a telling note")
    a.call(cluster.token, "pay", key="a telling key", note="a telling note")
    dump = cluster.postgres.client("pg_dump", cluster.database)
    texts = [mock.KEY, cluster.token, child["token"], "telling", "refund", "daily", "agents"]
    assert dump.count("\\\\x") > 30
    for text in texts:
        assert text not in dump and text.encode().hex() not in dump
    assert child["id"] not in dump and held not in dump
