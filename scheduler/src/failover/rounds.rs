//! A scheduler's life among others: it stands by, leads, is deposed, and stands by again.
//!
//! Each round has a runtime of its own, so a term's tasks and connections are all gone before its
//! lease is given back.

use std::{io, time::Duration};

use heddle_proto::daemon::notify;
use tokio::{
    sync::watch,
    task::spawn_blocking,
    time::{sleep, timeout},
};

use super::{
    desk::Desk,
    etcd::Etcd,
    keys::Keys,
    office,
    replica::{Mandate, Replica},
    seat::Seat,
    settings::Failover,
};
use crate::{
    Error,
    authority::Certificates,
    depot::Snapshots,
    process::{Process, Term, in_runtime, unusable},
    roster::Roster,
    store::Store,
};

const RETRY_PAUSE: Duration = Duration::from_secs(1);
const TIME_TO_RESIGN: Duration = Duration::from_secs(1);

struct Candidate<'a> {
    settings: &'a Failover,
    replica: Replica,
    /// The last that it was granted. Giving it back spares the others the wait for its end.
    lease: Option<i64>,
}

pub fn run(process: &mut Process, settings: &Failover, store: Store) -> Result<(), Error> {
    // What would fail at a takeover fails now.
    let config = process.settings.current.clone();
    Snapshots::new(&config, 0)?;
    let certificates = config.listen.map(|_| Certificates::open(&config)).transpose()?;
    let authority = certificates.map(|it| it.current().fingerprint.clone());

    let replica = Replica::new(store, config, authority);
    let mut candidate = Candidate { settings, replica, lease: None };
    let mut outcome = Ok(());
    while outcome.is_ok() && !process.is_stopping() {
        outcome = in_runtime(candidate.round(process));
    }
    let _ = in_runtime(async {
        let keys = candidate.connect().await?;
        Ok(timeout(TIME_TO_RESIGN, candidate.resign(&keys)).await)
    });
    outcome
}

impl Candidate<'_> {
    async fn connect(&self) -> Result<Keys, Error> {
        let etcd = Etcd::new(self.settings).await;
        let etcd = etcd.map_err(|fault| Error::Setting(format!("failover: {fault}")))?;
        Ok(Keys::new(etcd, &self.settings.prefix))
    }

    async fn round(&mut self, process: &mut Process<'_>) -> Result<(), Error> {
        let (keys, roster) = (self.connect().await?, watch::Sender::<Roster>::default());
        let reloader = process.reloader.clone();
        let desk = Desk::open(&process.settings.current, roster.subscribe(), reloader.clone())?;
        notify::ready();
        let elected = desk.serve_during(self.seek_election(&keys, &roster));
        let Some(elected) = process.wait("standing by", elected).await else { return Ok(()) };
        let (seat, mandate) = elected?;

        tracing::info!("elected");
        let (store, duties) = office::assume(&seat, &self.replica, mandate, self.settings);
        let (config, roster) = (process.settings.current.clone(), roster.subscribe());
        let leading = async {
            let beginning = spawn_blocking(|| Term::begin(config, store, reloader, roster));
            let begun = process.wait("taking over", desk.serve_during(beginning)).await;
            drop(desk);
            match begun {
                Some(term) => process.lead(term.map_err(io::Error::other)??).await,
                None => Ok(()),
            }
        };
        tokio::select! {
            biased;
            trouble = duties => {
                tracing::warn!("deposed: {trouble}");
                Ok(())
            }
            outcome = leading => outcome,
        }
    }

    async fn seek_election<'k>(
        &mut self,
        keys: &'k Keys,
        roster: &'k watch::Sender<Roster>,
    ) -> Result<(Seat<'k>, Mandate), Error> {
        let mut complaint = String::new();
        self.resign(keys).await;
        loop {
            // A store whose disk has failed it once takes nothing more, until it is opened anew.
            self.replica.store.check().map_err(unusable(&self.replica.config))?;
            let seat = Seat::take(keys, roster).await;
            self.lease = Some(seat.lease);
            let outcome = tokio::select! {
                biased;
                trouble = seat.keep() => Err(trouble),
                outcome = self.replica.stand_by(&seat) => outcome,
            };
            match outcome.map_err(|trouble| trouble.to_string()) {
                Ok(mandate) => return Ok((seat, mandate)),
                Err(trouble) if trouble == complaint => {}
                Err(trouble) => {
                    tracing::warn!("cannot stand by: {trouble}");
                    complaint = trouble;
                }
            }
            roster.send_replace(Roster::default());
            self.resign(keys).await;
            sleep(RETRY_PAUSE).await;
        }
    }

    async fn resign(&mut self, keys: &Keys) {
        if let Some(lease) = self.lease {
            keys.etcd.revoke(lease).await;
            self.lease = None;
        }
    }
}
