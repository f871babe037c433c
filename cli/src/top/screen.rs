//! What is selected and shown, how keys change that, and the frame that follows from it.

use std::ops::ControlFlow;

use heddle_proto::text;

use super::{
    explain,
    rows::{self, Order, Pane, Style, Subject},
    snapshot::Snapshot,
};

/// The headline and the line of keys.
const MARGINS: usize = 2;
/// A pane's title and its header.
const HEADINGS: usize = 2;
const PAGE: isize = 10;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Key {
    Up,
    Down,
    PageUp,
    PageDown,
    Home,
    End,
    Tab,
    BackTab,
    Enter,
    Escape,
    Letter(char),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Look {
    Plain,
    Title,
    Header,
    Selected,
    Warning,
}

pub type Line = (Look, String);

#[derive(Clone, Copy, Debug)]
pub struct Size {
    pub columns: usize,
    pub rows: usize,
}

pub struct Screen {
    snapshot: Snapshot,
    style: Style,
    panes: [Pane; 3],
    focus: usize,
    /// The selected row of each pane.
    cursors: [usize; 3],
    explanation: Option<Explanation>,
    /// Why the snapshot is out of date.
    trouble: Option<String>,
}

/// It takes the place of the panes.
struct Explanation {
    subject: Subject,
    text: String,
    scrolled: usize,
}

impl Screen {
    pub fn new(snapshot: Snapshot, order: Order) -> Self {
        let style = Style { order, is_reversed: false, is_brief: true };
        let panes = rows::panes(&snapshot, style);
        Self { snapshot, style, panes, focus: 1, cursors: [0; 3], explanation: None, trouble: None }
    }

    pub fn update(&mut self, news: Result<Snapshot, String>) {
        self.trouble = news.map(|snapshot| self.snapshot = snapshot).err();
        self.arrange();
    }

    /// Each cursor stays with its subject, or else where it was.
    fn arrange(&mut self) {
        let old = std::mem::replace(&mut self.panes, rows::panes(&self.snapshot, self.style));
        for ((old, new), cursor) in old.iter().zip(&self.panes).zip(&mut self.cursors) {
            let subject = old.rows.get(*cursor).map(|row| &row.subject);
            let found = new.rows.iter().position(|row| Some(&row.subject) == subject);
            *cursor = found.unwrap_or(new.rows.len().saturating_sub(1).min(*cursor));
        }
    }

    pub fn explained(&self) -> Option<&Subject> {
        self.explanation.as_ref().map(|explanation| &explanation.subject)
    }

    /// Takes what the scheduler says of [`Self::explained`].
    pub fn explain(&mut self, text: &str) {
        self.explanation.iter_mut().for_each(|explanation| explanation.text = text.into());
    }

    /// Breaks to quit.
    pub fn press(&mut self, key: Key) -> ControlFlow<()> {
        match key {
            Key::Up | Key::Letter('k') => self.step(-1),
            Key::Down | Key::Letter('j') => self.step(1),
            Key::PageUp => self.step(-PAGE),
            Key::PageDown => self.step(PAGE),
            Key::Home => self.step(isize::MIN),
            Key::End => self.step(isize::MAX),
            Key::Enter | Key::Escape | Key::Letter('q') if self.explanation.is_some() => {
                self.explanation = None;
            }
            _ if self.explanation.is_some() => {}
            Key::Letter('q') => return ControlFlow::Break(()),
            Key::Tab => self.focus = (self.focus + 1) % 3,
            Key::BackTab => self.focus = (self.focus + 2) % 3,
            Key::Enter => {
                let row = self.panes[self.focus].rows.get(self.cursors[self.focus]);
                let subject = row.map(|row| row.subject.clone());
                let open = |subject| Explanation { subject, text: "Asking…".into(), scrolled: 0 };
                self.explanation = subject.map(open);
            }
            Key::Letter('m') => self.sort(Order::Memory, false),
            Key::Letter('p') => self.sort(Order::Percent, false),
            Key::Letter('c') => self.sort(Order::Cpu, false),
            Key::Letter('t') => self.sort(Order::Time, false),
            Key::Letter('n') => self.sort(Order::Name, false),
            Key::Letter('r') => self.sort(self.style.order, !self.style.is_reversed),
            Key::Letter(_) | Key::Escape => {}
        }
        ControlFlow::Continue(())
    }

    fn step(&mut self, by: isize) {
        let (place, count) = match &mut self.explanation {
            // A frame knows how far it can go.
            Some(explanation) => (&mut explanation.scrolled, usize::MAX),
            None => (&mut self.cursors[self.focus], self.panes[self.focus].rows.len()),
        };
        *place = place.saturating_add_signed(by).min(count.saturating_sub(1));
    }

    fn sort(&mut self, order: Order, is_reversed: bool) {
        self.style = Style { order, is_reversed, ..self.style };
        self.arrange();
        self.cursors[1..].fill(0);
    }

    /// One line for each row of the terminal. None is wider, or holds a control character.
    pub fn frame(&mut self, size: Size) -> Vec<Line> {
        let room = size.rows.saturating_sub(MARGINS);
        let mut lines = vec![match &self.trouble {
            Some(trouble) => (Look::Warning, format!("Out of date: {trouble}")),
            None => (Look::Plain, rows::headline(&self.snapshot)),
        }];
        let keys = if let Some(Explanation { subject, text, scrolled }) = &mut self.explanation {
            if let Subject::Queue(path) = subject {
                *text = explain::queue(path, &self.snapshot).to_string();
            }
            let all: Vec<_> = text.lines().flat_map(|line| wrap(line, size.columns)).collect();
            *scrolled = all.len().saturating_sub(room.saturating_sub(1)).min(*scrolled);
            lines.push((Look::Plain, String::new()));
            lines.extend(all.into_iter().skip(*scrolled).map(|line| (Look::Plain, line)));
            "Esc back  ↑↓ scroll".into()
        } else {
            let heights = self.heights(room).into_iter().enumerate();
            lines.extend(heights.flat_map(|(pane, height)| self.pane(pane, height)));
            let Style { order, is_reversed, .. } = self.style;
            let way = if is_reversed { ", reversed" } else { "" };
            format!("q quit  Enter explain  Tab table  m p c t n sort ({order}{way})  r reverse")
        };
        lines.resize(size.rows.saturating_sub(1), (Look::Plain, String::new()));
        lines.extend((size.rows > 0).then_some((Look::Header, keys)));
        let fit = |line: &str| text::line(line).chars().take(size.columns).collect();
        lines.into_iter().map(|(look, line)| (look, fit(&line))).collect()
    }

    /// Deals the room out a line at a time. If it is too little for all, the focus has it.
    fn heights(&self, mut room: usize) -> [usize; 3] {
        let mut heights = [0; 3];
        if room < 3 * (HEADINGS + 1) {
            heights[self.focus] = room;
            return heights;
        }
        // With a blank line below it.
        let wanted = |pane: usize| HEADINGS + self.panes[pane].rows.len() + 1;
        while room > 0
            && let Some(pane) =
                (0..3).filter(|&pane| heights[pane] < wanted(pane)).min_by_key(|&it| heights[it])
        {
            heights[pane] += 1;
            room -= 1;
        }
        heights
    }

    fn pane(&self, number: usize, height: usize) -> Vec<Line> {
        let (Pane { title, header, rows }, cursor) = (&self.panes[number], self.cursors[number]);
        let shown = height.saturating_sub(HEADINGS);
        let first = cursor.saturating_sub(shown / 2).min(rows.len().saturating_sub(shown));
        let title = match rows.len() > shown && shown > 0 {
            true => format!("{title} (rows {} to {})", first + 1, first + shown),
            false => title.clone(),
        };
        let mut lines = vec![(Look::Title, title), (Look::Header, header.clone())];
        lines.extend(rows.iter().enumerate().skip(first).take(shown).map(|(at, row)| {
            let look = match row.is_near_limit {
                _ if (number, at) == (self.focus, cursor) => Look::Selected,
                true => Look::Warning,
                false => Look::Plain,
            };
            (look, row.text.clone())
        }));
        lines.resize(height, (Look::Plain, String::new()));
        lines
    }
}

/// Breaks at a space where there is one.
fn wrap(line: &str, columns: usize) -> Vec<String> {
    let (mut rest, mut lines) = (line, Vec::new());
    while let Some((edge, _)) = rest.char_indices().nth(columns.max(1)) {
        let cut = rest[..edge].rfind(' ').filter(|&at| at > edge / 2).map_or(edge, |at| at + 1);
        lines.push(rest[..cut].to_owned());
        rest = &rest[cut..];
    }
    lines.push(rest.to_owned());
    lines
}
