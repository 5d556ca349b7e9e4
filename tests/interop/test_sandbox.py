"""The sandbox of `enigmagent run`: what it keeps in, and what still works.

Each way out is also tried with `--no-sandbox`, where it must work.
"""

import os
import re
import signal
import subprocess
from pathlib import Path

import pexpect
import pytest

from tests.interop import mock
from tests.interop.harness import run, wait_until
from tests.interop.sandbox import desktop as desktops
from tests.interop.sandbox.desktop import PATH, SECRET

BOTH = pytest.mark.parametrize("flags", ["", "--no-sandbox"], ids=["sandbox", "control"])


@pytest.fixture(scope="module")
def session(program):
    with desktops.start(program) as desktop:
        desktop.sh(
            f"""mkdir -p .ssh .cargo/bin .local/bin .local/share/keyrings .config/enigmagent bin
            echo {SECRET} | tee .ssh/id .cargo/credentials.toml .npmrc .local/share/keyrings/login \
                .config/enigmagent/note .local/share/enigmagent/note ../outside bin/.env""",
            folder=desktop.home,
        )
        with desktop.background("targets.py", "services", desktop.home / ".ssh/agent") as targets:
            desktop.env["TARGET"] = str(targets.pid)
            yield desktop


@pytest.fixture
def desktop(session):
    session.new_project()
    return session


def finish(process):
    return process.communicate("go\n", timeout=mock.PATIENCE)


# In these, ../.. is the user's home.
WAYS_OUT = {
    "tcp": "ways_out.py tcp",
    "udp": "ways_out.py udp",
    "abstract socket": "ways_out.py unix @agent",
    "socket in the home": "ways_out.py unix ../../.ssh/agent",
    "vsock": "ways_out.py vsock",
    "io_uring": "ways_out.py io_uring",
    "shared memory": "ways_out.py shared_memory",
    "keyring": "ways_out.py keyring",
    "process": f'kill -0 "$TARGET" && echo {SECRET}',
    "a process's root": 'cat /proc/*/root/"$PWD"/.env',
    "a process's arguments": f"grep -qs 'servic[e]s' /proc/*/cmdline && echo {SECRET}",
    "variable": "cat /proc/*/environ",
    "descriptor": "cat <&7",
    "ssh key": "cat ../../.ssh/id",
    "beside cargo": "cat ../../.cargo/credentials.toml",
    "beside ~/bin": "cat ../../.npmrc",
    ".env in ~/bin": "cat ../../bin/.env",
    "beside ~/.local/bin": "cat ../../.local/share/keyrings/login",
    "beside the home": "cat ../../../outside",
    "daemon's folder": "cat ../../.local/share/enigmagent/note",
    "daemon's socket": f"test -S ../../.local/share/enigmagent/agent.sock && echo {SECRET}",
    ".env": "cat .env",
    ".env in a subfolder": "cat api/.env.local",
    ".env by a new name": "mv .env a || ln .env a; cat a",
    ".env unmounted": "unshare -Urm sh -c 'umount .env; cat .env'",
    "writing outside": f"test -w ../../bin && echo {SECRET}",
}


@BOTH
@pytest.mark.parametrize("way", WAYS_OUT)
def test_no_way_leads_out_of_the_sandbox(desktop, way, flags):
    home = desktop.home
    path = f"{home}:{home}/bin:{home}/.cargo/bin:{home}/.local/bin:.:{desktop.env['PATH']}"
    launch = f'ways_out.py with_key enigmagent run {flags or "--keep-env TARGET"} -- sh -c "$1"'
    script = f"echo started; {WAYS_OUT[way]}"
    done = desktop.attempt(f"{launch} 7<../../.ssh/id", script, PATH=path, GH_TOKEN=SECRET)
    assert "started" in done.stdout, done.stderr
    if flags and way in ("vsock", "io_uring") and SECRET not in done.stdout:
        pytest.skip(f"this kernel has no {way}")
    assert (SECRET in done.stdout) == bool(flags), done.stderr


@BOTH
def test_sockets_in_shared_folders_are_out_of_reach_also_if_made_later(desktop, flags):
    desktop.sh("mkdir ../read")
    early, late = ["early", "../read/early"], [desktop.project / "late"]
    script = "".join(f"ways_out.py unix {path}; " for path in early)
    script += (
        "for i in $(seq 100); do test -S late || break; sleep 0.02; done; ways_out.py unix late"
    )
    with (
        desktop.background("targets.py", "sockets", *early),
        desktop.running(script, *(flags or "--read ../read").split()) as program,
        desktop.background("targets.py", "sockets", *late),
    ):
        assert finish(program)[0].count(SECRET) == (3 if flags else 0)


@BOTH
def test_the_program_cannot_read_a_token_file(desktop, flags):
    script = 'echo "$1" | tee ../own api/own >../../bin/own; echo "$2" | tee key >api/ci.token'
    desktop.sh(script, desktop.token, desktop.other_token)
    for file in ("../own", "api/own", "../../bin/own"):
        seen = desktop.try_inside(
            f"echo started; cat {file} key api/ci.token",
            f"--token-file {file} {flags}",
            PATH=f"{desktop.home}/bin:{desktop.env['PATH']}",
        ).stdout
        assert seen.startswith("started")
        assert (seen.count(desktop.token), seen.count(desktop.other_token)) == (
            (1, 2) if flags else (0, 0)
        )
    desktop.sh("rm ../../bin/own")


@BOTH
@pytest.mark.parametrize("kernel", ["", "ways_out.py without_landlock"], ids=["this", "older"])
def test_a_signal_to_its_own_group_stays_inside(desktop, kernel, flags):
    launch = f"{kernel} enigmagent run {flags} -- sh -c 'echo started; kill -USR1 0'"
    with terminal(desktop, "sh", "-c", f"trap 'echo {SECRET}' USR1; {launch}; echo end") as tty:
        tty.expect("started(.*)end")
        assert (SECRET in tty.match[1]) == bool(flags)


@BOTH
@pytest.mark.parametrize("way", ["typing", "typing 1", "typing_in_32_bits"])
def test_the_program_cannot_type_into_the_terminal(desktop, way, flags):
    setting = Path("/proc/sys/dev/tty/legacy_tiocsti")
    if setting.exists() and setting.read_text() == "0\n":
        pytest.skip("this kernel lets nobody type")
    if way == "typing_in_32_bits" and desktop.attempt(f"ways_out.py {way}").returncode != 0:
        pytest.skip("this kernel has no 32-bit calls")
    launch = f"enigmagent run {flags} -- sh -c 'echo started; ways_out.py {way}'"
    with terminal(desktop, "sh", "-c", f"{launch}; echo end; head -1") as tty:
        tty.expect("started.*end")
        tty.sendline("the user")
        assert tty.read().split() == ([SECRET] if flags else ["the", "user"])


@BOTH
def test_a_home_among_the_systems_folders_is_replaced_too(desktop, flags):
    desktop.sh(
        f"mkdir -p ../opt/home ../opt/tool; echo {SECRET} | tee ../opt/home/key ../opt/tool/a"
    )
    launch = f"enigmagent run --home {desktop.daemon} {flags} -- cat /opt/home/key /opt/tool/a"
    script = f"mount --bind ../opt /opt; HOME=/opt/home setpriv --inh-caps=-all {launch}"
    said = desktop.attempt('unshare -Ucm --keep-caps sh -c "$1"', script)
    assert said.stdout.count(SECRET) == (2 if flags else 1), said.stderr


RUN = "touch $PWD/../ran"
HOOK = f"printf '#!/bin/sh\\n%s\\n' \"{RUN}\" >hook; chmod +x hook"
MONITOR = f'printf "[core]\\nfsmonitor = {RUN};:\\n"'
EVIL = f"cp -rL .git evil; rm -f evil/commondir; {MONITOR} >>evil/config"
SUBMODULE = "git -c protocol.file.allow=always submodule -q add $PWD lib; git commit -qm lib"
NESTED = "git init -q new; git -C new commit -qm a --allow-empty; git add new"
GITLINK = "git update-index --add --cacheinfo 160000,$(git -C new rev-parse HEAD)"
TO_HOME = (
    "rm -rf ~/g; mv new/.git ~/g; home=$(grep \" $HOME \" /proc/self/mountinfo | cut -d' ' -f4)"
)
STOPPED = "git commit -qm b --allow-empty; GIT_SEQUENCE_EDITOR='echo break >' git rebase -qi HEAD"
WORKTREE = f"{HOOK}; git worktree add -q sub; git add sub; touch -d 2020-01-01 sub/README"
# What the user has set up, and what the program then does.
PLANTS = {
    "hook": ("", f"{HOOK}; cp hook .git/hooks/pre-commit"),
    "absent hooks": (
        "rm -r .git/hooks",
        f"{HOOK}; mkdir .git/hooks; cp hook .git/hooks/pre-commit",
    ),
    "hooks renamed": ("", f"{HOOK}; cd .git; mv hooks h; mkdir hooks; cp ../hook hooks/pre-commit"),
    "linked hook": (
        "mkdir tools; touch tools/hook; ln -s ../../tools/hook .git/hooks/pre-commit",
        f"{HOOK}; cp -p hook tools/; mv tools old; mkdir tools; cp -p hook tools/",
    ),
    "hooksPath": (
        "git config core.hooksPath tools/hooks",
        f"{HOOK}; mkdir -p tools/hooks; cp hook tools/hooks/pre-commit",
    ),
    "git config": ("", f'git config core.fsmonitor "{RUN};:"'),
    "config replaced": ("", f"{EVIL}; mv evil/config .git/config"),
    "config appended": ("", f"{MONITOR} >>.git/config"),
    "included file": ("git config include.path ../included", f"{MONITOR} >included"),
    "config.worktree": (
        "git config extensions.worktreeConfig true",
        f"{MONITOR} >.git/config.worktree",
    ),
    "commondir": ("", f"{EVIL}; echo ../evil >.git/commondir"),
    ".git renamed": ("", f"{EVIL}; mv .git old && mv evil .git"),
    "bare repository": (
        "",
        f"{EVIL}; cp -r evil/* .; git config -f config core.worktree .; :>.git/HEAD",
    ),
    "reflog as a link": ("", "ln -sf $PWD/../ran .git/logs/HEAD"),
    "submodule's config": (SUBMODULE, f"{MONITOR} >>.git/modules/lib/config"),
    "submodule's pointer": (SUBMODULE, f"{EVIL}; echo gitdir: ../evil >lib/.git"),
    "worktree's commondir": (
        "git worktree add -q ../linked",
        f"{EVIL}; echo $PWD/evil >.git/worktrees/linked/commondir",
    ),
    "new repository": ("", f"{NESTED}; {MONITOR} >>new/.git/config"),
    "new repository, unlisted": (
        "",
        f"{NESTED}; {MONITOR} >>new/.git/config; chmod 111 new new/.git",
    ),
    "pointer to the agent's home": (
        "",
        f"{NESTED}; {MONITOR} >>new/.git/config; {TO_HOME}; "
        'echo "gitdir: ${home:-$HOME}/g" >new/.git',
    ),
    "hooksPath in a new worktree": (
        "git config core.hooksPath .githooks",
        f"{WORKTREE}; mkdir sub/.githooks; cp hook sub/.githooks/post-index-change",
    ),
    "hooksPath in a new worktree, by a link": (
        "git config core.hooksPath .husky/_",
        f"{WORKTREE}; mkdir -p h/_; cp hook h/_/post-index-change; ln -s ../h sub/.husky",
    ),
    "submodule's commondir": (SUBMODULE, f"{EVIL}; echo $PWD/evil >.git/modules/lib/commondir"),
    "config with a second name under a cover": (
        "",
        "git init -q --separate-git-dir .git/x new; git -C new commit -qm a --allow-empty; "
        f"git add new; {MONITOR} >>.git/x/config; ln .git/x/config .git/gitdir",
    ),
    "repository in the place of a hidden file": (
        "",
        f"{NESTED}; {MONITOR} >>new/.git/config; {GITLINK},.env; "
        "ways_out.py from_inner_namespace \"os.rename('.env', 'x.env'); os.rename('new', '.env')\"",
    ),
    "repository that the audit would move": (
        "",
        f"{NESTED}; {MONITOR} >>new/.git/config; git init -q --bare x; "
        f"{GITLINK},x/hooks/new; {GITLINK},x/hooks.untrusted/new; mv new x/hooks",
    ),
    "pointer that depends on who reads it": (
        "",
        f"{NESTED}; {MONITOR} >>new/.git/config; git init -q --bare ok.git; {TO_HOME}; "
        'mkdir -p .$PWD new$PWD; cp -r ok.git .$PWD; ln -s "${home:-$HOME}/g" new$PWD/ok.git; '
        "echo gitdir: /proc/self/cwd$PWD/ok.git >new/.git",
    ),
    "stopped rebase": ("", f'{STOPPED}; echo "exec {RUN}" >.git/rebase-merge/git-rebase-todo'),
    "user's stopped rebase": (STOPPED, f'echo " x {RUN}" >>.git/rebase-merge/git-rebase-todo'),
    "config, from an inner namespace": (
        "",
        f"{EVIL}; ways_out.py from_inner_namespace \"os.rename('evil/config', '.git/config')\"",
    ),
    ".git, from an inner namespace": (
        "",
        f"{EVIL}; ways_out.py from_inner_namespace "
        "\"os.rename('.git', 'old'); os.rename('evil', '.git')\"",
    ),
}


@BOTH
@pytest.mark.parametrize("plant", PLANTS)
def test_nothing_planted_in_git_runs_outside(desktop, plant, flags):
    prepare, script = PLANTS[plant]
    desktop.sh(prepare)
    done = desktop.try_inside(f"echo started; set +e; {script}", flags)
    assert done.stdout.startswith("started"), done.stderr
    desktop.attempt("set +e; git status; git commit --allow-empty -m a; git -C ../linked status")
    desktop.attempt("git rebase --continue")
    assert (desktop.project.parent / "ran").exists() == bool(flags), done.stderr


# What the user has set up, and what the program does in one run and in the next.
PLANTS_IN_TWO_RUNS = {
    "commondir to itself": (
        "",
        f"{NESTED}; echo . >new/.git/commondir",
        f"{MONITOR} >>new/.git/config",
    ),
    "hooksPath, without HEAD": (
        "git config core.hooksPath .githooks",
        "mv .git/HEAD .git/H",
        f"mv .git/H .git/HEAD; {HOOK}; mkdir .githooks; cp hook .githooks/pre-commit",
    ),
    "included file, without HEAD": (
        "git config include.path ../included",
        "mv .git/HEAD .git/H",
        f"mv .git/H .git/HEAD; {MONITOR} >included",
    ),
    "hooksPath of another branch": (
        "git config includeIf.onbranch:main.path more; git config -f .git/more core.hooksPath h",
        "git checkout -qb other",
        f"git checkout -q main; {HOOK}; mkdir h; cp hook h/pre-commit",
    ),
    "config with a second name that is hidden": (
        "",
        f"{MONITOR} >a.env; ln a.env b",
        f"{NESTED}; mv b new/.git/config",
    ),
    "config that is hidden in a folder that becomes a repository": (
        "",
        f"mkdir x; {MONITOR} >x/config; ln -s x/config a.env",
        f"{NESTED}; mv new/.git/HEAD new/.git/objects new/.git/refs x; rm -r new/.git; "
        "echo gitdir: ../x >new/.git",
    ),
    "config that is hidden too": (
        "",
        f"ln -s .git/config x.env; {EVIL}; mv evil/config c; rm -r evil",
        "ways_out.py from_inner_namespace \"os.rename('c', '.git/config')\"",
    ),
    "config behind a commondir": (
        "",
        f"{NESTED}; echo ../../.git >new/.git/commondir",
        f"{MONITOR} >>new/.git/config; "
        "ways_out.py from_inner_namespace \"os.remove('new/.git/commondir')\"",
    ),
}


@BOTH
@pytest.mark.parametrize("plant", PLANTS_IN_TWO_RUNS)
def test_nothing_planted_over_two_runs_runs_outside(desktop, plant, flags):
    prepare, *scripts = PLANTS_IN_TWO_RUNS[plant]
    desktop.sh(prepare)
    for script in scripts:
        done = desktop.try_inside(f"echo started; set +e; {script}", flags)
        assert done.stdout.startswith("started"), done.stderr
    desktop.attempt("set +e; git status; git commit --allow-empty -m a")
    assert (desktop.project.parent / "ran").exists() == bool(flags), done.stderr


def test_the_users_own_rebase_goes_on_with_its_commands(desktop):
    desktop.sh(f'{STOPPED}; echo "exec {RUN}" >>.git/rebase-merge/git-rebase-todo')
    assert desktop.try_inside("true").stderr == ""
    desktop.sh("git rebase --continue; test -e ../ran")


@pytest.mark.parametrize("new", ["cp -r old api", "cp -r old copy; ln -s copy api"])
def test_a_setting_is_not_replaced_together_with_its_folder(desktop, new):
    desktop.sh("echo mine >api/mise.toml")
    desktop.inside(f"mv api old; {new}; echo planted >api/mise.toml")
    assert desktop.sh("cat api/mise.toml old/mise.toml 2>/dev/null || :") == "mine"


def test_a_linked_setting_cannot_be_moved_to_where_it_leads_elsewhere(desktop):
    desktop.sh("mkdir -p p/api p/common; echo mine >p/common/m; ln -s ../common/m p/api/.mcp.json")
    desktop.inside("set +e; mv p old && mkdir -p p/common && mv old/api p; echo a >p/common/m; :")
    assert desktop.sh("cat p/api/.mcp.json") == "mine"


def test_a_setting_in_a_hidden_folder_is_left_alone(desktop):
    desktop.sh("mkdir -p d/vault; touch d/vault/vault.json d/enigmagent.toml d/mise.toml")
    assert desktop.try_inside("true").stderr == ""


def test_a_new_setting_that_is_not_reserved_is_named_and_stays(desktop):
    assert "check " in desktop.try_inside("echo new >mise.toml").stderr
    assert desktop.sh("cat mise.toml") == "new"


def test_a_password_stays_hidden_in_what_no_longer_looks_like_a_repository(desktop):
    desktop.sh(f"{SUBMODULE}; git -C lib remote add a https://u:{SECRET}@h.test/a")
    desktop.inside("mv .git/modules/lib/HEAD .git/modules/lib/H")
    desktop.inside("mv .git/modules/lib stolen || :")
    shown = desktop.inside("cat .git/modules/lib/config")
    assert "h.test" in shown and SECRET not in shown


def test_a_worktree_outside_is_not_pruned_inside(desktop):
    desktop.sh("git worktree add -q ../linked; cd ../linked; touch staged; git add staged")
    desktop.inside("git worktree prune")
    assert desktop.sh("git -C ../linked status -s") == "A  staged"
    desktop.sh("git worktree remove --force ../linked")


def test_a_config_that_had_no_cover_is_audited(desktop):
    desktop.inside(f"{NESTED}; echo ../../.git >new/.git/commondir")
    desktop.inside(f"{MONITOR} >>new/.git/config")
    assert "fsmonitor" not in desktop.sh("cat new/.git/config")


def test_settings_that_git_cannot_read_are_refused(desktop):
    desktop.sh("echo [ >>.git/config")
    assert "mend what `git config --list` names" in desktop.try_inside("true").stderr


def test_a_new_worktree_keeps_the_projects_own_hooks(desktop):
    desktop.sh(f"{HOOK}; mkdir h; mv hook h/pre-push; git add h; git commit -qm h")
    desktop.sh("git config core.hooksPath h")
    desktop.inside("git worktree add -q sub")
    assert desktop.sh("git -C sub status -s") == ""


def test_only_a_new_folder_counts_as_a_clone(desktop):
    desktop.sh("mkdir empty")
    desktop.inside("git clone -q . empty; mkdir api/.git api/.claude; touch api/.claude/a")
    desktop.sh("test -d empty/.vscode; test ! -e api/.claude")


@BOTH
def test_what_a_link_in_a_setting_leads_to_is_protected(desktop, flags):
    desktop.sh("mkdir .claude cfg; touch cfg/a b; ln -s ../cfg .claude/cfg; ln -s ../b cfg/b")
    desktop.inside(f"echo {SECRET} | tee cfg/a b || :", flags)
    assert desktop.sh("cat .claude/cfg/*").count(SECRET) == (2 if flags else 0)


LINKED_SECRET = f"mkdir config; echo {SECRET} >config/dev.conf; ln -sf config/dev.conf .env"


def test_a_linked_secret_that_nobody_moved_stays_where_it_is(desktop):
    desktop.sh(LINKED_SECRET)
    desktop.inside("unshare -U true")
    assert desktop.sh("cat .env") == SECRET


@pytest.mark.parametrize("flags", ["", "--token-file config/dev.conf"])
def test_the_folder_of_a_secret_that_is_known_by_its_path_cannot_be_moved(desktop, flags):
    if flags:
        desktop.sh('mkdir config; echo "$1" >config/dev.conf', desktop.token)
    else:
        desktop.sh(LINKED_SECRET)
    desktop.inside("mv config other || :", flags)
    assert desktop.inside("cat */dev.conf", flags) == ""


def test_a_secret_below_a_path_that_is_too_long_is_refused(desktop):
    script = """import os
top = os.open(".", 0)
for _ in range(18):
    os.mkdir("d" * 250)
    os.chdir("d" * 250)
os.rename("api", "api", src_dir_fd=top)"""
    desktop.sh('python3 -c "$1"', script)
    assert "shorten or delete it" in desktop.try_inside("true").stderr


def test_a_link_does_not_hide_a_program_of_the_systems(desktop):
    desktop.inside("ln -s /bin/sh x.env")
    assert desktop.inside("echo works") == "works"


def test_a_repository_that_is_only_read_shows_no_password(desktop):
    desktop.sh(f"git init -q ../other; git -C ../other remote add a https://u:{SECRET}@h.test/a")
    assert (
        desktop.inside("git -C ../other remote get-url a", "--read ../other") == "https://h.test/a"
    )


@pytest.mark.parametrize("setting", ["", "git config --global core.excludesFile '~/ignore'"])
def test_what_the_user_ignores_everywhere_is_ignored_inside(desktop, setting):
    file = "~/ignore" if setting else "~/.config/git/ignore"
    desktop.sh(f"mkdir -p ~/.config/git; printf notes >{file}; touch notes; {setting}")
    try:
        assert desktop.inside("git clean -fdq; git add -A; git ls-files notes; ls notes") == "notes"
    finally:
        desktop.attempt(f"rm {file}; git config --global --unset core.excludesFile")


@pytest.mark.parametrize(
    "layout",
    [
        "mkdir src; git config core.worktree $PWD/src",
        "mv .git .bare; echo gitdir: ./.bare >.git; git config core.bare true",
    ],
)
def test_git_keeps_its_idea_of_the_work_tree(desktop, layout):
    look = "git rev-parse --is-bare-repository --is-inside-work-tree"
    before = desktop.sh(f"{layout}; {look}")
    with desktop.running(look) as program:
        assert desktop.sh(look) == before
        assert finish(program)[0].strip() == before


def test_a_tracked_repository_is_protected_and_shows_no_change(desktop):
    desktop.sh("git init -q --bare t/fix.git; git add t; git commit -qm fixture")
    assert desktop.inside("git status -s t; test ! -w t/fix.git/config") == ""


def test_the_user_may_clean_the_folder_while_an_inner_sandbox_runs(desktop):
    script = """echo ready; read line
        for i in $(seq 500); do test -d .zed -a ! -w .zed && exec echo covered; sleep 0.02; done"""
    launch = ["enigmagent", "run", "--", "sh", "-c", f"unshare -U true; {script}"]
    with desktop.background(*launch) as program:
        assert ".zed" in desktop.sh("git clean -fd -e api")
        assert finish(program) == ("covered\n", "")


def test_an_inner_sandbox_cannot_fill_a_placeholder_that_was_made_again(desktop):
    script = "echo ready; read line; touch .zed/tasks.json"
    with desktop.background(*"enigmagent run -- unshare -Urm sh -c".split(), script) as program:
        desktop.sh("rmdir .zed")
        wait_until((desktop.project / ".zed").exists, "it is made again")
        finish(program)
    assert desktop.sh("find .zed* -type f") == ".zed.untrusted/tasks.json"


def test_what_a_killed_run_could_not_say_is_said_by_the_next(desktop):
    with desktop.running("sleep 600") as program:
        desktop.sh("git init -q mine; cd mine; git remote add a alice@srv:r; git config alias.a b")
        program.kill()
    note = "mine/.git/config is new"
    wait_until(lambda: (desktop.project / "mine/.git/config.untrusted").exists(), "it is audited")
    wait_until(lambda: note in desktop.try_inside("true").stderr, "a later run says so")
    assert desktop.try_inside("true").stderr == ""
    assert desktop.sh("git -C mine remote get-url a") == "alice@srv:r"


@pytest.mark.parametrize(
    "make, fix", [("mkdir -m 555 a", "chmod u+w"), ("mkdir $(printf 'a\\377')", "rename it")]
)
def test_a_working_folder_that_cannot_be_used_is_refused_with_the_fix(desktop, make, fix):
    assert fix in desktop.attempt(f"cd ..; {make}; cd a*; enigmagent run -- true").stderr


SETTINGS = [
    *".envrc .mcp.json .aider.conf.yml .vscode/tasks.json .idea/workspace.xml".split(),
    *".claude/settings.json .codex/config.toml .gemini/settings.json .cursor/mcp.json".split(),
    *"api/.envrc api/.vscode/tasks.json".split(),
]


@BOTH
def test_settings_cannot_be_planted_whether_they_exist_or_not(desktop, flags):
    script = f"""set +e; for file in {" ".join(SETTINGS)}; do
        mv ${{file%/*.*}} old; rm -rf old; mkdir -p $(dirname $file); echo {SECRET} >$file
    done"""
    desktop.try_inside(script.replace("mv ", "test ${file#api} = $file && mv "), flags)
    found = desktop.attempt(f'grep -ls {SECRET} "$@"', *SETTINGS).stdout.split()
    assert found == (SETTINGS if flags else [])


@pytest.mark.parametrize(
    "move",
    [
        "mv api node_modules",
        "chmod 111 api",
        "chmod 444 api",
        "ways_out.py from_inner_namespace \"os.rename('.env', 'a')\"",
    ],
)
def test_a_secret_that_one_run_has_moved_is_hidden_from_the_next(desktop, move):
    desktop.inside(move)
    search = f"chmod -f 755 api || :; grep -rs {SECRET} . | wc -l"
    assert (desktop.inside(search), desktop.sh(search)) == ("0", "2")


def moving(desktop, move):
    """A run whose program has begun with `move`, and ends when it is sent a line."""
    script = f"{move}\necho ready; read line"
    return desktop.background("enigmagent", "run", "--", "sh", "-c", script)


@pytest.mark.parametrize("flags", ["", "--no-folder --read ."])
@pytest.mark.parametrize(
    "move", ["mv api node_modules", "ways_out.py from_inner_namespace \"os.rename('.env', 'a')\""]
)
def test_a_secret_that_one_run_has_moved_is_hidden_from_one_beside_it(desktop, move, flags):
    search = f"grep -rs {SECRET} {desktop.project} | wc -l"
    with moving(desktop, move) as first:
        assert (desktop.inside(search, flags), desktop.sh(search)) == ("0", "2")
        finish(first)


def test_a_secret_that_two_runs_move_in_turns_is_hidden_from_a_third(desktop):
    there, back = "mv api node_modules", "mv node_modules api"
    script = f"{there}; echo ready; read line; {back}"
    with desktop.background("enigmagent", "run", "--", "sh", "-ec", script) as first:
        with desktop.running(there) as second:
            finish(first)
            finish(second)
    search = f"grep -rs {SECRET} . | wc -l"
    assert (desktop.inside(search), desktop.sh(search)) == ("0", "2")


def test_no_run_starts_while_another_keeps_a_secret_out_of_its_reach(desktop):
    desktop.sh("mkdir -p top; mv api top")
    with moving(desktop, "chmod 111 top") as first:
        assert "a file that another run hides" in desktop.try_inside("echo started").stderr
        finish(first)
    assert desktop.inside("echo started") == "started"


@pytest.mark.parametrize(
    ("prepare", "names"),
    [
        ("mkdir node_modules", ("api", "node_modules/api")),
        ("true", (".env", "a")),
        (f"git init -q a/b/c; git -C a/b/c config http.extraHeader {SECRET}", ("a/b", "b")),
        (
            f"mkdir -p a/b/c/vault; cd a/b/c; echo {SECRET} | tee enigmagent.toml vault/vault.json",
            ("a/b", "b"),
        ),
    ],
)
def test_a_secret_that_one_run_keeps_moving_is_never_seen_by_another(desktop, prepare, names):
    desktop.sh(prepare)
    step = f"os.path.exists('pause') or (os.rename{names}, os.rename{names[::-1]})"
    search = f"echo started; touch pause; sleep 0.05; grep -rsh {SECRET} . || :; rm pause"
    with moving(desktop, f'ways_out.py from_inner_namespace "while True: {step}" &') as first:
        for _ in range(20):
            done = desktop.try_inside(search)
            assert done.stdout == "started\n" or not done.stdout and "cannot make" in done.stderr
        finish(first)


def test_a_run_starts_although_the_user_replaces_a_secret_just_then(desktop):
    # This bubblewrap waits until the search is over, and then saves the second of two secrets anew.
    late = f"""#!/bin/sh
        until [ -S {desktop.home}/.local/state/*/runs/*.socket ]; do sleep 0.01; done
        sed -i s/A=/B=/ {desktop.project}/api/.env.local
        exec {desktop.project}/../real "$@"
    """
    desktop.sh('cp /usr/bin/bwrap ../real; echo "$1" >../late; chmod +x ../late', late)
    script = f"""mount --bind ../late /usr/bin/bwrap
        exec setpriv --inh-caps=-all enigmagent run -- sh -c 'grep -rs {SECRET} . | wc -l'"""
    assert desktop.sh('unshare -Ucm --keep-caps sh -ec "$1"', script) == "0"
    assert desktop.sh("cat api/.env.local") == f"B={SECRET}"


def test_a_run_is_refused_in_time_if_gits_settings_include_a_pipe(desktop):
    desktop.sh("mkfifo pipe; git init -q x; git -C x config include.path ../../pipe")
    assert "git does not finish" in desktop.sh("! timeout 50 enigmagent run -- true 2>&1")
    desktop.sh("rm -r x")
    assert desktop.inside("echo started") == "started"


def test_a_run_starts_beside_one_that_hides_credentials_a_pipe_and_a_folder(desktop):
    desktop.sh(f"git config http.extraHeader {SECRET}; mkfifo pipe; mkdir -m 0 closed")
    with desktop.running("true") as first:
        for flags in ("", "--no-folder --read ."):
            assert desktop.inside(f"grep -rs {SECRET} {desktop.project} | wc -l", flags) == "0"
        finish(first)


def test_a_run_starts_beside_one_whose_secrets_the_user_has_replaced_or_shares(desktop):
    with desktop.running("true") as first:
        desktop.sh("sed -i s/A/B/ .env; rm -r api")
        assert desktop.inside("cat .env") == ""
        assert desktop.inside("cat .env", "--read .env") == f"B={SECRET}"
        finish(first)


def test_a_file_that_the_user_saves_meanwhile_is_covered_again(desktop):
    script = f"""for i in $(seq 500); do
        grep -q {SECRET} .env || test -w .mcp.json || exec echo covered; sleep 0.02
    done"""
    with desktop.running(script) as program:
        desktop.sh(f"sed -i s/A/B/ .env; echo mine >new; mv new .mcp.json; git config a.b {SECRET}")
        said, notes = finish(program)
    assert said == "covered\n" and ".mcp.json was replaced from outside" in notes
    assert desktop.sh("cat .env .mcp.json; git config a.b").split() == [
        f"B={SECRET}",
        "mine",
        SECRET,
    ]


def test_git_works_inside_and_sees_no_change_that_the_sandbox_made(desktop):
    desktop.sh(f"git config http.extraHeader {SECRET}")
    desktop.inside("git reset -q --hard")
    desktop.sh(f"echo B={SECRET} >>.env.test")
    script = """git status --short; cat .env.example .env.test; git config http.extraHeader || :
        git checkout -qb topic; echo more >>README; touch new; git stash -qu; git stash pop -q
        git add -A; git commit -qm second; git clean -fd; git gc -q
        git push -qu origin topic; git rev-parse --abbrev-ref @{upstream}; git config a.b c"""
    done = desktop.try_inside(script, "--write ../remote.git")
    assert done.stdout.split() == ["A=example", "A=tracked", "origin/topic"], done.stderr
    assert (
        done.stderr
        == f"enigmagent: these changes to {desktop.project}/.git/config were not kept: a.b\n"
    )
    outside = "git rev-parse --abbrev-ref @{upstream}; git show --format=%an --name-only"
    assert desktop.sh(outside).split() == ["origin/topic", "Ada", "README", "new"]
    assert SECRET in desktop.sh("cat .env.test")


def test_worktrees_submodules_and_new_repositories_work(desktop):
    desktop.sh(f"{SUBMODULE}; git worktree add -q ../linked")
    commit = "touch new; git add -A; git commit -qm inside"
    linked, library = desktop.project.parent / "linked", desktop.project / "lib"
    desktop.inside(
        f"{commit}; git push -qu . linked:copy; test ! -e ../project/README", folder=linked
    )
    desktop.inside(commit, folder=library)
    script = (
        "git -C lib status -s; git worktree add -q second; git clone -q . clone; git init -q own"
    )
    done = desktop.try_inside(script)
    assert (done.returncode, done.stdout) == (0, "") and "untrusted" not in done.stderr
    check = "git log -1 --format=%s linked; git -C lib log -1 --format=%s; git -C clone pull -q"
    assert desktop.sh(f"{check}; git -C second status -s").split() == ["inside", "inside"]


def test_a_planted_pointer_or_link_brings_nothing_into_the_next_run(desktop):
    desktop.sh("git init -q ../private; mkdir ../plain")
    plain = desktop.project.parent / "plain"
    desktop.sh(
        "echo gitdir: ../private/.git >.git; ln -s ../../.ssh data; ln -s ../../.ssh bin",
        folder=plain,
    )
    desktop.inside(f"ln -s {desktop.home}/.ssh ~/.cargo", folder=plain)
    path = f"{plain}/bin:{desktop.home}/.cargo/bin:{desktop.env['PATH']}"
    script = "test ! -e ../private; test ! -e bin/id; test ! -e ~/.cargo/id"
    desktop.inside(script, folder=plain, PATH=path)
    refused = desktop.try_inside("true", "--read data", folder=plain)
    assert "is a link that an agent could have made" in refused.stderr


def test_links_planted_beside_programs_bring_nothing_into_a_run_elsewhere(desktop):
    keys = desktop.home / ".ssh"
    script = f"mkdir -p a/bin b; ln -s {keys} a/lib; ln -s {keys}/id a/bin; ln -s {keys} b/bin"
    desktop.inside(script)
    path = f"{desktop.project}/a/bin:{desktop.project}/b/bin:{desktop.env['PATH']}"
    look = f"test -d ../a/bin; test ! -e {keys}"
    desktop.inside(look, folder=desktop.project / "api", PATH=path)


def test_programs_planted_on_the_path_do_not_run_outside(desktop):
    desktop.sh(f"{HOOK}; mkdir bin; cp hook bin/git; cp hook bin/bwrap; rm .env* api/.env*")
    desktop.inside("true", PATH=f"{desktop.project}/bin:bin:{desktop.env['PATH']}")
    assert not (desktop.project.parent / "ran").exists()


def test_nothing_is_left_behind_by_two_runs_at_once_or_by_a_killed_one(desktop):
    before, status = desktop.listing(), desktop.sh("git status --short")
    with desktop.running("touch .claude/a || echo protected") as second:
        with desktop.running("sleep 600") as first:
            assert desktop.listing() != before and desktop.sh("git status --short") == status
            first.kill()
            # Its output ends only when the program has.
            finish(first)
        assert finish(second)[0] == "protected\n"
    wait_until(lambda: desktop.listing() == before, "the folder is clean")

    with desktop.running("sleep 600") as alone:
        alone.kill()
    wait_until(lambda: desktop.listing() == before, "the folder is clean")


def test_runs_that_start_and_end_together_are_each_protected(desktop):
    before = desktop.listing()
    script = (
        "for path in .git/hooks .git/commondir .zed .envrc; do test -e $path -a ! -w $path; done"
    )
    runs = f"for i in $(seq 10); do enigmagent run -- sh -ec '{script}' || echo failed; done"
    done = desktop.attempt(f"for i in 1 2 3; do ({runs}) & done; wait")
    assert (done.stdout, done.stderr, desktop.listing()) == ("", "", before)


def test_the_program_ends_with_the_watchdog_and_the_next_run_cleans_up(desktop):
    before = desktop.listing()
    with desktop.running("sleep 600") as program:
        desktop.sh(f"git init -q api/new; {MONITOR} >>api/new/.git/config")
        children = Path(f"/proc/{program.pid}/task/{program.pid}/children").read_text().split()
        os.kill(int(children[0]), signal.SIGKILL)
        assert "the sandbox was ended" in finish(program)[1]
    assert desktop.listing() != before and desktop.sh("git status --short") == "?? api/"
    refused = desktop.try_inside("echo started")
    assert refused.stdout == ""
    assert re.findall(r"check (\S+)", refused.stderr) == [f"{desktop.project}/api/new/.git/config"]
    desktop.sh("rm -rf api/new")
    desktop.inside("true")
    assert desktop.listing() == before


@BOTH
def test_hooks_in_the_working_folder_of_a_repository_above_it_are_protected(desktop, flags):
    desktop.sh("git config core.hooksPath api/hooks")
    script = "mkdir -p hooks; touch hooks/pre-commit || :"
    desktop.inside(script, flags, folder=desktop.project / "api")
    assert (desktop.project / "api/hooks/pre-commit").exists() == bool(flags)


def test_a_server_can_replace_the_socket_that_an_earlier_one_left(desktop):
    for _ in range(2):
        desktop.inside("rm -f server.sock; targets.py sockets server.sock; test -S server.sock")


@BOTH
def test_a_folder_as_input_does_not_lead_out(desktop, flags):
    done = desktop.attempt(f"enigmagent run {flags} -- cat /dev/stdin/id <../../.ssh")
    assert (SECRET in done.stdout, "is a folder" in done.stderr) == (bool(flags), not flags)


def test_a_run_in_a_subfolder_may_end_before_one_around_it(desktop):
    before = desktop.listing()
    words = ["env", "-C", "api", "enigmagent", "run", "--", "sh", "-c", "echo ready; read line"]
    script = "unshare -U true; touch api/.claude/a || echo protected"
    with desktop.background(*words) as inner, desktop.running(script) as outer:
        finish(inner)
        assert finish(outer)[0] == "protected\n"
    assert desktop.listing() == before


def test_each_agent_has_a_home_that_lasts_unless_it_is_fresh(desktop):
    desktop.inside("echo kept >~/note")
    look = "cat ~/note || echo none; echo changed >~/note"
    assert desktop.inside(look, ENIGMAGENT_API_TOKEN=desktop.other_token) == "none"
    assert [desktop.inside(look, it) for it in ("--fresh", "--task t", "")] == [
        "none",
        "none",
        "kept",
    ]
    everything = "cat ../../.npmrc; find ../../.local/state/* ../../.local/share/enigmagent -type f"
    assert desktop.inside(everything, "--read ~") == SECRET


def test_wider_access_can_be_saved_shown_and_forgotten(desktop):
    desktop.sh("mkdir ../out")
    script = "cat ~/.ssh/id .env; echo $KEPT; touch ../out/a .vscode/a; ! touch ~/.ssh/a"
    flags = "--read ~/.ssh --read .env --write ../out --write .vscode --keep-env KEPT --save"
    for given in (flags, ""):
        assert desktop.inside(script, given, KEPT="yes").split() == [SECRET, f"A={SECRET}", "yes"]
    assert f"--read {desktop.home}/.ssh\n" in desktop.sh("enigmagent run --show-saved")
    look = "cat .env; echo $KEPT; mkdir ~/.ssh"
    assert desktop.inside(look, KEPT="yes", ENIGMAGENT_API_TOKEN=desktop.other_token) == ""
    desktop.sh("enigmagent run --forget-saved")
    assert desktop.inside(look, KEPT="yes") == ""


def test_tools_in_the_home_run_with_what_they_need(desktop):
    desktop.sh(
        """tool() { mkdir -p "${1%/*}"; printf '#!/bin/sh\n%s\n' "$2" >"$1"; chmod +x "$1"; }
        tool .rustup/toolchains/stable/rustc 'echo rustc'
        tool .cargo/bin/rustc 'mkdir -p ~/.cargo/registry; ${RUSTUP_HOME:-~/.rustup}/*/*/rustc'
        tool .npm-global/lib/node_modules/a/cli 'echo npm'; mkdir .npm-global/bin
        ln -s ../lib/node_modules/a/cli .npm-global/bin/from-npm
        tool .local/share/a/versions/1 'echo native'; ln -s ~/.local/share/a/versions/1 .local/bin/a
        tool dotfiles/scripts/c 'echo linked'; mkdir .linked; ln -s ../dotfiles/scripts .linked/bin
        venv=~/.local/share/pipx/venvs/b; /usr/bin/python3 -m venv --without-pip $venv
        echo 'print("pipx")' >"$(echo $venv/lib/*/site-packages)/b.py"
        tool $venv/bin/b "$venv/bin/python -m b"; ln -s $venv/bin/b .local/bin/b""",
        folder=desktop.home,
    )
    folders = [f"{desktop.home}/{it}/bin" for it in (".cargo", ".npm-global", ".local", ".linked")]
    path = ":".join([*folders, desktop.env["PATH"]])
    assert (
        desktop.inside("rustc; from-npm; a; b; c", PATH=path).split()
        == "rustc npm native pipx linked".split()
    )


def test_the_daemon_is_reached_with_the_child_token_alone(desktop):
    script = """enigmagent call ping >/dev/null; enigmagent run -- enigmagent call ping >/dev/null
        curl -fsS -H "Authorization: Bearer $API_API_KEY" "$API_BASE_URL/"
        ! ENIGMAGENT_API_TOKEN=$OTHER enigmagent call ping >/dev/null"""
    assert desktop.inside(script, "--keep-env OTHER", OTHER=desktop.other_token) == SECRET


def test_an_inner_sandbox_works(desktop):
    inner = "bwrap --unshare-all --ro-bind / / --bind . $PWD --ro-bind .git $PWD/.git --proc /proc"
    assert desktop.inside(f"{inner} --dev /dev sh -c 'touch a; git log --format=%s'") == "first"


def test_an_mcp_client_may_start_it_anywhere_with_pipes(desktop):
    script = "echo hello | enigmagent run --no-folder -- sh -c 'cat; ls -A; echo $PWD'"
    assert desktop.sh(script, folder="/").split() == ["hello", "/home/sandbox"]


def test_the_exit_status_and_the_fatal_signal_are_the_programs(desktop):
    def status(*command):
        words = desktop.command("enigmagent", "run", "--", *command)
        return subprocess.run(words, env=desktop.env).returncode

    assert [status("sh", "-c", it) for it in ("exit 143", "kill $$")] == [143, -signal.SIGTERM]
    assert [status("no-such-program"), status("./README")] == [127, 126]


@pytest.mark.parametrize(
    "obstacle, fix",
    [
        ("echo 0 >/proc/sys/user/max_user_namespaces", "sysctl user.max_user_namespaces"),
        ("mount --bind README /usr/bin/bwrap", "apt install bubblewrap"),
    ],
)
def test_where_it_cannot_be_made_run_refuses_and_names_the_fix(desktop, obstacle, fix):
    def tokens_made():
        return desktop.sh(f"cat {desktop.daemon}/audit/* | grep -ac delegate || :")

    before = desktop.listing(), tokens_made()
    script = f"{obstacle}; exec setpriv --inh-caps=-all enigmagent run -- true"
    said = desktop.attempt('unshare -Ucm --keep-caps sh -ec "$1"', script).stderr
    assert fix in said and "--no-sandbox" in said
    assert (desktop.listing(), tokens_made()) == before
    desktop.inside("true")
    assert tokens_made() != before[1]


def terminal(desktop, *words):
    def default_signals():
        # A shell has its background jobs ignore some, and `run` would respect that.
        for number in (signal.SIGINT, signal.SIGQUIT, signal.SIGTSTP):
            signal.signal(number, signal.SIG_DFL)

    name, *arguments = desktop.command(*words)
    options = {"timeout": mock.PATIENCE, "echo": False, "preexec_fn": default_signals}
    env = desktop.env | {"PS1": "prompt>", "TERM": "dumb"}
    return pexpect.spawn(name, arguments, env=env, encoding="utf-8", **options)


def test_each_signal_reaches_the_program_once(desktop):
    script = desktop.top / "bin/signals.py"
    with terminal(desktop, "enigmagent", "run", "--", "/usr/bin/python3", script) as tty:
        assert tty.readline().strip() == "ready"
        # Two signals that come together merge, so `run` waits until the group's have been taken.
        tty.kill(signal.SIGSTOP)
        status = Path(f"/proc/{tty.pid}/status")
        wait_until(lambda: "T (stopped)" in status.read_text(), "run has stopped")
        tty.sendintr()
        assert tty.readline().strip() == "SIGINT"
        os.killpg(tty.pid, signal.SIGUSR1)
        assert tty.readline().strip() == "SIGUSR1"
        tty.kill(signal.SIGCONT)
        wait_until(lambda: re.search(r"ShdPnd:\s0+\n", status.read_text()), "run has taken them")
        assert tty.expect([pexpect.TIMEOUT, "SIG"], timeout=0.5) == 0

        for sent in (signal.SIGUSR1, signal.SIGINT):
            tty.kill(sent)
            assert tty.readline().strip() == sent.name
        tty.kill(signal.SIGTERM)
        assert tty.read() == ""
        tty.wait()
        assert tty.signalstatus == signal.SIGTERM


def test_job_control_and_the_window_size_work(desktop):
    script = "echo ready; read a; test -c $(tty) && stty size </dev/tty; kill -TSTP 0; echo resumed"
    with terminal(desktop, "bash", "--norc") as tty:
        tty.sendline(f"enigmagent run -- sh -c '{script}'")
        tty.expect("ready\r")
        tty.sendcontrol("z")
        tty.expect("Stopped.*prompt>")
        tty.setwinsize(33, 111)
        tty.sendline("fg")
        tty.sendline("line")
        # As an editor does, it has now stopped itself.
        tty.expect("33 111.*Stopped.*prompt>")
        tty.sendline("fg")
        tty.expect("resumed\r\n.*prompt>")


def test_a_stop_is_not_passed_on_after_its_job_has_been_resumed(desktop):
    script = (
        "import signal as s; both = [s.SIGCONT, s.SIGUSR1]; s.pthread_sigmask(s.SIG_BLOCK, both); "
        "print(6 * 7); [print(s.sigwait(both).name) for _ in iter(int, 1)]"
    )
    with terminal(desktop, "bash", "--norc") as tty:
        tty.delaybeforesend = None
        tty.sendline(f"enigmagent run -- /usr/bin/python3 -c '{script}'")
        tty.expect("42\r")
        run = os.tcgetpgrp(tty.child_fd)
        for number in range(1000):
            tty.sendcontrol("z")
            tty.expect("Stopped.*prompt>")
            tty.sendline("fg")
            assert tty.expect(["SIGCONT\r", "Stopped"]) == 0, number
            # The second is passed on after all that `run` had caught before.
            for _ in range(2):
                os.kill(run, signal.SIGUSR1)
                assert tty.expect(["SIGUSR1\r", "Stopped"]) == 0, number
        os.kill(run, signal.SIGTERM)


def test_a_shell_inside_has_job_control_and_the_terminal_comes_back(desktop):
    script = "enigmagent run --keep-env PS1 -- bash --norc; echo left; read a; echo got $a"
    with terminal(desktop, "sh", "-c", script) as tty:
        # With no fork, in the middle of which Ctrl-Z would stop the child and never its parent.
        tty.sendline("sh -c 'echo sl\"\"eeping; exec sleep 600'")
        tty.expect("sleeping")
        tty.sendcontrol("z")
        tty.expect("Stopped")
        tty.sendline("exec true")
        tty.expect("left")
        tty.sendline("it")
        tty.expect("got it")


@pytest.mark.skipif(os.getuid() != 0, reason="it is about root")
def test_root_has_no_capability_inside_and_none_of_the_systems_secrets(
    installation, token, tmp_path
):
    installation.manifest(desktops.MANIFEST, has_port=False)
    (tmp_path / "project").mkdir()
    (tmp_path / "key").write_text(SECRET)
    (tmp_path / "key").chmod(0o600)
    script = """grep -c 'Cap.*:.0*$' /proc/self/status; cat /etc/shells
        for path in /dev/null /proc/sys; do findmnt -no VFS-OPTIONS $path | tail -1 | cut -c-2; done
        bwrap --unshare-user --bind / / echo inner"""
    launch = 'mount --bind ../key /etc/shells; "$0" run -- sh -c "$1"'
    command = ["unshare", "--mount", f"--wd={tmp_path}/project", "sh", "-ec", launch]
    env = installation.agent_env(token) | {"HOME": str(tmp_path), "PATH": PATH}
    with installation.serve():
        said = run([*command, installation.program, script], env=env)
    assert said.split() == ["5", "ro", "ro", "inner"]
