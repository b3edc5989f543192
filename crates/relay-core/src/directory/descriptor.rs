//! Our router descriptor and extra-info document (dir-spec §2.1).

use std::collections::BTreeSet;

use attest::Quote;
use base64ct::{Base64Unpadded, Encoding};
use bytes::Bytes;
use digest::Digest;
use tor_cert::{CertType, CertifiedKey};
use tor_llcrypto::d::{Sha1, Sha256};
use tor_llcrypto::pk::keymanip::convert_curve25519_to_ed25519_private;
use tor_netdoc::encode::NetdocEncoder;

use super::attestation::{CLAIMS, QUOTE, QUOTE_LABEL};
use super::{DocumentId, Evidence, document_id};
use crate::keys::ed25519_certificate;
use crate::limits::{History, Wakefulness};
use crate::params::Params;
use crate::{Config, KeyError, Keys, Report};

/// Only what is implemented. `docs/protocols.md` says what each entry means, and names its test.
const PROTOCOLS: &str = "Conflux=1 Cons=1-2 Desc=1-4 DirCache=2 FlowCtrl=1-2 HSDir=2 HSIntro=4-5 \
    HSRend=1-2 Link=4-5 LinkAuth=3 Microdesc=1-3 Padding=2 Relay=2-6";
/// Authorities judge any platform that starts with "Tor " by C tor's version numbers.
const PLATFORM: &str = concat!("Sealion ", env!("CARGO_PKG_VERSION"));
/// What C tor publishes as its rate and burst when it has no limit.
const UNLIMITED: u64 = 1 << 30;
/// The authorities' limit on a descriptor, and the most that its keys, claims and signatures take.
const LONGEST: usize = 20_000;
const FIXED_LEN: usize = 3300;
const CERTIFICATE_LIFE: u64 = 35 * 86_400;

/// What a descriptor says that calls for a new one as soon as it changes.
#[derive(PartialEq, Eq)]
pub(super) struct Profile {
    router: String,
    /// Keywords and their arguments.
    items: Vec<(&'static str, String)>,
    /// The rate and the burst.
    limits: [u64; 2],
    /// The signing key and the ntor key.
    keys: [[u8; 32]; 2],
    family_ids: Vec<String>,
    has_tap_key: bool,
    quote: Option<Quote>,
    pub(super) is_hibernating: bool,
    /// Whether it goes to the authorities.
    pub(super) is_public: bool,
}

/// All that goes into a descriptor, besides keys.
pub(super) struct Status {
    pub(super) profile: Profile,
    pub(super) published: u64,
    pub(super) uptime: u64,
    pub(super) history: History,
}

impl Profile {
    pub(super) fn new(config: &Config, keys: &Keys, report: &Report, params: &Params) -> Self {
        let [ipv4_works, ipv6_works] = report
            .is_reachable
            .map(|is_proven| is_proven || config.assume_reachable);
        let is_hibernating = report.wakefulness != Wakefulness::Awake;
        let ipv6 = config
            .ipv6_address
            .filter(|address| ipv6_works && !address.ip().is_unspecified());
        let contact = config
            .contact
            .as_deref()
            .map(str::trim)
            .filter(|text| !text.is_empty());
        let overload = report.overload.and_then(|hour| timestamp(hour).ok());
        let optional = [
            ("or-address", ipv6.map(|address| address.to_string())),
            ("dtls-port", config.dtls_port.map(|port| port.to_string())),
            ("family", family(config, keys)),
            ("hibernating", is_hibernating.then(|| "1".into())),
            ("hidden-service-dir", (!config.is_bridge).then(String::new)),
            ("contact", contact.map(str::to_owned)),
            (
                "bridge-distribution-request",
                config.is_bridge.then(|| "none".into()),
            ),
            ("overload-general", overload.map(|hour| format!("1 {hour}"))),
        ];
        let items = optional
            .into_iter()
            .filter_map(|(keyword, value)| Some((keyword, value?)));
        let limits = || config.bandwidth.iter().chain(&config.relay_bandwidth);
        let rates = limits()
            .map(|limit| limit.rate)
            .chain(config.max_advertised_bandwidth);
        let bursts = limits().map(|limit| limit.burst);
        Self {
            router: format!(
                "{} {} {} 0 {}",
                config.nickname,
                config.address.ip(),
                config.address.port(),
                config.authority.as_ref().map_or(0, |role| role.dirport)
            ),
            items: items.chain(config.exit_policy.descriptor_items()).collect(),
            limits: [
                rates.fold(UNLIMITED, u64::min),
                bursts.fold(UNLIMITED, u64::min),
            ],
            keys: [
                keys.signing().public().to_bytes(),
                keys.onion().ntor_public.to_bytes(),
            ],
            family_ids: config.family_keys.iter().map(|key| key.id()).collect(),
            quote: None,
            has_tap_key: params.publish_tap_key == 1,
            is_hibernating,
            is_public: config.publishes && ipv4_works,
        }
    }

    /// Adds a quote, unless that would make the descriptor too long.
    pub(super) fn add(&mut self, evidence: &Evidence) -> bool {
        let quote = evidence.quote.as_bytes().len() * 65 / 48;
        let fits = longest(&self.items, self.family_ids.len()) + quote <= LONGEST;
        if fits {
            self.items.push((
                CLAIMS,
                Base64Unpadded::encode_string(&evidence.claims.to_bytes()),
            ));
            self.quote = Some(evidence.quote.clone());
        }
        fits
    }
}

/// The most that a descriptor with these items and family certificates, and no quote, can take.
fn longest(items: &[(&str, String)], families: usize) -> usize {
    let lines = items
        .iter()
        .map(|(keyword, text)| keyword.len() + text.len() + 2);
    FIXED_LEN + lines.sum::<usize>() + 300 * families
}

/// Whether the authorities would take a descriptor as long as the one that `config` calls for.
pub(crate) fn fits_descriptor(config: &Config) -> bool {
    let words = config.family.iter().chain(&config.contact);
    let words: usize = words.map(|word| word.len() + 1).sum();
    longest(
        &config.exit_policy.descriptor_items(),
        config.family_keys.len(),
    ) + words
        <= LONGEST
}

/// Sorted, and with this relay in it, so that all members' lines are the same and compress well.
fn family(config: &Config, keys: &Keys) -> Option<String> {
    let canonical = |name: &String| {
        if name.starts_with('$') {
            name.to_ascii_uppercase()
        } else {
            name.to_ascii_lowercase()
        }
    };
    let own = format!("${}", keys.identity().fingerprint());
    let members: BTreeSet<_> = config.family.iter().map(canonical).chain([own]).collect();
    (members.len() > 1).then(|| Vec::from_iter(members).join(" "))
}

pub(super) struct Signed {
    pub(super) status: Status,
    pub(super) descriptor: Document,
    pub(super) extra_info: Document,
}

pub(super) struct Document {
    pub(super) id: DocumentId,
    pub(super) text: Bytes,
}

pub(super) fn sign(config: &Config, keys: &Keys, status: Status) -> Result<Signed, KeyError> {
    let extra_info = extra_info(config, keys, &status)?;
    let descriptor = descriptor(config, keys, &status, &extra_info)?;
    Ok(Signed {
        status,
        descriptor,
        extra_info,
    })
}

fn extra_info(config: &Config, keys: &Keys, status: &Status) -> Result<Document, KeyError> {
    let first = format!("{} {}", config.nickname, keys.identity().fingerprint());
    let mut out = Writer::new("extra-info", &first, keys);
    out.item("published", &timestamp(status.published)?);
    for (keyword, side) in [("write-history", 1), ("read-history", 0)] {
        let (end, totals) = status.history.totals(side);
        let totals: Vec<_> = totals.iter().map(u64::to_string).collect();
        if !totals.is_empty() {
            out.item(
                keyword,
                &format!("{} (86400 s) {}", timestamp(end)?, totals.join(",")),
            );
        }
    }
    out.sign(keys)
}

fn descriptor(
    config: &Config,
    keys: &Keys,
    status: &Status,
    extra_info: &Document,
) -> Result<Document, KeyError> {
    let (identity, profile) = (keys.identity(), &status.profile);
    let mut out = Writer::new("router", &profile.router, keys);
    out.item("master-key-ed25519", &identity.ed25519_fingerprint());
    // For two hours, an authority drops a descriptor that differs only in lines that it does not
    // know. It does compare this one.
    let mark = profile.quote.as_ref().map(|quote| {
        format!(
            " sgx-{}",
            hex::encode(&Sha256::digest(quote.as_bytes())[..4])
        )
    });
    out.item(
        "platform",
        &format!("{PLATFORM}{}", mark.unwrap_or_default()),
    );
    out.item("proto", PROTOCOLS);
    out.item("published", &timestamp(status.published)?);
    let id = &keys.credentials().id;
    let groups: Vec<_> = id.rsa.as_bytes().chunks(2).map(hex::encode_upper).collect();
    out.item("fingerprint", &groups.join(" "));
    out.item("uptime", &status.uptime.to_string());
    let observed = if profile.is_hibernating {
        0
    } else {
        status.history.observed().min(UNLIMITED)
    };
    let [rate, burst] = profile.limits;
    out.item("bandwidth", &format!("{rate} {burst} {observed}"));
    // Unlike the first, the second digest covers the signature too.
    let sha256 = Base64Unpadded::encode_string(&Sha256::digest(&extra_info.text));
    out.item(
        "extra-info-digest",
        &format!("{} {sha256}", hex::encode_upper(&extra_info.id[..20])),
    );
    out.object(
        "signing-key",
        None,
        "RSA PUBLIC KEY",
        &identity.rsa().to_public_key().to_der(),
    );
    if profile.has_tap_key {
        tap_key(&mut out, keys)?;
    }
    let expires = status.published + CERTIFICATE_LIFE;
    ntor_key(&mut out, keys, expires)?;
    for key in &config.family_keys {
        out.object(
            "family-cert",
            None,
            "FAMILY CERT",
            &key.certify(id.ed25519, expires)?,
        );
    }
    for (keyword, arguments) in &profile.items {
        out.item(keyword, arguments);
    }
    if let Some(quote) = &profile.quote {
        out.object(QUOTE, None, QUOTE_LABEL, quote.as_bytes());
    }
    out.item("tunnelled-dir-server", "");
    out.sign(keys)
}

/// Like the ntor key, it comes with its own signature on the identity that claims it.
fn tap_key(out: &mut Writer, keys: &Keys) -> Result<(), KeyError> {
    let (onion, id) = (keys.onion(), &keys.credentials().id);
    out.object(
        "onion-key",
        None,
        "RSA PUBLIC KEY",
        &onion.tap.to_public_key().to_der(),
    );
    let claim = onion
        .tap
        .sign(&[id.rsa.as_bytes(), id.ed25519.as_bytes()].concat());
    out.object(
        "onion-key-crosscert",
        None,
        "CROSSCERT",
        &claim.map_err(KeyError::crypto)?,
    );
    Ok(())
}

fn ntor_key(out: &mut Writer, keys: &Keys, expires: u64) -> Result<(), KeyError> {
    let (onion, id) = (keys.onion(), &keys.credentials().id);
    let (signer, sign_bit) =
        convert_curve25519_to_ed25519_private(&onion.ntor).ok_or(KeyError::Damaged)?;
    let (kind, subject) = (
        CertType::NTOR_CC_IDENTITY,
        CertifiedKey::Ed25519(id.ed25519),
    );
    let claim = ed25519_certificate(kind, subject, &signer, expires)?;
    out.object(
        "ntor-onion-key-crosscert",
        Some(sign_bit),
        "ED25519 CERT",
        &claim,
    );
    out.item(
        "ntor-onion-key",
        &Base64Unpadded::encode_string(onion.ntor_public.as_bytes()),
    );
    Ok(())
}

pub(crate) fn timestamp(unix: u64) -> Result<String, KeyError> {
    let time = time::UtcDateTime::from_unix_timestamp(unix as i64).map_err(KeyError::crypto)?;
    let (hour, minute, second) = time.as_hms();
    Ok(format!("{} {hour:02}:{minute:02}:{second:02}", time.date()))
}

/// What the two documents share: the identity at the top, and both signatures at the end.
struct Writer(NetdocEncoder);

impl Writer {
    fn new(keyword: &'static str, arguments: &str, keys: &Keys) -> Self {
        let mut out = Self(NetdocEncoder::new());
        out.item(keyword, arguments);
        out.object(
            "identity-ed25519",
            None,
            "ED25519 CERT",
            &keys.credentials().signing,
        );
        out
    }

    fn item(&mut self, keyword: &'static str, arguments: &str) {
        let mut item = self.0.item(keyword);
        if !arguments.is_empty() {
            item.args_raw_string(&arguments);
        }
    }

    fn object(&mut self, keyword: &'static str, argument: Option<u8>, label: &str, bytes: &[u8]) {
        let mut item = self.0.item(keyword);
        if let Some(argument) = argument {
            item.args_raw_string(&argument);
        }
        item.object_bytes(label, bytes);
    }

    fn sign(mut self, keys: &Keys) -> Result<Document, KeyError> {
        let digest = Sha256::new_with_prefix("Tor router descriptor signature v1")
            .chain_update(self.0.text_sofar().map_err(KeyError::crypto)?)
            .chain_update("router-sig-ed25519 ");
        let signature = keys.signing().sign(&digest.finalize()).to_bytes();
        self.item(
            "router-sig-ed25519",
            &Base64Unpadded::encode_string(&signature),
        );

        let signed = self.0.text_sofar().map_err(KeyError::crypto)?;
        let digest = Sha1::new_with_prefix(signed)
            .chain_update("router-signature\n")
            .finalize();
        let signature = keys
            .identity()
            .rsa()
            .sign(&digest)
            .map_err(KeyError::crypto)?;
        self.object("router-signature", None, "SIGNATURE", &signature);
        Ok(Document {
            id: document_id(&digest),
            text: self.0.finish().map_err(KeyError::crypto)?.into(),
        })
    }
}

/// Signs what no true relay would: a descriptor with whatever evidence it is given.
#[cfg(any(test, feature = "testing"))]
#[allow(clippy::unwrap_used)]
pub(crate) fn quoted_descriptor(
    keys: &Keys,
    evidence: impl FnOnce(attest::Claims) -> Evidence,
) -> (String, String) {
    let (config, now) = (crate::testing::config(0), crate::testing::at(0));
    let evidence =
        evidence(super::attestation::own_claims(&config, keys, &Default::default()).unwrap());
    let mut profile = Profile::new(&config, keys, &Report::default(), &Params::default());
    assert!(profile.add(&evidence));
    let status = Status {
        profile,
        published: now.unix(),
        uptime: 0,
        history: History::default(),
    };
    let text = sign(&config, keys, status).unwrap().descriptor.text;
    (
        String::from_utf8(text.into()).unwrap(),
        evidence.collateral.to_json(),
    )
}
