"""The first code that a worker process runs. It imports little, so that it takes effect at once."""

import contextlib
import os
import signal
import threading
import time

import psutil

POLL_SECONDS = 0.5


def initialize_worker(parent_id: int) -> None:
    """Leave Ctrl-C to the process `parent_id`, and exit if that is killed."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_exit_with_parent, args=(parent_id,), daemon=True).start()


def _exit_with_parent(parent_id: int) -> None:
    with contextlib.suppress(psutil.NoSuchProcess):
        parent = psutil.Process(parent_id)
        while parent.is_running() and parent.status() != psutil.STATUS_ZOMBIE:
            time.sleep(POLL_SECONDS)
    os._exit(1)
