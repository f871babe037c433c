//! How the cluster is shared. `configs/scheduler.toml` describes each setting.

use std::collections::BTreeMap;

use heddle_proto::{Bytes, Cpus, Span};
use serde::{Deserialize, Deserializer, Serialize, de};

use super::{Counts, Who};

pub const ROOT: &str = "root";
/// Where work goes that names no queue, and the only queue if the settings name none.
pub const DEFAULT_QUEUE: &str = "default";

/// One of an enum's words, in any letter case.
fn any_case<'de, D: Deserializer<'de>, T: de::DeserializeOwned>(from: D) -> Result<T, D::Error> {
    let word = Option::<String>::deserialize(from)?.map(|word| word.to_lowercase());
    serde_json::from_value(word.into()).map_err(de::Error::custom)
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    pub sizes: Sizes,
    pub placement: Placement,
    pub preemption: Preemption,
    /// By path, such as `eng.batch`.
    pub queues: BTreeMap<String, Queue>,
    pub mappings: Vec<Mapping>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Sizes {
    #[serde(deserialize_with = "any_case")]
    pub calculator: Calculator,
    pub minimum: Option<Amounts>,
    pub maximum: Option<Amounts>,
    pub step: Option<Amounts>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Calculator {
    #[default]
    Dominant,
    /// CPUs never run out, and shares are of memory.
    Memory,
}

/// Some of the resources: `{ memory = "64G", cpus = 16, gpu = 2 }`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Amounts {
    pub memory: Option<Bytes>,
    pub cpus: Option<Cpus>,
    #[serde(flatten)]
    pub counts: Counts,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Placement {
    pub node_delay: Span,
    pub rack_delay: Span,
    pub reserve_after: Span,
    pub reserve_for: Span,
    pub exclusive_labels: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Preemption {
    pub enabled: bool,
    pub grace: Span,
    pub tolerance: Percent,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Queue {
    pub guarantee: Option<Portion>,
    pub ceiling: Option<Portion>,
    pub weight: Option<f64>,
    pub masters_share: Option<Percent>,
    pub max_applications: Option<u32>,
    pub max_running: Option<u32>,
    pub draining: bool,
    pub submit: Option<Vec<String>>,
    pub administer: Vec<String>,
    // A queue that leaves any of the rest unset has its parent's.
    #[serde(deserialize_with = "any_case")]
    pub order: Option<Order>,
    pub user_limit_factor: Option<f64>,
    pub user_minimum: Option<Percent>,
    pub max_running_per_user: Option<u32>,
    pub lifetime: Option<Span>,
    pub labels: Option<Vec<String>>,
    pub preemptible: Option<bool>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Order {
    Fifo,
    Fair,
    #[default]
    Drf,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(
    untagged,
    expecting = r#"expected "40%", or amounts such as { memory = "64G", cpus = 16 }"#
)]
pub enum Portion {
    OfParent(Percent),
    Fixed(Amounts),
}

/// From 0 to 100, written `"40%"`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Percent(pub f64);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Mapping {
    pub who: Vec<String>,
    /// May hold `{user}` or `{group}`.
    pub queue: String,
    /// It applies even to a submission that names a queue.
    #[serde(default)]
    pub force: bool,
}

impl Default for Placement {
    fn default() -> Self {
        Self {
            node_delay: Span::secs(1),
            rack_delay: Span::secs(2),
            reserve_after: Span::secs(2),
            reserve_for: Span::secs(60),
            exclusive_labels: Vec::new(),
        }
    }
}

impl Default for Preemption {
    fn default() -> Self {
        Self { enabled: false, grace: Span::secs(15), tolerance: Percent(10.0) }
    }
}

impl Settings {
    /// Every queue, with what it inherits and any parent that is only implied. The root comes
    /// first, and each parent before its children.
    pub(super) fn outline(&self) -> Vec<(String, Queue)> {
        let mut queues = self.queues.clone();
        let mut root = queues.remove(ROOT).unwrap_or_default();
        // Masters alone could fill the cluster or a ceiling, and then all wait for ever.
        for queue in queues.values_mut().filter(|queue| queue.ceiling.is_some()).chain([&mut root])
        {
            queue.masters_share.get_or_insert(Percent(50.0));
        }
        if queues.is_empty() {
            let guarantee = Some(Portion::OfParent(Percent(100.0)));
            queues.insert(DEFAULT_QUEUE.into(), Queue { guarantee, ..Queue::default() });
        }
        for path in self.queues.keys() {
            for (end, _) in path.match_indices('.') {
                queues.entry(path[..end].into()).or_default();
            }
        }
        let mut paths: Vec<_> = queues.keys().cloned().collect();
        paths.sort_by(|a, b| a.split('.').cmp(b.split('.')));
        let mut outline = vec![(ROOT.to_owned(), root.clone())];
        for path in paths {
            let queue = queues[&path].clone().below(queues.get(parent_of(&path)).unwrap_or(&root));
            queues.insert(path.clone(), queue.clone());
            outline.push((path, queue));
        }
        outline
    }
}

impl Queue {
    fn below(self, parent: &Self) -> Self {
        Self {
            order: self.order.or(parent.order),
            user_limit_factor: self.user_limit_factor.or(parent.user_limit_factor),
            user_minimum: self.user_minimum.or(parent.user_minimum),
            max_running_per_user: self.max_running_per_user.or(parent.max_running_per_user),
            lifetime: self.lifetime.or(parent.lifetime),
            labels: self.labels.or_else(|| parent.labels.clone()),
            preemptible: self.preemptible.or(parent.preemptible),
            ..self
        }
    }
}

pub fn parent_of(path: &str) -> &str {
    path.rsplit_once('.').map_or(ROOT, |(parent, _)| parent)
}

impl Who<'_> {
    /// A list holds user names, `@group`, or `*` for everyone.
    pub(super) fn is_in(self, list: &[String]) -> bool {
        list.iter().any(|entry| match entry.strip_prefix('@') {
            Some(group) => self.groups.iter().any(|own| own == group),
            None => entry == "*" || entry == self.user.as_str(),
        })
    }
}

impl Percent {
    pub(super) fn of(self, amount: u64) -> u64 {
        // In integers, so that 10% of 100 units is 10 of them to the byte.
        let millionths = (self.0 * 1e6).round() as u128;
        (u128::from(amount) * millionths / 100_000_000) as u64
    }
}

impl TryFrom<String> for Percent {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let number = text.strip_suffix('%').and_then(|number| number.trim().parse().ok());
        let number = number.filter(|number| (0.0..=100.0).contains(number));
        number.map(Self).ok_or(r#"write a percentage from "0%" to "100%""#)
    }
}

impl From<Percent> for String {
    fn from(percent: Percent) -> Self {
        format!("{}%", percent.0)
    }
}
