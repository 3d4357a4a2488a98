"""What every rank does in the tests of `group=`. A load without a group is the reference."""

import base64
import errno
import hashlib
import os
import random
import shutil
import signal
import threading
import time
import zlib
from contextlib import ExitStack, closing
from datetime import timedelta
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch
import torch.distributed as dist

import headrace as hr
from headrace import _frameworks
from headrace._group import collectives, delivery, meetings, presence, schedule
from safetensors_files import DTYPES, random_tensor, write, write_shards
from servers.faulty import FaultyServer

KiB, MiB = 1 << 10, 1 << 20
load, iterate, load_into = hr.safetensors.load, hr.safetensors.iterate, hr.safetensors.load_into


class Ranks:
    def __init__(self, folder, device):
        self.folder, self.device = folder, device
        self.rank, self.size, self.group = dist.get_rank(), dist.get_world_size(), dist.group.WORLD
        self.patches = ExitStack()
        folder.mkdir(exist_ok=True)
        # A loaded machine must not pass for a rank that has left its loop.
        self.patch(meetings, "PATIENCE_SECONDS", 1000)
        self.patch(presence, "REPORT_SECONDS", 0.05)
        if self.size == 1:
            self.patch(schedule, "is_worth_sharing", lambda claims: True)

    def patch(self, owner, name, value):
        self.patches.enter_context(mock.patch.object(owner, name, value))

    def use_rounds_of(self, nbytes):
        self.patch(delivery, "_LARGEST_ROUND", nbytes)

    def from_first(self, make):
        values = [make() if self.rank == 0 else None]
        dist.broadcast_object_list(values)
        return values[0]

    def write(self, tensors, name="model.safetensors"):
        return self.from_first(lambda: write(self.folder / name, tensors))

    def total(self, number, group=None):
        """Also shows that the group still works, and that no rank is a collective ahead."""
        value = torch.tensor([number], device=self.device)
        dist.all_reduce(value, group=group)
        return value.item()

    def part(self, length):
        return slice(length * self.rank // self.size, length * (self.rank + 1) // self.size)

    def read_by_all(self, call):
        before = hr.stats().bytes_read
        result = call()
        return result, self.total(hr.stats().bytes_read - before)


def layers(count=12, shape=(64, 64), seed=0):
    rng = np.random.default_rng(seed)
    return {f"w{n:02}": rng.random(shape, "float32") for n in range(count)}


def described(tensor):
    if isinstance(tensor, torch.Tensor):
        data = tensor.cpu().contiguous().reshape(-1).view(torch.uint8).numpy().tobytes()
        return tensor.dtype, tensor.shape, tensor.device, data
    if isinstance(tensor, hr.Buffer):
        return tensor.dtype, tensor.shape, tensor.device, tensor.to_bytes()
    return type(tensor), tensor.dtype, tensor.shape, tensor.tobytes()


def assert_same(actual, expected):
    actual, expected = dict(actual), dict(expected)
    assert list(actual) == list(expected)
    for name in expected:
        assert described(actual[name]) == described(expected[name]), name


def each_byte_is_read_once(ranks):
    tensors = layers(8, (1024, 768))
    path = ranks.write(tensors)
    size, expected = path.stat().st_size, load(path, ranks.device, "torch")
    out = {name: torch.zeros_like(tensor) for name, tensor in expected.items()}
    how = {"group": ranks.group}

    def fill():
        assert load_into(path, out, **how) == ([], [])
        return out

    for call in (
        lambda: load(path, ranks.device, "torch", **how),
        lambda: dict(iterate(path, ranks.device, "torch", read_ahead_bytes=16 * MiB, **how)),
        fill,
    ):
        before = hr.stats().bytes_read
        result, read = ranks.read_by_all(call)
        assert size <= read <= 1.05 * size
        assert hr.stats().bytes_read - before <= 1.05 * size / ranks.size
        assert_same(result, expected)
        assert len({each.untyped_storage().data_ptr() for each in result.values()}) == len(result)
        assert all(each.untyped_storage().nbytes() == each.nbytes for each in result.values())


def a_server_sends_each_byte_once(ranks):
    tensors = layers(8, (1024, 768))
    path = ranks.write(tensors)
    server = FaultyServer(ranks.folder) if ranks.rank == 0 else None
    url = ranks.from_first(lambda: f"{server.url}/{path.name}")
    columns = dict.fromkeys(tensors, np.s_[:, ranks.part(768)])
    for slices in (None, columns):
        assert_same(load(url, slices=slices, group=ranks.group), load(path, slices=slices))
        if server:
            sent = sum(each.last + 1 - each.first for each in server.requests("GET"))
            assert path.stat().st_size <= sent <= 1.05 * path.stat().st_size
            server.reset()
        ranks.total(0)

    # One rank opens the object, and the others a later version of the same size.
    def replace():
        server.put(path.name, path.read_bytes()[:-1] + b"x")

    with ExitStack() as stack:
        location = stack.enter_context(hr.open(url)) if server else url
        ranks.from_first(replace)
        with pytest.raises(OSError, match=r"same version.*ETag") as raised:
            load(location, group=ranks.group)
    assert raised.value.errno == errno.ESTALE
    if server:
        server.close()


def the_ranks_check_a_checksum_together(ranks):
    ranks.use_rounds_of(3 * MiB)
    tensors = layers(8, (1024, 256))
    path = ranks.write(tensors)
    data, expected = path.read_bytes(), load(path)
    server = FaultyServer(ranks.folder) if ranks.rank == 0 else None
    url = "s3://bucket/model.safetensors"
    how = {"group": ranks.group, "credentials": hr.Credentials("key", "secret")}
    how["endpoint"] = ranks.from_first(lambda: server.url)
    ranks.from_first(lambda: server.put(url[5:], data))
    crc = base64.b64encode(zlib.crc32(data).to_bytes(4, "big")).decode()
    by_crc = {"ETag": '"tag"', "x-amz-checksum-crc32": crc}
    by_hash = {"ETag": f'"{hashlib.md5(data).hexdigest()}"'}

    def serve(headers):
        """Returns how many times the object's size has been asked for."""

        def prepare():
            asked = sum(each.last + 1 - each.first for each in server.requests("GET"))
            server.reset()
            server.fault("ignore_conditions", times=None)
            server.fault("headers", given=headers | {"x-amz-request-id": "1"}, times=None)
            return asked / len(data)

        ranks.total(0)
        return ranks.from_first(prepare)

    def aim(headers, flipped):
        """Only the first request for that byte gets it wrong."""
        serve(headers)
        ranks.from_first(lambda: server.fault("flip_bit", at=flipped, offset=flipped))

    own = list(tensors)[ranks.rank :: ranks.size]
    calls = [
        lambda **options: load(url, **how, **options),
        lambda **options: load(url, names=own, **how, **options),
        lambda **options: dict(iterate(url, read_ahead_bytes=4 * MiB, **how, **options)),
    ]
    for headers, most in ((by_crc, 1.1), (by_hash, 2.1)):
        for number, call in enumerate(calls * 2):
            verify = number >= len(calls)
            serve(headers)
            loaded = call(verify=verify)
            assert_same(loaded, {name: expected[name] for name in loaded})
            assert 1 <= serve(headers) <= most
            aim(headers, (number + 2) * MiB + 500 * KiB)
            with pytest.raises(OSError, match="damaged") as raised:
                call(verify=verify)
            assert raised.value.errno == errno.EIO

    # A part is checked only with `verify`, and then one rank fetches the rest.
    for verify in (False, True):
        serve(by_crc)
        load(url, names=["w02", "w05"], verify=verify, **how)
        assert serve(by_crc) == pytest.approx(1 if verify else 0.25, abs=0.1)
    serve({"ETag": '"tag"'})
    with pytest.raises(OSError, match="no checksum"):
        load(url, verify=True, **how)

    # The last rank reads the damaged byte for all, and has gone before the file's end.
    for verify in (False, True):
        aim(by_crc, MiB - KiB)
        with closing(iterate(url, read_ahead_bytes=0, verify=verify, **how)) as pairs:
            next(pairs)
            ranks.total(0)
            if ranks.rank != ranks.size - 1:
                with pytest.raises(OSError, match="damaged"):
                    list(pairs)
    ranks.total(0)
    if server:
        server.close()


def a_part_that_one_rank_wants_is_not_sent(ranks):
    tensors = layers()
    path = ranks.write(tensors)
    ranks.patch(delivery.Delivery, "_place", lambda *_: pytest.fail("there was a round"))
    for how in (
        {"slices": dict.fromkeys(tensors, ranks.part(64))},
        {"names": list(tensors)[ranks.rank :: ranks.size]},
        {"names": list(tensors)[: 3 * (ranks.rank == 1)]},
    ):
        assert_same(load(path, group=ranks.group, **how), load(path, **how))
        assert_same(iterate(path, group=ranks.group, read_ahead_bytes=0, **how), load(path, **how))


def all_types_and_frameworks(ranks):
    ranks.use_rounds_of(256)
    odd = {"odd": random_tensor("U8", (3,)), "none": random_tensor("F32", (0, 4))}
    odd["scalar"] = random_tensor("F64", ())
    path = ranks.write(odd | {code: random_tensor(code, (6, 8)) for code in DTYPES})
    slices = dict.fromkeys(DTYPES, np.s_[ranks.rank % 2 :: 2, 4:])
    places = [("cpu", None), *([("cuda:0", None), ("pinned", None)] if hr.devices() else [])]
    for place in places:
        assert_same(load(path, *place, group=ranks.group), load(path, *place))
    assert_same(load(path, slices=slices, group=ranks.group), load(path, slices=slices))

    names = [*odd, "BOOL", "U16", "I64", "F16", "F32", "C64"]
    for place in ((ranks.device, "torch"), ("cpu", "numpy" if ranks.rank % 2 else "torch")):
        with torch.inference_mode():
            loaded = load(path, *place, names, slices, group=ranks.group)
        assert_same(loaded, load(path, *place, names, slices))


def random_slices(rng, shape):
    def one(length):
        ends = [rng.choice([None, rng.randrange(length)]) for _ in range(2)]
        return rng.choice(
            [slice(None), rng.randrange(length), slice(*ends, rng.choice([1, -1, 3]))]
        )

    slices = [one(length) for length in shape]
    if shape and rng.random() < 0.25:
        slices[0] = rng.choices(range(shape[0]), k=rng.randrange(1, 12))
    return tuple(slices)


def ranks_differ_in_names_slices_and_types(ranks):
    ranks.use_rounds_of(1216)
    shapes = [(9, 7, 5), (300,), (3, 400), (1, 20, 9), (40, 6), ()] * 2
    values = np.random.default_rng(0)
    tensors = {
        f"t{n:02}": np.asarray(values.random(shape) * 999).astype(
            ["f4", "f2", "i8", "f8", "u2"][n % 5]
        )
        for n, shape in enumerate(shapes)
    }
    index = ranks.from_first(lambda: write_shards(ranks.folder, tensors))
    seen = []
    for seed in range(6):
        rng = random.Random(seed * 100 + ranks.rank)
        how = {
            "names": rng.sample(list(tensors), 9),
            "slices": {name: random_slices(rng, each.shape) for name, each in tensors.items()},
            "dtype": {name: rng.choice([None, "bfloat16", "float32"]) for name in tensors},
        }
        expected = load(index, ranks.device, "torch", **how)
        how |= {"group": ranks.group, "progress": lambda *now: seen.append(now)}
        seen.clear()
        if seed % 2:
            how["read_ahead_bytes"] = rng.choice([0, 2000, MiB])
        assert_same((iterate if seed % 2 else load)(index, ranks.device, "torch", **how), expected)
        assert seen == sorted(seen)
        assert seen[-1][0] == seen[-1][1] > 0


def destinations_lie_in_any_way(ranks):
    ranks.use_rounds_of(704)
    path = ranks.write(layers(7, (12, 20)))

    def filled(**how):
        fused = torch.zeros(12, 50, dtype=torch.bfloat16, device=ranks.device)
        turned = torch.zeros(20, 12, device=ranks.device)
        plain, packed = np.zeros((3, 12, 20), "float32"), np.zeros((2, 12, 20), "u1,f8")
        rows = [
            ("w00", fused[:, :20]),
            ("w00", fused[:, 20:50:3], np.s_[:, 10:]),
            ("w01", turned.T),
            ("w02", plain[0, ::-1, ::-1]),
            ("w03", plain[1, 3::-1], [7, 0, 11, 7]),
            ("w03", plain[2]),
            ("w04", packed["f1"][0]),
            ("w05", packed["f1"][1, :3, ::-1], [2, 9, 4]),
            ("absent", np.zeros(1)),
        ]
        assert load_into(path, rows, strict=False, cast=True, **how) == (["absent"], ["w06"])
        return {"fused": fused, "turned": turned, "plain": plain, "packed": packed}

    assert_same(filled(group=ranks.group), filled())


def ties_are_compared_once(ranks):
    big = layers(2, (1024, 1024))
    path = ranks.write({"a": big["w00"], "b": big["w00"], "c": big["w01"]})
    out = np.zeros((1024, 1024), "float32")
    call = lambda: load_into(path, {"a": out, "b": out}, strict=False, group=ranks.group)  # noqa: E731
    assert ranks.read_by_all(call)[1] < 3.1 * out.nbytes
    assert np.array_equal(out, big["w00"])

    out[:] = 0
    tied = {"a": out, "c": out} if ranks.rank == ranks.size - 1 else {"a": out}
    with pytest.raises(ValueError, match="are tied"):
        load_into(path, tied, strict=False, group=ranks.group)
    assert not out.any()


def the_caller_runs_collectives_between_steps(ranks):
    tensors = layers(12, (512, 512))
    path = ranks.write(tensors)
    how = {"group": ranks.group, "read_ahead_bytes": 4 * MiB}

    def loop(names, is_common):
        loaded = {}
        for name, tensor in iterate(path, ranks.device, "torch", names, **how):
            loaded[name] = tensor
            if is_common(name):
                assert ranks.total(len(name)) == len(name) * ranks.size
        assert_same(loaded, {name: expected[name] for name in names})

    expected = load(path, ranks.device, "torch")
    common = list(tensors)[1::3]
    own = [name for n, name in enumerate(tensors) if name in common or n % ranks.size <= ranks.rank]
    for names, is_common in ((list(tensors), bool), (own, common.__contains__)):
        read = ranks.read_by_all(lambda: loop(names, is_common))[1]  # noqa: B023
        assert read <= 1.05 * path.stat().st_size

    # Each step has a collective, but the ranks reach a tensor at different steps.
    shifted = list(tensors)[ranks.rank : ranks.rank + 8]
    loop(shifted, bool)
    values = [torch.tensor([step], device=ranks.device) for step in range(8)]
    loaded, works = {}, []
    for step, (name, tensor) in enumerate(iterate(path, ranks.device, "torch", shifted, **how)):
        loaded[name] = tensor
        works.append(dist.all_reduce(values[step], async_op=True))
    for work in works:
        work.wait()
    assert [value.item() for value in values] == [step * ranks.size for step in range(8)]
    assert_same(loaded, {name: expected[name] for name in shifted})


def a_rank_stops_early(ranks):
    path = ranks.write(layers())
    expected = load(path)
    other_group = dist.new_group()
    for way in ("close", "drop", "drop at once", "raise", "keep", "keep and wait elsewhere"):
        if way == "keep and wait elsewhere":
            ranks.patch(meetings, "PATIENCE_SECONDS", 0.2)
        tensors = iterate(path, group=ranks.group, read_ahead_bytes=64 * KiB)
        if ranks.rank != len(way) % ranks.size:
            assert_same(tensors, expected)
        elif way == "drop at once":
            del tensors
        else:
            assert_same([next(tensors) for _ in range(3)], list(expected.items())[:3])
            if way == "close":
                tensors.close()
            elif way == "drop":
                del tensors
            elif way == "raise":
                with pytest.raises(KeyError):
                    tensors.throw(KeyError())
        assert ranks.total(1, other_group if "elsewhere" in way else None) == ranks.size
        if "keep" in way and ranks.rank == len(way) % ranks.size:
            assert_same(tensors, list(expected.items())[3:])


def reading_ahead_is_bounded_and_gives_way(ranks):
    path = ranks.write(layers())
    expected, each = load(path, "cpu", "torch"), 16 * KiB
    allocate, made, room = _frameworks.TorchMaker.allocate, [], [99]

    def counting(self, blanks, together):
        if len(blanks) > room[0]:
            raise torch.OutOfMemoryError("out of memory")
        made.extend(blanks)
        return allocate(self, blanks, together)

    ranks.patch(_frameworks.TorchMaker, "allocate", counting)
    how = {"group": ranks.group, "read_ahead_bytes": 4 * each}
    ahead = [len(made) - 1 - n for n, _ in enumerate(iterate(path, "cpu", "torch", **how))]
    assert 2 <= max(ahead) <= 4
    if ranks.rank == 0:
        room[0] = 1
    assert_same(iterate(path, "cpu", "torch", **how), expected)

    if ranks.rank == 0:
        room[0] = 0
    for call in (load, iterate):
        with pytest.raises(RuntimeError, match="out of memory"):
            dict(call(path, "cpu", "torch", group=ranks.group))


def a_mistake_on_one_rank_raises_on_all(ranks):
    tensors = layers(3)
    path = ranks.write(tensors)
    same_size = ranks.write(layers(3, seed=1), "other.safetensors")
    ranks.from_first(lambda: shutil.copystat(path, same_size))
    later = ranks.write(layers(3, seed=1), "later.safetensors")
    ranks.from_first(lambda: os.utime(later, (1, 1)))
    cases = [
        (ValueError, "no tensor named", {"names": ["nothing"]}),
        (TypeError, "not one str", {"names": "w00"}),
        (ValueError, "out of range", {"slices": {"w00": 99}}),
        (ValueError, "unknown framework", {"framework": "fortran"}),
        (TypeError, "colour", {"colour": "red"}),
        (FileNotFoundError, "nowhere", {"location": ranks.folder / "nowhere"}),
        (OSError, "same version.*modification time", {"location": later}),
        (OSError, "same version.*another file", {"location": same_size}),
    ]
    for number, (kind, message, mistake) in enumerate(cases):
        arguments = {"location": path} | (mistake if ranks.rank == number % ranks.size else {})
        with pytest.raises(kind, match=message):
            (load, iterate)[number % 2](group=ranks.group, **arguments)

    out = {name: np.zeros((64, 64), "float32") for name in tensors}
    wrong = out | {"w02": np.zeros(5, "float32")}
    with pytest.raises(ValueError, match="has the shape") as raised:
        load_into(path, wrong if ranks.rank == 2 else out, group=ranks.group)
    assert ("failed on rank 2" in str(raised.value)) == (ranks.rank != 2)
    assert not any(each.any() for each in out.values())
    with pytest.raises(ValueError, match="all of them must"):
        (load if ranks.rank else iterate)(path, group=ranks.group)
    with pytest.raises(TypeError, match="process group"):
        load(path, group="world")
    assert ranks.total(1) == ranks.size


def a_failure_midway_raises_on_all(ranks):
    ranks.use_rounds_of(16 * KiB)
    tensors = layers()
    path = ranks.write(tensors)

    def interrupt(moved, _):
        if moved and ranks.rank == 1:
            signal.raise_signal(signal.SIGINT)

    kind = KeyboardInterrupt if ranks.rank == 1 else RuntimeError
    with pytest.raises(kind, match=None if ranks.rank == 1 else "rank 1.*KeyboardInterrupt"):
        load(path, group=ranks.group, progress=interrupt)

    # Each rank has a collective after every tensor, so all must fail at the same step.
    def loop():
        for name, tensor in iterate(path, "cpu", "numpy", group=ranks.group, read_ahead_bytes=0):
            assert np.array_equal(tensor, tensors[name])
            ranks.from_first(lambda: name == "w02" and os.truncate(path, 100 * KiB))  # noqa: B023

    with pytest.raises((OSError, EOFError), match=r"model\.safetensors"):
        loop()

    path = ranks.write(tensors, "served.safetensors")
    server = FaultyServer(ranks.folder) if ranks.rank == 0 else None
    url = ranks.from_first(lambda: f"{server.url}/{path.name}")
    # Only one rank's share holds that byte.
    last = path.stat().st_size - 1
    ranks.from_first(lambda: server.fault("status", status=403, times=None, offset=last))
    with pytest.raises(PermissionError):
        load(url, group=ranks.group)
    assert ranks.total(1) == ranks.size
    if server:
        server.close()


def a_stopped_rank_is_not_taken_for_dead(ranks):
    ranks.use_rounds_of(16 * KiB)
    path = ranks.write(layers())
    expected, pids = load(path), [None] * ranks.size
    dist.all_gather_object(pids, os.getpid())

    def stopping(call, seconds=0):
        """The last rank stops itself, until the first has returned, or that time has passed."""
        stops = [ranks.rank == ranks.size - 1]

        def stop(moved=1, _=None):
            if moved and stops and stops.pop():
                signal.raise_signal(signal.SIGSTOP)

        def resume():
            while ") T " not in Path(f"/proc/{pids[-1]}/stat").read_text():
                time.sleep(0.01)
            time.sleep(seconds)
            os.kill(pids[-1], signal.SIGCONT)

        resuming = threading.Thread(target=resume if ranks.rank == 0 else None)
        if seconds:
            resuming.start()
        call(stop)
        if not seconds:
            resuming.start()
        resuming.join()
        ranks.total(0)

    def waits(stop):
        assert_same(load(path, group=ranks.group, progress=stop), expected)

    def parts(stop):
        pairs = iterate(path, group=ranks.group, read_ahead_bytes=0)
        assert_same((stop() or pair for pair in pairs), expected)

    def times_out(stop):
        group = dist.new_group()
        group._get_backend(torch.device("cpu")).options._timeout = timedelta(seconds=1)
        with pytest.raises(RuntimeError, match="within the group's timeout, 1 seconds"):
            load(path, group=group, progress=stop)

    stopping(waits, 0.5)
    ranks.patch(meetings, "PATIENCE_SECONDS", 0.2)
    stopping(parts)
    stopping(times_out)


def a_rank_fails_between_a_meeting_and_its_collective(ranks):
    path, group = ranks.write(layers()), dist.new_group()
    tensors = iterate(path, group=group, read_ahead_bytes=0)
    next(tensors)
    if ranks.rank == 1:
        ranks.patch(collectives.Collectives, "start_gathering", mock.Mock(side_effect=MemoryError))
    with pytest.raises(MemoryError):
        next(tensors)


def a_forked_child_leaves_the_iterator_alone(ranks):
    path = ranks.write(layers())
    tensors = iterate(path, group=ranks.group, read_ahead_bytes=0)
    first = next(tensors)
    if (child := os.fork()) == 0:
        try:
            next(tensors)
        except RuntimeError as error:
            os._exit("forked child" not in str(error))
        finally:
            os._exit(1)
    assert os.waitpid(child, 0)[1] == 0
    rest, read = ranks.read_by_all(lambda: list(tensors))
    assert read < path.stat().st_size
    assert_same([first, *rest], load(path))


def subgroups_load_side_by_side(ranks):
    paths = [ranks.write(layers(seed=n), f"{n}.safetensors") for n in range(2)]
    groups = [dist.new_group(members) for members in ([3, 1], [2])]
    path = paths[ranks.rank % 2]
    if ranks.rank == 0:
        with pytest.raises(ValueError, match="not in the group"):
            load(path, group=groups[0])
    else:
        assert_same(load(path, group=groups[ranks.rank == 2]), load(path))


def calls_leave_nothing_behind(ranks):
    path = ranks.write(layers())

    def held():
        ranks.total(0)
        keys = ranks.group.get_group_store().num_keys()
        ranks.total(0)
        groups = len(dist.distributed_c10d._world.pg_map)
        return keys, groups, threading.active_count(), len(os.listdir("/proc/self/fd"))

    load(path, group=ranks.group)
    before = held()
    for _ in range(3):
        load(path, group=ranks.group)
        next(iterate(path, group=ranks.group, read_ahead_bytes=0))
    # The store's server may be in this process, and closes its ends a little later.
    deadline = time.monotonic() + 20
    while ranks.total(int(any(now > then for now, then in zip(held(), before, strict=True)))):
        assert time.monotonic() < deadline


def a_killed_rank_raises_on_the_others(ranks):
    ranks.use_rounds_of(16 * KiB)
    path = ranks.write(layers())
    pairs = [dist.new_group(members) for members in ([0, 1], [2, 3])]
    ranks.total(0)

    def die(moved=1, _=None):
        if moved and ranks.rank % 2:
            os._exit(0)  # torchrun would stop the others for any other status.

    def loop():
        for _ in iterate(path, group=pairs[1], read_ahead_bytes=0):
            die()

    # gloo is the first to know if the survivor is still in a collective.
    with pytest.raises(RuntimeError, match=r"process of rank 1 of the group has ended|gloo"):
        load(path, group=pairs[0], progress=die) if ranks.rank < 2 else loop()
