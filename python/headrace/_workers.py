"""Finishing transfers when a `multiprocessing` worker ends, as that skips `atexit`.

Nothing here imports `multiprocessing`: a process that has not done so is no worker.
"""

import contextlib
import os
import sys
import threading

from headrace import _core

# After every finaliser of multiprocessing's own and, most likely, of the program's.
_LAST = -sys.maxsize
_THREAD_NAME = "hr-exit"

_runs_in_new_workers = False


def install() -> None:
    """Called once, on import."""
    os.register_at_fork(after_in_child=_prepare_for_start)
    _prepare_for_start()
    process = sys.modules.get("multiprocessing.process")
    if process is not None and process.parent_process() is not None:
        _add_finaliser()
        late = sys.modules["multiprocessing.util"].is_exiting()
        if late and threading.current_thread() is not threading.main_thread():
            _start_finishing_after_threads()


def _prepare_for_start() -> None:
    """A worker clears all finalisers when it starts, and then runs what was registered here."""
    global _runs_in_new_workers
    register = getattr(sys.modules.get("multiprocessing.util"), "register_after_fork", None)
    if register is not None and not _runs_in_new_workers:
        register(_core, lambda _: _add_finaliser())
        _runs_in_new_workers = True


def _add_finaliser() -> None:
    sys.modules["multiprocessing.util"].Finalize(None, _finish, exitpriority=_LAST)


def _running_threads() -> list[threading.Thread]:
    threads = (each for each in threading.enumerate() if each is not threading.main_thread())
    return [each for each in threads if not each.daemon and each.name != _THREAD_NAME]


def _finish() -> None:
    # A worker joins its threads only after its finalisers, and those may still start transfers.
    if _running_threads():
        _start_finishing_after_threads()
    else:
        _finish_now()


def _finish_now() -> None:
    if saves := sys.modules.get("headrace._save_future"):
        saves.guard_exit_of_worker()
    _core.finish_transfers()


def _start_finishing_after_threads() -> None:
    threading.Thread(target=_finish_after_threads, name=_THREAD_NAME, daemon=False).start()


def _finish_after_threads() -> None:
    while threads := _running_threads():
        for thread in threads:
            with contextlib.suppress(RuntimeError):  # It is only just starting.
                thread.join()
    _finish_now()
