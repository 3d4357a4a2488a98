"""Servers that misbehave: the right bytes or an error, and retries only where they can help."""

import concurrent.futures
import errno
import itertools
import os

import pytest

import headrace as hr
from producers import ArrayInterface
from remote_samples import LARGE, read_all, same
from samples import SAMPLE, KiB, MiB, eventually

OFFSET, SIZE, GUARD = 1000, 200 * KiB, b"\xaa" * (8 * KiB)


@pytest.fixture(params=["host", "device"])
def guarded_read(request):
    """Reads a range between guards, which must be intact even if the read raises."""
    blank = GUARD + bytes(SIZE) + GUARD
    gpu = request.getfixturevalue("gpu") if request.param == "device" else None

    def read(file):
        host = bytearray(blank)
        if gpu:
            address = gpu.allocate(len(blank))
            gpu.upload(address, blank)
            out = ArrayInterface(address + len(GUARD), SIZE)
        else:
            out = memoryview(host)[len(GUARD) : -len(GUARD)]
        try:
            assert file.read(out, OFFSET) == SIZE
        finally:
            found = gpu.download(address, len(blank)) if gpu else bytes(host)
            assert found.startswith(GUARD)
            assert found.endswith(GUARD)
        return found[len(GUARD) : -len(GUARD)]

    return read


def open_with_faults(server, kinds, times, **options):
    file = hr.open(server.put("sample", SAMPLE), **options)
    for kind in kinds.split("+"):
        server.fault(kind, times=times)
    return file


@pytest.mark.parametrize("kinds", ["wrong_range", "no_content_range", "hang_up"])
def test_an_answer_that_is_never_the_range_is_an_error(server, guarded_read, kinds):
    file = open_with_faults(server, kinds, None, attempts=2)
    with pytest.raises(OSError, match="/sample"):
        guarded_read(file)


@pytest.mark.parametrize(
    "kinds",
    ["cut_body", "cut_body+no_length", "cut_body+chunked", "short_range", "hang_up", "chunked"],
)
def test_a_broken_off_body_is_completed(server, guarded_read, kinds):
    file = open_with_faults(server, kinds, 1)
    assert same(guarded_read(file), SAMPLE[OFFSET : OFFSET + SIZE])


@pytest.mark.parametrize(
    "kinds",
    [
        "long_body",
        "long_body+chunked",
        "cut_body+no_length",
        "ignore_range",
        "ignore_range+chunked",
        "ignore_range+cut_body+no_length",
    ],
)
def test_a_body_of_the_wrong_length_is_never_a_false_success(server, guarded_read, kinds):
    file = open_with_faults(server, kinds, None, attempts=2)
    try:
        found = guarded_read(file)
    except OSError:
        return
    assert same(found, SAMPLE[OFFSET : OFFSET + SIZE])


def test_a_server_without_ranges_sends_a_whole_object_once(server):
    server.fault("ignore_range", times=None)
    assert same(read_all(server.put("large", LARGE)), LARGE)
    assert len(server.requests()) == 2


def test_a_file_tells_whether_ranges_are_served(server, path):
    url = server.put("sample", SAMPLE)
    assert hr.open(path, "w").serves_ranges
    assert hr.open(url).serves_ranges
    server.fault("ignore_range", times=None)
    assert not hr.open(url).serves_ranges
    with hr.open(url, size=len(SAMPLE)) as unasked:
        assert unasked.serves_ranges
        unasked.read(bytearray(1))
        assert not unasked.serves_ranges
    with pytest.raises(ValueError, match="closed"):
        _ = unasked.serves_ranges


def test_a_link_that_expires_is_asked_for_again(server):
    server.fault("redirect", origin="main", times=None)
    with hr.open(server.put("sample", SAMPLE)) as file:
        server.fault("status", status=403, origin="other")
        for _ in range(2):
            assert file.read(bytearray(8), MiB) == 8
    assert [each.status for each in server.requests()] == [307, 206, 403, 307, 206, 206]


def test_a_redirect_is_followed_once_also_if_the_size_is_given(server):
    server.fault("redirect", origin="main", times=None)
    with hr.open(server.put("sample", b"contents"), size=8) as file:
        for _ in range(2):
            assert file.read(bytearray(8)) == 8
    assert [each.status for each in server.requests()] == [307, 206, 206]


def test_a_new_link_must_lead_to_the_same_version_and_only_its_server_sees_the_etag(server):
    server.fault("redirect", origin="main", times=None)
    with hr.open(server.put("sample", SAMPLE)) as file:
        server.fault("status", status=403, origin="other")
        server.put("sample", SAMPLE[::-1])
        with pytest.raises(OSError, match="changed"):
            file.read(bytearray(8), MiB)
    assert {each.origin for each in server.requests() if "if-match" in each.headers} == {"other"}


def test_a_content_encoding_can_be_left_as_it_is(server):
    server.fault("header", name="Content-Encoding", value="gzip", times=None)
    assert same(read_all(server.put("sample.gz", SAMPLE), decode=False), SAMPLE)


@pytest.mark.parametrize("size", [None, len(SAMPLE)])
def test_an_encoding_that_is_added_on_the_way_is_an_error(server, size):
    file = hr.open(server.put("sample", SAMPLE), size=size)
    server.fault("ignore_range")
    server.fault("chunked")
    server.fault("header", name="Content-Encoding", value="gzip")
    with pytest.raises(OSError, match="Content-Encoding"):
        file.read(bytearray(100), 500 * KiB)


def test_an_object_whose_first_byte_is_refused_is_not_taken_for_empty(server):
    server.fault("status", status=416, times=None)
    server.fault("header", name="Content-Range", value="bytes */8", times=None)
    with pytest.raises(OSError, match="not empty"):
        hr.open(server.put("sample", b"contents"))


@pytest.mark.parametrize("tag", ["", 'W/"same"', '"same"'])
def test_a_new_date_is_a_change_unless_a_strong_etag_says_otherwise(server, tag):
    server.fault("ignore_conditions", times=None)
    server.fault("header", name="ETag", value=tag, times=None)
    file = hr.open(server.put("sample", SAMPLE))
    os.utime(server.store.file("sample"), (0, 0))
    if tag.startswith('"'):
        assert file.read(bytearray(8), MiB) == 8
    else:
        with pytest.raises(OSError, match="changed"):
            file.read(bytearray(8), MiB)


def test_an_etag_counts_even_if_the_first_answer_had_none(server):
    server.fault("no_etag")
    server.fault("header", name="Last-Modified", value="", times=None)
    file = hr.open(server.put("sample", SAMPLE))
    file.read(bytearray(4), MiB)
    server.fault("change")
    with pytest.raises(OSError, match="changed"):
        file.read(bytearray(4), MiB + 4)


@pytest.mark.parametrize("kind", ["weak_etag", "no_etag"])
def test_a_strong_etag_is_not_required(server, kind):
    server.fault(kind, times=None)
    assert same(read_all(server.put("sample", SAMPLE)), SAMPLE)


@pytest.mark.parametrize(
    "server_is", ["strict", "ignore_conditions", "weak_etag", "told the size", "webhdfs"]
)
def test_an_object_that_changes_between_ranges_is_an_error(server, server_is):
    url = server.put("large", LARGE)
    if server_is in ("ignore_conditions", "weak_etag"):
        server.fault(server_is, times=None)
    url = f"{server.hdfs_url}/large" if server_is == "webhdfs" else url
    with hr.open(url, size=len(LARGE) if server_is == "told the size" else None) as file:
        server.fault("change", offset=len(LARGE) - 1)
        server.fault("delay", offset=len(LARGE) - 1, seconds=0.1)
        with pytest.raises(OSError, match="changed") as raised:
            file.read(bytearray(len(LARGE)))
    assert raised.value.errno == errno.ESTALE


def test_a_retry_does_not_continue_in_a_new_object(server):
    with hr.open(server.put("sample", SAMPLE), size=len(SAMPLE)) as file:
        server.fault("cut_body")
        server.fault("change", skip=1)
        with pytest.raises(OSError, match="changed"):
            file.read(bytearray(SIZE))


@pytest.mark.parametrize(
    ("kind", "options"),
    [("status", {"status": 503}), ("status", {"status": 429}), ("stall", {})],
    ids=["503", "429", "stall"],
)
def test_only_the_range_that_failed_is_retried(server, kind, options):
    url, middle = server.put("large", LARGE), 10 * MiB + 1
    server.fault(kind, offset=middle, **options)
    assert same(read_all(url, size=len(LARGE), stall_timeout=1), LARGE)
    requests = server.requests()
    [failed] = [each for each in requests if each.faults]
    ends = [each.last for each in requests]
    assert ends.count(failed.last) == 2
    assert len(ends) == len(set(ends)) + 1 > 3


def test_retries_back_off_and_end(server):
    server.fault("status", status=503, times=None)
    with pytest.raises(OSError, match="503"):
        hr.open(server.put("sample", SAMPLE), attempts=3)
    times = [each.time for each in server.requests()]
    assert len(times) == 3
    assert all(later - earlier > 0.01 for earlier, later in itertools.pairwise(times))


def test_being_crowded_out_by_other_ranges_uses_up_no_attempt(server):
    url = server.put("large", LARGE)
    # The last range, so that the others are sent before the transfer is told to wait.
    server.fault("status", status=503, retry_after=1, offset=len(LARGE) - 1, times=2)
    assert same(read_all(url, size=len(LARGE), attempts=2), LARGE)
    server.fault("status", status=503, offset=0, times=None)
    with pytest.raises(OSError, match="503"):
        read_all(url, size=len(LARGE), attempts=2)


def test_retry_after_is_obeyed(server):
    server.fault("status", status=429, retry_after=1)
    hr.open(server.put("sample", SAMPLE)).close()
    first, second = server.requests()
    assert second.time - first.time >= 1


@pytest.mark.parametrize(
    ("status", "error"),
    [(404, FileNotFoundError), (403, PermissionError), (401, PermissionError), (418, OSError)],
)
def test_a_refusal_is_not_retried(server, status, error):
    server.fault("status", status=status)
    with pytest.raises(error, match=str(status)):
        hr.open(server.put("sample", SAMPLE))
    assert len(server.requests()) == 1


def test_the_statuses_to_retry_can_be_chosen(server):
    server.fault("status", status=418)
    server.fault("status", status=503)
    with pytest.raises(OSError, match="503"):
        hr.open(server.put("sample", SAMPLE), retry_statuses={418})
    assert [each.status for each in server.requests()] == [418, 503]


def test_a_slow_but_steady_body_does_not_time_out(server):
    server.fault("trickle", seconds=1.5)
    url = server.put("sample", SAMPLE[:SIZE])
    assert same(read_all(url, size=SIZE, stall_timeout=0.7, attempts=1), SAMPLE[:SIZE])


@pytest.mark.parametrize("kind", ["hold", "stall"])
def test_a_silent_server_times_out(server, kind):
    server.fault(kind)
    with pytest.raises(TimeoutError, match="/sample"):
        read_all(server.put("sample", SAMPLE), size=len(SAMPLE), stall_timeout=0.2, attempts=1)


def test_cancelling_does_not_wait_for_the_server(server):
    with hr.open(server.put("sample", SAMPLE), stall_timeout=100) as file:
        server.fault("stall")
        future = file.read_async(bytearray(SIZE))
        assert eventually(lambda: len(server.requests()) == 2)
        assert future.cancel()
        with pytest.raises(concurrent.futures.CancelledError):
            future.result(timeout=20)


def test_a_failed_range_stops_its_siblings_and_frees_staging(gpu, server):
    with hr.open(server.put("large", LARGE), stall_timeout=100) as file:
        server.fault("stall", offset=1)
        server.fault("status", status=403, offset=len(LARGE) - 1)
        future = file.read_async(hr.empty(len(LARGE)))
        with pytest.raises(PermissionError):
            future.result(timeout=20)
        assert eventually(lambda: hr.stats().staging_bytes_in_use == 0)


@pytest.mark.parametrize("status", [301, 302, 303, 307, 308])
def test_a_redirect_is_followed_and_headers_stay_at_their_origin(server, status):
    server.put("moved", SAMPLE)
    server.fault("redirect", status=status, target="/first", to="/moved", times=None)
    server.fault("redirect", status=status, target="/moved", origin="main", times=None)
    headers = {"Authorization": "Bearer secret", "X-Api-Key": "secret", "Cookie": "secret"}
    assert same(read_all(f"{server.url}/first", headers=headers), SAMPLE)
    assert {each.origin for each in server.requests()} == {"main", "other"}
    for request in server.requests():
        secrets = sum("secret" in value for value in request.headers.values())
        assert secrets == (3 if request.origin == "main" else 0)


def test_a_password_in_the_url_stays_at_its_origin(server):
    server.fault("redirect", origin="main", times=None)
    url = server.put("sample", b"contents").replace("//", "//name:p%40ss@")
    assert read_all(url) == b"contents"
    sent = {each.origin: each.headers.get("authorization") for each in server.requests()}
    assert sent == {"main": "Basic bmFtZTpwQHNz", "other": None}


def test_a_redirect_loop_ends(server):
    server.fault("redirect", to="same", times=None)
    with pytest.raises(OSError, match="redirect"):
        hr.open(server.put("sample", SAMPLE))
    assert len(server.requests()) < 50


def test_a_redirect_cannot_lead_to_a_local_file(server, path):
    server.fault("redirect", to=f"file://{path}")
    with pytest.raises(OSError, match="redirect"):
        hr.open(server.put("sample", SAMPLE))
