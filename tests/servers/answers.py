"""The faulty server's protocols: ranges of files, WebHDFS reads and S3 uploads."""

import hashlib
import itertools
import json
import os
import re
import shutil
import tempfile
from dataclasses import dataclass, field
from email.utils import formatdate
from pathlib import Path
from typing import BinaryIO
from xml.etree import ElementTree
from xml.sax.saxutils import escape

WEBHDFS = "/webhdfs/v1"
SMALLEST_PART = 5 << 20
CODES = {403: "AccessDenied", 404: "NoSuchKey", 412: "PreconditionFailed", 503: "SlowDown"}


@dataclass
class Answer:
    status: int
    headers: dict = field(default_factory=dict)
    text: bytes = b""
    # In place of `text`: `size` bytes of `file`, from its position.
    file: BinaryIO | None = None
    size: int = 0


def xml(root, **members):
    inner = "".join(f"<{name}>{escape(value)}</{name}>" for name, value in members.items())
    return f'<?xml version="1.0" encoding="UTF-8"?>\n<{root}>{inner}</{root}>'.encode()


def refusal(status, code="", message="", **members):
    code = code or CODES.get(status, "InternalError")
    text = xml("Error", Code=code, Message=message or f"The server says {code}", **members)
    return Answer(status, {"Content-Type": "application/xml"}, text)


def hdfs_refusal(status, exception, message):
    text = json.dumps({"RemoteException": {"exception": exception, "message": message}})
    return Answer(status, {"Content-Type": "application/json"}, text.encode())


def etag_of(status):
    return f'"{status.st_ino:x}-{status.st_mtime_ns:x}-{status.st_size:x}"'


def wanted_range(request, size, faults):
    """The half-open range to send, or None for the whole object."""
    if "ignore_range" in faults:
        return None
    if suffix := re.fullmatch(r"bytes=-(\d+)", request.headers.get("range", "")):
        start, end = max(0, size - int(suffix[1])), size
    elif request.first is None:
        return None
    else:
        start, end = request.first, size if request.last is None else min(size, request.last + 1)
    if "wrong_range" in faults:
        start, end = start + 1, min(size, end + 1)
    if "short_range" in faults:
        end = start + (end - start + 1) // 2
    return start, end


class Store:
    """A folder's files as objects. For S3, its subfolders are the buckets."""

    def __init__(self, folder):
        self.folder = Path(folder).resolve()
        self.uploads = {}
        self._numbers = itertools.count(1)

    def file(self, path):
        """Where an object lies, or None if that would be outside the folder."""
        file = Path(os.path.normpath(f"{self.folder}/{path}"))
        return file if self.folder in file.parents else None

    def publish(self, file, parts):
        """Replaces an object at once, and gives it a new ETag."""
        file.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=self.folder, delete=False) as new:
            for part in parts:
                if isinstance(part, bytes):
                    new.write(part)
                else:
                    part.seek(0)
                    shutil.copyfileobj(part, new)
        os.replace(new.name, file)
        return etag_of(file.stat())

    def answer(self, request, body, faults, datanode):
        in_hdfs = request.path.startswith(WEBHDFS + "/")
        file = self.file(request.path.removeprefix(WEBHDFS) if in_hdfs else request.path)
        if file is None:
            return refusal(404)
        if "change" in faults:
            self.publish(file, [file.read_bytes().translate(bytes(range(255, -1, -1)))])
        if in_hdfs:
            return self._webhdfs(request, file, faults, datanode)
        if request.method in ("GET", "HEAD"):
            return self._read(request, file, faults) if file.is_file() else refusal(404)
        return self._write(request, file, body)

    def _read(self, request, file, faults):
        opened = file.open("rb")
        status = os.fstat(opened.fileno())
        size = status.st_size
        headers = {"Accept-Ranges": "bytes"}
        headers["Last-Modified"] = formatdate(status.st_mtime, usegmt=True)
        if "no_etag" not in faults:
            headers["ETag"] = ("W/" if "weak_etag" in faults else "") + etag_of(status)

        condition = None if "ignore_conditions" in faults else request.headers.get("if-match")
        wanted = wanted_range(request, size, faults)
        if condition and (condition.startswith("W/") or condition != headers.get("ETag")):
            answer = refusal(412)
        elif wanted is None:
            return Answer(200, headers, file=opened, size=size)
        elif wanted[0] >= size or ("strict_range" in faults and request.last >= size):
            answer = refusal(416, "InvalidRange")
            answer.headers["Content-Range"] = f"bytes */{size}"
        else:
            start, end = wanted
            if "no_content_range" not in faults:
                total = "*" if "unknown_size" in faults else size
                headers["Content-Range"] = f"bytes {start}-{end - 1}/{total}"
            opened.seek(start)
            return Answer(206, headers, file=opened, size=end - start)
        opened.close()
        return answer

    def _webhdfs(self, request, file, faults, datanode):
        if not file.exists():
            return hdfs_refusal(404, "FileNotFoundException", f"File does not exist: {file.name}")
        status = file.stat()
        operation = request.query.get("op", "").upper()
        if operation == "GETFILESTATUS":
            facts = {
                "fileId": status.st_ino,
                "length": status.st_size if file.is_file() else 0,
                "modificationTime": status.st_mtime_ns // 1_000_000,
                "type": "FILE" if file.is_file() else "DIRECTORY",
            }
            text = json.dumps({"FileStatus": facts}).encode()
            return Answer(200, {"Content-Type": "application/json"}, text)
        if operation != "OPEN" or not file.is_file():
            return hdfs_refusal(400, "IllegalArgumentException", f"Invalid operation {operation}")
        if request.origin == "main":
            return Answer(307, {"Location": f"{datanode}{request.target}&namenoderpcaddress=test"})
        start, end = wanted_range(request, status.st_size, faults) or (0, status.st_size)
        if start > status.st_size:
            return hdfs_refusal(403, "IOException", f"Offset={start} out of the range")
        opened = file.open("rb")
        opened.seek(start)
        return Answer(200, file=opened, size=end - start)

    def _write(self, request, file, body):
        claimed = request.headers.get("x-amz-content-sha256", "UNSIGNED-PAYLOAD")
        if claimed != "UNSIGNED-PAYLOAD" and claimed != hashlib.sha256(body).hexdigest():
            return refusal(400, "XAmzContentSHA256Mismatch")
        if request.method == "POST" and "uploads" in request.query:
            # Real identifiers, too, have characters that a query must encode.
            name = f"upload+{next(self._numbers)}/="
            self.uploads[name] = {}
            return Answer(200, text=xml("InitiateMultipartUploadResult", UploadId=name))
        if "uploadId" in request.query:
            return self._go_on_with_upload(request, file, body)
        if request.method != "PUT":
            return refusal(405, "MethodNotAllowed")
        if request.headers.get("if-none-match") == "*" and file.exists():
            return refusal(412)
        return Answer(200, {"ETag": self.publish(file, [body])})

    def _go_on_with_upload(self, request, file, body):
        name = request.query["uploadId"]
        parts = self.uploads.get(name)
        if parts is None:
            return refusal(404, "NoSuchUpload")
        if request.method == "DELETE":
            self.uploads.pop(name, None)
            return Answer(204)
        if request.method == "PUT":
            etag = f'"part-{next(self._numbers)}"'
            kept = tempfile.TemporaryFile(dir=self.folder)  # noqa: SIM115
            kept.write(body)
            parts[int(request.query["partNumber"])] = (etag, kept, len(body))
            return Answer(200, {"ETag": etag})

        listed = [
            (int(part.findtext("{*}PartNumber")), part.findtext("{*}ETag"))
            for part in ElementTree.fromstring(body)
        ]
        numbers = [number for number, _ in listed]
        if not listed or numbers != sorted(set(numbers)):
            return refusal(400, "InvalidPartOrder")
        if any(n not in parts or parts[n][0].strip('"') != tag.strip('"') for n, tag in listed):
            return refusal(400, "InvalidPart")
        if any(parts[number][2] < SMALLEST_PART for number in numbers[:-1]):
            return refusal(400, "EntityTooSmall")
        if request.headers.get("if-none-match") == "*" and file.exists():
            return refusal(412)
        etag = self.publish(file, [parts[number][1] for number in numbers])
        self.uploads.pop(name, None)
        return Answer(200, text=xml("CompleteMultipartUploadResult", ETag=etag))
