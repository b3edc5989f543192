//! EREPORT and EGETKEY, by the rules of the Intel SDM, volume 3D.
//!
//! This runs in a signal handler, so it must not allocate.

use aes::{Aes128, Aes256};
use cmac::{Cmac, KeyInit, Mac};
use sgx_isa::{
    Attributes, AttributesFlags, ErrorCode, Keyname, Keypolicy, Keyrequest, Miscselect, Report,
    Targetinfo,
};

use crate::Signature;

/// Hardware draws this at each boot.
const REPORT_KEY_ID: [u8; 32] = [0x5e; 32];
/// Every sealing key depends on these, whatever mask is asked for.
const ALWAYS_BOUND: u64 = AttributesFlags::INIT.bits() | AttributesFlags::DEBUG.bits();

/// The CPU that the emulator stands in for. The default is the same everywhere, and public.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct EmulatedCpu {
    secret: [u8; 32],
    svn: [u8; 16],
    crossing_cycles: u32,
}

/// What EINIT records of an enclave.
#[derive(Clone, Copy)]
pub(super) struct Identity {
    mrenclave: [u8; 32],
    mrsigner: [u8; 32],
    product: u16,
    svn: u16,
    attributes: Attributes,
    miscselect: Miscselect,
}

impl Default for EmulatedCpu {
    fn default() -> Self {
        Self {
            secret: *b"sealion emulated CPU, not secret",
            svn: [1; 16],
            crossing_cycles: 0,
        }
    }
}

impl EmulatedCpu {
    /// Sets the secret from which all keys derive. Another secret is another CPU.
    #[must_use]
    pub fn with_secret(self, secret: [u8; 32]) -> Self {
        Self { secret, ..self }
    }

    /// Sets CPUSVN, as a microcode update does. By default each component is 1.
    #[must_use]
    pub fn with_svn(self, svn: [u8; 16]) -> Self {
        Self { svn, ..self }
    }

    /// Makes each way out of the enclave and back take so many more cycles, as a model of hardware.
    #[must_use]
    pub fn with_crossing_cycles(self, crossing_cycles: u32) -> Self {
        Self {
            crossing_cycles,
            ..self
        }
    }

    pub(super) fn crossing_cycles(&self) -> u32 {
        self.crossing_cycles
    }

    pub(crate) fn svn(&self) -> [u8; 16] {
        self.svn
    }

    /// Whether an enclave on this CPU has made `report` for `target`.
    pub(crate) fn has_reported(&self, report: &Report, target: &Targetinfo) -> bool {
        let mac = Cmac::<Aes128>::new(&self.report_key(target, &report.keyid).into());
        mac.chain_update(report.mac_data())
            .verify_slice(&report.mac)
            .is_ok()
    }

    pub(super) fn report(&self, enclave: &Identity, target: &Targetinfo, data: [u8; 64]) -> Report {
        let mut report = Report {
            cpusvn: self.svn,
            miscselect: enclave.miscselect,
            attributes: enclave.attributes,
            mrenclave: enclave.mrenclave,
            mrsigner: enclave.mrsigner,
            isvprodid: enclave.product,
            isvsvn: enclave.svn,
            reportdata: data,
            keyid: REPORT_KEY_ID,
            ..Report::default()
        };
        let key = self.report_key(target, &REPORT_KEY_ID);
        let mac = Cmac::<Aes128>::new(&key.into()).chain_update(report.mac_data());
        report.mac = mac.finalize().into_bytes().into();
        report
    }

    pub(super) fn key(
        &self,
        enclave: &Identity,
        request: &Keyrequest,
    ) -> Result<[u8; 16], ErrorCode> {
        match Keyname::try_from(request.keyname) {
            Ok(Keyname::Seal) => self.seal_key(enclave, request),
            Ok(Keyname::Report) => Ok(self.report_key(&enclave.as_target(), &request.keyid)),
            // The other keys take attributes that only Intel's enclaves are given.
            Ok(_) => Err(ErrorCode::InvalidAttribute),
            Err(_) => Err(ErrorCode::InvalidKeyname),
        }
    }

    fn seal_key(&self, enclave: &Identity, request: &Keyrequest) -> Result<[u8; 16], ErrorCode> {
        if request
            .cpusvn
            .iter()
            .zip(&self.svn)
            .any(|(asked, own)| asked > own)
        {
            return Err(ErrorCode::InvalidCpusvn);
        }
        if request.isvsvn > enclave.svn {
            return Err(ErrorCode::InvalidIsvsvn);
        }
        let bound = |policy, hash| {
            if request.keypolicy.contains(policy) {
                hash
            } else {
                [0; 32]
            }
        };
        let [flags_mask, xfrm_mask] = request.attributemask;
        Ok(self.derive(&[
            // The name, policy, both versions, masks and key id.
            request.as_ref(),
            &enclave.product.to_le_bytes(),
            &bound(Keypolicy::MRENCLAVE, enclave.mrenclave),
            &bound(Keypolicy::MRSIGNER, enclave.mrsigner),
            &(enclave.attributes.flags.bits() & (flags_mask | ALWAYS_BOUND)).to_le_bytes(),
            &(enclave.attributes.xfrm & xfrm_mask).to_le_bytes(),
            &(enclave.miscselect.bits() & request.miscmask).to_le_bytes(),
        ]))
    }

    fn report_key(&self, target: &Targetinfo, key_id: &[u8; 32]) -> [u8; 16] {
        self.derive(&[
            &(Keyname::Report as u16).to_le_bytes(),
            &target.measurement,
            target.attributes.as_ref(),
            &target.miscselect.bits().to_le_bytes(),
            &self.svn,
            key_id,
        ])
    }

    fn derive(&self, inputs: &[&[u8]]) -> [u8; 16] {
        let mac = Cmac::<Aes256>::new(&self.secret.into());
        inputs
            .iter()
            .fold(mac, Mac::chain_update)
            .finalize()
            .into_bytes()
            .into()
    }
}

/// Whether a request sets a reserved bit, for which EGETKEY faults.
pub(super) fn is_malformed(request: &Keyrequest) -> bool {
    request.keypolicy.bits() & !Keypolicy::all().bits() != 0
        || request._reserved1 != 0
        || request._reserved2.iter().any(|&byte| byte != 0)
}

impl Identity {
    pub(super) fn new(verified: &Signature) -> Self {
        let sigstruct = verified.sigstruct();
        let mut attributes = sigstruct.attributes;
        attributes.flags |= AttributesFlags::INIT;
        Self {
            mrenclave: sigstruct.enclavehash,
            mrsigner: verified.mrsigner().0,
            product: sigstruct.isvprodid,
            svn: sigstruct.isvsvn,
            attributes,
            miscselect: sigstruct.miscselect,
        }
    }

    fn as_target(&self) -> Targetinfo {
        Targetinfo {
            measurement: self.mrenclave,
            attributes: self.attributes,
            miscselect: self.miscselect,
            ..Targetinfo::default()
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ENCLAVE: Identity = Identity {
        mrenclave: [1; 32],
        mrsigner: [2; 32],
        product: 1,
        svn: 2,
        attributes: Attributes {
            flags: AttributesFlags::INIT,
            xfrm: 7,
        },
        miscselect: Miscselect::empty(),
    };

    fn request(keypolicy: Keypolicy) -> Keyrequest {
        let keyname = Keyname::Seal as u16;
        Keyrequest {
            keyname,
            keypolicy,
            isvsvn: 2,
            cpusvn: [1; 16],
            ..Keyrequest::default()
        }
    }

    #[test]
    fn a_sealing_key_depends_on_what_its_policy_and_masks_select() {
        let cpu = EmulatedCpu::default();
        let with = |flag, xfrm| {
            let attributes = Attributes {
                flags: AttributesFlags::INIT | flag,
                xfrm,
            };
            Identity {
                attributes,
                ..ENCLAVE
            }
        };
        let requests = [
            request(Keypolicy::MRSIGNER),
            request(Keypolicy::MRENCLAVE),
            Keyrequest {
                attributemask: [!0, !0],
                ..request(Keypolicy::MRSIGNER)
            },
        ];
        for (other, shares_key) in [
            (
                Identity {
                    mrenclave: [9; 32],
                    ..ENCLAVE
                },
                [true, false, true],
            ),
            (
                Identity {
                    mrsigner: [9; 32],
                    ..ENCLAVE
                },
                [false, true, false],
            ),
            (
                Identity {
                    product: 9,
                    ..ENCLAVE
                },
                [false; 3],
            ),
            (Identity { svn: 3, ..ENCLAVE }, [true; 3]),
            (with(AttributesFlags::DEBUG, 7), [false; 3]),
            (with(AttributesFlags::MODE64BIT, 7), [true, true, false]),
            (with(AttributesFlags::empty(), 3), [true, true, false]),
        ] {
            let same =
                |request| cpu.key(&other, request).unwrap() == cpu.key(&ENCLAVE, request).unwrap();
            assert_eq!(requests.each_ref().map(same), shares_key);
        }
    }

    #[test]
    fn keys_of_later_versions_and_privileged_keys_are_refused() {
        let refusal = |request| EmulatedCpu::default().key(&ENCLAVE, &request).unwrap_err();
        let valid = || request(Keypolicy::MRSIGNER);
        let mut cpusvn = [0; 16];
        cpusvn[15] = 2;
        assert_eq!(
            refusal(Keyrequest { cpusvn, ..valid() }),
            ErrorCode::InvalidCpusvn
        );
        assert_eq!(
            refusal(Keyrequest {
                isvsvn: 3,
                ..valid()
            }),
            ErrorCode::InvalidIsvsvn
        );
        assert_eq!(
            refusal(Keyrequest {
                keyname: 1,
                ..valid()
            }),
            ErrorCode::InvalidAttribute
        );
        assert_eq!(
            refusal(Keyrequest {
                keyname: 9,
                ..valid()
            }),
            ErrorCode::InvalidKeyname
        );
        assert!(
            !is_malformed(&valid())
                && is_malformed(&Keyrequest {
                    _reserved1: 1,
                    ..valid()
                })
        );
    }

    #[test]
    fn only_its_target_can_check_a_report() {
        let cpu = EmulatedCpu::default();
        let target = Identity {
            mrenclave: [9; 32],
            ..ENCLAVE
        };
        let report = cpu.report(&ENCLAVE, &target.as_target(), [7; 64]);
        let keyname = Keyname::Report as u16;
        let request = Keyrequest {
            keyname,
            keyid: report.keyid,
            ..Keyrequest::default()
        };
        let accepts = |enclave| {
            let mac = Cmac::<Aes128>::new(&cpu.key(enclave, &request).unwrap().into());
            mac.chain_update(report.mac_data())
                .verify_slice(&report.mac)
                .is_ok()
        };
        assert!(accepts(&target) && !accepts(&ENCLAVE));
        assert!(cpu.has_reported(&report, &target.as_target()));
        assert!(
            !cpu.with_secret([0; 32])
                .has_reported(&report, &target.as_target())
        );
    }
}
