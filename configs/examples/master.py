"""A master that counts primes in parts, and tries a part again if its container fails.

master.toml says how to run it.
"""

import os

import heddle

PARTS, WIDTH, SPARE_TRIES = int(os.environ.get("PARTS", "4")), 10_000, 3
COUNT = 'seq "$0" "$1" | factor | awk "NF == 2" | wc -l'

with heddle.Master() as master:
    waiting, done, failures = list(range(PARTS)), 0, 0
    running: dict[str, int] = {}
    master.ask(PARTS, mem="32M", cpus=0.5)
    for event in master.events():
        match event:
            case heddle.Granted(container):
                part = running[container] = waiting.pop()
                span = [str(part * WIDTH + 1), str((part + 1) * WIDTH)]
                master.start(container, ["sh", "-c", COUNT, *span])
            case heddle.Completed(container, succeeded=True):
                print(f"part {running.pop(container)}: heddle logs {container}")
                done += 1
                master.progress(done / PARTS)
                if done == PARTS:
                    master.finish()
            case heddle.Completed(container, record=record):
                failures += 1
                if failures > SPARE_TRIES:
                    master.finish(False, f"the last part to fail: {record['cause']}")
                else:
                    waiting.append(running.pop(container))
                    master.ask(1, mem="32M", cpus=0.5)
