//! Names the maker of a call, from its connection and its metadata.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use heddle_proto::{
    ContainerId, NodeName, Timestamp, UserName,
    trust::{
        AUTHORIZATION, Certificate, Holder, RELAYED_CONTAINER, RELAYED_USER, Serial, peer::Peer,
    },
    v1::claims::Kind,
};
use http::HeaderMap;
use tonic::Status;

use super::{
    Access, Caller, NodeCaller, Party, Result, acts::Witness, allow, caller::lists, table::Rule,
    visits::Visit,
};
use crate::authority::Credential;

/// What is learned once, when a connection is accepted.
pub struct Connection {
    pub party: Party,
    pub proof: Proof,
    /// A call on it has shown a sound token.
    pub has_shown_token: AtomicBool,
}

pub enum Proof {
    Kernel(Peer),
    Certificate(Certificate),
    /// TLS without a certificate.
    Nothing,
    /// Why the certificate, or the process, is not believed.
    Unsound(String),
}

/// One who may be given a node's certificate.
#[derive(Clone)]
pub struct Joiner {
    /// `None` for the bearer of a join token, who chooses.
    pub name: Option<NodeName>,
    pub gateway: bool,
    pub credential: Credential,
    pub witness: Witness,
}

pub enum Identity {
    Client(Caller),
    Node(NodeCaller),
    Joiner(Joiner),
}

/// Who says that a caller is the user that they claim to be.
#[derive(Clone, Copy, PartialEq)]
pub enum Voucher {
    Kernel { uid: u32 },
    Authority,
    Gateway,
}

fn unauthenticated(why: impl ToString) -> Status {
    Status::unauthenticated(why.to_string())
}

/// The one value of a key.
fn metadata<T: std::str::FromStr>(headers: &HeaderMap, key: &str) -> Result<Option<T>> {
    let mut values = headers.get_all(key).iter();
    let Some(value) = values.next() else { return Ok(None) };
    let parsed = str::from_utf8(value.as_bytes()).ok().and_then(|text| text.parse().ok());
    let parsed = parsed.filter(|_| values.next().is_none());
    parsed.map(Some).ok_or_else(|| unauthenticated(format!("the metadata '{key}' is malformed")))
}

fn bearer(authorization: &str) -> Result<&str> {
    let token = authorization.split_once(' ').filter(|(it, _)| it.eq_ignore_ascii_case("bearer"));
    Ok(token.ok_or_else(|| unauthenticated("send a token as 'Bearer TOKEN'"))?.1.trim())
}

impl Access {
    /// Also gives the credential, if any, whose lapse ends the call. It tells `witness` who is
    /// calling as far as it finds out. On the Unix socket nothing but the kernel's word counts.
    pub(super) async fn identify(
        &self,
        connection: &Connection,
        headers: &HeaderMap,
        rule: Rule,
        witness: &mut Witness,
    ) -> Result<(Identity, Option<Credential>)> {
        let (credential, gateway) =
            match (&connection.proof, metadata::<String>(headers, AUTHORIZATION)) {
                (Proof::Kernel(peer), _) => {
                    return Ok((self.local(*peer, rule, witness).await?, None));
                }
                (Proof::Unsound(why), _) if matches!(connection.party, Party::Uid(_)) => {
                    return Err(unauthenticated(why));
                }
                (_, Err(malformed)) => return Err(malformed),
                (_, Ok(Some(authorization))) => {
                    let token = bearer(&authorization)?;
                    if let Party::Browser(_, uid) = connection.party
                        && let Some(visit) = self.visits.find(token, uid)
                    {
                        return self.visitor(visit?, witness).await;
                    }
                    self.open_token(token)?
                }
                (Proof::Certificate(certificate), _) => (certificate.into(), false),
                (Proof::Unsound(why), _) => return Err(unauthenticated(why)),
                (Proof::Nothing, _) => {
                    let advice = "an administrator makes one with `heddle credential`";
                    return Err(unauthenticated(format!(
                        "you showed no token or certificate: {advice}"
                    )));
                }
            };
        witness.caller = match &credential.holder {
            Some(holder) => holder.to_string(),
            None => format!("join token {}", credential.serial),
        };
        self.authority.check(&credential).map_err(unauthenticated)?;
        connection.has_shown_token.fetch_or(headers.contains_key(AUTHORIZATION), Relaxed);

        let user = metadata::<UserName>(headers, RELAYED_USER)?;
        let container = metadata::<ContainerId>(headers, RELAYED_CONTAINER)?;
        let joiner = |name, gateway, witness: &Witness| {
            Identity::Joiner(Joiner {
                name,
                gateway,
                credential: credential.clone(),
                witness: witness.clone(),
            })
        };
        let identity = match (credential.holder.clone(), user, container) {
            (None, None, None) => joiner(None, gateway, witness),
            (Some(Holder::User(name)), None, None) => {
                self.user(name, Voucher::Authority, witness).await?
            }
            (Some(Holder::Node { name, gateway }), None, None) if rule == Rule::Joiners => {
                joiner(Some(name), gateway, witness)
            }
            (Some(Holder::Node { name, .. }), None, None) => self.node(Some(name)),
            (Some(Holder::Node { name, .. }), user, Some(container)) => {
                self.contained(container, user.as_ref(), Some(&name), witness)?
            }
            (Some(Holder::Node { name, gateway }), Some(user), None) => {
                allow(gateway, || {
                    format!(
                        "{name} is no gateway, so it cannot vouch for {user}: use a gateway, or a credential"
                    )
                })?;
                witness.origin = format!("gateway {name} at {}", witness.origin);
                self.user(user, Voucher::Gateway, witness).await?
            }
            _ => return Err(Status::permission_denied("only a node may speak for another")),
        };
        Ok((identity, Some(credential)))
    }

    async fn visitor(
        &self,
        Visit { user, voucher, own, shown, .. }: Visit,
        witness: &mut Witness,
    ) -> Result<(Identity, Option<Credential>)> {
        witness.caller = format!("user {user}");
        for credential in shown.iter().chain([&own]) {
            self.authority.check(credential).map_err(unauthenticated)?;
        }
        Ok((self.user(user, voucher, witness).await?, Some(own)))
    }

    /// Also says whether it is a join token for gateways.
    fn open_token(&self, token: &str) -> Result<(Credential, bool)> {
        let claims =
            self.authority.keys.verify(token, Timestamp::now()).map_err(unauthenticated)?;
        let (holder, gateway) = match claims.kind {
            Some(Kind::User(name)) => {
                (Some(Holder::User(name.parse().map_err(unauthenticated)?)), false)
            }
            Some(Kind::Join(join)) => (None, join.gateway),
            Some(Kind::Container(_)) | None => {
                return Err(unauthenticated("that token starts a container, and names no caller"));
            }
        };
        let serial: Serial = claims.serial.parse().map_err(unauthenticated)?;
        let (issued, expires) =
            (serial.made().unwrap_or_default(), Timestamp(claims.expires_micros));
        Ok((Credential { holder, serial, issued, expires }, gateway))
    }

    async fn local(
        &self,
        Peer { uid, container, is_placed_by_root }: Peer,
        rule: Rule,
        witness: &mut Witness,
    ) -> Result<Identity> {
        let agent_uid = self.policy().agent_uid;
        if container.is_none() && rule == Rule::Nodes {
            witness.caller = format!("uid {uid}");
            allow(self.is_owner(uid) || uid == agent_uid, || {
                format!("uid {uid} may not join as a node: agent_uid is {agent_uid}")
            })?;
            return Ok(self.node(None));
        }
        let name = self.accounts.name(uid);
        match container {
            Some(container) if is_placed_by_root => self.contained(container, None, None, witness),
            Some(container) => self.contained(container, Some(&name.await?), None, witness),
            None => self.user(name.await?, Voucher::Kernel { uid }, witness).await,
        }
    }

    fn node(&self, name: Option<NodeName>) -> Identity {
        Identity::Node(NodeCaller { name, authority: self.authority.clone() })
    }

    async fn user(
        &self,
        name: UserName,
        voucher: Voucher,
        witness: &mut Witness,
    ) -> Result<Identity> {
        witness.caller = format!("user {name}");
        let is_owner = matches!(voucher, Voucher::Kernel { uid } if self.is_owner(uid));
        // Root must get in while the directory server is down.
        let groups = if is_owner { Vec::new() } else { self.accounts.groups(&name).await? };
        let policy = self.policy();
        let holds_office =
            |acl: &[String]| voucher != Voucher::Gateway && lists(acl, &name, &groups);
        let is_administrator = is_owner || holds_office(&policy.administrators);
        let queues = policy.queues.iter().filter(|(_, acl)| holds_office(acl));
        let queues = queues.map(|(path, _)| path.clone()).collect();
        allow(is_administrator || !policy.private, || {
            format!("this scheduler is private to uid {}, and you are {name}", self.own_uid)
        })?;
        let witness = witness.clone();
        Ok(Identity::Client(Caller {
            name,
            groups,
            container: None,
            is_administrator,
            queues,
            witness,
            voucher: Some(voucher),
            credential: None,
        }))
    }

    /// `user` is given where the caller could have named its own cgroup, and must be the container's.
    fn contained(
        &self,
        container: ContainerId,
        user: Option<&UserName>,
        via: Option<&NodeName>,
        witness: &mut Witness,
    ) -> Result<Identity> {
        witness.caller = format!("{} in {container}", user.map_or("a process", UserName::as_str));
        let found = self.roster.find(container).filter(|(node, owner)| {
            via.is_none_or(|via| via == node) && user.is_none_or(|user| user == owner)
        });
        let (_, name) = found.ok_or_else(|| {
            Status::permission_denied(format!("{container} is not a live container of yours there"))
        })?;
        let (container, witness) = (Some(container), witness.clone());
        Ok(Identity::Client(Caller {
            name,
            groups: Vec::new(),
            container,
            is_administrator: false,
            queues: Vec::new(),
            witness,
            voucher: None,
            credential: None,
        }))
    }
}

impl Identity {
    pub fn meets(&self, rule: Rule) -> bool {
        match (self, rule) {
            (_, Rule::Known)
            | (Self::Client(_), Rule::Clients)
            | (Self::Node(_), Rule::Nodes)
            | (Self::Joiner(_), Rule::Joiners) => true,
            (Self::Client(caller), Rule::Users) => caller.container.is_none(),
            (Self::Client(caller), Rule::Administrators) => caller.is_administrator,
            _ => false,
        }
    }
}
