import pickle

import numpy as np
import pytest

import headrace as hr
import raw_cuda


def test_devices_and_contexts(gpu):
    device = hr.devices()[0]
    assert {device, hr.Device(0)} == {device}
    assert device != 0
    assert (device.number, device.context.device) == (0, device)
    assert device.name in repr(device)
    assert device.total_memory > 2**20
    assert device.pci_bus_id.count(":") == 2
    assert hr.driver_version() >= 12000

    context = device.context
    assert context.handle == raw_cuda.primary_context().value
    assert hr.Context.borrow(context.handle) == context
    assert "cuda:0" in repr(context)
    with raw_cuda.current():
        assert hr.Context.current() == context
    with pytest.raises(ValueError, match="99"):
        hr.Device(99)


def test_spellings_of_a_device(gpu):
    last = hr.devices()[-1]
    for device in (last, last.context, last.number, np.int64(last.number), f"cuda:{last.number}"):
        assert hr.empty(1, device=device).device == f"cuda:{last.number}"
        assert hr.Stream(device).context == hr.Event(device).context == last.context
    with pytest.raises(ValueError, match="not a GPU"):
        hr.Stream("cpu")


def test_streams_and_events(gpu):
    first, second, event = hr.Stream(), hr.Stream(priority=-1), hr.Event()
    assert first.__cuda_stream__() == (0, first.handle)
    assert hr.Stream.wrap(first.handle).context == first.context
    gate = gpu.gate(first.handle)
    event.record(first)
    second.wait(event)
    assert (first.done(), event.done(), second.done()) == (False, False, False)
    gate.open()
    second.synchronize()
    event.synchronize()
    first.context.synchronize()
    assert (first.done(), event.done(), second.done()) == (True, True, True)


def test_an_event_records_the_legacy_stream_by_default(gpu):
    event = hr.Event()
    gate = gpu.gate()
    event.record()
    assert (event.done(), hr.Stream.legacy().done()) == (False, False)
    gate.open()


def test_what_is_not_a_stream_or_an_event_is_refused(gpu):
    with pytest.raises(TypeError, match="a stream must be"):
        hr.Event().record("default")
    with pytest.raises(TypeError, match="an event must be"):
        hr.Stream().wait(hr.Stream())


def test_a_driver_failure_carries_its_code(stand_in):
    stand_in.fail("cuEventCreate", 999)
    with pytest.raises(hr.CudaError) as caught:
        hr.Event()
    again = pickle.loads(pickle.dumps(caught.value))
    assert (again.code, str(again)) == (999, str(caught.value))


def test_without_a_gpu_host_transfers_work_and_the_rest_says_why(python, path):
    code = """
        import sys, pytest, headrace as hr, producers
        assert hr.devices() == []
        file = hr.open(sys.argv[1])
        assert file.read(hr.empty(10, device="cpu")) == 10
        for use in (hr.Device, hr.Stream, lambda: hr.empty(1),
                    lambda: file.read(producers.ArrayInterface(4096, 1))):
            with pytest.raises(hr.CudaError, match="(?i)cuda"):
                use()
    """
    for env in ({}, {"LD_LIBRARY_PATH": None}):
        python(code, path, env={**env, "CUDA_VISIBLE_DEVICES": ""})


def test_a_device_describes_itself(gpu):
    device = hr.devices()[-1]
    assert str(device).startswith(f"cuda:{device.number} ({device.name}, ")
    assert device.handle == device.number


def test_a_wrapped_handle_is_released_once_nothing_needs_it(gpu):
    released = []
    own = hr.Event()
    stream = hr.Stream.wrap(gpu.stream(), release=lambda: released.append("stream"))
    event = hr.Event.wrap(own.handle, release=lambda: released.append("event"))
    gate = gpu.gate(stream.handle)
    event.record(stream)
    assert (own.done(), released) == (False, [])
    gate.open()
    del event, stream
    assert released == ["event", "stream"]
    with pytest.raises(TypeError, match="callable"):
        hr.Event.wrap(own.handle, release=1)


def test_events_time_the_work_between_them(gpu):
    start, end = hr.Event(timing=True), hr.Event(timing=True)
    start.record()
    raw_cuda.slow_fill(gpu.allocate(1), 1, 0, milliseconds=20)
    end.record()
    assert end.seconds_since(start) >= 0.019
    with pytest.raises(ValueError, match="timing"):
        end.seconds_since(hr.Event())
