"""Which scheduler to talk to, and as whom. The rules are those of the `heddle` program."""

import os
import re
import tomllib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from heddle._errors import Error

_USUAL_SOCKETS = (Path("/run/heddle/scheduler.sock"), Path("/run/heddle/node.sock"))
_IDENTITY = ("token_file", "certificate", "key")
_PATHS = ("authority", *_IDENTITY)
_MAX_FILE = 1 << 20
_HOST = re.compile(r"(?:([\w.-]{1,253})|\[([\da-fA-F:.]+)]):(\d{1,5})", re.ASCII)

Servers = str | os.PathLike[str] | Sequence[str]
_Settings = dict[str, Any]


class Host(NamedTuple):
    name: str
    port: int

    def __str__(self) -> str:
        return f"[{self.name}]:{self.port}" if ":" in self.name else f"{self.name}:{self.port}"


Address = Path | Host


@dataclass(frozen=True, repr=False)
class Destination:
    """Schedulers of one cluster. A socket needs nothing else."""

    addresses: list[Address]
    authority: Path | None = None
    token: str | None = None
    certificate: Path | None = None
    key: Path | None = None


def find(server: Servers | None, credential: str | os.PathLike[str] | None) -> Destination | None:
    """None stands for the local cluster."""
    # Whoever names a credential must never be taken for somebody else.
    environment = {} if credential else dict(os.environ)
    variables = {key: environment.get(f"HEDDLE_{key.upper()}") for key in ("server", *_PATHS)}
    given = variables | ({"server": server} if server else {})
    settings = _checked({key: value for key, value in given.items() if value}, Path())
    if not _are_sockets(settings):
        settings = _over(settings, _configured(credential or os.environ.get("HEDDLE_CREDENTIAL")))
    if credential and ("server" not in settings or _are_sockets(settings)):
        raise Error("a credential is for a scheduler at HOST:PORT: on a socket you are your uid")
    if "server" not in settings:
        usual = () if os.environ.get("HEDDLE_HOME") else _USUAL_SOCKETS
        return next((Destination([path]) for path in usual if os.path.exists(path)), None)
    if _are_sockets(settings):
        return Destination(settings["server"])
    if "authority" not in settings:
        raise Error(
            "a scheduler at HOST:PORT needs a credential: an administrator makes one with "
            "`heddle credential`, and `credential=` names its folder"
        )
    token = environment.get("HEDDLE_TOKEN", "").strip() or None
    if token is None and "token_file" in settings:
        token = read(settings["token_file"]).strip()
    if token is not None and not re.fullmatch(r"[!-~]+", token):
        raise Error("the token is malformed: check that it was copied whole")
    certificate = settings.get("certificate")
    key = settings.get("key", certificate)
    return Destination(settings["server"], settings["authority"], token, certificate, key)


def read(path: Path) -> str:
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(_MAX_FILE + 1)
    except (OSError, ValueError) as error:
        raise Error(f"cannot read {path}: {error}") from None
    if len(text) > _MAX_FILE:
        raise Error(f"{path} is larger than 1 MiB, the limit for settings and credentials")
    return text


def address(text: str) -> Address:
    if text.startswith("unix:"):
        if path := text.removeprefix("unix:").removeprefix("//"):
            return Path(path).absolute()
    elif text and ":" not in text.split("/")[0]:
        return Path(text).absolute()
    elif (found := _HOST.fullmatch(text)) and int(found[3]) < 1 << 16:
        return Host(found[1] or found[2], int(found[3]))
    raise Error(f"{text!r} is not a scheduler's address: write HOST:PORT, or a socket's path")


def _are_sockets(settings: _Settings) -> bool:
    return "server" in settings and all(isinstance(it, Path) for it in settings["server"])


def _over(stronger: _Settings, weaker: _Settings) -> _Settings:
    """Who the caller is comes whole from one or the other."""
    has_identity = "token_file" in stronger or "certificate" in stronger
    identity = stronger if has_identity else weaker
    rest = {key: value for key, value in (weaker | stronger).items() if key not in _IDENTITY}
    return rest | {key: identity[key] for key in _IDENTITY if key in identity}


def _configured(credential: str | os.PathLike[str] | None) -> _Settings:
    if credential:
        return _load(Path(credential), required=True)
    own = Path(os.path.expanduser("~/.config/heddle"))
    return _over(_load(own, required=False), _load(Path("/etc/heddle"), required=False))


def _load(folder: Path, *, required: bool) -> _Settings:
    main, drop_ins = folder / "client.toml", folder / "client.toml.d"
    files = [main] if required or os.path.exists(main) else []
    files += sorted(drop_ins.glob("[!.]*.toml")) if os.path.isdir(drop_ins) else []
    settings: _Settings = {}
    for file in files:
        text = read(file)
        try:
            settings |= _checked(tomllib.loads(text), folder)
        except (ValueError, RecursionError, Error) as error:
            raise Error(f"{file}: {error}") from None
    return settings


def _checked(written: _Settings, folder: Path) -> _Settings:
    settings: _Settings = {}
    for key, value in written.items():
        if key == "server":
            words = value if isinstance(value, list | tuple) else str(value).split(",")
            if not words:
                raise Error("`server` names no scheduler")
            settings[key] = [address(str(word).strip()) for word in words]
        elif key not in _PATHS:
            raise Error(f"there is no setting `{key}`")
        elif isinstance(value, str):
            settings[key] = (folder / value).absolute()
        else:
            raise Error(f"`{key}` is a path in quotes")
    return settings
