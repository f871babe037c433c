//! The manual's pages that are made from the code. Their tests fail when one is stale.

mod commands;
mod settings;

/// One row of a Markdown table.
fn row(cells: &[&str]) -> String {
    let cells: Vec<_> = cells.iter().map(|cell| cell.replace('|', "\\|")).collect();
    format!("| {} |\n", cells.join(" | "))
}

/// Plain words on one line, in which Markdown finds nothing but the code that is quoted.
fn prose(text: &str) -> String {
    let line = text.split_whitespace().collect::<Vec<_>>().join(" ");
    let escape = |(at, part): (usize, &str)| match at % 2 {
        0 => part.replace('\\', "\\\\").replace('<', "\\<").replace('*', "\\*"),
        _ => part.into(),
    };
    line.split('`').enumerate().map(escape).collect::<Vec<_>>().join("`")
}
