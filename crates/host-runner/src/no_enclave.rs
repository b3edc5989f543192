//! Takes the place of `enclave.rs` in a build without the feature `enclave`.

use std::path::Path;
use std::sync::Arc;

use crate::config::{Config, EnclaveMode, EnclaveSize, HostOptions};
use crate::error::Error;
use crate::host::Host;
use crate::link::HostLink;
use crate::measurement::Measurement;

/// There is none in this build.
pub(crate) enum Enclave {}

impl Enclave {
    pub(crate) fn choose(_: &Config) -> Result<Self, Error> {
        Err(left_out())
    }

    pub(crate) fn start(self, _: &Arc<Host>, _: Vec<HostLink>) -> Result<(), Error> {
        match self {}
    }
}

pub(crate) fn fixed_heap(_: &HostOptions) -> Option<usize> {
    None
}

pub(crate) fn best_mode() -> EnclaveMode {
    EnclaveMode::None
}

pub(crate) fn measure(_: EnclaveSize) -> Result<Measurement, Error> {
    Err(left_out())
}

pub(crate) fn sign(_: EnclaveSize, _: &Path, _: bool, _: &Path) -> Result<(), Error> {
    Err(left_out())
}

pub(crate) fn check_next_signature(_: &HostOptions, _: [u8; 32]) -> Result<(), Error> {
    Err(left_out())
}

pub(crate) fn left_out() -> Error {
    Error::new(
        "This sealion was built with --no-default-features and holds no enclave image, so it runs \
         only with EnclaveMode none. For hardware or emulated, build it with the default features.",
    )
}
