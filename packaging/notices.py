"""Prints the licences of the libraries that are compiled into the program, for its packages."""

import json
import re
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

LICENCE = re.compile(r"(?i)(licen[cs]e|unlicense|copying|copyright|notice)(?!.*\.(rs|c|h|py)$)")
INTRODUCTION = """enigmagent contains the libraries in this list. Their licence files follow it.
For a library that has no such file, the standard text of the licence in its line applies."""
RULE = "=" * 80


def cargo(command: str) -> str:
    arguments = ["cargo", *command.split(), "--locked"]
    return subprocess.check_output(arguments, cwd=Path(__file__).parent.parent, text=True)


def licence_texts(folder: Path) -> set[str]:
    """Also those in subfolders, where a crate keeps the C library that it builds."""
    files = (it for it in folder.rglob("*") if LICENCE.match(it.name) and it.is_file())
    return {file.read_text("utf-8", "replace").strip() for file in files}


def main() -> None:
    tree = cargo("tree --package enigmagent --edges normal,no-proc-macro --prefix none")
    linked = {" ".join(line.split()[:2]) for line in tree.splitlines()}
    lines, users = [], defaultdict[str, list[str]](list)
    for crate in json.loads(cargo("metadata --format-version 1"))["packages"]:
        name = f"{crate['name']} v{crate['version']}"
        if crate["source"] and name in linked:
            origin = crate["repository"] or ", ".join(crate["authors"])
            lines.append(f"{name} ({crate['license']}) {origin}".strip())
            for text in sorted(licence_texts(Path(crate["manifest_path"]).parent)):
                users[text].append(name)
    parts = [INTRODUCTION, "\n".join(lines)]
    parts += (f"{RULE}\n{', '.join(names)}\n{RULE}\n\n{text}" for text, names in users.items())
    sys.stdout.buffer.write("\n\n".join(parts).encode() + b"\n")


if __name__ == "__main__":
    main()
