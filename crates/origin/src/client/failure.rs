//! Why a SOCKS request has failed, as a reply code and in words that name no relay.

use std::borrow::Cow;

use tor_error::{ErrorKind, HasKind};
use tor_hsclient::ConnError;
use tor_socksproto::SocksStatus as Status;

#[derive(Debug, PartialEq, Eq)]
pub(super) struct Failure {
    status: Status,
    pub(super) cause: Cow<'static, str>,
}

impl Failure {
    pub(super) const NO_DIRECTORY: Self = Self::new(
        Status::NETWORK_UNREACHABLE,
        "there is no directory yet, so the network may be down",
    );
    pub(super) const NO_CIRCUIT: Self = Self::new(
        Status::NETWORK_UNREACHABLE,
        "no circuit can be built, so the network may be down",
    );
    pub(super) const TIMED_OUT: Self =
        Self::new(Status::TTL_EXPIRED, "there was no answer in time");
    pub(super) const BAD_ONION: Self = Self::new(
        Status::HS_BAD_ADDRESS,
        "that is not a version 3 onion address",
    );
    pub(super) const UNKNOWN_NAME: Self = Self::new(
        Status::HOST_UNREACHABLE,
        "the exit cannot resolve that name",
    );
    const UNKNOWN_ONION: Self = Self::new(
        Status::HS_DESC_NOT_FOUND,
        "no directory knows that onion address",
    );

    pub(super) const fn new(status: Status, cause: &'static str) -> Self {
        Self {
            status,
            cause: Cow::Borrowed(cause),
        }
    }

    pub(super) fn not_allowed(cause: impl Into<Cow<'static, str>>) -> Self {
        Self {
            status: Status::NOT_ALLOWED,
            cause: cause.into(),
        }
    }

    pub(super) fn of_stream(kind: ErrorKind) -> Self {
        match kind {
            ErrorKind::RemoteHostResolutionFailed | ErrorKind::RemoteHostNotFound => {
                Self::UNKNOWN_NAME
            }
            ErrorKind::ExitTimeout | ErrorKind::TorNetworkTimeout => Self::TIMED_OUT,
            ErrorKind::RemoteConnectionRefused
            | ErrorKind::RemoteStreamClosed
            | ErrorKind::RemoteStreamReset => Self::new(
                Status::CONNECTION_REFUSED,
                "the destination refused the connection",
            ),
            ErrorKind::RemoteNetworkFailed => {
                Self::new(Status::HOST_UNREACHABLE, "the exit has no route there")
            }
            ErrorKind::ExitPolicyRejected => {
                Self::not_allowed("the exits' policies refuse that destination")
            }
            ErrorKind::NoPath | ErrorKind::NoExit => {
                Self::not_allowed("no usable path has an exit for that port")
            }
            other => Self {
                status: Status::GENERAL_FAILURE,
                cause: other.to_string().into(),
            },
        }
    }

    pub(super) fn of_onion(error: &ConnError) -> Self {
        match (error, error.kind()) {
            // All have just been asked.
            (ConnError::NoUsableHsDirs, _) | (_, ErrorKind::OnionServiceNotFound) => {
                Self::UNKNOWN_ONION
            }
            (ConnError::InvalidHsId, _) => Self::BAD_ONION,
            (
                _,
                ErrorKind::OnionServiceMissingClientAuth | ErrorKind::OnionServiceWrongClientAuth,
            ) => Self::new(
                Status::HS_MISSING_CLIENT_AUTH,
                "the service wants a client's key, which Sealion cannot give",
            ),
            (_, ErrorKind::OnionServiceProtocolViolation) => Self::new(
                Status::HS_DESC_INVALID,
                "the service's descriptor cannot be used",
            ),
            (ConnError::Failed(_), ErrorKind::RemoteNetworkTimeout) => Self::new(
                Status::HS_REND_FAILED,
                "the service did not come to the rendezvous",
            ),
            (ConnError::Failed(_), ErrorKind::TorNetworkTimeout) => Self::new(
                Status::HS_INTRO_TIMEOUT,
                "the service's introduction points did not answer",
            ),
            (ConnError::Failed(_), _) => Self::new(
                Status::HS_INTRO_FAILED,
                "no introduction to the service has worked",
            ),
            _ => Self::NO_CIRCUIT,
        }
    }

    /// Tor's own codes are only for a port with `ExtendedErrors`.
    pub(super) fn status(&self, is_extended: bool) -> Status {
        match self.status {
            status if is_extended || u8::from(status) < 0xF0 => status,
            Status::HS_BAD_ADDRESS => Status::GENERAL_FAILURE,
            Status::HS_INTRO_TIMEOUT => Status::TTL_EXPIRED,
            _ => Status::HOST_UNREACHABLE,
        }
    }
}
