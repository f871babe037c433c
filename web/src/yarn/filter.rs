//! A URL's query, and the applications that it selects.

use std::ops::RangeInclusive;

use axum::{
    extract::{FromRequestParts, Query},
    http::request::Parts,
};
use heddle_proto::v1::{self, ApplicationState, FinalStatus};

use super::{Error, Result, units::millis};

pub const STATES: [&str; 8] =
    ["NEW", "NEW_SAVING", "SUBMITTED", "ACCEPTED", "RUNNING", "FINISHED", "FAILED", "KILLED"];
const FINAL_STATUSES: [&str; 5] = ["UNDEFINED", "SUCCEEDED", "FAILED", "KILLED", "ENDED"];
const MAX_WORDS: usize = 100;

pub fn state(application: &v1::Application) -> &'static str {
    match application.state() {
        ApplicationState::Unspecified => "NEW",
        ApplicationState::Accepted => "ACCEPTED",
        ApplicationState::Running => "RUNNING",
        ApplicationState::Finished => "FINISHED",
        ApplicationState::Failed => "FAILED",
        ApplicationState::Killed => "KILLED",
    }
}

pub fn final_status(application: &v1::Application) -> &'static str {
    match application.final_status() {
        FinalStatus::Unspecified => "UNDEFINED",
        FinalStatus::Succeeded => "SUCCEEDED",
        FinalStatus::Failed => "FAILED",
        FinalStatus::Killed => "KILLED",
    }
}

pub fn software(application: &v1::Application) -> &str {
    super::given(&application.r#type).unwrap_or("HEDDLE")
}

/// Those that mean nothing here are ignored, as in YARN. So is `user.name`.
pub struct Parameters(pub Vec<(String, String)>);

impl<S: Send + Sync> FromRequestParts<S> for Parameters {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self> {
        let query = Query::try_from_uri(&parts.uri).map_err(|it| Error::bad(it.body_text()))?;
        Ok(Self(query.0))
    }
}

impl Parameters {
    pub fn text(&self, name: &str) -> Option<&str> {
        self.0.iter().find(|(key, value)| key == name && !value.is_empty()).map(|it| &*it.1)
    }

    /// In lower case. A list may be joined by commas, or its name repeated.
    pub fn words(&self, names: &[&str]) -> Result<Vec<String>> {
        let lists = self.0.iter().filter(|(key, _)| names.contains(&key.as_str()));
        let words = lists.flat_map(|(_, list)| list.split(',')).map(|it| it.trim().to_lowercase());
        let words: Vec<_> = words.filter(|word| !word.is_empty()).take(MAX_WORDS + 1).collect();
        if words.len() > MAX_WORDS {
            return Err(Error::bad(format!("{} may have {MAX_WORDS} values", names.join(" or "))));
        }
        Ok(words)
    }

    pub fn among(&self, names: &[&str], choices: &[&'static str]) -> Result<Vec<&'static str>> {
        let choose = |word: String| {
            choices.iter().copied().find(|it| it.eq_ignore_ascii_case(&word)).ok_or_else(|| {
                let (name, choices) = (names.join(" or "), choices.join(", "));
                Error::bad(format!("{word} is not valid as {name}: choose from {choices}"))
            })
        };
        self.words(names)?.into_iter().map(choose).collect()
    }

    fn number(&self, name: &str, least: u64) -> Result<Option<u64>> {
        let parse = |text: &str| {
            let number = text.trim().parse().ok().filter(|&number| number >= least);
            number.ok_or_else(|| Error::bad(format!("{name} must be a whole number from {least}")))
        };
        self.text(name).map(parse).transpose()
    }

    fn period(&self, name: &str) -> Result<Option<RangeInclusive<u64>>> {
        let begin = self.number(&format!("{name}Begin"), 0)?;
        let end = self.number(&format!("{name}End"), 0)?;
        let period = begin.unwrap_or(0)..=end.unwrap_or(u64::MAX);
        if period.is_empty() {
            return Err(Error::bad(format!("{name}End must not be before {name}Begin")));
        }
        Ok(begin.or(end).map(|_| period))
    }
}

pub struct Filter {
    pub limit: usize,
    pub states: Vec<&'static str>,
    pub types: Vec<String>,
    final_statuses: Vec<&'static str>,
    tags: Vec<String>,
    user: String,
    queue: String,
    name: Option<String>,
    started: Option<RangeInclusive<u64>>,
    finished: Option<RangeInclusive<u64>>,
}

impl Filter {
    pub fn new(parameters: &Parameters) -> Result<Self> {
        let limit = parameters.number("limit", 1)?.and_then(|limit| limit.try_into().ok());
        Ok(Self {
            limit: limit.unwrap_or(usize::MAX),
            states: parameters.among(&["states", "state"], &STATES)?,
            types: parameters.words(&["applicationTypes"])?,
            final_statuses: parameters.among(&["finalStatus"], &FINAL_STATUSES)?,
            tags: parameters.words(&["applicationTags"])?,
            user: parameters.text("user").unwrap_or_default().into(),
            queue: parameters.text("queue").unwrap_or_default().into(),
            name: parameters.text("name").map(String::from),
            started: parameters.period("startedTime")?,
            finished: parameters.period("finishedTime")?,
        })
    }

    /// The part that the scheduler applies.
    pub fn request(&self) -> v1::ListApplicationsRequest {
        let has_ended = |state: &&str| matches!(*state, "FINISHED" | "FAILED" | "KILLED");
        let on_the_wire =
            |it: &&str| ApplicationState::from_str_name(&format!("APPLICATION_STATE_{it}"));
        v1::ListApplicationsRequest {
            all: self.states.is_empty() || self.states.iter().any(has_ended),
            states: self.states.iter().filter_map(on_the_wire).map(Into::into).collect(),
            user: self.user.clone(),
            queue: self.queue.clone(),
            ..Default::default()
        }
    }

    /// The rest.
    pub fn admits(&self, it: &v1::Application) -> bool {
        let has_tag = |tag: &String| self.tags.contains(&tag.to_lowercase());
        let within = |period: &Option<RangeInclusive<u64>>, micros| {
            period.as_ref().is_none_or(|period| micros > 0 && period.contains(&millis(micros)))
        };
        (self.states.is_empty() || self.states.contains(&state(it)))
            && (self.final_statuses.is_empty() || self.final_statuses.contains(&final_status(it)))
            && (self.types.is_empty() || self.types.contains(&software(it).to_lowercase()))
            && (self.tags.is_empty() || it.tags.iter().any(has_tag))
            && self.name.as_ref().is_none_or(|name| *name == it.name)
            && within(&self.started, it.submitted_micros)
            && within(&self.finished, it.ended_micros)
    }
}
