//! What yarn-site.xml says of the whole cluster.

use heddle_proto::Bytes;

use super::{Conversion, Scheduler, conversion::Found};
use crate::{
    File::Scheduler as FILE,
    amounts::resource_types,
    values::{self, Parsed, acl, count, megabytes, one_of, positive},
};

pub fn convert(c: &mut Conversion) {
    if let Some(admins) = c.get("yarn.admin.acl", acl) {
        if admins.value == ["*"] {
            c.refuse(&admins.from, "an administrator may run work as anyone: name them instead");
        } else {
            c.put(FILE, "administrators", admins).note("they may also run work as anyone");
        }
    }
    let attempts = c.get_or("rm.am.max-attempts", positive, 2);
    let most = c.get("rm.am.global.max-attempts", positive).unwrap_or(attempts.clone());
    c.put(FILE, "masters.attempts", attempts);
    c.put(FILE, "masters.max_attempts", most);
}

pub fn sizes(c: &mut Conversion, scheduler: Scheduler) {
    let calculator = match scheduler {
        Scheduler::Capacity => {
            let classes = [
                ("DefaultResourceCalculator", "memory"),
                ("DominantResourceCalculator", "dominant"),
            ];
            c.get_or("cs.resource-calculator", one_of(&classes), "memory")
        }
        Scheduler::Fair => Found { value: "dominant", from: c.origin("rm.scheduler.class") },
    };
    c.put(FILE, "sizes.calculator", calculator);

    let least = bound(c, "memory-mb", "minimum-allocation", megabytes, Bytes::gib(1));
    let most = bound(c, "memory-mb", "maximum-allocation", values::capacity, Bytes::gib(8));
    let least_cpus = bound(c, "vcores", "minimum-allocation", count, 1);
    let most_cpus = bound(c, "vcores", "maximum-allocation", positive, 4);
    let (step, cpu_step) = match scheduler {
        Scheduler::Capacity => (least.clone(), least_cpus.clone()),
        Scheduler::Fair => (
            c.get_or(
                "yarn.resource-types.memory-mb.increment-allocation",
                megabytes,
                Bytes::gib(1),
            ),
            c.get_or("yarn.resource-types.vcores.increment-allocation", count, 1),
        ),
    };
    for (table, memory, cpus) in
        [("minimum", least, least_cpus), ("maximum", most, most_cpus), ("step", step, cpu_step)]
    {
        c.put(FILE, &format!("sizes.{table}.memory"), memory.map(values::size));
        c.put(FILE, &format!("sizes.{table}.cpus"), cpus);
    }
    counted_sizes(c);
}

/// The key of a resource type beats the scheduler's.
fn bound<T>(
    c: &mut Conversion,
    resource: &str,
    bound: &str,
    parse: fn(&str) -> Parsed<T>,
    default: T,
) -> Found<T> {
    let unit = resource.trim_start_matches("memory-");
    let general = c.get_or(&format!("yarn.scheduler.{bound}-{unit}"), parse, default);
    let key = format!("yarn.resource-types.{resource}.{bound}");
    let Some(own) = c.get(&key, parse) else { return general };
    c.spare(&general.from, &format!("{key} overrides it"));
    own
}

fn counted_sizes(c: &mut Conversion) {
    let Some(types) = c.get("yarn.resource-types", resource_types) else { return };
    c.spare(&types.from, "a resource exists once a node offers it");
    for (name, own) in types.value {
        for table in ["minimum", "maximum"] {
            if let Some(found) =
                c.get(&format!("yarn.resource-types.{name}.{table}-allocation"), count)
            {
                c.put(FILE, &format!("sizes.{table}.{own}"), found);
            }
        }
    }
}
