"""Times the import of GitHub's whole description, which should take under three seconds.

Run it as `python3 -m benches.openapi`. It needs npm, and builds a release unless
ENIGMAGENT_TEST_PROGRAM names a binary.
"""

import os
import statistics
import sys
import tarfile
import tempfile
import time
from pathlib import Path

from tests.interop.harness import Installation, binary, run

TOOLS = Path(os.environ.get("ENIGMAGENT_TEST_TOOLS", "/var/tmp/enigmagent-test-tools"))
VERSION = "24.0.0"
LIMIT = 3.0


def github_description() -> Path:
    """Installs the one file that is needed: the whole package has hundreds of megabytes."""
    file = TOOLS / f"github-openapi-{VERSION}.json"
    if not file.exists():
        TOOLS.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=TOOLS) as folder:
            pack = ["npm", "pack", "--silent", "--pack-destination", folder]
            name = run([*pack, f"@octokit/openapi@{VERSION}"]).strip()
            with tarfile.open(Path(folder, name)) as archive:
                member = archive.extractfile("package/generated/api.github.com.json")
                assert member
                Path(folder, "whole").write_bytes(member.read())
            Path(folder, "whole").rename(file)
    return file


def seconds(program: Path, description: Path) -> float:
    """From the command's start to a written file and a stored secret."""
    with tempfile.TemporaryDirectory() as folder:
        installation = Installation(program, Path(folder, "home"))
        flags = ["--openapi", str(description), "--name", "github", "--all", "--auth", "bearer"]
        started = time.perf_counter()
        run([program, "connect", *flags], "unused", installation.env)
        taken = time.perf_counter() - started
        print(f"{taken:.2f} s, {installation.cli('check')}")
        return taken


def main() -> None:
    named = os.environ.get("ENIGMAGENT_TEST_PROGRAM")
    program, description = Path(named) if named else binary("release"), github_description()
    median = statistics.median(seconds(program, description) for _ in range(5))
    print(f"median {median:.2f} s, limit {LIMIT:.0f} s")
    sys.exit(median >= LIMIT)


if __name__ == "__main__":
    main()
