"""Adds up the counts that the tasks of `count` sent here, and prints them."""

import os
import sys
from collections import Counter
from pathlib import Path

totals = Counter[bytes]()
for partition in Path(os.environ["HEDDLE_INPUTS"], "count").iterdir():
    for line in partition.read_bytes().splitlines():
        count, word = line.split()
        totals[word] += int(count)
for word, total in sorted(totals.items()):
    sys.stdout.buffer.write(b"%7d %s\n" % (total, word))
