//! Why the relay cannot start or go on.

use std::fmt::{self, Display};
use std::io;
use std::path::Path;

use crate::log::Escaped;

/// A failure, in words for the operator: what happened, where, and what to do next.
#[derive(Debug)]
#[non_exhaustive]
pub struct Error {
    message: String,
    pub(crate) printed: bool,
}

impl Error {
    pub(crate) fn new(message: impl Into<String>) -> Self {
        Self {
            message: message.into(),
            printed: false,
        }
    }

    /// `action` completes "Cannot …".
    pub(crate) fn file(action: &str, path: &Path, error: &io::Error) -> Self {
        Self::new(format!("Cannot {action} {}: {error}.", path.display()))
    }

    pub(crate) fn broken_link(cause: impl Display) -> Self {
        Self::new(format!(
            "Bug: the enclave broke the rules of its link: {cause}. Please report this."
        ))
    }

    pub(crate) fn no_thread(error: io::Error) -> Self {
        Self::new(format!("Cannot start a thread: {error}."))
    }

    pub(crate) fn vanished() -> Self {
        Self::new("Bug: the node ended without a reason. Please report this.")
    }

    /// Whether the log has already shown this on standard output or standard error.
    pub fn was_printed(&self) -> bool {
        self.printed
    }
}

impl Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Escaped(&self.message).fmt(f)
    }
}

impl std::error::Error for Error {}
