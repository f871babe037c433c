//! Aligned columns, which may be shown a few rows at a time.

use heddle_proto::{Resources, text, v1};
use serde_json::{Value, json};

use crate::page::Page;

pub struct Table<const N: usize> {
    /// Taken when it is shown.
    header: Option<[&'static str; N]>,
    /// They only grow, so that later rows line up with earlier ones.
    widths: [usize; N],
}

impl<const N: usize> Table<N> {
    pub fn new(header: [&'static str; N]) -> Self {
        Self { header: Some(header), widths: [0; N] }
    }

    /// The header comes with the first call.
    pub fn rows(&mut self, rows: impl IntoIterator<Item = [String; N]>) -> Page {
        let header = self.header.take().map(|header| header.map(String::from));
        let shown = |row: [String; N]| row.map(|cell| text::line(&cell));
        let rows: Vec<_> = header.into_iter().chain(rows).map(shown).collect();
        for row in &rows {
            for (width, cell) in self.widths.iter_mut().zip(row) {
                *width = cell.chars().count().max(*width);
            }
        }
        let mut page = Page::default();
        for row in rows {
            let pad = |(cell, width): (String, usize)| {
                let spaces = " ".repeat(width + 2 - cell.chars().count());
                cell + &spaces
            };
            page.line(row.into_iter().zip(self.widths).map(pad).collect::<String>());
        }
        page
    }
}

/// Memory and CPUs, as in `4 GiB / 2`.
pub fn size_cell(size: Option<v1::Resources>) -> String {
    match Resources::from(size) {
        size if size == Resources::default() => "-".into(),
        Resources { memory, cpus } => format!("{memory} / {cpus}"),
    }
}

/// The same in JSON.
pub fn size_object(size: Option<v1::Resources>) -> Value {
    let Resources { memory, cpus } = size.into();
    json!({ "memory_bytes": memory, "cpus": cpus })
}
