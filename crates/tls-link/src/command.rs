//! What the daemon itself asks for.

use serde::{Deserialize, Serialize};

use crate::Blob;

/// All but the first two have a `Result<Answer, String>`. A key is named by its public half.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Command<'a> {
    /// Sets the clock, in seconds since 1970. It dates sessions, and nothing else.
    Time(u64),
    /// Starts a thread that serves this link.
    Thread(u8),
    /// Makes a P-256 key.
    Generate,
    /// Takes a key in DER: PKCS #8, PKCS #1 or SEC 1.
    Import(#[serde(borrow)] Blob<'a>),
    /// Takes a key that was sealed.
    Load(Blob<'a>),
    /// Makes the report for a key's certificate, for the quoting enclave with this TARGETINFO.
    Report {
        #[allow(missing_docs)]
        public_key: Blob<'a>,
        #[allow(missing_docs)]
        target: Blob<'a>,
    },
    /// Makes a key's certificate and signing request.
    Certify {
        #[allow(missing_docs)]
        public_key: Blob<'a>,
        /// Host names or addresses.
        names: Vec<&'a str>,
        /// Of its report. An imported key has none.
        quote: Option<Blob<'a>>,
    },
}

/// What a [`Command`] has made.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[allow(missing_docs)]
pub enum Answer {
    Key(Key),
    Report(Vec<u8>),
    Certified(Certified),
}

/// A key that the enclave now has.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Key {
    /// Its SubjectPublicKeyInfo.
    pub public_key: Vec<u8>,
    /// Whether it has ever been outside.
    pub is_imported: bool,
    /// What to store, unless the record that was loaded is still good.
    pub sealed: Option<Vec<u8>>,
}

/// Both in DER.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[allow(missing_docs)]
pub struct Certified {
    pub certificate: Vec<u8>,
    pub request: Vec<u8>,
}
