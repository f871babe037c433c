//! What the two schedulers' queues have in common. A path here is YARN's, and begins with `root`.

use heddle_proto::Span;
use toml::Value;

use super::{
    Conversion,
    conversion::{Found, Origin, Written},
};
use crate::{
    Error, File,
    values::{acl, flag, millis, percent},
};

pub const ROOT: &str = "root";
const MAX_QUEUES: usize = 10_000;
const MAX_DEPTH: usize = 16;

pub const BAD_NAME: &str = "a queue's name is up to 64 letters, digits, - and _, is not `root`, \
                            and lies at most 16 deep: rename it";

pub const LEAVES_ONLY: &str = "YARN reads it only in a queue that has none below it";
pub const USERS_FIRST: &str = "users get equal shares, and then each one's applications";

pub fn is_name(name: &str) -> bool {
    let is_plain = name.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c));
    (1..=64).contains(&name.len()) && is_plain && name != ROOT
}

/// Whether Heddle can have such a queue.
pub fn is_path(path: &str) -> bool {
    let mut names = own_path(path).split('.');
    names.clone().count() <= MAX_DEPTH && names.all(is_name)
}

/// Heddle's paths leave `root` out.
pub fn own_path(path: &str) -> &str {
    path.strip_prefix("root.").unwrap_or(path)
}

pub fn parent(path: &str) -> &str {
    path.rsplit_once('.').map_or(ROOT, |(parent, _)| parent)
}

pub fn check_count(count: usize, what: &'static str) -> Result<(), Error> {
    if count > MAX_QUEUES { Err(Error::TooMany { limit: MAX_QUEUES, what }) } else { Ok(()) }
}

/// Heddle's weights are above 0 and at most a million.
pub fn weight(weight: f64) -> f64 {
    ((weight * 1e6).round() / 1e6).clamp(1e-6, 1e6)
}

impl Conversion<'_> {
    /// How often a node reports, which is YARN's unit of waiting for a nearer place.
    pub fn heartbeat(&mut self) -> Span {
        self.get_or("rm.nodemanagers.heartbeat-interval-ms", millis, Span::secs(1)).value
    }

    /// Writes a setting of one queue.
    pub fn put_in(&mut self, path: &str, key: &str, found: Found<impl Into<Value>>) -> Written<'_> {
        let path = own_path(path);
        let quote = if path.contains('.') { "\"" } else { "" };
        self.put(File::Scheduler, &format!("queues.{quote}{path}{quote}.{key}"), found)
    }

    /// Heddle would give masters half of the cluster and of each ceiling. YARN limits only leaves.
    pub fn free_masters(&mut self, path: &str, limit: &str) {
        let from = Origin::Default(format!("{limit}, in a queue that has others below it"));
        self.put_in(path, "masters_share", Found { value: percent(100.0), from });
    }
}

/// Converts the queues' ACLs, given the keys that hold those of a queue.
pub fn acls(c: &mut Conversion, paths: &[String], keys: impl Fn(&str) -> [String; 2]) {
    // Where it is not known, dropping them would be the worse mistake.
    let is_set = matches!(c.origin("yarn.acl.enable"), Origin::Entry(_));
    let enabled = c.get_or("yarn.acl.enable", flag, is_set || !c.given.site);
    c.spare(&enabled.from, "it decides whether the queues' ACLs are imported");
    let mut lists = Vec::new();
    for path in paths {
        for (to, key) in ["submit", "administer"].into_iter().zip(keys(path)) {
            // One that cannot be read admits nobody.
            let value = c.get(&key, acl).map(|it| it.value).unwrap_or_default();
            lists.push((&**path, to, Found { value, from: c.origin(&key) }));
        }
    }
    let restricts = lists.iter().any(|(.., it)| it.is_set() && it.value != ["*"]);
    if restricts && !c.given.site {
        c.warn("the queues' ACLs were imported, though YARN obeys them only with yarn.acl.enable");
    }
    for (path, to, list) in lists {
        let is_open = list.value == ["*"];
        match (path, to) {
            _ if !enabled.value => c.spare(&list.from, "YARN ignores it without yarn.acl.enable"),
            (_, "administer") if is_open => {
                c.put_in(path, to, list).note("anyone may see and kill all work here");
            }
            _ if list.is_set() => _ = c.put_in(path, to, list),
            (ROOT, "submit") if restricts => {
                let everyone = list.map(|_| vec!["*"]);
                c.put_in(path, to, everyone).note("as in YARN, this opens every queue below it");
            }
            (ROOT, _) if restricts => c.warn(
                "root has no ACL for administration, so YARN lets anyone submit and kill in every \
                 queue, and Heddle will not",
            ),
            _ => {}
        }
    }
}
