//! What a quote and its collateral prove, before anyone judges it.

use std::fmt;
use std::str::FromStr;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use dcap_qvl::QuotePolicy;
use dcap_qvl::verify::QuoteVerifier;

use super::{Collateral, Quote, Refusal, field};
use crate::test_platform;

/// What a verified quote shows.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Appraisal {
    /// MRENCLAVE: the hash of the enclave's image.
    pub measurement: [u8; 32],
    /// What the enclave put in its report.
    pub report_data: [u8; 64],
    /// The PPID, which is the same for all enclaves on one CPU.
    pub cpu: [u8; 16],
    /// Whether the host can look inside it.
    pub is_debug: bool,
    /// Whether the root is the emulator's, and not Intel's.
    pub is_test_root: bool,
    /// Intel's view of the CPU, its microcode and the quoting enclave.
    pub status: TcbStatus,
    /// The flaws that these still have, such as `INTEL-SA-00615`, in order.
    pub advisories: Vec<String>,
    /// Which of Intel's reviews that view is from. It rises as flaws are found.
    pub evaluation: u32,
    /// The time at which all this holds.
    pub time: SystemTime,
    /// When the first part of the collateral runs out.
    pub expires: SystemTime,
}

macro_rules! statuses {
    ($($(#[$doc:meta])* $name:ident,)*) => {
        /// Intel's view of a platform's trusted computing base, under Intel's names.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[non_exhaustive]
        pub enum TcbStatus {
            $($(#[$doc])* $name,)*
        }

        impl TcbStatus {
            /// Every status.
            pub const ALL: &[Self] = &[$(Self::$name),*];
        }
    };
}

statuses! {
    /// Nothing is known against it.
    UpToDate,
    /// It is safe for an enclave that works around the advisories.
    SWHardeningNeeded,
    /// Its firmware's settings are unsafe.
    ConfigurationNeeded,
    /// Both of the last two.
    ConfigurationAndSWHardeningNeeded,
    /// There is newer microcode that it needs.
    OutOfDate,
    /// It needs both newer microcode and other settings.
    OutOfDateConfigurationNeeded,
    /// Its keys are known to be lost. No quote from it verifies.
    Revoked,
}

impl Quote {
    /// Checks the quote against `collateral` at the time `now`. It takes some milliseconds.
    ///
    /// Success means only that the quote is genuine. Give the result to a
    /// [`Policy`](crate::Policy).
    pub fn appraise(&self, collateral: &Collateral, now: SystemTime) -> Result<Appraisal, Refusal> {
        collateral.check_dates(now)?;
        let test_root = test_platform::root_certificate()?;
        let is_test_root = self.chain().last() == Some(&test_root);
        let verifier = if is_test_root {
            QuoteVerifier::new(test_root)
        } else {
            QuoteVerifier::new_prod()
        };
        let seconds = now.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs();
        let found = verifier
            .allow_debug(true)
            .verify_with_policy(
                self.as_bytes(),
                &collateral.parts,
                seconds,
                &QuotePolicy::claims_only(seconds),
            )
            .map_err(|error| Refusal::Unverified(format!("{error:#}")))?;
        let mut advisories = found.tcb.advisory_ids;
        advisories.sort();
        advisories.dedup();
        let [flags] = self.field(field::ATTRIBUTES);
        // The mode is the signer's choice and is not measured. In another, the same bytes are other code.
        if flags & field::MODE64_BIT == 0 {
            return Err(Refusal::Unverified("it is not of a 64-bit enclave".into()));
        }
        Ok(Appraisal {
            measurement: self.field(field::MRENCLAVE),
            report_data: self.report_data(),
            cpu: self.cpu().ok_or_else(|| {
                Refusal::MalformedQuote("its PCK certificate names no CPU".into())
            })?,
            is_debug: flags & field::DEBUG_BIT != 0,
            is_test_root,
            status: found
                .tcb
                .status
                .to_string()
                .parse()
                .map_err(Refusal::Unverified)?,
            advisories,
            evaluation: found.tcb.eval_data_number,
            time: now,
            expires: UNIX_EPOCH + Duration::from_secs(found.earliest_expiration_date),
        })
    }
}

impl fmt::Display for TcbStatus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

impl FromStr for TcbStatus {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let found = Self::ALL
            .iter()
            .find(|status| status.to_string().eq_ignore_ascii_case(name));
        found
            .copied()
            .ok_or_else(|| format!("{name:?} is not a TCB status, such as UpToDate or OutOfDate"))
    }
}
