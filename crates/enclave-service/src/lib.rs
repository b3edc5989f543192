//! What `sealion-tls` and `sealion-eval` both need outside their enclaves: the choice of platform,
//! the image's signature, a verifier's options, and files.

#![cfg(all(target_arch = "x86_64", target_os = "linux"))]
#![forbid(unsafe_code)]

pub mod files;
mod mode;
pub mod signer;
mod trust;

use std::fmt::Display;
use std::io::Write;

pub use self::mode::Mode;
pub use self::trust::{Trust, digest, signer_of};

/// One line on standard error, whatever the text holds.
pub fn log(program: &str, text: impl Display) {
    let line = format!("{program}: {}\n", one_line(text));
    let _ = std::io::stderr().write_all(line.as_bytes());
}

/// With a space for each control character.
pub fn one_line(text: impl Display) -> String {
    text.to_string().replace(char::is_control, " ")
}

/// A result, on standard output.
pub fn say(text: impl Display) {
    let _ = writeln!(std::io::stdout(), "{text}");
}
