//! The ways in which a call to Weir can fail.

use tonic::{Code, Status};

use crate::proto::Decision;

/// The reason why a call may not go on.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// A limit refused the call. The decision says which, and when to try again.
    #[error("{}", .0.detail)]
    Refused(Box<Decision>),
    /// Weir gave no decision. A client that fails open allows the call instead.
    #[error("Weir is unavailable: {}", .0.message())]
    Unavailable(Box<Status>),
    /// The caller made a mistake, such as naming an unknown domain. This never fails open.
    #[error("Weir rejected the call: {}", .0.message())]
    Invalid(Box<Status>),
}

impl From<Status> for Error {
    fn from(status: Status) -> Self {
        match status.code() {
            Code::InvalidArgument
            | Code::NotFound
            | Code::OutOfRange
            | Code::Unimplemented
            | Code::Unauthenticated => Self::Invalid(status.into()),
            _ => Self::Unavailable(status.into()),
        }
    }
}
