"""Archives of torch.save, taken apart and put together again."""

import io
import struct
import zipfile

import torch


def saved(state, **options):
    stream = io.BytesIO()
    torch.save(state, stream, **options)
    return stream.getvalue()


def stock(data, map_location=None):
    return torch.load(io.BytesIO(data), map_location, weights_only=True)


def records_of(data):
    """By their names within the archive's folder."""
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        return {name.partition("/")[2]: archive.read(name) for name in archive.namelist()}


def zipped(records, compression=zipfile.ZIP_STORED, comment=b"", folder="archive"):
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w", compression) as archive:
        archive.comment = comment
        for name, content in records.items() if isinstance(records, dict) else records:
            archive.writestr(f"{folder}/{name}", content)
    return stream.getvalue()


def rezipped(data, changes=(), **options):
    """A change to None removes the record."""
    records = records_of(data) | dict(changes)
    return zipped({name: each for name, each in records.items() if each is not None}, **options)


def header_of(data, name):
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        return archive.getinfo(f"archive/{name}").header_offset


def entry_of(data, name):
    """The offset of a record's entry in the directory."""
    return data.rindex(f"archive/{name}".encode()) - 46


def patched(data, offset, layout, *values):
    changed = bytearray(data)
    struct.pack_into(layout, changed, offset, *values)
    return bytes(changed)


class Call:
    """Is pickled as a call."""

    def __init__(self, function, *arguments):
        self.reduced = function, arguments

    def __reduce__(self):
        return self.reduced
