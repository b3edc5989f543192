//! The library's start, and the life of a context.

use std::ffi::{c_int, c_long, c_void};

use super::Borrowed;
use crate::context::{Context, Handle, Side};
use crate::error::{Reason, load_strings, raise, unsupported};
use crate::ex_data::{CRYPTO_get_ex_data, CRYPTO_set_ex_data};

/// `SSL_METHOD`.
struct Method(Option<Side>);

#[unsafe(no_mangle)]
extern "C" fn OPENSSL_init_ssl(options: u64, settings: *const c_void) -> c_int {
    const ALL_CIPHERS_AND_DIGESTS: u64 = 0x0c;
    let outcome = crate::crypto::OPENSSL_init_crypto(options | ALL_CIPHERS_AND_DIGESTS, settings);
    load_strings();
    crate::inheritance::secure();
    crate::daemon::locate();
    outcome
}

#[unsafe(no_mangle)]
extern "C" fn TLS_method() -> &'static Method {
    &Method(None)
}

#[unsafe(no_mangle)]
extern "C" fn TLS_server_method() -> &'static Method {
    &Method(Some(Side::Server))
}

#[unsafe(no_mangle)]
extern "C" fn TLS_client_method() -> &'static Method {
    &Method(Some(Side::Client))
}

#[unsafe(no_mangle)]
extern "C" fn SSL_CTX_new(method: Option<&Method>) -> Option<Handle> {
    OPENSSL_init_ssl(0, std::ptr::null());
    if method.is_none() {
        raise(Reason::BAD_VALUE, "SSL_CTX_new has no method");
    }
    Some(Handle::new(method?.0))
}

#[unsafe(no_mangle)]
extern "C" fn SSL_CTX_up_ref(context: Borrowed) -> c_int {
    std::mem::forget(Handle::clone(&context));
    1
}

#[unsafe(no_mangle)]
extern "C" fn SSL_CTX_free(_: Option<Handle>) {}

#[unsafe(no_mangle)]
extern "C" fn SSL_CTX_set_ex_data(context: &Context, at: c_int, value: *mut c_void) -> c_int {
    CRYPTO_set_ex_data(&context.ex_data, at, value)
}

#[unsafe(no_mangle)]
extern "C" fn SSL_CTX_get_ex_data(context: &Context, at: c_int) -> *mut c_void {
    CRYPTO_get_ex_data(&context.ex_data, at)
}

#[unsafe(no_mangle)]
extern "C" fn SSL_CTX_set_timeout(context: &Context, seconds: c_long) -> c_long {
    std::mem::replace(&mut context.state().timeout, seconds.max(0))
}

#[unsafe(no_mangle)]
extern "C" fn SSL_CTX_get_timeout(context: &Context) -> c_long {
    context.state().timeout
}

/// It is in no cache of ours. A server does this when it distrusts a certificate, and that is
/// judged again if the session resumes.
#[unsafe(no_mangle)]
extern "C" fn SSL_CTX_remove_session(_: &Context, _: *const c_void) -> c_int {
    0
}

#[unsafe(no_mangle)]
extern "C" fn SSL_CTX_set_max_early_data(_: &Context, most: u32) -> c_int {
    if most == 0 {
        1
    } else {
        unsupported("SSL_CTX_set_max_early_data")
    }
}

#[unsafe(no_mangle)]
extern "C" fn SSL_CTX_get_max_early_data(_: &Context) -> u32 {
    0
}
