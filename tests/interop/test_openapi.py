"""Schemathesis, with all its checks, against what /openapi.json says."""

import subprocess

from tests.interop import mock

OPERATIONS = """
[operations.whoami]
service = "api"
request = "GET /whoami"
returns = "ok"

[operations.create_issue]
service = "api"
description = "Open an issue"
request = "POST /create_issue/{repo}"
params.repo = { enum = ["widgets", "docs"], default = "widgets" }
params.title = { type = "string", minLength = 1, maxLength = 200 }
params.labels = { type = "array", items = { type = "string" }, maxItems = 3, optional = true }
params.due = { type = "object", properties.day = { type = "string", format = "date" }, optional = true }
returns = ["seen"]

[operations.refund]
service = "api"
request = "POST /refund/{id}"
encoding = "form"
params.id = { type = "string", pattern = "^pi_[A-Za-z0-9]{1,24}$" }
params.amount = { type = "integer", minimum = 1, maximum = 50000 }
returns = "body"

[operations.search]
service = "api"
request = "GET /search"
params.q = { type = "string", optional = true }
params.score = { type = "number", exclusiveMinimum = 0, maximum = 1, optional = true }
params.open = { type = "boolean", default = true }
"""  # noqa: E501


def test_schemathesis_finds_no_fault(installation, token, api, certificates, tmp_path):
    installation.manifest(mock.service("api", api.url, certificates) + OPERATIONS)
    command = ["schemathesis", "run", f"{installation.url}/openapi.json", "--checks", "all"]
    command += ["-H", f"Authorization: Bearer {token}", "--max-examples", "50"]
    command += ["--generation-deterministic", "--suppress-health-check", "too_slow", "--no-color"]
    with installation.serve():
        assert subprocess.run(command, cwd=tmp_path).returncode == 0

    reached = {request.line.split("/")[1].split("?")[0] for request in api.received}
    assert reached == {"whoami", "create_issue", "refund", "search"}
    assert len(api.received) > 100
