//! Every parser and decoder of Heddle's own, with seeds for each: docs/testing.md.
//!
//! The rules for a private one are in its crate's `fuzz` module.

mod public;
mod scratch;
mod seeds;
#[cfg(test)]
mod tests;

use heddle::fuzz as client;
use heddle_agent::{fuzz as node, policy::Policy};
use heddle_scheduler::fuzz as scheduler;
use heddle_web::fuzz as web;
use scratch::{in_folder, with_checksums};
use seeds::{Seeds, files, texts};

pub struct Target {
    pub name: &'static str,
    /// `Some` if the input was accepted. It panics if a rule is broken.
    pub check: fn(&[u8]) -> Option<()>,
    /// Each is accepted, so a mutation of it gets far.
    pub seeds: fn() -> Seeds,
}

const fn target(
    name: &'static str,
    check: fn(&[u8]) -> Option<()>,
    seeds: fn() -> Seeds,
) -> Target {
    Target { name, check, seeds }
}

#[rustfmt::skip]
pub const TARGETS: &[Target] = &[
    // What all sides share.
    target("id", public::id, || texts(&["application_17_0042", "container_e02_17_0042_01_000001", "CORP\\alice"])),
    target("quantity", public::quantity, || texts(&["1.5GiB", "256m", "0.25", "1h 30m 250ms", "sigusr1"])),
    target("time", public::time, || texts(&["2026-03-01T09:30:00.25Z", "9999-12-31 23:59:59"])),
    target("address", public::address, || texts(&["head.example.org:8030, [::1]:80", "unix:///run/a:b", "unix: a"])),
    target("token", public::token, seeds::tokens),
    target("certificate", public::certificate, || files(&["fuzz/seeds/node.der"])),
    target("audit-record", public::audit_record, || files(&["fuzz/seeds/record.json"])),
    // Settings.
    target("scheduler-settings", public::scheduler_settings, || seeds::settings("scheduler")),
    target("agent-settings", public::agent_settings, || seeds::settings("agent")),
    target("client-settings", |it| public::settings::<client::Settings>(it).map(drop), || seeds::settings("client")),
    target("executor-settings", |it| public::in_file(it, |file| Policy::load(file).ok().map(drop)), || seeds::settings("executor")),
    target("settings-variable", public::variable, || texts(&["LEASE=5s", "QUEUES__A={weight=2}", "ADMINISTRATORS=['a']"])),
    target("hadoop-import", public::import, seeds::hadoop),
    // The client.
    target("command-line", client::command_line, seeds::command_lines),
    target("flag-value", client::flag_value, || texts(&["80%", "2026-03-01 09:30", "2h", "gpu=2"])),
    target("file-flag", client::file_flag, || texts(&["a\\#b#c#size=1K&pattern=a&b&visibility=public", "s3://b/k%20#n#modified=2026-03-01T09:30:00Z"])),
    target("array", client::array, || texts(&["1-100", "001-090:10,3, 5-8"])),
    target("item-list", client::item_list, || texts(&["\u{feff}a\r\n\n b c\nd"])),
    target("job-file", client::job_file, || files(&["configs/examples/join/job.toml", "configs/examples/master.toml", "configs/examples/wordcount/job.toml"])),
    target("results", |it| in_folder(|folder| client::results(&with_checksums(it), folder)), || vec![seeds::tar(false)]),
    // The scheduler.
    target("submission", scheduler::submission, seeds::submissions),
    target("added-tasks", scheduler::added_tasks, seeds::added_tasks),
    target("stored-results", scheduler::stored_results, seeds::results),
    target("stored-change", scheduler::stored_change, || seeds::cbor("changes")),
    target("journal-parts", scheduler::journal_parts, || texts(&["\x01a\n\0b\n\x02c\n\x03d"])),
    target("backup", |it| in_folder(|folder| scheduler::backup(&with_checksums(it), folder)), seeds::backup),
    target("web-header", scheduler::web_header, || texts(&["[::1]:8088", "localhost", "Bearer a.b", "Basic YTpi"])),
    target("rest-body", web::rest_body, || files(&["fuzz/seeds/submission.json"])),
    target("rest-query", web::rest_query, || texts(&["states=running,failed&limit=5&startedTimeBegin=1&startedTimeEnd=2&applicationTags=a%2Cb"])),
    // A node.
    target("executor-request", node::executor_request, || seeds::cbor("executor")),
    target("keeper-message", node::keeper_message, || seeds::cbor("keeper")),
    target("journal", node::journal, || vec![seeds::cbor("journal").concat()]),
    target("log-ledger", node::log_ledger, || seeds::cbor("ledger")),
    target("worker-frames", node::worker_frames, seeds::frames),
    target("shell-placeholders", node::shell_placeholders, || texts(&["a '{}' \"$(b {} `c`)\" \\{} {{A_1}}<CPS><LOG_DIR>"])),
    target("item-placeholders", node::item_placeholders, || seeds::cbor("batch")),
    target("glob", node::glob, || texts(&["out/**/*.{txt,.a}", "./[!a-c]?\\*"])),
    target("resource", node::resource, seeds::specs),
    target("tar", |it| in_folder(|folder| node::archive("a.tar", &with_checksums(it), folder)), || vec![seeds::tar(true)]),
    target("tar-gzip", |it| in_folder(|folder| node::archive("a.tgz", it, folder)), || files(&["fuzz/seeds/pax.tgz"])),
    target("zip", |it| in_folder(|folder| node::archive("a.zip", it, folder)), || files(&["fuzz/seeds/links.zip"])),
    target("cache-record", node::cache_record, || files(&["fuzz/seeds/cache-record.json"])),
    target("shuffle-parcel", |it| in_folder(|folder| node::shuffle_parcel(it, folder)), || files(&["fuzz/seeds/parcel"])),
    target("audit-segment", |it| in_folder(|folder| node::audit_segment(it, folder)), seeds::segment),
    target("spent-tokens", node::spent_tokens, || texts(&["horizon 5\ncontainer_1_0001_01_000001 9\n"])),
    target("kernel-text", node::kernel_text, || texts(&["a /b\\040c cgroup2 rw", "Name:\ta\nRssAnon:\t4 kB", "anon 18446744073709551615\nshmem 2\nkernel 3\nslab_reclaimable 1\nfile 4\n"])),
    target("btf", node::btf, || files(&["fuzz/seeds/types.btf"])),
];
