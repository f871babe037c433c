//! What yarn-site.xml says of a node.

use std::{collections::BTreeSet, path::Path};

use heddle_proto::{Bytes, Span};
use toml::Value;

use super::{Conversion, conversion::Found};
use crate::{
    File::{Agent, Scheduler},
    amounts::resource,
    values::{
        self, FOR_EVER, Parsed, count, flag, list, megabytes, millis, number_in, or_off, period,
        positive, seconds, size, span,
    },
};

pub fn convert(c: &mut Conversion) {
    capacity(c);
    countables(c);
    directories(c);
    kills(c);
    logs(c);
    disks(c);
    script(c);
}

fn capacity(c: &mut Conversion) {
    let detects = c.get_or("nm.resource.detect-hardware-capabilities", flag, false);
    let memory = c.get_or("nm.resource.memory-mb", or_off(values::capacity), None);
    let cpus = c.get_or("nm.resource.cpu-vcores", or_off(positive), None);
    let amounts: [(_, _, Value); 2] = [
        ("memory", memory.map(|it| it.map(size)), "8G".into()),
        ("cpus", cpus.map(|it| it.map(Value::from)), 8.into()),
    ];
    for (key, found, fixed) in amounts {
        if found.value.is_some() || !detects.value {
            let is_fixed = found.value.is_none();
            let written = c.put(Agent, key, found.map(|it| it.unwrap_or(fixed)));
            written.note_if(is_fixed, "without this line Heddle offers what the machine has");
        }
    }
    c.spare(&detects.from, "Heddle detects whatever is not set");
}

fn countables(c: &mut Conversion) {
    let mut taken: BTreeSet<_> = ["", "memory", "cpus"].map(String::from).into();
    if let Some(devices) = c.get("nm.resource-plugins.gpu.allowed-gpu-devices", gpu_devices) {
        taken.insert("gpu".into());
        c.put(Agent, "resources.gpu.devices", devices);
    }
    for name in c.ledger.below("nm.resource-type.") {
        let own = resource(&name);
        if taken.insert(own.clone())
            && let Some(found) = c.get(&format!("nm.resource-type.{name}"), count)
        {
            c.put(Agent, &format!("resources.{own}.count"), found);
        }
    }
}

/// From a list of `index:minor`.
fn gpu_devices(text: &str) -> Parsed<Vec<String>> {
    let device =
        |pair: &String| Some(format!("/dev/nvidia{}", count(pair.split_once(':')?.1).ok()?));
    let devices = list(text)?.iter().map(device).collect::<Option<_>>();
    devices
        .ok_or_else(|| "Heddle does not look for GPUs: list them in resources.gpu.devices".into())
}

fn directories(c: &mut Conversion) {
    let paths = |text: &str| {
        let plain = |path: &String| path.strip_prefix("file:").unwrap_or(path).replace("///", "/");
        let paths: Vec<_> = list(text)?.iter().map(plain).collect();
        let are_absolute = paths.iter().all(|path| Path::new(path).is_absolute());
        are_absolute.then_some(paths).ok_or_else(|| "it is not a list of absolute paths".into())
    };
    for (from, to) in [("nm.local-dirs", "local_dirs"), ("nm.log-dirs", "log_dirs")] {
        if let Some(found) = c.get(from, paths) {
            c.put(Agent, to, found).note("Heddle takes these over, so stop the NodeManager first");
        }
    }
}

fn kills(c: &mut Conversion) {
    if let Some(grace) = c.get("nm.sleep-delay-before-sigkill.ms", millis) {
        if grace.value > Span::secs(300) {
            c.put(Agent, "containers.max_grace", grace.clone().map(span));
        }
        c.put(Agent, "containers.grace", grace.map(span));
    }
    let by_cgroup = c.get_or("nm.resource.memory.enabled", flag, false);
    let enforced = c.get_or("nm.resource.memory.enforced", flag, true);
    if let Some(physical) = c.get("nm.pmem-check-enabled", flag) {
        let is_held = physical.value || by_cgroup.value && enforced.value;
        let written = c.put(Agent, "containers.observe_only", physical.map(|_| !is_held));
        written.note_if(!is_held, "no container is killed for its memory");
    }
    // The check is on by default, but YARN skips it while `enforced` is, which is also the default.
    let checks = c.get_or("nm.vmem-check-enabled", flag, !enforced.value);
    let is_new = checks.value && enforced.value;
    if checks.is_set() || checks.value {
        let written = c.put(Agent, "containers.virtual_memory_check", checks);
        written.note_if(is_new, "Hadoop 3 skips this check by default, and Heddle will not");
    }
}

fn logs(c: &mut Conversion) {
    let watches = c.get_or("nm.container-log-monitor.enable", flag, false);
    let bytes = |text: &str| Ok(Bytes(values::integer_in(1..=i64::MAX)(text)?.unsigned_abs()));
    let total = "nm.container-log-monitor.total-size-limit-bytes";
    let limit = c.get_or(total, bytes, Bytes(10_000_000_000));
    if watches.value {
        c.put(Agent, "containers.log_limit", limit.map(size)).and(&watches.from);
    } else {
        c.put(Agent, "containers.log_limit", watches.map(|_| "1P")).note("that is, no limit");
    }

    let aggregates = c.get_or("yarn.log-aggregation-enable", flag, false);
    let keep = c.get_or("yarn.log-aggregation.retain-seconds", or_off(seconds), None);
    let roll = "nm.log-aggregation.roll-monitoring-interval-seconds";
    let least = c.get_or(&format!("{roll}.min"), seconds, Span::secs(3600));
    let roll = c.get_or(roll, or_off(seconds), None).on().filter(|it| !it.value.0.is_zero());
    if aggregates.value {
        let keep = keep.map(|keep| span(keep.unwrap_or(FOR_EVER)));
        c.put(Scheduler, "depot.logs.keep", keep).note("depot.logs.quota may remove them sooner");
        if let Some(roll) = roll {
            let roll = roll.map(|roll| span(roll.max(least.value)));
            c.put(Agent, "logs.roll_interval", roll).and(&least.from);
        }
    }
    c.put(Agent, "logs.aggregate", aggregates);
}

fn disks(c: &mut Conversion) {
    let key = |name| format!("nm.disk-health-checker.{name}");
    let percent = |text: &str| Ok(number_in(0.0..=100.0)(text)? as i64);
    let enabled = c.get_or(&key("enable"), flag, true);
    let full = c.get_or(&key("max-disk-utilization-per-disk-percentage"), percent, 90);
    let resume = c.get(&key("disk-utilization-watermark-low-per-disk-percentage"), percent);
    let free = c.get_or(&key("min-free-space-per-disk-mb"), megabytes, Bytes(0));
    let resume_free = c.get(&key("min-free-space-per-disk-watermark-high-mb"), megabytes);
    let good = c.get(&key("min-healthy-disks"), number_in(0.0..=1.0));
    if !enabled.value {
        c.put(Agent, "health.max_disk_percent", enabled.clone().map(|_| 100));
        c.put(Agent, "health.min_good_fraction", enabled.map(|_| 0.0));
        return;
    }
    // YARN, too, pulls a watermark that is on the wrong side up to its limit.
    let resume = resume.map(|found| found.map(|it| it.min(full.value).into()));
    let resume_free = resume_free.map(|found| found.map(|it| size(it.max(free.value))));
    let settings: [(_, Option<Found<Value>>); 5] = [
        ("max_disk_percent", Some(full.map(Value::from)).filter(Found::is_set)),
        ("resume_disk_percent", resume),
        ("min_free_space", Some(free.map(size)).filter(Found::is_set)),
        ("resume_free_space", resume_free),
        ("min_good_fraction", good.map(|found| found.map(Value::from))),
    ];
    for (name, found) in settings {
        if let Some(found) = found {
            c.put(Agent, &format!("health.{name}"), found);
        }
    }
}

fn script(c: &mut Conversion) {
    let names = c.get_or("nm.health-checker.scripts", list, vec!["script".into()]);
    if names.value.len() > 1 {
        c.refuse(&names.from, "Heddle runs only the first: have that one call the others");
    }
    let Some(name) = names.value.first() else { return };
    let key = |rest: &str| format!("nm.health-checker.{name}.{rest}");
    if let Some(path) = c.get(&key("path"), |text| Ok(text.trim().to_owned())) {
        c.put(Agent, "health.script", path).note("an exit code other than 0 is now unhealthy");
    }
    let words = |text: &str| Ok(text.split_whitespace().map(String::from).collect::<Vec<_>>());
    if let Some(words) = c.get(&key("opts"), words) {
        c.put(Agent, "health.script_args", words);
    }
    for what in ["interval", "timeout"] {
        let general = c.get(&format!("nm.health-checker.{what}-ms"), period);
        if let Some(found) = c.get(&key(&format!("{what}-ms")), period).or(general) {
            c.put(Agent, &format!("health.script_{what}"), found.map(span));
        }
    }
}
