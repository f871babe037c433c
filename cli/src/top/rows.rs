//! A snapshot as three sorted tables. What matters most is on the left, where no edge cuts it off.

use std::cmp::Ordering;

use heddle_proto::{Bytes, Resources, Timestamp, queue::depth, text, v1};

use super::snapshot::{MOST, Snapshot};
use crate::report::{self, Page, Table, lower_case, size_cell};

/// A row that uses this much of its memory limit stands out.
const NEAR_LIMIT: u64 = 90;

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Order {
    Memory,
    /// Of the memory limit
    Percent,
    Cpu,
    Time,
    Name,
}

/// What a row stands for, wherever it is sorted to.
#[derive(Clone, Debug, PartialEq)]
pub enum Subject {
    Queue(String),
    /// An application or a container.
    Work(String),
}

impl Subject {
    /// What the scheduler can be asked to explain.
    pub fn target(&self) -> Option<&str> {
        if let Self::Work(id) = self { Some(id) } else { None }
    }
}

#[derive(Clone, Copy)]
pub struct Style {
    pub order: Order,
    pub is_reversed: bool,
    /// Ids lose the part that they all share.
    pub is_brief: bool,
}

pub struct Pane {
    pub title: String,
    pub header: String,
    pub rows: Vec<Row>,
}

pub struct Row {
    pub subject: Subject,
    pub text: String,
    pub is_near_limit: bool,
}

/// An application or a container.
struct Work<'a> {
    id: &'a str,
    name: &'a str,
    used: Option<v1::Measurement>,
    size: Resources,
    state: &'static str,
    user: &'a str,
    /// Its queue, or its node.
    place: &'a str,
    since: Option<Timestamp>,
    note: String,
}

/// One frame, for a pipe or a file.
pub fn plain(snapshot: &Snapshot, order: Order) -> Page {
    let mut page = Page::default();
    page.line(headline(snapshot));
    for pane in panes(snapshot, Style { order, is_reversed: false, is_brief: false }) {
        page.gap();
        page.line(pane.title);
        page.line(pane.header);
        pane.rows.iter().for_each(|row| page.line(&row.text));
    }
    page
}

pub fn headline(snapshot: &Snapshot) -> String {
    let root = snapshot.queues.first().cloned().unwrap_or_default();
    let (used, all) = (Resources::from(root.used), Resources::from(root.ceiling));
    let (time, memory) = (report::clock(snapshot.at), format!("{} of {}", used.memory, all.memory));
    format!("{time}  Granted: {memory}, {} of {} CPUs", used.cpus, all.cpus)
}

pub fn panes(snapshot: &Snapshot, style: Style) -> [Pane; 3] {
    let sums = snapshot.use_by_application();
    let applications = snapshot.applications.iter().map(|it| Work {
        id: &it.id,
        name: &it.name,
        used: sums.get(&*it.id).copied(),
        size: if it.containers > 0 { it.allocated } else { it.resources }.into(),
        state: it.state().as_str_name(),
        user: &it.user,
        place: &it.queue,
        since: Some(Timestamp(it.submitted_micros)),
        note: match &it.job {
            _ if it.containers == 0 && !it.waiting_for.is_empty() => {
                format!("waiting for {}", it.waiting_for)
            }
            job => job.as_ref().map(report::score).unwrap_or_default(),
        },
    });
    let containers = snapshot.containers.iter().filter_map(|it| {
        it.status.as_ref().map(|status| Work {
            id: &status.container,
            name: &it.name,
            used: it.measurement,
            size: status.resources.into(),
            state: status.state().as_str_name(),
            user: &it.user,
            place: &status.node,
            since: Some(Timestamp(status.started_micros)).filter(|started| started.0 > 0),
            note: status.activity.clone(),
        })
    });
    let applications_title = match snapshot.applications.len() {
        count if count < MOST as usize => format!("Applications: {count}"),
        count => format!("Applications: the newest {count}"),
    };
    let containers_title = match (snapshot.containers.len() as u64, snapshot.container_count) {
        (listed, all) if listed < all => format!("Containers: the newest {listed} of {all}"),
        (listed, _) => format!("Containers: {listed}"),
    };
    let now = snapshot.at;
    [
        queues(&snapshot.queues),
        work(applications_title, ["APPLICATION", "QUEUE"], applications.collect(), now, style),
        work(containers_title, ["CONTAINER", "NODE"], containers.collect(), now, style),
    ]
}

/// They keep the order of their tree.
fn queues(queues: &[v1::Queue]) -> Pane {
    let header = ["QUEUE", "USED", "GUARANTEE", "CEILING", "DEMAND", "RUNNING", "HELD", "STATE"];
    let row = |queue: &v1::Queue| {
        let cells = [
            " ".repeat(depth(&queue.path)) + &queue.path,
            size_cell(queue.used),
            size_cell(queue.guarantee),
            size_cell(queue.ceiling),
            size_cell(queue.demand),
            queue.running_applications.to_string(),
            queue.waiting_applications.to_string(),
            lower_case(queue.state().as_str_name()),
        ];
        ((Subject::Queue(queue.path.clone()), false), cells)
    };
    pane("Queues (memory / CPUs)".into(), header, queues.iter().map(row))
}

fn work(
    title: String,
    [id, place]: [&'static str; 2],
    mut all: Vec<Work>,
    now: Timestamp,
    style: Style,
) -> Pane {
    all.sort_by(|a, b| a.compare(b, style.order).then_with(|| b.id.cmp(a.id)));
    if style.is_reversed {
        all.reverse();
    }
    let header = [
        id, "NAME", "MEMORY", "LIMIT", "MEM%", "CPU", "OF", "STATE", "USER", place, "TIME", "NOTE",
    ];
    let row = |work: &Work| {
        let is_near_limit = work.percent() >= Some(NEAR_LIMIT);
        ((Subject::Work(work.id.into()), is_near_limit), work.cells(now, style.is_brief))
    };
    pane(title, header, all.iter().map(row))
}

fn pane<const N: usize>(
    title: String,
    header: [&'static str; N],
    rows: impl Iterator<Item = ((Subject, bool), [String; N])>,
) -> Pane {
    let (marks, cells): (Vec<_>, Vec<_>) = rows.unzip();
    let table = Table::new(header).rows(cells).to_string();
    let mut lines = table.lines().map(String::from);
    let header = lines.next().unwrap_or_default();
    let row = |((subject, is_near_limit), text)| Row { subject, text, is_near_limit };
    Pane { title, header, rows: marks.into_iter().zip(lines).map(row).collect() }
}

impl Work<'_> {
    fn percent(&self) -> Option<u64> {
        self.used?.memory_bytes.saturating_mul(100).checked_div(self.size.memory.0)
    }

    /// The largest first, and what has no figure last.
    fn compare(&self, other: &Self, order: Order) -> Ordering {
        let rank = |work: &Self| match order {
            Order::Memory => work.used.map(|used| used.memory_bytes),
            Order::Percent => work.percent(),
            Order::Cpu => work.used.and_then(|used| used.millicpus),
            Order::Time => work.since.map(|since| u64::MAX - since.0),
            Order::Name => None,
        };
        rank(other).cmp(&rank(self)).then_with(|| self.name.cmp(other.name))
    }

    fn cells(&self, now: Timestamp, is_brief: bool) -> [String; 12] {
        let or_dash = |figure: Option<String>| figure.unwrap_or_else(|| "-".into());
        // What follows the scheduler's start, which is the only long number in an id.
        let tail = self
            .id
            .match_indices('_')
            .map(|(at, _)| at)
            .find(|&at| self.id[..at].rsplit('_').next().is_some_and(|part| part.len() > 11));
        let cpu = self.used.and_then(|used| used.millicpus);
        [
            tail.filter(|_| is_brief).map_or(self.id.into(), |at| format!("…{}", &self.id[at..])),
            text::shorten(&text::line(self.name), if is_brief { 18 } else { 30 }),
            or_dash(self.used.map(|used| Bytes(used.memory_bytes).to_string())),
            self.size.memory.to_string(),
            or_dash(self.percent().map(|percent| format!("{percent}%"))),
            or_dash(cpu.map(|millicpus| format!("{:.2}", millicpus as f64 / 1000.0))),
            self.size.cpus.to_string(),
            lower_case(self.state),
            self.user.into(),
            self.place.into(),
            or_dash(self.since.map(|since| report::elapsed(now.since(since)))),
            self.note.clone(),
        ]
    }
}
