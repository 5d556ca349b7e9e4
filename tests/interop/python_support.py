"""What the tests of the Python client share."""

import asyncio
import inspect
import os
import traceback

import pytest

from enigmagent import AsyncVaultClient, VaultClient, VaultError, _address
from tests.interop.harness import free_port


class Blocking:
    """Runs each call of an async client in an event loop of its own."""

    def __init__(self, inner):
        self.inner = inner

    def __getattr__(self, name):
        member = getattr(self.inner, name)
        if not inspect.iscoroutinefunction(member):
            return member

        def call(*arguments, **options):
            result = asyncio.run(member(*arguments, **options))
            return Blocking(result) if isinstance(result, AsyncVaultClient) else result

        return call


KINDS = {
    "sync": VaultClient,
    "async": lambda *arguments, **options: Blocking(AsyncVaultClient(*arguments, **options)),
}


def isolate(monkeypatch, folder):
    """Leaves no setting or default that could lead to a daemon other than the test's own."""
    for name in list(os.environ):
        if name.startswith("ENIGMAGENT_") or name == "XDG_DATA_HOME":
            monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(folder))
    monkeypatch.setattr(_address, "SYSTEM_FOLDER", folder / "run")
    monkeypatch.setattr(_address, "DEFAULT_PORT", free_port())


def refusal(action, /, *arguments, **options):
    with pytest.raises(VaultError) as caught:
        action(*arguments, **options)
    return caught.value


def shown(error):
    """All that an error reporter could print: each error in the chain, and the client's locals."""
    lines = []
    while error:
        lines.append(f"{error!r} {vars(error)}")
        for frame, _ in traceback.walk_tb(error.__traceback__):
            if not frame.f_globals["__name__"].startswith(("tests.", "test_")):
                lines += [f"{name} = {value!r}" for name, value in frame.f_locals.items()]
        error = error.__cause__ or error.__context__
    return "\n".join(lines)
