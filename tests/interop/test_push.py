"""Pushes by real git to a real Gitea, in the sandbox and with the shipped preset."""

import random
import re
import shutil
from pathlib import Path

import pytest

from tests.interop import offline
from tests.interop.harness import Certificates
from tests.interop.test_gitea import serving_gitea

HOST = "git.example.com"
COMMIT = "git add .; git commit -q --allow-empty -m Change"
# Over 1 MiB, git first sends a probe, and then the pack in chunks.
LARGE = random.Random(1).randbytes(3 << 20)


@pytest.fixture(scope="module")
def certificates(tmp_path_factory):
    return Certificates(tmp_path_factory.mktemp("certificates"), [HOST])


@pytest.fixture(scope="module")
def gitea(program, certificates):
    with offline.private_network(), serving_gitea(certificates, HOST) as served:
        yield served


class Repository:
    """A new repository with `main` and `release`, and an agent's clone of it."""

    def __init__(self, gitea, user, name):
        self.gitea, self.user, self.name = gitea, user, f"acme/{name}"
        self.url = f"{gitea.origin}/{self.name}.git"
        gitea.ask("/user/repos", {"name": name, "private": True, "auto_init": True})
        gitea.ask(f"/repos/{self.name}/branches", {"new_branch_name": "release"})
        user.connect(f"gitea --url {gitea.origin} --repository {self.name}", gitea.key)
        user.grant("gitea_*")
        user.sh(f"""git config --global user.name Bot
            git config --global user.email bot@example.com
            git clone {self.url} clone""")
        user.project /= "clone"

    def refs(self):
        refs = self.gitea.ask(f"/repos/{self.name}/git/refs")
        return {ref["ref"].removeprefix("refs/"): ref["object"]["sha"] for ref in refs}

    def head(self):
        return self.user.sh("git rev-parse HEAD")


@pytest.fixture
def user(installation, certificates, gitea, tmp_path):
    with offline.User(installation, certificates, tmp_path).serving() as user:
        yield user


@pytest.fixture
def repository(gitea, user, tmp_path):
    return Repository(gitea, user, tmp_path.name)


def test_an_agent_creates_rewrites_and_deletes_its_own_branch_unasked(repository, user):
    before = repository.refs()
    user.sh(f"git switch -c fix; {COMMIT}; git push -u origin fix")
    created = repository.head()
    user.sh("git commit --amend --allow-empty -m Better; git push --force")
    assert repository.refs() == before | {"heads/fix": repository.head()}
    user.sh("git push origin :fix")
    assert repository.refs() == before

    pushes = [it["git"]["refs"][0] for it in user.records("call") if "git" in it]
    zero, rewritten = "0" * 40, repository.head()
    assert [(it["name"], it["action"], it["old"], it["new"]) for it in pushes] == [
        ("refs/heads/fix", "create", zero, created),
        ("refs/heads/fix", "update", created, rewritten),
        ("refs/heads/fix", "delete", rewritten, zero),
    ]


@pytest.mark.parametrize(
    ("push", "shown"),
    [
        ("--force origin main", "update refs/heads/main"),
        ("origin :release", "delete refs/heads/release"),
        ("origin HEAD:refs/tags/v1", "create refs/tags/v1"),
        ("origin HEAD:refs/for/main/topic", "create refs/for/main/topic"),
        ("-o ci.skip origin HEAD:fix", 'option "ci.skip"'),
        ("--atomic --force origin HEAD:fix main", "update refs/heads/main"),
    ],
)
def test_any_other_push_waits_and_git_shows_the_operators_reason(repository, user, push, shown):
    before = repository.refs()
    (user.project / "large").write_bytes(LARGE)
    script = f"git add .; git commit -q --amend -m Gone; git push {push}"
    seen, output = user.decide(script, "deny --reason Frozen")
    assert shown in seen
    assert re.search(r"! \[remote rejected\] .* \(enigmagent: .*Frozen", output), output
    assert "up-to-date" not in output and not re.search(r"(HTTP|error:) 403", output)
    assert repository.refs() == before


def test_a_long_push_takes_one_approval(repository, user):
    old = repository.head()
    (user.project / "large").write_bytes(LARGE)
    seen, _ = user.decide(f"{COMMIT}; git push origin main")
    assert f"update refs/heads/main from {old} to {repository.head()}" in seen
    assert repository.refs()["heads/main"] == repository.head()
    assert len(user.records("held")) == 1


def test_a_branch_that_someone_else_has_moved_is_no_longer_the_agents(repository, user, gitea):
    user.sh(f"git switch -c fix; {COMMIT}; git push -u origin fix")
    gitea.ask(f"/repos/{repository.name}/contents/review", {"content": "b2s=", "branch": "fix"})
    before = repository.refs()
    user.decide("git push --force", "deny")
    assert repository.refs() == before

    # The merge that a pull makes names the remote by its real URL.
    user.sh(f"{COMMIT}; git pull --no-rebase --no-edit")
    assert repository.url.removesuffix(".git") in user.sh("git log -1 --format=%s")


def test_a_shallow_clone_pushes_many_branches_at_once(repository, user, gitea):
    gitea.ask(f"/repos/{repository.name}/contents/second", {"content": "b2s="})
    names = [f"part/{number}" for number in range(40)]
    user.sh(f"""git clone --depth 1 {repository.url} shallow; cd shallow; {COMMIT}
        git push --atomic origin {" ".join(f"HEAD:refs/heads/{name}" for name in names)}""")
    tip, refs = user.sh("git -C shallow rev-parse HEAD"), repository.refs()
    assert {refs[f"heads/{name}"] for name in names} == {tip}


def test_a_pack_of_a_gibibyte_passes_in_flat_memory(repository, user):
    def kibibytes(name):
        return int(re.search(rf"{name}:\s*(\d+)", (process / "status").read_text())[1])

    process, source = Path(f"/proc/{user.daemon.pid}"), random.Random(2)
    large = user.project / "large"
    with large.open("wb") as file:
        file.writelines(source.randbytes(1 << 20) for _ in range(1024))
    user.sh(f"git config --global core.compression 0; {COMMIT}")
    large.unlink()

    (process / "clear_refs").write_text("5")  # The peak starts again from the present size.
    before = kibibytes("VmRSS")
    user.sh("git push origin HEAD:refs/heads/large")
    growth = kibibytes("VmHWM") - before
    assert growth < 32 << 10
    assert repository.refs()["heads/large"] == repository.head()
    shutil.rmtree(user.project / ".git")
