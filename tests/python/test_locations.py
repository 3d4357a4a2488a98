"""The spellings of a location, in every kind of call that takes one."""

import os
import pwd
from pathlib import Path

import numpy as np
import pytest

import headrace as hr

pytestmark = pytest.mark.usefixtures("loopback_only")

TENSORS = {"a": np.arange(4, dtype="f4")}


@pytest.fixture(autouse=True)
def work(tmp_path, monkeypatch):
    """The working directory, which begins empty."""
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    return tmp_path / "work"


@pytest.fixture
def home(tmp_path, monkeypatch):
    folder = tmp_path / "my hôme #1%41"
    folder.mkdir()
    monkeypatch.setenv("HOME", str(folder))
    return folder


SPELLINGS = {
    "tilde": lambda home: "~",
    "file": Path.as_uri,
    "localhost": lambda home: home.as_uri().replace("file://", "FILE://LocalHost"),
    "one slash": lambda home: home.as_uri().replace("file://", "file:"),
}


@pytest.fixture(params=SPELLINGS)
def spelled(request, home):
    return SPELLINGS[request.param](home)


def test_every_call_finds_the_folder(spelled, home, work):
    with hr.open(f"{spelled}/raw", "w") as file:
        file.write(b"contents")
    assert (file.location, (home / "raw").read_bytes()) == (str(home / "raw"), b"contents")
    batch, out = hr.Batch(), bytearray(8)
    batch.read(f"{spelled}/raw", out)
    batch.submit().result()
    assert out == b"contents"

    hr.page_cache.evict(f"{spelled}/raw")
    assert hr.page_cache.resident(f"{spelled}/raw").total_pages == 1
    assert hr.diagnose(spelled).file_system == hr.diagnose(home).file_system

    hr.npy.save(f"{spelled}/a.npy", TENSORS["a"])
    assert np.load(home / "a.npy").tolist() == [0, 1, 2, 3]
    hr.safetensors.save(TENSORS, f"{spelled}/model.safetensors")
    assert hr.safetensors.load(spelled, framework="numpy")["a"].tolist() == [0, 1, 2, 3]
    assert list(work.iterdir()) == []


def test_a_zarr_store_finds_the_folder(spelled, home, work):
    zarr = pytest.importorskip("zarr")
    zarr.create_array(hr.zarr.Store(f"{spelled}/z"), data=np.arange(4))
    assert zarr.open_array(home / "z")[:].tolist() == [0, 1, 2, 3]
    assert list(work.iterdir()) == []


def test_a_tilde_names_a_user_or_is_part_of_a_name(home, work):
    user = pwd.getpwall()[0]
    assert hr._core.Location(f"~{user.pw_name}/x").name == os.path.join(user.pw_dir, "x")
    assert hr._core.Location(Path("~/x")).name == str(home / "x")
    for name in ("~no such user", "./~", "a~", "s3:key"):
        hr.open(name, "w").close()
    assert sorted(os.listdir(work)) == ["a~", "s3:key", "~", "~no such user"]


@pytest.mark.parametrize("name", ["~", "file:"])
def test_the_names_in_an_index_are_plain_text(home, work, name):
    (work / name).mkdir()
    hr.safetensors.save(TENSORS, work / name / "shard.safetensors")
    hr.safetensors.save({"a": np.zeros(4, "f4")}, home / "shard.safetensors")
    index = Path("model.safetensors.index.json")
    index.write_text(f'{{"weight_map": {{"a": "{name}/shard.safetensors"}}}}')
    assert hr.safetensors.load(index, framework="numpy")["a"].tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize("url", ["file://server/share/x", "file://relative/x", "file://"])
def test_a_file_url_needs_a_local_path(url):
    with pytest.raises(ValueError, match=r"another host|no path"):
        hr.open(url, "w")


@pytest.mark.parametrize("scheme", ["s3a", "s3n", "S3A"])
def test_hadoops_schemes_are_s3_with_its_profiles(server, tmp_path, monkeypatch, scheme):
    pytest.importorskip("botocore")
    (tmp_path / "keys").write_text("[default]\naws_access_key_id = mine\naws_secret_access_key = b")
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(tmp_path / "keys"))
    monkeypatch.setenv("AWS_ENDPOINT_URL", server.url)
    with hr.open(f"{scheme}://bucket/a%41?", "w") as file:
        file.write(b"contents")
    assert (file.location, server.get("bucket/a%41?")) == ("s3://bucket/a%41?", b"contents")
    assert "Credential=mine/" in server.requests()[0].headers["authorization"]


@pytest.mark.parametrize("made", [Path, os.path.abspath])
@pytest.mark.parametrize("url", ["s3://bucket/key", "https://localhost/x", "gs://bucket/key"])
def test_a_path_made_from_a_url_is_refused(work, made, url):
    calls = [hr.open, hr.diagnose, hr.page_cache.evict, hr.safetensors.load]
    calls += [lambda path: hr.safetensors.save(TENSORS, path), lambda path: hr.open(path, "w")]
    for call in calls:
        with pytest.raises(ValueError, match=f"pass '{url}' as a string"):
            call(made(url))
    assert list(work.iterdir()) == []


def test_a_zarr_store_refuses_a_path_made_from_a_url():
    pytest.importorskip("zarr")
    with pytest.raises(ValueError, match="pass 's3://bucket/z' as a string"):
        hr.zarr.Store(Path("s3://bucket/z"))


def test_the_refusal_shows_no_secret():
    with pytest.raises(ValueError, match="pass 'https://localhost/x'") as raised:
        hr.open(Path("https://me:hush@localhost/x?token=hush"))
    assert "hush" not in str(raised.value)


def test_a_folder_that_is_named_like_a_scheme_can_be_reached(work):
    (work / "s3:").mkdir()
    hr.open("./s3:/one", "w").close()
    hr.open(work / "s3:" / "two", "w").close()
    assert sorted(os.listdir(work / "s3:")) == ["one", "two"]
