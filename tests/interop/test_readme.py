"""The README's first path, word for word, as an ordinary user who has just installed the program.

Its network has only loopback, with a public address, so that no command needs a flag for mocks.
"""

import json
import os
import re
import shutil
import tempfile
from contextlib import ExitStack
from pathlib import Path

import pexpect

from tests.interop import mock, models, offline
from tests.interop.harness import ROOT, Certificates, run
from tests.interop.test_agents import converse
from tests.interop.venvs import TOOLS

ADDRESS = "11.0.0.1"
HOSTS = {
    "api.anthropic.com": models.anthropic,
    "api.github.com": lambda request: request.reply_json({"full_name": "acme/widgets"}),
}
AS_USER = """
mount --bind "$0/hosts" /etc/hosts; mount --bind "$0/ca.pem" /etc/ssl/certs/ca-certificates.crt
exec setpriv --reuid nobody --regid nogroup --clear-groups bash -c "$1"
"""


def commands():
    section = (ROOT / "README.md").read_text().split("## Your first agent")[1].split("\n## ")[0]
    return "".join(re.findall(r"```sh\n(.*?)```", section, re.DOTALL)).splitlines()


def test_the_first_path_ends_with_claude_at_work(program):
    install, *set_up, serve, start = commands()
    assert install.startswith("cargo install")
    with ExitStack() as stack:
        home = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        stack.enter_context(offline.private_network())
        run(["ip", "address", "add", ADDRESS, "dev", "lo"])
        api = stack.enter_context(offline.hosted(Certificates(home, list(HOSTS)), HOSTS, ADDRESS))
        (home / "hosts").write_text(f"127.0.0.1 localhost\n{ADDRESS} {' '.join(HOSTS)}\n")
        for folder in (".cargo/bin", "widgets"):
            (home / folder).mkdir(parents=True)
        shutil.copy(program, home / ".cargo/bin/enigmagent")
        (home / "widgets" / models.NOTES).write_text(models.TEXT)
        run(["chown", "-R", "nobody:", home])
        path = os.pathsep.join([f"{home}/.cargo/bin", f"{TOOLS}/node/bin", "/usr/bin", "/bin"])
        env = {"HOME": str(home), "PATH": path, "TERM": "xterm-256color", "LANG": "C.UTF-8"}

        def terminal(line):
            arguments = ["--mount", "sh", "-ec", AS_USER, str(home), line]
            options = {"cwd": home / "widgets", "env": env, "encoding": "utf-8"}
            options |= {"timeout": mock.PATIENCE, "dimensions": (40, 160)}
            tty = pexpect.spawn("unshare", arguments, **options)
            return stack.enter_context(tty)

        def answer(tty, end):
            """Types a passphrase or a key where that is asked for, and takes each default."""
            while tty.expect([end, r"[^\n]: $"]):
                prompt = (tty.before + tty.after).rsplit("\n")[-1]
                tty.waitnoecho(1)
                is_passphrase = re.search("(?i)passphrase|once more|again", prompt)
                hidden = "a long passphrase for tests" if is_passphrase else mock.KEY
                tty.sendline("" if tty.getecho() else hidden)

        for line in set_up:
            answer(tty := terminal(line), pexpect.EOF)
            assert tty.wait() == 0, f"{line}\n{tty.before}"
        answer(terminal(serve), "serving")

        converse(terminal(start), "claude")
        assert {it.headers["Authorization"] for it in api.received} == {f"Bearer {mock.KEY}"}
        assert any(json.loads(it.body or "{}").get("tools") for it in api.received)
