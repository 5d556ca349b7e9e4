"""Runs in a framework's own environment: reads a plan, uses the tools, and writes a report.

The module named after the framework has:

    invoke(tool, arguments)    the reply, through the framework's own way of calling a tool
    converse(tools, url)       runs its agent against the model there; returns what it kept
    converse_async(tools, url) the same, if it has a second way to run one
    save(tool)                 what its serialisers make of a tool
    load(saved)                a tool from the first of those, if it can
"""

import asyncio
import copy
import inspect
import io
import json
import logging
import os
import pickle
import sys
from importlib import import_module
from pathlib import Path

from pydantic_core import to_json

from enigmagent import VaultClient, VaultError
from enigmagent.adapters import make_tool, make_tools


def main(key, plan, report):
    sys.addaudithook(lambda event, arguments: keep_to_loopback(event, arguments, report))
    framework = import_module(f"{__package__}.{key}")
    log = io.StringIO()
    logging.basicConfig(stream=log, level=logging.DEBUG, force=True)
    records = report["records"] = []

    def tools(client=None):
        return [make_tool(key, client), *make_tools(key, client)]

    def invoke(tool, arguments):
        return json.loads(finish(framework.invoke(tool, arguments)))

    ambient = tools()
    report["invoked"] = [invoke(ambient[index], arguments) for index, arguments in plan["calls"]]
    records.append(repr(finish(framework.converse(ambient, f"{plan['model']}/first"))))
    if hasattr(framework, "converse_in_text"):
        records.append(repr(framework.converse_in_text(ambient, f"{plan['model']}/text")))
    if hasattr(framework, "load"):
        loaded = [framework.load(framework.save(tool)[0]) for tool in ambient]
        report["loaded"] = [invoke(loaded[index], arguments) for index, arguments in plan["calls"]]

    # From here on, the token is in the client alone.
    bound = tools(VaultClient(api_token=os.environ.pop("ENIGMAGENT_API_TOKEN")))
    report["without_token"] = invoke(ambient[0], {"operation": "ping"})
    again = getattr(framework, "converse_async", framework.converse)
    records.append(repr(finish(again(bound, f"{plan['model']}/second"))))
    copies = [attempt(copy.deepcopy, tool) for tool in bound]
    if not isinstance(copies[0], Exception):
        report["copied"] = invoke(copies[0], {"operation": "ping"})
    if hasattr(framework, "load"):
        refusal = attempt(framework.load, framework.save(bound[0])[0])
        report["loaded_bound"] = refusal.code if isinstance(refusal, VaultError) else repr(refusal)

    for tool in [*ambient, *bound]:
        records.append(repr(framework.save(tool)))
    for tool in [*ambient, *bound, *copies]:
        ways = (repr, str, vars, pickle.dumps, walk)
        records.extend(repr(attempt(way, tool)) for way in ways)
    records.append(log.getvalue())


def walk(tool):
    """As a tracer does with an object that it does not know."""
    return to_json(tool, fallback=lambda it: getattr(it, "__dict__", None) or repr(it))


def attempt(action, subject):
    try:
        return action(subject)
    except Exception as error:
        return error


def finish(result):
    return asyncio.run(result) if inspect.iscoroutine(result) else result


def keep_to_loopback(event, arguments, report):
    """Stops, and reports, any telemetry that the settings did not switch off."""
    if event == "socket.getaddrinfo":
        host = arguments[0]
    elif event == "socket.connect" and isinstance(arguments[1], tuple):
        host = arguments[1][0]
    else:
        return
    if host not in ("127.0.0.1", b"127.0.0.1"):
        report["strays"].append(repr(host))
        raise OSError("these tests keep to loopback")


if __name__ == "__main__":
    key, plan, destination = sys.argv[1:]
    report = {"strays": []}
    main(key, json.loads(plan), report)
    Path(destination).write_text(json.dumps(report))
