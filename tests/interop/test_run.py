"""`enigmagent run` in a terminal."""

import signal
import sys
from pathlib import Path

import pexpect

from tests.interop import mock
from tests.interop.harness import wait_until

OPERATION = '[operations.ping]\nservice = "api"\nrequest = "GET /"\n'


def test_ctrl_c_reaches_the_program_exactly_once(installation, token, api, certificates):
    installation.manifest(mock.service("api", api.url, certificates) + OPERATION, has_port=False)
    arguments = ["run", "--", sys.executable, str(Path(__file__).parent / "agents/signals.py")]
    options = {"env": installation.agent_env(token), "timeout": mock.PATIENCE, "echo": False}
    # A shell has its background jobs ignore SIGINT, and `run` would respect that.
    options["preexec_fn"] = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)

    with (
        installation.serve(),
        pexpect.spawn(str(installation.program), arguments, encoding="utf-8", **options) as run,
    ):
        assert run.readline().strip() == "ready"
        # Two signals that come together merge, so `run` waits until the terminal's has been taken.
        run.kill(signal.SIGSTOP)
        status = Path(f"/proc/{run.pid}/status")
        wait_until(lambda: "T (stopped)" in status.read_text(), "run has stopped")
        run.sendintr()
        assert run.readline().strip() == "SIGINT"
        run.kill(signal.SIGCONT)

        # A second SIGINT would come before these. One from another process is passed on.
        for sent in (signal.SIGUSR1, signal.SIGUSR1, signal.SIGINT):
            run.kill(sent)
            assert run.readline().strip() == sent.name
        run.kill(signal.SIGTERM)
        assert run.read() == ""
        run.wait()
        assert run.signalstatus == signal.SIGTERM
