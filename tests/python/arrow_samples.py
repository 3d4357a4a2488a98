"""A column of every Arrow type, and ways to write and compare them with pyarrow alone."""

import decimal
import functools
import random
import uuid

import pytest

pa = pytest.importorskip("pyarrow")

# Enough for the value buffers to be large, and no multiple of 8.
ROWS = 1203


def column(make, type):
    chance = random.Random(str(type))
    return pa.array([None if chance.random() < 0.2 else make(row) for row in range(ROWS)], type)


def text(row):
    return f"row {row} " * (row % 5)


def numbers(row):
    return list(range(row, row + row % 4))


def unions():
    kinds = pa.array([5 + 2 * (row % 3 == 0) for row in range(ROWS)], pa.int8())
    children = [column(int, pa.int64()), column(text, pa.string())]
    offsets = pa.array([row // 2 for row in range(ROWS)], pa.int32())
    return {
        "sparse_union": pa.UnionArray.from_sparse(kinds, children, type_codes=[5, 7]),
        "dense_union": pa.UnionArray.from_dense(kinds, offsets, children, type_codes=[5, 7]),
    }


@functools.cache
def every_type():
    counts = [pa.int8(), pa.int16(), pa.int32(), pa.int64(), pa.uint8(), pa.uint16(), pa.uint32()]
    counts += [pa.uint64(), pa.float32(), pa.float64(), pa.date32(), pa.time32("s")]
    counts += [pa.time32("ms"), pa.time64("us"), pa.time64("ns"), pa.timestamp("s", "Europe/Paris")]
    counts += [kind(unit) for kind in (pa.timestamp, pa.duration) for unit in ("ms", "us", "ns")]
    decimals = [pa.decimal32(9, 2), pa.decimal64(18, 2), pa.decimal128(30, 2), pa.decimal256(60, 2)]
    texts = [pa.string(), pa.large_string(), pa.string_view()]
    binaries = [pa.binary(), pa.large_binary(), pa.binary_view()]
    lists = [pa.list_, pa.large_list, pa.list_view, pa.large_list_view]
    record = pa.struct([("flag", pa.bool_()), ("words", pa.list_(pa.string()))])
    plain = [
        pa.nulls(ROWS),
        column(lambda row: row % 3 == 0, pa.bool_()),
        *(column(lambda row: row % 127, type) for type in counts),
        column(int, pa.uint16()).view(pa.float16()),
        column(lambda row: row * 86_400_000, pa.date64()),
        column(lambda row: (row, 2, 3), pa.month_day_nano_interval()),
        *(column(lambda row: decimal.Decimal(row) / 4, type) for type in decimals),
        *(column(text, type) for type in texts),
        *(column(lambda row: text(row).encode(), type) for type in binaries),
        column(lambda row: b"%5d" % row, pa.binary(5)),
        column(lambda row: b"", pa.binary(0)),
        *(column(numbers, kind(pa.int32())) for kind in lists),
        column(lambda row: [row, None, -row], pa.list_(pa.int16(), 3)),
        column(lambda row: [(text(row), row)] * (row % 2), pa.map_(pa.string(), pa.int32())),
        column(lambda row: {"flag": row % 2 == 0, "words": text(row).split()}, record),
        column(lambda row: {}, pa.struct([])),
        column(lambda row: uuid.UUID(int=row).bytes, pa.binary(16)).cast(pa.uuid()),
    ]
    words = column(lambda row: f"word {row % 9}", pa.string()).dictionary_encode()
    ends = pa.array([*range(1, ROWS - 5), ROWS], pa.int32())
    columns = {
        **{str(array.type): array for array in plain},
        **unions(),
        "no_nulls": pa.array(range(ROWS)),
        "dictionary": words,
        "nested_dictionary": pa.ListArray.from_arrays(list(range(ROWS + 1)), words),
        "run_end": pa.RunEndEncodedArray.from_arrays(ends, column(int, pa.int64())[: len(ends)]),
    }
    return pa.record_batch(columns, metadata={b"made by": b"the \0 tests"})


def without(batch, *words):
    """Drops the columns whose names have one of the words."""
    return batch.select([name for name in batch.column_names if not any(w in name for w in words)])


def three_batches():
    batch = every_type()
    return pa.Table.from_batches([batch, batch.slice(0, 0), batch.slice(3, 700)])


def encode(batches, schema=None, format="file", **options):
    """What pyarrow writes."""
    if isinstance(batches, pa.Table):
        batches, schema = batches.to_batches(), batches.schema
    sink = pa.BufferOutputStream()
    new_writer = pa.ipc.new_file if format == "file" else pa.ipc.new_stream
    settings = pa.ipc.IpcWriteOptions(**options)
    with new_writer(sink, schema or batches[0].schema, options=settings) as writer:
        for batch in batches:
            writer.write_batch(batch)
    return sink.getvalue().to_pybytes()


def decode(data):
    """What pyarrow reads."""
    open_reader = pa.ipc.open_file if data.startswith(b"ARROW1") else pa.ipc.open_stream
    return open_reader(pa.py_buffer(data)).read_all()


def assert_same(ours, expected):
    actual = ours.to_pyarrow()
    actual.validate(full=True)
    assert actual.schema.equals(expected.schema, check_metadata=True)
    assert actual.equals(expected)


def all_buffers(column):
    yield from (buffer for buffer in column.buffers if buffer is not None)
    for child in [*column.children, *filter(None, [column.dictionary])]:
        yield from all_buffers(child)


def buffers_of(batch):
    columns = map(batch.column, range(len(batch.column_names)))
    return [buffer for column in columns for buffer in all_buffers(column) if buffer.nbytes]


@pytest.fixture(params=["cpu", "cuda:0"], name="device")
def device_fixture(request):
    if request.param != "cpu":
        request.getfixturevalue("gpu")
    return request.param


@pytest.fixture(name="put")
def put_fixture(tmp_path):
    def put(data):
        path = tmp_path / "table.arrow"
        path.unlink(missing_ok=True)  # ext4 writes a file out at once if it was truncated.
        path.write_bytes(data)
        return path

    return put
