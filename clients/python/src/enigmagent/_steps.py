"""Runs one piece of logic either blocking or under asyncio.

The logic is a generator that works on non-blocking sockets, and yields whenever it must wait. No
socket belongs to an event loop, so threads and successive loops can share a pool of them.
"""

import asyncio
import select
import time
from collections.abc import Callable, Generator
from typing import NamedTuple, TypeVar

T = TypeVar("T")


class Wait(NamedTuple):
    """Resume once the descriptor, if any, may be ready, and after `seconds` at the latest."""

    descriptor: int | None
    to_write: bool
    seconds: float


# A callable is work that blocks. It must not raise.
Steps = Generator[Wait | Callable[[], None], None, T]


def until(deadline: float, descriptor: int | None, *, to_write: bool = False) -> Wait:
    """Waits for the descriptor, or with none for a moment. Raises once the deadline has passed."""
    left = deadline - time.monotonic()
    if left <= 0:
        raise TimeoutError("timed out")
    # `poll` takes its milliseconds as a C int.
    return Wait(descriptor, to_write, min(left, 0.005 if descriptor is None else 3600))


def run(steps: Steps[T]) -> T:
    try:
        while True:
            step = next(steps)
            if isinstance(step, Wait):
                poll = select.poll()
                if step.descriptor is not None:
                    poll.register(
                        step.descriptor, select.POLLOUT if step.to_write else select.POLLIN
                    )
                poll.poll(step.seconds * 1000)
            else:
                step()
    except StopIteration as end:
        result: T = end.value
        return result
    finally:
        steps.close()


async def run_async(steps: Steps[T]) -> T:
    try:
        while True:
            step = next(steps)
            await (_wait(step) if isinstance(step, Wait) else asyncio.to_thread(step))
    except StopIteration as end:
        result: T = end.value
        return result
    finally:
        # After a cancellation this closes the connection, whose answer must reach no other call.
        steps.close()


async def _wait(wait: Wait) -> None:
    if wait.descriptor is None:
        return await asyncio.sleep(wait.seconds)
    loop = asyncio.get_running_loop()
    woken = loop.create_future()

    def wake() -> None:
        if not woken.done():
            woken.set_result(None)

    (loop.add_writer if wait.to_write else loop.add_reader)(wait.descriptor, wake)
    timer = loop.call_later(wait.seconds, wake)
    try:
        await woken
    finally:
        timer.cancel()
        (loop.remove_writer if wait.to_write else loop.remove_reader)(wait.descriptor)
