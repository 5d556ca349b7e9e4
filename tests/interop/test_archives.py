"""The tarball and the wheel with the program in it, installed away from the checkout."""

import os
import sys
import tarfile
from pathlib import Path

import pytest

from tests.interop import venvs
from tests.interop.harness import ROOT, run

HELD = "no trusted source gave"


@pytest.fixture(scope="module")
def archives(program, tmp_path_factory):
    folder = tmp_path_factory.mktemp("archives")
    env = {**os.environ, "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    env |= {"UV_CACHE_DIR": str(venvs.TOOLS / "uv-cache"), "UV_PYTHON_DOWNLOADS": "never"}
    run([ROOT / "packaging/build-archives", program, folder], env=env)
    return folder


def test_the_tarball_has_a_working_program_and_its_manual(archives, tmp_path):
    [tarball] = archives.glob("*.tar.gz")
    run(["tar", "-xzf", tarball, "-C", tmp_path, "--strip-components=1"])
    assert HELD in run([tmp_path / "bin/enigmagent", "demo"], env={})
    assert (tmp_path / "share/man/man1/enigmagent-run.1").exists()
    notices = (tmp_path / "share/doc/enigmagent/THIRD-PARTY-NOTICES").read_text()
    # A Rust library, a C library inside a crate, and one that only the tests use.
    assert ("Tokio Contributors" in notices, "Daan Leijen" in notices) == (True, True)
    assert "proptest" not in notices
    with tarfile.open(tarball) as members:
        assert {(member.uid, member.mode & 0o022) for member in members} == {(0, 0)}


def test_the_wheel_has_the_program_and_the_client(archives, tmp_path):
    [wheel] = archives.glob("*manylinux*.whl")
    run([sys.executable, "-m", "venv", tmp_path])
    run([tmp_path / "bin/pip", "install", "-q", "--disable-pip-version-check", wheel])
    assert HELD in run([tmp_path / "bin/enigmagent", "demo"], env={})
    run([tmp_path / "bin/python", "-Ic", "from enigmagent import VaultClient"])
    assert list(tmp_path.glob("lib/*/site-packages/enigmagent-*.dist-info/THIRD-PARTY-NOTICES"))


def test_the_images_build_context_has_each_target_that_cargo_looks_for(tmp_path):
    lines = (ROOT / ".dockerignore").read_text().splitlines()
    kept = [line[1:] for line in lines if line.startswith("!")]
    run(["env", "-C", ROOT, "cp", "-r", "--parents", *kept, tmp_path])
    assert "enigmagent" in run(["env", "-C", tmp_path, "cargo", "tree", "--locked", "--depth=0"])
