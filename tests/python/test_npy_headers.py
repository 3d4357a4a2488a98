"""Headers that NumPy did not write."""

import io
import os
import pickle
import warnings

import numpy as np
import pytest

import headrace as hr
from npy_samples import assert_same, hand_made, header, saved_by_numpy

DATA = bytes(range(1, 65))


@pytest.mark.parametrize(
    "text",
    [
        '{"shape":(2,),"fortran_order":False,"descr":"<i2"}',
        "{'descr': '<i2',\r\n\t'fortran_order': True, 'shape': ( 2 , 3 , ) , }   \n",
        header(shape="(2L, 1L)"),
        header(shape="((2),)"),
        header("[(u'\\xe9\\101\\t\\u20ac\\U0001f30a', '>u2', 3), ('', '|V2'), ('', '<f4')]"),
        header("[['a', ('>i2', (2,)), (3,)]]"),
        header("[]"),
        header("[('\xe9', '<i2')]").encode("latin1"),
        *(header(repr(name)) for name in ["i2", "=u4", "|f8", "<u1", ">b1", ">d", "?", "q", ">S2"]),
        *(header(repr(name)) for name in ["float32", "bool", "datetime64[ms]", ">m8[25s]", "<U0"]),
    ],
)
@pytest.mark.filterwarnings("ignore:Reading `.npy`")
def test_other_writers_spellings_load(path, text):
    path.write_bytes(hand_made(text, DATA))
    assert_same(hr.npy.load(path, framework="numpy"), np.load(path))


def npz():
    file = io.BytesIO()
    np.savez(file, a=np.zeros(1))
    return file.getvalue()


REFUSED = {
    "is empty": b"",
    "not a .npy file": b"\x1b[31m1,2,3\n",
    "Git LFS": b"version https://git-lfs.github.com/spec/v1\n",
    "ZIP archive": npz(),
    "an HTML": b"<!doctype html><title>Sign in</title>",
    "but a pickle": pickle.dumps([1]),
    "version 4.0": hand_made(header(), DATA, version=4),
    "4294967295 bytes, and the most is 1048576": b"\x93NUMPY\2\0\xff\xff\xff\xff",
    "ends in its header": hand_made(header())[:-1],
    "is truncated: it has": hand_made(header(), b"123"),
    "describes 1000000000000": hand_made(header("'u1'", shape="(1000000000000000,)")),
    "holds Python objects": saved_by_numpy(np.array([print])),
    "objects, which are pickled": hand_made(header("[('a', [('b', '|O', (2,))])]"), DATA),
    "nested more than 64": hand_made("[" * 60000),
    "not UTF-8": hand_made(b"{'\xc0\x80': 1}", version=3),
    "not a dictionary": hand_made("()"),
    "lacks 'shape'": hand_made("{'descr': 'u1', 'fortran_order': False}"),
    "'shape' twice": hand_made(header(shape="(1,), 'shape': (2,)"), DATA),
    "unknown key 'x'": hand_made(header(shape="(1,), 'x': 1"), DATA),
    "not True or False": hand_made(header(fortran_order="0"), DATA),
    "not a tuple": hand_made(header(shape="(2)"), DATA),
    "negative": hand_made(header(shape="(-1,)"), DATA),
    "too large": hand_made(header(shape=f"(0, {1 << 32}, {1 << 32})"), DATA),
    "64 bits": hand_made(header(shape=f"({1 << 64},)"), DATA),
    "65 dimensions": hand_made(header(shape=(1,) * 65), DATA),
    "field has the type 'f1'": hand_made(header("[('a', '<f1')]"), DATA),
    "'<f3' is unknown": hand_made(header("'<f3'"), DATA),
    "more than 2147483647 bytes": hand_made(header("'<U1000000000'", shape="(0,)")),
    "two fields are named 'a'": hand_made(header("[('a', 'u1'), (('a', 'b'), 'u1')]"), DATA),
    "found '__import__": hand_made(header("__import__('os').getpid()"), DATA),
    "expected the end": hand_made(header() + "{}", DATA),
}


@pytest.mark.parametrize("cause", REFUSED)
def test_a_bad_file_is_refused_with_its_name_and_the_cause(path, cause):
    path.write_bytes(REFUSED[cause])
    for call in (hr.npy.info, hr.npy.load):
        with pytest.raises(ValueError, match=f"{path.name}': .*{cause}") as caught:
            call(path)
        assert str(caught.value).isprintable()


def test_whatever_loads_after_damage_is_what_numpy_reads(path):
    random = np.random.default_rng(int(os.environ.get("TEST_SEED", "1")))
    text = header("[('a', '>i2', (2,)), (('t', 'b'), '<M8[2s]'), ('', '|V1')]", "True", "(2, 1)")
    letters = b"0123 ,:'\"\\()[]<>=|-abfiuxLMSUV?"
    accepted = 0
    for _ in range(1500):
        damaged = bytearray(text.encode())
        place = random.integers(len(damaged))
        damaged[place : place + random.integers(2)] = [letters[random.integers(len(letters))]]
        path.write_bytes(hand_made(bytes(damaged), DATA))
        try:
            loaded = hr.npy.load(path, framework="numpy")
        except ValueError:
            continue
        accepted += 1
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            assert_same(loaded, np.load(path))
    assert accepted > 50
