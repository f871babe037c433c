//! What each released version stored opens in this one: docs/compatibility.md.
//!
//! A sample is a real cluster's files, with the answers that its own version gave about them.

mod answers;
mod joined;
mod local;

use crate::case::Case;

/// Nothing in a sample may expire.
const SCHEDULER: &str = "applications.keep_ended = '18000d'
audit = { keep_failures = '18000d', keep_successes = '18000d' }
authority.lifetime = '3650d'
depot.uploads.keep = '18000d'
depot.results.keep = '18000d'
depot.logs.keep = '18000d'";

/// A sample must not lead to the cgroup of the cluster that wrote it.
const PACK: &str = "tar -cz --numeric-owner --acls --exclude=node-1/cgroup --exclude='*.sock'";
const UNPACK: &str = "tar -xz --numeric-owner --acls -f";

pub fn cases() -> Vec<Case> {
    use joined::a_journal_in_etcd_credentials_and_a_backup_open;
    use local::a_local_cluster_carries_on_from_a_crash;
    vec![
        case!(a_local_cluster_carries_on_from_a_crash).needs("curl").host_only(),
        case!(a_journal_in_etcd_credentials_and_a_backup_open).needs("etcd").host_only(),
    ]
}
