//! Says what a round did.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::fs;
use std::path::Path;

use heddle_tests::MIB;
use heddle_tests::fixtures::sh;

use crate::evidence::Evidence;
use crate::ledger::Entry;
use crate::rig::{NODES, Rig, name};

fn tally(names: impl Iterator<Item = String>) -> String {
    let mut counts = BTreeMap::<_, u64>::new();
    names.for_each(|name| *counts.entry(name).or_default() += 1);
    let each: Vec<_> = counts.iter().map(|(name, count)| format!("{count} {name}")).collect();
    format!("{}: {}", counts.values().sum::<u64>(), each.join(", "))
}

pub fn figures(Evidence { ledger, records, traces, .. }: &Evidence) {
    println!("faults    {}", tally(ledger.blows.iter().map(|it| format!("{:?}", it.kind))));
    let told =
        |code: Option<i32>| code.map_or("with no answer".into(), |it| format!("with code {it}"));
    println!("jobs      {}", tally(ledger.jobs.iter().map(|it| told(it.exit_code))));
    let attempts = traces.values().flat_map(|trace| &trace.attempts);
    println!("attempts  {}", tally(attempts.map(|it| it.outcome.clone())));
    let exposed = ledger.jobs.iter().filter(|it| it.job.is_exposed && it.id.is_some());
    println!("tasks     {} among the faults", exposed.map(|it| it.job.work.tasks()).sum::<u64>());
    println!("records   {}", tally(records.iter().map(|it| it.cause.clone())));

    println!("\nAnonymous resident MiB, and descriptors. A star marks a new process.");
    let names = ledger.readings[0].daemons.iter().map(|daemon| &daemon.name);
    println!(
        "{:18}{}",
        "",
        String::from_iter(ledger.readings.iter().map(|it| format!("{:>12}", it.when)))
    );
    for name in names {
        let (mut row, mut last) = (format!("{name:18}"), None);
        for reading in &ledger.readings {
            let cell = reading.daemons.iter().find(|it| it.name == *name).map(|it| {
                let star =
                    if last.replace(it.pid).is_some_and(|pid| pid != it.pid) { "*" } else { "" };
                format!(
                    "{star}{:.1} {:3}",
                    it.resident_bytes as f64 / MIB as f64,
                    it.descriptors.len()
                )
            });
            write!(row, "{:>12}", cell.unwrap_or("down".into())).unwrap();
        }
        println!("{row}");
    }
    println!();
}

/// Copies out what someone needs to follow up a complaint.
pub fn keep(rig: &Rig, Evidence { ledger, .. }: &Evidence, dir: &Path) {
    fs::create_dir_all(dir).unwrap();
    let time = humantime::format_rfc3339_micros;
    let faults = ledger.blows.iter().map(|it| {
        let (began, healed, container) = (time(it.began), time(it.healed), &it.container);
        format!("{began} {healed} {:?} on {} {container:?}\n", it.kind, it.machine)
    });
    fs::write(dir.join("faults"), faults.collect::<String>()).unwrap();
    let jobs = ledger.jobs.iter().map(|Entry { took, id, job, exit_code, stderr, .. }| {
        format!("{:.1} s {id:?} {job:?} {exit_code:?} {stderr:?}\n", took.as_secs_f64())
    });
    fs::write(dir.join("jobs"), jobs.collect::<String>()).unwrap();
    fs::write(dir.join("records.jsonl"), rig.heddle("audit list --json").stdout).unwrap();
    sh(dir, &format!("cp {}/*.log .", rig.home().display()));
    for node in NODES {
        sh(dir, &format!("cp -rT {}/audit {}", rig.state_dir(node).display(), name(node)));
    }
}
