//! The enclave's signature. Keys are sealed to its signer, so that they outlive an upgrade.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use enclave_loader::{Image, Signature, SignerKey};

use crate::arguments::{EnclaveOptions, Sign};
use crate::folder::{self, Folder, PRIVATE, PUBLIC};
use crate::{log, say};

const LOCAL_KEY: &str = "enclave-signer.pem";

/// One of the folder's `*.sig` files if it has any, and otherwise by a key that it keeps.
pub(crate) fn signature(folder: &Folder, image: &Image) -> Result<Signature> {
    let (path, shown) = (folder.0.join(LOCAL_KEY), folder.0.display());
    let mut given = folder.entries();
    given.retain(|path| path.extension().is_some_and(|it| it == "sig"));
    for path in &given {
        let signature = Signature::from_bytes(&folder::read(path)?);
        let signature = signature.with_context(|| path.display().to_string())?;
        if signature.verify(image.mrenclave()).is_ok() {
            return Ok(signature);
        }
    }
    if !path.exists() {
        ensure!(
            given.is_empty(),
            "no signature in {shown} is for this enclave: run `sealion-tls sign` with this version and --enclave-size"
        );
        if !folder.sites().is_empty() {
            bail!(
                "{shown} has keys but no {LOCAL_KEY} or signature, without which no enclave can open them: restore it"
            );
        }
        folder::create(&path, SignerKey::generate().to_pem().as_bytes(), PRIVATE)?;
    }
    log(format_args!(
        "whoever holds {} can sign an enclave that reads the keys. To keep it elsewhere, see `sealion-tls sign`",
        path.display()
    ));
    Ok(read_key(&path)?.sign(image))
}

fn read_key(path: &Path) -> Result<SignerKey> {
    let key = SignerKey::from_pem(&String::from_utf8_lossy(&folder::read(path)?));
    key.with_context(|| path.display().to_string())
}

pub(crate) fn sign(options: &EnclaveOptions, task: &Sign) -> Result<()> {
    let image = crate::enclave::image(options.enclave_size)?;
    let signature = read_key(&task.key)?.sign(&image);
    folder::create(&task.output, signature.as_bytes(), PUBLIC)?;
    say(format_args!(
        "measurement {}\nsigner {}",
        image.mrenclave(),
        signature.mrsigner()
    ));
    Ok(())
}
