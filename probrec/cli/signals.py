"""Stopping a command at Ctrl-C or SIGTERM: unwind, so that `finally` blocks run, and then end the process."""

import os
import signal
import socket
import sys
import threading
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from types import FrameType
from typing import NoReturn

_SIGNALS = (signal.SIGINT, signal.SIGTERM)
_SECONDS_TO_UNWIND = 5.0
_SECONDS_BETWEEN_TRIES = 0.05


class _Stop(KeyboardInterrupt):
    """Libraries already let a KeyboardInterrupt through, so SIGTERM raises one too."""


def exit_now(status: int) -> NoReturn:
    """Without the interpreter's shutdown, which crashes while XLA compiles and waits for joined processes."""
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError, ValueError):
            stream.flush()
    os._exit(status)


@contextmanager
def stopping_on_signals() -> Iterator[None]:
    """After a signal, the block unwinds, and the process ends with 128 + the signal's number."""
    received: list[int] = []
    is_running = True

    def stop(number: int, frame: FrameType | None) -> None:
        received.append(number)
        if is_running and not _is_unwinding() and not _is_importing(frame):
            raise _Stop

    def report_unraisable(failure: "sys.UnraisableHookArgs") -> None:
        if failure.exc_type is not _Stop:
            sys.__unraisablehook__(failure)

    reader, writer = socket.socketpair()
    writer.setblocking(False)
    signal.set_wakeup_fd(writer.fileno(), warn_on_full_buffer=False)
    threading.Thread(target=_insist, args=[reader], daemon=True).start()
    sys.unraisablehook = report_unraisable
    # A shell has its background jobs ignore Ctrl-C.
    handled = [number for number in _SIGNALS if signal.getsignal(number) != signal.SIG_IGN]
    try:
        for number in handled:
            signal.signal(number, stop)
        yield
    finally:
        is_running = False
        if received:
            exit_now(128 + received[0])
        for number in handled:
            signal.signal(number, signal.SIG_DFL)
        signal.set_wakeup_fd(-1)
        writer.close()


def _insist(wakeups: socket.socket) -> None:
    """Repeat the signal until the process ends.

    Python drops an exception raised in a callback of the garbage collector, and JAX has one. It also runs no
    handler during a long call of compiled code, such as the wait for other processes, hence the deadline.
    """
    with wakeups, wakeups.makefile("rb", buffering=0) as stream:
        numbers = (byte[0] for byte in iter(lambda: stream.read(1), b""))
        number = next((number for number in numbers if number in _SIGNALS), None)
        if number is None:
            return
        deadline = time.monotonic() + _SECONDS_TO_UNWIND
        while time.monotonic() < deadline:
            time.sleep(_SECONDS_BETWEEN_TRIES)
            signal.raise_signal(number)
        os._exit(128 + number)


def _is_unwinding() -> bool:
    """A second exception would cut the `finally` blocks short."""
    error = sys.exception()
    while error is not None and not isinstance(error, _Stop):
        error = error.__context__
    return error is not None


def _is_importing(frame: FrameType | None) -> bool:
    """An exception can abort the process while an extension module starts."""
    callers = (caller for caller, _ in traceback.walk_stack(frame))
    return any(caller.f_code.co_filename.startswith("<frozen importlib") for caller in callers)
