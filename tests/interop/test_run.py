"""`enigmagent run`, in a terminal and with git."""

import signal
import sys
from pathlib import Path

import pexpect
import pytest

from tests.interop import mock
from tests.interop.harness import run, wait_until

OPERATION = '[operations.ping]\nservice = "api"\nrequest = "GET /"\n'


def test_ctrl_c_reaches_the_program_exactly_once(installation, token, api, certificates):
    installation.manifest(mock.service("api", api.url, certificates) + OPERATION, has_port=False)
    arguments = [
        "run",
        "--no-sandbox",
        "--",
        sys.executable,
        str(Path(__file__).parent / "agents/signals.py"),
    ]
    options = {"env": installation.agent_env(token), "timeout": mock.PATIENCE, "echo": False}
    # A shell has its background jobs ignore SIGINT, and `run` would respect that.
    options["preexec_fn"] = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)

    with (
        installation.serve(),
        pexpect.spawn(str(installation.program), arguments, encoding="utf-8", **options) as tty,
    ):
        assert tty.readline().strip() == "ready"
        # Two signals that come together merge, so `run` waits until the terminal's has been taken.
        tty.kill(signal.SIGSTOP)
        status = Path(f"/proc/{tty.pid}/status")
        wait_until(lambda: "T (stopped)" in status.read_text(), "run has stopped")
        tty.sendintr()
        assert tty.readline().strip() == "SIGINT"
        tty.kill(signal.SIGCONT)

        # A second SIGINT would come before these. One from another process is passed on.
        for sent in (signal.SIGUSR1, signal.SIGUSR1, signal.SIGINT):
            tty.kill(sent)
            assert tty.readline().strip() == sent.name
        tty.kill(signal.SIGTERM)
        assert tty.read() == ""
        tty.wait()
        assert tty.signalstatus == signal.SIGTERM


@pytest.mark.parametrize("also", ["", "acme/widgets2", "acme/{repo}"])
def test_git_reaches_granted_repositories_alone(
    installation, token, api, certificates, tmp_path, also
):
    granted = [path for path in ("acme/widgets", "acme/widgets.git", also) if path]
    routes = "".join(
        f'[operations.refs{at}]\nservice = "api"\nrequest = "GET /{path}/info/refs"\n'
        + 'passthrough = "only"\nforward_query = ["service"]\n'
        + 'params.repo = { type = "string" }\n' * ("{" in path)
        for at, path in enumerate(granted)
    )
    installation.manifest(mock.service("api", api.url, certificates) + routes, has_port=False)
    own = ["widgets", "widgets.git"]
    siblings = ["widgets-docs", "widgets2", "widgets2x", "widgetsX.git", "widgets.github.io", "w"]
    script = f'for name; do git ls-remote "{api.url}/acme/$name" || true; done'
    api.answer = lambda request: request.reply(404, {}, b"")
    env = installation.agent_env(token) | {"HOME": str(tmp_path), "GIT_CONFIG_NOSYSTEM": "1"}

    with installation.serve():
        command = [installation.program, "run", "--no-sandbox", "--", "sh", "-c", script, "sh"]
        run([*command, *own, *siblings], env=env)

    expected = {"": own, "acme/widgets2": [*own, "widgets2"], "acme/{repo}": own + siblings}[also]
    sent = [(it.line.split("/")[2], it.headers["Authorization"]) for it in api.received]
    assert sent == [(name, f"Bearer {mock.KEY}") for name in expected]
