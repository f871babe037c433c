//! The results as Markdown, with the machine that gave them.

use std::fmt;

use heddle_tests::{MIB, host};
use procfs::{CpuInfo, Current, Meminfo};

use crate::rounds::Effort;

pub struct Report {
    effort: Effort,
    /// Taken before the benchmarks add to it.
    load: String,
    rows: Vec<Row>,
    notes: Vec<String>,
}

#[derive(Default)]
pub struct Row {
    measure: String,
    heddle: String,
    peer: String,
    target: String,
    verdict: &'static str,
}

impl Report {
    pub fn new(effort: Effort) -> Self {
        let load = host::read("/proc/loadavg").split(' ').next().unwrap().to_owned();
        Self { effort, load, rows: Vec::new(), notes: Vec::new() }
    }

    pub fn row(&mut self, measure: impl Into<String>, heddle: String) -> &mut Row {
        self.rows.push_mut(Row { measure: measure.into(), heddle, ..Row::default() })
    }

    pub fn note(&mut self, note: String) {
        self.notes.push(note);
    }
}

impl Row {
    pub fn peer(&mut self, peer: impl Into<String>) -> &mut Self {
        self.peer = peer.into();
        self
    }

    pub fn target(&mut self, target: impl Into<String>, holds: bool) -> &mut Self {
        (self.target, self.verdict) = (target.into(), if holds { "holds" } else { "**misses**" });
        self
    }

    pub fn spoil_if(&mut self, spoiled: bool) {
        if spoiled {
            self.verdict = "**spoiled**";
        }
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        writeln!(f, "| Measure | Heddle | Peer | Target | Verdict |\n|---|---|---|---|---|")?;
        for Row { measure, heddle, peer, target, verdict } in &self.rows {
            let verdict = self.effort.pick(*verdict, "");
            writeln!(f, "| {measure} | {heddle} | {peer} | {target} | {verdict} |")?;
        }
        writeln!(f, "\n- A verdict goes by the estimate. Brackets hold a median's 95% interval.")?;
        self.notes.iter().try_for_each(|note| writeln!(f, "- {note}"))?;

        let cpus = CpuInfo::current().unwrap();
        writeln!(
            f,
            "- Machine: {} CPUs ({}), {:.0} GiB, Linux {}, load {} at the start.",
            cpus.num_cores(),
            cpus.model_name(0).unwrap_or(std::env::consts::ARCH),
            Meminfo::current().unwrap().mem_total as f64 / (1024 * MIB) as f64,
            host::read("/proc/sys/kernel/osrelease"),
            self.load,
        )
    }
}
