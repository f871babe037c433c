"""The frames, the registry, and workers in Python and Java."""

import io
import random
import shutil
from pathlib import Path

import pytest
from conftest import CHECKOUT, run

import heddle
from heddle import _frames, registry, worker


def test_frames_come_back_as_they_were_written_and_damage_is_only_ever_an_error():
    draw = random.Random(1)
    for _ in range(2000):
        fields = [
            draw.randbytes(draw.choice([0, 1, 4, 300])) for _ in range(draw.randrange(1, 9, 2))
        ]
        pipe = io.BytesIO()
        _frames.write(pipe, *fields)
        frame = pipe.getvalue()
        message = (fields[0], list(zip(fields[1::2], fields[2::2], strict=True)))
        twice = io.BytesIO(frame * 2)
        assert [_frames.read(twice) for _ in range(3)] == [message, message, None]

        with pytest.raises(heddle.Error, match="cut short"):
            _frames.read(io.BytesIO(frame[: draw.randrange(1, len(frame))]))

        damaged = bytearray(frame)
        damaged[draw.randrange(len(frame))] = draw.randrange(256)
        try:
            kind, pairs = _frames.read(io.BytesIO(damaged))
        except heddle.Error:
            continue
        flat = [field for pair in pairs for field in pair]
        assert damaged.startswith(_frames.join(_frames.join(kind, *flat)))

    with pytest.raises(heddle.Error, match="4 MiB"):
        _frames.read(io.BytesIO(b"\xff" * 8))


def test_the_registry_drops_what_its_scope_no_longer_covers():
    def handle(task):
        if task.item == b"fill":
            registry.put("promoted", 0, "vertex")
            for scope in ("vertex", "dag", "session"):
                registry.put(scope, 1, scope)
            registry.put("promoted", 1, "session")
        return " ".join(
            key for key in ("vertex", "dag", "session", "promoted") if registry.get(key)
        )

    tasks, answers = io.BytesIO(), io.BytesIO()
    for item, changed in [(b"fill", b"dag"), (b"", b"none"), (b"", b"vertex"), (b"", b"dag")]:
        fixed = b"task job j vertex v index 0 attempt 1 unknown name".split()
        _frames.write(tasks, *fixed, b"item", item, b"changed", changed)
    _frames.write(tasks, b"exit", b"reason", b"")
    tasks.seek(0)
    worker._converse(handle, tasks, answers)
    answers.seek(0)

    assert _frames.read(answers) == (b"ready", [(b"version", b"1")])
    said = [dict(pairs) for _, pairs in iter(lambda: _frames.read(answers), None)]
    assert [(done[b"value"], done[b"cached"]) for done in said] == [
        (b"vertex dag session promoted", b"1"),
        (b"vertex dag session promoted", b"0"),
        (b"dag session promoted", b"0"),
        (b"session promoted", b"0"),
    ]
    assert [registry.delete(key) for key in ("session", "promoted", "dag")] == [True, True, False]
    with pytest.raises(ValueError, match="not a scope"):
        registry.put("key", 1, "job")


def test_a_task_of_a_dag_knows_its_edges_and_reports_only_while_it_runs():
    def handle(task):
        worker.progress()
        worker.progress(0.25)
        return repr((task.tasks, task.inputs, task.outputs, task.partitions, registry.get("old")))

    registry.put("old", 1, "session")
    tasks, answers = io.BytesIO(), io.BytesIO()
    fixed = b"task job j vertex v index 0 attempt 1 item 0 changed session".split()
    _frames.write(tasks, *fixed, *b"count 8 outputs /o partitions a=2 partitions b-c=3".split())
    tasks.seek(0)
    worker._converse(handle, tasks, answers)
    worker.progress(1)
    answers.seek(0)

    _, *beats, (_, done) = iter(lambda: _frames.read(answers), None)
    assert beats == [(b"progress", []), (b"progress", [(b"fraction", b"0.250000")])]
    assert dict(done)[b"value"] == b"(8, '', '/o', {'a': 2, 'b-c': 3}, None)"


def test_a_worker_of_ones_own_needs_only_the_standard_library(client, tmp_path):
    (tmp_path / "square.py").write_text(
        "from heddle import worker\n"
        "def square(task):\n"
        "    print(task.position, task.attempt, open(task.secrets[0]).read())\n"
        "    return str(int(task.item) ** 2)\n"
        "worker.serve(square)\n"
    )
    job = client.map(
        ["/usr/bin/python3", "-S", "-m", "square"],
        [3, "x", 4],
        worker=True,
        slots=1,
        files=[tmp_path / "square.py", Path(heddle.__file__).parent],
        secrets={"key": b"hush"},
    )
    first, bad, last = sorted(job.results(), key=lambda result: result.index)
    assert (first.value, first.stdout, last.value) == (b"9", b"0 1 hush\n", b"16")
    assert (bad.outcome, b"ValueError" in bad.stderr) == ("failed", True)
    assert first.container == bad.container != last.container


def test_one_jvm_serves_the_jobs_of_a_session(client, tmp_path):
    if not shutil.which("javac"):
        pytest.skip("it needs a JDK")
    source = CHECKOUT / "configs/examples/Worker.java"
    run("javac", "-Xlint:all", "-Werror", "-d", tmp_path / "classes", source)
    java = [
        "java",
        "-Xms32m",
        "-Xmx32m",
        "-XX:+AlwaysPreTouch",
        "-XX:+UseSerialGC",
        "-cp",
        "classes",
        "Worker",
    ]
    with client.session(min_held=1) as session:
        options = {"session": session.id, "files": [tmp_path / "classes"], "mem": "256M"}
        one = client.map(java, range(100, 20_001, 100), worker=True, slots=1, **options)
        first = list(one.results())
        two = client.map(java, [1_000_000, "many"], worker=True, slots=1, **options)
        good, bad = two.results()

    assert [first[0].value, first[99].value, good.value] == [
        b"100 25",
        b"10000 1229",
        b"1000000 78498",
    ]
    printed = b"".join(result.stdout for result in [*first, good]).decode()
    assert printed == f"making the sieve\nbeginning {one.id}\nbeginning {two.id}\n"
    assert len({result.container for result in [*first, good, bad]}) == 1
    assert (bad.outcome, b"NumberFormatException" in bad.stderr) == ("failed", True)
