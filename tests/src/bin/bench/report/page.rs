//! The reports as Markdown, and their place in the manual.

use std::collections::BTreeMap;
use std::path::Path;
use std::{fs, io};

use anyhow::{Context, Result};

use super::{Report, Row, chart};
use crate::Benchmark;
use crate::rounds::Effort;

pub type Reports = BTreeMap<Benchmark, Report>;

const BEGIN: &str = "<!-- `cargo xtask bench` writes from here -->\n";
const END: &str = "<!-- to here -->\n";

pub fn table(reports: &Reports, effort: Effort) -> String {
    let mut text =
        "| Name | Measure | Heddle | Peer | Target | |\n|---|---|---|---|---|---|\n".to_owned();
    let (mut machines, mut notes) = (BTreeMap::<_, Vec<_>>::new(), String::new());
    for (name, report) in reports {
        let name = format!("`{name}`");
        for (index, row) in report.rows.iter().enumerate() {
            text += &line(if index == 0 { &name } else { "" }, row, effort);
        }
        notes.extend(report.notes.iter().map(|note| format!("- {name}: {note}\n")));
        machines.entry(&report.machine).or_default().push(name);
    }
    text += "\n";
    for (machine, names) in &machines {
        let names = if machines.len() == 1 { "every row".into() } else { names.join(", ") };
        text += &format!("- For {names}: {machine}.\n");
    }
    text + &notes
}

fn line(name: &str, Row { title, given, heddle, peer, target }: &Row, effort: Effort) -> String {
    let given = if given.is_empty() { String::new() } else { format!(" ({})", given.join(", ")) };
    let (target, verdict) = target.as_ref().map_or_else(Default::default, |target| {
        let stress = if target.holds() { "" } else { "**" };
        let verdict = format!("{stress}{}{stress}", target.verdict());
        (target.to_string(), effort.pick(verdict, String::new()))
    });
    format!("| {name} | {title}{given} | {heddle} | {peer} | {target} | {verdict} |\n")
}

/// Replaces one benchmark's rows in `performance.json`, and from that writes the chart and the table.
pub fn publish(docs: &Path, name: Benchmark, report: &Report) -> Result<()> {
    let [data, chart, page] =
        ["json", "svg", "md"].map(|it| docs.join(format!("performance.{it}")));
    let unreadable = |path: &Path| format!("cannot read {}", path.display());
    let mut reports: Reports = match fs::read(&data) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Reports::new(),
        bytes => serde_json::from_slice(&bytes?).with_context(|| unreadable(&data))?,
    };
    reports.insert(name, report.clone());

    let old = fs::read_to_string(&page).with_context(|| unreadable(&page))?;
    let (before, after) = old
        .split_once(BEGIN)
        .and_then(|(before, rest)| Some((before, rest.split_once(END)?.1)))
        .with_context(|| format!("{} lacks the lines {BEGIN:?} and {END:?}", page.display()))?;
    let image = "![Each measure against its target](performance.svg)";
    let table = table(&reports, Effort::Full);
    fs::write(&page, format!("{before}{BEGIN}\n{image}\n\n{table}\n{END}{after}"))?;
    fs::write(chart, chart::draw(reports.values().flat_map(|report| &report.rows)))?;
    Ok(fs::write(data, serde_json::to_string_pretty(&reports)? + "\n")?)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::report::Bound;

    #[test]
    fn a_run_replaces_its_own_rows_and_nothing_else() {
        let docs = tempfile::tempdir().unwrap();
        let page = docs.path().join("performance.md");
        fs::write(&page, include_str!("../../../../../docs/performance.md")).unwrap();
        let read = |name: &str| fs::read_to_string(docs.path().join(name)).unwrap();
        let prose = |text: String| {
            [text.split_once(BEGIN).unwrap().0, text.split_once(END).unwrap().1].concat()
        };
        let written_by_hand = prose(read("performance.md"));
        for (name, title, value) in [
            (Benchmark::Start, "Outdated", 1.0),
            (Benchmark::Warm, "Kept", 1.0),
            (Benchmark::Start, "A < B", 3.0),
        ] {
            let mut report = Report { machine: title.to_lowercase(), ..Report::default() };
            report.row(title, value.to_string()).target(value, Bound::AtMost(2.0), " ms");
            publish(docs.path(), name, &report).unwrap();
        }

        let (page, chart) = (read("performance.md"), read("performance.svg"));
        let rows = "| `warm` | Kept | 1 |  | at most 2 ms | holds |\n\
                    | `start` | A < B | 3 |  | at most 2 ms | **misses** |\n\n\
                    - For `start`: a < b.\n- For `warm`: kept.\n";
        assert!(page.contains(rows) && !page.contains("Outdated"), "{page}");
        assert!(
            chart.contains("Kept") && chart.contains("A &lt; B") && !chart.contains("Outdated")
        );
        assert_eq!(prose(page), written_by_hand);
    }
}
