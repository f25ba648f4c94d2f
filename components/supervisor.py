"""Repeat a crashed step inside its pod. KFP before 2.18 replaces a lost pod, but not one whose program has failed."""

import os
import signal
import sys
import time

from vidcap.progress import say

RETRIES_VARIABLE = "VIDCAP_RETRIES"
PAUSE_SECONDS = 10.0
FINAL = 3  # the exit status of a failure that another attempt cannot change


def supervise() -> None:
    """Return in a new process for each attempt. The first process ends with the last attempt's status.

    Call this before torch or a decoder is imported, because forking is unsafe after that.
    """
    retries = int(os.environ.pop(RETRIES_VARIABLE, 0))
    if not retries:
        return
    for left in range(retries, -1, -1):
        sys.stdout.flush()
        sys.stderr.flush()
        if not (child := os.fork()):
            return
        code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        if code in (0, FINAL, -signal.SIGTERM) or not left:
            break
        how = f"by {signal.Signals(-code).name}" if code < 0 else f"with status {code}"
        say(f"The step ended {how}. Trying again in {PAUSE_SECONDS:g} seconds.")
        time.sleep(PAUSE_SECONDS)
    os._exit(code if code >= 0 else 128 - code)
