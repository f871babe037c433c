"""DAGs that are built in Python."""

import sys
from pathlib import Path

import pytest
from conftest import CHECKOUT, run

import heddle


def test_a_graph_that_cannot_be_is_refused_here():
    dag = heddle.Dag()
    dag.edge(dag.vertex("a", ["true"]), dag.vertex("b", ["true"]), "order")
    for mistake, said in [
        (lambda: dag.vertex("a", ["true"]), "already a vertex"),
        (lambda: dag.vertex("c", ["true"], tasks=1, items=[1]), "cannot go with items"),
        (lambda: dag.edge("a", "c", "order"), "no vertex 'c'"),
        (lambda: dag.edge("a", "b", "order"), "already joins"),
        (lambda: dag.edge("b", "a", "all"), "one-to-one"),
        (lambda: dag.edge("b", "a", "order") or dag._plan({}), "cycle: a -> b -> a"),
    ]:
        with pytest.raises(ValueError, match=said):
            mistake()


def test_a_graph_fails_whole_and_is_resumed(client, shared, tmp_path):
    (tmp_path / "last.py").write_text(
        "import os, pathlib\n"
        "from heddle import worker\n"
        "def last(task):\n"
        "    worker.progress(0.5)\n"
        "    assert task.position == 0 or os.path.exists(os.environ['MENDED'])\n"
        "    (part,) = pathlib.Path(task.inputs, 'first').iterdir()\n"
        "    pathlib.Path(f'out-{task.position}').write_text(f'{part.read_text()}/{task.tasks}')\n"
        "worker.serve(last)\n"
    )
    for name in "ab":
        (tmp_path / name).write_text(name * 2)
    dag = heddle.Dag(mem="64M", retries=1, env={"MENDED": str(shared / "mended")})
    files = [tmp_path / "last.py", Path(heddle.__file__).parent]
    python = ["/usr/bin/python3", "-m", "last"]
    last = dag.vertex("last", python, worker=True, slots=1, files=files, outputs=["out-*"])
    copy = ["sh", "-c", 'cp "$0" "$HEDDLE_OUTPUTS/last/0"', "{}"]
    first = dag.vertex("first", copy, items=[tmp_path / "a", tmp_path / "b"], files=["{}"], slots=1)
    dag.edge(first, last, "one-to-one")

    failed = client.submit_dag(dag)
    assert failed.wait().vertices["last"].state == "failed"
    with pytest.raises(heddle.Error, match="did not succeed"):
        failed.fetch(tmp_path / "out")
    assert not (tmp_path / "out").exists()
    (shared / "mended").touch()
    resumed = client.submit_dag(dag, resume=failed.id)
    fetched = {path.name: path.read_text() for path in resumed.fetch(tmp_path / "out")}
    assert fetched == {"out-0": "aa/2", "out-1": "bb/2"}
    earlier = {(it.vertex, it.index): it.container for it in failed.results()}
    later = {(it.vertex, it.index): it.container for it in resumed.results()}
    assert (later["first", 1], len(later)) == (earlier["first", 1], 4)
    assert later["last", 1] != earlier["last", 1]


def test_the_example_of_a_shared_session_runs(cluster):
    *counts, reuse = run(sys.executable, CHECKOUT / "configs/examples/session.py").splitlines()
    assert [int(line.split()[0]) for line in counts] == [168, 1229, 9592]
    assert int(reuse.split()[-2]) < 27
