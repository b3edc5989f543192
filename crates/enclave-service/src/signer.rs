//! The enclave's signature. What is sealed opens only under the same signer.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use enclave_loader::{Image, Signature, SignerKey};

use crate::files::{self, PRIVATE, PUBLIC};
use crate::say;

const LOCAL_KEY: &str = "enclave-signer.pem";

/// One of the folder's `*.sig` files if it has any. Otherwise it is by a key that the folder keeps,
/// whose path comes with it. `sealed` names what the folder has sealed already, if anything.
pub fn signature(
    program: &str,
    folder: &Path,
    image: &Image,
    sealed: Option<&str>,
) -> Result<(Signature, Option<PathBuf>)> {
    let (path, shown) = (folder.join(LOCAL_KEY), folder.display());
    let mut given = files::entries(folder);
    given.retain(|path| path.extension().is_some_and(|it| it == "sig"));
    for path in &given {
        let signature = Signature::from_bytes(&files::read(path)?);
        let signature = signature.with_context(|| path.display().to_string())?;
        if signature.verify(image.mrenclave()).is_ok() {
            return Ok((signature, None));
        }
    }
    if !path.exists() {
        ensure!(
            given.is_empty(),
            "no signature in {shown} is for this enclave: run `{program} sign` with this version and its options"
        );
        ensure!(
            sealed.is_none(),
            "{shown} has {} but no {LOCAL_KEY} or signature, without which no enclave can open them: restore it",
            sealed.unwrap_or_default()
        );
        files::create(&path, SignerKey::generate().to_pem().as_bytes(), PRIVATE)?;
    }
    Ok((read_key(&path)?.sign(image), Some(path)))
}

fn read_key(path: &Path) -> Result<SignerKey> {
    let key = SignerKey::from_pem(&String::from_utf8_lossy(&files::read(path)?));
    key.with_context(|| path.display().to_string())
}

/// Signs the enclave, on a machine that keeps the enclave-signer key.
#[derive(clap::Args, Debug)]
pub struct Sign {
    /// The enclave-signer key, as `openssl genrsa -3 3072` makes it.
    #[arg(long, value_name = "FILE")]
    key: PathBuf,
    /// A new file. Put it in the server's --dir, with a name that ends in .sig.
    #[arg(long, value_name = "FILE")]
    output: PathBuf,
}

impl Sign {
    /// Writes the file, and prints the measurement and the signer.
    pub fn run(&self, image: &Image) -> Result<()> {
        let signature = read_key(&self.key)?.sign(image);
        files::create(&self.output, signature.as_bytes(), PUBLIC)?;
        say(format_args!(
            "measurement {}\nsigner {}",
            image.mrenclave(),
            signature.mrsigner()
        ));
        Ok(())
    }
}
