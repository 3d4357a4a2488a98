"""One connection to the faulty server: reads requests, and sends answers with their faults."""

import re
import time
from http.server import BaseHTTPRequestHandler
from urllib.parse import parse_qsl, unquote

from .answers import Answer, refusal
from .faults import Request

STEP_BYTES = 1 << 20


def asked_range(headers, query):
    if match := re.fullmatch(r"bytes=(\d+)-(\d*)", headers.get("range", "")):
        return int(match[1]), int(match[2]) if match[2] else None
    if query.get("op", "").upper() == "OPEN":
        first = int(query.get("offset", 0))
        return first, first + int(query["length"]) - 1 if "length" in query else None
    return None, None


class Exchange(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def __init__(self, connection, server, origin, number):
        self.origin, self.number = origin, number
        super().__init__(connection, ("127.0.0.1", 0), server)

    def log_message(self, *_):
        pass

    def serve(self):
        request = self.describe()
        body = self.read_body()
        request.body_bytes = len(body)
        with self.server.serving(request) as faults:
            if "delay" in faults:
                time.sleep(faults["delay"]["seconds"])
            if "hold" in faults:
                self.server.wait_for_release()
            if "hang_up" in faults:
                raise ConnectionAbortedError
            answer = self.interfere(request, faults) or self.server.store.answer(
                request, body, faults, self.server.other_url
            )
            request.status = answer.status
        try:
            if "lose_answer" in faults:
                raise ConnectionAbortedError
            self.send(answer, faults)
        finally:
            if answer.file:
                answer.file.close()

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = serve

    def describe(self):
        target = self.requestline.split()[1]
        path, _, query_text = target.partition("?")
        query = dict(parse_qsl(query_text, keep_blank_values=True))
        headers = {name.lower(): ", ".join(self.headers.get_all(name)) for name in self.headers}
        if bucket := re.fullmatch(r"(.+)\.localhost:\d+", headers.get("host", "")):
            path = f"/{bucket[1]}{path}"
        arrival = (self.origin, self.number, time.monotonic())
        wanted = asked_range(headers, query)
        return Request(self.command, target, unquote(path), query, headers, *arrival, *wanted)

    def read_body(self):
        size = int(self.headers.get("Content-Length", 0))
        body = self.rfile.read(size)
        if len(body) < size:
            raise ConnectionAbortedError
        return body

    def interfere(self, request, faults):
        """The answer that a fault gives in place of the store's, if any."""
        if (fault := faults.get("require")) and (
            request.headers.get(fault["name"].lower()) != fault["value"]
        ):
            return refusal(fault["status"], "AccessDenied")
        if fault := faults.get("status"):
            answer = refusal(fault["status"], fault["code"], fault["message"])
            if fault["retry_after"] is not None:
                answer.headers["Retry-After"] = fault["retry_after"]
            return answer
        if fault := faults.get("error_in_200"):
            return refusal(200, fault["code"])
        if fault := faults.get("redirect"):
            origins = {"other": self.server.other_url, "same": ""}
            to = fault["to"]
            location = origins[to] + request.target if to in origins else to
            return Answer(fault["status"], {"Location": location}, b"Moved")
        if (fault := faults.get("region")) and (
            f"/{fault['region']}/s3/" not in request.headers.get("authorization", "")
        ):
            code = "PermanentRedirect" if fault["status"] == 301 else "AuthorizationHeaderMalformed"
            answer = refusal(fault["status"], code, Region=fault["region"])
            answer.headers["x-amz-bucket-region"] = fault["region"]
            return answer
        return None

    def send(self, answer, faults):
        if fault := faults.get("header"):
            answer.headers[fault["name"]] = fault["value"]
        if fault := faults.get("headers"):
            answer.headers.update(fault["given"])
        extra = b"\xee" * 4096 if answer.file and "long_body" in faults else b""
        size = answer.size + len(extra) if answer.file else len(answer.text)
        chunked = answer.file and "chunked" in faults
        if chunked:
            answer.headers["Transfer-Encoding"] = "chunked"
        elif answer.file and "no_length" in faults:
            answer.headers["Connection"] = "close"
        elif answer.status != 204:
            answer.headers["Content-Length"] = size
        self.send_response(answer.status)
        for name, value in answer.headers.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command == "HEAD":
            return
        for part in self.body_parts(answer, extra, faults) if answer.file else [answer.text]:
            if part:
                self.wfile.write(b"%x\r\n%b\r\n" % (len(part), part) if chunked else part)
        if chunked:
            self.wfile.write(b"0\r\n\r\n")

    def body_parts(self, answer, extra, faults):
        def read(size):
            for start in range(0, size, STEP_BYTES):
                offset = answer.file.tell()
                part = answer.file.read(min(STEP_BYTES, size - start))
                if (fault := faults.get("flip_bit")) and 0 <= fault["at"] - offset < len(part):
                    part = bytearray(part)
                    part[fault["at"] - offset] ^= 1
                yield part

        steps = 20 if "trickle" in faults else 2
        for step in range(steps):
            if step == steps // 2 and "stall" in faults:
                self.server.wait_for_release()
            if step == steps // 2 and "cut_body" in faults:
                raise ConnectionAbortedError
            if "trickle" in faults:
                time.sleep(faults["trickle"]["seconds"] / steps)
            yield from read(answer.size * (step + 1) // steps - answer.size * step // steps)
        yield extra
