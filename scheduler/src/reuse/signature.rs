//! What a container is, or what a task needs one to be.

use std::{cmp::Ordering, collections::BTreeMap, fmt, sync::Arc};

use heddle_proto::{Resources, text, v1};
use prost::Message;

/// Cheap to clone, and to compare with its clones. Smaller ones sort first.
#[derive(Clone, PartialEq, Eq)]
pub struct Signature(Arc<Parts>);

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Parts {
    size: Resources,
    /// What the grant settled.
    room: Traits,
    /// `None` for a container that has not been launched, and so can become anything.
    launch: Option<Launch>,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Launch {
    fixed: Traits,
    environment: BTreeMap<Vec<u8>, Vec<u8>>,
    files: BTreeMap<Vec<u8>, File>,
    /// It may hold files that are not listed.
    unsure: bool,
}

/// Things that must be equal, each under the name that a user knows it by.
type Traits = Vec<(&'static str, String)>;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct File {
    can_be_added: bool,
    source: Vec<u8>,
}

/// The first thing that keeps a container from a task. It never holds a variable's value.
#[derive(Debug, PartialEq)]
pub enum Mismatch<'a> {
    Size,
    Trait(&'static str),
    Variable(&'a [u8]),
    File(&'a [u8]),
    Archive(&'a [u8]),
    Unsure(&'a [u8]),
}

impl Signature {
    /// `spec` is as a container is launched: it has a command only if that is a worker.
    pub fn new(spec: &v1::ContainerSpec, max_tasks: u32, place: &v1::Place) -> Self {
        let size = Resources::from(spec.resources);
        let of = |name, value: &dyn fmt::Debug| (name, format!("{value:?}"));
        let room = vec![
            of("the countable resources", &spec.counts),
            of("the label", &place.label),
            of("the tags or their rules", &(&place.tags, &place.rules)),
        ];
        let fixed = vec![
            of("being a worker", &spec.command.is_empty()),
            of("the worker's command", &(&spec.command, spec.shell)),
            of("the directory to run in", &spec.cwd),
            of("the network", &spec.no_network),
            of("what is writable", &(spec.read_only, &spec.writable)),
            of("the cap on CPU", &spec.cpu_cap.then_some(size.cpus)),
            of("the limit on processes", &spec.max_pids),
            of("the memory warning", &spec.warning),
            of("the way to be stopped", &(spec.grace_micros, spec.term_first)),
            of("the limit on tasks per container", &max_tasks),
        ];
        let environment =
            spec.environment.iter().map(|it| (it.name.clone(), it.value.clone())).collect();
        let files = spec.local_resources.iter().map(|resource| {
            let can_be_added = resource.r#type() == v1::ResourceType::File;
            (resource.name.clone(), File { can_be_added, source: resource.encode_to_vec() })
        });
        let launch = Launch { fixed, environment, files: files.collect(), unsure: false };
        Self(Arc::new(Parts { size, room, launch: Some(launch) }))
    }

    /// A container that was granted for this, and has not been launched.
    pub fn fresh(&self, size: Resources) -> Self {
        Self(Arc::new(Parts { size, room: self.0.room.clone(), launch: None }))
    }

    /// For a container whose added files have been forgotten.
    pub fn unsure(mut self) -> Self {
        if let Some(launch) = &mut Arc::make_mut(&mut self.0).launch {
            launch.unsure = true;
        }
        self
    }

    pub fn size(&self) -> Resources {
        self.0.size
    }

    pub fn is_fresh(&self) -> bool {
        self.0.launch.is_none()
    }

    pub fn serves(&self, need: &Self) -> bool {
        self.mismatch(need).is_none()
    }

    /// Whether it serves a need with no room to spare.
    pub fn is_made_for(&self, need: &Self) -> bool {
        self.size() == need.size() && self.serves(need)
    }

    pub fn mismatch<'a>(&self, need: &'a Self) -> Option<Mismatch<'a>> {
        let differing = |has: &Traits, need: &Traits| {
            let (name, _) = has.iter().zip(need).find(|(has, need)| has != need)?.0;
            Some(Mismatch::Trait(name))
        };
        if Arc::ptr_eq(&self.0, &need.0) {
            return None;
        }
        if !need.size().fits_in(self.size()) {
            return Some(Mismatch::Size);
        }
        differing(&self.0.room, &need.0.room).or_else(|| {
            let (has, need) = (self.0.launch.as_ref()?, need.0.launch.as_ref()?);
            differing(&has.fixed, &need.fixed).or_else(|| has.lack(need))
        })
    }

    /// Becomes what it is after being given a task that it serves.
    pub fn take_on(&mut self, need: &Self) {
        let Some(wanted) = &need.0.launch else { return };
        match &self.0.launch {
            None if self.size() == need.size() => *self = need.clone(),
            None => Arc::make_mut(&mut self.0).launch = Some(wanted.clone()),
            Some(has) if wanted.files.keys().all(|name| has.files.contains_key(name)) => {}
            Some(_) => {
                let launch = Arc::make_mut(&mut self.0).launch.iter_mut();
                launch.for_each(|has| has.files.extend(wanted.files.clone()));
            }
        }
    }
}

impl Launch {
    fn lack<'a>(&self, need: &'a Self) -> Option<Mismatch<'a>> {
        let mut variables = need.environment.iter();
        let variable = variables.find(|(name, value)| self.environment.get(*name) != Some(value));
        variable.map(|(name, _)| Mismatch::Variable(name)).or_else(|| {
            need.files.iter().find_map(|(name, file)| match self.files.get(name) {
                Some(held) => (held != file).then_some(Mismatch::File(name)),
                None if !file.can_be_added => Some(Mismatch::Archive(name)),
                None => self.unsure.then_some(Mismatch::Unsure(name)),
            })
        })
    }
}

impl Ord for Signature {
    fn cmp(&self, other: &Self) -> Ordering {
        if Arc::ptr_eq(&self.0, &other.0) { Ordering::Equal } else { self.0.cmp(&other.0) }
    }
}

impl PartialOrd for Signature {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl fmt::Display for Mismatch<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let show =
            |name| text::line(&text::shorten(&String::from_utf8_lossy(name), 100)).to_string();
        match self {
            Self::Size => write!(f, "it is too small"),
            Self::Trait(name) => write!(f, "they differ in {name}"),
            Self::Variable(name) => write!(f, "they differ in the variable {}", show(name)),
            Self::File(name) => write!(f, "they differ in the file {}", show(name)),
            Self::Archive(name) => write!(f, "it lacks the archive {}", show(name)),
            Self::Unsure(name) => {
                write!(f, "since the scheduler restarted, it may hold another {}", show(name))
            }
        }
    }
}
