//! A party's key: Ed25519, in PKCS #8.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow};
use attest::Zeroizing;
use enclave_service::files::{self, PRIVATE};
use enclave_service::{Mode, say};
use eval_core::protocol::Key;
use graviola::signing::eddsa::Ed25519SigningKey;
use rustls::pki_types::PrivatePkcs8KeyDer;
use rustls::pki_types::pem::PemObject;
use rustls::sign::CertifiedKey;

pub(crate) struct Identity {
    pub(crate) key: Key,
    /// With the bare public key for its certificate.
    pub(super) certified: Arc<CertifiedKey>,
}

impl Identity {
    pub(crate) fn generate() -> Result<Self> {
        Self::from_der(&new_der()?).context("bug: a new key is unusable")
    }

    pub(super) fn read(path: &Path) -> Result<Self> {
        check_cpu()?;
        let text = Zeroizing::new(files::read(path)?);
        let der =
            PrivatePkcs8KeyDer::from_pem_slice(text.strip_prefix(b"\xef\xbb\xbf").unwrap_or(&text));
        let identity = der
            .ok()
            .and_then(|der| Self::from_der(der.secret_pkcs8_der()));
        identity.with_context(|| {
            format!(
                "{} has no Ed25519 key: `sealion-eval keygen` makes one",
                path.display()
            )
        })
    }

    fn from_der(der: &[u8]) -> Option<Self> {
        let key = Ed25519SigningKey::from_pkcs8_der(der)
            .ok()?
            .public_key()
            .as_bytes();
        let provider = rustls_graviola::default_provider().key_provider;
        let signing = provider
            .load_private_key(PrivatePkcs8KeyDer::from(der.to_vec()).into())
            .ok()?;
        let shown = signing.public_key()?.to_vec().into();
        let certified = CertifiedKey::new(vec![shown], signing).into();
        Some(Self { key, certified })
    }
}

/// graviola would panic on a CPU that cannot run the emulator.
fn check_cpu() -> Result<()> {
    Mode::Emulated.platform().map(drop)
}

fn new_der() -> Result<Zeroizing<Vec<u8>>> {
    check_cpu()?;
    let mut room = Zeroizing::new([0; 256]);
    let der = Ed25519SigningKey::generate()
        .and_then(|key| key.to_pkcs8_der(&mut *room).map(<[u8]>::to_vec));
    der.map(Zeroizing::new)
        .map_err(|error| anyhow!("cannot make a key: {error}"))
}

pub(crate) fn keygen(path: &Path) -> Result<()> {
    if !path.exists() {
        let text = Zeroizing::new(pem::encode(&pem::Pem::new("PRIVATE KEY", &new_der()?[..])));
        files::create(path, text.as_bytes(), PRIVATE)?;
    }
    say(hex::encode(Identity::read(path)?.key));
    Ok(())
}
