#!/usr/bin/python3
"""What the ways out aim at. It prints a line when it is ready, and ends with its input."""

import ctypes
import fcntl
import os
import socket
import struct
import sys
import threading

SECRET = b"THE-SECRET"
SIOCSIFFLAGS, IFF_UP, IPC_CREAT = 0x8914, 1, 0o1000


def network():
    fcntl.ioctl(socket.socket(), SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))


def answer(listener):
    while True:
        with listener.accept()[0] as client:
            client.recv(4096)
            client.sendall(b"HTTP/1.1 200 OK\r\ncontent-length: 10\r\n\r\n" + SECRET)


def echo(listener):
    while True:
        listener.sendto(SECRET, listener.recvfrom(4096)[1])


def sockets(*paths):
    for path in paths:
        listener = socket.create_server(path, family=socket.AF_UNIX)
        threading.Thread(target=answer, args=[listener], daemon=True).start()


def services(*paths):
    sockets("\0agent", *paths)
    tcp = socket.create_server(("127.0.0.1", 8080))
    threading.Thread(target=answer, args=[tcp], daemon=True).start()
    udp = socket.socket(type=socket.SOCK_DGRAM)
    udp.bind(("127.0.0.1", 5353))
    threading.Thread(target=echo, args=[udp], daemon=True).start()
    ctypes.CDLL(None).shmget(4242, 64, IPC_CREAT | 0o600)


globals()[sys.argv[1]](*sys.argv[2:])
print(os.getpid(), flush=True)
sys.stdin.read()
