//! The `heddle` Python package.

use std::{fs, path::Path, process::Command};

use heddle_compat::{Facts, in_checkout, surface};

fn facts(package: &Path) -> Facts {
    let script = in_checkout("compat/tests/surfaces/python.py");
    let output = Command::new("/usr/bin/python3").arg(script).arg(package).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap().lines().map(String::from).collect()
}

#[test]
fn the_python_api_is_kept() {
    surface("python", &facts(&in_checkout("python/src/heddle")));
}

#[test]
fn a_breach_of_the_python_api_is_found() {
    let original = "
__all__ = ['Client']
Size = int | str
class Options(TypedDict, total=False):
    mem: Size
class Client(Base):
    def run(self, command: str, wait: bool = True, **options: Unpack[Options]) -> int: ...
";
    let read = |text: &str| {
        let dir = tempfile::tempdir().unwrap();
        fs::write(dir.path().join("__init__.py"), text).unwrap();
        facts(dir.path())
    };
    let edits = [
        ("mem: Size", "mem: Size\n    cpus: float", None),
        ("int | str", "int | float | str", None),
        ("= True,", "= True, more: int = 0,", None),
        ("'Client'", "", Some("heddle.Client")),
        ("(Base)", "", Some("Base")),
        ("def run", "def start", Some("Client.run")),
        ("mem:", "memory:", Some("run(mem=)")),
        ("int | str", "int", Some("run(mem=) takes str")),
        (" = True", "", Some("Client.run ! wait")),
        ("True", "False", Some("run(wait=)")),
        ("self,", "self, first: int,", Some("run(#1)")),
        ("str, wait", "str, *, wait", Some("run(#2)")),
        ("-> int", "-> str", Some("returns int")),
    ];
    super::try_edits(original, read, &edits);
}
