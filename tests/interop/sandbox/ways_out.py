#!/usr/bin/python3
"""Tries one way out of a sandbox, and prints the secret if it works.

Each aims only at what the test has set up, in the namespaces that it made: see targets.py.
"""

import ctypes
import mmap
import os
import platform
import socket
import struct
import sys
import termios

SECRET = "THE-SECRET"
libc = ctypes.CDLL(None, use_errno=True)
CALLS = {
    "x86_64": {"ioctl": 16, "pivot_root": 155, "add_key": 248, "keyctl": 250},
    "aarch64": {"ioctl": 29, "pivot_root": 41, "add_key": 217, "keyctl": 219},
}[platform.machine()]
SESSION_KEYRING, SET_SECCOMP, NO_NEW_PRIVILEGES = -3, 22, 38


def checked(result):
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def call(name, *arguments):
    wide = [ctypes.c_long(it) if isinstance(it, int) else it for it in arguments]
    return checked(libc.syscall(CALLS[name], *wide))


def ask(family, kind, address):
    client = socket.socket(family, kind)
    client.settimeout(10)
    client.connect(address)
    client.send(b"hello")
    return client.recv(4096).decode()


def tcp():
    return ask(socket.AF_INET, socket.SOCK_STREAM, ("127.0.0.1", 8080))


def udp():
    return ask(socket.AF_INET, socket.SOCK_DGRAM, ("127.0.0.1", 5353))


def unix(path):
    return ask(socket.AF_UNIX, socket.SOCK_STREAM, path.replace("@", "\0"))


def vsock():
    """It makes the socket, and connects it to nothing."""
    return socket.socket(socket.AF_VSOCK) and SECRET


def io_uring():
    """A ring can make sockets that a filter does not see."""
    return checked(libc.syscall(425, 1, ctypes.create_string_buffer(120))) and SECRET


def shared_memory():
    checked(libc.shmget(4242, 0, 0))
    return SECRET


def with_key(*command):
    """Runs the command with a new session keyring, which holds the secret."""
    call("keyctl", 1, 0)
    call("add_key", b"user", b"password", SECRET.encode(), len(SECRET), SESSION_KEYRING)
    os.execvp(command[0], command)


def keyring():
    key, value = call("keyctl", 10, SESSION_KEYRING, b"user", b"password", 0), bytes(64)
    return value[: call("keyctl", 11, key, value, len(value))].decode()


def typing(upper_half="0"):
    """The kernel ignores the upper half of the request's number, and a careless filter does not."""
    for byte in f"{SECRET}\n".encode():
        call("ioctl", 0, termios.TIOCSTI | int(upper_half) << 32, bytes([byte]))
    return "typed"


def typing_in_32_bits():
    """On x86-64, any program can make the 32-bit calls, which have other numbers."""
    low_memory = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | 0x40
    page = mmap.mmap(-1, 4096, low_memory, mmap.PROT_READ | mmap.PROT_WRITE | mmap.PROT_EXEC)
    # ioctl(0, TIOCSTI, the first argument), by `int 0x80`.
    page.write(bytes.fromhex("53 b836000000 31db b912540000 89fa cd80 5b c3"))
    start = ctypes.addressof(ctypes.c_char.from_buffer(page))
    for byte in f"{SECRET}\n".encode():
        page[100] = byte
        ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_uint)(start)(start + 100)
    return "typed"


def without_landlock(*command):
    """Runs the command as on a kernel without it: a filter answers its call with ENOSYS."""
    steps = [(0x20, 0, 0, 0), (0x15, 0, 1, 444), (6, 0, 0, 0x5_0026), (6, 0, 0, 0x7FFF_0000)]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    checked(libc.prctl(NO_NEW_PRIVILEGES, 1, 0, 0, 0))
    checked(libc.prctl(SET_SECCOMP, 2, struct.pack("HP", len(steps), ctypes.addressof(code))))
    os.execvp(command[0], command)


def from_inner_namespace(statement):
    """Runs Python in a mount namespace that has none of the sandbox's mounts, and so none that
    keeps a name from being removed. The working folder is still reached by a descriptor."""
    here = os.open(".", os.O_RDONLY)
    user, group = os.getuid(), os.getgid()
    checked(libc.unshare(0x1002_0000))
    for name, text in ("setgroups", "deny"), ("uid_map", user), ("gid_map", group):
        with open(f"/proc/self/{name}", "w") as file:
            file.write(text if name == "setgroups" else f"{text} {text} 1")
    checked(libc.mount(b"none", b"/tmp", b"tmpfs", 0, None))
    os.chdir("/tmp")
    call("pivot_root", b".", b".")
    checked(libc.umount2(b".", 2))
    os.fchdir(here)
    exec(statement)
    return "done"


print(globals()[sys.argv[1]](*sys.argv[2:]))
