//! A directory that only enclaves may read. `docs/private-network.md` specifies the exchange.

use std::sync::Arc;
use std::time::SystemTime;

use attest::{Claims, Collateral, Policy, Quote, Refusal, Reporter, Role};
use base64ct::{Base64Unpadded, Encoding};
use bytes::Bytes;
use tor_llcrypto::pk::ed25519::{ExpandedKeypair, PublicKey, Signature};

use super::{Authority, Directory, Evidence, http};
use crate::Config;

pub(super) const EVIDENCE_PATH: &str = "/tor/x-sgx/evidence";
pub(super) const PROOF_PATH: &str = "/tor/x-sgx/proof";
/// Several times a real quote with its collateral.
pub(super) const LONGEST_PROOF: usize = 128 * 1024;
const LABEL: &[u8] = b"sealion directory proof v1\0";

/// What names no relay, or none that its reader could not know.
const PUBLIC: [&str; 4] = [
    "/tor/hs/3/",
    "/tor/keys/",
    "/tor/status-vote/next/consensus-signatures",
    "/tor/x-sgx/",
];

/// Whether a GET of this path needs a proof.
pub fn is_private(path: &str) -> bool {
    path != "/" && !PUBLIC.iter().any(|start| path.starts_with(start))
}

/// What a node with this configuration demands of other enclaves.
pub fn policy(config: &Config) -> Policy {
    let own = Reporter::current().map(|reporter| reporter.measurement);
    let mut policy = Policy::new(
        config
            .trust
            .measurements
            .iter()
            .copied()
            .chain(own)
            .collect(),
    );
    policy.is_test_network = config.testing_network;
    policy.authorities = Some(Authority::digest_of(&config.authorities));
    policy
}

/// A quote, and the key that it vouches for.
#[derive(Clone)]
pub struct Passport {
    evidence: Bytes,
    key: Arc<ExpandedKeypair>,
}

impl Passport {
    pub(super) fn new(directory: &Directory, key: &ExpandedKeypair) -> Option<Self> {
        Some(Self {
            evidence: directory.evidence.clone()?,
            key: Arc::new(ExpandedKeypair::from_secret_key_bytes(
                key.to_secret_key_bytes(),
            )?),
        })
    }

    /// The request that admits one circuit. `tag` is that circuit's MAC of nothing.
    pub fn proof(&self, tag: &[u8; 32]) -> Vec<u8> {
        let signature = self.key.sign(&[LABEL, tag].concat()).to_bytes();
        let signature = Base64Unpadded::encode_string(&signature);
        http::post(PROOF_PATH, &[signature.as_bytes(), b"\n", &self.evidence])
    }
}

/// The request whose answer goes to [`check_server`].
pub fn question() -> Vec<u8> {
    http::get(EVIDENCE_PATH, "")
}

/// The claims of the server with this RSA identity, or `None` if it wants no proof.
pub fn check_server(
    policy: &Policy,
    identity: &[u8; 20],
    answer: &[u8],
    now: SystemTime,
) -> Result<Option<Claims>, String> {
    if answer.get(8..13) == Some(b" 404 ") {
        return Ok(None);
    }
    let text = http::body_within(answer, LONGEST_PROOF)?.unwrap_or_default();
    let claims =
        check(policy, &text, now).map_err(|cause| format!("it is not attested: {cause}"))?;
    match claims.role != Role::Client && claims.rsa_identity == *identity {
        true => Ok(Some(claims)),
        false => Err("its quote is another relay's".into()),
    }
}

/// Succeeds if an enclave that keeps the directory to itself is at the other end of the circuit.
pub(super) fn check_proof(
    policy: &Policy,
    proof: &[u8],
    binding: &[u8],
    now: SystemTime,
) -> Result<(), String> {
    let parts = str::from_utf8(proof)
        .ok()
        .and_then(|text| text.split_once('\n'));
    let (signature, evidence) = parts.ok_or("the proof is malformed")?;
    let signature = Base64Unpadded::decode_vec(signature)
        .ok()
        .and_then(|bytes| bytes.try_into().ok());
    let signature = Signature::from_bytes(&signature.ok_or("the proof is malformed")?);
    let claims = check(policy, evidence, now)?;
    let message = [LABEL, tor_hscrypto::ops::hs_mac(binding, &[]).as_ref()].concat();
    let has_signed = |key: &[u8; 32]| {
        PublicKey::from_bytes(key).is_ok_and(|key| key.verify(&message, &signature).is_ok())
    };
    let is_trusted = |image| {
        policy
            .measurements
            .iter()
            .flatten()
            .any(|ours| ours == image)
    };
    if ![claims.signing_key.public, claims.next_signing_key]
        .iter()
        .any(has_signed)
    {
        Err("the proof is not for this circuit".into())
    } else if claims.role != Role::Client && !claims.trust.measurements.iter().all(is_trusted) {
        Err("it has a TrustedMeasurement that we lack".into())
    } else {
        Ok(())
    }
}

/// The claims, the quote and the collateral, on a line each.
pub(super) fn encode(evidence: &Evidence) -> Bytes {
    let [claims, quote] = [&evidence.claims.to_bytes()[..], evidence.quote.as_bytes()]
        .map(Base64Unpadded::encode_string);
    format!("{claims}\n{quote}\n{}", evidence.collateral.to_json()).into()
}

fn check(policy: &Policy, evidence: &str, now: SystemTime) -> Result<Claims, String> {
    let judge = || {
        let mut lines = evidence.splitn(3, '\n');
        let mut next =
            || Base64Unpadded::decode_vec(lines.next().unwrap_or("")).unwrap_or_default();
        let (claims, quote) = (Claims::from_bytes(&next())?, Quote::from_bytes(&next())?);
        policy.screen(&quote)?;
        let collateral = Collateral::from_json(lines.next().unwrap_or("").as_bytes())?;
        match policy.judge_claims(&quote.appraise(&collateral, now)?, &claims) {
            // It may be asking for its first consensus in days.
            Ok(()) | Err(Refusal::Stale(_)) => Ok(claims),
            Err(refusal) => Err(refusal),
        }
    };
    match judge().map_err(|refusal: Refusal| refusal.to_string())? {
        claims if claims.trust.only_attested_clients => Ok(claims),
        _ => Err("it lacks ClientSGXOnly".into()),
    }
}

/// Reads `bytes` as a proof and as a server's answer, and says whether either passed.
#[cfg(any(test, feature = "testing"))]
pub fn accepts_anything(bytes: &[u8]) -> bool {
    let (policy, now) = (Policy::platform_only(), crate::testing::at(0).wall());
    check_proof(&policy, bytes, &[0; 20], now).is_ok()
        || matches!(check_server(&policy, &[0; 20], bytes, now), Ok(Some(_)))
}

#[cfg(test)]
mod tests {
    use attest::{TestPlatform, test_report};

    use super::*;
    use crate::directory::ClientDirectory;
    use crate::testing::{at, config};

    const IMAGE: [u8; 32] = [7; 32];
    const BINDING: [u8; 20] = [1; 20];

    fn private() -> Config {
        let mut config = config(0);
        config.testing_network = true;
        (
            config.trust.only_attested_clients,
            config.trust.measurements,
        ) = (true, vec![IMAGE]);
        config
    }

    /// The body of a proof for [`BINDING`].
    fn proof(config: &Config, image: [u8; 32], change: impl Fn(&mut Claims)) -> Vec<u8> {
        let (mut client, platform) = (
            ClientDirectory::new(config, at(0)),
            TestPlatform::new(at(0).wall()),
        );
        let mut claims = client.claims();
        change(&mut claims);
        let quote = platform.quote(&test_report(image, claims.report_data(), false));
        client.set_evidence(Some(&Evidence::new(
            claims,
            quote.unwrap(),
            platform.collateral().unwrap(),
        )));
        let request = client
            .passport()
            .unwrap()
            .proof(tor_hscrypto::ops::hs_mac(&BINDING, &[]).as_ref());
        http::split_request(&request).unwrap().1.unwrap().into()
    }

    fn verdict(proof: &[u8], binding: [u8; 20]) -> String {
        let checked = check_proof(&policy(&private()), proof, &binding, at(0).wall());
        checked.err().unwrap_or("admitted".into())
    }

    #[test]
    fn a_proof_admits_its_own_circuit_and_no_other() {
        let proof = proof(&private(), IMAGE, |_| ());
        assert_eq!(verdict(&proof, BINDING), "admitted");
        assert_eq!(
            verdict(&proof, [2; 20]),
            "the proof is not for this circuit"
        );

        let (mut rng, claims_end) = (fastrand::Rng::with_seed(6), 400);
        for _ in 0..40 {
            let mut damaged = proof.clone();
            damaged[rng.usize(..claims_end)] ^= rng.u8(1..);
            assert_ne!(verdict(&damaged, BINDING), "admitted");
            assert!(!accepts_anything(&damaged[..rng.usize(..damaged.len())]));
        }
    }

    #[test]
    fn an_enclave_that_might_pass_the_list_on_is_refused() {
        let refused = |image, change: &dyn Fn(&mut Claims)| {
            verdict(&proof(&private(), image, change), BINDING)
        };
        assert!(refused([8; 32], &|_| ()).contains("measurement"));
        assert!(refused(IMAGE, &|claims| claims.authorities[0] ^= 1).contains("authorities"));
        assert_eq!(
            refused(IMAGE, &|claims| claims.trust.only_attested_clients = false),
            "it lacks ClientSGXOnly"
        );
        let trusting = |claims: &mut Claims| {
            claims.role = Role::Relay;
            claims.trust.measurements.push([8; 32]);
        };
        assert_eq!(
            refused(IMAGE, &trusting),
            "it has a TrustedMeasurement that we lack"
        );
    }

    #[test]
    fn a_server_cannot_show_another_enclaves_quote() {
        let asked = |role, identity| {
            let proof =
                String::from_utf8(proof(&private(), IMAGE, |claims| claims.role = role)).unwrap();
            let answer = format!(
                "HTTP/1.0 200 OK\r\n\r\n{}",
                proof.split_once('\n').unwrap().1
            );
            check_server(
                &policy(&private()),
                &identity,
                answer.as_bytes(),
                at(0).wall(),
            )
            .map(|claims| claims.is_some())
        };
        assert_eq!(asked(Role::Relay, [0; 20]), Ok(true));
        for (role, identity) in [(Role::Relay, [1; 20]), (Role::Client, [0; 20])] {
            assert_eq!(
                asked(role, identity),
                Err("its quote is another relay's".into())
            );
        }
    }
}
