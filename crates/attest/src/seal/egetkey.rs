//! Sealing keys from the CPU. A change to the policy or a mask loses every stored record.

use sgx_isa::{AttributesFlags, ErrorCode, Keyname, Keypolicy, Keyrequest, Report};
use zeroize::Zeroizing;

use super::KeySource;
use super::record::{KeyRequest, Versions};
use crate::{SealError, Tier};

/// The reserved attribute bits that Intel's SDK treats as bearing on security.
const RESERVED_FLAGS: u64 = 0xff00_0000_0000_0008;
const FLAGS_MASK: u64 = RESERVED_FLAGS
    | AttributesFlags::INIT.bits()
    | AttributesFlags::DEBUG.bits()
    | AttributesFlags::MODE64BIT.bits();
/// A later image may enable more registers, and must still open the signer's tier.
const XFRM_MASK: u64 = 0;
const MISC_MASK: u32 = 0xf000_0000;

pub(super) struct Cpu;

impl KeySource for Cpu {
    fn versions(&self) -> Versions {
        let report = Report::for_self();
        Versions {
            cpu: report.cpusvn,
            image: report.isvsvn,
        }
    }

    fn key(&self, tier: Tier, request: &KeyRequest) -> Result<Zeroizing<[u8; 16]>, SealError> {
        let request = Keyrequest {
            keyname: Keyname::Seal as u16,
            keypolicy: match tier {
                Tier::Signer => Keypolicy::MRSIGNER,
                // With the signer too, so that two relays on one CPU share no key.
                Tier::Measurement => Keypolicy::MRSIGNER | Keypolicy::MRENCLAVE,
            },
            isvsvn: request.versions.image,
            cpusvn: request.versions.cpu,
            attributemask: [FLAGS_MASK, XFRM_MASK],
            keyid: request.key_id,
            miscmask: MISC_MASK,
            ..Keyrequest::default()
        };
        request
            .egetkey()
            .map(Zeroizing::new)
            .map_err(|code| match code {
                ErrorCode::InvalidCpusvn => SealError::NewerCpu,
                ErrorCode::InvalidIsvsvn => SealError::NewerImage,
                other => SealError::KeyRefused(other as u32),
            })
    }
}
