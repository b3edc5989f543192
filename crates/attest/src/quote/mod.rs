//! DCAP quotes, version 3, as Intel's "ECDSA Quote Library API" lays them out.

mod appraisal;
mod collateral;
mod collaterals;
mod policy;
mod refusal;

use std::fmt;

pub use appraisal::{Appraisal, TcbStatus};
pub use collateral::{Collateral, CollateralPart};
pub use collaterals::Collaterals;
pub use policy::Policy;
pub use refusal::Refusal;
pub(crate) use refusal::rfc3339;

/// Version 3, with an ECDSA P-256 key, from SGX.
pub(crate) const HEADER_START: [u8; 8] = [3, 0, 2, 0, 0, 0, 0, 0];
const HEADER_LEN: usize = 48;
pub(crate) const REPORT_LEN: usize = 384;
/// The kind of certification data that is the PCK certificate's chain, in PEM.
pub(crate) const PCK_CHAIN: u16 = 5;
/// Three times a real one.
const LONGEST: usize = 16 * 1024;

/// Where a report's fields lie.
pub(crate) mod field {
    pub(crate) const ATTRIBUTES: usize = 48;
    pub(crate) const MRENCLAVE: usize = 64;
    pub(crate) const MRSIGNER: usize = 128;
    pub(crate) const ISVPRODID: usize = 256;
    pub(crate) const ISVSVN: usize = 258;
    pub(crate) const REPORTDATA: usize = 320;
    pub(crate) const DEBUG_BIT: u8 = 2;
    pub(crate) const MODE64_BIT: u8 = 4;
}

/// A quote that is well formed. Nothing in it is true until [`Quote::appraise`] says so.
#[derive(Clone, PartialEq, Eq)]
pub struct Quote {
    bytes: Vec<u8>,
    chain_start: usize,
}

impl Quote {
    /// Takes a quote of at most 16 KiB, with nothing after it.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self, Refusal> {
        let malformed = |why: &str| Refusal::MalformedQuote(why.into());
        if !bytes.starts_with(&HEADER_START) {
            return Err(malformed(
                "it does not start as an SGX quote of version 3 does",
            ));
        } else if bytes.len() > LONGEST {
            return Err(malformed("it is longer than 16 KiB"));
        }
        let mut rest = bytes;
        let mut take = |len: usize| {
            rest.split_off(..len)
                .ok_or_else(|| malformed("it is cut short"))
        };
        let number = |bytes: &[u8]| {
            bytes
                .iter()
                .rfold(0, |sum, &byte| sum << 8 | usize::from(byte))
        };
        take(HEADER_LEN + REPORT_LEN)?;
        let signature_len = number(take(4)?);
        // The signature and its key, then the quoting enclave's report and that one's signature.
        take(64 + 64 + REPORT_LEN + 64)?;
        let authentication_len = number(take(2)?);
        take(authentication_len)?;
        let (kind, chain_len) = (number(take(2)?), number(take(4)?));
        take(chain_len)?;
        if !rest.is_empty() || signature_len != bytes.len() - (HEADER_LEN + REPORT_LEN + 4) {
            Err(malformed(
                "it has bytes after its end, or a wrong length inside",
            ))
        } else if kind != usize::from(PCK_CHAIN) {
            Err(malformed(
                "it has no PCK certificate. Set up Intel's quote provider library where it was made",
            ))
        } else {
            Ok(Self {
                bytes: bytes.into(),
                chain_start: bytes.len() - chain_len,
            })
        }
    }

    /// The quote as it came.
    pub fn as_bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// The 64 bytes that the enclave is said to have chosen.
    pub fn report_data(&self) -> [u8; 64] {
        self.field(field::REPORTDATA)
    }

    /// What names its collateral at a PCCS: the FMSPC in hex, and `processor` or `platform`.
    pub fn collateral_names(&self) -> Result<(String, &'static str), Refusal> {
        let chain = self.chain();
        let names = chain.first().and_then(|leaf| {
            let fmspc = dcap_qvl::intel::parse_pck_extension(leaf).ok()?.fmspc;
            Some((
                hex::encode_upper(fmspc),
                dcap_qvl::intel::pck_ca(leaf).ok()?.as_id_str(),
            ))
        });
        names.ok_or_else(|| Refusal::MalformedQuote("its PCK certificate cannot be read".into()))
    }

    fn cpu(&self) -> Option<[u8; 16]> {
        dcap_qvl::intel::parse_pck_extension(self.chain().first()?)
            .ok()?
            .ppid
            .try_into()
            .ok()
    }

    fn field<const N: usize>(&self, offset: usize) -> [u8; N] {
        std::array::from_fn(|at| self.bytes[HEADER_LEN + offset + at])
    }

    /// The certificates from the CPU's own to the root.
    fn chain(&self) -> Vec<Vec<u8>> {
        let blocks = pem::parse_many(&self.bytes[self.chain_start..]).unwrap_or_default();
        blocks.into_iter().map(pem::Pem::into_contents).collect()
    }
}

impl fmt::Debug for Quote {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Quote").finish_non_exhaustive()
    }
}
