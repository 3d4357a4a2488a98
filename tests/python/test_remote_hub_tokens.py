"""Where the token for hf:// comes from, and who is shown it."""

import pytest

import headrace as hr
from hub_samples import (
    TREE,
    all_of,
    cache_fixture,
    contents,
    hub_fixture,
    load,
    model_fixture,
    vendor_fixture,
)
from servers.hub import Hub, Reply

pytestmark = pytest.mark.timeout(120)

cache, hub, model, vendor = cache_fixture, hub_fixture, model_fixture, vendor_fixture


def test_the_token_goes_to_the_hub_alone(hub, model, monkeypatch):
    hub.commit("o/r", model(1), private=True)
    monkeypatch.setenv("HF_TOKEN", hub.token)
    for hub.links in ("any", "strict"):
        hub.expire_links()
        assert load("hf://o/r", headers={"X-Team": "ours"}) == all_of(1)
    sent = {
        (r.kind == "link", "authorization" in r.headers, "x-team" in r.headers) for r in hub.seen
    }
    assert sent == {(True, False, False), (False, True, True)}


def test_a_redirect_of_the_hub_does_not_take_the_token_along(hub):
    mirror = Hub()
    try:
        hub.commit("o/r", TREE)
        mirror.interfere = lambda _, path, reply: Reply(308, {"Location": hub.url + path})
        assert contents("hf://o/r/a.bin", endpoint=mirror.url, token=hub.token) == b"a"
    finally:
        mirror.close()
    assert all("authorization" in request.headers for request in mirror.seen)
    assert not any("authorization" in request.headers for request in hub.seen)


def test_what_one_token_learnt_is_not_shown_to_another(hub, monkeypatch):
    hub.commit("o/r", TREE, gated=True)
    monkeypatch.setenv("HF_TOKEN", hub.token)
    assert contents("hf://o/r/a.bin") == b"a"
    for options in ({"anonymous": True}, {"token": hub.other_token}):
        with pytest.raises(PermissionError):
            hr.open("hf://o/r/a.bin", **options)


def test_a_callback_is_asked_again_for_a_refused_token(hub):
    hub.commit("o/r", TREE, private=True)
    tokens = ["hf_expired", hub.token]
    found = contents("hf://o/r/a.bin", credentials=lambda: hr.Credentials(token=tokens.pop(0)))
    assert (found, tokens) == (b"a", [])


def test_a_login_is_found_without_huggingface_hub(hub, cache, python):
    hub.commit("o/r", TREE, private=True)
    cache.parent.mkdir()
    (cache.parent / "token").write_text(hub.token + "\n")
    python("""
        import os, sys, pytest, headrace as hr
        sys.modules["huggingface_hub"] = None
        assert hr.open("hf://o/r/a.bin").size == 1
        os.environ["HF_HUB_DISABLE_IMPLICIT_TOKEN"] = "1"
        pytest.raises(FileNotFoundError, hr.open, "hf://o/r/a.bin")
    """)


def test_huggingface_hub_gives_the_token_and_the_endpoint(hub, vendor, refusing_url):
    hub.commit("o/r", TREE, private=True)
    # Should the endpoint not be taken, the proxy keeps the request on this machine.
    code = f"""
        import os, headrace as hr
        del os.environ["HF_ENDPOINT"]
        hf.get_token = lambda: {hub.token!r}
        assert hr.open("hf://o/r/a.bin").size == 1
    """
    vendor(code, https_proxy=refusing_url)
