"""The servers do what other tests rely on, as seen by Python's own HTTP client."""

import http.client
import json
import os
import socket
import ssl
import subprocess
import sys
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from samples import eventually

from . import fixtures
from .programs import find_program

SCRIPT = Path(__file__).with_name("serve.py")


def fetch(url, method="GET", context=None, **headers):
    parts = urlsplit(url)
    if parts.scheme == "https":
        connection = http.client.HTTPSConnection(parts.netloc, timeout=30, context=context)
    else:
        connection = http.client.HTTPConnection(parts.netloc, timeout=30)
    connection.request(method, url.split(parts.netloc, 1)[1], headers=headers)
    answer = connection.getresponse()
    body = answer.read()
    connection.close()
    return answer.status, body


def test_the_s3_server_checks_signatures(s3):
    s3.put("private/guarded", b"contents")
    assert fetch(s3.presign("private/guarded")) == (200, b"contents")
    status, body = fetch(s3.presign("private/guarded", secret_key="a wrong secret"))
    assert status == 403
    assert b"SignatureDoesNotMatch" in body
    assert fetch(s3.presign("private/guarded"), "HEAD")[0] == 403
    assert fetch(f"{s3.url}/private/guarded")[0] == 403


def test_anyone_may_read_the_public_bucket(s3):
    s3.put("public/open", b"contents")
    assert fetch(f"{s3.url}/public/open") == (200, b"contents")


def test_unfinished_uploads_are_counted(s3):
    assert s3.request("POST", "private/unfinished", {"uploads": ""})[0] == 200
    assert s3.uploads("private/unfinished") == 1


def test_nginx_is_trusted_only_through_its_authority(nginx):
    path = nginx.put("trusted", b"contents")
    trusting = ssl.create_default_context(cafile=nginx.ca_file)
    assert fetch(nginx.url + path, Range="bytes=1-3") == (206, b"ont")
    assert fetch(nginx.https_url + path, context=trusting) == (200, b"contents")
    with pytest.raises(ssl.SSLCertVerificationError, match="mismatch"):
        fetch(nginx.wrong_name_url + path, context=trusting)
    with pytest.raises(ssl.SSLCertVerificationError):
        fetch(nginx.https_url + path, context=ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT))


@pytest.mark.parametrize(
    ("kinds", "answer"),
    [
        ((), (206, b"2345")),
        (("chunked",), (206, b"2345")),
        (("ignore_range",), (200, b"0123456789")),
        (("wrong_range",), (206, b"3456")),
        (("short_range",), (206, b"23")),
        (("cut_body", "no_length"), (206, b"23")),
        (("long_body",), (206, b"2345" + b"\xee" * 4096)),
    ],
    ids=lambda value: "+".join(value) if all(isinstance(each, str) for each in value) else "",
)
def test_a_fault_strikes_only_the_chosen_request(server, kinds, answer):
    url = server.put("digits", b"0123456789")
    for kind in kinds:
        server.fault(kind, offset=4)
    assert fetch(url, Range="bytes=0-1") == (206, b"01")
    assert fetch(url, Range="bytes=2-5") == answer
    assert fetch(url, Range="bytes=2-5") == (206, b"2345")
    assert [each.faults for each in server.requests()] == [[], list(kinds), []]


def test_a_request_given_up_before_a_reset_leaves_no_trace_after_it(server):
    url = server.put("digits", b"0123456789")
    server.fault("hold")
    with socket.create_connection(("127.0.0.1", server.port), timeout=30) as client:
        # The second request stays unread while the first is held.
        client.sendall(b"GET /digits HTTP/1.1\r\n\r\n" * 2)
        client.shutdown(socket.SHUT_WR)
        assert eventually(server.requests, 30)
        server.reset()
        server.fault("status", status=503)
        while client.recv(4096):
            pass
    assert server.requests() == []
    assert fetch(url)[0] == 503


def run_script(*arguments, lines="", **variables):
    done = subprocess.run(
        [sys.executable, *arguments],
        input=lines,
        env=os.environ | variables,
        capture_output=True,
        text=True,
        timeout=60,
        check=True,
    )
    return [json.loads(line) for line in done.stdout.splitlines()]


def test_the_script_obeys_lines_and_ends_with_its_input(tmp_path):
    lines = 'fault {"kind": "stall"}\nfault {"kind": "stal"}\nrequests\n'
    facts, added, refused, requests = run_script(SCRIPT, "faulty", tmp_path, lines=lines)
    assert facts["port"] != facts["other_port"]
    assert (added, requests) == ({"result": None}, {"result": []})
    assert "stal" in refused["error"]


@pytest.mark.parametrize(("ci", "outcome"), [("", pytest.skip), ("true", pytest.fail)])
def test_a_missing_program_skips_except_in_ci(monkeypatch, ci, outcome):
    monkeypatch.setenv("CI", ci)
    with pytest.raises((pytest.skip.Exception, pytest.fail.Exception), match="absent") as raised:
        next(fixtures.run_server(find_program, "absent-server"))
    assert raised.type is outcome.Exception
