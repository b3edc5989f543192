//! Signs the embedded image and starts it, on hardware or in the emulator.

use std::path::Path;
use std::sync::Arc;

use enclave_loader::{EmulatedCpu, Image, Link, Platform, Signature, SignerKey};
use host_link::{KeyFile, Severity};

use crate::config::{Config, EnclaveMode, EnclaveSize, HostOptions, SgxOptions};
use crate::error::Error;
use crate::host::Host;
use crate::link::HostLink;
use crate::measurement::Measurement;
use crate::quotes;
use crate::storage::{create_file, read_file, read_key_file, replace_file};

static PROGRAM: &[u8] = include_bytes!(env!("SEALION_ENCLAVE_ELF"));

const THIS_IMAGE: &str = "the enclave's image";

/// An enclave that this machine can run.
pub(crate) struct Enclave {
    platform: Platform,
    size: EnclaveSize,
    options: SgxOptions,
}

impl Enclave {
    /// Checks the machine, and changes nothing on it.
    pub(crate) fn choose(config: &Config) -> Result<Self, Error> {
        let platform = platform(&config.host);
        let (name, others) = match platform {
            Platform::Emulated(_) => ("emulated", ""),
            _ => (
                "hardware",
                ", and EnclaveMode emulated runs the enclave unprotected in a test network",
            ),
        };
        platform.probe().map_err(|cause| {
            Error::new(format!(
                "EnclaveMode {name} cannot run here: {cause}. EnclaveMode none runs with no \
                 enclave{others}."
            ))
        })?;
        Ok(Self {
            platform,
            size: config.host.size,
            options: config.host.sgx.clone(),
        })
    }

    pub(crate) fn start(self, host: &Arc<Host>, links: Vec<HostLink>) -> Result<(), Error> {
        let image = image(self.size)?;
        let signature = self.signature(host, &image)?;
        if matches!(self.platform, Platform::Emulated(_)) {
            host.log.write(
                Severity::Warn,
                "The enclave is emulated, which protects nothing.",
            );
        }
        host.quoter
            .get_or_init(|| quotes::quoter(&self.platform, &self.options));
        let enclave = enclave_loader::Enclave::load(&image, &signature, self.platform)
            .map_err(|cause| Error::new(format!("Cannot load the enclave: {cause}.")))?;
        forget_program();
        let loaded = format!("The enclave's measurement is {}.", image.mrenclave());
        host.log.write(Severity::Notice, loaded);
        host.run_node(move |host| {
            let links = links
                .into_iter()
                .map(|link| Box::new(link) as Box<dyn Link>);
            enclave.run_to_the_last(links.collect(), |outcome| {
                let Err(cause) = outcome else { return };
                let advice = match cause {
                    enclave_loader::Error::Aborted => {
                        " It may be out of memory: try a larger EnclaveSize."
                    }
                    _ => "",
                };
                host.stop(Error::new(format!(
                    "The enclave has stopped: {cause}.{advice}"
                )));
            });
        })
    }

    fn signature(&self, host: &Host, image: &Image) -> Result<Signature, Error> {
        if !self.options.signatures.is_empty() {
            return find_signature(&self.options, image.mrenclave().0, THIS_IMAGE);
        }
        let path = host.data.root().join("keys/enclave-signer.pem");
        let signer = signer_key(host, &path)?;
        let warning = format_args!(
            "Whoever holds {} can sign an enclave that reads this node's identity keys, though \
             not its working keys or cells. To keep it elsewhere, see `sealion sign`.",
            path.display()
        );
        host.log.write(Severity::Warn, warning);
        Ok(signer.sign(image))
    }
}

pub(crate) fn platform(options: &HostOptions) -> Platform {
    match options.mode {
        EnclaveMode::Emulated => Platform::Emulated(emulated_cpu(&options.sgx)),
        _ => Platform::Hardware,
    }
}

/// The first `EnclaveSignature` that is good for this measurement. `image` names it in the error.
fn find_signature(
    options: &SgxOptions,
    mrenclave: [u8; 32],
    image: &str,
) -> Result<Signature, Error> {
    let mut causes = String::new();
    for path in &options.signatures {
        let blame = |cause| Error::new(format!("{}: {cause}.", path.display()));
        let checked = read_file(path).and_then(|bytes| {
            let signature = Signature::from_bytes(&bytes).map_err(blame)?;
            signature
                .verify(enclave_loader::Measurement(mrenclave))
                .map_err(blame)?;
            Ok(signature)
        });
        match checked {
            Ok(signature) => return Ok(signature),
            Err(error) => causes += &format!("{error} "),
        }
    }
    Err(Error::new(format!(
        "There is no signature for {image}. {causes}Run `sealion sign` with that binary and EnclaveSize, \
         and add an EnclaveSignature line."
    )))
}

/// Fails unless an `EnclaveSignature` is for this binary's image.
pub(crate) fn check_signature(options: &HostOptions) -> Result<Signature, Error> {
    find_signature(&options.sgx, image(options.size)?.mrenclave().0, THIS_IMAGE)
}

pub(crate) fn check_next_signature(
    options: &HostOptions,
    mrenclave: [u8; 32],
) -> Result<(), Error> {
    let next = find_signature(&options.sgx, mrenclave, "the new image")?;
    match check_signature(options) {
        Ok(present) if present.mrsigner() != next.mrsigner() => Err(Error::new(
            "The new image is signed with another key than this one, and could not open the identity. \
             Sign it with the same key.",
        )),
        _ => Ok(()),
    }
}

/// `None` without an enclave.
pub(crate) fn fixed_heap(options: &HostOptions) -> Option<usize> {
    (options.mode != EnclaveMode::None).then(|| heap_size(options.size) as usize)
}

pub(crate) fn heap_size(size: EnclaveSize) -> u64 {
    loaders_size(size).heap_size()
}

fn emulated_cpu(options: &SgxOptions) -> EmulatedCpu {
    let cpu = options
        .cpu_secret
        .into_iter()
        .fold(EmulatedCpu::default(), EmulatedCpu::with_secret);
    let cpu = cpu.with_crossing_cycles(options.crossing_cycles.unwrap_or(0));
    options.cpu_svn.into_iter().fold(cpu, EmulatedCpu::with_svn)
}

/// The best `EnclaveMode` that this machine has.
pub(crate) fn best_mode() -> EnclaveMode {
    let emulated = Platform::Emulated(EmulatedCpu::default());
    match () {
        () if Platform::Hardware.probe().is_ok() => EnclaveMode::Hardware,
        () if emulated.probe().is_ok() => EnclaveMode::Emulated,
        () => EnclaveMode::None,
    }
}

pub(crate) fn sign(
    size: EnclaveSize,
    key: &Path,
    is_new_key: bool,
    output: &Path,
) -> Result<(), Error> {
    if is_new_key {
        create_file(key, SignerKey::generate().to_pem().as_bytes())?;
    }
    let signer = parse_signer(key, &read_file(key)?)?;
    if read_key_file(output)?.is_some_and(|old| Signature::from_bytes(&old).is_err()) {
        return Err(Error::new(format!(
            "{} is not a signature, and was left alone.",
            output.display()
        )));
    }
    replace_file(output, signer.sign(&image(size)?).as_bytes())
}

fn parse_signer(path: &Path, pem: &[u8]) -> Result<SignerKey, Error> {
    SignerKey::from_pem(&String::from_utf8_lossy(pem)).map_err(|cause| {
        Error::new(format!(
            "{} is {cause}. Restore it from a backup.",
            path.display()
        ))
    })
}

pub(crate) fn measure(size: EnclaveSize) -> Result<Measurement, Error> {
    let image = image(size)?;
    Ok(Measurement {
        mrenclave: image.mrenclave().0,
        image_bytes: image.sgxs_len(),
        toolchain: env!("SEALION_ENCLAVE_TOOLCHAIN"),
    })
}

fn image(size: EnclaveSize) -> Result<Image<'static>, Error> {
    Image::from_elf(PROGRAM, loaders_size(size))
        .map_err(|cause| Error::new(format!("Bug: {cause}.")))
}

/// Gives back the pages of [`PROGRAM`] that loading has read, which the enclave now has a copy of.
#[allow(unsafe_code, reason = "only we know that these bytes are a file's")]
fn forget_program() {
    const PAGE: usize = 4096;
    let pages = &PROGRAM[PROGRAM.as_ptr().align_offset(PAGE)..];
    let (start, len) = (pages.as_ptr().cast_mut(), pages.len() / PAGE * PAGE);
    // SAFETY: these pages are mapped from the binary and never written, so they come back the same.
    unsafe { libc::madvise(start.cast(), len, libc::MADV_DONTNEED) };
}

fn loaders_size(size: EnclaveSize) -> enclave_loader::EnclaveSize {
    match size {
        EnclaveSize::Small => enclave_loader::EnclaveSize::Small,
        EnclaveSize::Medium => enclave_loader::EnclaveSize::Medium,
        EnclaveSize::Large => enclave_loader::EnclaveSize::Large,
    }
}

/// The identity is sealed to this key, so a new one is made only where there is no identity.
fn signer_key(host: &Host, path: &Path) -> Result<SignerKey, Error> {
    let shown = path.display();
    if let Some(pem) = host.data.store.read(path)? {
        return parse_signer(path, &pem);
    }
    if host.data.load_keys(KeyFile::Identity)?.is_some() {
        return Err(Error::new(format!(
            "There is an identity but no {shown}, without which no enclave can open it. Restore \
             that file, set EnclaveSignature, or run `sealion --recover RECOVERY_KEY_FILE`."
        )));
    }
    let text =
        format_args!("Making the enclave-signer key, {shown}. Back it up with the identity.");
    host.log.write(Severity::Notice, text);
    let key = SignerKey::generate();
    host.data.store.replace(path, key.to_pem().as_bytes())?;
    Ok(key)
}

#[cfg(test)]
mod tests {
    #[test]
    fn every_size_has_the_threads_for_its_workers() {
        let options = [("ORPort", "192.0.2.1:9001"), ("NumCPUs", "99")];
        let options = options.map(|(name, value)| (name.into(), value.into()));
        let settings = node::Settings::parse(&options).unwrap();
        for size in enclave_loader::EnclaveSize::ALL {
            let workers = settings.workers(Some(size.heap_size() as usize));
            assert!(workers > 2 && 2 * usize::from(workers) < size.threads());
        }
    }

    #[test]
    fn the_image_has_no_instruction_that_sgx_forbids() {
        let findings = enclave_loader::scan::forbidden_instructions(super::PROGRAM).unwrap();
        let findings: Vec<_> = findings.iter().map(ToString::to_string).collect();
        assert!(findings.is_empty(), "{findings:#?}");
    }
}
