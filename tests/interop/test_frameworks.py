"""The Python client's tools in each real framework, with a scripted model and the real daemon."""

import json
import re
import subprocess
from types import SimpleNamespace

import pytest

from enigmagent.adapters import SUPPORTED_FRAMEWORKS
from tests.interop import echo, venvs
from tests.interop.harness import ROOT, Installation

QUIET = {
    "AGNO_TELEMETRY": "false",
    "CREWAI_DISABLE_TELEMETRY": "true",
    "CREWAI_DISABLE_TRACKING": "true",
    "CREWAI_DISABLE_VERSION_CHECK": "true",
    "CREWAI_TRACING_ENABLED": "false",
    "AGENT_FRAMEWORK_USER_AGENT_DISABLED": "true",
    "DO_NOT_TRACK": "1",
    "HAYSTACK_TELEMETRY_ENABLED": "false",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_HUB_OFFLINE": "1",
    "LANGSMITH_TRACING": "false",
    "OTEL_SDK_DISABLED": "true",
}

GENERIC = "enigmagent_execute"
TOOLS = [GENERIC, "note", "odd-names", "odd_names", "ping"]
FULL = {"title": "7", "count": 3, "ratio": 2, "either": "true", "labels": {"a": [None, "é"]}}

# The tool, its arguments, and either what the API must receive or the refusal's code.
CALLS = [
    (GENERIC, {"operation": "note", "params": {"title": "Hi"}}, ("/note", {"title": "Hi"})),
    (GENERIC, {"operation": "payroll"}, "operation_not_allowed"),
    (GENERIC, {"operation": "ping", "title": "outside `params`"}, "invalid_arguments"),
    ("note", {"title": "Hi", "count": 11}, "invalid_arguments"),
    ("note", {"title": "Hi", "cuont": 3}, "invalid_arguments"),
    ("note", {"title": "Hi", "count": "3"}, "invalid_arguments"),
    ("note", {"title": "None"}, ("/note", {"title": "None"})),
    ("note", FULL, ("/note", FULL)),
    ("odd-names", echo.ODD, ("/odd", echo.ODD)),
    (GENERIC, {"operation": "odd-names", "params": echo.ODD}, ("/odd", echo.ODD)),
    ("odd_names", {"only": "one"}, ("/twin", {"only": "one"})),
    ("ping", {}, ("/ping", None)),
    ("note", {"title": "None"}, ("/note", {"title": "None"})),  # Not from a framework's cache.
]
RECEIVED = [outcome for _, _, outcome in CALLS if isinstance(outcome, tuple)]

# What the model writes where the framework's schema is not the operation's own.
NULLS = dict.fromkeys(["count", "ratio", "colour", "either", "labels"])
DIALECTS = {
    "crewai": {
        0: {"operation": "note", "params": '{"title": "Hi"}'},
        1: {"operation": "payroll", "params": None},
        6: {**NULLS, "title": "None"},
        7: {**NULLS, **FULL, "labels": json.dumps(FULL["labels"])},
    },
    "smolagents": {6: {**NULLS, "title": "None"}},
}


def tool_name(key, name):
    """Two frameworks allow no hyphen, and `odd_names` is taken."""
    return "odd_names_2" if name == "odd-names" and key in ("crewai", "smolagents") else name


def script(key, in_text):
    """The model's messages: each call in turn, and then its last word."""

    def call(name, arguments, number):
        if in_text and key == "smolagents":
            return {"content": f"<code>print({name}(**{arguments!r}))</code>"}
        if in_text:
            return {
                "content": f"Thought: so\nAction: {name}\nAction Input: {json.dumps(arguments)}"
            }
        function = {"name": name, "arguments": json.dumps(arguments)}
        return {"tool_calls": [{"id": f"call_{number}", "type": "function", "function": function}]}

    for number, (name, arguments, _) in enumerate(CALLS):
        yield call(tool_name(key, name), DIALECTS.get(key, {}).get(number, arguments), number)
    if key == "smolagents":
        yield call("final_answer", {"answer": "Done"}, len(CALLS))
    yield {"content": "Final Answer: Done"}


def scripted_model(key, conversations):
    """OpenAI's chat API, with one conversation under each first segment of the path."""

    class Model(echo.Handler):
        def answer(self, request):
            name = self.path.split("/")[1]
            requests = conversations.setdefault(name, [])
            message = list(script(key, name == "text"))[len(requests)]
            requests.append(request)
            choice = {
                "index": 0,
                "message": {"role": "assistant", "content": None, **message},
                "finish_reason": "tool_calls" if "tool_calls" in message else "stop",
            }
            return {
                "id": f"answer-{len(requests)}",
                "object": "chat.completion",
                "created": 1,
                "model": request["model"],
                "choices": [choice],
                "usage": {"prompt_tokens": 1, "completion_tokens": 1, "total_tokens": 2},
            }

    return echo.serving(Model)


@pytest.fixture(scope="module")
def broker(program, tmp_path_factory):
    installation = Installation(program, tmp_path_factory.mktemp("broker") / "home")
    with echo.echo_api() as api:
        token = echo.set_up(installation, api)
        with installation.serve():
            yield SimpleNamespace(api=api, token=token, home=installation.home)


@pytest.fixture(scope="module", params=SUPPORTED_FRAMEWORKS)
def run(request, broker, tmp_path_factory):
    """All that one framework did, in one process, since importing it is the slow part."""
    key, conversations = request.param, {}
    pins = ROOT / "tests/interop/frameworks" / ("crewai.txt" if key == "crewai" else "most.txt")
    python, folder = venvs.pinned(pins), tmp_path_factory.mktemp(key)
    env = {
        **QUIET,
        "HOME": str(folder),
        "PYTHONPATH": f"{ROOT}:{ROOT / 'clients/python/src'}",
        "OPENAI_API_KEY": "unused",
        "ENIGMAGENT_API_TOKEN": broker.token,
        "ENIGMAGENT_HOME": str(broker.home),
    }
    broker.api.received.clear()
    with scripted_model(key, conversations) as model:
        plan = {"model": model.url, "calls": [(TOOLS.index(name), it) for name, it, _ in CALLS]}
        command = [python, "-m", "tests.interop.frameworks.drive", key, json.dumps(plan), "report"]
        done = subprocess.run(
            command, env=env, cwd=folder, input="", capture_output=True, text=True, timeout=180
        )
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-6000:]
    return SimpleNamespace(
        key=key,
        report=json.loads((folder / "report").read_text()),
        conversations=conversations,
        received=list(broker.api.received),
        output=done.stdout + done.stderr,
        folder=folder,
    )


def check(reply, outcome):
    if isinstance(outcome, str):
        assert reply["error"] == outcome and reply["message"]
    elif outcome[0] == "/ping":
        assert reply == {"operation": "ping", "status": 200, "ok": True}
    else:
        assert (reply["ok"], reply["data"]) == (True, {"key": echo.SCRUBBED, "got": outcome[1]})


def transcript(request):
    texts = []
    for message in request["messages"]:
        content = message.get("content") or ""
        texts += [content] if isinstance(content, str) else [part["text"] for part in content]
    return "\n".join(texts)


def test_a_tool_passes_on_arguments_results_and_refusals_as_they_are(run):
    for reply, (_, _, outcome) in zip(run.report["invoked"], CALLS, strict=True):
        check(reply, outcome)


def test_the_model_reads_each_result_and_refusal_and_goes_on(run):
    in_text = {"text"} if run.key in ("crewai", "smolagents") else set()
    assert run.conversations.keys() == {"first", "second"} | in_text
    for requests in run.conversations.values():
        assert len(requests) == len(CALLS) + 1
        for (_, arguments, outcome), before, after in zip(
            CALLS, requests, requests[1:], strict=False
        ):
            text = transcript(after)[len(transcript(before)) :]
            if start := re.search(r'\{"(operation":"[\w-]+","status|error)":', text):
                check(json.JSONDecoder().raw_decode(text, start.start())[0], outcome)
            else:  # smolagents checks names and types itself, and tells the model.
                assert (run.key, outcome) == ("smolagents", "invalid_arguments"), text
                assert f"Argument {list(arguments)[-1]} " in text


def test_the_api_gets_each_allowed_call_once_and_nothing_else(run):
    rounds = 1 + len(run.conversations) + ("loaded" in run.report)
    assert run.received == RECEIVED * rounds + [("/ping", None)] * ("copied" in run.report)


def test_the_model_is_shown_each_operation_and_its_schema(run):
    offered = [tool["function"] for tool in run.conversations["first"][0]["tools"]]
    shown = {tool["name"]: tool for tool in offered if tool["name"] != "final_answer"}
    assert shown.keys() == {tool_name(run.key, name) for name in TOOLS}
    listing = shown[GENERIC]["description"]
    assert 'colour?: "red"|"blue"' in listing and "payroll" not in listing
    assert (
        shown[tool_name(run.key, "odd-names")]["parameters"]["properties"].keys() == echo.ODD.keys()
    )

    assert shown["note"]["description"] == "Leave a note"
    schema = shown["note"]["parameters"]
    assert schema["properties"]["title"] == {"type": "string", "description": "What it is about"}
    count = schema["properties"]["count"]
    if run.key == "crewai":
        assert count["anyOf"] == [{"type": "integer", "maximum": 10}, {"type": "null"}]
    else:
        assert (schema["required"], count["type"], count["maximum"]) == (["title"], "integer", 10)


def test_a_saved_or_copied_tool_works_and_never_gains_another_token(run):
    assert run.report["without_token"]["error"] == "invalid_configuration"
    if run.key != "crewai":  # Its own tools hold a lock, so none can be copied.
        check(run.report["copied"], ("/ping", None))
    if run.key in ("autogen", "crewai", "haystack"):
        assert run.report["loaded"] == run.report["invoked"]
        assert run.report["loaded_bound"] == "invalid_configuration"


def test_no_token_or_key_is_in_anything_that_the_framework_keeps_or_sends(run, broker):
    records = run.report["records"]
    assert echo.SCRUBBED in records[0], "the agent's state was not captured"
    files = [path.read_text("latin-1") for path in run.folder.rglob("*") if path.is_file()]
    for text in [*records, *files, run.output, json.dumps(run.conversations)]:
        assert broker.token[4:36] not in text and echo.KEY not in text
    assert run.report["strays"] == []
