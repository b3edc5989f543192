//! What a verifier demands of a quote.

use std::ops::Range;
use std::path::PathBuf;
use std::time::SystemTime;

use anyhow::{Result, ensure};
use attest::{Appraisal, Collateral, Policy, Quote};
use enclave_loader::Pccs;

use crate::{Mode, files};

/// Where MRSIGNER lies in a quote: after its header, within the report that is signed.
const SIGNER: Range<usize> = 48 + 128..48 + 160;

/// A verifier's options.
#[derive(clap::Args, Clone, Debug, Default)]
pub struct Trust {
    /// An image to trust. By default this program's own. It may be given again.
    #[arg(long, value_name = "HEX", value_parser = digest)]
    pub measurement: Vec<[u8; 32]>,
    /// The enclave-signer key that must have signed it.
    #[arg(long, value_name = "HEX", value_parser = digest)]
    pub signer: Option<[u8; 32]>,
    /// The quote's collateral, in JSON.
    #[arg(long, value_name = "FILE", conflicts_with = "pccs")]
    collateral: Option<PathBuf>,
    /// Where to fetch that. By default the PCCS on this machine.
    #[arg(long, value_name = "URL")]
    pccs: Option<String>,
}

impl Trust {
    /// Checks the quote's signatures, which may take a request to a PCCS.
    pub fn appraise(&self, mode: Mode, quote: &Quote) -> Result<Appraisal> {
        Ok(quote.appraise(&self.collateral(mode, quote)?, SystemTime::now())?)
    }

    /// Judges what that has found. `own` gives the measurements to trust if none is named.
    pub fn judge(
        &self,
        mode: Mode,
        quote: &Quote,
        found: &Appraisal,
        own: impl FnOnce() -> Result<Vec<[u8; 32]>>,
    ) -> Result<()> {
        let named = Some(self.measurement.clone()).filter(|named| !named.is_empty());
        let mut policy = Policy::new(named.map_or_else(own, Ok)?);
        policy.is_test_network = mode == Mode::Emulated;
        policy.judge(found)?;
        ensure!(
            self.signer.is_none_or(|wanted| wanted == signer_of(quote)),
            "another key has signed the enclave"
        );
        Ok(())
    }

    fn collateral(&self, mode: Mode, quote: &Quote) -> Result<Collateral> {
        if let Some(path) = &self.collateral {
            return Ok(Collateral::from_json(&files::read(path)?)?);
        }
        // The emulator's collateral is known, and with it the policy can name the test root.
        let emulator = Mode::Emulated.quoting_enclave().test_platform();
        let emulators = emulator.map(|it| it.collateral()).transpose()?;
        let fits = |it: &Collateral| {
            mode == Mode::Emulated || quote.appraise(it, SystemTime::now()).is_ok()
        };
        match emulators.filter(|it| self.pccs.is_none() && fits(it)) {
            Some(collateral) => Ok(collateral),
            None => Ok(Pccs::new(self.pccs.as_deref().unwrap_or(Pccs::LOCAL)).collateral(quote)?),
        }
    }
}

/// The enclave's signer, if the quote is true.
pub fn signer_of(quote: &Quote) -> &[u8] {
    quote.as_bytes().get(SIGNER).unwrap_or_default()
}

/// Reads an argument that is a hash or a key.
pub fn digest(text: &str) -> Result<[u8; 32], &'static str> {
    hex::FromHex::from_hex(text).map_err(|_| "it is not 64 hexadecimal digits")
}
