//! Starts the enclave, and gives it the daemon's own commands.

use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail};
use enclave_loader::{EnclaveSize, Image, Link, Signature};
use enclave_service::files::{self, PRIVATE};
use enclave_service::{Mode, signer};
use tls_link::{Answer, Blob, Command, Key, frame};

use crate::arguments::EnclaveOptions;
use crate::daemon::{Door, Hub};
use crate::folder::{Folder, SEALED};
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

/// Keys are sealed to the signer, so that they outlive an upgrade.
fn signature(folder: &Folder, image: &Image) -> Result<Signature> {
    let sealed = (!folder.sites().is_empty()).then_some("keys");
    let (signature, key) = signer::signature("sealion-tls", &folder.0, image, sealed)?;
    if let Some(path) = key {
        log(format_args!(
            "whoever holds {} can sign an enclave that reads the keys. To keep it elsewhere, see `sealion-tls sign`",
            path.display()
        ));
    }
    Ok(signature)
}

impl Enclave {
    /// If the enclave ever stops, so does this process.
    pub(crate) fn start(options: &EnclaveOptions, folder: &Folder, threads: u8) -> Result<Self> {
        let platform = options.enclave_mode.platform()?;
        if options.enclave_mode == Mode::Emulated {
            log("the enclave is emulated, which protects nothing");
        }
        let image = image(options.enclave_size)?;
        let signature = signature(folder, &image)?;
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
        let key = self.ask_for_key(&Command::Load(Blob(&files::read(&path)?)));
        let key = key.with_context(|| format!("cannot open {}", path.display()))?;
        if let Some(Err(error)) = key
            .sealed
            .as_ref()
            .map(|new| files::replace(&path, new, PRIVATE))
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
