//! The key that signs votes, and how it comes by its certificate (dir-spec §3.1).

use std::fmt;
use std::net::SocketAddrV4;
use std::sync::Arc;
use std::time::SystemTime;

use digest::Digest;
use rsa::pkcs1::{DecodeRsaPrivateKey, EncodeRsaPrivateKey};
use rsa::{Pkcs1v15Sign, RsaPrivateKey};
use tor_llcrypto::d::{Sha1, Sha256};
use tor_llcrypto::pk::rsa::PublicKey;
use tor_llcrypto::util::rng::RngCompat;
use zeroize::Zeroizing;

use crate::document::{Fields, Object, Time};
use crate::{Certificate, Error, Id, Result, require, unix};

/// An RSA key: one that signs votes, or the identity key that certifies those.
#[derive(Clone)]
pub struct VotingKey(Arc<RsaPrivateKey>);

impl VotingKey {
    /// Makes a key of 2048 bits, for signing votes.
    pub fn generate() -> Result<Self> {
        Self::with_bits(2048)
    }

    /// Makes a key of 3072 bits, for an identity.
    pub fn generate_identity() -> Result<Self> {
        Self::with_bits(3072)
    }

    pub(crate) fn with_bits(bits: usize) -> Result<Self> {
        let key = RsaPrivateKey::new(&mut RngCompat::new(rand::rng()), bits);
        Ok(Self(key.map_err(Error::new)?.into()))
    }

    /// Reads PKCS#1.
    pub fn from_der(der: &[u8]) -> Result<Self> {
        let key = RsaPrivateKey::from_pkcs1_der(der);
        Ok(Self(
            key.map_err(|_| Error::new("it is not an RSA key"))?.into(),
        ))
    }

    /// The secret, in PKCS#1.
    pub fn to_der(&self) -> Result<Zeroizing<Vec<u8>>> {
        Ok(self.0.to_pkcs1_der().map_err(Error::new)?.to_bytes())
    }

    /// SHA-1 of the public key, by which Tor names it.
    pub fn fingerprint(&self) -> [u8; 20] {
        Sha1::digest(self.public()).into()
    }

    /// SHA-256 of the public key, by which claims name it.
    pub fn digest(&self) -> [u8; 32] {
        Sha256::digest(self.public()).into()
    }

    /// Asks the identity with this fingerprint to certify this key. It holds no secret.
    pub fn request(&self, identity: &[u8; 20], dirport: SocketAddrV4) -> Result<String> {
        Ok(format!(
            "certificate-request 1\ndir-address {dirport}\nfingerprint {}\n\
             dir-signing-key\n{}dir-key-crosscert\n{}",
            hex::encode_upper(identity),
            Object("RSA PUBLIC KEY", &self.public()),
            Object("ID SIGNATURE", &self.sign(identity)?),
        ))
    }

    /// As the identity key, grants a [`VotingKey::request`].
    pub fn certify(
        &self,
        request: &str,
        from: SystemTime,
        until: SystemTime,
    ) -> Result<Certificate> {
        let request = Fields::of(request)?;
        let [version] = request.one("certificate-request")?.words()?;
        require(version == "1", "it is from a later release")?;
        let (own, wanted) = (self.fingerprint(), request.one("fingerprint")?.hex::<20>()?);
        let [own, wanted] = [own, wanted].map(hex::encode_upper);
        if own != wanted {
            return Err(Error(format!(
                "it is for the identity {wanted}, and this is {own}"
            )));
        }
        let address: SocketAddrV4 = request.one("dir-address")?.value()?;
        let signed = format!(
            "dir-key-certificate-version 3\ndir-address {address}\nfingerprint {own}\n\
             dir-key-published {}\ndir-key-expires {}\ndir-identity-key\n{}dir-signing-key\n{}\
             dir-key-crosscert\n{}dir-key-certification\n",
            Time(unix(from)),
            Time(unix(until)),
            Object("RSA PUBLIC KEY", &self.public()),
            Object("RSA PUBLIC KEY", &request.one("dir-signing-key")?.object()?),
            Object("ID SIGNATURE", &request.one("dir-key-crosscert")?.object()?),
        );
        let signature = self.sign(&Sha1::digest(&signed))?;
        Certificate::parse(&format!("{signed}{}", Object("SIGNATURE", &signature)))
    }

    /// Blinded, since the host can time it.
    pub(crate) fn sign(&self, digest: &[u8]) -> Result<Vec<u8>> {
        let rng = &mut RngCompat::new(rand::rng());
        let signature = self
            .0
            .sign_with_rng(rng, Pkcs1v15Sign::new_unprefixed(), digest);
        signature.map_err(Error::new)
    }

    fn public(&self) -> Vec<u8> {
        PublicKey::from(self.0.to_public_key()).to_der()
    }
}

impl fmt::Debug for VotingKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("VotingKey").finish_non_exhaustive()
    }
}

/// A voting key with its certificate.
#[derive(Clone, Debug)]
pub struct Signer {
    pub(crate) key: VotingKey,
    pub(crate) certificate: Certificate,
}

impl Signer {
    /// Fails unless the certificate is for this key.
    pub fn new(key: VotingKey, certificate: Certificate) -> Result<Self> {
        let matches = key.digest() == certificate.key_digest;
        require(matches, "the certificate is for another voting key")?;
        Ok(Self { key, certificate })
    }

    /// Its key.
    pub fn key(&self) -> &VotingKey {
        &self.key
    }

    pub(crate) fn identity(&self) -> Id {
        self.certificate.identity()
    }
}
