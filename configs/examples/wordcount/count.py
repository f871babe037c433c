"""Counts the words in its share of the lines, and sends each word's count to one task of `sum`."""

import itertools
import os
import zlib
from collections import Counter, defaultdict
from pathlib import Path

index, tasks = (
    int(os.environ["HEDDLE_TASK_INDEX"]),
    int(os.environ["HEDDLE_TASK_COUNT"]),
)
with open("text", "rb") as text:
    lines = itertools.islice(text, index, None, tasks)
    counts = Counter(word for line in lines for word in line.split())

partitions = defaultdict[int, bytearray](bytearray)
for word, count in counts.items():
    # Not hash(), which differs from one process to the next.
    partition = zlib.crc32(word) % int(os.environ["HEDDLE_PARTITIONS"])
    partitions[partition] += b"%d %s\n" % (count, word)
for partition, data in partitions.items():
    Path(os.environ["HEDDLE_OUTPUTS"], "sum", str(partition)).write_bytes(data)
