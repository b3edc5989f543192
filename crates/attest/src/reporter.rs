//! The report by which an enclave shows itself to the quoting enclave.

/// Makes the running enclave's reports.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Reporter {
    /// The running image's measurement.
    pub measurement: [u8; 32],
}

#[cfg(target_env = "sgx")]
impl Reporter {
    /// `None` outside an enclave.
    pub fn current() -> Option<Self> {
        Some(Self {
            measurement: sgx_isa::Report::for_self().mrenclave,
        })
    }

    /// A report over `data` for the enclave that `target` names, if that is a TARGETINFO.
    pub fn report(&self, target: &[u8], data: &[u8; 64]) -> Option<Vec<u8>> {
        let report =
            sgx_isa::Report::for_target(&sgx_isa::Targetinfo::try_copy_from(target)?, data);
        Some(AsRef::<[u8]>::as_ref(&report).into())
    }
}

#[cfg(not(target_env = "sgx"))]
impl Reporter {
    /// `None` outside an enclave.
    pub fn current() -> Option<Self> {
        None
    }

    /// A report over `data` for the enclave that `target` names, if that is a TARGETINFO.
    pub fn report(&self, _target: &[u8], _data: &[u8; 64]) -> Option<Vec<u8>> {
        None
    }
}
