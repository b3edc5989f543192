//! Why a quote is not believed.

use std::time::SystemTime;

use time::OffsetDateTime;
use time::format_description::well_known::Rfc3339;

use super::{CollateralPart, TcbStatus};

/// Why a quote is not believed. A text in one may quote whoever made the quote, so escape it.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Refusal {
    /// The bytes are not a quote.
    #[error("the quote is malformed: {0}")]
    MalformedQuote(String),
    /// The collateral cannot be read, or lacks a part.
    #[error("the collateral is malformed: {0}")]
    MalformedCollateral(String),
    /// A part of the collateral is from a later time.
    #[error("the {} is not valid until {}", .0, rfc3339(*.1))]
    NotYetValid(CollateralPart, SystemTime),
    /// A part of the collateral has run out.
    #[error("the {} expired at {}", .0, rfc3339(*.1))]
    Expired(CollateralPart, SystemTime),
    /// A signature or a certificate is bad, or Intel has revoked something.
    #[error("the quote does not verify: {0}")]
    Unverified(String),
    /// The quote chains to the emulator's root, whose key is public.
    #[error("the quote is under the test root, which only a test network trusts")]
    TestRoot,
    /// The host can read and change a debug enclave.
    #[error("it is a debug enclave, which its host can read")]
    Debug,
    /// The enclave runs other code.
    #[error("the measurement {} is not a trusted one", hex::encode(.0))]
    Measurement([u8; 32]),
    /// The CPU or its microcode is not good enough.
    #[error("the TCB status is {0}")]
    Status(TcbStatus),
    /// The CPU has a flaw that the enclave is not known to work around.
    #[error("the advisory {0} applies, and is not known to be mitigated")]
    Advisory(String),
    /// The collateral predates Intel's knowledge of some flaws.
    #[error("the collateral is from TCB evaluation {0}, and {1} or later is needed")]
    Evaluation(u32, u32),
    /// The claims cannot be read.
    #[error("the claims are malformed, or from a later release")]
    MalformedClaims,
    /// The quote vouches for something else.
    #[error("the quote is not for these claims")]
    OtherClaims,
    /// The quote vouches for another key than the one beside it.
    #[error("the quote is for another {0}")]
    OtherKey(&'static str),
    /// The operator may know a working key.
    #[error("the {0} was not born in the enclave")]
    ImportedKey(&'static str),
    /// The enclave runs with a test network's settings.
    #[error("the enclave runs in test mode, which only a test network accepts")]
    TestMode,
    /// The enclave believes another directory.
    #[error("the enclave trusts other directory authorities")]
    OtherAuthorities,
    /// The quote may be from long ago.
    #[error("the quote is stale: {}", .0.map_or("it names no consensus".into(), |time| format!("its consensus is from {}", rfc3339(time))))]
    Stale(Option<SystemTime>),
    /// A certificate or a descriptor that should carry a quote is bad, or carries none.
    #[error("{0}")]
    Carrier(String),
}

pub(crate) fn rfc3339(time: SystemTime) -> String {
    let seconds = time
        .duration_since(SystemTime::UNIX_EPOCH)
        .unwrap_or_default()
        .as_secs();
    let time = i64::try_from(seconds)
        .ok()
        .and_then(|seconds| OffsetDateTime::from_unix_timestamp(seconds).ok());
    time.and_then(|time| time.format(&Rfc3339).ok())
        .unwrap_or_else(|| "the far future".into())
}
