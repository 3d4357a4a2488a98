"""What Amazon's S3 and its relatives demand beyond the plain protocol."""

import base64
import hashlib
import os
import subprocess
import sys
import uuid

import pytest

import headrace as hr
from headrace import _core
from remote_samples import read_all, write_all

MiB = 1 << 20
KEYS = hr.Credentials("access", "secret")


@pytest.fixture
def options(server):
    return {"endpoint": server.url, "credentials": KEYS, "region": "us-east-1"}


def md5(data):
    return base64.b64encode(hashlib.md5(data).digest()).decode()


@pytest.mark.parametrize("size", [0, 1000, MiB, 17 * MiB])
def test_every_upload_and_part_carries_its_checksum(server, options, size):
    data = os.urandom(size)
    write_all("s3://bucket/key", data, **options)
    sent = [r.headers["content-md5"] for r in server.requests() if r.method == "PUT"]
    parts = [data[start : start + 8 * MiB] for start in range(0, max(size, 1), 8 * MiB)]
    assert sorted(sent) == sorted(map(md5, parts))


def test_the_store_verifies_it_and_the_callers_own_wins(s3):
    with pytest.raises(OSError, match="BadDigest"):
        write_all(
            "s3://private/damaged", b"sent", headers={"Content-MD5": md5(b"meant")}, attempts=2
        )
    assert s3.get("private/damaged") is None
    write_all("s3://private/whole", b"meant", headers={"Content-MD5": md5(b"meant")})
    assert s3.get("private/whole") == b"meant"


@pytest.mark.parametrize(
    ("status", "code"), [(400, "BadDigest"), (409, "ConditionalRequestConflict")]
)
def test_damage_on_the_way_and_a_conflict_are_tried_again(server, options, status, code):
    server.fault("status", method="PUT", status=status, code=code)
    with hr.open("s3://bucket/new", "x", **options) as file:
        file.write(b"contents")
    assert read_all("s3://bucket/new", **options) == b"contents"


def test_a_buckets_region_is_learnt_once(server, options):
    bucket = uuid.uuid4().hex
    for number in range(5):
        server.put(f"{bucket}/{number}", b"contents")
    server.fault("region", times=None)
    for number in range(5):
        assert read_all(f"s3://{bucket}/{number}", **options) == b"contents"
    assert [request.status for request in server.requests()].count(301) == 1


def test_a_ceph_bucket_may_have_a_tenant(server, options):
    server.put("lab:models/key", b"contents")
    assert read_all("s3://lab:models/key", **options) == b"contents"
    with pytest.raises(ValueError, match="tenant"):
        hr.open("s3://lab:models/key", addressing="virtual_host", **options)


@pytest.mark.parametrize("key", ["ends with a line\n", "a\r\nb", " spaces "])
def test_a_key_keeps_its_white_space(s3, key):
    folder = f"private/{uuid.uuid4().hex}"
    write_all(f"s3://{folder}/{key}", b"contents")
    assert s3.get(f"{folder}/{key}") == read_all(f"s3://{folder}/{key}") == b"contents"
    assert _core.Location(f"s3://{folder}").list() == [(key, 8, False)]


def test_a_version_is_read_by_its_id(s3):
    enable = b"<VersioningConfiguration><Status>Enabled</Status></VersioningConfiguration>"
    assert s3.request("PUT", "versioned")[0] == 200
    assert s3.request("PUT", "versioned", {"versioning": ""}, enable)[0] == 200
    url = s3.put("versioned/key", b"old")
    listing = s3.request("GET", "versioned", {"versions": ""})[1].decode()
    version = listing.partition("<VersionId>")[2].partition("<")[0]
    s3.put("versioned/key", b"newer")
    assert (read_all(url, version_id=version), read_all(url)) == (b"old", b"newer")
    with pytest.raises(ValueError, match="version_id"):
        hr.open(url, "w", version_id=version)


def test_a_refusal_of_what_may_be_absent_names_the_option(server, options):
    server.fault("status", times=None, status=403, code="AccessDenied")
    with pytest.raises(PermissionError, match="forbidden_is_missing"):
        hr.open("s3://bucket/absent", **options)
    with pytest.raises(FileNotFoundError):
        hr.open("s3://bucket/absent", forbidden_is_missing=True, **options)
    with pytest.raises(PermissionError):
        write_all("s3://bucket/absent", b"x", forbidden_is_missing=True, **options)


def test_wrong_keys_never_pass_for_an_absent_object(s3):
    wrong = hr.Credentials(s3.access_key, "wrong")
    with pytest.raises(PermissionError, match="SignatureDoesNotMatch"):
        hr.open("s3://private/absent", credentials=wrong, forbidden_is_missing=True)


@pytest.fixture
def profile(server, tmp_path, monkeypatch):
    """The files of an account, and no variable that gives the same."""
    pytest.importorskip("botocore")
    assert os.environ["AWS_EC2_METADATA_DISABLED"] == "true"
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        if name != "AWS_EC2_METADATA_DISABLED":
            monkeypatch.delenv(name)
    (tmp_path / ".aws").mkdir()
    (tmp_path / ".aws" / "config").write_text(
        f"[default]\nendpoint_url = http://localhost:{server.port}\nregion = eu-north-1\n"
        "s3 =\n  addressing_style = virtual\n"
    )
    (tmp_path / ".aws" / "credentials").write_text(
        "[default]\naws_access_key_id = FROMFILE\naws_secret_access_key = secret\n"
    )
    monkeypatch.setenv("HOME", str(tmp_path))
    server.put("bucket/key", b"contents")


@pytest.mark.usefixtures("profile")
@pytest.mark.parametrize("reader", ["python", "command"])
def test_python_and_the_command_follow_the_profile(server, tmp_path, reader):
    copy = "open('copy', 'wb').write(hr.open('s3://bucket/key').reader().read())"
    arguments = {
        "python": ["-c", f"import headrace as hr; {copy}"],
        "command": ["-m", "headrace", "cp", "s3://bucket/key", "copy"],
    }
    subprocess.run([sys.executable, *arguments[reader]], cwd=tmp_path, check=True, timeout=60)
    assert (tmp_path / "copy").read_bytes() == b"contents"
    request = server.requests()[-1]
    assert request.target == "/key"
    assert "FROMFILE/" in request.headers["authorization"]
    assert "/eu-north-1/" in request.headers["authorization"]
