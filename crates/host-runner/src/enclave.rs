//! Signs the embedded image and starts it, on hardware or in the emulator.

use std::path::Path;
use std::sync::Arc;

use enclave_loader::{EmulatedCpu, Image, Link, Platform, SignerKey};
use host_link::{KeyFile, Severity};

use crate::config::{Config, EnclaveMode, EnclaveSize};
use crate::error::Error;
use crate::host::Host;
use crate::link::HostLink;
use crate::measurement::Measurement;
use crate::storage::{read_key_file, replace_file};

static PROGRAM: &[u8] = include_bytes!(env!("SEALION_ENCLAVE_ELF"));

/// An enclave that this machine can run.
pub(crate) struct Enclave {
    platform: Platform,
    size: EnclaveSize,
}

impl Enclave {
    /// Checks the machine, and changes nothing on it.
    pub(crate) fn choose(config: &Config) -> Result<Self, Error> {
        let (platform, name, others) = match config.host.mode {
            EnclaveMode::Emulated => (Platform::Emulated(EmulatedCpu::default()), "emulated", ""),
            _ => (
                Platform::Hardware,
                "hardware",
                ", and EnclaveMode emulated runs the enclave unprotected in a test network",
            ),
        };
        platform.probe().map_err(|cause| {
            Error::new(format!(
                "EnclaveMode {name} cannot run here: {cause}. EnclaveMode none runs an ordinary \
                 relay with no enclave{others}."
            ))
        })?;
        let size = config.host.size;
        Ok(Self { platform, size })
    }

    pub(crate) fn start(self, host: &Arc<Host>, links: [HostLink; 3]) -> Result<(), Error> {
        let identity = host.data.key_path(KeyFile::Identity);
        let signer_path = identity.with_file_name("enclave-signer.pem");
        let signer = signer_key(host, &signer_path)?;
        let warning = match self.platform {
            Platform::Hardware => format!(
                "Whoever holds {} can sign an enclave that reads this relay's identity keys, \
                 though not its working keys or cells.",
                signer_path.display()
            ),
            _ => "The enclave is emulated, which protects nothing.".to_owned(),
        };
        host.log.write(Severity::Warn, warning);

        let image = image(self.size)?;
        let enclave = enclave_loader::Enclave::load(&image, &signer.sign(&image), self.platform)
            .map_err(|cause| Error::new(format!("Cannot load the enclave: {cause}.")))?;
        let loaded = format!("The enclave's measurement is {}.", image.mrenclave());
        host.log.write(Severity::Notice, loaded);
        host.run_node(move || {
            let links = links.map(|link| Box::new(link) as Box<dyn Link>);
            enclave.run(links.into()).map_err(|cause| {
                let advice = match cause {
                    enclave_loader::Error::Aborted => {
                        " It may be out of memory: try a larger EnclaveSize."
                    }
                    _ => "",
                };
                Error::new(format!("The relay has stopped: {cause}.{advice}"))
            })
        })
    }
}

pub(crate) fn measure(size: EnclaveSize) -> Result<Measurement, Error> {
    let image = image(size)?;
    Ok(Measurement {
        mrenclave: image.mrenclave().0,
        image_bytes: image.sgxs().len(),
        toolchain: env!("SEALION_ENCLAVE_TOOLCHAIN"),
    })
}

fn image(size: EnclaveSize) -> Result<Image, Error> {
    let size = match size {
        EnclaveSize::Small => enclave_loader::EnclaveSize::Small,
        EnclaveSize::Medium => enclave_loader::EnclaveSize::Medium,
        EnclaveSize::Large => enclave_loader::EnclaveSize::Large,
    };
    Image::from_elf(PROGRAM, size).map_err(|cause| Error::new(format!("Bug: {cause}.")))
}

/// The identity is sealed to this key, so a new one is made only where there is no identity.
fn signer_key(host: &Host, path: &Path) -> Result<SignerKey, Error> {
    let shown = path.display();
    if let Some(pem) = read_key_file(path)? {
        return SignerKey::from_pem(&String::from_utf8_lossy(&pem))
            .map_err(|cause| Error::new(format!("{shown} is {cause}. Restore it from a backup.")));
    }
    if host.data.load_keys(KeyFile::Identity)?.is_some() {
        return Err(Error::new(format!(
            "There is an identity but no {shown}, without which no enclave can open it. Restore \
             that file. If the identity was made with EnclaveMode none, keep that mode, or use \
             another DataDirectory for a new identity."
        )));
    }
    let text =
        format_args!("Making the enclave-signer key, {shown}. Back it up with the identity.");
    host.log.write(Severity::Notice, text);
    let key = SignerKey::generate();
    replace_file(path, key.to_pem().as_bytes())?;
    Ok(key)
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_image_has_no_instruction_that_sgx_forbids() {
        let findings = enclave_loader::scan::forbidden_instructions(super::PROGRAM).unwrap();
        let findings: Vec<_> = findings.iter().map(ToString::to_string).collect();
        assert!(findings.is_empty(), "{findings:#?}");
    }
}
