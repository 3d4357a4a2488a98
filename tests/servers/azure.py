"""A mock of Azure's Blob service, which checks shared-key signatures."""

import base64
import hmac
import re
import secrets
from urllib.parse import quote, urlencode
from xml.etree import ElementTree

from .cloud import Answer, CloudMock, Refusal, Stored, document, md5, tag

SIGNED = (
    *("content-encoding", "content-language", "content-length", "content-md5", "content-type"),
    *("date", "if-modified-since", "if-match", "if-none-match", "if-unmodified-since", "range"),
)
PROPERTIES = ("content-type", "content-encoding", "cache-control")
# The service sorts the names of headers by this alphabet, and passes over hyphens.
ALPHABET = "!#$%&*.^_`|~+0123456789abcdefghijklmnopqrstuvwxyz"


def _collated(name):
    return [ALPHABET.index(letter) for letter in name if letter in ALPHABET]


def _properties(request, standard_too):
    found = {name: text for name, text in request.headers.items() if name.startswith("x-ms-meta-")}
    for name in PROPERTIES:
        standard = request.headers.get(name) if standard_too else None
        if value := request.headers.get(f"x-ms-blob-{name}", standard):
            found[name] = value
    return found


def _metadata(stored):
    return {name: text for name, text in stored.headers.items() if name.startswith("x-ms-meta-")}


def _name(key):
    if re.search("[\0-\x1f\ufffe\uffff]", key):
        return tag('Name Encoded="true"', quote(key))
    return tag("Name", key)


class AzureMock(CloudMock):
    """The account is in the path, as with Azure's own emulator."""

    scheme = "az"
    account = "headracetests"

    def __init__(self):
        super().__init__()
        self.url = f"{self.origin}/{self.account}"
        self.key = base64.b64encode(secrets.token_bytes(64)).decode()
        self.token = "eyJ0." + secrets.token_urlsafe(24)
        self._sas = {"sv": "2022-11-02", "sp": "rwdl", "sig": secrets.token_hex(16) + "+/="}
        self.sas = urlencode(self._sas)
        self.blocks = {}  # The uncommitted ones of each blob.
        self._committed = {}

    def put_folder(self, name, hierarchical):
        """The blob that a hierarchical namespace has for each folder, or else Hadoop makes."""
        kind = {"x-ms-resource-type": "directory"} if hierarchical else {}
        self.put(name, b"", {"x-ms-meta-hdi_isfolder": "true", **kind})

    def refusal(self, status, code, headers=None):
        return super().refusal(status, code, {"x-ms-error-code": code, **(headers or {})})

    def _store(self, name, data, headers, blocks=None):
        self.blocks.pop(name, None)  # Also those of other writers.
        self._committed[name] = blocks or {}
        if blocks is None:
            headers = {**headers, "content-md5": md5(data)}
        number = len(self.versions)
        version = f"2024-01-01T00:00:00.{number:07}Z"
        return self._keep(name, Stored(data, version, f'"0x8DC{number:012X}"', headers))

    def _route(self, request):
        if not request.raw_path.startswith(f"/{self.account}/"):
            raise Refusal(400, "InvalidUri")
        container, key = self._split(request.raw_path.removeprefix(f"/{self.account}"))
        self._authorise(request, container)
        if container not in self.buckets:
            raise Refusal(404, "ContainerNotFound")
        if request.headers.get("content-md5", md5(request.body)) != md5(request.body):
            raise Refusal(400, "Md5Mismatch")
        if not key:
            return self._list(request, container)
        name = container + "/" + key.replace("\\", "/")
        if request.method == "PUT":
            actions = {None: self._put, "block": self._put_block, "blocklist": self._commit}
            return actions[request.query.get("comp")](request, name)
        stored = self.objects.get(name)
        if "versionid" in request.query:
            stored = self.versions.get((name, request.query["versionid"]))
        if stored is None:
            raise Refusal(404, "BlobNotFound")
        if request.method == "DELETE":
            is_folder = "x-ms-resource-type" in stored.headers
            if is_folder and any(other.startswith(name + "/") for other in self.objects):
                raise Refusal(409, "DirectoryIsNotEmpty")
            del self.objects[name]
            return Answer(202)
        return self._get(request, stored)

    def _authorise(self, request, container):
        given = request.headers.get("authorization")
        if given is None and "sig" in request.query:
            if not self._sas.items() <= request.query.items():
                raise Refusal(403, "AuthenticationFailed")
        elif given is None:
            if container != "public" or request.method not in ("GET", "HEAD"):
                raise Refusal(401, "NoAuthenticationInformation")
        elif request.headers.get("x-ms-version", "") < "2017-11-09":
            raise Refusal(400, "MissingRequiredHeader")
        elif not {"date", "x-ms-date"} & request.headers.keys():
            raise Refusal(403, "AuthenticationFailed")
        elif given.startswith("Bearer "):
            if given != f"Bearer {self.token}":
                raise Refusal(401, "InvalidAuthenticationInfo")
        elif given != f"SharedKey {self.account}:{self._signature(request)}":
            raise Refusal(403, "AuthenticationFailed")

    def _signature(self, request):
        headers = dict(request.headers)
        if headers.get("content-length") == "0":
            del headers["content-length"]
        own = sorted((name for name in headers if name.startswith("x-ms-")), key=_collated)
        lines = [request.method, *(headers.get(name, "") for name in SIGNED)]
        lines += [f"{name}:{headers[name].strip()}" for name in own]
        lines.append(f"/{self.account}{request.raw_path}")
        lines += [f"{name.lower()}:{value}" for name, value in sorted(request.query.items())]
        digest = hmac.digest(base64.b64decode(self.key), "\n".join(lines).encode(), "sha256")
        return base64.b64encode(digest).decode()

    def _get(self, request, stored):
        if request.headers.get("if-match", stored.tag) != stored.tag:
            raise Refusal(412, "ConditionNotMet")
        wanted = request.headers.get("x-ms-range", request.headers.get("range"))
        headers = {"x-ms-blob-type": "BlockBlob", "x-ms-version-id": stored.version}
        answer = self._range(stored, wanted, headers | stored.headers)
        if answer.status == 206 and "content-md5" in answer.headers:
            answer.headers["x-ms-blob-content-md5"] = answer.headers.pop("content-md5")
        return answer

    def _require_absent(self, request, name):
        if request.headers.get("if-none-match") == "*" and name in self.objects:
            raise Refusal(409, "BlobAlreadyExists")

    def _put(self, request, name):
        if request.headers.get("x-ms-blob-type") != "BlockBlob":
            raise Refusal(400, "MissingRequiredHeader")
        self._require_absent(request, name)
        stored = self._store(name, request.body, _properties(request, standard_too=True))
        return Answer(201, {"ETag": stored.tag, "Last-Modified": stored.modified})

    def _put_block(self, request, name):
        block = request.query["blockid"]
        is_base64 = re.fullmatch("[A-Za-z0-9+/]+=*", block) and len(block) % 4 == 0
        if not is_base64 or len(base64.b64decode(block)) > 64 or not request.body:
            raise Refusal(400, "InvalidQueryParameterValue")
        if any(len(other) != len(block) for other in self.blocks.get(name, ())):
            raise Refusal(400, "InvalidBlobOrBlock")
        self.blocks.setdefault(name, {})[block] = request.body
        return Answer(201, {"Content-MD5": md5(request.body)})

    def _commit(self, request, name):
        self._require_absent(request, name)
        old, new = self._committed.get(name, {}), self.blocks.get(name, {})
        known = {"Committed": old, "Uncommitted": new, "Latest": old | new}
        listed = ElementTree.fromstring(request.body)
        if listed.tag != "BlockList" or any(item.text not in known[item.tag] for item in listed):
            raise Refusal(400, "InvalidBlockList")
        blocks = {item.text: known[item.tag][item.text] for item in listed}
        data = b"".join(blocks[item.text] for item in listed)
        stored = self._store(name, data, _properties(request, standard_too=False), blocks)
        return Answer(201, {"ETag": stored.tag, "Last-Modified": stored.modified})

    def _list(self, request, container):
        query = request.query
        if (query.get("restype"), query.get("comp")) != ("container", "list"):
            raise Refusal(400, "InvalidUri")
        wanted = (query.get(name, "") for name in ("prefix", "delimiter", "marker"))
        page, following = self._page(container, *wanted)
        items = []
        for key, stored in page:
            if stored is None:
                items.append(tag("BlobPrefix", _name(key)))
                continue
            facts = [
                tag("Last-Modified", stored.modified),
                tag("Etag", stored.tag.strip('"')),
                tag("Content-Length", len(stored.data)),
                tag("Content-Type", "application/octet-stream"),
                tag("BlobType", "BlockBlob"),
            ]
            if kind := stored.headers.get("x-ms-resource-type"):
                facts.append(tag("ResourceType", kind))
            parts = [_name(key), tag("Properties", *facts)]
            if query.get("include") == "metadata":
                pairs = _metadata(stored).items()
                parts.append(tag("Metadata", *(tag(n.split("-", 3)[3], text) for n, text in pairs)))
            items.append(tag("Blob", *parts))
        root = f'EnumerationResults ServiceEndpoint="{self.url}" ContainerName="{container}"'
        return document(tag(root, tag("Blobs", *items), tag("NextMarker", following)))
