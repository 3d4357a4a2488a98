"""Concurrency that suits each server, shared fairly; throttling; and sign-on with a cookie."""

import itertools
import threading
import time

import pytest

import headrace as hr
from remote_samples import LARGE, read_all, same
from samples import KiB, MiB, eventually
from servers.crowded import CrowdedServer

pytestmark = pytest.mark.timeout(60)

SIZE = len(LARGE)
MANY = {"task_bytes": 64 * KiB}  # Hundreds of requests.
REQUESTS = -(-SIZE // MANY["task_bytes"])


@pytest.fixture
def serve(loopback_only):
    started = []

    def start(data=LARGE, **options):
        started.append(CrowdedServer(data, **options))
        return started[-1]

    yield start
    for server in started:
        server.close()


def read_small(url, **options):
    out = bytearray(1000)
    with hr.open(url, size=SIZE, **options) as file:
        assert file.read_async(out, 5).result(timeout=20) == len(out)
    assert out == LARGE[5:1005]


def test_a_server_that_closes_further_connections_is_soon_asked_for_few(serve):
    server = serve(slots=8, delay=0.005)
    with hr.config.set(**MANY):
        for _ in range(2):
            assert same(read_all(server.url, size=SIZE), LARGE)
    assert 0 < server.turned_away < REQUESTS // 2
    assert len(server.requests) == 2 * REQUESTS


@pytest.mark.parametrize("slots", [1, 8])
def test_a_server_that_queues_further_connections_gets_each_request_once(serve, slots):
    server = serve(slots=slots, the_rest="queued", delay=0.002)
    with hr.config.set(**MANY):
        assert same(read_all(server.url, size=SIZE, attempts=1, stall_timeout=8), LARGE)
    assert len(server.requests) == REQUESTS


@pytest.mark.parametrize("the_rest", ["closed", "queued"])
@pytest.mark.parametrize(("size", "rounds"), [(128 * MiB, 3), (256 * MiB, 6)])
def test_a_first_read_costs_a_server_with_few_connections_few_rounds(serve, the_rest, size, rounds):
    data = LARGE * (size // SIZE) + LARGE[: size % SIZE]
    server, out = serve(data, slots=8, the_rest=the_rest, delay=0.03), bytearray(size)
    with hr.open(server.url, size=size) as file:
        assert file.read(out) == size
    assert same(out, data)
    assert len(server.requests) == 8 * rounds


@pytest.mark.parametrize("status", [429, 503])
def test_a_server_that_throttles_further_requests_is_soon_asked_for_few(serve, status):
    server, slots = serve(), threading.Semaphore(6)

    def throttle(request):
        if not slots.acquire(blocking=False):
            return request.reply(status)
        time.sleep(0.01)
        slots.release()
        return False

    server.hook = throttle
    with hr.config.set(**MANY):
        assert same(read_all(server.url, size=SIZE), LARGE)
    assert REQUESTS < len(server.requests) < REQUESTS * 7 // 4


def test_a_server_with_room_is_asked_for_ever_more_at_once(serve):
    """How fast it widens depends on the machine, so that is tested on the window alone."""
    server = serve(delay=0.1)

    def has_widened():
        assert same(read_all(server.url, size=SIZE), LARGE)
        return server.most_open > 32

    with hr.config.set(**MANY):
        assert eventually(has_widened, 40)


@pytest.mark.parametrize("the_rest", ["closed", "queued"])
def test_idle_connections_under_another_name_give_up_their_slot(serve, the_rest):
    server = serve(slots=1, the_rest=the_rest)
    read_small(server.url)
    read_small(f"http://localhost:{server.port}", stall_timeout=5, attempts=3)


@pytest.mark.parametrize("connections", [0, 4])
@pytest.mark.parametrize("where", ["same", "other"])
def test_a_small_read_does_not_wait_for_a_download(serve, where, connections):
    server, out = serve(), bytearray(SIZE)
    url = f"{server.url}/held"
    with hr.config.set(connections=connections, **MANY), hr.open(url, size=SIZE) as file:
        download = file.read_async(out)
        try:
            assert eventually(lambda: server.holding >= (connections or 32))
            read_small((server if where == "same" else serve()).url)
            assert not download.done()
        finally:
            server.release()
        assert download.result() == SIZE
    assert same(out, LARGE)


@pytest.mark.parametrize("the_rest", ["closed", "queued"])
def test_a_small_read_gets_one_of_a_servers_few_connections(serve, the_rest):
    server, out = serve(slots=4, the_rest=the_rest), bytearray(SIZE)
    with hr.config.set(**MANY), hr.open(f"{server.url}/held", size=SIZE) as file:
        download = file.read_async(out)
        assert eventually(lambda: server.holding == 4)
        try:
            read_small(server.url)
        finally:
            server.release()
        assert download.result() == SIZE
    assert same(out, LARGE)


@pytest.mark.parametrize("large", ["GET", "PUT"])
def test_a_small_read_passes_a_servers_queue_on_the_next_free_connection(serve, large):
    server, turns, size = serve(slots=4, the_rest="queued"), threading.Semaphore(0), 96 * MiB

    def hold(request):
        if request.command == "POST":
            root = "Complete" if "uploadId" in request.path else "Initiate"
            body = "<{0}><UploadId>1</UploadId></{0}>".format(f"{root}MultipartUploadResult")
            return request.reply(200, len(body)) and request.wfile.write(body.encode())
        if "large" in request.path and request.command != "DELETE":
            turns.acquire()
        return request.command != "GET" and request.reply(200, ETag='"part"')

    server.hook = hold
    options = {"endpoint": server.url, "region": "us-east-1", "anonymous": True}
    read_small(server.url)  # Shows how soon the server answers.
    if large == "GET":
        file = hr.open("s3://bucket/large", size=SIZE, **options)
        future = file.read_async(bytearray(SIZE))
    else:
        file = hr.open("s3://bucket/large", "w", **options)
        future = file.write_async(bytes(size))
    with file, hr.open(server.url, size=SIZE) as small:
        try:
            assert eventually(lambda: server.most_open == 4)
            time.sleep(0.2)  # For the others to line up.
            out = bytearray(1000)
            reading = small.read_async(out)
            time.sleep(0.2)
            turns.release()
            assert reading.result(10) == len(out)
        finally:
            turns.release(100)
        future.result()
    assert out == LARGE[:1000]


def test_two_downloads_take_turns(serve):
    server = serve(delay=0.002)
    with hr.config.set(connections=2, **MANY):
        files = [hr.open(f"{server.url}/{name}", size=SIZE) for name in "ab"]
        for future in [file.read_async(bytearray(SIZE)) for file in files]:
            assert future.result() == SIZE
    paths = [path for _, path, _ in server.requests]
    assert paths[:REQUESTS].count("/b") > REQUESTS // 8


def refuse(server, times, status=429, **headers):
    count = itertools.count()
    server.hook = lambda request: next(count) < times and request.reply(status, **headers)


@pytest.mark.parametrize("status", [429, 503])
def test_throttling_outlasts_the_usual_attempts_but_not_those_given(serve, status):
    server = serve()
    refuse(server, 5, status)
    read_small(server.url)
    refuse(server, 5, status)
    with pytest.raises(OSError, match=f"{status}.*2 attempts"):
        read_small(server.url, attempts=2)
    assert len(server.requests) == 6 + 2


@pytest.mark.parametrize(
    "header", [{"Retry_After": 1}, {"RateLimit": '"resolvers";r=0;t=1'}], ids=str
)
def test_a_wait_that_the_server_asks_for_holds_the_whole_transfer(serve, header):
    server = serve()
    with hr.config.set(connections=1):
        refuse(server, 1, **header)
        assert same(read_all(server.url, size=SIZE), LARGE)
    first, second = (when for when, _, _ in server.requests[:2])
    assert second - first >= 1


def test_such_a_wait_holds_no_other_transfer_and_can_be_cancelled(serve):
    server = serve()
    refuse(server, 1, RateLimit='"api";r=0;t=200')
    with hr.open(server.url, size=SIZE) as file:
        waiting = file.read_async(bytearray(10))
        assert eventually(lambda: server.requests)
        time.sleep(0.05)
        read_small(server.url)
        assert waiting.cancel()
        assert waiting.wait(20)


def test_a_quota_that_returns_too_late_is_an_error(serve):
    server = serve()
    refuse(server, 1, RateLimit='"api";r=0;t=301')
    with pytest.raises(OSError, match="wait of 301 s"):
        read_small(server.url)


def cookies_seen(server):
    return [headers["Cookie"] for _, _, headers in server.requests]


def test_one_sign_on_serves_all_reads_and_each_origin_gets_its_own_cookies(serve):
    data, login = serve(), serve()
    login.hook = lambda request: request.reply(
        302, Set_Cookie="login=1", Location=f"{data.url}/back"
    )

    def gate(request):
        if request.path == "/back":
            return request.reply(302, Set_Cookie="session=new; Path=/; HttpOnly", Location="/file")
        signed_on = request.headers["Cookie"] == "session=new; mine=1"
        return not signed_on and request.reply(302, Location=login.url)

    data.hook = gate
    headers = {"Cookie": "session=old; mine=1"}
    assert same(read_all(f"{data.url}/file", headers=headers), LARGE)
    assert cookies_seen(login) == [None]
    assert set(cookies_seen(data)[2:]) == {"session=new; mine=1"}


@pytest.mark.parametrize(
    "attributes", ["Path=/other", "Secure", "Max-Age=0", "Domain=example.com", "Domain=0.0.1"]
)
def test_a_cookie_goes_nowhere_that_it_may_not_and_into_no_message(serve, attributes):
    server = serve()
    cookie = f"session=secret; {attributes}"
    server.hook = lambda request: request.reply(302, Set_Cookie=cookie, Location="/file")
    with pytest.raises(OSError, match="too many redirects") as raised:
        hr.open(f"{server.url}/file")
    assert "secret" not in str(raised.value)
    assert set(cookies_seen(server)) == {None}


def test_an_object_whose_requests_are_dropped_holds_up_no_other(server):
    server.fault("stall", target="slow")
    server.fault("hang_up", target="dropped", times=None)
    slow = hr.Batch().read(server.put("slow", bytes(KiB)), bytearray(KiB), size=KiB).submit()
    assert eventually(server.requests)
    dropped = hr.Batch().read(server.put("dropped", b"x"), bytearray(1), size=1).submit()
    assert eventually(lambda: len(server.requests()) > 1)
    assert not dropped.wait(0.1)
    out = bytearray(8)
    assert hr.Batch().read(server.put("healthy", b"contents"), out).submit().result(10) == 8
    assert not slow.done()
    dropped.cancel()
    server.release()
    assert slow.result() == KiB


def test_a_request_that_is_always_dropped_fails_beside_one_that_never_ends(server):
    server.fault("stall", target="slow")
    server.fault("hang_up", target="dropped", times=None)
    slow = hr.Batch().read(server.put("slow", bytes(KiB)), bytearray(KiB), size=KiB).submit()
    assert eventually(server.requests)
    url = server.put("dropped", b"x")
    dropped = hr.Batch().read(url, bytearray(1), size=1, stall_timeout=0.3, attempts=2).submit()
    with pytest.raises(OSError, match="broke"):
        dropped.result(10)
    assert not slow.done()
    server.release()
    assert slow.result() == KiB


def test_a_request_that_was_turned_away_does_not_wait_for_a_whole_download(serve):
    server, out = serve(slots=1, delay=0.05), bytearray(SIZE)
    with hr.config.set(**MANY), hr.open(server.url, size=SIZE) as file:
        download = file.read_async(out)
        assert eventually(lambda: len(server.requests) > 2)
        dropped = itertools.count()

        def drop_twice(request):
            request.close_connection = request.path == "/small" and next(dropped) < 2
            return request.close_connection

        server.hook = drop_twice
        read_small(f"{server.url}/small")
        assert not download.done()
        server.delay = 0
        assert download.result() == SIZE
    assert same(out, LARGE)
