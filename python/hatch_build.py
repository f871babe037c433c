"""Generates `heddle.v1` from ../proto, in every build or when it is run."""

import os
import tempfile
from pathlib import Path
from typing import Any

from grpc_tools import protoc
from hatchling.builders.hooks.plugin.interface import BuildHookInterface

PROTO = Path(__file__).resolve().parent.parent / "proto"
PACKAGE = Path(__file__).resolve().parent / "src/heddle/v1"
NAMES = ("dag", "files", "master", "queues", "scheduler", "tasks", "types", "usage")


def generate() -> None:
    PACKAGE.mkdir(exist_ok=True)
    (PACKAGE / "__init__.py").touch()
    # Each file is replaced whole, since a test may be importing it.
    with tempfile.TemporaryDirectory(dir=PACKAGE.parents[2]) as out:
        sources = [f"{PROTO}/heddle/v1/{name}.proto" for name in NAMES]
        flags = [f"--proto_path={PROTO}", f"--python_out={out}", f"--pyi_out={out}"]
        if protoc.main(["protoc", *flags, *sources]) != 0:
            raise SystemExit(f"cannot compile {PROTO}")
        for made in Path(out, "heddle/v1").iterdir():
            os.replace(made, PACKAGE / made.name)


class Stubs(BuildHookInterface):  # type: ignore[type-arg]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        # A source distribution carries them already.
        if not Path(self.root, "PKG-INFO").exists():
            generate()


if __name__ == "__main__":
    generate()
