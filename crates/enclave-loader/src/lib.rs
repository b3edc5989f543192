//! Builds, measures, signs and starts an SGX enclave, on hardware or in an emulator.
//!
//! A build script compiles the enclave's program with [`build`]. At run time an `Image` lays the
//! program out and measures it, a `SignerKey` signs it, and an `Enclave` runs it. The enclave
//! reaches the world only through the `Link`s that it is given. A `QuotingEnclave` turns its
//! reports into quotes, whose collateral comes from a `Pccs`.
//!
//! ```no_run
//! use enclave_loader::{Enclave, EnclaveSize, Image, Link, Platform, SignerKey};
//!
//! # fn start(elf: &[u8], links: Vec<Box<dyn Link>>) -> Result<(), enclave_loader::Error> {
//! let platform = Platform::Hardware;
//! platform.probe()?;
//! let image = Image::from_elf(elf, EnclaveSize::Small)?;
//! let signature = SignerKey::generate().sign(&image);
//! Enclave::load(&image, &signature, platform)?.run(links)
//! # }
//! ```
//!
//! `docs/enclave.md` has the details.

pub mod build;
mod features;

#[cfg(all(feature = "run", target_arch = "x86_64", target_os = "linux"))]
mod emulator;
#[cfg(all(feature = "run", target_arch = "x86_64", target_os = "linux"))]
mod error;
#[cfg(all(feature = "run", target_arch = "x86_64", target_os = "linux"))]
mod hardware;
#[cfg(all(feature = "run", target_arch = "x86_64", target_os = "linux"))]
mod image;
#[cfg(all(feature = "run", target_arch = "x86_64", target_os = "linux"))]
mod platform;
#[cfg(all(feature = "run", target_arch = "x86_64", target_os = "linux"))]
mod quoting;
#[cfg(all(feature = "run", target_arch = "x86_64", target_os = "linux"))]
mod run;
#[cfg(all(feature = "scan", target_arch = "x86_64", target_os = "linux"))]
pub mod scan;
#[cfg(all(feature = "run", target_arch = "x86_64", target_os = "linux"))]
mod sign;

#[cfg(all(feature = "run", target_arch = "x86_64", target_os = "linux"))]
pub use crate::{
    emulator::EmulatedCpu,
    error::{Error, Fault},
    image::{EnclaveSize, Image, Measurement, UnknownSize},
    platform::Platform,
    quoting::{Pccs, QuotingEnclave},
    run::{Enclave, Link},
    sign::{Signature, SignerKey},
};
