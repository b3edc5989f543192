//! What Intel has signed about a kind of CPU: revocation lists, and which versions are current.

use std::fmt;
use std::ops::Range;
use std::time::SystemTime;

use dcap_qvl::QuoteCollateralV3;
use serde_json::Value;
use time::OffsetDateTime;
use time::format_description::well_known::Rfc3339;
use x509_cert::certificate::Rfc5280;
use x509_cert::crl::CertificateList;
use x509_cert::der::Decode;

use super::Refusal;

/// Ten times today's, most of which is a revocation list that grows.
const LONGEST: usize = 256 * 1024;

/// Collateral that is complete and well formed. Its signatures are checked with each quote.
#[derive(Clone, PartialEq, Eq)]
pub struct Collateral {
    pub(super) parts: QuoteCollateralV3,
    /// In the order of [`CollateralPart::ALL`].
    dates: [Range<SystemTime>; 4],
}

/// One of the four signed documents in collateral.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum CollateralPart {
    /// The certificates that Intel's root has revoked.
    RootCrl,
    /// The CPUs that are revoked.
    PckCrl,
    /// The status of each version of the CPU's microcode.
    TcbInfo,
    /// The status of each version of the quoting enclave.
    QeIdentity,
}

impl CollateralPart {
    /// Every part.
    pub const ALL: [Self; 4] = [Self::RootCrl, Self::PckCrl, Self::TcbInfo, Self::QeIdentity];
}

impl Collateral {
    /// Reads the JSON of the `dcap-qvl` crate, of at most 256 KiB. `docs/attestation.md` has it.
    pub fn from_json(json: &[u8]) -> Result<Self, Refusal> {
        if json.len() > LONGEST {
            return Err(Refusal::MalformedCollateral(
                "it is longer than 256 KiB".into(),
            ));
        }
        let parts = serde_json::from_slice(json);
        Self::new(parts.map_err(|error| {
            Refusal::MalformedCollateral(format!("it is not the expected JSON: {error}"))
        })?)
    }

    pub(crate) fn new(mut parts: QuoteCollateralV3) -> Result<Self, Refusal> {
        // The verifier would use this in place of the chain in the quote.
        parts.pck_certificate_chain = None;
        let [root, pck, tcb, qe] = CollateralPart::ALL;
        let dates = [
            crl_dates(root, &parts.root_ca_crl)?,
            crl_dates(pck, &parts.pck_crl)?,
            json_dates(tcb, &parts.tcb_info, 3)?,
            json_dates(qe, &parts.qe_identity, 2)?,
        ];
        Ok(Self { parts, dates })
    }

    /// What [`Collateral::from_json`] reads.
    pub fn to_json(&self) -> String {
        serde_json::to_string(&self.parts).unwrap_or_default()
    }

    pub(super) fn check_dates(&self, now: SystemTime) -> Result<(), Refusal> {
        for (part, dates) in CollateralPart::ALL.into_iter().zip(&self.dates) {
            if now < dates.start {
                return Err(Refusal::NotYetValid(part, dates.start));
            } else if now >= dates.end {
                return Err(Refusal::Expired(part, dates.end));
            }
        }
        Ok(())
    }
}

fn crl_dates(part: CollateralPart, der: &[u8]) -> Result<Range<SystemTime>, Refusal> {
    let list = CertificateList::<Rfc5280>::from_der(der)
        .ok()
        .map(|list| list.tbs_cert_list);
    let time = |time: x509_cert::time::Time| SystemTime::UNIX_EPOCH + time.to_unix_duration();
    let dates = list.and_then(|list| Some(time(list.this_update)..time(list.next_update?)));
    let fault = if der.is_empty() {
        "is missing"
    } else {
        "cannot be read"
    };
    dates.ok_or_else(|| Refusal::MalformedCollateral(format!("the {part} {fault}")))
}

fn json_dates(
    part: CollateralPart,
    text: &str,
    version: u64,
) -> Result<Range<SystemTime>, Refusal> {
    let document: Value = serde_json::from_str(text).unwrap_or_default();
    // In an enclave, making a `SystemTime` before 1970 panics.
    let date = |name: &str| {
        OffsetDateTime::parse(document[name].as_str()?, &Rfc3339)
            .ok()
            .filter(|date| date.unix_timestamp() >= 0)
    };
    let fault = match (
        document["version"].as_u64(),
        date("issueDate").zip(date("nextUpdate")),
    ) {
        (Some(found), _) if found != version => {
            format!("has version {found}, and {version} is needed")
        }
        (Some(_), Some((from, until))) => return Ok(from.into()..until.into()),
        _ => "cannot be read".into(),
    };
    Err(Refusal::MalformedCollateral(format!("the {part} {fault}")))
}

impl fmt::Display for CollateralPart {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::RootCrl => "root CRL",
            Self::PckCrl => "PCK CRL",
            Self::TcbInfo => "TCB info",
            Self::QeIdentity => "QE identity",
        })
    }
}

impl fmt::Debug for Collateral {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Collateral")
            .field("dates", &self.dates)
            .finish_non_exhaustive()
    }
}
