"""Remote files and the test server, as both the layer and KvikIO itself treat them."""

import http.client
import http.server

import pytest

import headrace as hr
from samples import SAMPLE, eventually

pytestmark = [
    pytest.mark.usefixtures("loopback_only"),
    pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning"),
]


def contents(file):
    with file:
        out = bytearray(file.nbytes())
        assert file.read(out) == len(out)
    return out


@pytest.fixture
def url(server):
    return server.put("bucket/sample.bin", SAMPLE)


@pytest.fixture
def keys(server, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", server.url)
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "variable")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "secret")
    monkeypatch.setenv("AWS_DEFAULT_REGION", "us-east-1")


@pytest.mark.parametrize("device", ["cpu", "cuda:0"])
def test_reading_over_http(kvikio, request, url, device):
    if device != "cpu":
        request.getfixturevalue("gpu")
    out = hr.empty(len(SAMPLE), device=device)
    with kvikio.RemoteFile.open_http(url) as file:
        assert (file.nbytes(), file.remote_endpoint_type().name) == (len(SAMPLE), "HTTP")
        assert str(file) == f'<RemoteFile "{url}">'
        assert (file.read(out), out) == (len(SAMPLE), SAMPLE)
        assert file.pread(out, 10, 1000).get() == 10
        for call in (file.read, file.pread):
            with pytest.raises(ValueError, match=str(len(SAMPLE))):
                call(out, file_offset=1)
    assert file.read(out, 1, 7) == 1
    assert out == SAMPLE[7:8] + SAMPLE[1001:1010] + SAMPLE[10:]
    assert kvikio.is_remote_file_available() is True


def test_a_known_size_saves_the_request(kvikio, server, url):
    file = kvikio.RemoteFile.open_http(url, len(SAMPLE))
    assert server.requests() == []
    assert contents(file) == SAMPLE


def test_a_malformed_url(kvikio, path):
    remote = kvikio.RemoteFile
    for call in (remote.open, remote.open_http, remote.open_webhdfs):
        with pytest.raises(RuntimeError, match=r"(?i)port"):
            call("http://127.0.0.1:99999/webhdfs/v1/name")
    with pytest.raises(TypeError):
        remote.open(path)


def test_a_missing_object(kvikio, url):
    with pytest.raises(RuntimeError, match="404"):
        kvikio.RemoteFile.open_http(url + "x")
    file, out = kvikio.RemoteFile.open_http(url + "x", 8), bytearray(8)
    future = file.pread(out)
    with pytest.raises(RuntimeError, match="404"):
        future.get()


@pytest.mark.parametrize(
    ("settings", "requests"),
    [
        ({"http_max_attempts": 2}, 2),
        ({"http_max_attempts": 1}, 1),
        ({"http_status_codes": [429]}, 1),
    ],
)
def test_settings_apply_to_an_open_file(kvikio, server, url, settings, requests):
    file = kvikio.RemoteFile.open_http(url)
    server.reset()
    server.fault("status", status=503, times=2)
    with kvikio.defaults.set(settings), pytest.raises(RuntimeError):
        file.read(bytearray(8))
    assert len(server.requests()) == requests
    assert contents(file) == SAMPLE


def test_a_time_out(kvikio, server, url):
    server.fault("hold")
    settings = {"http_timeout": 1, "http_max_attempts": 1}
    with kvikio.defaults.set(settings), pytest.raises(RuntimeError):
        kvikio.RemoteFile.open_http(url)


def test_s3_in_every_spelling(kvikio, s3, monkeypatch):
    monkeypatch.setenv("AWS_DEFAULT_REGION", "us-east-1")
    remote, kind = kvikio.RemoteFile, kvikio.RemoteEndpointType
    for name in ("private/kvikio/a b+c", "private/kvikio.bin", "public/kvikio.bin"):
        s3.put(name, SAMPLE[:1000])
    files = [
        remote.open_s3("private", "kvikio/a%20b+c"),
        remote.open_s3_url("s3://private/kvikio.bin"),
        remote.open_s3_url(f"{s3.url}/private/kvikio.bin"),
        remote.open_s3_url(f"http://private.localhost:{s3.port}/kvikio.bin"),
        remote.open("s3://private/kvikio.bin", allow_list=[kind.S3]),
        remote.open_s3_public(f"{s3.url}/public/kvikio.bin"),
        remote.open_s3_presigned_url(s3.presign("private/kvikio.bin")),
    ]
    kinds = [file.remote_endpoint_type() for file in files]
    assert kinds == [kind.S3] * 5 + [kind.S3_PUBLIC, kind.S3_PRESIGNED_URL]
    assert [contents(file) for file in files] == [SAMPLE[:1000]] * 7
    with pytest.raises(RuntimeError, match="403"):
        remote.open_s3("private", "kvikio.bin", aws_secret_access_key="wrong")


@pytest.mark.usefixtures("url", "keys")
def test_s3_arguments_come_before_variables(kvikio, server):
    kvikio.RemoteFile.open_s3(
        "bucket", "sample.bin", None, "eu-west-3", "ASIAKEY", "other", server.other_url, "token"
    )
    (seen,) = server.requests()
    assert (seen.origin, seen.headers["x-amz-security-token"]) == ("other", "token")
    assert "Credential=ASIAKEY/" in seen.headers["authorization"]
    assert "/eu-west-3/" in seen.headers["authorization"]


@pytest.mark.usefixtures("keys")
@pytest.mark.parametrize("bad", ["s3://bucket", "s3://bucket/", "s3:///key", "scheme://bucket/key"])
def test_bad_s3_urls(kvikio, bad):
    with pytest.raises(ValueError, match=r"(?i)s3|url|protocol"):
        kvikio.RemoteFile.open_s3_url(bad)


@pytest.mark.parametrize(("query", "user"), [("", "variable"), ("?op=OPEN&user.name=me", "me")])
def test_webhdfs(kvikio, server, monkeypatch, query, user):
    monkeypatch.setenv("KVIKIO_WEBHDFS_USERNAME", "variable")
    server.put("folder/a b", SAMPLE)
    file = kvikio.RemoteFile.open_webhdfs(f"{server.url}/webhdfs/v1/folder/a%20b{query}")
    assert (file.remote_endpoint_type().name, contents(file)) == ("WEBHDFS", SAMPLE)
    assert {seen.query["user.name"] for seen in server.requests()} == {user}
    with pytest.raises(RuntimeError):
        kvikio.RemoteFile.open_webhdfs(f"{server.url}/folder/a%20b")


def test_choosing_the_endpoint(kvikio, server, url):
    kind, hdfs = kvikio.RemoteEndpointType, f"{server.url}/webhdfs/v1/bucket/sample.bin"
    for given, expected in ((url, kind.HTTP), (hdfs, kind.WEBHDFS)):
        assert kvikio.infer_remote_endpoint_type(given) is expected
        assert kvikio.RemoteFile.open(given).remote_endpoint_type() is expected
    file = kvikio.RemoteFile.open(hdfs, allow_list=[kind.S3, kind.HTTP, kind.WEBHDFS], nbytes=1)
    assert file.remote_endpoint_type() is kind.HTTP
    server.reset()
    for arguments in (
        (url, kind.WEBHDFS),
        (url, kind.S3),
        (url, kind.HTTP, [kind.S3]),
        (url, kind.AUTO, []),
        (server.url,),
        (__file__,),
        ("scheme://127.0.0.1/name",),
    ):
        with pytest.raises(RuntimeError):
            kvikio.RemoteFile.open(*arguments)
    assert server.requests() == []


def fetch(server, name, **headers):
    connection = http.client.HTTPConnection(server.ip, server.port, timeout=20)
    try:
        connection.request("GET", f"/{name}", headers=headers)
        answer = connection.getresponse()
        return answer.status, answer.read()
    finally:
        connection.close()


class Greeter(http.server.SimpleHTTPRequestHandler):
    def __init__(self, *arguments, directory, greeting):
        self.text = f"{greeting} {directory}".encode()
        super().__init__(*arguments)

    def do_GET(self):
        self.wfile.write(b"HTTP/1.0 200 OK\r\n\r\n" + self.text)


def test_the_local_server_serves_ranges(kvikio, path):
    if kvikio.__name__ == "kvikio":
        pytest.importorskip("RangeHTTPServer", reason="KvikIO's own server needs RangeHTTPServer")
    with kvikio.utils.LocalHttpServer(path.parent) as server:
        assert server.url == f"http://127.0.0.1:{server.port}"
        assert contents(kvikio.RemoteFile.open_http(f"{server.url}/{path.name}")) == SAMPLE
        assert fetch(server, path.name, Range="bytes=2-4") == (206, SAMPLE[2:5])
        assert fetch(server, path.name, Range=f"bytes={len(SAMPLE) - 3}-") == (206, SAMPLE[-3:])
        assert fetch(server, path.name, Range=f"bytes={len(SAMPLE)}-")[0] == 416
        assert fetch(server, "missing", Range="bytes=2-4")[0] == 404
    assert eventually(lambda: not server.process.is_alive())


def test_the_local_server_takes_a_handler_or_no_ranges(kvikio, path):
    serve, options = kvikio.utils.LocalHttpServer, {"greeting": "hello"}
    with serve(path.parent, range_support=False) as server:
        assert fetch(server, path.name, Range="bytes=2-4") == (200, SAMPLE)
    with serve(path.parent, handler=Greeter, handler_options=options) as server:
        assert fetch(server, "") == (200, f"hello {path.parent}".encode())
