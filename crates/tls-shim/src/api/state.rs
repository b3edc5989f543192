//! What a connection says of itself, from the mirror.

use std::ffi::{CStr, c_char, c_int, c_uint};
use std::ptr::null;

use tls_link::{TLS_1_2, TLS_1_3};

use crate::connection::{Ssl, Stage};

#[unsafe(no_mangle)]
extern "C" fn SSL_is_init_finished(ssl: &Ssl) -> c_int {
    (ssl.stage.get() == Stage::Open && !ssl.owes_handshake.get()).into()
}

#[unsafe(no_mangle)]
extern "C" fn SSL_in_init(ssl: &Ssl) -> c_int {
    (ssl.stage.get() != Stage::Open).into()
}

fn describe(ssl: &Ssl) -> [&'static CStr; 2] {
    match ssl.stage.get() {
        Stage::New | Stage::Starting => [c"PINIT", c"before SSL initialization"],
        Stage::Shaking | Stage::Finishing => [c"UNKWN", c"handshake in the enclave"],
        Stage::Open => [c"SSLOK", c"SSL negotiation finished successfully"],
        Stage::Failed => [c"SSLERR", c"error"],
    }
}

#[unsafe(no_mangle)]
extern "C" fn SSL_state_string(ssl: &Ssl) -> *const c_char {
    describe(ssl)[0].as_ptr()
}

#[unsafe(no_mangle)]
extern "C" fn SSL_state_string_long(ssl: &Ssl) -> *const c_char {
    describe(ssl)[1].as_ptr()
}

#[unsafe(no_mangle)]
extern "C" fn SSL_version(ssl: &Ssl) -> c_int {
    ssl.agreed
        .get()
        .map_or(TLS_1_3, |agreed| agreed.version)
        .into()
}

#[unsafe(no_mangle)]
extern "C" fn SSL_get_version(ssl: &Ssl) -> *const c_char {
    version_name(SSL_version(ssl) as u16).as_ptr()
}

pub(super) fn version_name(version: u16) -> &'static CStr {
    if version == TLS_1_2 {
        c"TLSv1.2"
    } else {
        c"TLSv1.3"
    }
}

#[unsafe(no_mangle)]
extern "C" fn SSL_session_reused(ssl: &Ssl) -> c_int {
    ssl.agreed
        .get()
        .is_some_and(|agreed| agreed.is_resumed)
        .into()
}

#[unsafe(no_mangle)]
extern "C" fn SSL_get_servername(ssl: &Ssl, kind: c_int) -> *const c_char {
    let name = ssl.server_name.borrow();
    name.as_deref()
        .filter(|_| kind == 0)
        .map_or(null(), CStr::as_ptr)
}

#[unsafe(no_mangle)]
extern "C" fn SSL_get0_alpn_selected(ssl: &Ssl, start: &mut *const u8, len: &mut c_uint) {
    let protocol = ssl
        .agreed
        .get()
        .map(|agreed| &agreed.protocol)
        .filter(|name| !name.is_empty());
    (*start, *len) = protocol.map_or((null(), 0), |name| (name.as_ptr(), name.len() as c_uint));
}

#[unsafe(no_mangle)]
extern "C" fn SSL_client_hello_get0_ext(
    ssl: &Ssl,
    kind: c_uint,
    start: Option<&mut *const u8>,
    len: Option<&mut usize>,
) -> c_int {
    let Some(data) = ssl
        .hello
        .get()
        .and_then(|hello| hello.extension(kind.try_into().ok()?))
    else {
        return 0;
    };
    start.into_iter().for_each(|start| *start = data.as_ptr());
    len.into_iter().for_each(|len| *len = data.len());
    1
}

/// No connection has used SRP.
#[unsafe(no_mangle)]
extern "C" fn SSL_get_srp_username(_: &Ssl) -> *const c_char {
    null()
}

#[unsafe(no_mangle)]
extern "C" fn SSL_get_srp_userinfo(_: &Ssl) -> *const c_char {
    null()
}
