//! An operator's key files: C tor's, the recovery key and an authority's. `docs/keys.md` says how they are used.

mod authority;
mod c_tor;
mod generate;
mod identity_file;
mod passphrase_box;
mod recovery;
mod seed;
mod services;

use std::fs::File;
use std::io::Read;
use std::path::PathBuf;

use attest::Zeroizing;

pub use self::authority::{certify, make_authority_identity, request_certificate};
pub(crate) use self::c_tor::{
    check_same_relay, offline_key_expiry, offline_signing_key, parse_rsa,
};
pub use self::generate::{make_family_key, make_signing_key};
pub(crate) use self::passphrase_box::{COUNT, stretch};
pub use self::recovery::make_recovery_key;
pub(crate) use self::recovery::warn_of_recovery_key;
pub(crate) use self::seed::Seed;
pub(crate) use self::services::open_services;
use crate::error::Error;

/// C tor's limit.
const LONGEST_PASSPHRASE: u64 = 255;

/// What opens keys that a relay cannot open by itself. The default opens nothing.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Unlock {
    /// That of the master key.
    pub passphrase: Passphrase,
    /// A file with the recovery key, to take the identity from its recovery copy.
    pub recovery_key: Option<PathBuf>,
}

/// Where a master key's passphrase comes from.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Passphrase {
    /// There is none.
    #[default]
    None,
    /// It is asked for at the terminal.
    Ask,
    /// It is all of this file, with any line ending, as in C tor.
    File(PathBuf),
}

impl Passphrase {
    fn read(&self, prompt: &str) -> Result<Zeroizing<Vec<u8>>, Error> {
        let mut bytes = Zeroizing::new(Vec::new());
        match self {
            Self::None => {}
            Self::Ask => {
                let typed = rpassword::prompt_password(prompt).map_err(|error| {
                    Error::new(format!("Cannot ask for a passphrase: {error}. Use --passphrase-fd or --no-passphrase."))
                });
                *bytes = typed?.into_bytes();
            }
            Self::File(path) => {
                let read = File::open(path)
                    .and_then(|file| file.take(LONGEST_PASSPHRASE).read_to_end(&mut bytes));
                read.map_err(|error| Error::file("read a passphrase from", path, &error))?;
            }
        }
        Ok(bytes)
    }

    fn read_new(&self) -> Result<Zeroizing<Vec<u8>>, Error> {
        let first = self.read("Enter a new passphrase, or nothing for none: ")?;
        if *self == Self::Ask && first != self.read("Enter it again: ")? {
            return Err(Error::new(
                "The two passphrases differ. Nothing was changed.",
            ));
        }
        Ok(first)
    }
}

/// For the fuzzer: reads `bytes` as each kind of key file.
#[doc(hidden)]
pub fn parse_any(bytes: &[u8]) {
    let _ = (
        c_tor::parse_rsa(bytes),
        passphrase_box::open(bytes, b"passphrase"),
        recovery::parse(bytes),
        identity_file::open(bytes, || Ok(Zeroizing::default())),
    );
}
