"""A mock of the XML API of Google Cloud Storage, and of the service that grants its tokens."""

import base64
import gzip
import hashlib
import json
import re
import secrets
from urllib.parse import parse_qs, quote, unquote
from xml.etree import ElementTree

from .cloud import Answer, CloudMock, Refusal, Stored, document, md5, tag

try:
    import google_crc32c
except ImportError:  # Objects then have no CRC, and the tests that need one skip.
    google_crc32c = None

SMALLEST_PART = 5 << 20
CONDITION = "x-goog-if-generation-match"


def _properties(request):
    kept = ("content-type", "content-encoding", "cache-control", "x-goog-meta-", "x-goog-storage-")
    return {name: value for name, value in request.headers.items() if name.startswith(kept)}


class GcsMock(CloudMock):
    scheme = "gs"

    def __init__(self):
        super().__init__()
        self.url = self.origin
        self.token = "ya29." + secrets.token_urlsafe(24)
        self._uploads = {}

    def uploads(self, name):
        """How many multipart uploads whose names begin so are neither completed nor aborted."""
        return sum(upload["name"].startswith(name) for upload in self._uploads.values())

    def _store(self, name, data, headers, in_parts=False):
        generation = str(1_700_000_000_000_000 + len(self.versions))
        hashes = [] if in_parts else [f"md5={md5(data)}"]
        if google_crc32c:
            hashes.append(
                "crc32c=" + base64.b64encode(google_crc32c.Checksum(data).digest()).decode()
            )
        headers = {**headers, "x-goog-hash": ",".join(hashes)}
        if in_parts:
            return self._keep(name, Stored(data, generation, f'"{generation}-0"', headers))
        digest = hashlib.md5(data).hexdigest()
        return self._keep(name, Stored(data, generation, f'"{digest}"', headers))

    def _route(self, request):
        if request.raw_path == "/token":
            return self._grant(request)
        bucket, key = self._split(request.raw_path)
        self._authorise(request, bucket)
        if bucket not in self.buckets:
            raise Refusal(404, "NoSuchBucket")
        if any(name.startswith("x-amz-") for name in request.headers):
            raise Refusal(400, "ExcessHeaderValues")
        if request.headers.get("content-md5", md5(request.body)) != md5(request.body):
            raise Refusal(400, "BadDigest")
        if not key:
            return self._list(request, bucket)
        if key in (".", "..") or re.search("[\r\n]", key) or len(key.encode()) > 1024:
            raise Refusal(400, "InvalidObjectName")
        name = f"{bucket}/{key}"
        if "uploads" in request.query or "uploadId" in request.query:
            return self._multipart(request, name)
        if request.method == "PUT":
            return self._put(request, name)
        stored = self.objects.get(name)
        if "generation" in request.query:
            stored = self.versions.get((name, request.query["generation"]))
        if stored is None:
            raise Refusal(404, "NoSuchKey")
        if request.method == "DELETE":
            del self.objects[name]
            return Answer(204)
        return self._get(request, stored)

    def _grant(self, request):
        if "assertion" not in parse_qs(request.body.decode()):
            return Answer(400, body=b'{"error": "invalid_grant"}')
        grant = {"access_token": self.token, "expires_in": 3600, "token_type": "Bearer"}
        return Answer(200, {"Content-Type": "application/json"}, json.dumps(grant).encode())

    def _authorise(self, request, bucket):
        given = request.headers.get("authorization")
        if given is None and not (bucket == "public" and request.method in ("GET", "HEAD")):
            raise Refusal(403, "AccessDenied")
        if given not in (None, f"Bearer {self.token}"):
            raise Refusal(401, "AuthenticationRequired")

    def _get(self, request, stored):
        if request.headers.get("if-match", stored.tag) != stored.tag:
            raise Refusal(412, "PreconditionFailed")
        headers = {
            **stored.headers,
            "x-goog-generation": stored.version,
            "x-goog-stored-content-length": len(stored.data),
            "x-goog-stored-content-encoding": stored.headers.get("content-encoding", "identity"),
        }
        accepted = request.headers.get("accept-encoding", "")
        if headers.get("content-encoding") == "gzip" and "gzip" not in accepted:
            # "Decompressive transcoding": no range, no length, and the hash of what is stored.
            del headers["content-encoding"]
            headers |= {
                "Content-Length": None,
                "Transfer-Encoding": "chunked",
                "ETag": "W/" + stored.tag,
            }
            plain = gzip.decompress(stored.data)
            return Answer(200, headers, b"%x\r\n%s\r\n0\r\n\r\n" % (len(plain), plain))
        wanted = request.headers.get("range", "")
        if suffix := re.fullmatch(r"bytes=-(\d+)", wanted):
            wanted = f"bytes={max(0, len(stored.data) - int(suffix[1]))}-"
        return self._range(stored, wanted, headers)

    def _put(self, request, name):
        if "if-none-match" in request.headers:  # It is for reading only.
            raise Refusal(400, "NotImplemented")
        generation = self.objects[name].version if name in self.objects else "0"
        if request.headers.get(CONDITION, generation) != generation:
            raise Refusal(412, "PreconditionFailed")
        if "x-goog-copy-source" not in request.headers:
            stored = self._store(name, request.body, _properties(request))
            return Answer(200, {"ETag": stored.tag, "x-goog-generation": stored.version})
        source = self.objects.get(unquote(request.headers["x-goog-copy-source"]).lstrip("/"))
        if source is None:
            raise Refusal(404, "NoSuchKey")
        in_parts = "md5=" not in source.headers["x-goog-hash"]
        stored = self._store(name, source.data, source.headers, in_parts)
        return document(tag("CopyObjectResult", tag("ETag", stored.tag)))

    def _multipart(self, request, name):
        if any(header.startswith(("if-", "x-goog-if-")) for header in request.headers):
            raise Refusal(400, "NotImplemented")
        if "uploads" in request.query:
            number = secrets.token_urlsafe(12)
            self._uploads[number] = {"name": name, "headers": _properties(request), "parts": {}}
            return document(tag("InitiateMultipartUploadResult", tag("UploadId", number)))
        upload = self._uploads.get(request.query["uploadId"])
        if upload is None or upload["name"] != name:
            raise Refusal(404, "NoSuchUpload")
        if request.method == "PUT":
            part = (f'"{hashlib.md5(request.body).hexdigest()}"', request.body)
            upload["parts"][int(request.query["partNumber"])] = part
            return Answer(200, {"ETag": part[0], "x-goog-hash": f"md5={md5(request.body)}"})
        answer = Answer(204) if request.method == "DELETE" else self._complete(request, upload)
        del self._uploads[request.query["uploadId"]]
        return answer

    def _complete(self, request, upload):
        listed = ElementTree.fromstring(request.body)
        if not len(listed) or any(len(part) != 2 for part in listed):
            raise Refusal(400, "MalformedCompleteMultipartUploadRequest")
        numbers = [int(part.findtext("{*}PartNumber")) for part in listed]
        if numbers != sorted(set(numbers)):
            raise Refusal(400, "InvalidPartOrder")
        parts = [upload["parts"].get(number, (None, b"")) for number in numbers]
        if [part.findtext("{*}ETag") for part in listed] != [etag for etag, _ in parts]:
            raise Refusal(400, "InvalidPart")
        if any(len(data) < SMALLEST_PART for _, data in parts[:-1]):
            raise Refusal(400, "EntityTooSmall")
        data = b"".join(data for _, data in parts)
        stored = self._store(upload["name"], data, upload["headers"], in_parts=True)
        return document(tag("CompleteMultipartUploadResult", tag("ETag", stored.tag)))

    def _list(self, request, bucket):
        query = request.query
        if request.method != "GET" or query.get("list-type") != "2":
            raise Refusal(400, "InvalidArgument")
        wanted = (query.get(name, "") for name in ("prefix", "delimiter", "continuation-token"))
        page, following = self._page(bucket, *wanted)
        is_encoded = query.get("encoding-type") == "url"
        items = [tag("EncodingType", "url")] if is_encoded else []
        items.append(tag("IsTruncated", "true" if following else "false"))
        if following:
            items.append(tag("NextContinuationToken", following))
        for key, stored in sorted(page, key=lambda item: item[1] is None):
            shown = quote(key) if is_encoded else key
            if stored is None:
                items.append(tag("CommonPrefixes", tag("Prefix", shown)))
                continue
            facts = tag("Size", len(stored.data)), tag("ETag", stored.tag)
            modified = tag("LastModified", "2024-01-01T00:00:00.000Z")
            items.append(tag("Contents", tag("Key", shown), modified, *facts))
        return document(tag("ListBucketResult", *items))
