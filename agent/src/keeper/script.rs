//! `launch_container.sh`, which repeats a launch by hand. The launch itself never reads it.

use std::{
    ffi::OsString,
    fs::File,
    io::{self, Write},
    os::unix::{ffi::OsStrExt, fs::OpenOptionsExt},
    path::{Path, PathBuf},
};

use serde_bytes::ByteBuf;

use super::folders::Home;
use crate::{dirs, ipc::keeper::Program};

const HEAD: &str = "#!/bin/bash
# Repeats this container's launch: its links, directory, environment and command, but not its
# limits or its mounts. Run it as the container's user.
set -e
umask 0027
";

/// To be called with the rights of the tenant, whose secrets the environment may hold.
pub fn write(Program { command, environment }: &Program, home: &Home) -> io::Result<()> {
    let script = compose(command, environment, &home.work.path, &home.cwd, &home.links);
    let path = home.work.path.join(dirs::SCRIPT);
    File::options().write(true).create_new(true).mode(0o700).open(path)?.write_all(&script)
}

fn compose(
    command: &[ByteBuf],
    environment: &[ByteBuf],
    work: &Path,
    cwd: &Path,
    links: &[(OsString, PathBuf)],
) -> Vec<u8> {
    let path = |path: &Path| quote(path.as_os_str().as_bytes());
    let mut script = Vec::from(HEAD);
    let mut add = |parts: &[&[u8]]| script.extend(parts.concat());
    for (name, target) in links {
        add(&[b"ln -sfT ", &path(target), b" ", &path(&work.join(name)), b"\n"]);
    }
    // Unlike `export`, this takes any name, and lets nothing of the caller's through.
    add(&[b"cd ", &path(cwd), b"\nexec /usr/bin/env -i -- \\\n"]);
    for variable in environment {
        add(&[b"  ", &quote(variable), b" \\\n"]);
    }
    // `env` would take such a program for one more variable.
    let has_equals = command.first().is_some_and(|program| program.contains(&b'='));
    add(&[if has_equals { b"  /usr/bin/nice -n 0 --" } else { b" " }]);
    for word in command {
        add(&[b" ", &quote(word)]);
    }
    add(&[b"\n"]);
    script
}

/// Between single quotes, every byte but the quote stands for itself.
fn quote(word: &[u8]) -> Vec<u8> {
    let pieces: Vec<_> = word.split(|&byte| byte == b'\'').collect();
    [b"'", &pieces.join(&br"'\''"[..])[..], b"'"].concat()
}

#[cfg(test)]
mod tests {
    use std::{
        fs,
        os::unix::{ffi::OsStringExt, fs::symlink},
        process::Command,
    };

    use proptest::{collection::vec, prelude::*, sample::select, test_runner::RngSeed};

    use super::*;

    fn word() -> impl Strategy<Value = Vec<u8>> {
        let special = select(&b"'\"\\$`!*?~#&;|<>(){}[]=- \t\r\n\x01\x7f"[..]);
        vec(prop_oneof![special, 1..=255u8], 0..12)
    }

    fn name() -> impl Strategy<Value = OsString> {
        word().prop_map(|mut word| {
            word.retain(|&byte| byte != b'/');
            word.push(b'x');
            OsString::from_vec(word)
        })
    }

    fn run(
        command: Vec<Vec<u8>>,
        variables: &[Vec<u8>],
        work: &Path,
        links: &[(OsString, PathBuf)],
    ) -> Vec<u8> {
        let command: Vec<_> = command.into_iter().map(ByteBuf::from).collect();
        let variables: Vec<_> = variables.iter().cloned().map(ByteBuf::from).collect();
        let script = work.join(dirs::SCRIPT);
        fs::write(&script, compose(&command, &variables, work, work, links)).unwrap();
        let output = Command::new("bash").arg(script).output().unwrap();
        assert_eq!(String::from_utf8_lossy(&output.stderr), "");
        output.stdout
    }

    fn terminated(words: &[Vec<u8>]) -> Vec<u8> {
        words.iter().flat_map(|word| [word, &b"\0"[..]].concat()).collect()
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 48,
            rng_seed: RngSeed::Fixed(4),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn bash_repeats_every_byte(
            arguments in vec(word(), 1..5),
            values in vec(word(), 1..5),
            (folder, link) in (name(), name()),
        ) {
            let root = tempfile::tempdir().unwrap();
            let work = fs::canonicalize(root.path()).unwrap().join(folder);
            fs::create_dir(&work).unwrap();
            let variables: Vec<_> = (b'0'..)
                .zip(values)
                .map(|(digit, value)| [&[b'-', digit, b'='], &value[..]].concat())
                .collect();
            let words = |words: &[&str]| words.iter().map(|&word| Vec::from(word)).collect::<Vec<_>>();

            let links = [(link.clone(), PathBuf::from("/usr/bin/printf"))];
            let program = [b"./", link.as_bytes()].concat();
            let command = [vec![program], words(&["%s\\0"]), arguments.clone()].concat();
            prop_assert_eq!(run(command, &variables, &work, &links), terminated(&arguments));

            symlink("/usr/bin/env", work.join("a=b")).unwrap();
            let seen = run(words(&["./a=b", "-0"]), &variables, &work, &[]);
            prop_assert_eq!(seen, terminated(&variables));
        }
    }
}
