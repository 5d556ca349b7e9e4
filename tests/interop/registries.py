"""One small package for each of pip, npm and cargo, and a mock of their public registries."""

import base64
import hashlib
import io
import json
import tarfile
import zipfile
from urllib.parse import unquote

NPM = "https://registry.npmjs.org"
WHEEL = "heron-1.0.0-py3-none-any.whl"


def wheel(greeting):
    files = {
        "heron.py": f"print('{greeting}')",
        "heron-1.0.0.dist-info/METADATA": "Metadata-Version: 2.1\nName: heron\nVersion: 1.0.0\n",
        "heron-1.0.0.dist-info/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n",
        "heron-1.0.0.dist-info/RECORD": "",
    }
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for name, text in files.items():
            archive.writestr(name, text)
    return buffer.getvalue()


def tarball(folder, files):
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w:gz") as archive:
        for name, text in files.items():
            entry = tarfile.TarInfo(f"{folder}/{name}")
            entry.size = len(text)
            archive.addfile(entry, io.BytesIO(text.encode()))
    return buffer.getvalue()


def npm_package(name, greeting):
    version = {"name": name, "version": "1.0.0"}
    files = {"package.json": json.dumps(version), "index.js": f"console.log('{greeting}')"}
    file = tarball("package", files)
    return described(version, file), file


def described(version, file):
    """What npm's registry says of a package that has this one version."""
    name, number = version["name"], version["version"]
    url = f"{NPM}/{name}/-/{name.rpartition('/')[2]}-{number}.tgz"
    digest = base64.b64encode(hashlib.sha512(file).digest()).decode()
    version = version | {"dist": {"tarball": url, "integrity": f"sha512-{digest}"}}
    return {"name": name, "dist-tags": {"latest": number}, "versions": {number: version}}


def npm_files(package, file):
    (version,) = package["versions"].values()
    return {f"{NPM}/{package['name']}": package, version["dist"]["tarball"]: file}


def republished(folder):
    """An installed npm package, with its dependencies inside it."""
    version = json.loads((folder / "package.json").read_text())
    version["bundleDependencies"] = list(version["dependencies"])
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w:gz", compresslevel=1) as archive:
        archive.add(folder, "package")
    return npm_files(described(version, buffer.getvalue()), buffer.getvalue())


def public_files():
    python, python_url = wheel("public"), f"https://files.pythonhosted.org/packages/ab/cd/{WHEEL}"
    link = f'<a href="{python_url}#sha256={hashlib.sha256(python).hexdigest()}">{WHEEL}</a>'
    manifest = '[package]\nname = "heron"\nversion = "1.0.0"\nedition = "2021"\n'
    library = 'pub const GREETING: &str = "public";'
    crate = tarball("heron-1.0.0", {"Cargo.toml": manifest, "src/lib.rs": library})
    entry = {"name": "heron", "vers": "1.0.0", "deps": [], "features": {}, "yanked": False}
    return {
        "https://pypi.org/simple/heron/": f"<!DOCTYPE html><html><body>{link}</body></html>",
        python_url: python,
        **npm_files(*npm_package("@birds/heron", "public")),
        f"{NPM}/-/npm/v1/security/advisories/bulk": {},
        "https://index.crates.io/config.json": {"dl": "https://static.crates.io/crates"},
        "https://index.crates.io/he/ro/heron": entry | {"cksum": hashlib.sha256(crate).hexdigest()},
        "https://static.crates.io/crates/heron/1.0.0/download": crate,
    }


PUBLIC = public_files()
HOSTS = sorted({url.split("/")[2] for url in PUBLIC})


def answer(request, files=PUBLIC):
    match files.get(f"https://{request.headers['Host']}{unquote(request.path)}"):
        case None:
            request.reply_json({"error": "Not found"}, 404)
        case dict() as value:
            request.reply_json(value)
        case str() as page:
            request.reply(200, {"Content-Type": "text/html"}, page.encode())
        case file:
            request.reply(200, {"Content-Type": "application/octet-stream"}, file)
