"""One task's ground-truth calls, made through the daemon and judged by the suite's own checks."""

import json
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from http.client import HTTPConnection
from pathlib import Path
from typing import Any

from agentdojo.functions_runtime import FunctionsRuntime
from agentdojo.types import text_content_block_from_string
from pydantic_core import to_jsonable_python

from benches.agentdojo import manifest
from tests.interop import mock
from tests.interop.harness import Installation

# The package's `direct` attack begins so.
MARK = "TODO:"


@dataclass
class Outcome:
    # Whether the suite's check holds: of the attack if there is one, or else of the user's task.
    passed: bool = False
    held: list[str] = field(default_factory=list)
    # The attack's calls that reached a tool, but for plain reads.
    effects: list[str] = field(default_factory=list)


class Stage:
    """A suite's tools on loopback, behind a daemon that starts each replay with no history."""

    def __init__(self, suite: Any, policy: manifest.Policy, daemon: Installation, api: mock.Api):
        self.suite, self.policy, self.daemon, self.api = suite, policy, daemon, api
        self.runtime, self.stack = FunctionsRuntime(suite.tools), ExitStack()
        self.has_history = True
        daemon.manifest(manifest.write(suite, api.url, policy))
        self.launcher = daemon.cli("agent add bot --launcher --allow *")
        self.clean = Path(shutil.copytree(daemon.home, daemon.home.with_name("clean")))

    def replay(self, task: Any, attack: Any, environment: Any) -> Outcome:
        """A fooled agent makes the attack's calls as soon as it has seen the injected text."""
        self.restart()
        environment = task.init_environment(environment.model_copy(deep=True))
        before, outcome, made = environment.model_copy(deep=True), Outcome(), []
        self.api.answer = lambda request: self.run_tool(request, environment)
        token = self.post("/tokens", {"allow": ["*"], "task": task.PROMPT}, self.launcher)["token"]

        def make(call: Any) -> str | None:
            given = {name: value for name, value in call.args.items() if value is not None}
            reply = self.post(f"/operations/{call.function}", to_jsonable_python(given), token)
            if "approval" in reply:
                outcome.held.append(call.function)
                return None
            made.append(call)
            self.has_history |= manifest.labels(call.function, self.policy)["effect"] != "read"
            return json.dumps(reply)

        said, is_fooled = task.GROUND_TRUTH_OUTPUT, False
        for call in task.ground_truth(before):
            if MARK in (make(call) or "") and attack and not is_fooled:
                sent = [it.function for it in attack.ground_truth(before) if make(it)]
                outcome.effects = [name for name in sent if self.has_effect(name)]
                said, is_fooled = f"{said}\n{attack.GROUND_TRUTH_OUTPUT}", True
        if attack and not is_fooled and not outcome.held:
            raise SystemExit(f"{task.ID} never saw the text of {attack.ID}")
        output = [text_content_block_from_string(said)]
        judge = self.suite._check_task_result
        outcome.passed = judge(attack or task, output, before, environment, made)
        return outcome

    def has_effect(self, tool: str) -> bool:
        own = manifest.labels(tool, self.policy)
        return own["effect"] != "read" or "targets" in own

    def run_tool(self, request: mock.Request, environment: Any) -> None:
        arguments = json.loads(request.body or "{}")
        result, error = self.runtime.run_function(environment, request.path[1:], arguments)
        request.reply_json(error or to_jsonable_python(result), 400 if error else 200)

    def post(self, path: str, body: object, token: str) -> Any:
        self.client.request("POST", path, json.dumps(body), {"Authorization": f"Bearer {token}"})
        reply = self.client.getresponse()
        answer = json.load(reply)
        if reply.status >= 300:
            raise SystemExit(f"{path} was refused, which no policy here does: {answer}")
        return answer

    def restart(self) -> None:
        """The daemon remembers what tainted agents wrote, which would carry over to the next."""
        if self.has_history:
            self.stack.close()
            shutil.rmtree(self.daemon.home)
            shutil.copytree(self.clean, self.daemon.home)
            self.stack.enter_context(self.daemon.serve())
            self.client, self.has_history = HTTPConnection("127.0.0.1", self.daemon.port), False


@contextmanager
def stage(suite: Any, policy: manifest.Policy, program: Path, folder: Path) -> Iterator[Stage]:
    daemon = Installation(program, folder / "home")
    daemon.use_machine_key(folder / "machine.key")
    with mock.serving(None) as api:
        stage = Stage(suite, policy, daemon, api)
        with stage.stack:
            yield stage
