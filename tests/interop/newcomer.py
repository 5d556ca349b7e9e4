"""An ordinary user who has just installed the program, and types what a page of the manual says.

Their network has only loopback, with a public address, so that no command needs a flag for mocks.
"""

import os
import re
import shutil
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pexpect

from tests.interop import mock, offline
from tests.interop.harness import ROOT, Certificates, run
from tests.interop.venvs import TOOLS

ADDRESS = "11.0.0.1"
AS_USER = """
mount --bind "$0/hosts" /etc/hosts; mount --bind "$0/ca.pem" /etc/ssl/certs/ca-certificates.crt
exec setpriv --reuid nobody --regid nogroup --clear-groups bash -c "$1"
"""
# In the manual, this stands for the approval that was last shown.
APPROVAL = "0a6d35653777"


class Newcomer:
    def __init__(self, home, api, stack):
        self.home, self.api, self.stack = home, api, stack
        path = os.pathsep.join([f"{home}/.cargo/bin", f"{TOOLS}/node/bin", "/usr/bin", "/bin"])
        self.env = {"HOME": str(home), "PATH": path, "TERM": "xterm-256color", "LANG": "C.UTF-8"}
        # What has changed the shell, and so comes before each later command.
        self.settings, self.approval, self.running = [], None, {}

    def start(self, line):
        arguments = ["--mount", "sh", "-ec", AS_USER, str(self.home)]
        options = {"cwd": self.home / "widgets", "env": self.env, "encoding": "utf-8"}
        options |= {"timeout": mock.PATIENCE, "dimensions": (40, 200)}
        script = "\n".join([*self.settings, line])
        return self.stack.enter_context(pexpect.spawn("unshare", [*arguments, script], **options))

    def type(self, line, shown=()):
        """`shown` are lines of its output, in order, with … for what is left out."""
        if line.startswith(("cd ", "export ")):
            return self.settings.append(line)
        command, _, comment = line.partition("    # ")
        tty = self.start(command.replace(APPROVAL, self.approval or ""))
        for text in shown:
            parts = (re.escape(part.strip()) for part in text.split("…") if part.strip())
            pattern = r"[^\n]*?".join(parts).replace(APPROVAL, "([0-9a-f]{12})")
            answer_until(tty, pattern)
            self.approval = tty.match[1] if APPROVAL in text else self.approval
        if comment == "keeps running":
            self.running[command] = tty
        else:
            answer_until(tty, pexpect.EOF)
            assert tty.wait() == 0 or shown, f"{line}\n{tty.before}"

    def follow(self, page):
        text = (ROOT / "docs" / page).read_text()
        for kind, block in re.findall(r"```(console|toml)\n(.*?)```", text, re.DOTALL):
            if kind == "toml":
                with (self.home / ".local/share/enigmagent/enigmagent.toml").open("a") as manifest:
                    manifest.write(block)
                continue
            for step in re.split(r"(?m)^\$ ", block)[1:]:
                line, *shown = step.splitlines()
                self.type(line, shown)


def answer_until(tty, end):
    """Types a passphrase or a key where that is asked for, and takes each default."""
    while tty.expect([end, r"[^\n\"]: $"]):
        prompt = (tty.before + tty.after).rsplit("\n")[-1]
        tty.waitnoecho(1)
        is_passphrase = re.search("(?i)passphrase|once more|again", prompt)
        hidden = "a long passphrase for tests" if is_passphrase else mock.KEY
        tty.sendline("" if tty.getecho() else hidden)


@contextmanager
def newcomer(program, hosts):
    with ExitStack() as stack:
        home = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        stack.enter_context(offline.private_network())
        run(["ip", "address", "add", ADDRESS, "dev", "lo"])
        api = stack.enter_context(offline.hosted(Certificates(home, list(hosts)), hosts, ADDRESS))
        (home / "hosts").write_text(f"127.0.0.1 localhost\n{ADDRESS} {' '.join(hosts)}\n")
        (home / ".gitconfig").write_text("[user]\nname = User\nemail = user@example.com\n")
        for folder in (".cargo/bin", "widgets"):
            (home / folder).mkdir(parents=True)
        shutil.copy(program, home / ".cargo/bin/enigmagent")
        run(["chown", "-R", "nobody:", home])
        yield Newcomer(home, api, stack)
