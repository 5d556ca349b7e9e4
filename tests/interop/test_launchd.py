"""What can be checked of the LaunchDaemon without macOS."""

import plistlib
import re

from tests.interop.harness import ROOT


def test_the_property_list_is_valid_and_agrees_with_the_scripts():
    (path,) = (ROOT / "launchd").glob("*.plist")
    daemon = plistlib.loads(path.read_bytes())
    install, uninstall = ((path.parent / f"{n}.sh").read_text() for n in ("install", "uninstall"))
    names = dict(re.findall(r"^(\w+)=(\S+)$", install, re.MULTILINE))

    assert daemon["Label"] == path.stem == names["label"]
    assert daemon["ProgramArguments"] == [names["program"], "serve"]
    assert daemon["UserName"] == daemon["GroupName"] == names["user"] != "root"
    assert daemon["Umask"] == 0o077
    assert daemon["StandardErrorPath"] in install
    assert "EnvironmentVariables" not in daemon
    assert f"label={names['label']}" in uninstall and names["program"] in uninstall
