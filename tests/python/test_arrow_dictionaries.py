"""Dictionaries that batches share, extend and replace. Each is moved and looked at once."""

import weakref

import numpy as np
import pytest

from arrow_samples import assert_same, decode, device_fixture, encode, pa, put_fixture
from headrace._arrow_dictionaries import SameDictionaries, has_dictionary
from headrace.arrow import RecordBatch, Table, read_ipc, serialize_record_batch, write_ipc
from samples import MiB

device, put = device_fixture, put_fixture

WORDS = pa.array([None if row == 3 else f"word {row}" for row in range(20_000)])


def last_of(values):
    return pa.DictionaryArray.from_arrays(pa.array([len(values) - 1, 0, None], "int32"), values)


NESTINGS = {
    "column": lambda array: array,
    "list": lambda array: pa.ListArray.from_arrays([0, 1, 1, 3], array),
    "list view": lambda array: pa.ListViewArray.from_arrays([2, 0, 1], [1, 2, 1], array),
    "fixed list": lambda array: pa.FixedSizeListArray.from_arrays(array, 1),
    "struct": lambda array: pa.StructArray.from_arrays([pa.array([1, 2, 3]), array], ["n", "w"]),
    "map": lambda array: pa.MapArray.from_arrays([0, 1, 2, 3], pa.array([1, 2, 3]), array),
    "union": lambda array: pa.UnionArray.from_sparse(pa.array([0, 0, 0], "int8"), [array]),
    "runs": lambda array: pa.RunEndEncodedArray.from_arrays([1, 2, 3], array),
    "extension": lambda array: pa.ExtensionArray.from_storage(
        pa.opaque(array.type, "a", "b"), array
    ),
}


@pytest.mark.parametrize("compression", [None, "zstd"])
@pytest.mark.parametrize("format", ["file", "stream"])
def test_dictionaries_grow_and_are_replaced(put, server, device, format, compression):
    # Where the two dictionaries start and end. A new start is a replacement, which no file has.
    steps = [(0, 2, 0, 1), (0, 2, 0, 5), (0, 6, 0, 5), (0, 700, 0, 9)]
    if format == "stream":
        steps += [(9, 12, 0, 11), (9, 15, 4, 6), (9, 15, 4, 8), (0, 1, 4, 8)]
    batches = [
        pa.record_batch(
            {
                "plain": WORDS[end : end + 3],
                "words": last_of(WORDS[start:end]),
                "lists": NESTINGS["list"](last_of(pa.array([[n] for n in range(first, last)]))),
            }
        )
        for start, end, first, last in steps
    ]
    data = encode(batches, format=format, compression=compression, emit_dictionary_deltas=True)
    for location in (put(data), server.put("table", data)):
        assert_same(read_ipc(location, device), decode(data))
        for names in (["lists", "plain", "words", "lists"], ["lists"], ["plain"]):
            assert_same(read_ipc(location, device, names), decode(data).select(names))


def test_a_dictionary_that_grows_is_stored_once(put, device):
    batches = [pa.record_batch({"w": last_of(WORDS[:end])}) for end in range(1, 300)]
    table = read_ipc(put(encode(batches, format="stream", emit_dictionary_deltas=True)), device)
    dictionaries = [batch.column("w").dictionary for batch in table.batches]
    assert [each.length for each in dictionaries] == list(range(1, 300))
    assert len({each.values.address for each in dictionaries}) == 1


def test_an_index_cannot_reach_a_later_delta(put, device):
    early = pa.DictionaryArray.from_arrays(pa.array([2], "int32"), WORDS[:2], safe=False)
    batches = [pa.record_batch({"w": each}) for each in (early, last_of(WORDS[:3]))]
    path = put(encode(batches, format="stream", emit_dictionary_deltas=True))
    with pytest.raises(ValueError, match="index 2 in row 0, for a dictionary of 2"):
        read_ipc(path, device).to_pyarrow()


def test_a_dictionary_is_stored_once_however_much_is_decoded(put):
    words = last_of(WORDS).take(np.zeros(8 * MiB, "i1"))
    batch = pa.record_batch({"w": words, "n": np.zeros(len(words))})
    table = read_ipc(put(encode([batch] * 4, compression="lz4")), "cpu")
    assert len({each.column("w").dictionary.values.address for each in table.batches}) == 1
    assert table.batches[-1].to_pyarrow().equals(batch)


@pytest.mark.usefixtures("gpu")
@pytest.mark.parametrize("compression", [None, "lz4"])
def test_writing_downloads_a_shared_dictionary_once(tmp_path, monkeypatch, compression):
    host = pa.Table.from_batches([pa.record_batch({"w": last_of(WORDS)}) for _ in range(20)])
    seen, apply = [], SameDictionaries.apply
    monkeypatch.setattr(SameDictionaries, "apply", lambda *a: seen.append(a[1]) or apply(*a))
    write_ipc(tmp_path / "out", Table.from_arrow(host).copy_to("cuda:0"), compression=compression)
    assert len(seen) == 20
    assert len({batch["w"].dictionary.buffers()[2].address for batch in seen}) == 1
    assert decode((tmp_path / "out").read_bytes()).equals(host)


@pytest.mark.usefixtures("gpu")
@pytest.mark.parametrize("nesting", NESTINGS)
def test_a_message_leaves_the_dictionary_where_it_is(monkeypatch, nesting):
    host = pa.record_batch({"c": NESTINGS[nesting](last_of(WORDS))})
    seen, new_stream = [], pa.ipc.new_stream
    monkeypatch.setattr(
        pa.ipc, "new_stream", lambda *a, **k: seen.append(a[1]) or new_stream(*a, **k)
    )
    message = serialize_record_batch(RecordBatch.from_arrow(host).copy_to("cuda:0"))
    assert message == host.serialize().to_pybytes()
    assert not has_dictionary(seen[0].types[0])


@pytest.mark.parametrize("nesting", NESTINGS)
def test_the_writer_gets_one_object_for_one_dictionary(nesting):
    values, lenders = np.arange(5.0), []

    def new_batch(size=5):
        lenders.append(weakref.ref(view := values[:size]))
        return pa.record_batch({"c": NESTINGS[nesting](last_of(pa.array(view)))})

    first = new_batch()
    same = SameDictionaries(first.schema)
    batches = [same.apply(first), same.apply(new_batch()), same.apply(new_batch(4))]
    assert [lender() is not None for lender in lenders] == [True, False, True]
    expected = [new_batch(), new_batch(), new_batch(4)]
    assert encode(batches, format="stream") == encode(expected, format="stream")


@pytest.mark.parametrize("nesting", NESTINGS)
def test_a_reader_may_reuse_the_memory_of_a_dictionary(tmp_path, nesting):
    def batch_of(values):
        return pa.record_batch({"c": NESTINGS[nesting](last_of(pa.array(values)))})

    def batches():
        values = np.empty(9)
        for number in (1, 1, 2, 3):
            values[:] = number
            yield batch_of(values)

    reader = pa.RecordBatchReader.from_batches(next(batches()).schema, batches())
    write_ipc(tmp_path / "out", reader, format="stream")
    expected = [batch_of(np.full(9, float(number))) for number in (1, 1, 2, 3)]
    assert (tmp_path / "out").read_bytes() == encode(expected, format="stream")
