//! Explains a command's own complaint about a file, where the cause is how files reach a job.

use std::{
    ffi::OsStr,
    os::unix::ffi::OsStrExt,
    path::{Component, Path},
};

use heddle_proto::{text, v1};

/// A container has its own of each.
const PRIVATE: [&str; 3] = ["/tmp", "/var/tmp", "/dev/shm"];

#[derive(Clone, Copy)]
pub struct Hints<'a> {
    pub spec: &'a v1::ContainerSpec,
    /// Each task is sent files of its own.
    pub has_task_files: bool,
}

impl Hints<'_> {
    /// For a command that has failed. `item` is empty unless it was a task.
    pub fn on(self, item: &[u8], stderr: &str) -> Option<String> {
        if !self.spec.cwd.is_empty() {
            return None;
        }
        let arguments = self.spec.command.iter().skip(1).map(|word| (&word[..], false));
        let mut words = arguments.chain((!self.has_task_files).then_some((item, true)));
        let unsent = words.find_map(|(word, is_item)| {
            let path = Path::new(OsStr::from_bytes(word));
            (self.lacks(path) && is_named(path, stderr) && path.exists()).then(|| {
                let name = text::shorten(&path.to_string_lossy(), 100);
                let source = if is_item { "{}" } else { &name };
                format!(
                    "'{name}' is here, but a job has its own work directory and /tmp: send it \
                     with --file {source}, or use --cwd . if the node has your files"
                )
            })
        });
        let has_files = self.has_task_files || !self.spec.local_resources.is_empty();
        let wrote = has_files && !self.spec.read_only && stderr.contains("Read-only file system");
        unsent.or(wrote.then(|| {
            "what --file and --archive bring is read-only: to work inside a folder, have the job \
             copy it first, with `cp -rL`"
                .into()
        }))
    }

    fn lacks(self, path: &Path) -> bool {
        let is_sent = |name: &OsStr| {
            self.spec.local_resources.iter().any(|resource| resource.name == name.as_bytes())
        };
        match path.components().find(|part| *part != Component::CurDir) {
            Some(Component::Normal(first)) => !is_sent(first),
            Some(Component::RootDir) => {
                PRIVATE.iter().any(|dir| path.parent().is_some_and(|it| it.starts_with(dir)))
            }
            _ => false,
        }
    }
}

/// As a whole word, or as the end of a longer path.
fn is_named(path: &Path, stderr: &str) -> bool {
    let name = path.strip_prefix(".").unwrap_or(path).to_string_lossy();
    let is_edge = |next: Option<char>| next.is_none_or(|it| !it.is_alphanumeric() && it != '_');
    stderr.match_indices(&*name).any(|(at, _)| {
        is_edge(stderr[..at].chars().next_back())
            && is_edge(stderr[at + name.len()..].chars().next())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The test runs in the crate's folder.
    fn hint(command: &str, sent: &str, item: &str, stderr: &str) -> String {
        let resource = |name: &str| v1::LocalResource { name: name.into(), ..Default::default() };
        let spec = &v1::ContainerSpec {
            command: command.split(' ').map(Into::into).collect(),
            local_resources: sent.split_terminator(' ').map(resource).collect(),
            ..Default::default()
        };
        Hints { spec, has_task_files: sent == "{}" }.on(item.as_bytes(), stderr).unwrap_or_default()
    }

    #[test]
    fn a_file_that_was_left_here_is_named_with_the_flag_that_sends_it() {
        let missing = "can't open file '/work/Cargo.toml': No such file or directory";
        assert!(hint("cat ./Cargo.toml", "", "", missing).contains("--file ./Cargo.toml"));
        assert!(hint("cat {}", "", "Cargo.toml", missing).contains("--file {}"));
        for (command, sent, item, stderr) in [
            ("cat Cargo.toml", "Cargo.toml", "", missing),
            ("cat {}", "{}", "Cargo.toml", missing),
            ("cat Cargo.toml", "", "", "out of paper"),
            ("cat src/lib.rs", "src", "", "src/lib.rs: bad"),
            ("cat src", "", "", "mysrc and src_2 are bad"),
            ("cat absent", "", "", "absent: No such file"),
            ("ls . /etc /tmp", "", "", "ls: . /etc /tmp."),
        ] {
            assert_eq!(hint(command, sent, item, stderr), "", "{command}");
        }
    }

    #[test]
    fn a_write_to_what_was_sent_is_explained() {
        let refused = "can't create a.o: Read-only file system";
        assert!(hint("make -C src", "src", "", refused).contains("cp -rL"));
        assert_eq!(hint("touch /a.o", "", "", refused), "");
    }
}
