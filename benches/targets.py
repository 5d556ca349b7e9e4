"""What the taint rule adds to a tainted agent's call. See docs/taint.md."""

import json
import tempfile
from contextlib import ExitStack
from pathlib import Path

from benches.proxy import COLUMNS, Bench, Target, read_options
from tests.interop.harness import run

OPERATION = """
[operations.{name}]
service = "http1"
request = "POST /small/{name}"
{labels}
params.to = {{ type = "array", items = {{ type = "string" }}, target = {to} }}
params.text = {{ type = "string", target = {text} }}
returns = ["id", "user.login"]
"""
OPERATIONS = [
    {"name": "read", "labels": 'effect = "read"\nuntrusted = true', "to": "false", "text": "false"},
    {"name": "plain", "labels": "contained = true", "to": "false", "text": "false"},
    {"name": "labelled", "labels": "", "to": "true", "text": '"links"'},
]
LINK = "https://docs.example.com/report"
SENTENCES = "Hello, here is the report that you asked for. It's about the second quarter. "
# Recipients, and repetitions of the sentences.
MAILS = [(1, 1), (3, 13), (30, 130)]


def main() -> None:
    options = read_options(__doc__)
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        bench = Bench(folder, options.seconds, options.rounds)
        manifest = "".join(OPERATION.format(**each) for each in OPERATIONS)
        (bench.daemon.home / "conf.d/targets.toml").write_text(manifest)
        _, _, pid = bench.start(stack)

        def target(name: str, path: str, body: object) -> Target:
            return Target(name, [pid], bench.daemon.url + path, json.dumps(body))

        people = [f"person{number}@example.com" for number in range(4000)]
        task = {"allow": ["*"], "task": " ".join([LINK, *people])}
        body = folder / "task.json"
        body.write_text(json.dumps(task))
        bearer = f"-HAuthorization: Bearer {bench.token}"
        run(["curl", "-fsS", "--noproxy", "*", bearer, f"-d@{body}", f"{bench.daemon.url}/tokens"])
        bench.check(target("read", "/operations/read", {"to": [], "text": ""}))
        if "tainted" not in bench.daemon.cli("agent list"):
            raise SystemExit("the agent is not tainted")

        print(COLUMNS.replace("Proxy", "Labels").replace("nginx", "none"))
        for count, length in MAILS:
            mail = {"to": people[:count], "text": SENTENCES * length + LINK}
            names = {"None": "plain", "Targets and links": "labelled"}
            both = [target(name, f"/operations/{path}", mail) for name, path in names.items()]
            bench.compare(f"To {count}, {len(mail['text']):,} bytes", 32, both)


if __name__ == "__main__":
    main()
