//! Refusals, with YARN's status codes and as its `RemoteException`.

use axum::{
    Json,
    http::{HeaderValue, StatusCode, header::WWW_AUTHENTICATE},
    response::{IntoResponse, Response},
};
use heddle_proto::ParseError;
use serde_json::json;
use tonic::{Code, Status};

const BAD_REQUEST: &str = "org.apache.hadoop.yarn.webapp.BadRequestException";
const NOT_FOUND: &str = "org.apache.hadoop.yarn.webapp.NotFoundException";
const FORBIDDEN: &str = "org.apache.hadoop.yarn.webapp.ForbiddenException";
const UNAUTHORIZED: &str = "org.apache.hadoop.security.authorize.AuthorizationException";
const STANDBY: &str = "org.apache.hadoop.ipc.StandbyException";
const UNSUPPORTED: &str = "java.lang.UnsupportedOperationException";
const OTHER: &str = "org.apache.hadoop.yarn.exceptions.YarnException";

#[derive(Debug)]
pub struct Error {
    status: StatusCode,
    class: &'static str,
    pub message: String,
}

impl Error {
    fn new(status: StatusCode, class: &'static str, message: impl Into<String>) -> Self {
        Self { status, class, message: message.into() }
    }

    pub fn bad(message: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, BAD_REQUEST, message)
    }

    pub fn not_found(message: impl Into<String>) -> Self {
        Self::new(StatusCode::NOT_FOUND, NOT_FOUND, message)
    }

    pub fn unsupported(message: &str) -> Self {
        Self::new(StatusCode::BAD_REQUEST, UNSUPPORTED, message)
    }

    pub fn wrong_method() -> Self {
        Self::new(StatusCode::METHOD_NOT_ALLOWED, UNSUPPORTED, "this resource takes no such method")
    }

    pub fn internal(message: impl ToString) -> Self {
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, OTHER, message.to_string())
    }
}

impl From<Status> for Error {
    fn from(refusal: Status) -> Self {
        let (status, class) = match refusal.code() {
            Code::InvalidArgument | Code::FailedPrecondition | Code::OutOfRange => {
                (StatusCode::BAD_REQUEST, BAD_REQUEST)
            }
            Code::Unauthenticated => (StatusCode::UNAUTHORIZED, UNAUTHORIZED),
            Code::PermissionDenied => (StatusCode::FORBIDDEN, FORBIDDEN),
            Code::NotFound => (StatusCode::NOT_FOUND, NOT_FOUND),
            Code::ResourceExhausted => (StatusCode::TOO_MANY_REQUESTS, OTHER),
            Code::Unavailable => (StatusCode::SERVICE_UNAVAILABLE, STANDBY),
            _ => (StatusCode::INTERNAL_SERVER_ERROR, OTHER),
        };
        Self::new(status, class, refusal.message())
    }
}

impl From<ParseError> for Error {
    fn from(error: ParseError) -> Self {
        Self::bad(error.to_string())
    }
}

impl IntoResponse for Error {
    fn into_response(self) -> Response {
        let Self { status, class, message } = self;
        let body = json!({ "RemoteException": {
            "exception": class.rsplit('.').next(),
            "message": message,
            "javaClassName": class,
        }});
        let mut response = (status, Json(body)).into_response();
        if status == StatusCode::UNAUTHORIZED {
            // A challenge for Basic would have a browser ask for a password, and then keep it.
            response.headers_mut().insert(WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
        }
        response
    }
}
