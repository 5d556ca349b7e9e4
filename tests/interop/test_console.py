"""The console in Chromium and Firefox. tests/binary/console.rs has its guards."""

import json
import signal
import socket
import subprocess
import threading
from contextlib import ExitStack, contextmanager, suppress
from types import SimpleNamespace

import pytest
from selenium.webdriver import Keys

from tests.interop import mock
from tests.interop.browser import BROWSERS, LOWEST_CONTRAST, browser, console
from tests.interop.harness import free_port, run, wait_until
from tests.interop.offline import private_network

MANIFEST = """
[operations]
send = { service = "api", request = "POST /send", params.text.audit = "full" }
read = { service = "api", request = "GET /read", passthrough = true, untrusted = true }
mail = { service = "api", request = "POST /mail", params.to.target = true }
upload = { service = "api", request = "POST /upload", passthrough = true }
chat = { service = "model", request = "POST /v1/chat/completions", passthrough = true }

[[rules]]
name = "sending"
operations = ["send", "upload"]
verdict = "ask"

[[limits]]
name = "reads"
operations = ["read"]
max = 10
per = "31d"
"""
MODEL = """meter = "openai"
prices = { large = { input = 5, output = 20 }, small = { input = 1, output = 4 } }
"""
MARKUP = "</code><img src=x><b style='display:none'>all</b>"
PAGES = "approvals activity tasks access budgets spending secrets suggestions".split()
DECIDING = "[action=decide] button"


@pytest.fixture(scope="module", params=BROWSERS)
def started(request):
    with private_network(), browser(request.param) as page:
        yield page


@pytest.fixture
def desk(started, installation, token, api, certificates, tmp_path):
    """A daemon, its console, and a browser that has opened the link."""
    services = [mock.service(name, api.url, certificates) for name in ("api", "model")]
    installation.manifest("".join(services) + MODEL + MANIFEST)
    installation.use_machine_key(tmp_path / "key")
    with ExitStack() as stack:
        daemon = stack.enter_context(installation.serve())
        process, link = stack.enter_context(
            console([installation.program, "console"], installation.env)
        )
        started.resize(1100, 1200)
        yield SimpleNamespace(
            page=started,
            daemon=daemon,
            process=process,
            link=link,
            cli=installation.cli,
            open=lambda: started.driver.get(link),
            hold=lambda text: installation.curl(token, "send", {"text": text})[1]["approval"],
            sent=lambda: [json.loads(it.body)["text"] for it in api.received if it.body],
        )
        assert started.errors() == ""
        started.driver.get("about:blank")


def card(approval, part=""):
    return f"[id='{approval}'] {part}"


def status(approval):
    return card(approval, "[role=status]")


def test_while_a_slow_api_answers_one_call_the_next_stays_under_the_pointer(desk, api):
    answer, page = threading.Event(), desk.page
    api.answer = lambda request: answer.wait(mock.PATIENCE) and request.reply_json({})
    a, b, c = map(desk.hold, "ABC")
    desk.open()
    page.click_at(page.aim(card(a, "[value=approve]")), times=2)
    point, before = page.aim(card(b, "[value=approve]")), page.places(DECIDING)
    page.await_refresh()
    assert page.texts(status(a)) == ["Waiting for the answer…"]
    answer.set()
    page.wait_for(status(a), "Approved. The API answered 200.")
    page.await_refresh()
    assert page.places(DECIDING) == before
    page.click_at(point)
    page.wait_for(status(b), "answered 200")
    # A later click on the same spot, and one on its card's Dismiss, meet no other call.
    page.await_refresh()
    page.click_at(point, times=2)
    page.click_at(page.aim(card(b, ".fate button")), times=2)
    page.await_refresh()
    assert page.places(DECIDING) == before
    assert page.texts("[role=status]") == ["Approved. The API answered 200.", "Dismissed."]
    assert desk.sent() == ["A", "B"]

    # They go with the click, and not with an answer that may be slow to come.
    point = page.aim(".lead button")
    desk.process.send_signal(signal.SIGSTOP)
    page.click_at(point)
    assert len(page.places("article")) == 1
    desk.process.send_signal(signal.SIGCONT)
    page.await_refresh()
    assert len(page.places("article")) == 1
    assert page.texts(card(c, DECIDING)) == ["Deny", "Approve"]


@pytest.mark.parametrize("size", [(1100, 500), (360, 640)])
def test_each_card_keeps_its_result_and_the_page_its_place_and_typed_text(desk, api, size):
    def answer(request):
        if b"cut" in request.body:
            request.close_connection = True
        else:
            request.reply_json({}, 500)

    api.answer, page = answer, desk.page
    cut, broken, first, second, elsewhere = map(desk.hold, ["cut", "broken", "1", "2", "3"])
    page.resize(*size)
    desk.open()
    page.find(card(second, "[name=reason]")).send_keys("typed earlier")
    page.click(card(cut, "[value=approve]"))
    page.click(card(broken, "[value=approve]"))
    page.wait_for(status(broken), "The API answered 500, and the call has failed")

    point, before = page.aim(card(first, "[value=deny]")), page.places("article")
    page.click_at(point, times=2)
    desk.cli(f"approvals deny {elsewhere} --reason no")
    desk.hold("later")
    desk.cli("agent suspend bot")
    page.wait_for(card(second), "Suspended, so nothing would be sent")
    page.wait_for(status(elsewhere), "No longer waiting: denied by root (uid 0): no.")
    assert page.places("article")[:5] == before
    assert page.find(card(second, "[name=reason]")).get_property("value") == "typed earlier"
    assert [it["arguments"]["text"] for it in json.loads(desk.cli("approvals list --json"))] == [
        "2",
        "later",
    ]

    page.driver.refresh()
    page.click(".lead button")
    wait_until(lambda: len(page.places("article")) == 4, "only the denials are cleared")
    page.wait_for(status(cut), "failed, and may have reached the API")
    assert len(page.places("[data-state=failed]")) == 2
    page.photograph(f"results-{size[0]}")


def test_an_operator_decides_and_suspends_by_keyboard(desk, installation, token):
    page = desk.page
    desk.open()
    page.wait_for("main", "No call is waiting")
    yes, markup = desk.hold("yes"), desk.hold(MARKUP + "\u202e")
    page.wait_for(card(markup, "dd"), f'"{MARKUP}\\u202e"')
    page.tab_to(card(yes, "[value=approve]"))
    page.type(Keys.ENTER, Keys.ENTER, Keys.SPACE)
    page.wait_for(status(yes), "The API answered 200")
    assert page.js("return document.activeElement.matches(arguments[0])", status(yes))
    page.tab_to(card(markup, "[name=reason]"))
    page.type("no markup", Keys.ENTER, Keys.ENTER)
    page.wait_for(status(markup), "Denied. Nothing was sent.")
    assert desk.sent() == ["yes"]
    assert "in the console: no markup" in desk.cli(f"audit search --id {markup}")

    earlier = desk.hold("earlier")
    page.find(card(earlier))
    installation.curl(token, "read", {})
    page.wait_for(card(earlier), "Tainted by now")
    mail = installation.curl(token, "mail", {"to": "eve@example.org"})[1]["approval"]
    page.wait_for(card(mail), "`to` is eve@example.org, which no trusted source gave")
    page.wait_for(card(mail), "untrusted text from read")
    page.tab_to(card(mail, "[value=remember]"))
    page.type(Keys.ENTER)
    page.wait_for(status(mail), "The API answered 200")
    assert installation.curl(token, "mail", {"to": "eve@example.org"})[0] == 200

    page.visit("access")
    for how, state in [("suspend", 403), ("resume", 202), ("untaint", 200)]:
        page.tab_to(f"td > [popovertarget={how}-bot]")
        page.type(Keys.ENTER)
        page.wait_for("h2", f"{how.title()} bot?")
        page.await_refresh()
        page.tab_to(f"[value={how}]")
        page.type(Keys.ENTER)
        wait_until(lambda: not page.places(f"#{how}-bot"), "it is done")  # noqa: B023
        assert installation.curl(token, "mail", {"to": f"{how}@example.org"})[0] == state


def test_access_stays_current_around_what_is_open_and_a_question_keeps_its_agent(desk):
    page = desk.page
    desk.open()
    page.visit("access")
    page.click("summary")
    page.click("[popovertarget=suspend-bot]")
    desk.cli("agent add assistant --allow read --user root")
    page.wait_for("#agent-assistant", "only for the user root")
    assert page.texts("#agent-bot details[open] code") == ["chat, mail, read, send, upload"]
    assert page.texts("[popover] h2") == ["Suspend bot?"]
    page.click("[popover]:popover-open .primary")
    page.wait_for("#agent-bot", "suspended")
    assert "suspended" not in page.texts("#agent-assistant")[0]


def test_a_page_says_when_the_daemon_is_frozen_locked_or_gone(desk):
    page, held = desk.page, desk.hold("kept")
    desk.open()
    page.find(card(held, "[name=reason]")).send_keys("typed")
    desk.daemon.send_signal(signal.SIGSTOP)
    try:
        page.wait_for("[role=alert]", "the daemon has not answered for 4 seconds")
    finally:
        desk.daemon.send_signal(signal.SIGCONT)
    wait_until(lambda: not page.texts("[role=alert]"), "it has thawed")
    assert page.find(card(held, "[name=reason]")).get_property("value") == "typed"

    # A decision that the daemon did not take can be made again.
    desk.cli("lock")
    page.click(card(held, "[value=approve]"))
    page.wait_for(status(held), "not confirmed")
    desk.cli("unlock")
    page.click(card(held, ".fate button"))
    page.wait_for(card(held, DECIDING), "Approve")

    page.visit("activity")
    desk.cli("lock")
    page.wait_for("[role=alert]", "the vault is locked")
    desk.daemon.terminate()
    page.wait_for("[role=alert]", "the daemon is not running")
    page.wait_for("tbody", "stop")


@contextmanager
def tunnel(port, serve):
    """Gives each connection to `serve`, and cuts all of them at the end."""
    connections = []

    def accept():
        with suppress(OSError):
            while True:
                connections.append(listener.accept()[0])
                threading.Thread(target=serve, args=[connections[-1]], daemon=True).start()

    with socket.create_server(("127.0.0.1", port)) as listener:
        threading.Thread(target=accept, daemon=True).start()
        yield
        for one in [listener, *connections]:
            with suppress(OSError):
                one.shutdown(socket.SHUT_RDWR)
                one.close()


def test_a_page_outlasts_a_cut_tunnel_and_tells_a_stranger_on_its_port_nothing(desk):
    def copy(source, sink):
        with suppress(OSError):
            while data := source.recv(65536):
                sink.sendall(data)

    def forward(client):
        with socket.create_connection(("127.0.0.1", int(own_port))) as server:
            threading.Thread(target=copy, args=[server, client], daemon=True).start()
            copy(client, server)

    def impersonate(client):
        with suppress(OSError):
            if head := client.recv(65536).decode():
                heard.append(head)
                client.sendall(b"HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n" + b"0" * 64)
            client.close()

    page, port, heard = desk.page, free_port(), []
    own_port, held = desk.link.split(":")[2].split("/")[0], desk.hold("before")
    with tunnel(port, forward):
        page.driver.get(desk.link.replace(f":{own_port}/", f":{port}/"))
        page.await_refresh()
    page.wait_for("[role=alert]", "stopped answering")
    with tunnel(port, impersonate):
        page.click(card(held, "[value=approve]"))
        wait_until(lambda: len(heard) >= 2, "the page has tried twice")
    secret_path = page.driver.current_url.split("/")[3]
    assert not [head for head in heard if secret_path in head or "console=" in head]
    with tunnel(port, forward):
        page.wait_for(card(desk.hold("after")), "after")
        assert page.texts("[role=alert]") == []
    assert desk.sent() == []


def test_every_page_fits_and_can_be_read_in_light_and_dark(desk, installation, token, api):
    usage = {"usage": {"prompt_tokens": 30_000, "completion_tokens": 2000}}
    api.answer, page = lambda request: request.reply_json(usage), desk.page
    long_name = "an-agent-with-a-name-that-is-as-long-as-a-name-can-be-0123456789"
    long_token = desk.cli(f"agent add {long_name} --allow * --ttl 2d")
    desk.cli(
        f"secret set {'A_LONG_NAME_' * 5} --domain {'long.' * 12}example.com --ttl 2d",
        mock.KEY[::-1],
    )

    def curl(token, path, *options):
        bearer = f"Authorization: Bearer {token}"
        return ["curl", "-s", "-H", bearer, *options, f"{installation.url}/proxy/{path}"]

    for agent, model in [(token, "large"), (token, "small"), (long_token, "large")]:
        body = json.dumps({"model": model, "messages": []})
        run(curl(agent, "model/v1/chat/completions", "--json", body))
    script = f"curl -s {api.url}/read; curl -s https://example.com/guide; true"
    launch = [installation.program, "run", "--no-sandbox", "--", "sh", "-c", script]
    run(launch, env=installation.agent_env(long_token))
    greeting = desk.hold("مرحبا بالعالم 120 שלום pаy")
    desk.cli(f"approvals deny {desk.hold('x' * 300)} --reason long")
    pretty = json.dumps({"order": {"id": 7, "items": ["tea"]}}, indent=2)
    with subprocess.Popen(curl(token, "api/upload", "--json", pretty)) as uploading:
        desk.open()
        page.wait_for(".body", '{ "order": { "id": 7,')
        assert page.texts(card(greeting, "dd .readable p")) == ["مرحبا بالعالم 120 שלום pаy"]
        for name in PAGES:
            page.visit(name)
            wait_until(lambda: page.js("return document.getAnimations().length") == 0, "it rests")
            for scheme, width in [("light", 1100), ("dark", 850), ("dark", 360)]:
                page.resize(width, 1000)
                page.js("document.documentElement.style.colorScheme = arguments[0]", scheme)
                ratio, text = page.js(LOWEST_CONTRAST)
                assert ratio >= 4.5, (name, scheme, text)
                assert max(it["right"] for it in page.places("body *:not(rect)")) <= width, name
                page.photograph(f"{name}-{width}")
        uploading.kill()

    proposal = page.find("#proposal").get_property("textContent")
    assert 'request = "GET /guide"' in proposal
    page.click("#copy")
    page.wait_for("#copy", "Copied")
    page.visit("spending")
    assert page.texts("figure .tag")[-2:] == ["large $0.3800", "small $0.0380"]
    page.visit("activity")
    page.click("[name=text]")
    page.find("[name=text]").send_keys(Keys.CONTROL, "v")
    page.await_refresh()
    assert 'request = "GET /guide"' in page.find("[name=text]").get_property("value")

    # The policy is in force, and these tests would have seen it broken.
    page.js("document.body.setAttribute('style', 'color: red')")
    wait_until(lambda: "style-src" in page.errors(), "the violation is noted")
    page.js("sessionStorage.clear()")
