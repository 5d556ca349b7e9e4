"""The bearer token, kept out of every repr, pickle and traceback.

Error reporters print each frame's locals. So no variable in this package holds the token as plain
text at a point where an exception can be raised.
"""

import codecs
import os
import re
from collections.abc import Callable
from pathlib import Path

from .errors import VaultError

_SHAPE = re.compile(rb"[!-~]{1,4096}")


class Concealed:
    """Bytes in a closure, where a serialiser that walks attributes does not find them."""

    __slots__ = ("reveal",)

    def __init__(self, content: bytes = b"") -> None:
        self.reveal: Callable[[], bytes] = lambda: content

    def __repr__(self) -> str:
        return "<concealed>"


def conceal(text: object) -> Concealed:
    """Never raises, since `text` would be in the traceback. `checked` finds any fault."""
    if not isinstance(text, str):
        return Concealed()
    return Concealed(text.strip().encode(errors="surrogatepass"))


def checked(token: Concealed) -> Concealed:
    if _SHAPE.fullmatch(token.reveal()) is None:
        raise VaultError("invalid_configuration", "the token is empty, or is not one word of ASCII")
    return token


def from_environment() -> Concealed:
    """The file comes first, as it does for the command line."""
    if not os.environ.get("ENIGMAGENT_API_TOKEN_FILE"):
        if (token := conceal(os.environ.get("ENIGMAGENT_API_TOKEN"))).reveal():
            return token
        raise VaultError(
            "invalid_configuration",
            "set ENIGMAGENT_API_TOKEN to the token that `enigmagent agent add` printed, "
            "or ENIGMAGENT_API_TOKEN_FILE to a file that holds it",
        )
    # The path is neither kept nor chained: it may be a token, put in the wrong variable.
    try:
        with Path(os.environ["ENIGMAGENT_API_TOKEN_FILE"]).open("rb") as file:
            return Concealed(file.read(8192).removeprefix(codecs.BOM_UTF8).strip())
    except OSError as error:
        reason = error.strerror
    raise VaultError("invalid_configuration", f"cannot read ENIGMAGENT_API_TOKEN_FILE: {reason}")
