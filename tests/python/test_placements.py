"""Loads and saves of arrays that lie in any way, with slices and casts, against NumPy."""

import os

import numpy as np
import pytest

import headrace as hr
from npy_samples import pick, random_slices, saved_by_numpy
from safetensors_files import encode, write
from strided_arrays import (
    FLOATS,
    INTEGERS,
    Placed,
    cast,
    ml_dtypes,
    random_values,
    without_nan_payloads,
)

SEED = int(os.environ.get("TEST_SEED", "1"))
CASES = int(os.environ.get("TEST_CASES", "120"))
BFLOAT16 = np.dtype(ml_dtypes.bfloat16)
TYPES = [*FLOATS, *FLOATS, *FLOATS, *INTEGERS, np.dtype("c8")]
MATRIX = np.arange(35, dtype="f4").reshape(5, 7)


@pytest.fixture(params=["cpu", "cuda:0"])
def device(request):
    if request.param != "cpu":
        request.getfixturevalue("gpu")
    return request.param


@pytest.fixture(params=["file", "url"])
def store(request, tmp_path):
    """Keeps some bytes, and returns their location."""
    if request.param == "url":
        return request.getfixturevalue("server").put

    def put(name, content):
        (tmp_path / name).write_bytes(content)
        return tmp_path / name

    return put


def random_shape(random):
    """Mostly small, and now and then more than a tile in two dimensions, or than a slot."""
    shape = [pick(random, [0, *[1, 2, 3, 5, 9] * 6]) for _ in range(random.integers(6))]
    if shape and random.random() < 0.25:
        shape = shape[:3]
        long = pick(random, [[33, 70], [130, 257], [5000], [40_000]])
        for axis, length in zip(random.permutation(len(shape)), long, strict=False):
            shape[axis] = length
    return tuple(shape)


def random_selection(random, shape):
    if random.random() < 0.2:
        return ...
    if not shape or random.random() < 0.6:
        return random_slices(random, shape)
    count = pick(random, [0, 1, 2, 7, 40]) if shape[0] else 0
    rows = random.integers(-shape[0], max(shape[0], 1), count)
    form = pick(random, [np.ndarray.tolist, np.asarray, lambda rows: rows.astype(">i4")])
    return (form(rows), *random_slices(random, shape[1:]))


def cases(types):
    for number in range(CASES):
        random = np.random.default_rng([SEED, number])
        yield random, random_values(random, pick(random, types), random_shape(random))


def random_target(random, dtype, castable):
    return pick(random, FLOATS) if dtype in castable and random.random() < 0.6 else dtype


def assert_holds(buffer, expected, is_cast):
    assert (buffer.dtype, buffer.shape) == (expected.dtype.name, expected.shape)
    found = np.frombuffer(buffer.to_bytes(), expected.dtype)
    plain = without_nan_payloads if is_cast else np.asarray
    same = plain(found).tobytes() == plain(expected).tobytes()
    assert same


def test_npy_loads(store, device):
    for random, values in cases([each for each in TYPES if each != BFLOAT16]):
        stored = values.astype(values.dtype.newbyteorder(pick(random, "<>")), pick(random, "CF"))
        location = store("array.npy", saved_by_numpy(stored))
        slices = random_selection(random, values.shape)
        dtype = random_target(random, values.dtype, FLOATS + INTEGERS)
        expected, is_cast = cast(values[slices], dtype), dtype != values.dtype
        wanted = dtype if is_cast else None

        assert_holds(hr.npy.load(location, device, slices=slices, dtype=wanted), expected, is_cast)
        out = Placed(random, expected.shape, dtype, device)
        hr.npy.load(location, slices=slices, out=out.array, dtype=wanted)
        out.check(expected, is_cast)


def test_checkpoint_loads(store, device):
    for random, values in cases(TYPES):
        tensors = {"shift": np.zeros(random.integers(9), "u1"), "t": values}
        location = store("model.safetensors", encode(tensors))
        slices = {"t": random_selection(random, values.shape)}
        dtype = random_target(random, values.dtype, FLOATS)
        expected, is_cast = cast(values[slices["t"]], dtype), dtype != values.dtype

        load = pick(random, [hr.safetensors.load, hr.safetensors.iterate])
        wanted = dtype if is_cast else None
        loaded = dict(load(location, device, slices=slices, dtype=wanted))
        assert_holds(loaded["t"], expected, is_cast)
        out = Placed(random, expected.shape, dtype, device)
        hr.safetensors.load_into(location, {"t": out.array}, slices, strict=False, cast=is_cast)
        out.check(expected, is_cast)


@pytest.fixture(params=["file", "bucket"])
def target(request, tmp_path, monkeypatch):
    """A location to save to, and a function that gives what it holds."""
    if request.param == "file":
        return tmp_path / "saved", (tmp_path / "saved").read_bytes
    server = request.getfixturevalue("server")
    variables = {"ENDPOINT_URL": server.url, "ACCESS_KEY_ID": "a", "SECRET_ACCESS_KEY": "b"}
    for variable, value in variables.items():
        monkeypatch.setenv(f"AWS_{variable}", value)
    return "s3://bucket/saved.safetensors", lambda: server.get("bucket/saved.safetensors")


def test_saves(target, device):
    location, saved = target
    for random, values in cases(TYPES):
        source = Placed(random, values.shape, values.dtype, device, broadcast=True)
        source.mirror[...] = values
        source.upload()
        logical = source.mirror.tobytes()

        hr.safetensors.save({"t": source.array}, location)
        content = saved()
        same = content[8 + int.from_bytes(content[:8], "little") :] == logical
        assert same
        stored = hr.safetensors.info(location).tensors["t"]
        assert (stored.dtype, stored.shape) == (values.dtype.name, values.shape)

        hr.npy.tofile(location, source.array)
        same = saved() == logical
        assert same
        if values.dtype != BFLOAT16:
            hr.npy.save(location, source.array)
            same = saved() == saved_by_numpy(source.mirror)
            assert same


def test_structures_are_gathered_turned_and_placed(tmp_path):
    inner = [("x", ">i2"), ("y", "u1")]
    dtype = np.dtype([("a", ">f4", (2,)), ("b", inner, (3,)), ("c", "<u2"), ("d", ">c8")])
    random = np.random.default_rng(SEED)
    values = np.asfortranarray(random_values(random, dtype, (40, 50)))
    np.save(path := tmp_path / "array.npy", values)
    out = np.zeros((100, 4), dtype.newbyteorder("="))[::-2].T
    hr.npy.load(path, slices=[3, 39, 3, 0], out=out)
    assert out.astype(dtype).tobytes() == values[[3, 39, 3, 0]].tobytes()


@pytest.mark.parametrize("order", "CF")
def test_more_rows_than_one_batch_takes(tmp_path, device, order):
    values = np.arange(3 << 20, dtype="i4").reshape(-1, 3).copy(order)
    np.save(path := tmp_path / "array.npy", values)
    rows = np.random.default_rng(SEED).integers(len(values), size=150_000)
    assert_holds(hr.npy.load(path, device, slices=rows), values[rows], is_cast=False)


@pytest.mark.parametrize(
    ("shape", "dtype", "rest"),
    [
        ((3000, 9), ">f4", np.s_[:,]),
        ((3000, 7, 5), "f8", np.s_[::-2, 1:]),
        ((20, 900), "u1", np.s_[::3,]),
        ((3000, 9), ">c16", np.s_[:,]),
        ((3000, 9), "f2", np.s_[:,]),
    ],
)
def test_many_rows_of_a_fortran_order_file(store, device, shape, dtype, rest):
    random = np.random.default_rng(SEED)
    values = np.asfortranarray(random.integers(200, size=shape).astype(dtype))
    location = store("array.npy", saved_by_numpy(values))
    values = values.astype(values.dtype.newbyteorder("="))
    slices = (np.append(random.integers(-9, len(values), size=1500), [0, -1]), *rest)
    assert_holds(hr.npy.load(location, device, slices=slices), values[slices], is_cast=False)
    if values.dtype.kind != "c":
        result = hr.npy.load(location, device, slices=slices, dtype="float32")
        assert_holds(result, values[slices].astype("f4"), is_cast=True)
    out = np.zeros(values[slices].shape[::-1], values.dtype).T[::-1]
    assert np.array_equal(hr.npy.load(location, slices=slices, out=out), values[slices])


def test_rows_of_a_fortran_order_file_move_in_parts_that_skip_long_gaps(tmp_path):
    # More of each column is wanted than is read at a time, and the rest of the file is a hole.
    length, wanted = 1 << 24, (1 << 21) + 1000
    values = np.lib.format.open_memmap(tmp_path / "array.npy", "w+", "i8", (length, 2), True)
    rows = np.random.default_rng(SEED).permutation(np.r_[0:wanted:64, length - 50 : length])
    values[rows] = np.c_[rows, -rows]
    seen = []
    with hr.record() as report:
        result = hr.npy.load(
            values.filename, framework="numpy", slices=rows, progress=lambda *now: seen.append(now)
        )
    assert np.array_equal(result, np.c_[rows, -rows])
    assert abs(sum(report.routes.values()) - 2 * 8 * wanted) < 65536
    assert (result.nbytes // 2, result.nbytes) in seen
    assert seen[-1] == (result.nbytes, result.nbytes)


def test_only_the_gathered_rows_are_read(tmp_path):
    np.save(path := tmp_path / "array.npy", np.zeros((256, 1 << 16), "u1"))
    with hr.record() as report:
        hr.npy.load(path, slices=[200, 7, 100])
    assert sum(report.routes.values()) == (3 << 16) + 4096


def test_rows_may_come_from_torch_on_any_device(placed, tmp_path):
    torch, device = placed
    np.save(path := tmp_path / "array.npy", MATRIX)
    for rows in ([3], [4, -5, 4]):
        index = torch.tensor(rows, device=device)
        assert hr.npy.load(path, device, "torch", index).tolist() == MATRIX[rows].tolist()
    assert hr.npy.load(path, device, "torch", index[0]).tolist() == MATRIX[4].tolist()


def test_the_masks_of_torch_are_not_taken_for_rows(cpu_torch, tmp_path):
    np.save(path := tmp_path / "array.npy", MATRIX)
    mask = cpu_torch.tensor([True, False, True, False, False])
    for each in (mask, mask.byte()):
        for slices in (each, list(each), each[0], (0, each[0])):
            with pytest.raises(TypeError, match="not a mask"):
                hr.npy.load(path, slices=slices)
    assert hr.npy.load(path, "cpu", "numpy", np.uint8([2, 0])).tolist() == MATRIX[[2, 0]].tolist()


@pytest.mark.parametrize("nested", [False, True])
def test_a_view_of_some_fields_keeps_the_others(tmp_path, nested):
    # The gap that "b" leaves looks just like the padding that aligns "c".
    whole = np.full((3, 2), 7, np.dtype([("a", "u1"), ("b", "u1"), ("c", "i4")], align=True))
    out = whole[["a", "c"]]
    if nested:
        out = out.view([("pair", out.dtype, (2,))])
    np.save(path := tmp_path / "array.npy", np.ones(out.shape, out.dtype))
    assert hr.npy.load(path, out=out) is out
    assert whole.ravel().tolist() == [(1, 7, 1)] * 6


@pytest.mark.parametrize(
    "view",
    [lambda x: x.T, lambda x: x[:, ::2], lambda x: x[:, 1], lambda x: x[::2, 1:3]],
    ids=["transposed", "every other", "column", "box"],
)
def test_pairs_of_4_bit_floats_may_have_any_strides(cpu_torch, tmp_path, view):
    if not hasattr(cpu_torch, "float4_e2m1fn_x2"):
        pytest.skip("this torch has no 4-bit floats")
    pairs, path = cpu_torch.float4_e2m1fn_x2, tmp_path / "packed.safetensors"
    values = cpu_torch.arange(1, 25, dtype=cpu_torch.uint8).reshape(4, 6)
    hr.safetensors.save({"t": view(values.view(pairs))}, path)
    assert hr.safetensors.load(path)["t"].to_bytes() == view(values).numpy().tobytes()

    out, expected = cpu_torch.zeros_like(values), cpu_torch.zeros_like(values)
    view(expected).copy_(view(values))
    hr.safetensors.load_into(path, {"t": view(out.view(pairs))})
    assert out.tolist() == expected.tolist()


def test_both_formats_save_the_values_of_lazy_views(cpu_torch, tmp_path):
    conjugate = cpu_torch.tensor([1 + 2j, 3 - 4j]).conj()
    for view, values in ((conjugate, [1 - 2j, 3 + 4j]), (conjugate.imag, [-2, 4])):
        hr.npy.save(tmp_path / "a.npy", view)
        hr.safetensors.save({"t": view}, tmp_path / "a")
        assert np.load(tmp_path / "a.npy").tolist() == values
        assert hr.safetensors.load(tmp_path / "a", framework="numpy")["t"].tolist() == values
        with pytest.raises(ValueError, match="resolve_"):
            hr.npy.save(tmp_path / "a.npy", view, after=hr.READY)
        with pytest.raises(ValueError, match="resolve_"):
            hr.safetensors.save({"t": view}, tmp_path / "a", after=hr.READY)


def test_rows_of_packed_elements_are_gathered(tmp_path):
    path = write(
        tmp_path / "packed", {"t": ("F4", (3, 4), b"abcdef"), "odd": ("F4", (2, 3), b"ghi")}
    )
    rows = hr.safetensors.load(path, slices={"t": np.s_[[2, 0], 2:]})["t"]
    assert (rows.shape, rows.to_bytes()) == ((2, 2), b"fb")
    with pytest.raises(ValueError, match=r"'odd'.*splits a byte"):
        hr.safetensors.load(path, slices={"odd": [1, 0]})


@pytest.mark.parametrize(
    ("slices", "error", "words"),
    [
        ([0, 5], ValueError, "index 5 is out of range"),
        (np.array([-6]), ValueError, "index -6 is out of range"),
        (np.array([2**64 - 1], "u8"), ValueError, "too large"),
        (np.s_[:, [0]], ValueError, "only the first dimension"),
        (np.s_[[0], [0]], ValueError, "only the first dimension"),
        (np.zeros((2, 2), int), ValueError, "one dimension"),
        (np.ones(5, bool), TypeError, "integers"),
        ([True] * 5, TypeError, "not bool"),
        (np.ones(2), TypeError, "integers"),
        (np.ma.masked_equal([0, 1], 1), ValueError, "mask"),
    ],
)
def test_wrong_rows(tmp_path, slices, error, words):
    np.save(path := tmp_path / "array.npy", MATRIX)
    with pytest.raises(error, match=words):
        hr.npy.load(path, slices=slices)


def test_interleaved_destinations_are_filled_unless_they_share_a_byte(tmp_path):
    path = write(tmp_path / "model", {"gate": MATRIX, "up": -MATRIX})
    fused = np.zeros((14, 5), "f4")
    with pytest.raises(ValueError, match="'gate' and 'up' overlap"):
        hr.safetensors.load_into(path, {"gate": fused[::2].T, "up": fused[6:13].T})
    assert not fused.any()
    hr.safetensors.load_into(path, {"gate": fused[::2].T, "up": fused[1::2].T})
    assert np.array_equal(fused.reshape(7, 2, 5), np.stack([MATRIX.T, -MATRIX.T], axis=1))


def test_a_channels_last_model_is_saved_and_filled(placed, tmp_path):
    torch, device = placed

    def build():
        layers = torch.nn.Sequential(torch.nn.Conv2d(3, 8, 3), torch.nn.BatchNorm2d(8))
        return layers.to(device, memory_format=torch.channels_last)

    saved, fresh = build(), build().bfloat16()
    hr.safetensors.save(saved.state_dict(), path := tmp_path / "model.safetensors")
    stored = pytest.importorskip("safetensors.torch").load_file(path, device)
    torch.testing.assert_close(stored, dict(saved.state_dict()), rtol=0, atol=0)
    hr.safetensors.load_into(path, fresh.state_dict(), cast=True)
    assert not fresh[0].weight.is_contiguous()
    torch.testing.assert_close(fresh.state_dict(), saved.bfloat16().state_dict(), rtol=0, atol=0)


def test_cupy_s_views_are_saved_and_filled(cupy, tmp_path):
    hr.npy.save(path := tmp_path / "array.npy", cupy.asarray(MATRIX)[::-1, ::2])
    assert np.array_equal(np.load(path), MATRIX[::-1, ::2])
    out = cupy.zeros((4, 5), "f2")
    hr.npy.load(path, out=out.T[::-1], dtype="float16")
    assert np.array_equal(out.get().T, MATRIX[:, ::2])
