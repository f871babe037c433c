//! How a container ended, in one sentence.

use heddle_proto::{
    Cause,
    audit::{Decider, ProcessEnd, Record, Sender},
    text,
};

use crate::{warm, words::quoted};

pub fn sentence(record: &Record) -> String {
    format!("{} {}.", warm::subject(record), reason(record))
}

/// The sentence without its subject.
pub fn reason(record: &Record) -> String {
    let settings = record.settings.as_ref();
    let rule = record.rule.as_deref().map(|rule| text::shorten(rule, 1024));
    let because = rule.as_ref().map(|rule| format!(": {rule}")).unwrap_or_default();
    // A user or a master chose these words, so they stand in quotes.
    let said = rule.as_ref().map(|rule| format!(": {}", quoted(rule))).unwrap_or_default();
    let of = |limit: Option<String>| limit.map(|limit| format!(" of {limit}")).unwrap_or_default();
    match record.cause {
        Cause::Exited if rule.is_some() && record.tasks.is_some() => format!("failed{because}"),
        Cause::Exited => exit(record),
        Cause::MemoryLimit => {
            format!("was killed for using {}, past its {}", record.peak(), limit(record))
        }
        Cause::VirtualMemoryLimit => {
            let limit = settings.and_then(|settings| settings.virtual_limit_bytes);
            let limit = of(limit.map(|limit| limit.to_string()));
            format!("was killed because its address space passed the virtual memory limit{limit}")
        }
        Cause::NodeMemory => format!(
            "was killed by the kernel because the node ran out of memory, not for its own {}",
            limit(record)
        ),
        Cause::ExternalSignal => signalled(record),
        Cause::Crashed if matches!(record.decided_by, Decider::Agent) => format!("failed{because}"),
        Cause::Crashed => crash(record),
        Cause::Timeout if because.contains("reported nothing") => format!("was killed{because}"),
        Cause::Timeout => {
            let timeout = settings.and_then(|settings| settings.timeout);
            format!("was killed at its timeout{}", of(timeout.map(|span| span.to_string())))
        }
        Cause::UserRequest => {
            format!("was killed at the request of {}{said}", decider(&record.decided_by))
        }
        Cause::MasterRequest => format!("was stopped by its master{said}"),
        Cause::Preempted => format!("was preempted{because}"),
        Cause::Released => format!("was released{because}"),
        Cause::ApplicationFinished => format!("was killed when its application ended{because}"),
        Cause::NodeLost => format!("was lost with its node{because}"),
        Cause::LogLimit => {
            let limit = of(settings.map(|settings| settings.log_limit_bytes.to_string()));
            format!(
                "was killed because its output and log files passed the node's log limit{limit}"
            )
        }
        Cause::DiskLimit => format!("was killed for filling its work directory{because}"),
        Cause::DisksFailed => format!("could not start, for want of a good disk{because}"),
        Cause::LocalizationFailed => format!("could not get its files{because}"),
        Cause::LaunchFailed => format!("could not start{because}"),
    }
}

/// The same in the record's own terms, which `audit list` filters by.
pub fn verdict(record: &Record) -> String {
    let (cause, status, by) = (record.cause, record.exit_status, decider(&record.decided_by));
    format!("{cause}, status {status}, decided by {by}")
}

/// How a process ended: `code 3` or `SIGKILL`.
pub fn ending(end: ProcessEnd) -> String {
    end.signal.map_or_else(|| format!("code {}", end.status()), |signal| signal.to_string())
}

fn limit(record: &Record) -> String {
    let default = if record.memory.limit_is_default { "default " } else { "" };
    format!("{default}memory limit of {}", record.memory.limit_bytes)
}

fn exit(record: &Record) -> String {
    let spared = record.would_have_killed.map(|spared| {
        let (cause, usage) = (spared.cause, spared.usage_bytes);
        format!(
            ", but would have been killed at {usage} ({cause}) if the node did not only observe"
        )
    });
    format!("exited by itself with code {}{}", record.exit_status, spared.unwrap_or_default())
}

fn signalled(record: &Record) -> String {
    let end = record.victim.as_ref().map(|victim| victim.end).or(record.process);
    // A program that handles the signal, as a JVM does, exits with 128 plus its number.
    let signal = end.map(|end| end.status().0 - 128).filter(|number| (1..=64).contains(number));
    let signal =
        signal.map_or("a signal".into(), |number| heddle_proto::Signal(number).to_string());
    let Some(from) = record.sender.as_ref().map(sender) else {
        return format!("was ended by {signal}, and its node could not see who sent that");
    };
    match child(record) {
        Some(child) => {
            format!("failed after {child} was killed from outside by {signal} from {from}")
        }
        None => format!("was killed from outside by {signal} from {from}"),
    }
}

fn crash(record: &Record) -> String {
    let end = record.victim.as_ref().map(|victim| victim.end).or(record.process);
    let how = end.map(|end| format!(" with {}", ending(end))).unwrap_or_default();
    match child(record) {
        Some(child) => format!("failed after {child} crashed{how}"),
        None => format!("crashed{how}"),
    }
}

fn child(record: &Record) -> Option<String> {
    let victim = record.victim.as_ref()?;
    Some(format!("its child {} (pid {})", quoted(&victim.command), victim.end.pid))
}

pub fn sender(sender: &Sender) -> String {
    let login = sender.login_uid.map(|uid| format!(", login uid {uid}")).unwrap_or_default();
    format!("{} (pid {}, uid {}{login})", quoted(&sender.command), sender.pid, sender.uid)
}

fn decider(decider: &Decider) -> &str {
    match decider {
        Decider::Program => "the program itself",
        Decider::Agent => "the node's agent",
        Decider::Probe => "the probe, inside the kernel",
        Decider::Kernel => "the kernel's OOM killer",
        Decider::User { name } => name,
        Decider::Scheduler => "the scheduler",
        Decider::Master => "its master",
        Decider::Outside => "a process outside",
        Decider::Unknown => "somebody unknown",
    }
}
