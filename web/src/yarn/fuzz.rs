//! What must hold of the REST API's readers, whatever they are given. `fuzz/` feeds them.
//!
//! Each returns `Some` if the input was accepted, and panics if a rule is broken.

use heddle_proto::v1::submit_request::Kind;

use super::{
    filter::{Filter, Parameters},
    loose,
    submission::Submission,
};

/// A submission has something to run, unless its master is unmanaged.
pub fn rest_body(input: &[u8]) -> Option<()> {
    let request = loose::read::<Submission>(input).and_then(Submission::request).ok()?;
    let is_unmanaged = matches!(request.kind, Some(Kind::Master(master)) if master.unmanaged);
    assert!(is_unmanaged || request.spec.is_some_and(|spec| !spec.command.is_empty()));
    Some(())
}

/// The scheduler is asked for no state that the query did not name.
pub fn rest_query(input: &[u8]) -> Option<()> {
    let filter =
        Filter::new(&Parameters(url::form_urlencoded::parse(input).into_owned().collect()));
    let filter = filter.ok()?;
    assert!(filter.limit > 0 && filter.request().states.len() <= filter.states.len());
    Some(())
}
