//! Makes a container's copies of the node's mounts read-only.

use std::{io, os::fd::AsFd, path::PathBuf};

use rustix::{
    fs::{Mode, OFlags, open},
    io::Errno,
};

use crate::sys::{
    self, Reach,
    mounts::{self, Mount},
};

pub fn freeze_host() -> io::Result<()> {
    for (point, reach) in plan(&mounts::all()?) {
        let frozen = open(&point, OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::empty())
            .and_then(|mount| sys::make_read_only(mount.as_fd(), reach));
        match frozen {
            // It lies under another mount, or where the tenant cannot go either.
            Err(Errno::NOENT | Errno::INVAL | Errno::ACCESS) if point.parent().is_some() => {}
            result => result?,
        }
    }
    Ok(())
}

/// Whole trees where it can, which looks up no path on a remote file system. Cgroups are left
/// alone, since they are covered instead.
fn plan(mounts: &[Mount]) -> Vec<(PathBuf, Reach)> {
    let (cgroups, others): (Vec<_>, Vec<_>) = mounts.iter().partition(|mount| mount.is_cgroup);
    let step = |point: &PathBuf| {
        let holds_cgroup = cgroups.iter().any(|cgroup| cgroup.point.starts_with(point));
        (point.clone(), if holds_cgroup { Reach::Mount } else { Reach::Tree })
    };
    let is_free = |point: &&PathBuf| cgroups.iter().all(|cgroup| cgroup.point != **point);
    let mut steps: Vec<_> = others.iter().map(|it| &it.point).filter(is_free).map(step).collect();
    steps.sort_by(|a, b| a.0.cmp(&b.0));
    steps.dedup_by(|inner, outer| outer.1 == Reach::Tree && inner.0.starts_with(&outer.0));
    steps
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn every_mount_is_reached_but_no_cgroup(
            table in prop::collection::btree_map("(/[ab]){1,3}", prop::bool::weighted(0.2), 0..10)
        ) {
            let all = table.into_iter().chain([("/".into(), false)]);
            let mounts: Vec<_> = all.map(|(it, is_cgroup)| Mount { point: it.into(), is_cgroup }).collect();
            let steps = plan(&mounts);
            for Mount { point, is_cgroup } in &mounts {
                let reaches = |(top, reach): &(PathBuf, Reach)| {
                    point == top || *reach == Reach::Tree && point.starts_with(top)
                };
                prop_assert_eq!(steps.iter().any(reaches), !is_cgroup);
            }
        }
    }
}
