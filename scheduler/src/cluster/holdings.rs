//! What each submitter has live, and the limits on that.

use heddle_proto::{Bytes, UserName};
use prost::Message;

use super::{Cluster, Refusal, Spec};

/// The most memory that one submitter's commands and environments may take up here.
const MAX_HELD: Bytes = Bytes::mib(256);

/// What one submitter has here.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Holdings {
    applications: usize,
    bytes: usize,
}

impl Cluster {
    pub(super) fn check_live(&self, submitter: &UserName) -> Result<(), Refusal> {
        let held = self.holdings.get(submitter).map_or(0, |held| held.applications);
        if held >= self.config.applications.max_live_per_user {
            return Err(Refusal::Full(format!(
                "you already have {held} live applications, which is the scheduler's \
                 max_live_per_user: wait for some to end"
            )));
        }
        Ok(())
    }

    pub(super) fn count_in(&mut self, submitter: &UserName) {
        self.holdings.entry(submitter.clone()).or_default().applications += 1;
    }

    pub(super) fn count_out(&mut self, submitter: &UserName) {
        if let Some(held) = self.holdings.get_mut(submitter) {
            held.applications -= 1;
            if held.applications == 0 {
                self.holdings.remove(submitter);
            }
        }
    }

    pub(super) fn check_bulk<'a>(
        &self,
        submitter: &UserName,
        specs: impl IntoIterator<Item = &'a Spec>,
    ) -> Result<(), Refusal> {
        let held = self.holdings.get(submitter).map_or(0, |held| held.bytes);
        let more: usize = specs.into_iter().map(|spec| spec.encoded_len()).sum();
        if (held + more) as u64 <= MAX_HELD.0 {
            return Ok(());
        }
        Err(Refusal::Full(format!(
            "the commands and environments of your live applications would pass {MAX_HELD} in \
             all: wait for some to end"
        )))
    }

    pub(super) fn hold(&mut self, submitter: &UserName, spec: &Spec) {
        if let Some(held) = self.holdings.get_mut(submitter) {
            held.bytes += spec.encoded_len();
        }
        self.uploads.hold(submitter, &spec.local_resources);
    }

    pub(super) fn let_go(&mut self, submitter: &UserName, spec: &Spec) {
        if let Some(held) = self.holdings.get_mut(submitter) {
            held.bytes -= spec.encoded_len();
        }
        self.uploads.release(submitter, &spec.local_resources);
    }
}
