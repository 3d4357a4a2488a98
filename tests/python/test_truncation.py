"""A file that another program cuts in the middle of a read."""

import pytest


@pytest.mark.parametrize("route", ["auto", "mapped"])
def test_it_raises_and_never_ends_the_process(python, tmp_path, route):
    code = """
        import os, sys, time, headrace as hr
        path, size, cut_short = sys.argv[1], 32 << 20, 0
        out = bytearray(size)
        for attempt in range(200):
            with open(path, "wb") as file:
                file.truncate(size)
            with hr.open(path, route=sys.argv[2]) as file:
                future = file.read_async(out)
                while future.progress[0] == 0 and not future.done():
                    time.sleep(0)
                os.truncate(path, 0)
                try:
                    assert future.result() == size
                except (EOFError, OSError):
                    cut_short += 1
            if cut_short == 20:
                break
        assert cut_short
    """
    python(code, tmp_path / "data", route)
