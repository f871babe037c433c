//! An application's containers, summed up.

use std::collections::BTreeMap;

use heddle_proto::{ApplicationId, Bytes, Cause, audit::Record};

use crate::{
    advice, evidence,
    page::Page,
    words::{count, elapsed},
};

#[derive(Default, serde::Serialize)]
pub struct Summary {
    containers: u64,
    succeeded: u64,
    failed: u64,
    causes: BTreeMap<Cause, u64>,
    /// The highest of any one container.
    peak_bytes: Bytes,
    cpu_micros: u64,
    /// A limit that would have suited them all. `None` if no record shows enough to tell.
    advised_memory_bytes: Option<Bytes>,
}

impl Summary {
    pub fn of<'a>(records: impl IntoIterator<Item = &'a Record>) -> Self {
        let mut sum = Self::default();
        for record in records {
            let cpu = evidence::cpu_time(record).unwrap_or_default().as_micros() as u64;
            sum.containers += 1;
            *if record.succeeded() { &mut sum.succeeded } else { &mut sum.failed } += 1;
            *sum.causes.entry(record.cause).or_default() += 1;
            sum.peak_bytes = sum.peak_bytes.max(record.peak());
            sum.cpu_micros = sum.cpu_micros.saturating_add(cpu);
            sum.advised_memory_bytes = sum.advised_memory_bytes.max(advice::size(record));
        }
        sum
    }

    pub fn add_to(&self, page: &mut Page, application: ApplicationId) {
        let containers = count(self.containers, "container", "containers");
        let causes: Vec<_> = self.causes.iter().map(|(cause, n)| format!("{n} {cause}")).collect();
        let cpu = elapsed(std::time::Duration::from_micros(self.cpu_micros));
        page.gap();
        page.line(format_args!("{application} had {containers}, of which {} failed.", self.failed));
        page.field("Causes", [causes.join(", ")]);
        page.field("Used", [format!("{} at the highest peak, and {cpu} of CPU", self.peak_bytes)]);
        page.field("Size", self.advised_memory_bytes.map(|size| format!("--mem {}", size.exact())));
    }
}
