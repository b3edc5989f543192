//! Starts the enclave, and gives it the daemon's own commands.

use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail};
use attest::TcbStatus;
use enclave_loader::{EmulatedCpu, EnclaveSize, Image, Link, Platform, QuotingEnclave};
use tls_link::{Answer, Blob, Command, Key, frame};

use crate::arguments::{EnclaveOptions, Mode};
use crate::daemon::{Door, Hub};
use crate::folder::{self, Folder, PRIVATE, SEALED};
use crate::log;

static PROGRAM: &[u8] = include_bytes!(env!("SEALION_ENCLAVE_ELF"));

pub(crate) struct Enclave {
    commands: UnixStream,
    /// One for each of its threads.
    pub(crate) doors: Vec<Door>,
}

pub(crate) fn image(size: EnclaveSize) -> Result<Image<'static>> {
    Ok(Image::from_elf(PROGRAM, size)?)
}

pub(crate) fn quoting_enclave(mode: Mode) -> QuotingEnclave {
    match mode {
        Mode::Emulated => QuotingEnclave::Emulated(EmulatedCpu::default(), TcbStatus::UpToDate),
        Mode::Hardware => QuotingEnclave::Aesm(QuotingEnclave::AESM_SOCKET.into()),
    }
}

/// Checks the machine, and changes nothing on it.
pub(crate) fn platform(mode: Mode) -> Result<Platform> {
    let (platform, context) = match mode {
        Mode::Emulated => (
            Platform::Emulated(EmulatedCpu::default()),
            "the emulator cannot run here",
        ),
        Mode::Hardware => (
            Platform::Hardware,
            "SGX cannot be used here (`--enclave-mode emulated` runs unprotected, for tests)",
        ),
    };
    platform.probe().context(context)?;
    Ok(platform)
}

impl Enclave {
    /// If the enclave ever stops, so does this process.
    pub(crate) fn start(options: &EnclaveOptions, folder: &Folder, threads: u8) -> Result<Self> {
        let platform = platform(options.enclave_mode)?;
        if options.enclave_mode == Mode::Emulated {
            log("the enclave is emulated, which protects nothing");
        }
        let image = image(options.enclave_size)?;
        let signature = crate::signer::signature(folder, &image)?;
        let loaded = enclave_loader::Enclave::load(&image, &signature, platform);
        let loaded = loaded.context("cannot load the enclave")?;

        let pairs: Result<Vec<_>, _> = (0..threads).map(|_| Hub::new()).collect();
        let (mut hubs, doors): (Vec<_>, _) = pairs?.into_iter().unzip();
        let commands = hubs[0].lead(threads)?;
        let links = hubs
            .into_iter()
            .map(|hub| Box::new(hub) as Box<dyn Link>)
            .collect();
        std::thread::spawn(move || {
            let cause = loaded.run(links).err().map(|error| error.to_string());
            log(format_args!(
                "the enclave has stopped: {}",
                cause.as_deref().unwrap_or("its link has ended")
            ));
            std::process::exit(1);
        });
        Ok(Self { commands, doors })
    }

    pub(crate) fn ask(&mut self, command: &Command) -> Result<Answer> {
        let mut stream = Vec::new();
        frame::put(&mut stream, None, command);
        frame::first(&stream)?;
        self.commands.write_all(&stream)?;
        stream.clear();
        let mut part = [0; 4096];
        loop {
            if let Some(answer) = frame::first(&stream)? {
                let answer: Result<_, String> =
                    frame::decode(answer.message).context("bug: a malformed answer")?;
                return answer.map_err(|cause| anyhow!(cause));
            }
            match self.commands.read(&mut part)? {
                0 => bail!("the enclave has stopped"),
                read => stream.extend(&part[..read]),
            }
        }
    }

    pub(crate) fn ask_for_key(&mut self, command: &Command) -> Result<Key> {
        match self.ask(command)? {
            Answer::Key(key) => Ok(key),
            _ => bail!("bug: the enclave has given no key"),
        }
    }

    /// Opens the key in this folder, and seals it again if the CPU has since been patched.
    pub(crate) fn load(&mut self, site: &Path) -> Result<Key> {
        let path = site.join(SEALED);
        let key = self.ask_for_key(&Command::Load(Blob(&folder::read(&path)?)));
        let key = key.with_context(|| format!("cannot open {}", path.display()))?;
        if let Some(Err(error)) = key
            .sealed
            .as_ref()
            .map(|new| folder::replace(&path, new, PRIVATE))
        {
            log(format_args!("{error:#}"));
        }
        Ok(key)
    }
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
