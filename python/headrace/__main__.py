"""Runs the native `headrace` command that ships inside the package."""

import os
import signal
import sys
from typing import NoReturn

from headrace import _core


def main() -> NoReturn:
    """Replace this process with the command."""
    command = os.path.join(os.path.dirname(_core.__file__), "bin", "headrace")
    # Python ignores these, and a program that it executes would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    # For the credentials that only the vendors' libraries can find.
    os.environ["HEADRACE_ACCOUNT_HELPER"] = sys.executable
    try:
        os.execv(command, [command, *sys.argv[1:]])
    except OSError as error:
        sys.exit(f"headrace: cannot run {command}: {error.strerror}")


if __name__ == "__main__":
    main()
