"""However a server spells the head of its answer, only the object's own bytes are taken for it."""

import errno
import gzip
import re
import threading
from socketserver import StreamRequestHandler, ThreadingTCPServer

import pytest

import headrace as hr
from remote_samples import read_all, same
from samples import SAMPLE, KiB

pytestmark = [pytest.mark.timeout(60), pytest.mark.usefixtures("loopback_only")]

PACKED = gzip.compress(SAMPLE, 1)


@pytest.fixture
def serve():
    """Takes a function from a request's head to all the bytes of its answer, and gives the URL."""

    class Handler(StreamRequestHandler):
        def handle(self):
            self.wfile.write(server.answer(b"".join(iter(self.next_line, b"")).decode()))

        def next_line(self):
            return self.rfile.readline().removeprefix(b"\r\n")

    def start(answer):
        server.answer = answer
        return f"http://127.0.0.1:{server.server_address[1]}/object"

    with ThreadingTCPServer(("127.0.0.1", 0), Handler) as server:
        server.daemon_threads = True
        server.socket.listen(128)
        server.handle_error = lambda *_: None  # The client may hang up.
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield start
        server.shutdown()


def reply(body, *lines, status=200):
    if any("chunked" in line for line in lines if line.startswith("Transfer")):
        body = b"%x\r\n%s\r\n0\r\n\r\n" % (len(body), body)
    else:
        lines += (f"Content-Length: {len(body)}",)
    return (
        "\r\n".join([f"HTTP/1.1 {status} X", "Connection: close", *lines, "\r\n"]).encode() + body
    )


def ranged(request, *lines):
    first, last = map(int, re.search(r"bytes=(\d+)-(\d+)", request).groups())
    part = SAMPLE[first : last + 1]
    where = f"Content-Range: bytes {first}-{first + len(part) - 1}/{len(SAMPLE)}"
    return reply(part, where, *lines, status=206)


@pytest.mark.parametrize(
    "lines",
    [
        ["Content-Encoding: identity", "Content-Encoding: gzip"],
        ["Content-Encoding:", "Content-Encoding: gzip"],
        ["Content-Encoding: GZIP,aws-chunked"],
        ["Content-Encoding: identity,", "\tgzip"],
    ],
    ids=str,
)
def test_an_encoding_is_found_anywhere_in_its_list(serve, lines):
    url = serve(lambda _: reply(PACKED, *lines))
    assert same(read_all(url), SAMPLE)
    assert same(read_all(url, decode=False), PACKED)


@pytest.mark.parametrize("size", [None, len(PACKED)])
@pytest.mark.parametrize(
    ("lines", "words"),
    [
        (["Content-Encoding: gzip", "Content-Encoding: gzip"], "Content-Encoding"),
        (["Transfer-Encoding: gzip, chunked"], "Transfer-Encoding"),
        (["Transfer-Encoding: gzip", "Transfer-Encoding: chunked"], "Transfer-Encoding"),
        (["Transfer-Encoding: gzip"], "Transfer-Encoding"),
        (["Content-Length: 5"], "Content-Length"),
    ],
    ids=str,
)
def test_what_cannot_be_undone_or_is_ambiguous_is_refused(serve, lines, words, size):
    with pytest.raises(OSError, match=f"(?i){words}"):
        read_all(serve(lambda _: reply(PACKED, *lines)), size=size)


@pytest.mark.parametrize(
    "lines",
    [["Transfer-Encoding: chunked", "Content-Length: 5"], [f"Content-Length: {len(SAMPLE)}"]],
    ids=str,
)
def test_a_surplus_length_does_not_cut_the_object(serve, lines):
    assert same(read_all(serve(lambda _: reply(SAMPLE, *lines))), SAMPLE)


PAGE = b"<html>sign in</html>" * 20000
PAGES = {
    "redirect": reply(b"", "Location: /page", status=302),
    "page": reply(PAGE),
    "chunked page": reply(PAGE, "Transfer-Encoding: chunked"),
}


@pytest.mark.parametrize("offset", [0, 500 * KiB])
@pytest.mark.parametrize("refusal", PAGES)
def test_a_link_that_expires_into_a_page_is_renewed(serve, refusal, offset):
    valid, paths = ["/first"], []

    def answer(request):
        paths.append(request.split()[1])
        if paths[-1] == "/object":
            return reply(b"", f"Location: {valid[0]}", status=302)
        if paths[-1] == "/page":
            return PAGES["page"]
        return ranged(request) if paths[-1] in valid else PAGES[refusal]

    with hr.open(serve(answer)) as file, hr.config.set(task_bytes="4MiB"):
        valid[0] = "/second"
        for _ in range(2):
            out = bytearray(130 * KiB)
            file.read(out, offset)
            assert same(out, SAMPLE[offset:][: len(out)])
        assert file.serves_ranges
    assert paths.count("/object") == 2


def test_a_page_in_place_of_a_known_object_is_not_taken_for_it(serve):
    with hr.open(serve(lambda request: ranged(request, 'ETag: "tag"'))) as file:
        serve(lambda _: PAGES["chunked page"])
        with pytest.raises(OSError, match="changed") as raised:
            file.read(bytearray(130 * KiB))
    assert raised.value.errno == errno.ESTALE
