//! Our router descriptor and extra-info document (dir-spec §2.1).

use base64ct::{Base64Unpadded, Encoding};
use bytes::Bytes;
use digest::Digest;
use tor_cert::{CertType, CertifiedKey};
use tor_llcrypto::d::{Sha1, Sha256};
use tor_llcrypto::pk::keymanip::convert_curve25519_to_ed25519_private;
use tor_netdoc::encode::NetdocEncoder;

use super::{DocumentId, document_id};
use crate::keys::ed25519_certificate;
use crate::{Config, KeyError, Keys, Usage};

/// Only what is implemented. `Link=5` is link padding, and `Relay=4` is ntor-v3.
const PROTOCOLS: &str =
    "Cons=1-2 Desc=1-2 DirCache=1 FlowCtrl=1-2 Link=4-5 LinkAuth=3 Microdesc=1-2 Relay=2,4";
/// Authorities judge any platform that starts with "Tor " by C tor's version numbers.
const PLATFORM: &str = concat!("Sealion ", env!("CARGO_PKG_VERSION"));
/// What C tor publishes as its rate and burst when it has no limit.
const UNLIMITED: u64 = 1 << 30;
const CROSS_CERTIFICATE_LIFE: u64 = 35 * 86_400;

/// What changes from one descriptor to the next, besides keys.
pub(super) struct Status {
    pub(super) published: u64,
    pub(super) uptime: u64,
    pub(super) usage: Usage,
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
    out.sign(keys)
}

fn descriptor(
    config: &Config,
    keys: &Keys,
    status: &Status,
    extra_info: &Document,
) -> Result<Document, KeyError> {
    let (identity, address) = (keys.identity(), config.address);
    let first = format!(
        "{} {} {} 0 0",
        config.nickname,
        address.ip(),
        address.port()
    );
    let mut out = Writer::new("router", &first, keys);
    out.item("master-key-ed25519", &identity.ed25519_fingerprint());
    out.item("platform", PLATFORM);
    out.item("proto", PROTOCOLS);
    out.item("published", &timestamp(status.published)?);
    let id = &keys.credentials().id;
    let groups: Vec<_> = id.rsa.as_bytes().chunks(2).map(hex::encode_upper).collect();
    out.item("fingerprint", &groups.join(" "));
    out.item("uptime", &status.uptime.to_string());
    let observed = status.usage.observed.min(UNLIMITED);
    out.item("bandwidth", &format!("{UNLIMITED} {UNLIMITED} {observed}"));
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
    onion_keys(&mut out, keys, status.published)?;
    if let Some(contact) = config
        .contact
        .as_deref()
        .filter(|text| !text.trim().is_empty())
    {
        out.item("contact", contact.trim());
    }
    for (keyword, rule) in config.exit_policy.descriptor_items() {
        out.item(keyword, &rule);
    }
    out.0.item("tunnelled-dir-server");
    out.sign(keys)
}

/// Each onion key, with its own signature on the identity that claims it.
fn onion_keys(out: &mut Writer, keys: &Keys, published: u64) -> Result<(), KeyError> {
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

    let (signer, sign_bit) =
        convert_curve25519_to_ed25519_private(&onion.ntor).ok_or(KeyError::Damaged)?;
    let (kind, subject) = (
        CertType::NTOR_CC_IDENTITY,
        CertifiedKey::Ed25519(id.ed25519),
    );
    let claim = ed25519_certificate(kind, subject, &signer, published + CROSS_CERTIFICATE_LIFE)?;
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

fn timestamp(unix: u64) -> Result<String, KeyError> {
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
        self.0.item(keyword).args_raw_string(&arguments);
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
