import time

import headrace as hr


def wait_until_warm():
    deadline = time.monotonic() + 30
    while hr.stats().bytes_to_warm:
        assert time.monotonic() < deadline, "warming never ended"
        time.sleep(0.005)
