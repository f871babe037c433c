//! What must hold of any packet that the executor takes from the agent. A property test and the
//! fuzz target both feed it.

use std::path::{Component, PathBuf};

use super::{
    executor::{Files, Request},
    walk::Root,
};
use crate::{
    cbor::{decode, encode},
    dirs,
};

/// Returns whether `packet` is a request.
///
/// # Panics
/// If it is one that has two meanings, or whose ids lead out of their place in Heddle's directories.
pub fn scrutinize_request(packet: &[u8]) -> bool {
    let Ok(request) = decode::<Request>(packet) else { return false };
    let again = encode(&request).and_then(|packet| decode::<Request>(&packet));
    assert_eq!(again.ok().as_ref(), Some(&request));
    if let Request::Launch(launch) = &request {
        assert!(launch.limits.ceiling() >= launch.limits.memory);
    }
    for (path, depth) in paths(&request) {
        let names = path.components().filter(|part| matches!(part, Component::Normal(_)));
        assert_eq!((names.count(), path.components().count()), (depth, depth), "{path:?}");
    }
    true
}

/// Those that root would build from it, each with the depth that it must have.
fn paths(request: &Request) -> Vec<(PathBuf, usize)> {
    let of = |user, container| vec![(dirs::work(user, container), 5), (dirs::logs(container), 2)];
    match request {
        Request::Launch(launch) => of(&launch.user, launch.container),
        Request::Adopt { container, .. } => vec![(container.to_string().into(), 1)],
        Request::Release { files, .. } => match files.as_ref().map(|(_, files)| files) {
            Some(Files::Work(user, container)) => of(user, *container),
            Some(Files::Application(user, id)) => vec![(dirs::application(user, *id), 4)],
            Some(Files::Logs(container)) => vec![(dirs::logs(*container), 2)],
            None => Vec::new(),
        },
        Request::Walk { user, walk } => match walk.root {
            Root::Work(_, id) | Root::Outputs(_, id) | Root::Scratch(_, id) | Root::Logs(_, id) => {
                of(user, id)
            }
            Root::Path(_) | Root::Cwd(_) => vec![(dirs::user(user), 2)],
        },
        Request::Examine(user) => vec![(dirs::user(user), 2)],
    }
}

#[cfg(test)]
mod tests {
    use heddle_proto::{Bytes, ContainerId, Cpus, UserName};
    use proptest::{prelude::*, sample::Index, test_runner::RngSeed};

    use super::*;
    use crate::{
        dirs::Disk,
        ipc::{
            executor::{Confinement, Launch, Limits},
            walk::Walk,
        },
    };

    const USER: &str = "alice";

    fn packets() -> Vec<Vec<u8>> {
        let user = || USER.parse::<UserName>().unwrap();
        let container: ContainerId = "container_1_0001_01_000001".parse().unwrap();
        let (memory, disk) = (Bytes(u64::MAX), Disk(0));
        let limits =
            Limits { memory, first_threshold: memory, cpus: Cpus(1), cpu_cap: true, max_pids: 1 };
        let confinement = Confinement { writable: vec!["/data".into()], ..Confinement::default() };
        let root = Root::Work(disk, container);
        let walk = Walk { root, globs: vec!["*".into()], public: false, open: true };
        let (local, logs, cwd) = (disk, disk, Some("/".into()));
        let requests = [
            Request::Launch(Launch {
                container,
                user: user(),
                limits,
                local,
                logs,
                cwd,
                confinement,
            }),
            Request::Release {
                container: None,
                files: Some((disk, Files::Work(user(), container))),
            },
            Request::Walk { user: user(), walk },
            Request::Examine(user()),
            Request::Adopt { container, limits },
        ];
        let encode = |request| {
            let mut packet = Vec::new();
            ciborium::into_writer(request, &mut packet).map(|()| packet).unwrap()
        };
        requests.iter().map(encode).collect()
    }

    #[test]
    fn depth_and_claimed_length_exhaust_nothing() {
        let unknown_field = b"\xa1\x65Adopt\xa1\x61x";
        for value in [vec![0x81; 200_000], vec![0x5b; 9], vec![0x9b; 9], vec![0xc1; 200_000]] {
            assert!(!scrutinize_request(&[&unknown_field[..], &value].concat()));
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 2000, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn a_damaged_request_is_refused_or_harmless(
            which: Index,
            damage in prop::collection::vec((any::<Index>(), any::<u8>()), 0..4),
            end: Index,
        ) {
            let mut packet = which.get(&packets()).clone();
            prop_assert!(scrutinize_request(&packet));
            prop_assert!(!scrutinize_request(&packet[..end.index(packet.len())]));
            for (place, byte) in damage {
                *place.get_mut(&mut packet) = byte;
            }
            scrutinize_request(&packet);
        }

        #[test]
        fn no_user_name_leads_elsewhere(which in 0..4usize, name in "[a./\\x00]{5}") {
            let mut packet = packets().swap_remove(which);
            let at = memchr::memmem::find(&packet, USER.as_bytes()).unwrap();
            packet[at..at + USER.len()].copy_from_slice(name.as_bytes());
            let is_plain = name.starts_with('a') && !name.contains(['/', '\0']);
            prop_assert_eq!(scrutinize_request(&packet), is_plain);
        }
    }
}
