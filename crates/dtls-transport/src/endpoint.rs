//! One end's certificate, and what it tells a peer before their handshake.

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use dimpl::crypto::{CryptoProvider, Dtls13CipherSuite};
use dimpl::{Config, DtlsCertificate, NamedGroup};
use p256::ecdsa::signature::Signer as _;
use p256::ecdsa::{Signature, SigningKey};
use p256::pkcs8::EncodePrivateKey;
use sha2::{Digest, Sha256};

use crate::Error;
use crate::session::{self, envelope, secrets};

/// Keys are changed once they have sealed this many records: half of what they may.
const RECORDS_FOR_A_KEY: u64 = 1 << 23;

/// What all of one end's links share. Clones are cheap.
#[derive(Clone)]
pub struct Endpoint {
    pub(crate) config: Arc<Config>,
    pub(crate) certificate: Arc<DtlsCertificate>,
    /// dimpl wants instants, which cannot be made from a number, so ours are offsets from this.
    pub(crate) epoch: Instant,
    pub(crate) records_for_a_key: u64,
}

/// Names one link at the end that receives a datagram. It is no secret.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Token(pub(crate) [u8; 8]);

/// What a peer needs to reach one end. It has a secret, and serves for one handshake.
#[derive(Clone)]
pub struct Offer {
    pub(crate) token: Token,
    pub(crate) key: [u8; 32],
    pub(crate) certificate: [u8; 32],
}

impl Endpoint {
    /// Makes a new key and certificate.
    pub fn new() -> Result<Self, Error> {
        Self::with(secrets::provider(), RECORDS_FOR_A_KEY)
    }

    pub(crate) fn with(provider: CryptoProvider, records_for_a_key: u64) -> Result<Self, Error> {
        let config = Config::builder()
            .with_crypto_provider(provider)
            .dtls13_cipher_suites(&[Dtls13CipherSuite::AES_128_GCM_SHA256])
            .kx_groups(&[NamedGroup::X25519])
            .require_client_certificate(true)
            // The envelope has already shown who sent the hello.
            .use_server_cookie(false)
            .mtu(envelope::CAPACITY)
            .flight_start_rto(Duration::from_micros(session::REPEAT))
            .flight_retries(12);
        Ok(Self {
            config: Arc::new(config.build().map_err(Error::dtls)?),
            certificate: Arc::new(self_signed()?),
            epoch: Instant::now(),
            records_for_a_key,
        })
    }

    /// A new offer.
    pub fn offer(&self) -> Offer {
        Offer {
            token: Token(rand::random()),
            key: rand::random(),
            certificate: Sha256::digest(&self.certificate.certificate).into(),
        }
    }
}

impl Token {
    /// Whose a datagram claims to be.
    pub fn of(datagram: &[u8]) -> Option<Self> {
        datagram.first_chunk().copied().map(Self)
    }
}

impl Offer {
    /// The length of an encoded offer.
    pub const LEN: usize = 72;

    /// What the peer's datagrams will start with.
    pub fn token(&self) -> Token {
        self.token
    }

    /// Gives [`Offer::LEN`] bytes.
    pub fn to_bytes(&self) -> Vec<u8> {
        [&self.token.0[..], &self.key, &self.certificate].concat()
    }

    /// Reads the start of `bytes`. Any are valid, if there are enough.
    pub fn from_bytes(bytes: &[u8]) -> Option<Self> {
        let (&token, rest) = bytes.split_first_chunk()?;
        let (&key, rest) = rest.split_first_chunk()?;
        Some(Self {
            token: Token(token),
            key,
            certificate: *rest.first_chunk()?,
        })
    }
}

impl fmt::Debug for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Endpoint").finish_non_exhaustive()
    }
}

impl fmt::Debug for Offer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Offer")
            .field("token", &self.token)
            .finish_non_exhaustive()
    }
}

/// Peers know it by its digest, so its name and dates mean nothing.
fn self_signed() -> Result<DtlsCertificate, Error> {
    let secret = std::iter::repeat_with(rand::random::<[u8; 32]>).take(8);
    let key = secret
        .filter_map(|secret| SigningKey::from_slice(&secret).ok())
        .next();
    let key = key.ok_or(Error::dtls("no key can be made"))?;
    let signer = Signer {
        point: key.verifying_key().to_sec1_point(false).as_bytes().into(),
        key,
    };
    let mut params = rcgen::CertificateParams::default();
    params
        .distinguished_name
        .push(rcgen::DnType::CommonName, "dtls");
    params.serial_number = Some(1.into());
    params.key_identifier_method = rcgen::KeyIdMethod::PreSpecified(vec![1]);
    Ok(DtlsCertificate {
        certificate: params
            .self_signed(&signer)
            .map_err(Error::dtls)?
            .der()
            .to_vec(),
        private_key: signer
            .key
            .to_pkcs8_der()
            .map_err(Error::dtls)?
            .as_bytes()
            .into(),
    })
}

struct Signer {
    key: SigningKey,
    point: Vec<u8>,
}

impl rcgen::PublicKeyData for Signer {
    fn der_bytes(&self) -> &[u8] {
        &self.point
    }

    fn algorithm(&self) -> &'static rcgen::SignatureAlgorithm {
        &rcgen::PKCS_ECDSA_P256_SHA256
    }
}

impl rcgen::SigningKey for Signer {
    fn sign(&self, message: &[u8]) -> Result<Vec<u8>, rcgen::Error> {
        let signature: Signature = self.key.sign(message);
        Ok(signature.to_der().as_bytes().into())
    }
}
