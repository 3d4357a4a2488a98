"""Enough of S3 to take an upload. It counts the bytes, and the kernel drops them unread."""

import io
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

_UNTOUCHED = bytearray(8 << 20)


class Sink(ThreadingHTTPServer):
    """Only the bucket "crc" agrees to CRC-32C."""

    request_queue_size = socket.SOMAXCONN

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.parts: dict[str, int] = {}  # Their sizes, by their URLs.


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: Sink

    def do_PUT(self) -> None:
        self.server.parts[self.path] = self._drop_body()
        self._answer("", {"ETag": '"part"'})

    def do_POST(self) -> None:
        self._drop_body()
        if "uploadId" in self.path:
            self._answer("<CompleteMultipartUploadResult/>", {})
            return
        agreed = {"x-amz-checksum-algorithm": "CRC32C", "x-amz-checksum-type": "FULL_OBJECT"}
        started = "<Result><UploadId>1</UploadId></Result>"
        self._answer(started, agreed if self.path.startswith("/crc/") else {})

    def _drop_body(self) -> int:
        size = int(self.headers.get("Content-Length", 0))
        got = len(
            self.rfile.read1(min(size, io.DEFAULT_BUFFER_SIZE))
        )  # What came with the headers.
        flags = socket.MSG_WAITALL | socket.MSG_TRUNC
        while got < size and (
            count := self.connection.recv_into(_UNTOUCHED, min(size - got, len(_UNTOUCHED)), flags)
        ):
            got += count
        return got

    def _answer(self, body: str, headers: dict[str, str]) -> None:
        self.send_response(200)
        for name, value in {"Content-Length": str(len(body)), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, *_: object) -> None:
        pass


@contextmanager
def s3_sink() -> Iterator[Sink]:
    with Sink() as sink:
        threading.Thread(target=sink.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield sink
        finally:
            sink.shutdown()
