//! The part of a record that is in clear. `docs/enclave.md` has the layout.

use crate::{SealError, Tier};

const MAGIC: &[u8; 8] = b"sealion\0";
const VERSION: u8 = 1;

#[derive(Clone, Copy)]
pub(super) enum Protection {
    Clear = 0,
    Sealed = 1,
}

/// CPUSVN and ISVSVN.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Versions {
    pub(super) cpu: [u8; 16],
    pub(super) image: u16,
}

/// The fields of a key request that must be stored, because the CPU derives another key once
/// either version rises. The policy and the masks are not among them: the host must not pick those.
pub(super) struct KeyRequest {
    pub(super) versions: Versions,
    pub(super) key_id: [u8; 32],
}

pub(super) fn header(protection: Protection, tier: Tier) -> Vec<u8> {
    [&MAGIC[..], &[VERSION, protection as u8, tier_code(tier)]].concat()
}

/// Checks the header, and gives what follows it.
pub(super) fn split_header(record: &[u8], tier: Tier) -> Result<(Protection, &[u8]), SealError> {
    let mut rest = match record.strip_prefix(MAGIC) {
        Some(rest) => rest,
        None if MAGIC.starts_with(record) => return Err(SealError::Truncated),
        None => return Err(SealError::NotARecord),
    };
    let [version, protection, stored_tier] = take(&mut rest)?;
    if version != VERSION {
        return Err(SealError::UnknownVersion(version));
    }
    let protection = match protection {
        0 => Protection::Clear,
        1 => Protection::Sealed,
        _ => return Err(SealError::NotARecord),
    };
    if stored_tier != tier_code(tier) {
        return Err(SealError::WrongTier);
    }
    Ok((protection, rest))
}

impl KeyRequest {
    pub(super) fn append_to(&self, record: &mut Vec<u8>) {
        record.extend(self.versions.cpu);
        record.extend(self.versions.image.to_le_bytes());
        record.extend(self.key_id);
    }

    pub(super) fn split(mut bytes: &[u8]) -> Result<(Self, &[u8]), SealError> {
        let cpu = take(&mut bytes)?;
        let image = u16::from_le_bytes(take(&mut bytes)?);
        let key_id = take(&mut bytes)?;
        Ok((
            Self {
                versions: Versions { cpu, image },
                key_id,
            },
            bytes,
        ))
    }
}

fn tier_code(tier: Tier) -> u8 {
    match tier {
        Tier::Signer => 1,
        Tier::Measurement => 2,
    }
}

fn take<const N: usize>(bytes: &mut &[u8]) -> Result<[u8; N], SealError> {
    let (field, rest) = bytes.split_first_chunk().ok_or(SealError::Truncated)?;
    *bytes = rest;
    Ok(*field)
}
