"""Listing, inspecting and removing in a local folder, and what every store has in common."""

import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from headrace import _core


def test_a_folder_is_listed_through_its_links_but_not_into_them(tmp_path):
    (tmp_path / "inner" / "empty").mkdir(parents=True)
    (tmp_path / "inner" / "file").write_bytes(b"abc")
    (tmp_path / "link").symlink_to("inner/file")
    (tmp_path / "loop").symlink_to(".")
    folder = _core.Location(tmp_path)
    assert folder.list() == [("inner", 0, True), ("link", 3, False), ("loop", 0, True)]
    assert folder.list(recursive=True) == [("inner/file", 3, False), ("link", 3, False)]
    with pytest.raises(FileNotFoundError, match="absent"):
        folder.child("absent").list()


def test_only_files_exist_and_removing_twice_is_no_error(tmp_path):
    (tmp_path / "file").touch()
    file = _core.Location(tmp_path / "file")
    assert file.exists()
    assert not _core.Location(tmp_path).exists()
    for _ in range(2):
        file.remove()
    assert not file.exists()


def test_what_a_store_cannot_do_names_those_that_can():
    page = _core.Location("http://127.0.0.1:1/folder")
    assert (page.can_write, page.can_list) == (False, False)
    with pytest.raises(OSError, match=r"only s3://.* can be listed"):
        page.list()


@pytest.mark.parametrize("size", ["<Size>9</Size>", "<Size>many</Size>", ""])
def test_a_listing_never_makes_data_pass_for_nothing(size):
    key = "odd/" if "9" in size else "file"
    page = f"<ListBucketResult><Contents><Key>{key}</Key>{size}</Contents></ListBucketResult>"

    class Listing(BaseHTTPRequestHandler):
        def do_GET(self):
            self.wfile.write(f"HTTP/1.0 200 OK\r\n\r\n{page}".encode())

    with HTTPServer(("127.0.0.1", 0), Listing) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        endpoint = f"http://127.0.0.1:{server.server_port}"
        bucket = _core.Location("s3://bucket", endpoint=endpoint, region="any", anonymous=True)
        if key == "file":
            with pytest.raises(OSError, match="no size"):
                bucket.list(recursive=True)
        else:
            assert bucket.list(recursive=True) == [("odd/", 9, False)]
