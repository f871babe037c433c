"""Prints a package's public API as facts. It reads the source, and imports nothing."""

import ast
import re
import sys
from collections.abc import Iterator
from pathlib import Path

Facts = Iterator[str]
Module = dict[str, ast.stmt]


def definitions(file: Path) -> Module:
    found: Module = {}
    for node in ast.parse(file.read_text()).body:
        match node:
            case ast.ClassDef(name) | ast.FunctionDef(name):
                found[name] = node
            case ast.Assign([ast.Name(name)]) | ast.AnnAssign(ast.Name(name)):
                found[name] = node
    return found


MODULES = {
    file.stem: definitions(file) for file in sorted(Path(sys.argv[1]).glob("*.py"))
}


def is_keywords(node: ast.stmt) -> bool:
    return isinstance(node, ast.ClassDef) and any(
        it.arg == "total" for it in node.keywords
    )


def find(name: str, keywords: bool = False) -> ast.stmt | None:
    name = name.rpartition(".")[2]
    nodes = (module[name] for module in MODULES.values() if name in module)
    return next((node for node in nodes if is_keywords(node) == keywords), None)


def spell(annotation: ast.expr | None) -> str:
    """Without the package's own names for types, which may change."""

    def meaning(word: re.Match[str]) -> str:
        match find(word[0]):
            case ast.Assign(value=ast.BinOp() | ast.Subscript() as value):
                return spell(value)
        return word[0]

    return (
        re.sub(r"[\w.]+", meaning, ast.unparse(annotation)) if annotation else "object"
    )


def takes(subject: str, annotation: ast.expr | None) -> str:
    kinds = re.sub(
        r"Literal\[(.*?)\]", lambda it: it[1].replace(", ", " | "), spell(annotation)
    )
    return f"{subject} takes {{{kinds}}}"


def keywords(subject: str, name: str) -> Facts:
    if isinstance(node := find(name, keywords=True), ast.ClassDef):
        for base in node.bases:
            yield from keywords(subject, ast.unparse(base))
        for field in node.body:
            if isinstance(field, ast.AnnAssign):
                yield takes(
                    f"{subject}({ast.unparse(field.target)}=)", field.annotation
                )


def function(subject: str, node: ast.FunctionDef) -> Facts:
    yield subject
    is_property = any("property" in ast.unparse(it) for it in node.decorator_list)
    yield f"{subject}{':' if is_property else ' returns'} {spell(node.returns)}"
    given = node.args
    placed = [
        it for it in given.posonlyargs + given.args if it.arg not in ("self", "cls")
    ]
    # Only the package makes an object that needs one of its private ones.
    if node.name == "__init__" and any(spell(it.annotation) == "Link" for it in placed):
        return
    defaults = (
        [None] * (len(placed) - len(given.defaults))
        + given.defaults
        + given.kw_defaults
    )
    for argument, default in zip(placed + given.kwonlyargs, defaults, strict=True):
        named = f"{subject}({argument.arg}=)"
        yield takes(named, argument.annotation)
        yield (
            f"{named} is {ast.unparse(default)}"
            if default
            else f"{subject} ! {argument.arg}"
        )
    yield from (f"{subject}(#{at}) is {it.arg}" for at, it in enumerate(placed, 1))
    if given.vararg:
        yield f"{subject}(*)"
    if given.kwarg:
        unpacked = re.fullmatch(r"Unpack\[(.*)\]", spell(given.kwarg.annotation))
        yield from keywords(subject, unpacked[1]) if unpacked else [f"{subject}(**)"]


def class_(subject: str, node: ast.ClassDef) -> Facts:
    yield from (f"{subject} is a {ast.unparse(base)}" for base in node.bases)
    for member in node.body:
        match member:
            case ast.FunctionDef(name) if not name.startswith("_") or name.endswith(
                "__"
            ):
                yield from function(f"{subject}.{name}", member)
            case ast.AnnAssign(ast.Name(name), annotation) if not name.startswith("_"):
                yield f"{subject}.{name}: {spell(annotation)}"
    for part in ast.walk(node):
        match part:
            case ast.Attribute(ast.Name("self"), name, ast.Store()) if (
                not name.startswith("_")
            ):
                yield f"{subject}.{name}"


def package() -> Facts:
    for stem, module in MODULES.items():
        listed = module.get("__all__")
        if not isinstance(listed, ast.Assign) or re.match("_[a-z]", stem):
            continue
        for name in ast.literal_eval(listed.value):
            yield (subject := f"heddle.{stem}.{name}".replace(".__init__", ""))
            match module.get(name) or find(name):
                case ast.ClassDef() as node:
                    yield from class_(subject, node)
                case ast.FunctionDef() as node:
                    yield from function(subject, node)


print(*package(), sep="\n")
