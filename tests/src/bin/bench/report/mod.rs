//! What a benchmark found, and how that is shown.

mod chart;
mod page;
mod target;

use heddle_tests::{Cluster, MIB, Mode, host};
use procfs::{CpuInfo, Current, Meminfo};
use serde::{Deserialize, Serialize};

pub use self::page::{Reports, publish, table};
use self::target::Target;
pub use self::target::{Bound, TENFOLD};
use crate::stats::{Estimate, median};

#[derive(Clone, Default, Deserialize, Serialize)]
pub struct Report {
    machine: String,
    rows: Vec<Row>,
    notes: Vec<String>,
}

#[derive(Clone, Default, Deserialize, Serialize)]
pub struct Row {
    /// Short, and clear by itself, since the chart shows nothing else.
    title: String,
    given: Vec<String>,
    heddle: String,
    peer: String,
    target: Option<Target>,
}

impl Report {
    /// An empty one, which describes this machine as it is now.
    pub fn blank() -> Self {
        let load = host::read("/proc/loadavg").split(' ').next().unwrap().to_owned();
        let node = &Cluster::start(Mode::Root).heddle("nodes --json").json().list("")[0];
        let cpus = CpuInfo::current().unwrap();
        let machine = format!(
            "{} CPUs ({}), {:.0} GiB, Linux {}, `{}` mode {} probes, load {load} at the start",
            cpus.num_cores(),
            cpus.model_name(0).unwrap_or(std::env::consts::ARCH),
            Meminfo::current().unwrap().mem_total as f64 / (1024 * MIB) as f64,
            host::read("/proc/sys/kernel/osrelease"),
            node.text("/mode"),
            if node.0["probes"] == true { "with" } else { "without" },
        );
        Self { machine, ..Self::default() }
    }

    pub fn row(&mut self, title: impl Into<String>, heddle: String) -> &mut Row {
        self.rows.push_mut(Row { title: title.into(), heddle, ..Row::default() })
    }

    /// A row for two interleaved series. The bound is on ours divided by theirs.
    pub fn compare(
        &mut self,
        title: impl Into<String>,
        (ours, unit): (&[f64], &str),
        (theirs, peer): (&[f64], &str),
        bound: impl Into<Option<Bound>>,
    ) -> &mut Row {
        let ratio = Estimate::of_ratio(ours, theirs);
        let row = self.row(title, format!("{} {unit}: {ratio} times", figure(median(ours))));
        row.peer(format!("{peer}: {} {unit}", figure(median(theirs))));
        row.target = bound.into().map(|bound| Target::new(ratio.median, bound, "×"));
        row.given(format!("{} round{}", ours.len(), if ours.len() == 1 { "" } else { "s" }))
    }

    pub fn note(&mut self, note: String) {
        self.notes.push(note);
    }
}

impl Row {
    /// Adds to the conditions that follow the title.
    pub fn given(&mut self, condition: impl Into<String>) -> &mut Self {
        self.given.push(condition.into());
        self
    }

    pub fn peer(&mut self, peer: impl Into<String>) -> &mut Self {
        self.peer = peer.into();
        self
    }

    pub fn target(&mut self, value: f64, bound: Bound, unit: &str) -> &mut Self {
        self.target = Some(Target::new(value, bound, unit));
        self
    }

    /// Says that the value cannot be trusted, whatever it is.
    pub fn spoil_if(&mut self, is_spoiled: bool) {
        self.target.iter_mut().for_each(|target| target.is_spoiled = is_spoiled);
    }
}

/// With three digits or more, and commas between the thousands.
pub fn figure(value: impl Into<f64>) -> String {
    let value: f64 = value.into();
    match value.abs() {
        ..1.0 => format!("{value:.3}"),
        ..10.0 => format!("{value:.2}"),
        ..100.0 => format!("{value:.1}"),
        _ => count(value),
    }
}

/// As a whole number, with commas between the thousands.
pub fn count(value: impl Into<f64>) -> String {
    let whole = value.into().round() as i64;
    match whole / 1000 {
        0 => whole.to_string(),
        thousands => format!("{},{:03}", count(thousands as f64), whole.abs() % 1000),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn figures_keep_three_digits_and_group_thousands() {
        let values = [0.2144, -1.5, 32.44, 999.6, -4183.0, 1_000_020.0];
        assert_eq!(values.map(figure), ["0.214", "-1.50", "32.4", "1,000", "-4,183", "1,000,020"]);
    }
}
