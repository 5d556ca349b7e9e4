"""The daemon's sockets, while each step of making them is slowed down."""

import shutil
import stat
import subprocess
from collections import defaultdict
from contextlib import suppress

from tests.interop.harness import is_listening, wait_until


def test_a_socket_has_its_mode_from_its_first_moment(installation):
    installation.manifest("[listen]\nsocket_mode = '0640'\n", has_port=False)
    calls = "?bind,?chmod,?fchmodat,?rename,?renameat,?renameat2"
    slowly = [shutil.which("strace"), "-fo/dev/null", f"-einject={calls}:delay_exit=300ms"]
    modes = defaultdict(set)

    def are_both_up():
        for path in installation.home.iterdir():
            with suppress(FileNotFoundError):
                if stat.S_ISSOCK(mode := path.lstat().st_mode):
                    modes[path.name].add(stat.S_IMODE(mode))
        return {"agent.sock", "admin.sock"} <= modes.keys()

    command = [*slowly, "-D", installation.program, "serve"]
    with subprocess.Popen(command, env=installation.env, umask=0) as daemon:
        try:
            wait_until(are_both_up, "both sockets are there")
            assert is_listening(installation.socket)
        finally:
            daemon.terminate()
    assert [modes.pop("agent.sock"), modes.pop("admin.sock")] == [{0o640}, {0o600}]
    # What they were called before, which shows that the steps were seen.
    assert set().union(*modes.values()) == {0o700, 0o640, 0o600}
