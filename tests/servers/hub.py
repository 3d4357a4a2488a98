"""A mock of the Hugging Face Hub, with a second origin that serves its signed links.

A test in test_remote_hub.py holds it to what huggingface_hub expects.
"""

import hashlib
import json
import re
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple
from urllib.parse import parse_qsl, quote, unquote, urlencode

API = re.compile(r"/api/(models|datasets|spaces)/([^/]+/[^/]+)(?:/(revision|tree)/([^/]+)/?(.*))?")
RESOLVE = re.compile(r"/(?:(datasets|spaces)/)?([^/]+/[^/]+)/(resolve)/([^/]+)/(.+)")
RESOLVED = re.compile(r"/api/resolve-cache/(\w+)/([^/]+/[^/]+)()/([^/]+)/(.+)")
KEPT_IN_GIT = (".json", ".md", ".txt")
USED_PORTS = set()


class Seen(NamedTuple):
    kind: str  # "revision", "tree", "resolve", "git" for a small file's bytes, or "link".
    method: str
    path: str
    headers: dict
    status: int


class Reply(NamedTuple):
    status: int
    headers: dict
    body: bytes = b""


@dataclass
class Repository:
    commits: dict = field(default_factory=dict)
    refs: dict = field(default_factory=dict)
    private: bool = False
    gated: bool = False


def refusal(status, code, message):
    headers = {"X-Error-Message": message, **({"X-Error-Code": code} if code else {})}
    return Reply(status, headers, json.dumps({"error": message}).encode())


def as_json(value, **headers):
    return Reply(200, {"Content-Type": "application/json", **headers}, json.dumps(value).encode())


def ranged(data, asked, headers):
    match = re.fullmatch(r"bytes=(\d+)-(\d*)", asked or "")
    if not match:
        return Reply(200, headers, data)
    start, end = int(match[1]), min(int(match[2] or len(data)) + 1, len(data))
    if start >= len(data):
        return Reply(416, {"Content-Range": f"bytes */{len(data)}"})
    place = {"Content-Range": f"bytes {start}-{end - 1}/{len(data)}"}
    return Reply(206, headers | place, memoryview(data)[start:end])


def git_hash(data):
    return hashlib.sha1(b"blob %d\0" % len(data) + data).hexdigest()


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def serve(self):
        path, _, query = self.path.partition("?")
        headers = {name.lower(): value for name, value in self.headers.items()}
        hub = self.server.hub
        with hub.lock:
            kind, reply = self.server.answer(path, dict(parse_qsl(query)), headers)
        reply = hub.interfere(kind, unquote(path), reply) or reply
        hub.seen.append(Seen(kind, self.command, unquote(path), headers, reply.status))
        self.send_response(reply.status)
        for name, value in {"Content-Length": len(reply.body), **reply.headers}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(reply.body)

    do_GET = do_HEAD = serve


class Origin(ThreadingHTTPServer):
    request_queue_size = 1024

    def __init__(self, hub, answer):
        super().__init__(("127.0.0.1", 0), Handler)
        # A client remembers what the Hub at an address has said, so no two may have the same.
        while self.server_port in USED_PORTS:
            self.server_close()
            super().__init__(("127.0.0.1", 0), Handler)
        USED_PORTS.add(self.server_port)
        self.hub, self.answer = hub, answer
        self.url = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def handle_error(self, request, client_address):
        """A client may hang up on any answer."""


class Hub:
    """`links` says what a signed link serves:

    - "any": every range;
    - "bound": only the range of the request that got it, if that had one;
    - "strict": the same, and no range at all if it had none.
    """

    token = "hf_reader_secret"  # Reads everything.
    other_token = "hf_stranger_secret"  # Is valid, and reads only what is public.

    def __init__(self):
        self.lock = threading.Lock()
        self.repositories, self.renamed, self.seen = {}, {}, []
        self.links, self.page_size = "bound", 1000
        self.interfere = lambda kind, path, reply: None  # May return another Reply.
        self._blobs, self._hashes, self._signature = {}, {}, 0
        self._origins = Origin(self, self._answer), Origin(self, self._answer_link)
        self.url, self.link_url = (origin.url for origin in self._origins)

    def close(self):
        for origin in self._origins:
            origin.shutdown()
            origin.server_close()

    def commit(self, name, files, ref="main", **access):
        """Makes `files` the whole of `[datasets/|spaces/]owner/repo`, and returns the commit."""
        with self.lock:
            key = name if name.count("/") == 2 else f"models/{name}"
            repository = self.repositories.setdefault(key, Repository(**access))
            commit = hashlib.sha1(
                f"{self.url} {key} {len(repository.commits)}".encode()
            ).hexdigest()
            repository.commits[commit] = {path: bytes(data) for path, data in files.items()}
            repository.refs[ref] = commit
            for path, data in repository.commits[commit].items():
                if not path.endswith(KEPT_IN_GIT):
                    self._hashes[commit, path] = hashlib.sha256(data).hexdigest()
                    self._blobs[self._hashes[commit, path]] = data
            return commit

    def expire_links(self):
        self._signature += 1

    def count(self, *kinds):
        return sum(request.kind in kinds for request in self.seen)

    def _answer(self, path, query, headers):
        match = RESOLVED.fullmatch(path) or API.fullmatch(path) or RESOLVE.fullmatch(path)
        if not match:
            return "other", refusal(404, None, "Sorry, we can't find the page")
        kind = "git" if match.re is RESOLVED else match[3] or "revision"
        if match[2] in self.renamed:
            moved = path.replace(match[2], self.renamed[match[2]], 1)
            return kind, Reply(307, {"Location": f"{moved}?{urlencode(query)}".rstrip("?")})
        key = f"{match[1] or 'models'}/{match[2]}"
        revision, inner = unquote(match[4] or "main"), unquote(match[5] or "")
        if refused := self._judge(key, headers, wants_bytes=kind in ("resolve", "git")):
            return kind, refused
        repository = self.repositories[key]
        commit = repository.refs.get(revision, revision)
        if commit not in repository.commits:
            return kind, refusal(404, "RevisionNotFound", f"Invalid rev id: {quote(revision)}")
        files = repository.commits[commit]
        if kind == "revision":
            return kind, as_json({"id": match[2], "sha": commit})
        if kind == "tree":
            return kind, self._tree(commit, files, inner, path, query)
        if inner not in files:
            missing = refusal(404, "EntryNotFound", "Entry not found")
            return kind, missing._replace(headers=missing.headers | {"X-Repo-Commit": commit})
        return kind, self._file(kind, key, commit, inner, headers.get("range"))

    def _judge(self, key, headers, wants_bytes):
        token = headers.get("authorization", "").removeprefix("Bearer ")
        if token not in ("", self.token, self.other_token):
            return refusal(401, None, "Invalid credentials in Authorization header")
        repository = self.repositories.get(key)
        if repository is None or (repository.private and token != self.token):
            # It does not tell a stranger which private repositories exist.
            if token:
                return refusal(404, "RepoNotFound", "Repository not found")
            return refusal(401, None, "Invalid username or password.")
        if repository.gated and wants_bytes and token != self.token:
            return refusal(403 if token else 401, "GatedRepo", "Access is restricted.")
        return None

    def _tree(self, commit, files, folder, path, query):
        prefix = f"{folder}/" if folder else ""
        recursive = query.get("recursive", "").lower() in ("true", "1")
        entries = {}
        for name in (name for name in files if name.startswith(prefix)):
            parts = name.removeprefix(prefix).split("/")
            for depth in range(1, len(parts) + 1 if recursive else 2):
                inner = prefix + "/".join(parts[:depth])
                entry = {"type": "directory", "oid": commit, "size": 0, "path": inner}
                if depth == len(parts):
                    size = len(files[name])
                    entry |= {"type": "file", "oid": git_hash(files[name][:100]), "size": size}
                    if digest := self._hashes.get((commit, name)):
                        entry["lfs"] = {"oid": digest, "size": size, "pointerSize": 130}
                entries[inner] = entry
        if folder and not entries:
            return refusal(404, "EntryNotFound", "Entry not found")
        start = int(query.get("cursor", 0))
        end = start + self.page_size
        page = sorted(entries.values(), key=lambda entry: (entry["type"], entry["path"]))[start:end]
        if end >= len(entries):
            return as_json(page)
        following = f"{self.url}{path}?{urlencode(query | {'cursor': end})}"
        return as_json(page, Link=f'<{following}>; rel="next"')

    def _file(self, kind, key, commit, name, asked):
        data = self.repositories[key].commits[commit][name]
        headers = {"X-Repo-Commit": commit}
        if digest := self._hashes.get((commit, name)):
            query = {"Signature": f"signed{self._signature}"}
            if self.links == "strict" or (asked and self.links == "bound"):
                query["range"] = asked or "none"
            link = f"{self.link_url}/blobs/{digest}?{urlencode(query)}"
            linked = {"X-Linked-Etag": f'"{digest}"', "X-Linked-Size": len(data), "Location": link}
            return Reply(302, headers | linked)
        if kind == "git":
            return ranged(data, asked, headers | {"ETag": f'"{git_hash(data)}"'})
        link = f"/api/resolve-cache/{key}/{commit}/{quote(name)}"
        return Reply(307, headers | {"Location": link, "X-Linked-Etag": f'"{git_hash(data)}"'})

    def _answer_link(self, path, query, headers):
        asked = headers.get("range")
        if query.get("Signature") != f"signed{self._signature}":
            return "link", Reply(403, {}, b"Request has expired")
        if query.get("range", asked or "none") != (asked or "none"):
            return "link", Reply(403, {}, b"Auth failed: invalid range")
        digest = path.removeprefix("/blobs/")
        return "link", ranged(self._blobs[digest], asked, {"ETag": f'"{digest[::-1]}"'})
