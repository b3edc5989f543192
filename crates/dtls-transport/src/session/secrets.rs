//! The traffic secrets of a handshake.
//!
//! dimpl has no call that gives them, but derives them with its provider's HMAC. Ours notes the two
//! results whose labels name them (RFC 8446 §7.1).

use std::cell::RefCell;

use dimpl::CryptoError;
use dimpl::crypto::{CryptoProvider, HashAlgorithm, HmacProvider, rust_crypto};
use zeroize::Zeroizing;

pub(crate) type Secret = Zeroizing<[u8; 32]>;

/// The client's and the server's, once they have been derived.
pub(crate) type Secrets = [Option<Secret>; 2];

/// Each with its length, as in an `HkdfLabel`.
const LABELS: [&[u8]; 2] = [b"\x12dtls13c ap traffic", b"\x12dtls13s ap traffic"];

thread_local! {
    /// A provider is shared by all sessions, and a call to it names none. Set only in [`watch`].
    static WATCHED: RefCell<Option<Secrets>> = const { RefCell::new(None) };
}

pub(crate) fn provider() -> CryptoProvider {
    CryptoProvider {
        hmac_provider: &Watching,
        ..rust_crypto::default_provider()
    }
}

/// Runs a call to dimpl, and adds to `secrets` those that it derives.
pub(crate) fn watch<T>(secrets: &mut Secrets, call: impl FnOnce() -> T) -> T {
    WATCHED.set(Some(std::mem::take(secrets)));
    let outcome = call();
    *secrets = WATCHED.take().unwrap_or_default();
    outcome
}

#[derive(Debug)]
struct Watching;

impl HmacProvider for Watching {
    fn hmac(
        &self,
        hash: HashAlgorithm,
        key: &[u8],
        data: &[u8],
        out: &mut [u8],
    ) -> Result<usize, CryptoError> {
        let usual = rust_crypto::default_provider().hmac_provider;
        let len = usual.hmac(hash, key, data, out)?;
        if let [0, 32, label @ ..] = data
            && let Some(side) = LABELS.iter().position(|known| label.starts_with(known))
        {
            WATCHED.with_borrow_mut(|watched| {
                if let Some(secrets) = watched {
                    secrets[side] = out.first_chunk().copied().map(Secret::new);
                }
            });
        }
        Ok(len)
    }
}
