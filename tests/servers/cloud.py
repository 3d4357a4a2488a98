"""What the mocks of Google's and Azure's stores share: objects in memory, ranges and paging."""

import base64
import hashlib
import http.server
import re
import socket
import threading
from dataclasses import dataclass, field
from email.utils import formatdate
from urllib.parse import parse_qsl, unquote
from xml.sax.saxutils import escape


@dataclass
class Request:
    method: str
    raw_path: str
    query: dict
    headers: dict  # By their names in lower case.
    body: bytes


@dataclass
class Answer:
    status: int
    headers: dict = field(default_factory=dict)
    body: bytes = b""


@dataclass
class Stored:
    data: bytes
    version: str
    tag: str
    headers: dict
    modified: str = field(default_factory=lambda: formatdate(usegmt=True))


class Refusal(Exception):
    def __init__(self, status, code, headers=None):
        super().__init__(code)
        self.status, self.code, self.headers = status, code, headers or {}


def md5(data):
    return base64.b64encode(hashlib.md5(data).digest()).decode()


def tag(name, *children):
    """An XML element. Children that are bytes are elements, and any other is text."""
    parts = [c if isinstance(c, bytes) else escape(str(c)).encode() for c in children]
    return b"<%s>%s</%s>" % (name.encode(), b"".join(parts), name.split()[0].encode())


def document(root, status=200, headers=None):
    headers = {"Content-Type": "application/xml", **(headers or {})}
    return Answer(status, headers, b'<?xml version="1.0" encoding="utf-8"?>' + root)


class _Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def serve(self):
        path, _, query = self.path.partition("?")
        length = int(self.headers.get("Content-Length", 0))
        headers = {name.lower(): value for name, value in self.headers.items()}
        parameters = dict(parse_qsl(query, keep_blank_values=True))
        request = Request(self.command, path, parameters, headers, self.rfile.read(length))
        answer = self.server.mock.answer(request) if len(request.body) == length else None
        if answer is None:
            self.close_connection = True
            return
        self.send_response(answer.status)
        for name, value in {"Content-Length": len(answer.body), **answer.headers}.items():
            if value is not None:
                self.send_header(name, str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(answer.body)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = serve

    def handle(self):
        try:
            super().handle()
        except ConnectionError:
            self.close_connection = True

    def log_message(self, *_):
        pass


class _Listener(http.server.ThreadingHTTPServer):
    request_queue_size = socket.SOMAXCONN

    def server_bind(self):
        # The base class would ask a resolver for the host's name.
        self.socket.bind(self.server_address)
        self.server_address = self.socket.getsockname()


class CloudMock:
    """Has the buckets "private" and "public", which anyone may read.

    `meddle`, if set, is given each request and the function that serves it. It returns the answer,
    or None to hang up.
    """

    scheme = ""
    buckets = ("private", "public")

    def __init__(self):
        self.requests = []
        self.meddle = None
        self.page_size = 1000
        self.objects = {}  # By BUCKET/KEY.
        self.versions = {}  # By BUCKET/KEY and version.
        self._lock = threading.RLock()
        self._listener = _Listener(("127.0.0.1", 0), _Handler)
        self._listener.mock = self
        self.origin = f"http://127.0.0.1:{self._listener.server_address[1]}"
        threading.Thread(target=self._listener.serve_forever, args=(0.01,), daemon=True).start()

    def close(self):
        self._listener.shutdown()
        self._listener.server_close()

    def put(self, name, data, headers=None):
        """Creates the object BUCKET/KEY, and returns its URL."""
        with self._lock:
            self._store(name, bytes(data), headers or {})
        return f"{self.scheme}://{name}"

    def get(self, name):
        """An object's bytes, or None."""
        return self.objects[name].data if name in self.objects else None

    def answer(self, request):
        self.requests.append(request)
        return self.meddle(request, self._serve) if self.meddle else self._serve(request)

    def refusal(self, status, code, headers=None):
        error = tag("Error", tag("Code", code), tag("Message", f"The mock says {code}."))
        return document(error, status, headers)

    def _serve(self, request):
        try:
            with self._lock:
                if request.method in ("PUT", "POST") and "content-length" not in request.headers:
                    raise Refusal(411, "MissingContentLength")
                return self._route(request)
        except Refusal as refusal:
            return self.refusal(refusal.status, refusal.code, refusal.headers)

    def _keep(self, name, stored):
        self.objects[name] = self.versions[name, stored.version] = stored
        return stored

    @staticmethod
    def _split(raw_path):
        bucket, _, key = raw_path[1:].partition("/")
        return unquote(bucket), unquote(key)

    @staticmethod
    def _range(stored, wanted, headers):
        """Answers "bytes=FIRST-LAST" and "bytes=FIRST-", and anything else with the whole."""
        headers = {"ETag": stored.tag, "Last-Modified": stored.modified, **headers}
        size = len(stored.data)
        bounds = re.fullmatch(r"bytes=(\d+)-(\d*)", wanted or "")
        if not bounds:
            return Answer(200, headers, stored.data)
        first, last = int(bounds[1]), min(int(bounds[2] or size), size - 1)
        if first >= size:
            raise Refusal(416, "InvalidRange", {"Content-Range": f"bytes */{size}"})
        headers["Content-Range"] = f"bytes {first}-{last}/{size}"
        return Answer(206, headers, stored.data[first : last + 1])

    def _page(self, bucket, prefix, delimiter, marker):
        """Pairs of a key and its object, or of a prefix and None; and the next page's marker."""
        found = {}
        for name, stored in self.objects.items():
            if name.startswith(f"{bucket}/{prefix}"):
                rest = name[len(bucket) + 1 + len(prefix) :]
                head, cut, _ = rest.partition(delimiter) if delimiter else (rest, "", "")
                found[prefix + head + cut] = None if cut else stored
        # Markers hold what must be encoded in a query, as the real ones do.
        after = bytes.fromhex(marker.removeprefix("+/=&")).decode()
        keys = sorted(key for key in found if key > after)
        page = keys[: self.page_size]
        following = "+/=&" + page[-1].encode().hex() if len(keys) > len(page) else ""
        return [(key, found[key]) for key in page], following
