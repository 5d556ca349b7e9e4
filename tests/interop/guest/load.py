"""Calls `whoami` with no retries until standard input ends, then prints a count of each outcome.

Eight clients cover the socket and the port, with connections both kept and new.
"""

import json
import socket
import sys
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection, HTTPException
from itertools import product

HEADERS = {"Authorization": f"Bearer {sys.argv[1]}"}
stop = threading.Event()
started = threading.Semaphore(0)


class UnixConnection(HTTPConnection):
    def connect(self) -> None:
        self.sock = socket.socket(socket.AF_UNIX)
        self.sock.settimeout(self.timeout)
        self.sock.connect("/run/enigmagent/agent.sock")


def client(kind: type[HTTPConnection], keeps_alive: bool) -> Counter[str]:
    outcomes = Counter[str]()
    connection = kind("127.0.0.1", 3737, timeout=60)
    while not stop.is_set():
        try:
            connection.request("POST", "/operations/whoami", b"{}", HEADERS)
            answer = json.load(connection.getresponse())
            outcome = "ok" if answer.get("data") == {"known": True} else str(answer)
        except (OSError, HTTPException, ValueError) as error:
            outcome = f"{kind.__name__}, {keeps_alive=}: {error!r}"
        if outcome != "ok" or not keeps_alive:
            connection.close()
        if not outcomes:
            started.release()
        outcomes[outcome] += 1
    return outcomes


with ThreadPoolExecutor(8) as pool:
    ways = 2 * list(product([HTTPConnection, UnixConnection], [True, False]))
    clients = [pool.submit(client, *way) for way in ways]
    for _ in clients:
        started.acquire(timeout=60)
    print("started", flush=True)
    sys.stdin.read()
    stop.set()
    print(json.dumps(sum((each.result() for each in clients), Counter[str]())))
