"""Proves the mocks of Google's and Azure's stores by clients that work with the real ones."""

import random

import pytest

pytestmark = pytest.mark.usefixtures("python_stays_on_loopback")

MiB = 1 << 20
DATA = random.Random(3).randbytes(11 * MiB)
NAMES = ["a b+c.bin", "deep/er/x", "deep/é&<.bin", "z"]


def obstore_for_gcs(gcs, token):
    store = pytest.importorskip("obstore.store")
    return store.GCSStore(
        "private",
        base_url=gcs.url,
        client_options={"allow_http": True},
        credential_provider=lambda: {"token": token, "expires_at": None},
    )


def obstore_for_azure(azure, **keys):
    return pytest.importorskip("obstore.store").AzureStore(
        "private",
        account_name=azure.account,
        endpoint=azure.url,
        client_options={"allow_http": True},
        **keys,
    )


@pytest.fixture(params=["gcs", "azure key", "azure signature", "azure token"])
def pair(request):
    """A mock, and obstore as its client."""
    mock = request.getfixturevalue(request.param.split()[0])
    if request.param == "gcs":
        return mock, obstore_for_gcs(mock, mock.token)
    keys = {
        "key": {"account_key": mock.key},
        "signature": {"sas_key": mock.sas},
        "token": {"token": mock.token},
    }
    return mock, obstore_for_azure(mock, **keys[request.param.split()[1]])


def test_obstore_writes_reads_lists_and_removes(pair):
    mock, store = pair
    errors = pytest.importorskip("obstore.exceptions")
    store.put("large", DATA, use_multipart=True, chunk_size=5 * MiB)
    assert sum(request.method == "PUT" for request in mock.requests) >= 3
    assert bool(mock.get("private/large") == DATA)
    assert store.get_range("large", start=7, end=99) == DATA[7:99]
    assert store.head("large")["size"] == len(DATA)
    with pytest.raises(errors.PreconditionError):
        store.get("large", options={"if_match": '"other"'})
    with pytest.raises(errors.AlreadyExistsError):
        store.put("large", b"new", mode="create")

    for name in NAMES:
        store.put(name, name.encode(), mode="create")
    mock.page_size = 2
    listed = {item["path"]: item["size"] for item in store.list().collect()}
    assert listed == {name: len(name.encode()) for name in NAMES} | {"large": len(DATA)}
    assert store.list_with_delimiter("deep")["common_prefixes"] == ["deep/er"]
    with pytest.raises(FileNotFoundError):
        store.get("absent")


def test_obstore_copies_under_a_condition_and_removes_at_gcs(gcs):
    store = obstore_for_gcs(gcs, gcs.token)
    gcs.put("private/a b", b"bytes")
    store.copy("a b", "copy", overwrite=False)
    with pytest.raises(pytest.importorskip("obstore.exceptions").AlreadyExistsError):
        store.copy("a b", "copy", overwrite=False)
    store.delete("a b")
    assert (gcs.get("private/a b"), gcs.get("private/copy")) == (None, b"bytes")


def test_gcs_refuses_a_wrong_token(gcs):
    gcs.put("private/a", b"bytes")
    with pytest.raises(pytest.importorskip("obstore.exceptions").UnauthenticatedError):
        obstore_for_gcs(gcs, "wrong").get("a")


def container_at(azure, key):
    return pytest.importorskip("azure.storage.blob").ContainerClient(
        azure.url,
        "private",
        {"account_name": azure.account, "account_key": key},
        max_single_put_size=MiB,
        retry_total=0,
    )


def test_azures_own_client_works(azure):
    container = container_at(azure, azure.key)
    errors = pytest.importorskip("azure.core.exceptions")
    metadata = {"a_b": "1", "a1": "2", "ab": "3"}
    container.upload_blob("large", DATA, metadata=metadata, validate_content=True)
    assert any(request.query.get("comp") == "blocklist" for request in azure.requests)
    assert bool(container.download_blob("large").readall() == DATA)
    assert container.download_blob("large", 5, 10).readall() == DATA[5:15]
    with pytest.raises(errors.ResourceExistsError):
        container.upload_blob("large", b"new")
    container.delete_blob("large")

    for name in [*NAMES, "bell\a"]:
        container.upload_blob(name, b"", metadata=metadata)
    azure.page_size = 2
    listed = {blob.name: blob.metadata for blob in container.list_blobs(include=["metadata"])}
    assert listed == dict.fromkeys([*NAMES, "bell\a"], metadata)
    assert {each.name for each in container.walk_blobs("deep/")} == {"deep/er/", NAMES[2]}


def test_azure_refuses_a_wrong_key(azure):
    container = container_at(azure, "d3Jvbmc=")
    with pytest.raises(pytest.importorskip("azure.core.exceptions").ClientAuthenticationError):
        container.upload_blob("a", b"bytes")
