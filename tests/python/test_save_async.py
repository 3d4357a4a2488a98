"""Saves in the background, through `hr.safetensors`. The snapshot itself is tested in C++."""

import asyncio
import concurrent.futures
import gc
import mmap
import os
import threading

import numpy as np
import pytest

import headrace as hr
from background_saves import slow_save
from headrace import _background
from raw_cuda import LEGACY, driver, slow_fill
from samples import MiB
from test_store_contract import WRITABLE, make_store

PATIENCE = 50
MOMENT = 0.1
NAME = "w.safetensors"


@pytest.fixture
def target(tmp_path):
    return tmp_path / NAME


def state(value, size=5):
    return {"w": np.full(size, value, np.uint8)}


def loaded(location, **options):
    return hr.safetensors.load(location, framework="numpy", **options)


def value_in(location):
    (value,) = set(loaded(location)["w"].tobytes())
    return value


def in_thread(call):
    pool = concurrent.futures.ThreadPoolExecutor(1)
    try:
        return pool.submit(call)
    finally:
        pool.shutdown(wait=False)


def is_held(future):
    return not concurrent.futures.wait([future], MOMENT).done


@pytest.mark.parametrize("snapshot", ["host", "device"])
def test_the_file_is_that_of_a_blocking_save_at_the_call(tmp_path, target, snapshot):
    whole = np.arange(600_000, dtype=np.float32).reshape(600, 1000)
    resized, notes = bytearray(b"abc"), {"step": "1"}
    tensors = {
        "whole": whole,
        "transposed": whole.T,
        "reversed": whole[::-1, ::-2],
        "column": whole[:, 7],
        "broadcast": np.broadcast_to(whole[3], (4, 1000)),
        "field": np.ones(9, "u1,f4")["f1"],
        "empty": whole[:0],
        "scalar": np.float64(3),
        "resized": resized,
    }
    hr.safetensors.save(tensors, tmp_path / "expected.safetensors", notes)
    with slow_save():
        future = hr.safetensors.save_async(tensors, target, notes, snapshot=snapshot)
        whole += 1
        resized.clear()
        notes.clear()
        tensors.clear()
        assert is_held(future)
        assert not future.cancel()
    assert future.result(PATIENCE) is None
    assert target.read_bytes() == (tmp_path / "expected.safetensors").read_bytes()


def test_shards_and_ties(tmp_path):
    tied = np.arange(40, dtype=np.uint8)[::4]
    tensors = {"a": tied, "b": tied, "c": np.ones(10, np.uint8)}
    hr.safetensors.save_async(tensors, tmp_path, shard_bytes=10, tied_once=True).result(PATIENCE)
    assert len(hr.safetensors.info(tmp_path).files) == 2
    assert {name: list(array) for name, array in loaded(tmp_path).items()} == {
        "a": list(tied),
        "c": [1] * 10,
    }


@pytest.mark.parametrize("snapshot", ["host", "device"])
@pytest.mark.parametrize("own_stream", [False, True])
def test_gpu_memory_is_taken_in_stream_order(gpu, target, snapshot, own_stream):
    hr.release_snapshot_memory()  # Or what is outgrown might be unpinned behind the gate.
    stream = gpu.stream() if own_stream else LEGACY
    options = {"snapshot": snapshot, "stream": stream if own_stream else None}
    tensors = {"w": hr.empty(2 * MiB), "host": np.arange(3)}
    address = tensors["w"].address
    hr.safetensors.save_async({"w": tensors["w"].slice(0, 8)}, target).result(PATIENCE)
    gate = gpu.gate(stream)
    slow_fill(address, 2 * MiB, 1, stream, 0)
    future = hr.safetensors.save_async(tensors, target, **options)
    tensors["host"] += 1
    slow_fill(address, 2 * MiB, 2, stream, 0)
    assert is_held(future)
    gate.open()
    future.result(PATIENCE)
    assert (value_in(target), list(loaded(target)["host"])) == (1, [0, 1, 2])
    assert set(gpu.download(address, 2 * MiB)) == {2}


def test_a_producer_whose_stream_is_unknown_is_waited_for(gpu, target):
    class Foreign:
        def __init__(self, buffer):
            self.__dlpack__, self.__dlpack_device__ = buffer.__dlpack__, buffer.__dlpack_device__

    buffer = hr.empty(64)
    slow_fill(buffer.address, 64, 1)
    future = hr.safetensors.save_async({"w": Foreign(buffer)}, target)
    slow_fill(buffer.address, 64, 2, gpu.stream(), 0)
    future.result(PATIENCE)
    assert value_in(target) == 1
    gpu.download(buffer.address, 1)


@pytest.mark.parametrize("snapshot", ["host", "device"])
def test_cupy_arrays_are_taken_in_the_current_stream(cupy, target, snapshot):
    with cupy.cuda.Stream(non_blocking=True) as stream:
        whole = cupy.zeros((2048, 1024), "u1")
        slow_fill(whole.data.ptr, whole.nbytes, 1, stream.ptr)
        tensors = {"w": whole.T, "column": whole[:, 3]}
        future = hr.safetensors.save_async(tensors, target, snapshot=snapshot)
        whole += 1
    future.result(PATIENCE)
    assert (value_in(target), set(loaded(target)["column"])) == (1, {1})


def test_a_full_gpu_raises_at_the_call(stand_in, target):
    tensors = {"w": hr.empty(64)}
    stand_in.fail("cuMemAlloc", 2)
    with pytest.raises(MemoryError):
        hr.safetensors.save_async(tensors, target, snapshot="device")
    assert not target.exists()


def test_a_call_without_room_tries_again_after_the_earlier_saves(stand_in, target):
    tensors = {"w": hr.empty(64)}
    hr.copy(tensors["w"], bytes([7] * 64))
    calls, out_of_memory = stand_in.calls("cuMemAlloc"), 2
    assert driver().fake_cuda_fail(b"cuMemAlloc", out_of_memory, 0, 1) == 0
    with slow_save():
        call = in_thread(lambda: hr.safetensors.save_async(tensors, target, snapshot="device"))
        while is_held(call) and stand_in.calls("cuMemAlloc") == calls:
            pass
        assert is_held(call)
    call.result(PATIENCE).result(PATIENCE)
    assert value_in(target) == 7


def test_a_snapshot_that_does_not_fit_raises_at_the_call(target):
    hr.safetensors.save(state(1), target)
    size = 2 * os.sysconf("SC_PHYS_PAGES") * mmap.PAGESIZE
    with mmap.mmap(-1, size, mmap.MAP_PRIVATE, mmap.PROT_READ) as untouched:
        with pytest.raises(MemoryError, match=r"snapshot.*host memory"):
            hr.safetensors.save_async({"w": untouched}, target)
        gc.collect()
    assert value_in(target) == 1


def test_memory_is_reused_until_it_is_released(tmp_path, target):
    hr.release_snapshot_memory()
    for location in (target, tmp_path / "missing" / NAME, target):
        future = hr.safetensors.save_async(state(1, 4 * MiB), location)
        assert (future.exception(PATIENCE) is None) == (location == target)
    assert 4 * MiB <= hr.release_snapshot_memory() < 5 * MiB
    assert hr.release_snapshot_memory() == 0


def test_a_thin_view_takes_only_its_own_bytes(target):
    hr.release_snapshot_memory()
    hr.safetensors.save_async({"w": np.ones((4096, 1024), "u1")[:, 0]}, target).result(PATIENCE)
    assert hr.release_snapshot_memory() < MiB


def test_a_thin_view_has_what_was_queued_for_its_memory(gpu, target):
    managed = hr.empty(4096, device="managed")
    slow_fill(managed.address, 4096, 1, LEGACY, 100)
    hr.safetensors.save_async({"w": np.frombuffer(managed, "u1")[::64]}, target).result(PATIENCE)
    assert value_in(target) == 1


def test_a_call_waits_while_two_like_it_are_unwritten(monkeypatch, tmp_path, target):
    monkeypatch.setattr(_background, "_SPARE_BYTES", 100)
    with slow_save():
        futures = [hr.safetensors.save_async(state(n, MiB), target) for n in (1, 2)]
        futures.append(hr.safetensors.save_async(state(0), tmp_path / "small.safetensors"))
        third = in_thread(lambda: hr.safetensors.save_async(state(3, MiB), target))
        assert is_held(third)
    third.result(PATIENCE).result(PATIENCE)
    assert [future.result(0) for future in futures] == [None] * 3
    assert value_in(target) == 3


def test_saves_are_published_in_order_however_they_are_spelt(monkeypatch, tmp_path, target):
    (tmp_path / "link").symlink_to(tmp_path)
    (tmp_path / "other").mkdir()
    monkeypatch.chdir(tmp_path)
    spellings = [NAME, target, os.fsencode(target), f"link/{NAME}", target.as_uri(), f"./{NAME}"]
    with slow_save():
        futures = [
            hr.safetensors.save_async(state(n, 2 * MiB >> 3 * n), spelling)
            for n, spelling in enumerate(spellings)
        ]
        monkeypatch.chdir("other")
        (tmp_path / "link").unlink()
    futures[-1].result(PATIENCE)
    assert [future.result(0) for future in futures] == [None] * len(spellings)
    assert (value_in(target), os.listdir()) == (len(spellings) - 1, [])


@pytest.mark.parametrize(
    ("earlier", "later"),
    [
        ("model.safetensors", "model.safetensors"),
        ("model.safetensors", "alias.safetensors"),
        ("model.safetensors", ""),
        ("", "model.safetensors"),
    ],
)
def test_a_blocking_save_is_not_overtaken(tmp_path, earlier, later):
    (tmp_path / "alias.safetensors").symlink_to("model.safetensors")
    with slow_save() as release:
        future = hr.safetensors.save_async(state(1), tmp_path / earlier)
        threading.Timer(MOMENT, release.set).start()
        hr.safetensors.save(state(2), tmp_path / later)
        assert future.done()
    assert value_in(tmp_path / later) == 2


def test_a_blocking_save_of_another_file_does_not_wait(target):
    with slow_save():
        in_thread(lambda: hr.safetensors.save(state(1), target)).result(PATIENCE / 2)
    assert value_in(target) == 1


def test_a_callback_may_save_and_wait(target):
    saved = threading.Event()

    def save_again(_):
        hr.safetensors.save(state(3), target)
        hr.safetensors.save_async(state(4), target).result(PATIENCE)
        saved.set()

    with slow_save():
        hr.safetensors.save_async(state(1), target).add_done_callback(save_again)
        hr.safetensors.save_async(state(2), target)
    assert saved.wait(PATIENCE)
    assert value_in(target) == 4


def test_awaiting(tmp_path, target):
    async def save():
        await hr.safetensors.save_async(state(1), target)
        with pytest.raises(FileNotFoundError):
            await hr.safetensors.save_async(state(1), tmp_path / "missing" / NAME)

    asyncio.run(save())
    assert value_in(target) == 1


@pytest.mark.parametrize("kind", WRITABLE)
def test_every_store(request, kind):
    store = make_store(kind, request)
    location = f"{store.root}/{NAME}"
    with slow_save() as release:
        hr.safetensors.save_async(state(1), location, **store.options)
        threading.Timer(MOMENT, release.set).start()
        hr.safetensors.save(state(2), location, **store.options)
        assert release.is_set()
    hr.safetensors.save_async(state(3), location, **store.options).result(PATIENCE)
    assert list(loaded(location, **store.options)["w"]) == [3] * 5


def test_an_open_file(target):
    with hr.open(target, "w") as file:
        hr.safetensors.save_async(state(1), file).result(PATIENCE)
    assert value_in(target) == 1
    with hr.open(target) as file, pytest.raises(ValueError, match="not open for writing"):
        hr.safetensors.save_async(state(2), file)


@pytest.mark.parametrize(
    ("arguments", "error", "words"),
    [
        ({"snapshot": "gpu"}, ValueError, "'host' or 'device'"),
        ({"tensors": [1]}, TypeError, "mapping"),
        ({"tensors": {"w": 1}}, TypeError, "tensor 'w'"),
        ({"tensors": {"w": np.ones(1, np.complex128)}}, ValueError, "complex128"),
        ({"tensors": {"__metadata__": np.ones(1)}}, ValueError, "__metadata__"),
        ({"metadata": {"step": 1}}, TypeError, "metadata"),
        ({"shard_bytes": 10}, ValueError, "shards need a folder"),
        ({"stream": "current"}, TypeError, "stream"),
        ({"colour": "red"}, TypeError, "colour"),
        ({"location": 3}, TypeError, "int"),
        ({"location": "hf://owner/model/w.safetensors", "anonymous": True}, OSError, "writ|read"),
    ],
)
@pytest.mark.usefixtures("loopback_only")
def test_bad_arguments_raise_at_the_call(tmp_path, target, arguments, error, words):
    with pytest.raises(error, match=words):
        hr.safetensors.save_async(**{"tensors": state(1), "location": target} | arguments)
    assert list(tmp_path.iterdir()) == []


def fail_unseen(folder):
    """Returns once the save's thread, which holds the future too, has ended."""
    future = hr.safetensors.save_async(state(1), folder / "missing" / NAME)
    for thread in threading.enumerate():
        if thread.name == "hr-save":
            thread.join(PATIENCE)
    return future


def test_a_failure_is_logged_at_once_and_left_to_whoever_holds_its_future(tmp_path, target, caplog):
    failed = fail_unseen(tmp_path)
    (record,) = caplog.records
    assert record.levelname == "ERROR"
    assert f"{tmp_path}/missing/{NAME}' failed: FileNotFoundError" in record.getMessage()
    hr.safetensors.save_async(state(2), target).result(PATIENCE)
    with pytest.raises(FileNotFoundError):
        failed.result()
    del failed
    hr.safetensors.save_async(state(3), target).result(PATIENCE)


def test_dropped_failures_are_raised_once_by_the_next_call_which_still_saves(tmp_path, target):
    [fail_unseen(tmp_path / name) for name in ("one", "two")]
    with pytest.raises(RuntimeError, match=r"one/missing.*two/missing") as raised:
        hr.safetensors.save_async(state(2), target)
    assert isinstance(raised.value.__cause__, FileNotFoundError)
    hr.safetensors.save_async(state(3), tmp_path / "other.safetensors").result(PATIENCE)
    assert value_in(target) == 2


EXIT = """
    import atexit, logging, multiprocessing, os, signal, sys, threading, time, headrace as hr

    folder, process, ending = sys.argv[1:]
    logging.disable()
    if ending == "asked late":
        atexit.register(lambda: kept.exception())
    if process == "main" and ending != "ctrl-c":
        atexit.register(lambda: save("missing/late" if ending == "failed late" else "late"))

    from background_saves import start_slow_save

    def save(name):
        return hr.safetensors.save_async({"w": b"\\1"}, f"{folder}/{name}.safetensors")

    def interrupt_the_exit():
        threading.main_thread().join()
        time.sleep(0.1)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    def work():
        global kept
        release, _ = start_slow_save()
        if ending == "ctrl-c":
            threading.Thread(target=interrupt_the_exit, daemon=True).start()
        else:
            threading.Timer(0.2, release.set).start()
        kept = save("first" if ending in ("saved", "failed late") else "missing/w")
        (daemon := threading.Thread(target=save, args=["w"], daemon=True)).start()
        daemon.join()
        if ending == "exit 3":
            sys.exit(3)
        assert ending != "raised"

    if process == "main":
        work()
    else:
        (worker := multiprocessing.get_context("fork").Process(target=work)).start()
        worker.join()
        sys.exit(worker.exitcode)
"""


@pytest.mark.parametrize(
    ("process", "ending", "status", "told"),
    [
        ("main", "saved", 0, 0),
        ("main", "failed", 1, 1),
        ("main", "exit 3", 3, 1),
        ("main", "raised", 1, 1),
        ("main", "asked late", 0, 0),
        ("main", "failed late", 1, 1),
        ("worker", "saved", 0, 0),
        ("worker", "failed", 1, 1),
        ("worker", "exit 3", 3, 1),
    ],
)
def test_exit_waits_and_fails_for_an_unseen_failure(
    python, tmp_path, target, process, ending, status, told
):
    done = python(EXIT, tmp_path, process, ending, quiet=status == 0, status=status)
    assert done.stderr.count("failed: FileNotFoundError") == told
    assert value_in(target) == 1
    if process == "main" and ending != "failed late":
        assert value_in(tmp_path / "late.safetensors") == 1


def test_an_exit_whose_wait_is_interrupted_fails(python, tmp_path, target):
    done = python(EXIT, tmp_path, "main", "ctrl-c", quiet=False, status=1)
    assert f"the process ended before the save to '{target}' did" in done.stderr


def test_a_fork_and_ctrl_c(python, tmp_path, target):
    code = """
        import os, signal, sys, threading, warnings, pytest, headrace as hr
        from background_saves import slow_save

        warnings.simplefilter("ignore", DeprecationWarning)
        os.chdir(sys.argv[1])
        with slow_save():
            future = hr.safetensors.save_async({"w": b"\\1"}, "w.safetensors")
            if os.fork() == 0:
                pytest.raises(ValueError, future.result).match("forked")
                hr.safetensors.save({"w": b"\\2"}, "w.safetensors")
                hr.safetensors.save_async({"w": b"\\3"}, "child.safetensors").result()
                os._exit(hr._core.report_unsaved(0))
            assert os.wait()[1] == 0
            for wait in (future.result, lambda: hr.safetensors.save({}, "w.safetensors")):
                with pytest.raises(KeyboardInterrupt):
                    threading.Timer(0.1, os.kill, [os.getpid(), signal.SIGINT]).start()
                    wait()
    """
    python(code, tmp_path)
    assert (value_in(target), value_in(tmp_path / "child.safetensors")) == (1, 3)


@pytest.mark.parametrize("first", ["1.safetensors", "blob"])
def test_a_link_that_is_moved_after_the_call_harms_no_other_checkpoint(tmp_path, target, first):
    other = tmp_path / "2.safetensors"
    hr.safetensors.save(state(2), other)
    hr.safetensors.save(state(1), tmp_path / first)
    target.symlink_to(first)
    with slow_save():
        future = hr.safetensors.save_async(state(3), target)
        target.unlink()
        target.symlink_to(other)
    future.result(PATIENCE)
    assert (value_in(tmp_path / first), value_in(other)) == (3, 2)


@pytest.mark.parametrize(
    ("saved", "asked"),
    [
        ("model.safetensors", "model.safetensors"),
        ("model.safetensors", "alias.safetensors"),
        ("model.safetensors", ""),
        ("", "model.safetensors"),
    ],
)
def test_a_load_waits_for_the_saves_to_its_place(tmp_path, saved, asked):
    (tmp_path / "alias.safetensors").symlink_to("model.safetensors")
    hr.safetensors.save(state(1), tmp_path / "model.safetensors")
    with slow_save() as release:
        hr.safetensors.save_async(state(2), tmp_path / saved)
        threading.Timer(MOMENT, release.set).start()
        assert value_in(tmp_path / asked) == 2


def test_a_load_from_elsewhere_does_not_wait(tmp_path, target):
    hr.safetensors.save(state(1), target)
    (tmp_path / "run").mkdir()
    with slow_save():
        futures = [
            hr.safetensors.save_async(state(2), tmp_path / n) for n in ("run", f"run/{NAME}")
        ]
        assert in_thread(lambda: value_in(target)).result(PATIENCE / 2) == 1
    assert [future.result(PATIENCE) for future in futures] == [None, None]


def test_a_load_from_a_bucket_waits_too(request):
    store = make_store("s3", request)
    location = f"{store.root}/{NAME}"
    with slow_save() as release:
        hr.safetensors.save_async(state(1), location, **store.options)
        threading.Timer(MOMENT, release.set).start()
        assert list(loaded(location, **store.options)["w"]) == [1] * 5
