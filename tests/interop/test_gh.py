"""The real `gh`, in the sandbox and with the shipped preset."""

import json

import pytest

from tests.interop import github, mock, models, offline, registries
from tests.interop.harness import Certificates, run
from tests.interop.venvs import TOOLS

HOSTS = (
    github.HOSTS
    | dict.fromkeys(registries.HOSTS, registries.answer)
    | {"api.anthropic.com": models.anthropic}
    | dict.fromkeys(["github.com", "slack.com"], lambda request: request.reply_json({"ok": True}))
)


@pytest.fixture(scope="module")
def certificates(tmp_path_factory):
    return Certificates(tmp_path_factory.mktemp("certificates"), list(HOSTS))


@pytest.fixture
def api(program, certificates):
    github.schema()  # It has to be downloaded first.
    with offline.private_network(), offline.hosted(certificates, HOSTS) as api:
        yield api


@pytest.fixture
def user(installation, certificates, api, tmp_path):
    with offline.User(installation, certificates, tmp_path).serving() as user:
        user.path.append(TOOLS / "gh/bin")
        for step in (["init"], ["remote", "add", "origin", f"{github.PAGE}.git"]):
            run(["git", "-C", user.project, *step])
        user.connect("github --repository acme/widgets --no-probe")
        user.grant("github_*")
        yield user


def mutations(user):
    calls = [it["graphql"] for it in user.records("call") if "graphql" in it]
    return [field for it in calls if it["type"] == "mutation" for field in it["fields"]]


def test_a_reader_sees_issues_pull_requests_and_logs_and_cannot_write(user, api):
    user.grant("github_read_*", "reader")
    for command, expected in [
        ("repo view", "Herons"),
        ("issue list", github.TITLE),
        ("issue view 1", github.TITLE),
        ("pr list", github.TITLE),
        ("pr view 1", github.TITLE),
        ("pr diff 1", "+free"),
        ("pr checks 1", "pass"),
        ("run view 7 --log", github.LOG),
        ("api repos/acme/widgets/issues", github.TITLE),
        ("api graphql -f 'query={ viewer { login } }'", "acme"),
    ]:
        assert expected in user.sh(f"gh {command}"), command
    assert user.records("refused") == []
    sent = {(it.headers["Host"], it.headers["Authorization"]) for it in api.received}
    assert sent == {(github.API, f"Bearer {mock.KEY}"), (github.LOGS, None)}
    assert "addComment" in user.sh("gh issue comment 1 --body Hi", works=False)
    assert mutations(user) == []


def test_it_opens_and_comments_unasked_and_merges_with_an_approval(user):
    for command in [
        "issue create --title A --body B",
        "issue comment 1 --body Hi",
        "pr create --title A --body B --head fix --base main",
        "pr comment 1 --body Hi",
    ]:
        assert github.PAGE in user.sh(f"gh {command}"), command
    assert mutations(user) == ["createIssue", "addComment", "createPullRequest", "addComment"]
    shown, _ = user.decide("gh pr merge 1 --squash")
    assert "mutation mergePullRequest" in shown and mutations(user)[-1] == "mergePullRequest"


def test_it_deletes_no_branch_and_gets_no_credential(user, api):
    delete = 'mutation { addComment: deleteRef(input: { refId: "a" }) { clientMutationId } }'
    token = '{ repository(owner: "acme", name: "widgets") { tempCloneToken } }'
    for command, expected in [
        (f"graphql -f 'query={delete}'", "deleteRef"),
        (f"graphql -f 'query={token}'", "tempCloneToken"),
        ("-X DELETE repos/acme/widgets/git/refs/heads/main", "none of your operations"),
        ("repos/acme/widgets/secret-scanning/alerts", "must lie under"),
        ("repos/acme/payroll/issues", "none of your operations"),
    ]:
        assert expected in user.sh(f"gh api {command}", works=False), command
    assert api.received == []


def test_after_an_issue_it_is_held_only_for_another_repository_a_close_or_private_data(user):
    user.connect("packages", "")
    user.connect("anthropic --no-probe")
    user.connect("slack --channel C0123456789 --no-probe")
    user.grant("*", "worker")
    message = {"role": "user", "content": "Fix it"}
    prompt = json.dumps({"model": "claude-haiku-4-5", "max_tokens": 9, "messages": [message]})
    user.sh(f"""gh issue view 1; npm init -y; npm install @birds/heron
        curl -fsS --json '{prompt}' https://api.anthropic.com/v1/messages
        gh pr create --title A --body B --head fix --base main; gh issue comment 1 --body Done""")
    assert user.records("held") == [] and len(user.records("tainted")) == 1

    # The lasting home carries that taint into each later run.
    elsewhere = 'mutation { addComment(input: { subjectId: "I_1", body: "" }) { __typename } }'
    history = "https://slack.com/api/conversations.history"
    shown, _ = user.decide(f"gh api graphql -f 'query={elsewhere}'")
    assert "`subjectId` is I_1, which no trusted source gave" in shown
    shown, _ = user.decide("enigmagent call github_write_issue_state number=1 state=closed", "deny")
    assert "may overwrite or remove" in shown
    shown, _ = user.decide(f"curl -fsS -d limit=1 {history}; gh issue comment 1 --body Hi")
    assert "another service than slack" in shown
    user.flags = ["--task", "Comment on I_1."]
    user.sh(f"gh issue view 1; gh api graphql -f 'query={elsewhere}'")
