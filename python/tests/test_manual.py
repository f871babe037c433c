"""The manual is true: its examples run, its commands parse, and its links lead somewhere."""

import functools
import itertools
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import pytest
from conftest import CHECKOUT, run
from manual import Page, Step, heddle_lines

INDEX = CHECKOUT / "README.md"
PATHS = [INDEX, CHECKOUT / "CONTRIBUTING.md", *CHECKOUT.glob("docs/**/*.md")]
PAGES = {path: Page(path) for path in sorted(PATHS)}
# What might change the machine is never started, even if its mark was forgotten.
UNSAFE = re.compile(
    r"(?<![\w-])(sudo|cargo|apt|dpkg|pip|systemctl|HEDDLE_HOME)\b"
    r"|\bheddle (init|join|agent|scheduler|restore)\b"
    r"|(?<![\w.}])/(etc|var|run|srv|usr/local)/"
)

pytestmark = pytest.mark.skipif(
    not shutil.which("heddle") or os.geteuid() != 0,
    reason="it needs root, and the `heddle` program on PATH",
)


def steps_to_run(page: Page) -> list[Step]:
    blocks = (block for block in page.blocks if not block.is_excused)
    # Settings with a whole path are the machine's own. They are checked, and not saved.
    blocks = (block for block in blocks if not (block.settings and "/" in str(block.file)))
    return [step for block in blocks for step in block.steps()]


@pytest.fixture
def folder() -> Iterator[Path]:
    # Not in /tmp, since a container has its own.
    with tempfile.TemporaryDirectory(prefix="pytest-", dir="/var/cache") as name:
        Path(name).chmod(0o755)
        yield Path(name)


def follow(steps: list[Step], folder: Path) -> None:
    """Runs them in one shell, on a cluster of their own that has no network but its loopback."""
    for step in steps:
        assert not UNSAFE.search(step.code), f"{step.place} needs a mark: <!-- not run: WHY -->"
    work = folder / "work"
    shutil.copytree(CHECKOUT / "configs/examples", work / "configs/examples")
    shutil.copy(CHECKOUT / "LICENSE", work)
    work.chmod(0o777)
    # An empty credential keeps this machine's own client.toml out of it.
    (folder / "client.toml").touch()
    env = {
        "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}:/usr/sbin",
        "LANG": "C.UTF-8",
        "HOME": str(work),
        "HEDDLE_HOME": str(folder / "home"),
        "HEDDLE_CREDENTIAL": str(folder),
        "PYTHONDONTWRITEBYTECODE": "1",
    }
    script = ["set -eo pipefail", "umask 022", "ip link set lo up"]
    script.append("heddle local start --node-mem 4G --node-cpus 4")
    for number, step in enumerate(steps):
        code = step.code
        if step.status:
            code = f"status=0; {{ {code}\n}} || status=$?; test $status = {step.status}"
        script += [f"exec >{folder}/{number}.out 2>&1", code]
    try:
        shell = ("timeout", "100", "unshare", "--net", "bash", "-c", "\n".join(script))
        done = subprocess.run(shell, cwd=work, env=env, stdin=subprocess.DEVNULL)
    finally:
        run("heddle", "local", "stop", env=env)

    outputs = [folder / f"{number}.out" for number in range(len(steps))]
    begun = [(it, out.read_text()) for it, out in zip(steps, outputs, strict=True) if out.exists()]
    assert begun, "the cluster did not start"
    last, output = begun[-1]
    assert done.returncode == 0, f"{last.place} ended otherwise:\n{last.code}\n{output}"
    assert last is steps[-1], f"{last.place} left the shell"
    for step, output in begun:
        assert step.matches(output), f"{step.place} printed otherwise:\n{step.code}\n{output}"


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES.values() if steps_to_run(page)],
    ids=lambda page: str(page.path.relative_to(CHECKOUT)),
)
def test_its_examples_run(page: Page, folder: Path) -> None:
    follow(steps_to_run(page), folder)


@pytest.mark.parametrize(
    ("step", "complaint"),
    [
        (Step("here", "heddle run -- false\ntrue"), "ended otherwise"),
        (Step("here", "heddle run -- true", status=137), "ended otherwise"),
        (Step("here", "heddle run -- echo 41", shown="42\n"), "printed otherwise"),
        (Step("here", "echo sudo"), "needs a mark"),
    ],
    ids=["failure", "success", "output", "unsafe"],
)
def test_a_false_example_is_caught(step: Step, complaint: str, folder: Path) -> None:
    with pytest.raises(AssertionError, match=complaint):
        follow([step], folder)


@functools.cache
def parse(*arguments: str) -> str:
    """The parser reads every flag and value before `--help`, and then nothing is done."""
    # Were `--help` taken for a word of a job's command, this keeps the job from any cluster.
    env = {"PATH": os.environ["PATH"], "HEDDLE_HOME": "/dev/null", "HEDDLE_SERVER": "/dev/null"}
    said = run("heddle", *arguments, "--help", env=env)
    assert "Usage: heddle" in said
    return said


def test_every_command_is_understood() -> None:
    for page in PAGES.values():
        for block in page.blocks:
            if block.is_excused and block.language in ("sh", "console"):
                for words in (it for step in block.steps() for it in heddle_lines(step.code)):
                    parse(*itertools.takewhile(lambda word: word != "--", words))
            elif block.language == "python":
                compile(block.text, block.place, "exec")
        for words in page.mentions():
            said = parse(*itertools.takewhile(re.compile("[a-z]+").fullmatch, words))
            for flag in filter(re.compile("--[a-z-]+").fullmatch, words):
                assert re.search(rf"{flag}(?![\w-])", said), f"{page.path}: heddle {words}"


def test_every_file_is_read(folder: Path) -> None:
    for page in PAGES.values():
        code = [step.code for step in steps_to_run(page)]
        for block in page.blocks:
            if block.settings:
                (folder / "draft.toml").write_text(block.text)
                run("heddle", "config", "check", "--for", block.settings, folder / "draft.toml")
            elif block.language == "toml" or (block.file and not block.is_excused):
                name = Path(block.file or "").stem
                users = [it for it in code if name and name in it and block.text not in it]
                assert users, f"{block.place}: no example that runs uses this file"


def test_every_link_leads_somewhere_and_the_index_to_every_page() -> None:
    listed, broken = {INDEX}, []
    for path, page in PAGES.items():
        for link in page.links():
            name, _, anchor = link.partition("#")
            target = (path.parent / name).resolve() if name else path
            if not target.exists() or (anchor and anchor not in PAGES[target].anchors()):
                broken.append(f"{path}: {link}")
            if path == INDEX:
                listed.add(target)
    assert not broken, "\n".join(broken)
    assert not PAGES.keys() - listed


def test_the_code_names_only_pages_that_exist() -> None:
    folders = (it for it in CHECKOUT.iterdir() if it.name not in ("target", ".git"))
    sources = ("--include=*.rs", "--include=*.py", "--include=*.toml", "--include=*.proto")
    sources += ("--include=*.yml", "--include=*.java", "--include=*.service")
    for found in run("grep", "-roE", *sources, r"\bdocs/[a-z/]+\.md", *folders).splitlines():
        assert (CHECKOUT / found.rpartition(":")[2]).exists(), found
