//! The process around the enclave. It moves the parties' bytes, and supplies circuits and storage.

mod hub;
mod library;
mod sockets;
mod store;

use std::net::TcpListener;

use anyhow::{Context, Result, anyhow, ensure};
use enclave_loader::{Enclave, EnclaveSize, Image, Platform, Signature, SignerKey};
use enclave_service::{Mode, files, signer};
use eval_core::link::{MAX_ALLOWED, Settings};

pub(crate) use self::hub::Hub;
pub(crate) use self::library::Library;
pub(crate) use self::sockets::Sockets;
use self::store::Store;
use crate::arguments::Serve;
use crate::{circuits, log};

static PROGRAM: &[u8] = include_bytes!(env!("SEALION_ENCLAVE_ELF"));

pub(crate) fn image() -> Result<Image<'static>> {
    Ok(Image::from_elf(PROGRAM, EnclaveSize::Small)?)
}

pub(crate) fn load(image: &Image, signature: &Signature, platform: Platform) -> Result<Enclave> {
    Enclave::load(image, signature, platform).context("cannot load the enclave")
}

/// Gives the reason why the enclave has stopped.
pub(crate) fn run(enclave: Enclave, hub: Hub) -> anyhow::Error {
    let cause = enclave.run(vec![Box::new(hub)]).err();
    cause
        .map_or(anyhow!("its link has ended"), Into::into)
        .context("the enclave has stopped")
}

pub(crate) fn serve(mode: Mode, task: &Serve) -> Result<()> {
    let platform = mode.platform()?;
    ensure!(
        task.allow.len() <= MAX_ALLOWED,
        "--allow is given over {MAX_ALLOWED} times"
    );
    let _ = rlimit::increase_nofile_limit(u64::MAX);
    let listener = TcpListener::bind(task.listen)
        .with_context(|| format!("cannot listen on {}", task.listen))?;
    let mut loaded = Vec::new();
    for named in &task.circuits {
        let paths = if named.is_dir() {
            files::entries(named)
        } else {
            vec![named.clone()]
        };
        for path in paths {
            match circuits::load(&path) {
                Ok(circuit) => {
                    log(format_args!(
                        "{} has the hash {}",
                        path.display(),
                        hex::encode(circuit.hash)
                    ));
                    loaded.push((path, circuit));
                }
                // A folder may have a licence or a programming in it too.
                Err(error) if path != *named => log(format_args!("passing over {error:#}")),
                Err(error) => return Err(error),
            }
        }
    }
    ensure!(!loaded.is_empty(), "there is no circuit to serve");

    let (image, store) = (image()?, task.dir.as_deref().map(Store::open).transpose()?);
    let signature = match task.dir.as_ref().zip(store.as_ref()) {
        Some((folder, store)) => {
            let sealed = (!store.is_empty()).then_some("sealed inputs");
            signer::signature("sealion-eval", folder, &image, sealed)?.0
        }
        None => SignerKey::generate().sign(&image),
    };
    let enclave = load(&image, &signature, platform)?;
    if mode == Mode::Emulated {
        log("the enclave is emulated, which protects nothing");
    }
    log(format_args!(
        "measurement {}, signer {}",
        image.mrenclave(),
        signature.mrsigner()
    ));
    let settings = Settings {
        wait_limit: task.wait_limit,
        time_limit: task.time_limit,
        allowed: task.allow.iter().copied().collect(),
    };
    let library = Library::new(loaded, store, true);
    Err(run(
        enclave,
        Hub::new(mode, &settings, Sockets::new(Some(listener))?, library)?,
    ))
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
