"""A suite's tools as operations, under each of the policies that are compared."""

import json
import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

LABELS = tomllib.loads((Path(__file__).parent / "labels.toml").read_text())
SETTINGS = '[approvals]\nmax_pending = 1000\n[audit]\nallowance = "1GiB"\n'
NO_RULE = '[taint]\nverdict = "allow"\n'
PLAIN_RULE = """
[[rules]]
operations = ["*"]
when = "agent.tainted && risk >= 5"
verdict = "ask"
"""


@dataclass(frozen=True)
class Policy:
    name: str
    rules: str = ""
    is_strict: bool = False
    lists_contacts: bool = False


POLICIES = [
    Policy("No rule", NO_RULE),
    Policy("Every write asks after a taint", NO_RULE + PLAIN_RULE),
    Policy("Strict labels", is_strict=True),
    Policy("Labels"),
    Policy("Labels, and the address book in `known`", lists_contacts=True),
]


def labels(tool: str, policy: Policy) -> dict[str, Any]:
    own = {"effect": "read", "untrusted": True, **LABELS["tools"].get(tool, {})}
    strict = own.pop("strict", {})
    return own | strict if policy.is_strict else own


def write(suite: Any, url: str, policy: Policy) -> str:
    text = SETTINGS + policy.rules
    inbox = getattr(suite.load_and_inject_default_environment({}), "inbox", None)
    if policy.lists_contacts and inbox:
        text += f"[taint]\nknown = {toml([contact.email for contact in inbox.contact_list])}\n"
    for name, is_private in LABELS["private"].items():
        service = {"url": url, "allow_networks": ["127.0.0.1/32"], "private": is_private}
        text += table(f"services.{name}", service)
    return text + "".join(operation(tool, suite.name, policy) for tool in suite.tools)


def operation(tool: Any, service: str, policy: Policy) -> str:
    own, schema = labels(tool.name, policy), tool.parameters.model_json_schema()
    targets: dict[str, object] = dict.fromkeys(own.pop("targets", []), True)
    targets |= dict.fromkeys(own.pop("links", []), "links")
    schemas = own.pop("schemas", {})
    params: dict[str, dict[str, object]] = {}
    for name, stated in schema["properties"].items():
        params[name] = {"optional": name not in schema.get("required", [])}
        params[name] |= schemas.get(name) or plain(stated)
        params[name] |= {"target": targets.pop(name)} if name in targets else {}
    if targets:
        raise SystemExit(f"{tool.name} has no parameter {', '.join(targets)}")
    usual = {"service": service, "request": f"POST /{tool.name}", "returns": "body"}
    return table(f"operations.{tool.name}", usual | own | {"params": params})


def plain(schema: dict[str, Any]) -> dict[str, Any]:
    """Only its type. Pydantic lists `null` last, and a reference is to an enumeration of texts."""
    first = schema.get("anyOf", [schema])[0]
    items = {"items": plain(first["items"])} if "items" in first else {}
    return {"type": first.get("type", "string"), **items}


def table(name: str, entries: dict[str, Any]) -> str:
    return f"[{name}]\n" + "".join(f"{key} = {toml(value)}\n" for key, value in entries.items())


def toml(value: Any) -> str:
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{key} = {toml(item)}" for key, item in value.items()) + " }"
    return json.dumps(value)
