"""An upload to a loopback S3 that drops what it gets, so that our own work is what is timed."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from benchmarks.harness.bench import Bench, Case
from benchmarks.harness.contenders import HEADRACE
from benchmarks.harness.host_objects import HostArray
from benchmarks.harness.options import GiB, size_text
from benchmarks.harness.results import InvalidRun, Row, Series, timed
from benchmarks.harness.s3_sink import s3_sink

BUCKETS = {"md5": "a store that takes an MD5 of each part", "crc": "a store that takes CRC-32C"}


def upload(endpoint: str, bucket: str, data: HostArray) -> int:
    headrace = HEADRACE.load()
    keys = headrace.Credentials("key", "secret")
    options = {"endpoint": endpoint, "region": "us-east-1", "credentials": keys}
    with headrace.open(f"s3://{bucket}/object", "w", **options) as file:
        return int(file.write(data))


def run(bench: Bench) -> Iterator[Row]:
    size = bench.options.size(GiB)
    data = np.full(size, 7, np.uint8)
    series = {bucket: Series(f"Headrace, to {words}", size) for bucket, words in BUCKETS.items()}
    with s3_sink() as sink:
        for turn in range(bench.options.runs + 1):  # The first opens the connections.
            for bucket, each in series.items():
                sample = timed(partial(upload, sink.url, bucket, data), size)
                if (received := sum(sink.parts.values())) != size:
                    raise InvalidRun(f"the store got {received} bytes instead of {size}")
                sink.parts.clear()
                if turn:
                    each.samples.append(sample)
    yield Row(f"{size_text(size)} from the host to S3 on loopback", list(series.values()), [])


CASE = Case("1 GiB from the host to a loopback S3", run, order=94, time_limit=60)
