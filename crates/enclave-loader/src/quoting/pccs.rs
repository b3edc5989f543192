//! A client of a Provisioning Certificate Caching Service, version 4 of its interface.

use std::collections::HashMap;
use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use attest::{Collateral, Quote};
use percent_encoding::percent_decode;
use serde_json::json;
use serde_json::value::RawValue;
use ureq::Agent;
use ureq::tls::TlsConfig;

use crate::Error;

const API: &str = "/sgx/certification/v4";
const PATIENCE: Duration = Duration::from_secs(30);
const LONGEST_ANSWER: u64 = 256 * 1024;

/// Where collateral comes from.
///
/// Its TLS certificate is not checked. That is usually self-signed, and all that it serves is
/// signed by Intel.
#[derive(Clone, Debug)]
pub struct Pccs {
    base: String,
    agent: Agent,
}

impl Pccs {
    /// Where Intel's packages put one.
    pub const LOCAL: &str = "https://localhost:8081";

    /// Takes its URL, with or without `/sgx/certification/v4/`.
    pub fn new(url: &str) -> Self {
        let provider = Arc::new(rustls_graviola::default_provider());
        let tls = TlsConfig::builder()
            .unversioned_rustls_crypto_provider(provider)
            .disable_verification(true);
        let config = Agent::config_builder()
            .tls_config(tls.build())
            .timeout_global(Some(PATIENCE))
            .proxy(None)
            .max_redirects(0);
        Self {
            base: url.trim_end_matches('/').trim_end_matches(API).into(),
            agent: config.build().into(),
        }
    }

    /// Fetches what `quote` verifies with, and checks only its form. It takes two minutes at most.
    pub fn collateral(&self, quote: &Quote) -> Result<Collateral, Error> {
        let (fmspc, ca) = quote
            .collateral_names()
            .map_err(|refusal| self.failure(refusal))?;
        let (tcb, tcb_chain) = self.get(&format!("tcb?fmspc={fmspc}"), "TCB-Info-Issuer-Chain")?;
        let (qe, qe_chain) = self.get("qe/identity", "SGX-Enclave-Identity-Issuer-Chain")?;
        let (pck_crl, pck_chain) = self.get(
            &format!("pckcrl?ca={ca}&encoding=der"),
            "SGX-PCK-CRL-Issuer-Chain",
        )?;
        let (root_crl, _) = self.get("rootcacrl", "")?;
        let (tcb, tcb_signature) = self.signed(&tcb, "tcbInfo")?;
        let (qe, qe_signature) = self.signed(&qe, "enclaveIdentity")?;
        let parts = json!({
            "root_ca_crl": in_hex(&root_crl),
            "pck_crl": in_hex(&pck_crl), "pck_crl_issuer_chain": pck_chain,
            "tcb_info": tcb, "tcb_info_signature": tcb_signature, "tcb_info_issuer_chain": tcb_chain,
            "qe_identity": qe, "qe_identity_signature": qe_signature, "qe_identity_issuer_chain": qe_chain,
        });
        Collateral::from_json(parts.to_string().as_bytes()).map_err(|refusal| self.failure(refusal))
    }

    /// Asks for a document that is the same for all platforms, to see that it is there and filled.
    pub fn probe(&self) -> Result<(), Error> {
        let (body, _) = self.get("qe/identity", "SGX-Enclave-Identity-Issuer-Chain")?;
        self.signed(&body, "enclaveIdentity").map(drop)
    }

    /// The body, and the chain of certificates in the header of this name, if a name is given.
    fn get(&self, path: &str, header: &str) -> Result<(Vec<u8>, String), Error> {
        let failed = |why: &dyn Display| self.failure(format_args!("{path}: {why}"));
        let mut answer = self
            .agent
            .get(format!("{}{API}/{path}", self.base))
            .call()
            .map_err(|error| failed(&error))?;
        let chain = match answer.headers().get(header) {
            Some(value) => percent_decode(value.as_bytes()).decode_utf8_lossy().into(),
            None if header.is_empty() => String::new(),
            None => return Err(failed(&format_args!("the answer has no {header}"))),
        };
        let body = answer
            .body_mut()
            .with_config()
            .limit(LONGEST_ANSWER)
            .read_to_vec();
        Ok((body.map_err(|error| failed(&error))?, chain))
    }

    /// A document's very bytes, which are what is signed, and its signature.
    fn signed<'a>(&self, body: &'a [u8], name: &str) -> Result<(&'a str, &'a str), Error> {
        let fields: HashMap<&str, &RawValue> = serde_json::from_slice(body).unwrap_or_default();
        let both = fields.get(name).zip(fields.get("signature"));
        let both =
            both.map(|(&document, &signature)| (document.get(), signature.get().trim_matches('"')));
        both.ok_or_else(|| self.failure(format_args!("its answer has no signed {name}")))
    }

    fn failure(&self, why: impl Display) -> Error {
        Error::Pccs(format!("the PCCS at {}: {why}", self.base))
    }
}

/// Some services give a revocation list in hex, and others in DER.
fn in_hex(list: &[u8]) -> String {
    hex::encode(hex::decode(list.trim_ascii()).as_deref().unwrap_or(list))
}
