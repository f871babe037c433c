//! The settings that map one to one. A default is YARN's, and is given where Heddle's differs.

use toml::Value;

use self::Form::*;
use super::Conversion;
use crate::{
    File,
    values::{self, Parsed},
};

/// Hadoop's key, its default, its form, and Heddle's key.
type Row = (&'static str, Option<&'static str>, Form, &'static str);

#[rustfmt::skip]
pub const SCHEDULER: &[Row] = &[
    ("yarn.nm.liveness-monitor.expiry-interval-ms",    Some("600000"), Period, "node_timeout"),
    ("yarn.am.liveness-monitor.expiry-interval-ms",    Some("900000"), Period, "masters.master_timeout"),
    ("rm.rm.container-allocation.expiry-interval-ms",  Some("600000"), Period, "masters.grant_timeout"),
    ("rm.max-completed-applications",                  Some("1000"),   Count,  "applications.max_ended"),
];

#[rustfmt::skip]
pub const AGENT: &[Row] = &[
    ("nm.node-labels.provider.configured-node-partition", None, Labels,    "labels"),
    ("nm.resource.system-reserved-memory-mb",             None, Megabytes, "reserve.memory"),
    ("nm.env-whitelist",                                  None, List,      "containers.env_whitelist"),
    ("nm.vmem-pmem-ratio",                                None, Ratio,     "containers.virtual_memory_ratio"),
    ("nm.resource.percentage-physical-cpu-limit",         None, Percent,   "containers.cpu_percent"),
    ("lce.cgroups.strict-resource-usage",                 None, Flag,      "containers.cpu_cap"),
    ("nm.delete.debug-delay-sec",                         None, Seconds,   "containers.keep_work_dirs"),
    ("nm.localizer.cache.target-size-mb",                 None, Megabytes, "cache.target_size"),
    ("nm.localizer.fetch.thread-count",                   None, Positive,  "fetch.downloads_per_user"),
    ("nm.log.retain-seconds",                    Some("10800"), Seconds,   "logs.keep"),
    ("nm.disk-health-checker.interval-ms",      Some("120000"), Period,    "health.disk_interval"),
];

#[rustfmt::skip]
pub const TEZ: &[Row] = &[
    ("tez.am.container.reuse.locality.delay-allocation-millis", None, Millis,  "reuse.locality_delay"),
    ("tez.am.container.reuse.new-containers.enabled",           None, Flag,    "reuse.hold_fresh"),
    ("tez.session.am.dag.submit.timeout.secs",                  None, Seconds, "reuse.session_timeout"),
    ("tez.am.preemption.max.wait-time-ms",             Some("60000"), Millis,  "reuse.preempt_anyway_after"),
];

#[rustfmt::skip]
pub const EXECUTOR: &[Row] = &[
    ("cfg.min.user.id",          Some("1000"), Count, "min_uid"),
    ("cfg.allowed.system.users", None,         Users, "allowed_system_users"),
    ("cfg.banned.users",         None,         Users, "banned_users"),
];

#[derive(Clone, Copy)]
pub enum Form {
    Flag,
    Count,
    Positive,
    Percent,
    Ratio,
    Millis,
    /// Milliseconds, and no fewer than 100.
    Period,
    /// Negative means for ever.
    Seconds,
    /// Negative means that it is worked out.
    Megabytes,
    List,
    Labels,
    Users,
}

impl Form {
    /// `None` leaves it to Heddle.
    fn parse(self, text: &str) -> Parsed<Option<Value>> {
        Ok(Some(match self {
            Flag => values::flag(text)?.into(),
            Count => values::count(text)?.into(),
            Positive => values::positive(text)?.into(),
            Percent => values::integer_in(1..=100)(text)?.into(),
            Ratio => values::number_in(1.0..=1e6)(text)?.into(),
            Millis => values::span(values::millis(text)?),
            Period => values::span(values::period(text)?),
            Seconds => {
                values::span(values::or_off(values::seconds)(text)?.unwrap_or(values::FOR_EVER))
            }
            Megabytes => return Ok(values::or_off(values::megabytes)(text)?.map(values::size)),
            List => values::list(text)?.into(),
            Labels => values::labels(text)?.into(),
            Users => values::user_names(text)?.into(),
        }))
    }
}

pub fn apply(c: &mut Conversion, file: File, rows: &[Row]) {
    for &(from, default, form, to) in rows {
        let default = default.and_then(|text| form.parse(text).ok()?);
        if let Some(found) = c.get_or(from, |text| form.parse(text), default).on() {
            c.put(file, to, found);
        }
    }
}
