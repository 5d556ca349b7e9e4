"""An ordinary user with a home, a project and a daemon, in namespaces that the test makes."""

import os
import shutil
import subprocess
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

from tests.interop.harness import PASSPHRASE, is_listening, wait_until

SCRIPTS = Path(__file__).parent
SECRET = "THE-SECRET"
USER = 4242 if os.getuid() == 0 else os.getuid()
PATH = "/usr/local/bin:/usr/bin:/bin"
MANIFEST = """
[services.api]
url = "http://127.0.0.1:8080"
allow_networks = ["127.0.0.1/32"]

[operations.ping]
service = "api"
request = "GET /"
passthrough = true
"""
PROJECT = f"""
git init -qb main; git init -q --bare ../remote.git; git remote add origin ../remote.git
echo text >README; echo A=example >.env.example; mkdir -p api .vscode; echo {{}} >.vscode/tasks.json
echo A=tracked >.env.test; echo /.env >.gitignore; git add -A; git commit -qm first
echo A={SECRET} | tee .env >api/.env.local
"""


class Desktop:
    def __init__(self, top, prefix):
        self.top, self.prefix, self.home = top, prefix, top / "home"
        self.project = self.home / "work/project"
        self.env = {"PATH": f"{top}/bin:{PATH}", "HOME": str(self.home)}

    def command(self, *words, folder=None):
        return [*self.prefix, "env", "-C", str(folder or self.project), *map(str, words)]

    def attempt(self, script, *arguments, folder=None, **env):
        """Runs a shell script as the user, with no terminal."""
        return subprocess.run(
            self.command("sh", "-ec", script, "sh", *arguments, folder=folder),
            env=self.env | env,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            start_new_session=True,
            timeout=60,
        )

    def sh(self, script, *arguments, **options):
        done = self.attempt(script, *arguments, **options)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout.strip()

    def inside(self, script, flags="", **options):
        return self.sh(f'enigmagent run {flags} -- sh -ec "$1"', script, **options)

    def try_inside(self, script, flags="", **options):
        return self.attempt(f'enigmagent run {flags} -- sh -ec "$1"', script, **options)

    @contextmanager
    def background(self, *words, **env):
        """A process that has printed its first line. It is to end when its input does."""
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        command, env = self.command(*words), self.env | env
        with subprocess.Popen(command, env=env, text=True, start_new_session=True, **pipes) as it:
            assert it.stdout.readline(), it.stderr.read()
            yield it

    def running(self, script, *flags):
        """The script runs in a sandbox, from the moment that a line is sent to it."""
        script = f"echo ready; read line; {script}"
        return self.background("enigmagent", "run", *flags, "--", "sh", "-c", script)

    def new_project(self):
        self.sh("chmod -Rf u+rwx work || :; rm -rf work .local/state", folder=self.home)
        self.sh("mkdir -p work/project", folder=self.home)
        self.sh(PROJECT)

    def listing(self):
        """Each entry of the project, with its kind."""
        # It may fail for an entry that is just being removed.
        found = self.attempt("find . -path ./.git/objects -prune -o -printf '%y %p\n'")
        return sorted(found.stdout.splitlines())


@contextmanager
def namespaces(top):
    """Gives the words that run a command as the user, with a network and IPC of the test's own."""
    if os.getuid() == 0:
        make, enter = [], [f"--setuid={USER}", f"--setgid={USER}"]
    else:
        make, enter = ["--map-current-user", "--keep-caps"], ["--user", "--preserve-credentials"]
    command = ["unshare", *make, "--net", "--ipc", top / "bin/targets.py", "network"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, **pipes) as holder:
        assert holder.stdout.readline()
        yield ["nsenter", f"--target={holder.pid}", "--net", "--ipc", *enter]


@contextmanager
def start(program):
    with ExitStack() as stack:
        # Not pytest's folder, which only its own user can enter.
        top = Path(stack.enter_context(tempfile.TemporaryDirectory(dir="/var/tmp")))
        (top / "bin").mkdir()
        for file in (program, SCRIPTS / "targets.py", SCRIPTS / "ways_out.py"):
            shutil.copy(file, top / "bin")
        shutil.copy(SCRIPTS.parent / "agents/signals.py", top / "bin")
        os.chown(top, USER, -1)
        desktop = Desktop(top, stack.enter_context(namespaces(top)))
        desktop.sh("mkdir -p home/work/project", folder=top)
        desktop.sh("git config --global user.name Ada; git config --global user.email a@b.test")

        desktop.sh("enigmagent init", ENIGMAGENT_PASS=PASSPHRASE)
        desktop.daemon = desktop.home / ".local/share/enigmagent"
        (desktop.daemon / "enigmagent.toml").write_text(MANIFEST)
        desktop.token, desktop.other_token = (
            desktop.sh(f"enigmagent agent add {name} --allow ping", ENIGMAGENT_PASS=PASSPHRASE)
            for name in ("bot", "other")
        )
        serve = desktop.command("enigmagent", "serve", folder=top)
        env = desktop.env | {"ENIGMAGENT_PASS": PASSPHRASE}
        daemon = stack.enter_context(subprocess.Popen(serve, env=env))
        stack.callback(daemon.terminate)
        wait_until(lambda: is_listening(desktop.daemon / "agent.sock"), "the daemon listens")
        desktop.env["ENIGMAGENT_API_TOKEN"] = desktop.token
        yield desktop
