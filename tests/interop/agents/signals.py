"""Prints the name of each SIGINT and SIGUSR1 that it gets, until SIGTERM."""

import signal

WATCHED = {signal.SIGINT, signal.SIGUSR1}

signal.pthread_sigmask(signal.SIG_BLOCK, WATCHED)
print("ready", flush=True)
while True:
    print(signal.Signals(signal.sigwait(WATCHED)).name, flush=True)
