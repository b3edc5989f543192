//! The cipher suites and groups that the enclave has, and OpenSSL's ways to name them.

use std::ffi::CStr;

use tls_link::{TLS_1_2, TLS_1_3};

/// A cipher suite.
#[derive(Debug, PartialEq, Eq)]
pub struct Suite {
    /// TLS's number for it.
    pub number: u16,
    /// OpenSSL's name for it.
    pub name: &'static CStr,
    /// The length of its key.
    pub bits: u16,
    /// The words of `openssl-ciphers(1)` that include it, besides those that include all.
    words: &'static [&'static [&'static str]],
}

const EVERY: &[&str] = &[
    "ALL", "HIGH", "TLSv1.2", "kECDHE", "kEECDH", "ECDHE", "EECDH", "ECDH",
];
const ECDSA: &[&str] = &["aECDSA", "ECDSA"];
const RSA: &[&str] = &["aRSA"];
const AES_128: &[&str] = &["AES", "AES128", "AESGCM", "FIPS"];
const AES_256: &[&str] = &["AES", "AES256", "AESGCM", "FIPS"];
const CHACHA: &[&str] = &["CHACHA20"];

const fn suite(
    number: u16,
    name: &'static CStr,
    bits: u16,
    words: &'static [&'static [&'static str]],
) -> Suite {
    Suite {
        number,
        name,
        bits,
        words,
    }
}

/// Those of TLS 1.3, in OpenSSL's order.
pub static NEW: [Suite; 3] = [
    suite(0x1302, c"TLS_AES_256_GCM_SHA384", 256, &[]),
    suite(0x1303, c"TLS_CHACHA20_POLY1305_SHA256", 256, &[]),
    suite(0x1301, c"TLS_AES_128_GCM_SHA256", 128, &[]),
];

/// Those of TLS 1.2, in OpenSSL's order.
pub static OLD: [Suite; 6] = [
    suite(
        0xc02c,
        c"ECDHE-ECDSA-AES256-GCM-SHA384",
        256,
        &[ECDSA, AES_256],
    ),
    suite(0xc030, c"ECDHE-RSA-AES256-GCM-SHA384", 256, &[RSA, AES_256]),
    suite(
        0xcca9,
        c"ECDHE-ECDSA-CHACHA20-POLY1305",
        256,
        &[ECDSA, CHACHA],
    ),
    suite(0xcca8, c"ECDHE-RSA-CHACHA20-POLY1305", 256, &[RSA, CHACHA]),
    suite(
        0xc02b,
        c"ECDHE-ECDSA-AES128-GCM-SHA256",
        128,
        &[ECDSA, AES_128],
    ),
    suite(0xc02f, c"ECDHE-RSA-AES128-GCM-SHA256", 128, &[RSA, AES_128]),
];

impl Suite {
    /// The one with this number.
    pub fn find(number: u16) -> Option<&'static Self> {
        NEW.iter().chain(&OLD).find(|suite| suite.number == number)
    }

    /// The version of TLS that it is for.
    pub fn version(&self) -> u16 {
        if self.words.is_empty() {
            TLS_1_3
        } else {
            TLS_1_2
        }
    }

    /// Whether a certificate with an RSA key, or else an ECDSA one, can be used with it.
    pub fn takes(&self, is_rsa: bool) -> bool {
        self.words
            .first()
            .is_none_or(|&kind| (kind == RSA) == is_rsa)
    }

    /// Whether it is AES-GCM, and not ChaCha20-Poly1305.
    pub fn is_aes(&self) -> bool {
        self.name.to_string_lossy().contains("AES")
    }

    fn is_named(&self, word: &str) -> bool {
        self.name.to_bytes() == word.as_bytes()
            || self
                .words
                .iter()
                .chain([&EVERY])
                .any(|words| words.contains(&word))
    }
}

/// What a cipher list says.
#[derive(Debug)]
pub struct Selection {
    /// The suites for TLS 1.2, in order.
    pub suites: Vec<&'static Suite>,
    /// From `@SECLEVEL`.
    pub security_level: Option<u8>,
}

/// Reads a cipher list as `openssl-ciphers(1)` describes it. Other words select nothing.
pub fn select(list: &str) -> Selection {
    #[derive(Clone, Copy, PartialEq)]
    enum State {
        Out,
        In,
        Banned,
    }
    let (first, rest) = match list.strip_prefix("DEFAULT") {
        Some(rest) => (State::In, rest),
        None => (State::Out, list),
    };
    let mut all = Vec::from_iter(OLD.iter().map(|suite| (suite, first)));
    let mut security_level = None;
    for rule in rest.split([':', ',', ';', ' ']) {
        // A command needs no separator before it.
        let mut parts = rule.split('@');
        let rule = parts.next().unwrap_or_default();
        let (sign, words) = rule.split_at(usize::from(rule.starts_with(['!', '-', '+'])));
        let (from, to) = match sign {
            "" => (Some(State::Out), State::In),
            "+" => (Some(State::In), State::In),
            "-" => (Some(State::In), State::Out),
            _ => (None, State::Banned),
        };
        let moved = all.extract_if(.., |(suite, state)| {
            from.is_none_or(|from| *state == from) && words.split('+').all(|w| suite.is_named(w))
        });
        let moved = Vec::from_iter(moved.map(|(suite, _)| (suite, to)));
        // What is taken out goes to the front, and so comes first if it is put back.
        let place = if to == State::Out { 0 } else { all.len() };
        all.splice(place..place, moved);
        for command in parts {
            match command.as_bytes() {
                b"STRENGTH" => all.sort_by_key(|&(suite, state)| {
                    (state == State::In).then_some(u16::MAX - suite.bits)
                }),
                [start @ .., level @ b'0'..=b'5'] if start == b"SECLEVEL=" => {
                    security_level = Some(level - b'0');
                }
                _ => {}
            }
        }
    }
    all.retain(|(_, state)| *state == State::In);
    Selection {
        suites: all.into_iter().map(|(suite, _)| suite).collect(),
        security_level,
    }
}

/// Reads a list of TLS 1.3's suites.
pub fn select_new(list: &str) -> Vec<&'static Suite> {
    let find = |name: &str| {
        NEW.iter()
            .find(|suite| suite.name.to_bytes() == name.trim().as_bytes())
    };
    list.split(':').filter_map(find).collect()
}

/// A group for the key exchange.
#[derive(Debug)]
pub struct Group {
    /// TLS's number for it.
    pub number: u16,
    /// libcrypto's number for it.
    pub nid: i32,
    /// What a list may call it.
    pub names: &'static [&'static str],
}

/// In OpenSSL's order.
pub static GROUPS: [Group; 3] = [
    Group {
        number: 29,
        nid: 1034,
        names: &["X25519"],
    },
    Group {
        number: 23,
        nid: 415,
        names: &["prime256v1", "secp256r1", "P-256"],
    },
    Group {
        number: 24,
        nid: 715,
        names: &["secp384r1", "P-384"],
    },
];

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rules_add_move_remove_and_ban() {
        let numbers = |list| Vec::from_iter(select(list).suites.iter().map(|suite| suite.number));
        assert_eq!(numbers("HIGH:!aNULL:!MD5").len(), 6);
        assert_eq!(numbers("ECDSA+AESGCM:+AES256"), [0xc02b, 0xc02c]);
        assert_eq!(numbers("ECDSA:!CHACHA20:-AES256:ECDSA"), [0xc02b, 0xc02c]);
        assert_eq!(
            numbers("aRSA+AES128,aRSA+AES256@STRENGTH"),
            [0xc030, 0xc02f]
        );
        assert_eq!(numbers("RC4:kRSA:RSA:high"), []);
        assert_eq!(select("DEFAULT@SECLEVEL=1").security_level, Some(1));
    }
}
