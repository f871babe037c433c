"""Reads the manual's Markdown. CONTRIBUTING.md describes the marks that a block may have."""

import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

FENCE = re.compile(
    r"^(?: *<!-- (?P<mark>[^\n]*) -->\n\n?)?"
    r"(?P<indent> *)```(?P<language>\w*)\n(?P<text>.*?)^(?P=indent)```$",
    re.MULTILINE | re.DOTALL,
)
FILE_NAME = re.compile(r"(?:#|//|<!--) ([\w/.-]+\.\w+)(?: -->)?\n")
PROMPT = re.compile(r"^\$ ((?:.*\\\n)*.*)\n", re.MULTILINE)
SETTINGS = re.compile(r"\b(scheduler|agent|executor|client)\.toml")
NUMBER = r"\d+(?:\.\d+)?"
# Where one command ends and another begins, and what may stand before a program's name.
SEPARATOR = re.compile(r"[;&|()]+")
PREFIX = re.compile(r"sudo|time|do|then|\w+=.*")


@dataclass
class Step:
    """Shell code, and what must come of it."""

    place: str
    code: str
    status: int = 0
    shown: str | None = None
    varies: bool = False

    def matches(self, output: str) -> bool:
        if self.shown is None:
            return True
        if self.varies:
            first_lines = (text.partition("\n")[0] for text in (self.shown, output))
            shown, printed = (re.sub(NUMBER, "0", line).split() for line in first_lines)
            return shown == printed
        pattern = ".*".join(map(re.escape, self.shown.split("...")))
        return re.fullmatch(pattern, output, re.DOTALL) is not None


@dataclass
class Block:
    place: str
    language: str
    text: str
    mark: str

    @property
    def is_excused(self) -> bool:
        return self.mark.startswith("not run: ") or self.text.startswith("cargo xtask ")

    @property
    def file(self) -> str | None:
        """The name under which a reader would save it."""
        named = FILE_NAME.match(self.text)
        return named[1] if named else None

    @property
    def settings(self) -> str | None:
        """Whose settings it holds."""
        named = SETTINGS.search(self.file or "")
        return named[1] if named else None

    def steps(self) -> list[Step]:
        if self.file:
            return [Step(self.place, f"printf %s {shlex.quote(self.text)} >{self.file}")]
        match self.language:
            case "sh":
                return [Step(self.place, self.text)]
            case "python":
                return [Step(self.place, f"python3 -c {shlex.quote(self.text)}")]
            case "console":
                return self._dialogue()
        assert self.language in ("text", "yaml"), f"{self.place}: begin it with its file's name"
        return []

    def _dialogue(self) -> list[Step]:
        before, *parts = PROMPT.split(self.text)
        assert not before, f"{self.place}: begin it with a $ and a command"
        steps: list[Step] = []
        for code, shown in zip(parts[::2], parts[1::2], strict=True):
            if code == "echo $?":
                steps[-1].status = int(shown)
            else:
                steps.append(Step(self.place, code, 0, shown, self.mark == "output varies"))
        return steps


class Page:
    def __init__(self, path: Path) -> None:
        self.path = path
        source = path.read_text()
        self.prose = FENCE.sub("", source)
        assert "```" not in self.prose, f"{path} has a fence that is not understood"
        self.blocks = []
        for it in FENCE.finditer(source):
            line = source.count("\n", 0, it.start("text"))
            text = re.sub(f"(?m)^{it['indent']}", "", it["text"])
            text = text.replace("cargo xtask run", "heddle run")
            self.blocks.append(Block(f"{path}:{line}", it["language"], text, it["mark"] or ""))

    def links(self) -> list[str]:
        """Those that lead into the checkout."""
        targets = re.findall(r"\]\(([^)\s]+)\)", re.sub(r"`[^`]*`", "", self.prose))
        return [target for target in targets if "://" not in target]

    def anchors(self) -> set[str]:
        """As GitHub makes them."""
        headings = re.findall(r"^#+ (.*)", self.prose, re.MULTILINE)
        return {re.sub(r"[^\w -]", "", it.lower()).replace(" ", "-") for it in headings}

    def mentions(self) -> list[list[str]]:
        """The arguments of each `heddle` command that a sentence or a table names."""
        spans = (span.split() for span in re.findall(r"`([^`]*)`", self.prose))
        return [
            words[words.index("heddle") + 1 :]
            for words in spans
            if words[:1] == ["heddle"] or words[:2] == ["sudo", "heddle"]
        ]


def heddle_lines(code: str) -> Iterator[list[str]]:
    """The arguments of each `heddle` command in some shell code."""
    code = code.replace("\\\n", "")
    for line in (line for line in code.splitlines() if "heddle" in line):
        lexer = shlex.shlex(line, posix=True, punctuation_chars=True)
        lexer.whitespace_split = True
        commands: list[list[str]] = [[]]
        for word in lexer:
            if SEPARATOR.fullmatch(word):
                commands.append([])
            elif word in ("<", ">", ">>"):
                next(lexer)
            elif commands[-1] or not PREFIX.fullmatch(word):
                commands[-1].append(word)
        yield from (words[1:] for words in commands if words and Path(words[0]).name == "heddle")
