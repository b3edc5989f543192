//! `SSL_CIPHER`, which is a static [`Suite`].

use std::ffi::{c_char, c_int, c_void};

use tls_client::suites::Suite;

use super::state::version_name;
use crate::connection::Ssl;
use crate::crypto::{OPENSSL_sk_new_null, OPENSSL_sk_push};
use crate::error::unsupported;

#[unsafe(no_mangle)]
extern "C" fn SSL_get_current_cipher(ssl: &Ssl) -> Option<&'static Suite> {
    Suite::find(ssl.agreed.get()?.suite)
}

#[unsafe(no_mangle)]
extern "C" fn SSL_get_ciphers(ssl: Option<&Ssl>) -> *mut c_void {
    let Some(ssl) = ssl else {
        return std::ptr::null_mut();
    };
    let suites = Vec::from_iter(ssl.settings.borrow().suites());
    let mut given = ssl.cipher_stacks.borrow_mut();
    if let Some((_, stack)) = given.iter().find(|(listed, _)| *listed == suites) {
        return *stack;
    }
    let stack = OPENSSL_sk_new_null();
    for &suite in &suites {
        // SAFETY: the stack is new or null, and the entry is static.
        unsafe { OPENSSL_sk_push(stack, std::ptr::from_ref(suite).cast()) };
    }
    given.push((suites, stack));
    stack
}

#[unsafe(no_mangle)]
extern "C" fn SSL_CIPHER_find(_: &Ssl, number: &[u8; 2]) -> Option<&'static Suite> {
    Suite::find(u16::from_be_bytes(*number))
}

#[unsafe(no_mangle)]
extern "C" fn SSL_CIPHER_get_name(suite: Option<&Suite>) -> *const c_char {
    suite.map_or(c"(NONE)", |suite| suite.name).as_ptr()
}

#[unsafe(no_mangle)]
extern "C" fn SSL_CIPHER_get_bits(suite: Option<&Suite>, all: Option<&mut c_int>) -> c_int {
    let bits = suite.map_or(0, |suite| suite.bits.into());
    all.into_iter().for_each(|all| *all = bits);
    bits
}

#[unsafe(no_mangle)]
unsafe extern "C" fn SSL_CIPHER_description(suite: &Suite, out: *mut u8, room: c_int) -> *mut u8 {
    if out.is_null() || room < 128 {
        unsupported("SSL_CIPHER_description without a buffer of 128 bytes");
        return std::ptr::null_mut();
    }
    let (exchange, signature) = match (suite.takes(true), suite.takes(false)) {
        (true, true) => ("any", "any"),
        (true, false) => ("ECDH", "RSA"),
        (false, _) => ("ECDH", "ECDSA"),
    };
    let text = format!(
        "{} {} Kx={exchange} Au={signature} Enc={}({}) Mac=AEAD\n\0",
        suite.name.to_string_lossy(),
        version_name(suite.version()).to_string_lossy(),
        if suite.is_aes() {
            "AESGCM"
        } else {
            "CHACHA20/POLY1305"
        },
        suite.bits,
    );
    // SAFETY: the longest is under 100 bytes.
    unsafe { out.copy_from_nonoverlapping(text.as_ptr(), text.len()) };
    out
}

/// There are none.
#[unsafe(no_mangle)]
extern "C" fn SSL_COMP_get_compression_methods() -> *mut c_void {
    std::ptr::null_mut()
}
