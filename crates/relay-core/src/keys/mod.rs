//! A relay's keys (tor-spec §1.1), in two tiers: the identity, and the keys that it certifies.

mod certificates;
mod family;
mod offline;
mod stored;
#[cfg(test)]
mod tests;

use std::fmt;
use std::sync::Arc;

use base64ct::{Base64Unpadded, Encoding};
use rand::{Rng, RngExt};
use tor_cert::x509::TlsKeyAndCert;
use tor_cert::{CertType, CertifiedKey};
use tor_llcrypto::pk::{curve25519, ed25519, rsa};
use zeroize::Zeroizing;

pub(crate) use certificates::{Credentials, ed25519_certificate};
pub use family::FamilyKey;
pub use offline::OfflineKey;

use crate::{Directory, Now};

const DAY: u64 = 86_400;
/// A signing key is used for this long, and certified for a week longer.
const SIGNING_KEY_LIFE: u64 = 30 * DAY;
/// Link keys are used for this long, and certified for a week longer.
const LINK_KEY_LIFE: u64 = DAY;
const CERTIFICATE_MARGIN: u64 = 7 * DAY;

/// Keys that cannot be made or read.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum KeyError {
    /// The bytes are not what `to_bytes` gives.
    #[error("the keys are damaged")]
    Damaged,
    /// The bytes come from a later release.
    #[error("the keys have format version {0}, which only a later release can read")]
    Version(u8),
    /// The master key is offline, and the signing key that it has certified cannot be used.
    #[error("the master key is offline, and the signing key's certificate {0}")]
    Offline(&'static str),
    /// A cryptographic library refused.
    #[error("cannot make keys or certificates: {0}")]
    Crypto(String),
}

impl KeyError {
    pub(crate) fn crypto(cause: impl fmt::Display) -> Self {
        Self::Crypto(cause.to_string())
    }
}

/// The RSA and Ed25519 keys by which the network knows a relay for all its life.
#[derive(Clone)]
pub struct Identity(Arc<IdentityKeys>);

struct IdentityKeys {
    rsa: rsa::KeyPair,
    ed25519: ed25519::Ed25519Identity,
    /// Expanded, because that is all that C tor's key files hold. `None` if it is kept offline.
    master: Option<ed25519::ExpandedKeypair>,
}

impl Identity {
    /// Makes a new identity.
    pub fn generate() -> Result<Self, KeyError> {
        let rng = &mut rand::rng();
        let rsa = rsa::KeyPair::generate(rng).map_err(KeyError::crypto)?;
        Ok(Self::online(rsa, (&ed25519::Keypair::generate(rng)).into()))
    }

    /// Takes a 1024-bit RSA key in PKCS #1's DER, and an expanded Ed25519 key.
    pub fn import(rsa: &[u8], master: &[u8; 64]) -> Result<Self, KeyError> {
        let master = ed25519::ExpandedKeypair::from_secret_key_bytes(*master);
        let (rsa, master) = stored::rsa_key(rsa).zip(master).ok_or(KeyError::Damaged)?;
        Ok(Self::online(rsa, master))
    }

    /// The same with only the public half of the master key. It needs [`Keys::offline`].
    pub fn import_offline(rsa: &[u8], master: &[u8; 32]) -> Result<Self, KeyError> {
        let rsa = stored::rsa_key(rsa).ok_or(KeyError::Damaged)?;
        Ok(Self(Arc::new(IdentityKeys {
            rsa,
            ed25519: (*master).into(),
            master: None,
        })))
    }

    fn online(rsa: rsa::KeyPair, master: ed25519::ExpandedKeypair) -> Self {
        Self(Arc::new(IdentityKeys {
            rsa,
            ed25519: master.public().into(),
            master: Some(master),
        }))
    }

    /// Whether the master key is elsewhere.
    pub fn is_offline(&self) -> bool {
        self.0.master.is_none()
    }

    /// The RSA fingerprint, in upper-case hex.
    pub fn fingerprint(&self) -> String {
        self.rsa().to_public_key().to_rsa_identity().as_hex_upper()
    }

    /// The Ed25519 identity, in unpadded base64.
    pub fn ed25519_fingerprint(&self) -> String {
        Base64Unpadded::encode_string(self.0.ed25519.as_bytes())
    }

    /// The digest that [`Identity::fingerprint`] shows.
    pub fn rsa_identity(&self) -> [u8; 20] {
        self.rsa().to_public_key().to_rsa_identity().to_bytes()
    }

    pub(crate) fn rsa(&self) -> &rsa::KeyPair {
        &self.0.rsa
    }
}

/// The signing, onion and link keys. Losing them costs some circuits, and no reputation.
#[derive(Clone)]
pub struct WorkingKeys {
    signing: Arc<SigningKey>,
    onion: Arc<OnionKeys>,
    /// Clients with an older directory still use this one.
    previous_onion: Option<Arc<OnionKeys>>,
    link: Arc<LinkKeys>,
}

struct SigningKey {
    made: u64,
    key: ed25519::Keypair,
    /// Made ahead, so that a quote can name it before it comes into use.
    next: ed25519::Keypair,
}

pub(crate) struct OnionKeys {
    made: u64,
    /// It is to outlive the image, so no quote may vouch for it.
    pub(crate) is_interim: bool,
    pub(crate) ntor: curve25519::StaticSecret,
    pub(crate) ntor_public: curve25519::PublicKey,
    /// Nobody speaks TAP now, but authorities refuse a descriptor without its key.
    pub(crate) tap: rsa::KeyPair,
}

struct LinkKeys {
    made: u64,
    authentication: ed25519::Keypair,
    tls_certificate: Vec<u8>,
    tls_pkcs8: Zeroizing<Vec<u8>>,
}

impl WorkingKeys {
    /// Makes new keys, which takes a second or more.
    pub fn generate(now: Now) -> Result<Self, KeyError> {
        Ok(Self {
            signing: SigningKey::generate(now),
            onion: OnionKeys::generate(now, false)?,
            previous_onion: None,
            link: LinkKeys::generate(now)?,
        })
    }

    /// Replaces the keys that are due, which may take a second or more, and says whether any were.
    /// Call it at least hourly. `directory` has the consensus's lifetimes for onion keys.
    pub fn renew(&mut self, now: Now, directory: &Directory) -> Result<bool, KeyError> {
        let params = directory.params();
        // A key from the future was made under a wrong clock, and its age is unknown.
        let is_older = |made: u64, life: u64| now.unix() >= made + life || made > now.unix() + DAY;
        let mut changed = false;
        if is_older(self.signing.made, SIGNING_KEY_LIFE) {
            self.signing = SigningKey::new(now.unix(), self.signing.next.as_bytes());
            changed = true;
        }
        if is_older(self.onion.made, u64::from(params.onion_key_days) * DAY) {
            self.replace_onion_keys(now, self.onion.is_interim)?;
            changed = true;
        }
        if is_older(
            self.onion.made,
            u64::from(params.onion_key_grace_days) * DAY,
        ) {
            changed |= self.previous_onion.take().is_some();
        }
        if is_older(self.link.made, LINK_KEY_LIFE) {
            self.link = LinkKeys::generate(now)?;
            changed = true;
        }
        Ok(changed)
    }

    /// Moves to interim onion keys, or away from them, and says whether that was a change.
    ///
    /// An upgrade loses the working keys, and with them the circuits of every client that has the
    /// old descriptor. Interim keys may be carried across it, and a relay that uses them claims
    /// nothing.
    pub fn set_interim(&mut self, now: Now, is_interim: bool) -> Result<bool, KeyError> {
        let is_change = self.onion.is_interim != is_interim;
        if is_change {
            self.replace_onion_keys(now, is_interim)?;
        }
        Ok(is_change)
    }

    fn replace_onion_keys(&mut self, now: Now, is_interim: bool) -> Result<(), KeyError> {
        let new = OnionKeys::generate(now, is_interim)?;
        self.previous_onion = Some(std::mem::replace(&mut self.onion, new));
        Ok(())
    }
}

#[cfg(any(test, feature = "testing"))]
impl WorkingKeys {
    /// The same keys as if they had just been made, for a test's bystanders.
    pub(crate) fn redated(&self, now: Now) -> Self {
        let link = LinkKeys {
            made: now.unix(),
            authentication: ed25519::Keypair::generate(&mut rand::rng()),
            tls_certificate: self.link.tls_certificate.clone(),
            tls_pkcs8: self.link.tls_pkcs8.clone(),
        };
        Self {
            signing: SigningKey::generate(now),
            link: Arc::new(link),
            ..self.clone()
        }
    }
}

impl SigningKey {
    fn new(made: u64, seed: &[u8; 32]) -> Arc<Self> {
        Arc::new(Self {
            made,
            key: ed25519::Keypair::from_bytes(seed),
            next: ed25519::Keypair::generate(&mut rand::rng()),
        })
    }

    fn generate(now: Now) -> Arc<Self> {
        Self::new(now.unix(), &Zeroizing::new(rand::rng().random()))
    }
}

impl OnionKeys {
    fn new(
        made: u64,
        is_interim: bool,
        ntor: curve25519::StaticSecret,
        tap: rsa::KeyPair,
    ) -> Arc<Self> {
        Arc::new(Self {
            made,
            is_interim,
            ntor_public: (&ntor).into(),
            ntor,
            tap,
        })
    }

    fn generate(now: Now, is_interim: bool) -> Result<Arc<Self>, KeyError> {
        let tap = rsa::KeyPair::generate(&mut rand::rng()).map_err(KeyError::crypto)?;
        let ntor = curve25519::StaticSecret::random_from_rng(rand::rng());
        Ok(Self::new(now.unix(), is_interim, ntor, tap))
    }
}

impl LinkKeys {
    fn generate(now: Now) -> Result<Arc<Self>, KeyError> {
        let rng = &mut rand::rng();
        let (issuer, subject) = (random_host_name(rng, "com"), random_host_name(rng, "net"));
        let tls =
            TlsKeyAndCert::create(rng, now.wall(), &issuer, &subject).map_err(KeyError::crypto)?;
        Ok(Arc::new(Self {
            made: now.unix(),
            authentication: ed25519::Keypair::generate(rng),
            tls_certificate: tls.certificates_der().concat(),
            tls_pkcs8: tls.private_key_pkcs8_der().map_err(KeyError::crypto)?,
        }))
    }
}

/// An identity, its working keys and the certificates between them. Clones are cheap.
#[derive(Clone)]
pub struct Keys(Arc<Certified>);

struct Certified {
    identity: Identity,
    working: WorkingKeys,
    signing: Arc<ed25519::ExpandedKeypair>,
    credentials: Credentials,
}

impl Keys {
    /// Certifies `working` with `identity`.
    pub fn new(identity: &Identity, working: &WorkingKeys, now: Now) -> Result<Self, KeyError> {
        let master = identity
            .0
            .master
            .as_ref()
            .ok_or(KeyError::Offline("is missing"))?;
        let signing = ed25519::ExpandedKeypair::from(&working.signing.key);
        let (kind, subject) = (
            CertType::IDENTITY_V_SIGNING,
            CertifiedKey::Ed25519(signing.public().into()),
        );
        let expires = working.signing.made + SIGNING_KEY_LIFE + CERTIFICATE_MARGIN;
        let certificate = ed25519_certificate(kind, subject, master, expires)?;
        Self::with_signing_key(identity, working, Arc::new(signing), certificate, now)
    }

    /// Uses a signing key that was certified elsewhere, in place of the one in `working`.
    pub fn offline(
        identity: &Identity,
        working: &WorkingKeys,
        signing: &OfflineKey,
        now: Now,
    ) -> Result<Self, KeyError> {
        if signing.master != identity.0.ed25519 {
            return Err(KeyError::Offline("is from another identity"));
        } else if signing.expires() <= now.wall() {
            return Err(KeyError::Offline("has expired"));
        }
        Self::with_signing_key(
            identity,
            working,
            signing.key.clone(),
            signing.certificate.clone(),
            now,
        )
    }

    fn with_signing_key(
        identity: &Identity,
        working: &WorkingKeys,
        signing: Arc<ed25519::ExpandedKeypair>,
        certificate: Vec<u8>,
        now: Now,
    ) -> Result<Self, KeyError> {
        Ok(Self(Arc::new(Certified {
            credentials: Credentials::new(identity, &working.link, &signing, certificate, now)?,
            identity: identity.clone(),
            working: working.clone(),
            signing,
        })))
    }

    pub(crate) fn identity(&self) -> &Identity {
        &self.0.identity
    }

    pub(crate) fn credentials(&self) -> &Credentials {
        &self.0.credentials
    }

    pub(crate) fn signing(&self) -> &ed25519::ExpandedKeypair {
        &self.0.signing
    }

    /// The signing key that comes next, or `None` if the present one was made elsewhere.
    pub(crate) fn next_signing_key(&self) -> Option<[u8; 32]> {
        let own = &self.0.working.signing;
        (own.key.verifying_key() == *self.signing().public())
            .then(|| own.next.verifying_key().to_bytes())
    }

    pub(crate) fn link_authentication(&self) -> &ed25519::Keypair {
        &self.0.working.link.authentication
    }

    pub(crate) fn onion(&self) -> &OnionKeys {
        &self.0.working.onion
    }

    /// The secret of the current or previous ntor key, if `public` is one of them.
    pub(crate) fn ntor_secret(&self, public: &[u8; 32]) -> Option<&curve25519::StaticSecret> {
        let working = &self.0.working;
        std::iter::once(&working.onion)
            .chain(&working.previous_onion)
            .find(|keys| keys.ntor_public.as_bytes() == public)
            .map(|keys| &keys.ntor)
    }
}

/// A name like those that C tor puts in certificates and in the server name extension.
pub(crate) fn random_host_name(rng: &mut impl Rng, top_level: &str) -> String {
    const BASE32: &[u8] = b"abcdefghijklmnopqrstuvwxyz234567";
    let label: String = (0..rng.random_range(8..=20))
        .map(|_| char::from(BASE32[rng.random_range(0..BASE32.len())]))
        .collect();
    format!("www.{label}.{top_level}")
}

impl fmt::Debug for Identity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Identity")
            .field(&self.fingerprint())
            .finish()
    }
}

impl fmt::Debug for WorkingKeys {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("WorkingKeys").finish_non_exhaustive()
    }
}

impl fmt::Debug for Keys {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Keys").field(self.identity()).finish()
    }
}
