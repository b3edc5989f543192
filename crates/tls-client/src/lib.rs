//! Reaches the daemon of `sealion-tls`, and reads the parts of TLS that are not secret.
//!
//! A [`Session`] is one TLS connection in the enclave. Its owner moves the bytes. What it can
//! learn from [`records`] and a [`Hello`], it need not ask the enclave for.

#![forbid(unsafe_code)]

mod channel;
mod hello;
pub mod records;
pub mod suites;

pub use self::channel::{Buffers, Channel, Session};
pub use self::hello::{BadHello, Hello, strings};

/// The name of the daemon's socket, which the library looks for in its own folder.
pub const SOCKET: &str = "daemon.sock";

/// The fuzz target: the bytes as a peer's first records, and as a list of ciphers.
#[doc(hidden)]
pub fn fuzz(bytes: &[u8]) {
    assert!(records::whole(bytes).unwrap_or(0) <= bytes.len());
    assert!(records::missing(bytes) > 0);
    if let Ok(Some(hello)) = Hello::read(bytes) {
        assert!(!hello.server_name().unwrap_or_default().contains(&0));
        let _ = (hello.numbers(10), hello.versions(), hello.protocols());
    }
    let mut chosen = suites::select(&String::from_utf8_lossy(bytes)).suites;
    let count = chosen.len();
    chosen.sort_by_key(|suite| suite.number);
    chosen.dedup();
    assert_eq!(chosen.len(), count);
}

#[cfg(test)]
mod tests {
    #[test]
    fn no_input_breaks_a_parser() {
        let mut rng = fastrand::Rng::with_seed(5);
        let lists = b"ALL:!aRSA:+AES128:-CHACHA20,ECDHE+AESGCM @STRENGTH:@SECLEVEL=1".to_vec();
        for _ in 0..20_000 {
            let mut input =
                [crate::hello::tests::records(64), lists.clone()][rng.usize(..2)].clone();
            for _ in 0..rng.usize(..4) {
                let at = rng.usize(..input.len());
                input[at] = rng.u8(..);
            }
            super::fuzz(&input[..input.len() - rng.usize(..3)]);
        }
    }
}
