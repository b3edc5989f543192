//! Sealing: records under a key that the CPU derives from the enclave's identity.

#[cfg(target_env = "sgx")]
mod egetkey;
mod record;
#[cfg(test)]
mod tests;

use std::fmt;
use std::sync::Arc;

use sha2::{Digest, Sha256};
use zeroize::Zeroizing;

use self::record::{KeyRequest, Protection, Versions};
use crate::SealError;
use crate::envelope::{self, Key, Nonce};

/// Which enclaves can open a record. In both tiers they must run on the same CPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Tier {
    /// Any image signed with the same key, at the same or a later security version. Whoever
    /// holds the enclave-signer key can therefore read this tier.
    Signer,
    /// Only this very image, under the same signer.
    Measurement,
}

/// Makes and opens stored records.
#[derive(Clone)]
pub struct Sealer {
    /// `None` outside an enclave.
    keys: Option<Arc<dyn KeySource>>,
}

/// The part of sealing that only an SGX CPU can do.
trait KeySource: Send + Sync {
    /// The security versions of the running CPU and enclave.
    fn versions(&self) -> Versions;

    fn key(&self, tier: Tier, request: &KeyRequest) -> Result<Zeroizing<[u8; 16]>, SealError>;
}

impl Sealer {
    /// A sealer for use outside an enclave. Its records hold their contents in clear, with a
    /// checksum against accidents.
    pub fn unprotected() -> Self {
        Self { keys: None }
    }

    /// A sealer whose keys come from the CPU.
    #[cfg(target_env = "sgx")]
    pub fn enclave() -> Self {
        Self {
            keys: Some(Arc::new(egetkey::Cpu)),
        }
    }

    /// Makes a record that opens only with the same `tier`, `name` and `context`, of which the
    /// last two are not stored.
    pub fn seal(
        &self,
        tier: Tier,
        name: &str,
        context: &[u8],
        plaintext: &[u8],
    ) -> Result<Vec<u8>, SealError> {
        let Some(keys) = &self.keys else {
            let mut record = record::header(Protection::Clear, tier);
            record.extend_from_slice(plaintext);
            record.extend(checksum(&record, name, context));
            return Ok(record);
        };
        let request = KeyRequest {
            versions: keys.versions(),
            key_id: envelope::random()?,
        };
        let key = record_key(&**keys, tier, &request, context)?;
        Ok(encrypt(
            tier,
            &request,
            &key,
            &envelope::random()?,
            name,
            plaintext,
        ))
    }

    /// Whether a record was sealed under an earlier CPUSVN or ISVSVN. What had the flaws that
    /// were since fixed may have read it.
    pub fn is_outdated(&self, tier: Tier, record: &[u8]) -> bool {
        let stored =
            record::split_header(record, tier).and_then(|(_, body)| KeyRequest::split(body));
        self.keys
            .as_ref()
            .zip(stored.ok())
            .is_some_and(|(keys, (request, _))| request.versions != keys.versions())
    }

    /// Checks a record and gives back its contents.
    pub fn open(
        &self,
        tier: Tier,
        name: &str,
        context: &[u8],
        record: &[u8],
    ) -> Result<Zeroizing<Vec<u8>>, SealError> {
        let (protection, body) = record::split_header(record, tier)?;
        let plaintext = match (protection, &self.keys) {
            (Protection::Sealed, Some(keys)) => {
                let (request, envelope) = KeyRequest::split(body)?;
                let key = record_key(&**keys, tier, &request, context)?;
                envelope::open(record, record.len() - envelope.len(), &key, name.as_bytes())?
            }
            (Protection::Clear, None) => {
                let (plaintext, sum) = body.split_last_chunk().ok_or(SealError::Truncated)?;
                if *sum != checksum(&record[..record.len() - sum.len()], name, context) {
                    return Err(SealError::BadChecksum);
                }
                plaintext.to_vec()
            }
            // Accepting this would let the host plant keys that it knows.
            (Protection::Clear, Some(_)) => return Err(SealError::NotSealed),
            (Protection::Sealed, None) => return Err(SealError::Sealed),
        };
        Ok(Zeroizing::new(plaintext))
    }
}

impl fmt::Debug for Sealer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Sealer")
            .field("protected", &self.keys.is_some())
            .finish()
    }
}

fn record_key(
    keys: &dyn KeySource,
    tier: Tier,
    request: &KeyRequest,
    context: &[u8],
) -> Result<Key, SealError> {
    if request.versions.cpu == [0; 16] {
        return Err(SealError::ZeroCpuSvn);
    }
    Ok(envelope::derive_key(
        &*keys.key(tier, request)?,
        "sealion sealed record v1",
        context,
    ))
}

fn encrypt(
    tier: Tier,
    request: &KeyRequest,
    key: &Key,
    nonce: &Nonce,
    name: &str,
    plaintext: &[u8],
) -> Vec<u8> {
    let mut record = record::header(Protection::Sealed, tier);
    request.append_to(&mut record);
    envelope::append(&mut record, key, nonce, name.as_bytes(), plaintext);
    record
}

fn checksum(record: &[u8], name: &str, context: &[u8]) -> [u8; 32] {
    let mut hash = Sha256::new();
    for part in [name.as_bytes(), context, record] {
        hash.update((part.len() as u64).to_le_bytes());
        hash.update(part);
    }
    hash.finalize().into()
}
