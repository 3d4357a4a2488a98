"""Certificates are checked, secrets are never shown, and a caller's text stays text."""

import io
import traceback

import pytest

import headrace as hr
from remote_samples import read_all

SECRET = "hush" + "hush"  # Not in one piece, as a traceback shows source lines.
KEYS = hr.Credentials("name", SECRET, SECRET)


def test_an_unknown_authority_is_refused_until_it_is_trusted(nginx, monkeypatch):
    url = nginx.https_url + nginx.put("trust", b"contents")
    assert read_all(url, ca_bundle=nginx.ca_file) == b"contents"
    # The connection that was just verified must not serve a caller who trusts other authorities.
    with pytest.raises(OSError, match="certificate"):
        hr.open(url)
    monkeypatch.setenv("SSL_CERT_FILE", str(nginx.ca_file))
    assert read_all(url) == b"contents"


def test_the_bundle_for_aws_beats_the_general_one_for_s3_only(nginx, monkeypatch):
    url = nginx.https_url + nginx.put("bucket/trust", b"contents")
    monkeypatch.setenv("AWS_CA_BUNDLE", str(nginx.ca_file))
    monkeypatch.setenv("SSL_CERT_FILE", str(nginx.ca_file.with_name("stranger.pem")))
    assert read_all("s3://bucket/trust", endpoint=nginx.https_url, anonymous=True) == b"contents"
    with pytest.raises(OSError, match="certificate"):
        hr.open(url)


def test_a_certificate_for_another_host_is_refused(nginx):
    with pytest.raises(OSError, match="certificate"):
        hr.open(nginx.wrong_name_url + nginx.put("trust", b"x"), ca_bundle=nginx.ca_file)


def test_swebhdfs_checks_the_certificate(nginx):
    url = nginx.https_url.replace("https", "swebhdfs") + "/absent"
    with pytest.raises(OSError, match="certificate"):
        hr.open(url)
    with pytest.raises(FileNotFoundError):
        hr.open(url, ca_bundle=nginx.ca_file)


def test_a_missing_bundle_is_named(nginx, tmp_path):
    with pytest.raises(OSError, match=r"absent\.pem"):
        hr.open(nginx.https_url + "/trust", ca_bundle=tmp_path / "absent.pem")


def test_a_redirect_may_add_tls_but_not_drop_it(nginx):
    path = nginx.put("trust", b"contents")
    assert read_all(f"{nginx.url}/to-https{path}", ca_bundle=nginx.ca_file) == b"contents"
    with pytest.raises(OSError, match="redirect"):
        hr.open(f"{nginx.https_url}/to-http{path}", ca_bundle=nginx.ca_file)


def test_five_causes_give_five_messages(server, nginx, refusing_url):
    server.fault("status", status=403, target="forbidden")
    server.fault("region", region="eu-north-1", target="elsewhere", times=None)
    cases = {
        "403": (PermissionError, f"{server.url}/forbidden"),
        "404": (FileNotFoundError, f"{server.url}/absent"),
        "eu-north-1": (OSError, "s3://bucket/elsewhere"),
        "certificate": (OSError, f"{nginx.https_url}/trust"),
        "refused": (ConnectionRefusedError, f"{refusing_url}/file"),
    }
    for cause, (error, url) in cases.items():
        with pytest.raises(error) as raised:
            hr.open(url, attempts=2, endpoint=server.url, anonymous=True)
        words = raised.value.strerror.replace(url, "").lower()
        for origin in (server.url, nginx.https_url, refusing_url):
            words = words.replace(origin.rsplit(":", 1)[1], "")
        assert [each for each in cases if each in words] == [cause], words


@pytest.fixture
def log():
    lines = []
    hr.set_log_sink(lambda _, message: lines.append(message))
    hr.config.set(log_level="debug")
    yield lambda: hr.flush_log() or "\n".join(lines)
    hr.set_log_sink(None)


@pytest.mark.parametrize(
    "fault",
    [
        {"kind": "status", "status": 403},
        {"kind": "status", "status": 503},
        {"kind": "hang_up"},
        {"kind": "wrong_range"},
        {"kind": "redirect", "to": "same"},
        {"kind": "redirect", "to": f"/absent?signature={SECRET}", "target": "sample"},
        {"kind": "redirect", "to": f"file:///absent?signature={SECRET}"},
    ],
    ids=["403", "503", "hang_up", "wrong_range", "loop", "to a link", "to nowhere"],
)
@pytest.mark.parametrize("secret_in", ["url", "keywords", "s3", "webhdfs"])
def test_no_secret_is_shown(server, log, secret_in, fault):
    if (secret_in, fault["kind"]) == ("webhdfs", "wrong_range"):
        fault = {"kind": "cut_body"}  # WebHDFS does not say which range it sends.
    plain = server.put("bucket/sample", bytes(1000))
    url, options = {
        "url": (plain.replace("//", f"//name:{SECRET}@") + f"?X-Amz-Signature={SECRET}", {}),
        "keywords": (plain, {"headers": {"Authorization": f"Bearer {SECRET}"}}),
        "s3": ("s3://bucket/sample", {"credentials": KEYS, "endpoint": server.url}),
        "webhdfs": (f"{server.hdfs_url}/bucket/sample", {"delegation_token": SECRET}),
    }[secret_in]
    file = hr.open(url, size=1000, attempts=1 + (fault.get("status") == 503), **options)
    server.fault(**fault, times=None)
    batch = hr.Batch().read(file, bytearray(1), 500)
    future = batch.submit()
    with pytest.raises(OSError, match="bucket/sample") as raised:
        future.result()
    file.close()
    with pytest.raises(ValueError, match="closed") as closed:
        file.read(bytearray(1))
    things = (file, file.location, batch, future, future.report, raised.value, closed.value, KEYS)
    shown = [*map(repr, things), *traceback.format_exception(raised.value), log()]
    assert "bucket/sample" in shown[-1]
    assert SECRET not in "\n".join(shown)


@pytest.mark.parametrize(
    ("url", "options"),
    [
        ("{url}/x?s={secret}", {"mode": "w"}),
        ("{url}/x?s={secret}", {"route": "direct"}),
        ("http://name:{secret}@{address}junk/x", {}),
        ("unknown://name:{secret}@{address}/x?s={secret}", {}),
        ("webhdfs://{address}/x?op=OPEN&delegation={secret}", {}),
        ("webhdfs://{address}/x?delegation={secret}&offset=5", {}),
        ("{url}/x", {"headers": {"A": f"{SECRET}\r\nX-Extra: 1"}}),
        ("{url}/x", {"headers": {"A": f"{SECRET}\nX-Extra: 1"}}),
        ("{url}/x", {"headers": {"A": f"{SECRET}\0"}}),
        ("{url}/x", {"headers": {"X-Extra: 1\r\nA": SECRET}}),
        ("{url}/x", {"headers": {f"Authorization: Bearer {SECRET}": ""}}),
        ("{url}/x", {"headers": {"": SECRET}}),
        ("{url}/x", {"headers": {"Range": "bytes=5-9"}}),
        ("s3://bucket/x", {"credentials": hr.Credentials("a\r\nX-Extra: 1", SECRET)}),
        ("s3://bucket/x", {"credentials": hr.Credentials("a", "b", f"{SECRET}\r\nX-Extra: 1")}),
        ("s3://bucket/x", {"credentials": KEYS, "region": "a\r\nX-Extra: 1"}),
        ("s3://buck\r\net/x", {"credentials": KEYS}),
        ("s3://name:{secret}@bucket/x", {"credentials": KEYS}),
    ],
)
def test_text_that_would_change_a_request_is_refused_unsent(server, url, options):
    url = url.format(url=server.url, address=f"127.0.0.1:{server.port}", secret=SECRET)
    with pytest.raises((ValueError, OSError)) as raised:
        hr.open(url, endpoint=server.url, **options)
    assert SECRET not in str(raised.value)
    assert server.requests() == []


def test_a_malformed_proxy_does_not_show_its_password(server, monkeypatch):
    monkeypatch.setenv("http_proxy", f"http://name:{SECRET}@127.0.0.1:port")
    with pytest.raises(OSError, match="proxy") as raised:
        hr.open(f"{server.url}/x", attempts=1)
    assert SECRET not in str(raised.value)


@pytest.mark.parametrize("key", ["a\r\nX-Extra: 1", "a HTTP/1.1", "a?acl", "a#b", "a%2Fb"])
@pytest.mark.parametrize("scheme", ["s3", "webhdfs"])
def test_a_key_stays_a_key(server, scheme, key):
    server.put(f"bucket/{key}", b"contents")
    url = f"s3://bucket/{key}" if scheme == "s3" else f"{server.hdfs_url}/bucket/{key}"
    assert read_all(url, endpoint=server.url, credentials=KEYS) == b"contents"
    assert all("x-extra" not in each.headers for each in server.requests())


def test_a_url_cannot_break_the_request_line(server):
    server.put("a b\r\nX-Extra: 1", b"contents")
    assert read_all(f"{server.url}/a b\r\nX-Extra: 1?c d\r\nX-Extra: 2") == b"contents"
    assert all("x-extra" not in each.headers for each in server.requests())


def test_headers_arrive_as_given(server):
    headers = {"Authorization": "Bearer a b", "X-Empty": "", "X-Odd": 'a: "b"; c=%0d'}
    read_all(server.put("sample", b"contents"), headers=headers)
    for request in server.requests():
        assert {name: request.headers.get(name.lower()) for name in headers} == headers


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({"hedaers": {}}, TypeError),
        ({"headers": [SECRET]}, TypeError),
        ({"headers": {"A": SECRET.encode()}}, TypeError),
        ({"credentials": ("name", SECRET)}, TypeError),
        ({"delegation_token": SECRET.encode()}, TypeError),
        ({"anonymous": "no"}, TypeError),
        ({"stall_timeout": "1"}, TypeError),
        ({"retry_statuses": 503}, TypeError),
        ({"size": -1}, ValueError),
        ({"attempts": 0}, ValueError),
        ({"attempts": 2**32 + 1}, ValueError),
        ({"retry_statuses": [2**32 + 503]}, ValueError),
        ({"stall_timeout": 0}, ValueError),
        ({"connect_timeout": float("nan")}, ValueError),
        ({"addressing": "host"}, ValueError),
    ],
    ids=lambda value: next(iter(value)) if isinstance(value, dict) else "",
)
def test_a_wrong_keyword_is_named(server, options, error):
    [name] = options
    with pytest.raises(error, match=f"(?i){name.removesuffix('s')}") as raised:
        hr.open(f"{server.url}/x", **options)
    assert SECRET not in str(raised.value)


def test_keywords_cannot_apply_to_an_open_file(file):
    hr.Batch().read(file, bytearray(1), headers=None)
    with pytest.raises(ValueError, match="'headers' cannot be changed"):
        hr.Batch().read(file, bytearray(1), headers={"A": "b"})


@pytest.mark.parametrize("mode", ["w", "x", "r+"])
def test_only_s3_can_be_written(server, mode):
    for origin in (server.url, server.hdfs_url):
        with pytest.raises(io.UnsupportedOperation):
            hr.open(f"{origin}/x", mode)
    assert server.requests() == []
