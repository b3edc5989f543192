//! Checks a quote, or a relay, from outside. It needs no SGX.

mod fetch;
mod verdict;

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use attest::{Collateral, Policy, Quote, Refusal, TestPlatform};
use relay_core::{Authority, QuotedRelay};

pub use self::verdict::Verdict;
use crate::error::Error;
use crate::storage::read_file;

/// What to judge by. The default is the default policy, now.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Demands {
    /// A file of collateral. A relay is asked for its own if there is none.
    pub collateral: Option<PathBuf>,
    /// The time at which to judge.
    pub time: Option<SystemTime>,
    /// The trusted images. With none, a quote may be of any, and a relay has to run this one.
    pub measurements: Vec<[u8; 32]>,
    /// Whether to trust the test root, test mode and any authorities.
    pub is_test_network: bool,
}

/// Judges the quote in a file. An error means that a file cannot be read.
pub fn quote(file: &Path, demands: &Demands) -> Result<Verdict, Error> {
    let collateral = demands
        .collateral
        .as_deref()
        .ok_or_else(|| Error::new("A quote needs its collateral: add --collateral FILE."))?;
    let (quote, collateral) = (read_file(file)?, read_file(collateral)?);
    let found = Quote::from_bytes(&quote)
        .and_then(|quote| quote.appraise(&Collateral::from_json(&collateral)?, demands.time()));
    let policy = demands.policy();
    Ok(Verdict::new(found, None, &policy))
}

/// Judges a relay, given its ORPort or a file with its descriptor.
///
/// What is not given is fetched from the relay itself, directly. An error means that it cannot be.
pub fn relay(address_or_file: &str, demands: &Demands) -> Result<Verdict, Error> {
    let mut policy = demands.policy();
    if policy.measurements.is_none() {
        let own =
            ["small", "medium", "large"].map(|size| Ok(crate::measure(Some(size))?.mrenclave));
        let own: Result<_, Error> = own.into_iter().collect();
        policy.measurements = Some(own.map_err(|_| {
            Error::new(
                "This sealion holds no enclave image to compare with: add --measurement HEX.",
            )
        })?);
    }
    policy.authorities =
        (!demands.is_test_network).then(|| Authority::digest_of(&Authority::public()));

    let address = address_or_file.parse::<SocketAddr>().ok();
    let (descriptor, proved) = match address {
        Some(address) => fetch::get(address, None, "/tor/server/authority")
            .map(|(text, identity)| (text, Some(identity)))?,
        None => (read_file(address_or_file.as_ref())?, None),
    };
    let relay = match QuotedRelay::from_descriptor(&crate::text::plain(&descriptor), demands.time())
    {
        Ok(relay) if proved.is_none_or(|identity| identity == relay.claims.rsa_identity) => relay,
        Ok(_) => {
            return Ok(Verdict::new(
                Err(Refusal::OtherKey("relay than the one at this address")),
                None,
                &policy,
            ));
        }
        Err(refusal) => return Ok(Verdict::new(Err(refusal), None, &policy)),
    };
    let collateral = match &demands.collateral {
        Some(file) => read_file(file)?,
        None => {
            fetch::get(
                address.unwrap_or(relay.orport),
                Some(relay.claims.rsa_identity),
                QuotedRelay::COLLATERAL_PATH,
            )?
            .0
        }
    };
    let found = Collateral::from_json(&collateral)
        .and_then(|collateral| relay.quote.appraise(&collateral, demands.time()));
    Ok(Verdict::new(found, Some(relay.claims), &policy))
}

/// The collateral of the emulator's default CPU, in JSON, as issued an hour before `time`.
pub fn test_collateral(time: SystemTime) -> Result<String, Error> {
    let collateral = TestPlatform::new(time).collateral();
    collateral
        .map(|collateral| collateral.to_json())
        .map_err(|refusal| Error::new(format!("Cannot make collateral: {refusal}.")))
}

impl Demands {
    fn time(&self) -> SystemTime {
        self.time.unwrap_or_else(SystemTime::now)
    }

    fn policy(&self) -> Policy {
        let mut policy = Policy::platform_only();
        policy.measurements = (!self.measurements.is_empty()).then(|| self.measurements.clone());
        policy.is_test_network = self.is_test_network;
        policy
    }
}
