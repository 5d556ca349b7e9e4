"""A throwaway Debian machine: systemd-nspawn boots it, with loopback as its only network."""

import os
import signal
import subprocess
from contextlib import suppress
from pathlib import Path

import pytest

from tests.interop.harness import run, wait_until

# Runs in namespaces of its own, so these mounts end with the machine. systemd-nspawn takes the
# cgroup that it is started in, and needs to see the unified hierarchy even on a hybrid host.
BOOT = """
umount --recursive --lazy /sys/fs/cgroup
mount -t cgroup2 none /sys/fs/cgroup
mount -t tmpfs none /run
mount -t overlay -o "lowerdir=$1,upperdir=changes,workdir=work" none root
exec systemd-nspawn --boot --directory=root --machine=guest --private-network --quiet \
    --register=no --keep-unit --link-journal=no --resolv-conf=off --timezone=off --console=passive \
    --system-call-filter=@memlock \
    --system-call-filter='landlock_create_ruleset landlock_add_rule landlock_restrict_self'
"""
UNSHARE = ["unshare", "--cgroup", "--pid", "--mount-proc", "--kill-child"]
ENVIRONMENT = {"PATH": "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"}


class Machine:
    """Boots `tree`, and keeps every change to it in `folder`."""

    def __init__(self, tree: Path, folder: Path) -> None:
        self.tree, self.folder = tree, folder
        for name in ("changes", "work", "root"):
            (folder / name).mkdir(parents=True)
        hierarchy = run(["findmnt", "--first-only", "-n", "-t", "cgroup2", "-o", "TARGET"]).strip()
        ours = Path("/proc/self/cgroup").read_text().split("0::/")[1].strip()
        self.cgroup = Path(hierarchy, ours, f"enigmagent-test-{os.urandom(4).hex()}")
        self.init = 0

    def __enter__(self) -> "Machine":
        self.cgroup.mkdir()
        log = self.folder / "boot.log"
        with log.open("ab") as output:
            self.nspawn = subprocess.Popen(
                [*UNSHARE, "sh", "-ec", BOOT, "boot", self.tree],
                preexec_fn=lambda: (self.cgroup / "cgroup.procs").write_text("0"),
                cwd=self.folder,
                env=ENVIRONMENT,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )
        try:
            wait_until(lambda: self.nspawn.poll() is not None or self.find_init(), "systemd runs")
            if not self.init:
                raise RuntimeError(f"the machine did not boot: {log.read_text()}")
            self.attempt("systemctl is-system-running --wait")
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        # Ending the first process of a PID namespace ends all the others.
        if self.nspawn.poll() is None:
            os.kill(self.init or self.nspawn.pid, signal.SIGKILL)
        self.nspawn.wait(60)
        self.init = 0
        wait_until(lambda: "populated 0" in (self.cgroup / "cgroup.events").read_text(), "it ends")
        for group, _groups, _files in os.walk(self.cgroup, topdown=False):
            os.rmdir(group)

    def find_init(self) -> bool:
        """systemd moves to init.scope only after the host's files are out of its sight."""
        with suppress(OSError, IndexError):
            pid = int((self.cgroup / "payload/init.scope/cgroup.procs").read_text().split()[0])
            if Path(f"/proc/{pid}/root/run/systemd/private").exists():
                self.init = pid
        return self.init != 0

    def reboot(self) -> None:
        self.attempt("systemctl reboot")
        self.nspawn.wait(120)
        self.__exit__()
        self.__enter__()

    def command(self, script: str, user: str = "root") -> list[str]:
        login = ["setpriv", f"--reuid={user}", f"--regid={user}", "--init-groups", "--reset-env"]
        return ["nsenter", f"--target={self.init}", "--all", *login, "sh", "-ec", script]

    def attempt(self, script: str, user: str = "root", stdin: bytes = b"") -> tuple[int, str]:
        """Runs a shell script. Returns its status, and its output and errors together."""
        done = subprocess.run(
            self.command(script, user),
            input=stdin,
            env=ENVIRONMENT,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
            timeout=120,
        )
        return done.returncode, done.stdout.decode().strip()

    def sh(self, script: str, user: str = "root", stdin: bytes = b"") -> str:
        status, output = self.attempt(script, user, stdin)
        if status != 0:
            log = self.attempt("journalctl -n 20 -o cat")[1]
            raise RuntimeError(f"`{script}` ended with {status}: {output}\n\nThe journal:\n{log}")
        return output

    def fails(self, script: str, user: str = "root") -> str:
        status, output = self.attempt(script, user)
        if status == 0:
            raise AssertionError(f"`{script}` worked for {user}: {output}")
        return output

    def write(self, path: str, content: str | bytes, mode: str = "644") -> None:
        content = content.encode() if isinstance(content, str) else content
        self.sh(f"mkdir -p $(dirname {path}); cat >{path}; chmod {mode} {path}", stdin=content)


def debian_tree() -> Path:
    """A minimal Debian, to boot and as the base of an image. Without one, the test is skipped."""
    if os.geteuid() != 0:
        pytest.skip("booting a machine or running a container needs root")
    if "ENIGMAGENT_TEST_TREE" not in os.environ:
        pytest.skip("there is no Debian tree; tests/interop/run makes one")
    return Path(os.environ["ENIGMAGENT_TEST_TREE"])
