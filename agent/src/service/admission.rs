//! No container starts but on the scheduler's signed word, and none starts twice.

use std::{
    fs::{self, File},
    io::{self, Write},
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use heddle_proto::{
    ContainerId, Moment, NodeName, Resources, Timestamp, text,
    trust::token::{self, TokenError},
    v1::{self, claims::Kind},
};

use super::spent::{Spent, Use};
use crate::{
    audit::Archive,
    container::{self, Node},
};

/// How long a refused container's id is barred, since its token's own expiry cannot be believed.
const BARRED: Duration = Duration::from_secs(3600);

#[derive(Debug, PartialEq, thiserror::Error)]
enum Flaw {
    #[error("{0}")]
    Token(TokenError),
    #[error(
        "the token expired at {0} by this node's clock: `heddle doctor --cluster` compares clocks"
    )]
    Expired(Timestamp),
    #[error("the token is not a container's")]
    OtherKind,
    #[error("the token names another {0}")]
    Mismatch(&'static str),
}

/// When the launch's token expires, if it allows this very launch.
fn check(
    launch: &v1::Launch,
    node: &NodeName,
    keys: &v1::PublicKeys,
    now: Timestamp,
) -> Result<Timestamp, Flaw> {
    let claims = token::verify(&launch.token, &keys.keys, now).map_err(|error| match error {
        TokenError::Expired(at) => Flaw::Expired(at),
        error => Flaw::Token(error),
    })?;
    let Some(Kind::Container(claim)) = claims.kind else { return Err(Flaw::OtherKind) };
    let blank = v1::ContainerSpec::default();
    let spec = launch.spec.as_ref().unwrap_or(&blank);
    let agreement = [
        ("container", claim.container == launch.container),
        ("user", claim.user == launch.user),
        ("node", claim.node == node.as_str()),
        ("size", Resources::from(claim.resources) == Resources::from(spec.resources)),
        ("count of a resource", claim.counts == spec.counts),
    ];
    match agreement.into_iter().find(|(_, agrees)| !agrees) {
        Some((what, _)) => Err(Flaw::Mismatch(what)),
        None => Ok(Timestamp(claims.expires_micros)),
    }
}

pub struct Admission {
    pub keys: v1::PublicKeys,
    spent: Spent,
    file: PathBuf,
    /// The last time that the clock found a token fresh.
    agreed: Moment,
}

impl Admission {
    pub fn load(folder: &Path) -> Self {
        let file = folder.join("spent");
        let text = fs::read(&file).unwrap_or_default();
        let spent = Spent::parse(&String::from_utf8_lossy(&text));
        Self { keys: v1::PublicKeys::default(), spent, file, agreed: Moment::now() }
    }

    /// Starts the container, ends it as `launch_failed`, or ignores an order that is not its first.
    pub async fn consider(&mut self, node: &Arc<Node>, launch: v1::Launch) {
        let Ok(container) = launch.container.parse::<ContainerId>() else {
            return tracing::error!("the scheduler ordered a launch that names no container");
        };
        if node.registry.handle(container).is_some() {
            return;
        }
        let moment = Moment::now();
        let now = moment.time();
        let verdict = match check(&launch, &node.name, &self.keys, now) {
            // A step of the clock must not expire the tokens that were on their way.
            Err(Flaw::Expired(_)) => check(&launch, &node.name, &self.keys, self.agreed.run_on()),
            verdict => verdict.inspect(|_| self.agreed = moment),
        };
        // Once the clock has been set back, new tokens look as old as those that are forgotten.
        let is_recent = verdict.as_ref().is_ok_and(|&expires| !self.spent.has_forgotten(expires));
        let is_replay = match self.spent.used(container) {
            Use::Certain => true,
            Use::Never if is_recent => false,
            // The audit files know, and may take their time over these rare cases.
            Use::Never | Use::Perhaps => {
                node.on_disk(move |state| Archive::new(&state.at(".")).holds(container)).await
            }
        };
        if is_replay {
            return tracing::warn!(target: "audit", %container, "refused to start {container} a second time");
        }
        let expires = verdict.as_ref().map_or(now + BARRED, |&expires| expires);
        self.note(node, container, expires, now).await;
        // Nothing is awaited from here on, so a broken stream cannot part the two.
        self.spent.spend(container, expires);
        match verdict {
            Ok(_) => container::launch(node, launch),
            Err(flaw) => {
                let reason = text::line(&format!("its node refused to start it: {flaw}"));
                container::refuse(node, launch, reason);
            }
        }
    }

    async fn note(
        &mut self,
        node: &Arc<Node>,
        container: ContainerId,
        expires: Timestamp,
        now: Timestamp,
    ) {
        let (file, line) = (self.file.clone(), Spent::line(container, expires));
        let whole = self.spent.sweep(now).then(|| self.spent.text());
        let written: io::Result<()> = node
            .on_disk(move |_| {
                if let Some(whole) = whole {
                    let draft = file.with_extension("new");
                    fs::write(&draft, whole).and_then(|()| fs::rename(&draft, &file))?;
                }
                File::options().append(true).create(true).open(&file)?.write_all(line.as_bytes())
            })
            .await;
        // The container's journal lies on the same disk, and its launch fails without that.
        if let Err(error) = written {
            tracing::error!(%container, "cannot note that its token is used: {error}");
        }
    }
}

#[cfg(test)]
mod tests {
    use heddle_proto::trust::token::SigningKey;

    use super::*;

    #[test]
    fn a_token_allows_one_launch_and_nothing_like_it() {
        let key = SigningKey::new(1, &[7; 32]);
        let keys = v1::PublicKeys { keys: vec![key.public()] };
        let size = |memory_bytes| Some(v1::Resources { memory_bytes, millicpus: 1000 });
        let sign = |key: &SigningKey, kind| {
            key.sign(v1::Claims { expires_micros: 10, kind: Some(kind), ..Default::default() })
        };
        let claim = Kind::Container(v1::ContainerClaim {
            container: "container_1_0001_01_000001".into(),
            user: "alice".into(),
            node: "a".into(),
            resources: size(100),
            counts: Default::default(),
        });
        let spec = v1::ContainerSpec { resources: size(100), ..Default::default() };
        let sound = v1::Launch {
            container: "container_1_0001_01_000001".into(),
            user: "alice".into(),
            spec: Some(spec.clone()),
            token: sign(&key, claim.clone()),
            ..Default::default()
        };
        let on = |node: &str, now, launch: &v1::Launch| {
            check(launch, &node.parse().unwrap(), &keys, Timestamp(now))
        };
        assert_eq!(on("a", 9, &sound), Ok(Timestamp(10)));
        assert_eq!(on("a", 10, &sound), Err(Flaw::Expired(Timestamp(10))));
        assert_eq!(on("b", 9, &sound), Err(Flaw::Mismatch("node")));

        let with_spec = |spec| v1::Launch { spec: Some(spec), ..sound.clone() };
        let with_token = |token| v1::Launch { token, ..sound.clone() };
        let larger = v1::ContainerSpec { resources: size(101), ..spec.clone() };
        let counted = v1::ContainerSpec { counts: [("gpu".into(), 1)].into(), ..spec };
        let other = "container_1_0001_01_000002".into();
        for (launch, flaw) in [
            (v1::Launch { container: other, ..sound.clone() }, Flaw::Mismatch("container")),
            (v1::Launch { user: "bob".into(), ..sound.clone() }, Flaw::Mismatch("user")),
            (with_spec(larger), Flaw::Mismatch("size")),
            (with_spec(counted), Flaw::Mismatch("count of a resource")),
            (with_token(String::new()), Flaw::Token(TokenError::Malformed)),
            (with_token(sign(&key, Kind::User("alice".into()))), Flaw::OtherKind),
            (
                with_token(sign(&SigningKey::new(1, &[8; 32]), claim)),
                Flaw::Token(TokenError::Forged),
            ),
        ] {
            assert_eq!(on("a", 9, &launch), Err(flaw));
        }
    }
}
