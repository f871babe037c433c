//! Audit records, from the scheduler or straight from a node's files.

use std::{
    collections::VecDeque,
    fs, iter,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result};
use heddle_agent::audit::Archive;
use heddle_proto::{
    audit::{Chain, Sealed},
    trust::DialError,
    v1,
};

use super::{Client, Server, Target};
use crate::{cluster::Need, console};

const BATCH: usize = 1000;
const FOLLOW_PAUSE: Duration = Duration::from_millis(250);

pub enum Source {
    Scheduler(Client),
    Files(Archive),
}

pub fn open_record(line: &str) -> Result<Sealed> {
    Sealed::open(line).context("the scheduler sent a bad audit record")
}

impl Source {
    /// If a configured scheduler is out of reach and this machine is a node, its files stand in.
    pub async fn open(server: &Server, state_dir: Option<PathBuf>) -> Result<Self> {
        if let Some(state_dir) = state_dir {
            return Self::files(&state_dir);
        }
        let own_node = || heddle_agent::Config::default().state_dir;
        match Client::connect(server, Need::Scheduler).await {
            Err(error) if error.is::<DialError>() && own_node().exists() => {
                let files = Self::files(&own_node()).context(error.to_string())?;
                let place = own_node();
                console::note(format_args!(
                    "{error}; reading this node's own records in {}",
                    place.display()
                ));
                Ok(files)
            }
            client => client.map(Self::Scheduler),
        }
    }

    fn files(state_dir: &Path) -> Result<Self> {
        let audit = state_dir.join("audit");
        fs::read_dir(&audit)
            .with_context(|| format!("cannot read a node's records in {}", audit.display()))?;
        Ok(Self::Files(Archive::new(state_dir)))
    }

    /// The application, if the scheduler still knows it, and the records of what has ended.
    pub async fn explain(&self, target: Target) -> Result<(Option<v1::Application>, Vec<Sealed>)> {
        match self {
            Self::Scheduler(client) => client.explain(target).await,
            Self::Files(archive) => Ok((None, find(archive, target)?)),
        }
    }

    /// Hands `take` the records that were asked for, oldest first, a batch at a time.
    pub async fn list(
        &self,
        request: v1::ListRecordsRequest,
        mut take: impl FnMut(Vec<Sealed>) -> Result<()>,
    ) -> Result<()> {
        let client = match self {
            Self::Scheduler(client) => client,
            Self::Files(archive) => return list_files(archive, request, take).await,
        };
        let mut batches =
            client.call(async |stub| stub.list_records(request.clone()).await).await?;
        while let Some(batch) = batches.message().await.map_err(|status| client.lost(&status))? {
            take(batch.records.iter().filter_map(|line| sound(open_record(line))).collect())?;
        }
        Ok(())
    }
}

fn find(archive: &Archive, target: Target) -> Result<Vec<Sealed>> {
    Ok(match target {
        Target::Last => archive.newest()?.into_iter().collect(),
        Target::Application(id) => archive.of_application(id)?,
        Target::Container(id) => {
            let siblings = archive.of_application(id.application)?.into_iter();
            siblings.filter(|sealed| sealed.record.container == id).collect()
        }
    })
}

async fn list_files(
    archive: &Archive,
    request: v1::ListRecordsRequest,
    mut take: impl FnMut(Vec<Sealed>) -> Result<()>,
) -> Result<()> {
    let filter = request.filter.unwrap_or_default();
    let (mut seen, mut first_pass) = ([0; 2], true);
    loop {
        let limit = if first_pass { request.limit as usize } else { 0 };
        let mut batch = VecDeque::new();
        for sealed in merged(archive, seen, first_pass) {
            seen[sealed.link.chain as usize] = sealed.link.sequence;
            batch.extend(filter.matches(&sealed.record).then_some(sealed));
            if limit == 0 && batch.len() == BATCH {
                take(batch.drain(..).collect())?;
            } else if limit > 0 && batch.len() > limit {
                batch.pop_front();
            }
        }
        take(batch.into())?;
        if !request.follow {
            return Ok(());
        }
        first_pass = false;
        tokio::time::sleep(FOLLOW_PAUSE).await;
    }
}

/// Both chains past the sequences in `after`, by time of ending. Bad lines are skipped.
fn merged(archive: &Archive, after: [u64; 2], complain: bool) -> impl Iterator<Item = Sealed> {
    let mut chains = Chain::BOTH.map(|chain| {
        let lines = archive.read(chain, after[chain as usize]);
        lines.filter(move |line| complain || line.is_ok()).filter_map(sound).peekable()
    });
    iter::from_fn(move || {
        let next = chains.iter_mut().filter_map(|chain| Some((chain.peek()?.record.ended, chain)));
        next.min_by_key(|(ended, _)| *ended)?.1.next()
    })
}

/// One damaged record must not hide all the others.
fn sound(record: Result<Sealed, impl std::fmt::Display>) -> Option<Sealed> {
    record.inspect_err(|error| console::note(format_args!("skipped: {error:#}"))).ok()
}
