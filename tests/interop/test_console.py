"""The console in Debian's Chromium. tests/binary/console.rs has its guards."""

import shutil
import subprocess
from contextlib import contextmanager

from playwright.sync_api import expect, sync_playwright

from tests.interop import mock

MANIFEST = """
[operations.send]
service = "api"
request = "POST /send"
params.text = { type = "string" }

[[rules]]
operations = ["send"]
verdict = "ask"
"""
MARKUP = "</code><img src=x><b style='display:none'>all</b>"
ONLY_LOOPBACK = ["--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]

expect.set_options(timeout=mock.PATIENCE * 1000)


@contextmanager
def console(installation):
    """Yields the process, and its link."""
    command = [installation.program, "console"]
    with subprocess.Popen(command, env=installation.env, stdout=subprocess.PIPE) as process:
        try:
            yield process, process.stdout.readline().decode().strip()
        finally:
            process.terminate()


@contextmanager
def browser_page():
    with sync_playwright() as playwright:
        chromium = shutil.which("chromium")
        page = playwright.chromium.launch(executable_path=chromium, args=ONLY_LOOPBACK).new_page()
        page.set_default_timeout(mock.PATIENCE * 1000)
        yield page


def tab_to(page, target):
    for _ in range(20):
        page.keyboard.press("Tab")
        if target.evaluate("it => it === document.activeElement"):
            return
    raise AssertionError(f"the Tab key does not reach {target}")


def test_an_operator_approves_and_denies_by_keyboard(installation, token, api, certificates):
    installation.manifest(mock.service("api", api.url, certificates) + MANIFEST)

    def hold(text):
        return installation.curl(token, "send", {"text": text})[1]["approval"]

    with installation.serve(), console(installation) as (process, link), browser_page() as page:
        # Chromium reports a violation of the policy as an error in its own console.
        errors, urls = [], []
        page.on("console", lambda message: errors.append(message.text))
        page.on("pageerror", lambda error: errors.append(str(error)))
        page.on("request", lambda request: urls.append(request.url))
        page.goto(link)
        expect(page.get_by_text("No call is waiting")).to_be_visible()

        elsewhere, _, _ = hold("elsewhere"), hold("yes"), hold(MARKUP + "\u202e")
        cards = page.locator("article")
        expect(cards).to_have_count(3)
        expect(cards.nth(2).locator("dd")).to_have_text(f'"{MARKUP}\\u202e"')

        # Nothing moves when one request ends and another comes.
        approve = cards.nth(1).get_by_role("button", name="Approve")
        place = approve.bounding_box()
        installation.cli(f"approvals deny {elsewhere}")
        hold("later")
        expect(cards).to_have_count(4)
        expect(cards.first.get_by_role("button")).to_have_count(0)
        assert approve.bounding_box() == place

        tab_to(page, approve)
        with page.expect_navigation():
            page.keyboard.press("Enter")
        expect(page.get_by_role("status")).to_contain_text("The API answered 200")
        tab_to(page, cards.first.get_by_role("textbox"))
        with page.expect_navigation():
            page.keyboard.type("no markup\n")
        expect(page.get_by_role("status")).to_contain_text("Nothing was sent")
        expect(cards.locator("dd")).to_have_text(['"later"'])
        assert [request.body for request in api.received] == [b'{"text":"yes"}']

        page.set_viewport_size({"width": 360, "height": 700})
        for name in ["Activity", "Access", "Budgets", "Secrets", "Approvals"]:
            with page.expect_navigation():
                page.get_by_role("link", name=name).press("Enter")
            expect(page.get_by_role("heading", level=1)).to_have_text(name)
            assert page.evaluate("document.documentElement.scrollWidth") <= 360
        assert errors == []
        assert {url.split("/")[2] for url in urls} == {link.split("/")[2]}

        # The policy is in force, and this test would have seen it broken.
        with page.expect_console_message(lambda it: "Content Security Policy" in it.text):
            page.evaluate("document.body.setAttribute('style', 'color: red')")
        process.terminate()
        expect(page.get_by_role("alert")).to_contain_text("stopped answering")


def test_a_card_says_why_and_its_target_can_be_remembered(installation, token, api, certificates):
    operations = """[operations]
        read = { service = "api", request = "GET /read", untrusted = true }
        mail = { service = "api", request = "POST /mail", params.to.target = true }"""
    installation.manifest(mock.service("api", api.url, certificates) + operations)
    mail = {"to": "eve@example.org"}
    with installation.serve(), console(installation) as (_, link), browser_page() as page:
        installation.curl(token, "read", {})
        assert installation.curl(token, "mail", mail)[0] == 202
        page.goto(link)
        expect(page.locator("article")).to_contain_text("untrusted text from read")
        expect(page.locator("article")).to_contain_text("`to` is eve@example.org, which no trusted")
        page.get_by_role("button", name="Approve and remember").click()
        expect(page.get_by_role("status")).to_contain_text("The API answered 200")
        assert installation.curl(token, "mail", mail)[0] == 200
