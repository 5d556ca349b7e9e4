"""A mock of GitHub's API. GraphQL is validated and run against GitHub's published schema."""

import functools
import io
import json
import zipfile

import graphql

from tests.interop.test_presets import sources

API, LOGS = "api.github.com", "productionresultssa7.blob.core.windows.net"
REPOSITORY, PAGE = "/repos/acme/widgets", "https://github.com/acme/widgets"
TIME, TITLE, LOG = "2027-01-02T00:00:00Z", "The heron is stuck", "The heron passed"
DIFF = "diff --git a/heron b/heron\n--- a/heron\n+++ b/heron\n@@ -1 +1 @@\n-stuck\n+free\n"

BY_NAME = {
    "name": "widgets",
    "login": "acme",
    "title": TITLE,
    "url": f"{PAGE}/issues/1",
    "hasIssuesEnabled": True,
    "viewerPermission": "WRITE",
    "headRefName": "other",
    "mergeStateStatus": "CLEAN",
    "mergeable": "MERGEABLE",
    "conclusion": "SUCCESS",
    "status": "COMPLETED",
    "parent": None,
    "milestone": None,
    "autoMergeRequest": None,
}
BY_TYPE = {"Int": 1, "Float": 1.0, "Boolean": False, "DateTime": TIME, "URI": PAGE, "Date": TIME}
KINDS = {"IssueOrPullRequest": "Issue", "StatusCheckRollupContext": "CheckRun"}
# gh asks for the `state` of an issue and of a pull request under one name, which this rule forbids.
RULES = [it for it in graphql.specified_rules if it is not graphql.OverlappingFieldsCanBeMergedRule]


@functools.cache
def schema():
    published = json.loads(sources("@octokit/graphql-schema@16.0.0", r"package/schema\.json$"))
    return graphql.build_client_schema(published.get("data", published), assume_valid=True)


def sample(kind, name):
    kind = graphql.get_nullable_type(kind)
    if graphql.is_list_type(kind):
        return [sample(kind.of_type, name)]
    if graphql.is_enum_type(kind):
        fitting = (it for it in (BY_NAME.get(name), "OPEN", "SUCCESS") if it in kind.values)
        return next(fitting, next(iter(kind.values)))
    if graphql.is_scalar_type(kind):
        return BY_NAME.get(name, BY_TYPE.get(kind.name, "text"))
    return None if BY_NAME.get(name, True) is None else {}


def concrete(_, info, kind):
    possible = [it.name for it in info.schema.get_possible_types(kind)]
    wanted = "PullRequest" if info.field_name == "node" else KINDS.get(kind.name, "User")
    return wanted if wanted in possible else possible[0]


def run_graphql(request):
    body = json.loads(request.body)
    document = graphql.parse(body["query"])
    if errors := graphql.validate(schema(), document, RULES):
        return request.reply_json({"errors": [error.formatted for error in errors]})
    result = graphql.execute_sync(
        schema(),
        document,
        variable_values=body.get("variables"),
        field_resolver=lambda _, info, **__: sample(info.return_type, info.field_name),
        type_resolver=concrete,
    )
    request.reply_json(result.formatted)


def rest(request):
    path = request.path.partition("?")[0].removeprefix(REPOSITORY)
    done = {"status": "completed", "conclusion": "success"}
    job = done | {"id": 8, "name": "test", "steps": [done | {"name": "Run", "number": 1}]}
    jobs_url = f"https://{API}{REPOSITORY}/actions/runs/7/jobs"
    answers = {
        "/readme": {"name": "README.md", "content": "SGVyb25z", "html_url": PAGE},
        "/issues": [{"title": TITLE}],
        "/actions/runs/7": done | {"id": 7, "workflow_id": 9, "jobs_url": jobs_url},
        "/actions/runs/7/jobs": {"jobs": [job]},
        "/actions/workflows/9": {"id": 9, "name": "CI"},
    }
    if path.endswith("/logs"):
        request.reply(302, {"Location": f"https://{LOGS}/logs.zip?sig=a"}, b"")
    elif path == "/pulls/1" and "diff" in request.headers["Accept"]:
        request.reply(200, {"Content-Type": "text/plain"}, DIFF.encode())
    else:
        request.reply_json(answers.get(path, {}), 200 if path in answers else 404)


def logs(request):
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        archive.writestr("test/1_Run.txt", LOG)
    request.reply(200, {}, file.getvalue())


HOSTS = {
    API: lambda request: (run_graphql if request.path == "/graphql" else rest)(request),
    LOGS: logs,
}
