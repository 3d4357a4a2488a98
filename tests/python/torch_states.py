"""Seeded nested states, as training programs save them, and a strict comparison of two."""

import collections
import random
import warnings

import torch

DTYPES = [
    getattr(torch, name)
    for name in (
        *("float64", "float32", "float16", "bfloat16", "complex64", "complex128", "bool"),
        *("int64", "int32", "int16", "int8", "uint8", "uint16", "float8_e4m3fn", "float8_e5m2"),
    )
]
VALUES = [None, True, 7, -(2**70), 0.1, "naïve", b"\x00\xff", 1j, {1, 2}, (), torch.Size([2, 3])]
VALUES += [torch.float16, torch.device("cpu")]


def random_state(seed, device="cpu", exotic=True):
    """Without `exotic`, every tensor is dense and holds its values as they are."""
    return _Maker(seed, device, exotic).container(depth=3)


class _Maker:
    def __init__(self, seed, device, exotic):
        self.random, self.device, self.exotic = random.Random(seed), device, exotic
        self.made = []

    def container(self, depth):
        items = [self.item(depth - 1) for _ in range(self.random.randint(2, 6))]
        kind = self.random.choice([dict, dict, collections.OrderedDict, list, tuple])
        if kind in (list, tuple):
            return kind(items)
        return kind((self.random.choice([n, f"layer.{n}"]), item) for n, item in enumerate(items))

    def item(self, depth):
        makers = [self.dense, self.dense, self.view, self.parameter, self.value]
        makers += [lambda: self.container(depth)] * (3 if depth else 0)
        if self.exotic and self.random.random() < 0.05:
            with warnings.catch_warnings():  # torch calls some of these kinds beta or deprecated.
                warnings.simplefilter("ignore")
                return self.rare()
        return self.random.choice(makers)()

    def value(self):
        return self.random.choice(VALUES)

    def dense(self, dtype=None):
        dtype = dtype or self.random.choice(DTYPES)
        lengths = self.random.choices([0, 1, 2, 5, 33], [1, 3, 6, 6, 6], k=self.random.randrange(4))
        tensor = torch.empty(lengths, dtype=dtype)
        data = self.random.randbytes(tensor.nbytes)
        if data:
            raw = torch.frombuffer(bytearray(data), dtype=torch.uint8)
            tensor.view(-1).view(torch.uint8).copy_(raw % 2 if dtype == torch.bool else raw)
        self.made.append(tensor.to(self.device if self.random.random() < 0.9 else "cpu"))
        return self.made[-1]

    def view(self):
        base = self.random.choice(self.made) if self.made else self.dense()
        if base.dim() == 0:
            return base.expand(3, 2)
        return self.random.choice(
            [base, base.transpose(0, -1), base[1:], base[..., ::2], base.expand(2, *base.shape)]
        )

    def parameter(self):
        tensor = self.dense(self.random.choice([torch.float32, torch.bfloat16]))
        if self.random.random() < 0.3:
            return tensor.detach().requires_grad_()
        return torch.nn.Parameter(tensor, requires_grad=self.random.random() < 0.7)

    def rare(self):
        generator = torch.Generator().manual_seed(self.random.getrandbits(32))
        host = torch.randn(4, 6, generator=generator).relu()
        matrix = host.to(self.device)
        tagged = matrix.clone()
        tagged.note = "an attribute"
        scales, zeros = torch.full((4,), 0.05, dtype=torch.float64), torch.arange(4)
        makers = [
            matrix.to_sparse,
            matrix.to_sparse_csr,
            lambda: torch.quantize_per_tensor(host, 0.1, 3, torch.qint8),
            lambda: torch.quantize_per_channel(host, scales, zeros, 0, torch.quint8),
            lambda: torch.nested.nested_tensor([matrix[0], matrix[1, :3]]),
            lambda: torch.complex(matrix, matrix).conj(),
            matrix._neg_view,
            lambda: tagged,
            lambda: torch.empty(3, 2, device="meta"),
        ]
        return self.random.choice(makers)()


def assert_same(actual, expected):
    """Types, keys, bits, strides, offsets, devices and flags, and which tensors share a storage."""
    _compare(actual, expected, "state", {})


def _compare(actual, expected, path, partners):
    assert type(actual) is type(expected), path
    if isinstance(expected, torch.Tensor):
        _compare_tensors(actual, expected, path, partners)
    elif isinstance(expected, dict):
        assert list(actual) == list(expected), path
        for key in expected:
            _compare(actual[key], expected[key], f"{path}[{key!r}]", partners)
    elif isinstance(expected, list | tuple):
        assert len(actual) == len(expected), path
        for index, pair in enumerate(zip(actual, expected, strict=True)):
            _compare(*pair, f"{path}[{index}]", partners)
    else:
        assert actual == expected, path
    if isinstance(expected, torch.Tensor | collections.OrderedDict):
        _compare(vars(actual), vars(expected), f"vars({path})", partners)


def _traits(tensor):
    flags = tensor.requires_grad, tensor.is_conj(), tensor.is_neg(), tensor.is_nested
    return tensor.dtype, tensor.device, tensor.layout, flags


def _parts(tensor):
    """What makes up a tensor that is not dense, or None."""
    if tensor.is_nested:
        return list(tensor.unbind())
    if tensor.layout == torch.sparse_coo:
        return [tensor.shape, tensor.is_coalesced(), tensor._indices(), tensor._values()]
    if tensor.layout == torch.sparse_csr:
        return [tensor.shape, tensor.crow_indices(), tensor.col_indices(), tensor.values()]
    if tensor.is_quantized:
        return [tensor.qscheme(), tensor.int_repr(), tensor.dequantize()]
    return None


def _compare_tensors(actual, expected, path, partners):
    assert _traits(actual) == _traits(expected), path
    if (parts := _parts(expected)) is not None:
        _compare(_parts(actual), parts, f"parts({path})", {})
        return
    geometries = [(each.shape, each.stride(), each.storage_offset()) for each in (actual, expected)]
    assert geometries[0] == geometries[1], path
    ours, theirs = actual.untyped_storage(), expected.untyped_storage()
    assert ours.nbytes() == theirs.nbytes(), path
    if expected.is_meta or theirs.nbytes() == 0:
        return
    assert torch.equal(_bytes(ours), _bytes(theirs)), path
    assert partners.setdefault(("ours", ours._cdata), theirs._cdata) == theirs._cdata, path
    assert partners.setdefault(("theirs", theirs._cdata), ours._cdata) == ours._cdata, path


def _bytes(storage):
    return torch.empty(0, dtype=torch.uint8, device=storage.device).set_(storage)
