//! Lines for a terminal. All text is escaped here, so a tenant's can never start a line.

use std::fmt;

use heddle_proto::text;

#[derive(Default)]
pub struct Page {
    text: String,
    fields: Vec<(String, Vec<String>)>,
}

impl Page {
    pub fn line(&mut self, line: impl fmt::Display) {
        self.text += text::line(&line.to_string()).trim_end();
        self.text.push('\n');
    }

    pub fn gap(&mut self) {
        self.text.push('\n');
    }

    /// `lines` in a column, with `label` beside the first. With no lines, nothing is shown.
    pub fn field(&mut self, mut label: &str, lines: impl IntoIterator<Item = String>) {
        let lines: Vec<_> = lines.into_iter().map(|line| text::line(&line)).collect();
        self.fields.extend((!lines.is_empty()).then(|| (label.into(), lines.clone())));
        for line in lines {
            self.line(format_args!("  {:11}{line}", std::mem::take(&mut label)));
        }
    }

    /// Each label with its lines, for those who lay them out in their own way.
    pub fn fields(&self) -> &[(String, Vec<String>)] {
        &self.fields
    }

    pub fn is_empty(&self) -> bool {
        self.text.is_empty()
    }
}

impl fmt::Display for Page {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.text)
    }
}
