//! SIGSTRUCT: making one, and checking one as EINIT does (Intel SDM, volume 3D).

use std::fmt;

use rsa::rand_core::OsRng;
use rsa::traits::PublicKeyParts;
use rsa::{BigUint, Pkcs1v15Sign, RsaPrivateKey, RsaPublicKey};
use sgx_isa::{AttributesFlags, SIGSTRUCT_HEADER1, SIGSTRUCT_HEADER2, Sigstruct};
use sgxs::sigstruct::{EnclaveHash, Signer};
use sha2::{Digest, Sha256};

use super::{EXPONENT, MODULUS_BITS};
use crate::{Error, Measurement};

/// ISVPRODID. It enters every sealing key, so it can never change.
const PRODUCT_ID: u16 = 1;
/// ISVSVN. Raise it with each security fix: earlier images then cannot open new records.
const SECURITY_VERSION: u16 = 1;
/// The x87, SSE and AVX registers.
const XFRM: u64 = 0b111;
const INTEL: u32 = 0x8086;

/// A signer's approval of one image: what SGX calls a SIGSTRUCT.
#[derive(Clone)]
pub struct Signature(Box<Sigstruct>);

impl Signature {
    pub(super) fn new(key: &RsaPrivateKey, mrenclave: Measurement) -> Self {
        let mut sigstruct = Signer::new(EnclaveHash::new(mrenclave.0))
            .isvprodid(PRODUCT_ID)
            .isvsvn(SECURITY_VERSION)
            .attributes_flags(AttributesFlags::MODE64BIT, !0)
            .attributes_xfrm(XFRM, !0)
            .unsigned_sig();
        let signature = key
            .sign_with_rng(
                &mut OsRng,
                Pkcs1v15Sign::new::<Sha256>(),
                &signed_hash(&sigstruct),
            )
            .expect("the key is long enough for SHA-256");
        let signature = BigUint::from_bytes_be(&signature);
        sigstruct.modulus = little_endian(key.n());
        sigstruct.signature = little_endian(&signature);
        [sigstruct.q1, sigstruct.q2] = quotients(&signature, key.n());
        Self(Box::new(sigstruct))
    }

    /// Takes a SIGSTRUCT as it is. Loading an enclave checks it.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self, Error> {
        let sigstruct = Sigstruct::try_copy_from(bytes);
        Ok(Self(Box::new(sigstruct.ok_or(Error::BadSignature(
            "it is not 1,808 bytes long",
        ))?)))
    }

    /// The SIGSTRUCT's 1,808 bytes.
    pub fn as_bytes(&self) -> &[u8] {
        self.sigstruct().as_ref()
    }

    /// The signer that it names.
    pub fn mrsigner(&self) -> Measurement {
        Measurement(Sha256::digest(self.0.modulus).into())
    }

    pub(crate) fn sigstruct(&self) -> &Sigstruct {
        &self.0
    }

    /// Makes EINIT's checks for an enclave that measured as `mrenclave`.
    pub fn verify(&self, mrenclave: Measurement) -> Result<(), Error> {
        let sigstruct = self.sigstruct();
        let reserved = [
            &sigstruct._reserved1[..],
            &sigstruct._reserved3,
            &sigstruct._reserved4,
        ];
        let modulus = BigUint::from_bytes_le(&sigstruct.modulus);
        let well_formed = sigstruct.header == SIGSTRUCT_HEADER1
            && sigstruct.header2 == SIGSTRUCT_HEADER2
            && matches!(sigstruct.vendor, 0 | INTEL)
            && sigstruct.exponent == EXPONENT
            && modulus.bits() == MODULUS_BITS
            && sigstruct._reserved2 == 0
            && reserved.concat().iter().all(|&byte| byte == 0);
        if !well_formed {
            return Err(Error::BadSignature("it is malformed"));
        }

        let mut big_endian = sigstruct.signature;
        big_endian.reverse();
        let padding = Pkcs1v15Sign::new::<Sha256>();
        RsaPublicKey::new(modulus.clone(), EXPONENT.into())
            .and_then(|key| key.verify(padding, &signed_hash(sigstruct), &big_endian))
            .map_err(|_| Error::BadSignature("it does not verify under the key that it names"))?;
        let signature = BigUint::from_bytes_be(&big_endian);
        if [sigstruct.q1, sigstruct.q2] != quotients(&signature, &modulus) {
            return Err(Error::BadSignature("Q1 or Q2 is wrong"));
        }
        if sigstruct.enclavehash != mrenclave.0 {
            return Err(Error::WrongMeasurement);
        }
        Ok(())
    }
}

impl fmt::Debug for Signature {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "Signature({} by {})",
            Measurement(self.0.enclavehash),
            self.mrsigner()
        )
    }
}

fn signed_hash(sigstruct: &Sigstruct) -> [u8; 32] {
    let (header, body) = sigstruct.signature_data();
    Sha256::new()
        .chain_update(header)
        .chain_update(body)
        .finalize()
        .into()
}

/// Q1 and Q2, which let the CPU cube the signature without dividing.
fn quotients(signature: &BigUint, modulus: &BigUint) -> [[u8; 384]; 2] {
    let square = signature * signature;
    let q1 = &square / modulus;
    let q2 = (square % modulus) * signature / modulus;
    [little_endian(&q1), little_endian(&q2)]
}

fn little_endian(number: &BigUint) -> [u8; 384] {
    let (digits, mut field) = (number.to_bytes_le(), [0; 384]);
    field[..digits.len()].copy_from_slice(&digits);
    field
}
