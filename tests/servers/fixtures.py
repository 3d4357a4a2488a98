"""The servers as pytest fixtures, and an environment in which nothing else can be reached."""

import os
import socket
from contextlib import closing

import pytest

from .azure import AzureMock
from .faulty import FaultyServer
from .gcs import GcsMock
from .nginx import Nginx
from .programs import MissingProgram, in_ci
from .s3 import S3Server

TRUST = ("SSL_CERT_FILE", "SSL_CERT_DIR", "CURL_CA_BUNDLE")


def run_server(kind, folder):
    try:
        server = kind(folder)
    except MissingProgram as missing:
        (pytest.fail if in_ci() else pytest.skip)(str(missing))
    yield server
    server.close()


@pytest.fixture(scope="session")
def refusing_url():
    """A port that is ours, so that nobody else's server can be at it, and that does not listen."""
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{unused.getsockname()[1]}"


@pytest.fixture
def loopback_only(monkeypatch, refusing_url, tmp_path_factory):
    """Hides the developer's proxies, AWS account and trust store, and sends S3 to a closed port."""
    for name in list(os.environ):
        if name.startswith("AWS_") or name.lower().endswith("_proxy") or name in TRUST:
            monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("AWS_ENDPOINT_URL", refusing_url)
    monkeypatch.setenv("STORAGE_EMULATOR_HOST", refusing_url)
    monkeypatch.setenv("AZURE_STORAGE_SERVICE_ENDPOINT", refusing_url)
    for name in list(os.environ):
        if name.startswith(("HF_", "HUGGING", "TRANSFORMERS_")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HF_ENDPOINT", refusing_url)
    monkeypatch.setenv("HF_HOME", str(tmp_path_factory.getbasetemp() / "absent"))
    for name in ("TELEMETRY", "XET", "UPDATE_CHECK"):
        monkeypatch.setenv(f"HF_HUB_DISABLE_{name}", "1")
    for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "BOTO_CONFIG"):
        monkeypatch.setenv(name, os.devnull)


@pytest.fixture
def server(loopback_only, tmp_path_factory):
    """A FaultyServer of the test's own."""
    yield from run_server(FaultyServer, tmp_path_factory.mktemp("served"))


@pytest.fixture(scope="session")
def _nginx(tmp_path_factory):
    yield from run_server(Nginx, tmp_path_factory.mktemp("nginx"))


@pytest.fixture
def nginx(_nginx, loopback_only):
    return _nginx


@pytest.fixture(scope="session")
def _s3(tmp_path_factory):
    yield from run_server(S3Server, tmp_path_factory.mktemp("s3"))


@pytest.fixture
def s3(_s3, loopback_only, monkeypatch):
    """The real S3 server, which the AWS variables name together with its keys."""
    monkeypatch.setenv("AWS_ENDPOINT_URL", _s3.url)
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", _s3.access_key)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", _s3.secret_key)
    return _s3


@pytest.fixture
def gcs(loopback_only, monkeypatch):
    """A mock of Google Cloud Storage. The variable for an emulator names it."""
    with closing(GcsMock()) as mock:
        monkeypatch.setenv("STORAGE_EMULATOR_HOST", mock.url)
        yield mock


@pytest.fixture
def azure(loopback_only, monkeypatch):
    """A mock of Azure's Blob service, which the variables name together with its account."""
    with closing(AzureMock()) as mock:
        monkeypatch.setenv("AZURE_STORAGE_SERVICE_ENDPOINT", mock.url)
        monkeypatch.setenv("AZURE_STORAGE_ACCOUNT_NAME", mock.account)
        yield mock


@pytest.fixture
def python_stays_on_loopback(monkeypatch):
    """Keeps a vendor's library from any other host, and fails the test if it has tried one."""
    resolve, others = socket.getaddrinfo, []

    def only_loopback(host, *arguments, **options):
        if host != "127.0.0.1":
            others.append(host)
            raise socket.gaierror(f"the tests may not reach {host}")
        return resolve(host, *arguments, **options)

    monkeypatch.setattr(socket, "getaddrinfo", only_loopback)
    yield
    assert not others
