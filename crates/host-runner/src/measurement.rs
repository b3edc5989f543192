//! Measuring and signing the embedded enclave image.

use std::fmt;
use std::path::Path;

use crate::config::{ConfigSource, EnclaveMode, EnclaveSize, HostOptions};
use crate::enclave;
use crate::error::Error;
use crate::storage::read_file;

/// The identity of an enclave image. `Display` gives one field on each line.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Measurement {
    /// The hash by which SGX knows the image.
    pub mrenclave: [u8; 32],
    /// The length of the image.
    pub image_bytes: usize,
    /// The compiler that built it, on which the hash depends.
    pub toolchain: &'static str,
}

/// Measures the image for a value of `EnclaveSize`, or for the default. It needs no SGX.
pub fn measure(size: Option<&str>) -> Result<Measurement, Error> {
    enclave::measure(parse_size(size)?)
}

/// Signs that image with the enclave-signer key in the file `key`, which with `is_new_key` is made
/// first. `output` is then a file for `EnclaveSignature`, on any number of relays. It needs no SGX.
pub fn sign(size: Option<&str>, key: &Path, is_new_key: bool, output: &Path) -> Result<(), Error> {
    enclave::sign(parse_size(size)?, key, is_new_key, output)
}

/// Fails if the relay could not start with the release that has these `measurements`, for want of a
/// signature. That file has a line for each size, such as `medium HEX`.
pub fn check_upgrade(source: &ConfigSource, measurements: &Path) -> Result<(), Error> {
    let options = HostOptions::load(source)?;
    let text = crate::text::plain(&read_file(measurements)?);
    let found = text.lines().find_map(|line| {
        let (size, hash) = line.trim().split_once([' ', '\t'])?;
        (EnclaveSize::parse(size).ok()? == options.size)
            .then(|| hex::FromHex::from_hex(hash.trim()).ok())?
    });
    let missing = || {
        Error::new(format!(
            "{} has no measurement for this EnclaveSize.",
            measurements.display()
        ))
    };
    let mrenclave = found.ok_or_else(missing)?;
    match options.mode == EnclaveMode::None || options.sgx.signatures.is_empty() {
        true => Ok(()),
        false => enclave::check_next_signature(&options, mrenclave),
    }
}

fn parse_size(size: Option<&str>) -> Result<EnclaveSize, Error> {
    let size = size.map(EnclaveSize::parse).transpose();
    Ok(size
        .map_err(|cause| Error::new(format!("EnclaveSize: {cause}")))?
        .unwrap_or_default())
}

impl fmt::Display for Measurement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "mrenclave {}", hex::encode(self.mrenclave))?;
        write!(f, "\nsize {} bytes", self.image_bytes)?;
        write!(f, "\ntoolchain {}", self.toolchain)
    }
}
