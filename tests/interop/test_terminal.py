"""The commands that behave differently when a person is there."""

import re
import subprocess

import pexpect

from tests.interop.harness import PASSPHRASE


def test_the_demo_serves_its_curl_line_until_ctrl_c(program):
    demo = pexpect.spawn(str(program), ["demo"], encoding="utf-8")
    demo.expect("Serving until Ctrl-C")
    line = re.search(r"curl .*'", demo.before).group()
    assert '"ok":true' in subprocess.check_output(f"{line} -s --noproxy '*'", shell=True, text=True)
    demo.sendintr()
    demo.expect(pexpect.EOF)
    assert demo.wait() == 0


def answer(program, home, arguments, *answers):
    command = pexpect.spawn(str(program), ["--home", str(home), *arguments.split()], env={})
    shown = b""
    for prompt, typed in answers:
        command.expect(prompt)
        command.waitnoecho()
        command.sendline(typed)
        shown += command.before
    shown += command.read()
    assert all(typed.split("\n")[-1].encode() not in shown for _, typed in answers)
    return command.wait(), shown.decode()


def test_prompts_hide_what_is_typed_and_refuse_a_paste_of_several_lines(program, tmp_path):
    first = [("New passphrase: ", PASSPHRASE), ("Once more: ", PASSPHRASE)]
    assert answer(program, tmp_path, "init", *first)[0] == 0

    unlock = ("Passphrase: ", PASSPHRASE)
    pasted = ("Value of KEY: ", "first-line\nsecond-line")
    status, shown = answer(program, tmp_path, "secret set KEY", unlock, pasted)
    assert (status, "nothing was stored" in shown) == (1, True)

    typed = ("Value of KEY: ", "one-line")
    status, shown = answer(program, tmp_path, "secret set KEY", unlock, typed)
    assert (status, "Stored KEY" in shown) == (0, True)
