"""Imports one description, and makes dry runs of its operations."""

import http.client
import json
import re
import subprocess
import tempfile
import time
import tomllib
from contextlib import closing
from dataclasses import astuple, dataclass, field
from pathlib import Path
from typing import Self

from tests.interop import vendors
from tests.interop.harness import Installation, run

from . import arguments, description

SETTINGS = '[audit]\nallowance = "10GiB"\n'
ELSEWHERE = re.compile("server of its own|another credential")
# An origin keeps the description's own path. One that has a variable needs the whole URL.
URLS = ("https://api.example.com", "https://api.example.com/v1")


@dataclass
class Result:
    operations: int = 0
    imported: int = 0
    elsewhere: int = 0
    callable: int = 0
    examples: int = 0
    passed: int = 0
    portable: int = 0
    seconds: float = 0
    faults: list[str] = field(default_factory=list)

    def __add__(self, other: Self) -> Self:
        return type(self)(*(a + b for a, b in zip(astuple(self), astuple(other), strict=True)))

    def share(self) -> float:
        return self.imported / max(self.operations - self.elsewhere, 1)

    def meets(self, least: float) -> bool:
        return (
            self.share() >= least
            and self.callable == self.portable == self.imported
            and self.passed == self.examples
        )

    def row(self, name: str) -> str:
        imported = f"{self.imported} of {self.operations - self.elsewhere} ({self.share():.1%})"
        cells = (
            name,
            imported,
            self.elsewhere,
            self.callable,
            self.portable,
            f"{self.passed} of {self.examples}",
        )
        return f"| {' | '.join(map(str, cells))} | {self.seconds:.1f} |"


def trial(program: Path, file: Path) -> Result:
    paths = description.follow(description.load(file.resolve())["paths"]).items()
    routes = [
        (method, path)
        for path, item in paths
        if not path.startswith("x-")
        for method in description.METHODS
        if method in description.follow(item)
    ]
    result = Result(operations=len(routes))
    with tempfile.TemporaryDirectory() as folder:
        installation = Installation(program, Path(folder, "home"))
        installation.use_machine_key(Path(folder, "key"))
        installation.manifest(SETTINGS)
        for url in URLS:
            command = [
                str(program),
                "connect",
                "--openapi",
                str(file),
                "--name",
                "api",
                "--all",
                "--url",
                url,
            ]
            started = time.perf_counter()
            done = subprocess.run(
                command, input="", env=installation.env, capture_output=True, text=True
            )
            result.seconds = time.perf_counter() - started
            if done.returncode == 0:
                break
        else:
            result.faults.append(done.stderr[-600:])
            return result
        skipped = re.findall("^Skipped .*", done.stderr, re.MULTILINE)
        result.faults += [it for it in skipped if not ELSEWHERE.search(it)]
        result.elsewhere = len(skipped) - len(result.faults)

        # The file has a table or a comment for each operation, in the order of the listing.
        text = (installation.home / "conf.d/api.toml").read_text()
        for secret in re.findall(r"{{(API_\w+)}}", text.partition("[operations.")[0]):
            installation.cli(
                f"secret set {secret} --domain api.example.com", f"unused-{secret}-0123"
            )
        listed = json.loads(run([program, "connect", "--openapi", file, "--json"]))
        names = re.findall(r"^(?:\[operations\.(.*)\]|# Skipped .*)$", text, re.MULTILINE)
        operations, token = (
            tomllib.loads(text)["operations"],
            installation.cli("agent add a --allow *"),
        )
        with (
            installation.serve(),
            closing(http.client.HTTPConnection("127.0.0.1", installation.port)) as client,
        ):
            tools = vendors.listed(installation, token)
            for route, name in zip(listed, names, strict=True):
                if name:
                    known = (key := (route["method"].lower(), route["path"])) in routes
                    examples = list(description.examples(file, *key)) if known else []
                    try_out(client, token, name, operations[name], examples, result)
                    result.faults += (refused := list(vendors.faults(tools[name])))
                    result.portable += not refused
    description.load.cache_clear()
    return result


def try_out(
    client: http.client.HTTPConnection,
    token: str,
    name: str,
    operation: arguments.Table,
    examples: list[description.Example],
    result: Result,
) -> None:
    def passes(what: str, values: arguments.Table) -> bool:
        headers = {"Authorization": f"Bearer {token}"}
        client.request("POST", f"/operations/{name}?dry_run=true", json.dumps(values), headers)
        answer = json.load(client.getresponse())
        if "verdict" not in answer:
            result.faults.append(f"{name}, with {what}: {answer['message'][:300]}")
        return "verdict" in answer

    least = arguments.required(operation)
    result.imported += 1
    result.callable += passes("made-up arguments", least)
    for example in examples:
        if (given := arguments.given(operation, example)) is not None:
            result.examples += 1
            result.passed += passes(f"an example of {example.key}", least | given)
