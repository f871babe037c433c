//! Messages on their way out, which whoever holds the keys completes.

use heddle_proto::{
    Timestamp,
    v1::{self, master_event, scheduler_message},
};

/// A message whose tokens are still to be made, since the core holds no key.
#[derive(Debug)]
pub struct Unsigned<M> {
    pub(super) message: M,
    /// A launch's, with its expiry. A grant says all that its token needs.
    pub(super) claim: Option<(v1::ContainerClaim, Timestamp)>,
}

impl<M> From<M> for Unsigned<M> {
    fn from(message: M) -> Self {
        Self { message, claim: None }
    }
}

impl Unsigned<scheduler_message::Kind> {
    /// Gives an assignment that reads or writes partitions the secret of their owner.
    pub fn confide(mut self, secret: impl Fn(&str) -> Vec<u8>) -> Self {
        let assign = match &mut self.message {
            scheduler_message::Kind::Assign(assign) => Some(assign),
            scheduler_message::Kind::Launch(v1::Launch { warm: Some(warm), .. }) => {
                warm.first.as_mut()
            }
            _ => None,
        };
        if let Some(wiring) = assign.and_then(|assign| assign.wiring.as_mut())
            && wiring.inputs.len() + wiring.outputs.len() > 0
        {
            wiring.secret = secret(&wiring.owner);
        }
        self
    }

    pub fn sign(
        mut self,
        sign: impl Fn(v1::ContainerClaim, Timestamp) -> String,
    ) -> scheduler_message::Kind {
        if let scheduler_message::Kind::Launch(launch) = &mut self.message
            && let Some((claim, expires)) = self.claim
        {
            launch.token = sign(claim, expires);
        }
        self.message
    }
}

impl Unsigned<master_event::Kind> {
    pub fn sign(mut self, sign: impl Fn(&str, Timestamp) -> String) -> master_event::Kind {
        let grants = match &mut self.message {
            master_event::Kind::Granted(grant) => std::slice::from_mut(grant),
            master_event::Kind::Registered(registered) => &mut registered.containers,
            _ => &mut [],
        };
        for grant in grants.iter_mut().filter(|grant| grant.expires_micros != 0) {
            grant.token = sign(&grant.container, Timestamp(grant.expires_micros));
        }
        self.message
    }
}
