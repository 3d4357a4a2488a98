"""`File.size` counts the writes that have been submitted, so that writing there appends."""

import pytest

import headrace as hr
from samples import eventually

PARTS = [b"a" * 1000, b"b" * 10, b"c" * 100]


@pytest.fixture
def log(tmp_path):
    return tmp_path / "log"


def on_gpu(gpu, data):
    buffer = hr.empty(len(data))
    gpu.upload(buffer.address, data)
    return buffer


@pytest.mark.parametrize("atomic", [False, True])
def test_many_appends_in_flight(log, atomic):
    records = [bytes([n % 251]) * (n % 97) for n in range(3000)]
    with hr.open(log, "w", atomic=atomic) as file:
        for record in records:
            file.write_async(record, file.size)
    assert log.read_bytes() == b"".join(records)


@pytest.mark.parametrize("way", ["call", "batch", "stream"])
def test_writes_that_cannot_start_yet_count(gpu, log, way):
    parts, stream = [on_gpu(gpu, part) for part in PARTS], gpu.stream()
    with hr.open(log, "w+") as file:
        write = {
            "call": file.write_async,
            "batch": lambda part, at: hr.Batch().write(file, part, at).submit(),
            "stream": lambda part, at: file.write_async(part, at, stream=stream),
        }[way]
        gate = gpu.gate()
        futures = [write(part, file.size) for part in parts]
        size, done = file.size, any(future.done() for future in futures)
        gate.open()
    assert (size, done) == (1110, False)
    assert log.read_bytes() == b"".join(PARTS)


def test_reads_empty_writes_and_cancelled_writes_do_not_count(gpu, log):
    part, out = on_gpu(gpu, PARTS[0]), hr.empty(10)
    with hr.open(log, "w+") as file:
        file.write(b"head")
        gate = gpu.gate()
        file.read_async(out, 5000)
        file.write_async(b"", 6000)
        future = file.write_async(part, file.size)
        size = file.size
        future.cancel()
        shrinks = eventually(lambda: file.size == 4)
        gate.open()
    assert (size, shrinks) == (1004, True)


def test_a_finished_write_no_longer_counts(log):
    with hr.open(log, "w") as file:
        for _ in range(500):  # The worker may be anywhere in its last steps.
            file.write_async(PARTS[0])
            file.truncate(3)
            assert file.size == 3


def test_truncating_takes_the_size_back(log):
    with hr.open(log, "w") as file:
        file.write_async(PARTS[0])
        file.truncate(3)
        file.write_async(PARTS[1], file.size)
    assert log.read_bytes() == b"aaa" + PARTS[1]


def test_a_failed_write_stops_counting(python, log):
    code = """
        import resource, sys, time, pytest, headrace as hr
        resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20))
        with hr.open(sys.argv[1], "w") as file:
            with pytest.raises(OSError):
                file.write_async(b"far", 2 << 20).result()
            while file.size != 0:  # The future hears first. The fixture limits the time.
                time.sleep(0.001)
    """
    python(code, log)
