"""hf:// against a mock of the Hub, which huggingface_hub itself must accept."""

import errno
import io
import pickle
import re
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import headrace as hr
from headrace import _core
from hub_samples import (
    DATA,
    INDEX,
    MIB,
    TREE,
    all_of,
    cache_fixture,
    contents,
    fill_cache,
    hub_fixture,
    listing,
    load,
    model_fixture,
    vendor_fixture,
)
from servers.hub import Hub, Reply, as_json

pytestmark = pytest.mark.timeout(120)

cache, hub, model, vendor = cache_fixture, hub_fixture, model_fixture, vendor_fixture

COMMIT_LIFE = 10


def test_huggingface_hub_works_against_the_mock(hub, vendor):
    hub.page_size = 2
    commit = hub.commit("datasets/o/r", TREE | {"big.bin": DATA[:MIB]})
    hub.commit("o/r", {"a.bin": b"proposed"}, ref="refs/pr/7")
    hub.commit("o/gated", TREE, gated=True)
    hub.commit("spaces/o/private", TREE, private=True)
    hub.renamed["o/old"] = "o/r"
    vendor(f"""
        from pathlib import Path
        import pytest
        from huggingface_hub import errors
        folder = Path(hf.snapshot_download("o/r", repo_type="dataset"))
        assert folder.name == {commit!r} and (folder / "big.bin").stat().st_size == {MIB}
        for name, data in {TREE!r}.items():
            assert (folder / name).read_bytes() == data
        files = hf.HfFileSystem()
        names = files.ls("datasets/o/r/b", detail=False)
        assert names == ["datasets/o/r/b/d", "datasets/o/r/b/c.json"]
        proposal = Path(hf.hf_hub_download("o/old", "a.bin", revision="refs/pr/7"))
        assert proposal.read_bytes() == b"proposed"
        hf.hf_hub_download("o/private", "a.bin", repo_type="space", token={hub.token!r})
        for error, name, options in [
            (errors.RemoteEntryNotFoundError, "o/r", dict(repo_type="dataset", subfolder="no")),
            (errors.RevisionNotFoundError, "o/r", dict(revision="no")),
            (errors.RepositoryNotFoundError, "o/no", dict(token={hub.token!r})),
            # It takes a bare 401 for a missing repository only over HTTPS.
            (errors.HfHubHTTPError, "o/no", dict()),
            (errors.GatedRepoError, "o/gated", dict()),
        ]:
            with pytest.raises(error):
                hf.hf_hub_download(name, "a.bin", **options)
    """)
    assert hub.count("link") >= 5
    assert hub.count("tree") >= 5


@pytest.mark.parametrize(
    ("repository", "ref", "spelling"),
    [
        ("o/r", "main", "o/r"),
        ("o/r", "main", "models/o/r"),
        ("datasets/o/r", "v1.0", "datasets/o/r@v1.0"),
        ("spaces/o/r", "main", "spaces/o/r@main"),
        ("o/r", "refs/pr/12", "o/r@refs/pr/12"),
        ("o/r", "refs/pr/12", "o/r@refs%2Fpr%2F12"),
        ("datasets/o/r", "refs/convert/parquet", "datasets/o/r@refs/convert/parquet"),
        ("o/r", "team/work", "o/r@team%2Fwork"),
        ("o/r", "other", "o/r@{commit}"),
    ],
)
def test_spellings(hub, repository, ref, spelling):
    hub.commit(repository, {"a.bin": b"wrong"})
    files = TREE | {"me@home/x.bin": b"at"}
    root = "hf://" + spelling.format(commit=hub.commit(repository, files, ref=ref))
    assert {name: contents(f"{root}/{name}") for name in files} == files
    assert listing(root, True) == sorted((name, len(data), False) for name, data in files.items())


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("", "owner/repository"),
        ("gpt2", "owner/repository"),
        ("datasets/squad", "owner/repository"),
        ("o/r--s/a", "owner/repository"),
        ("../r/a", "owner/repository"),
        ("o/r@/a", "revision"),
        ("o/r@..%2F..%2Fx/a", "revision"),
        ("o/r@refs/pr/", "revision"),
        ("o/r/../s/a", "'..'"),
        ("o/r//a", "'//'"),
        ("buckets/o/b/a", "buckets"),
    ],
)
def test_a_bad_name_is_refused_without_a_request(hub, name, words):
    with pytest.raises(ValueError, match=words):
        hr.open(f"hf://{name}")
    assert hub.seen == []


def test_changes_are_refused_with_a_pointer(hub):
    name = "hf://o/r/model.safetensors"
    for change in (
        lambda: hr.open(name, "w"),
        lambda: hr.open(name, "r+"),
        lambda: hr.Batch().write(name, b"x").submit().result(),
        lambda: hr.safetensors.save({"t": np.zeros(1)}, name),
        lambda: hr.safetensors.save({"t": np.zeros(1)}, "hf://o/r/"),
        _core.Location(name).remove,
    ):
        with pytest.raises(io.UnsupportedOperation, match="huggingface_hub"):
            change()
    assert all(request.method == "GET" for request in hub.seen)


def test_listing_follows_pages_and_tells_folders(hub):
    hub.commit("o/r", TREE)
    hub.page_size = 2
    top = [("a.bin", 1, False), ("b", 0, True), ("b.bin", 0, False), ("b0", 0, True)]
    assert listing("hf://o/r") == listing("hf://o/r/") == top
    assert listing("hf://o/r/b/d") == [("e f#?%.bin", 3, False)]
    assert listing("hf://o/r/no") == listing("hf://o/r/a.bin") == []
    found = [_core.Location(f"hf://o/r/{name}").exists() for name in ("a.bin", "b", "no", "")]
    assert found == [True, False, False, False]


@pytest.mark.parametrize(
    ("kind", "reply", "words"),
    [
        ("revision", Reply(200, {}, b"<html>"), "names no commit"),
        ("revision", as_json({"sha": "../" * 13 + "a"}), "names no commit"),
        ("tree", as_json({}), "not a listing"),
        ("tree", as_json([{"type": "file", "path": "b/x"}]), "not a listing"),
        ("tree", as_json([{"type": "file", "path": "x", "size": 1}]), "not a listing"),
        ("tree", as_json([], Link='</x?cursor=0>; rel="next"'), "circle"),
        ("tree", as_json([], link="</a>; rel=first", Link="</x?cursor=0>; rel=next"), "circle"),
        ("resolve", Reply(200, {}, b"Please sign in"), "names no commit"),
        ("resolve", Reply(302, {"X-Repo-Commit": "0" * 40, "Location": "/x"}), "another commit"),
        ("resolve", Reply(302, {}), "no valid"),
        ("resolve", Reply(307, {"Location": "a.bin"}), "too many redirects"),
        ("link", Reply(404, {}), "link to it is refused"),
    ],
)
def test_a_bad_answer_is_an_error(hub, kind, reply, words):
    hub.commit("o/r", TREE)
    hub.interfere = lambda asked, *_: reply if asked == kind else None
    with pytest.raises(OSError, match=words):
        listing("hf://o/r/b") if kind == "tree" else contents("hf://o/r/a.bin")


@pytest.mark.parametrize(
    ("name", "token", "code", "words"),
    [
        ("o/r/no.bin", None, errno.ENOENT, "no such file"),
        ("o/r@no/a.bin", None, errno.ENOENT, "no revision 'no'"),
        ("o/no/a.bin", None, errno.ENOENT, "no such repository"),
        ("o/private/a.bin", None, errno.ENOENT, "private and no token was given"),
        ("o/private/a.bin", Hub.other_token, errno.ENOENT, "private and the token does not"),
        ("o/gated/a.bin", None, errno.EACCES, "gated, and no token was given"),
        ("o/gated/a.bin", Hub.other_token, errno.EACCES, "gated, and the token does not"),
        ("o/r/a.bin", "hf_wrong_secret", errno.EACCES, "token is not valid"),
        ("o/r", None, errno.EISDIR, "directory"),
        # Neither may pass for a missing file.
        ("o/private@{commit}/a.bin", None, errno.EACCES, "private"),
        ("o/r@{commit}/a.bin", None, errno.ESTALE, "no revision"),
    ],
)
def test_errors_name_the_cause(hub, name, token, code, words):
    hub.commit("o/r", TREE)
    hub.commit("o/gated", TREE, gated=True)
    commit = hub.commit("o/private", TREE, private=True)
    with pytest.raises(OSError, match=words) as caught:
        hr.open("hf://" + name.format(commit=commit), token=token)
    assert caught.value.errno == code
    assert "secret" not in str(caught.value)


def test_a_load_names_the_cause_too(hub, model):
    hub.commit("o/gated", model(1), gated=True)
    with pytest.raises(PermissionError, match="gated"):
        load("hf://o/gated")
    with pytest.raises(FileNotFoundError, match="no such repository"):
        load("hf://o/no")
    assert load("hf://o/gated", token=hub.token) == all_of(1)


@pytest.mark.parametrize("links", ["any", "bound"])
def test_a_model_costs_one_resolving_request_for_each_file(hub, model, links):
    hub.links = links
    hub.commit("o/r", model(1, elements=2 * MIB))
    hr.config.task_bytes = MIB
    for _ in range(2):
        assert load("hf://o/r") == all_of(1)
    assert hub.count("resolve") == 5
    assert hub.count("link") > 40
    assert all(request.status < 400 for request in hub.seen)


def test_links_that_serve_one_range_only_still_work(hub):
    hub.links = "strict"
    hub.commit("o/r", {"a.bin": DATA})
    assert contents("hf://o/r/a.bin") == DATA


def test_all_ranges_share_the_renewal_of_a_link(hub):
    hub.commit("o/r", {"a.bin": DATA})
    hr.config.task_bytes = MIB
    with hr.open("hf://o/r/a.bin") as file:
        for renewals in range(1, 7):
            hub.expire_links()
            out = bytearray(len(DATA))
            file.read(out)
            assert out == DATA
            assert hub.count("resolve") == 1 + renewals


def test_a_link_may_expire_within_a_range(hub):
    def cut(kind, _, reply):
        if kind == "link" and not hub.count("link"):
            hub.expire_links()
            framing = {"Content-Length": len(reply.body), "Connection": "close"}
            return Reply(reply.status, reply.headers | framing, reply.body[:1000])

    hub.commit("o/r", {"a.bin": DATA[:5000]})
    hub.interfere = cut
    assert contents("hf://o/r/a.bin") == DATA[:5000]
    assert hub.seen[-1].headers["range"] == "bytes=1000-4999"


def test_a_mirror_may_serve_files_itself_and_a_repository_be_renamed(hub):
    commit = hub.commit("o/r", {"a.bin": DATA})
    hub.renamed["o/old"] = "o/r"
    assert contents("hf://o/old/a.bin") == DATA
    assert hub.count("resolve") == 2
    whole = Reply(200, {"X-Repo-Commit": commit}, DATA)
    hub.interfere = lambda kind, *_: whole if kind == "resolve" else None
    assert contents("hf://o/r/a.bin") == DATA


def test_a_rate_limit_is_waited_out(hub):
    limited = Reply(429, {"RateLimit": '"resolvers";r=0;t=1'})
    hub.interfere = lambda kind, *_: limited if kind == "resolve" and not hub.count(kind) else None
    hub.commit("o/r", TREE)
    assert contents("hf://o/r/a.bin") == b"a"
    assert hub.count("resolve") == 2


def damaging(kind, _, reply):
    """Flips a bit of a file's last byte."""
    reaches_end = re.fullmatch(r"bytes \d+-(\d+)/(\d+)", reply.headers.get("Content-Range", ""))
    if kind in ("git", "link") and reaches_end and int(reaches_end[1]) + 1 == int(reaches_end[2]):
        return reply._replace(body=bytes(reply.body[:-1]) + bytes([reply.body[-1] ^ 1]))


@pytest.mark.parametrize("verify", [False, True])
@pytest.mark.parametrize("links", ["any", "strict"])
@pytest.mark.parametrize("name", ["in git.txt", "large.bin"])
@pytest.mark.parametrize("size", [5, len(DATA)])
def test_files_are_checked_against_the_hubs_hashes(hub, size, name, links, verify):
    hub.links = links
    hub.commit("o/r", {name: DATA[:size]})
    assert contents(f"hf://o/r/{name}", verify=verify) == DATA[:size]
    hub.interfere = damaging
    with pytest.raises(OSError, match="damaged") as caught:
        contents(f"hf://o/r/{name}", verify=verify)
    assert caught.value.errno == errno.EIO


def test_a_check_outlasts_the_link(hub):
    hub.commit("o/r", {"a.bin": DATA})
    hub.interfere = damaging
    with hr.open("hf://o/r/a.bin") as file:
        file.read(bytearray(MIB))
        hub.expire_links()
        with pytest.raises(OSError, match="damaged"):
            file.read(bytearray(len(DATA) - MIB), MIB)


def test_a_load_is_checked(hub, model):
    hub.commit("o/r", model(1, elements=MIB))
    assert load("hf://o/r", verify=True) == all_of(1)
    hub.interfere = lambda kind, *rest: damaging(kind, *rest) if kind == "link" else None
    with pytest.raises(OSError, match="damaged"):
        load("hf://o/r")


def test_verify_is_never_ignored(hub):
    whole = Reply(200, {"X-Repo-Commit": hub.commit("o/r", TREE)}, b"a")
    hub.interfere = lambda kind, *_: whole if kind == "resolve" else None
    with pytest.raises(OSError, match=r"cannot verify.*no hash"):
        contents("hf://o/r/a.bin", verify=True)


def test_a_size_that_is_given_is_checked(hub, cache):
    commit = hub.commit("o/r", TREE | {"big.bin": DATA})
    fill_cache(cache, commit, TREE)
    assert contents("hf://o/r/big.bin", size=len(DATA)) == DATA
    for name in ("big.bin", "a.bin"):
        with pytest.raises(OSError, match="size given"):
            contents(f"hf://o/r/{name}", size=5)


def test_those_who_share_a_request_are_not_cancelled_together(hub):
    asked, release = threading.Event(), threading.Event()

    def hold(kind, *_):
        if kind == "resolve":
            asked.set()
            release.wait(60)

    hub.commit("o/r", TREE)
    hub.interfere = hold
    outs = bytearray(1), bytearray(1)
    first, second = (hr.Batch().read("hf://o/r/a.bin", out).submit() for out in outs)
    assert asked.wait(60)
    first.cancel()
    while not first.done():
        time.sleep(0.01)
    release.set()
    assert second.result() == 1
    assert outs == (b"\0", b"a")


def test_one_load_has_one_commit_and_a_later_one_the_next(hub, model):
    old, new = model(1), model(2)

    def move_branch(kind, path, _):
        if kind == "git" and path.endswith(INDEX):
            hub.interfere = lambda *_: None
            hub.commit("o/r", new)
            time.sleep(COMMIT_LIFE)

    hub.commit("o/r", old)
    index = hr.open(f"hf://o/r/{INDEX}", size=len(old[INDEX]))
    folder = _core.pinned(_core.Location("hf://o/r"))
    hub.interfere = move_branch
    assert load("hf://o/r") == all_of(1)
    assert load("hf://o/r") == all_of(2)
    assert load(index) == load(pickle.loads(pickle.dumps(index))) == load(folder) == all_of(1)


def test_many_threads_ask_once(hub):
    hub.commit("o/r", TREE)
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(contents, ["hf://o/r/a.bin"] * 16)) == [b"a"] * 16
    assert (hub.count("revision"), hub.count("resolve")) == (1, 1)


def test_a_forked_child_goes_on_reading(hub, python):
    hub.commit("o/r", TREE)
    python("""
        import os, warnings, headrace as hr
        warnings.simplefilter("ignore")
        file, out = hr.open("hf://o/r/a.bin"), bytearray(1)
        if os.fork() == 0:
            file.read(out)
            os._exit(out != b"a")
        assert os.wait()[1] == 0
    """)


def test_the_folder_rules_hold(hub, model):
    half = {name.replace("model-", "model.fp16-"): data for name, data in model(2).items()}
    del half[INDEX]
    hub.commit("o/r", model(1) | half | {f"unet/{n}": data for n, data in model(3).items()})
    assert load("hf://o/r") == load("hf://o/r/") == load(f"hf://o/r/{INDEX}") == all_of(1)
    assert load("hf://o/r", variant="fp16") == all_of(2)
    assert load("hf://o/r/unet") == all_of(3)


def test_npy_arrow_and_device_memory(hub, tmp_path, gpu):
    pa = pytest.importorskip("pyarrow")
    table = pa.table({"x": [1, 2, 3]})
    np.save(tmp_path / "a.npy", np.arange(9))
    with pa.ipc.new_file(tmp_path / "t.arrow", table.schema) as writer:
        writer.write(table)
    hub.commit("datasets/o/r", {n: (tmp_path / n).read_bytes() for n in ("a.npy", "t.arrow")})
    on_gpu = hr.npy.load("hf://datasets/o/r/a.npy", device="cuda:0")
    out = np.empty(9, np.int64)
    hr.copy(out, on_gpu)
    assert out.tolist() == list(range(9))
    assert pa.table(hr.arrow.read_ipc("hf://datasets/o/r/t.arrow", device="cpu")) == table


def test_the_command(hub, command, tmp_path, monkeypatch):
    def run(*arguments):
        done = subprocess.run([command, *arguments], capture_output=True, text=True, timeout=60)
        return done.stdout + done.stderr

    hub.commit("o/r", TREE, private=True)
    assert "no such repository" in run("ls", "hf://o/r")
    monkeypatch.setenv("HF_TOKEN", hub.token)
    assert run("ls", "hf://o/r/a.bin").split() == ["1", "a.bin"]
    assert "no file or folder" in run("ls", "hf://o/r/no")
    copy = tmp_path / "copy"
    run("cp", "-r", "hf://o/r", copy)
    files = [path for path in copy.rglob("*") if path.is_file()]
    assert {str(path.relative_to(copy)): path.read_bytes() for path in files} == TREE


def test_zarr(hub, tmp_path):
    zarr = pytest.importorskip("zarr", minversion="3")
    from headrace.zarr import Store

    root = tmp_path / "data.zarr"
    zarr.open_group(root, mode="w").create_array("x", shape=(9,), chunks=(3,), dtype="i4")[:6] = 7
    files = [path for path in root.rglob("*") if path.is_file()]
    hub.commit("datasets/o/r", {str(p.relative_to(tmp_path)): p.read_bytes() for p in files})
    store = Store("hf://datasets/o/r/data.zarr")
    assert hub.repositories["datasets/o/r"].refs["main"] in str(pickle.loads(pickle.dumps(store)))
    group = zarr.open_group(store, mode="r")
    assert list(group) == ["x"]
    assert group["x"][:].tolist() == [7] * 6 + [0] * 3
