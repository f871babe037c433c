//! Checks a submission, and accepts it once however often it is sent.

use std::hash::{BuildHasher, RandomState};

use heddle_proto::{ApplicationId, Bytes, Signal, v1};
use prost::Message;
use tokio::sync::{Mutex, MutexGuard};
use tonic::Status;

use super::{Result, Service, access::Caller, invalid, quoted, require, resources, stopping};
use crate::{
    cluster::{Event, Refusal, Request, uploads_in},
    rm::QUEUE,
};

const MAX_SPEC: Bytes = Bytes::mib(2);
const MAX_TOKEN: usize = 64;
const MAX_NAME: usize = 256;

enum Outcome {
    Accepted(ApplicationId),
    /// The uploads that must be made first.
    Lacks(Vec<String>),
}

/// Lets one submission of a token finish before the next looks that token up.
pub struct TokenLocks {
    hasher: RandomState,
    stripes: Vec<Mutex<()>>,
}

impl Default for TokenLocks {
    fn default() -> Self {
        Self { hasher: RandomState::new(), stripes: (0..1024).map(|_| Mutex::new(())).collect() }
    }
}

impl TokenLocks {
    async fn lock(&self, token: &str) -> MutexGuard<'_, ()> {
        self.stripes[self.hasher.hash_one(token) as usize % self.stripes.len()].lock().await
    }
}

impl Service {
    pub(super) async fn accept(
        &self,
        caller: &Caller,
        wire: v1::SubmitRequest,
    ) -> Result<v1::SubmitResponse> {
        let mut spec = wire.spec.unwrap_or_default();
        spec.local_resources.iter_mut().for_each(|it| it.sha256.make_ascii_lowercase());
        check_labels(&wire.token, &wire.name, &wire.queue).map_err(invalid)?;
        check_spec(&spec).map_err(invalid)?;
        let request = Request {
            submitter: caller.uid,
            token: Some(wire.token).filter(|token| !token.is_empty()),
            user: caller.run_as(&wire.user)?,
            name: if wire.name.is_empty() { program_name(&spec) } else { wire.name },
            queue: QUEUE.to_owned(),
            asked: spec.resources.into(),
            leased: wire.leased,
        };
        // In a task of its own, so that a client that goes away cannot free the token too early.
        let outcome = tokio::spawn(self.clone().accept_once(request, spec));
        let id = match outcome.await.map_err(stopping)?? {
            Outcome::Accepted(id) => id,
            Outcome::Lacks(missing_uploads) => {
                return Ok(v1::SubmitResponse { missing_uploads, ..Default::default() });
            }
        };
        // However long the disk took, the client gets a whole lease.
        self.hub.tell(Event::Renew(id));
        let lease_micros = if wire.leased { self.config.lease.as_micros() } else { 0 };
        Ok(v1::SubmitResponse { application: id.to_string(), lease_micros, ..Default::default() })
    }

    async fn accept_once(self, request: Request, spec: v1::ContainerSpec) -> Result<Outcome> {
        let _turn;
        if let Some(token) = request.token.clone() {
            _turn = self.tokens.lock(&token).await;
            let submitter = request.submitter;
            if let Some(id) = self.read(move |store| store.by_token(submitter, &token)).await? {
                return Ok(Outcome::Accepted(id));
            }
        }
        let uploads = uploads_in(&spec).map(String::from).collect();
        let claim = self.depot.claim(request.submitter, uploads).await?;
        if !claim.missing.is_empty() {
            return Ok(Outcome::Lacks(claim.missing));
        }
        let id = self.hub.submit(request, spec).map_err(|refusal| match refusal {
            Refusal::TooLarge(_) => invalid(refusal),
            _ => Status::resource_exhausted(refusal.to_string()),
        })?;
        // From here on, the live application keeps its uploads.
        drop(claim);
        self.hub.settled().await?;
        Ok(Outcome::Accepted(id))
    }
}

fn program_name(spec: &v1::ContainerSpec) -> String {
    let program =
        spec.command.first().map(|word| String::from_utf8_lossy(word)).unwrap_or_default();
    let name = program.rsplit('/').find(|part| !part.is_empty()).unwrap_or(&program);
    name[..name.floor_char_boundary(MAX_NAME)].to_owned()
}

fn check_labels(token: &str, name: &str, queue: &str) -> Result<(), String> {
    require(token.len() <= MAX_TOKEN, || format!("the token is longer than {MAX_TOKEN} bytes"))?;
    require(name.len() <= MAX_NAME, || format!("the job's name is longer than {MAX_NAME} bytes"))?;
    require(queue.is_empty() || queue == QUEUE, || {
        format!("there is no queue {}: the only one is '{QUEUE}'", quoted(queue.as_bytes()))
    })
}

fn check_spec(spec: &v1::ContainerSpec) -> Result<(), String> {
    require(spec.encoded_len() as u64 <= MAX_SPEC.0, || {
        format!("the command and environment are larger than {MAX_SPEC}: pass the data in a file")
    })?;
    require(spec.command.first().is_some_and(|program| !program.is_empty()), || {
        "the command is empty: name a program to run".into()
    })?;
    for (place, word) in (1..).zip(&spec.command) {
        require(!word.contains(&0), || format!("word {place} of the command holds a NUL byte"))?;
    }
    spec.environment.iter().try_for_each(check_variable)?;
    let cwd = &spec.cwd;
    require(cwd.is_empty() || (cwd.starts_with(b"/") && !cwd.contains(&0)), || {
        format!("the directory {} must be an absolute path, with no NUL byte", quoted(cwd))
    })?;
    require(spec.max_pids != Some(0), || {
        "--max-pids must be at least 1, for the command itself".into()
    })?;
    resources::check(spec)?;
    spec.warning.iter().try_for_each(check_warning)
}

/// No message shows a value, or the part of a name after a `=`, which is likely to be one.
fn check_variable(v1::Variable { name, value }: &v1::Variable) -> Result<(), String> {
    let shown = || quoted(name.split_inclusive(|&byte| byte == b'=').next().unwrap_or_default());
    require(!name.is_empty() && !name.contains(&b'=') && !name.contains(&0), || {
        format!("{} cannot name a variable: a name is not empty, and has no = or NUL", shown())
    })?;
    require(!value.contains(&0), || format!("the value of {} holds a NUL byte", shown()))
}

fn check_warning(&v1::Warning { fraction, signal }: &v1::Warning) -> Result<(), String> {
    require(fraction > 0.0 && fraction < 1.0, || {
        format!("--warn-at is {fraction}, and must be above 0 and below 1")
    })?;
    require(Signal(signal).can_be_handled(), || {
        format!("a program cannot handle {}: choose another --warn-signal", Signal(signal))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn problem(change: impl FnOnce(&mut v1::ContainerSpec)) -> String {
        let mut spec = v1::ContainerSpec { command: vec!["true".into()], ..Default::default() };
        change(&mut spec);
        check_spec(&spec).err().unwrap_or_default()
    }

    #[test]
    fn each_bad_submission_gets_one_line_that_names_the_fault() {
        let variable =
            |name: &str, value: &str| vec![v1::Variable { name: name.into(), value: value.into() }];
        let warning = |fraction, signal| Some(v1::Warning { fraction, signal });
        for (message, expected) in [
            (problem(|spec| spec.command.clear()), "command is empty"),
            (problem(|spec| spec.command[0].clear()), "command is empty"),
            (problem(|spec| spec.command.push("a\0".into())), "word 2"),
            (problem(|spec| spec.command.push(vec![b'a'; 2 << 20])), "2 MiB"),
            (problem(|spec| spec.environment = variable("A=secret", "")), "'A='"),
            (problem(|spec| spec.environment = variable("", "secret")), "cannot name"),
            (problem(|spec| spec.environment = variable("A\n", "secret\0")), r"'A\n'"),
            (problem(|spec| spec.cwd = "here".into()), "'here' must be an absolute"),
            (problem(|spec| spec.max_pids = Some(0)), "--max-pids"),
            (problem(|spec| spec.warning = warning(f64::NAN, 10)), "--warn-at"),
            (problem(|spec| spec.warning = warning(0.5, 9)), "SIGKILL"),
            (check_labels("", "", "gold").unwrap_err(), "no queue 'gold'"),
            (check_labels(&"t".repeat(65), "", "").unwrap_err(), "64 bytes"),
        ] {
            assert!(message.contains(expected), "{message:?} lacks {expected:?}");
            assert!(!message.contains('\n') && !message.contains("secret"), "{message:?}");
        }
        assert_eq!(problem(|spec| spec.warning = warning(0.8, 10)), "");
    }
}
