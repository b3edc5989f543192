//! Turns an enclave's report into a quote, and fetches what that verifies with.

mod aesm;
mod pccs;
#[cfg(test)]
mod tests;

use std::path::PathBuf;
use std::time::SystemTime;

use attest::{Quote, TcbStatus, TestPlatform};
use sgx_isa::{Report, Targetinfo};

pub use self::pccs::Pccs;
use crate::{EmulatedCpu, Error};

/// What signs reports. Its methods block.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum QuotingEnclave {
    /// Intel's, behind the AESM service at this socket. Each request may take a minute.
    Aesm(PathBuf),
    /// One under the test root, for a CPU with this status.
    Emulated(EmulatedCpu, TcbStatus),
}

impl QuotingEnclave {
    /// Where Intel's packages put AESM's socket.
    pub const AESM_SOCKET: &str = "/var/run/aesmd/aesm.socket";

    /// The TARGETINFO for which an enclave has to make its report.
    pub fn target(&self) -> Result<Vec<u8>, Error> {
        match self {
            Self::Aesm(socket) => aesm::target(socket),
            Self::Emulated(..) => Ok(AsRef::<[u8]>::as_ref(&emulated_target()).into()),
        }
    }

    /// Quotes a report that was made for [`QuotingEnclave::target`].
    pub fn quote(&self, report: &[u8]) -> Result<Quote, Error> {
        let refused = |why: &dyn std::fmt::Display| Error::Quoting(format!("the emulator: {why}"));
        match self {
            Self::Aesm(socket) => aesm::quote(socket, report),
            Self::Emulated(cpu, _) => {
                let report = Report::try_copy_from(report)
                    .filter(|report| cpu.has_reported(report, &emulated_target()));
                let (report, platform) = report
                    .zip(self.test_platform())
                    .ok_or_else(|| refused(&"the report is not from this CPU"))?;
                platform
                    .quote(report.mac_data())
                    .map_err(|refusal| refused(&refusal))
            }
        }
    }

    /// What has an emulated CPU's collateral.
    pub fn test_platform(&self) -> Option<TestPlatform> {
        let Self::Emulated(cpu, status) = self else {
            return None;
        };
        let mut platform = TestPlatform::new(SystemTime::now());
        (platform.cpu_svn, platform.status) = (cpu.svn(), *status);
        Some(platform)
    }
}

fn emulated_target() -> Targetinfo {
    Targetinfo {
        measurement: *b"sealion emulated quoting enclave",
        ..Targetinfo::default()
    }
}
