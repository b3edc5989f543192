//! The identity as it is sealed, copied for recovery, and offered by the host.

use attest::{RecoveryPublicKey, Sealer, Tier};
use relay_core::{Identity, KeyError};
use zeroize::Zeroizing;

pub(crate) const NAME: &str = "identity";
const VERSION: u8 = 1;

/// An identity, and the recovery key that was fixed with it.
#[derive(Clone, Debug)]
pub struct IdentityRecord {
    /// Who else can ever have the identity.
    pub recovery: RecoveryPublicKey,
    /// The host offers `None` to have the enclave make one.
    pub identity: Option<Identity>,
}

impl IdentityRecord {
    /// The version, the recovery key and the identity, not encrypted.
    pub fn to_bytes(&self) -> Result<Zeroizing<Vec<u8>>, KeyError> {
        let identity = self.identity.as_ref().map(Identity::to_bytes).transpose()?;
        Ok([
            &[VERSION][..],
            &self.recovery.0,
            &identity.unwrap_or_default(),
        ]
        .concat()
        .into())
    }

    /// Reads what [`IdentityRecord::to_bytes`] gave.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self, KeyError> {
        match bytes.split_first_chunk::<33>().ok_or(KeyError::Damaged)? {
            ([VERSION, recovery @ ..], rest) => Ok(Self {
                recovery: RecoveryPublicKey(*recovery),
                identity: (!rest.is_empty())
                    .then(|| Identity::from_bytes(rest))
                    .transpose()?,
            }),
            ([version, ..], _) => Err(KeyError::Version(*version)),
        }
    }

    /// The record in a file that `EnclaveMode none` wrote, if it is one.
    pub fn from_clear_file(file: &[u8]) -> Option<Self> {
        Self::from_bytes(
            &Sealer::unprotected()
                .open(Tier::Signer, NAME, &[], file)
                .ok()?,
        )
        .ok()
    }
}
