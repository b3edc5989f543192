//! Where a server sets its callbacks.

use std::ffi::{c_int, c_uint, c_void};

use crate::connection::Ssl;
use crate::context::{
    AlpnCallback, Argument, ChainCallback, ClientCertificateCallback, Context, HelloCallback,
    InfoCallback, PlainCallback, SessionCallback,
};
use crate::crypto::{PasswordCallback, bytes};

#[unsafe(no_mangle)]
extern "C" fn SSL_CTX_set_client_hello_cb(
    context: &Context,
    callback: Option<HelloCallback>,
    argument: Argument,
) {
    context.state().callbacks.hello = (callback, argument);
}

#[unsafe(no_mangle)]
extern "C" fn SSL_CTX_set_cert_cb(
    context: &Context,
    callback: Option<PlainCallback>,
    argument: Argument,
) {
    context.state().callbacks.certificate = (callback, argument);
}

#[unsafe(no_mangle)]
extern "C" fn SSL_CTX_set_alpn_select_cb(
    context: &Context,
    callback: Option<AlpnCallback>,
    argument: Argument,
) {
    context.state().callbacks.alpn = (callback, argument);
}

#[unsafe(no_mangle)]
extern "C" fn SSL_CTX_set_cert_verify_callback(
    context: &Context,
    callback: Option<ChainCallback>,
    argument: Argument,
) {
    context.state().callbacks.chain = (callback, argument);
}

#[unsafe(no_mangle)]
extern "C" fn SSL_CTX_set_client_cert_cb(
    context: &Context,
    callback: Option<ClientCertificateCallback>,
) {
    context.state().callbacks.client_certificate = callback;
}

#[unsafe(no_mangle)]
extern "C" fn SSL_CTX_set_default_passwd_cb(context: &Context, callback: Option<PasswordCallback>) {
    context.state().callbacks.password.0 = callback;
}

#[unsafe(no_mangle)]
extern "C" fn SSL_CTX_set_default_passwd_cb_userdata(context: &Context, argument: Argument) {
    context.state().callbacks.password.1 = argument;
}

#[unsafe(no_mangle)]
extern "C" fn SSL_CTX_set_info_callback(context: &Context, callback: Option<InfoCallback>) {
    context.state().callbacks.info = callback;
}

#[unsafe(no_mangle)]
extern "C" fn SSL_set_info_callback(ssl: &Ssl, callback: Option<InfoCallback>) {
    ssl.info_callback.set(callback);
}

/// Only a client's sessions are given to it.
#[unsafe(no_mangle)]
extern "C" fn SSL_CTX_sess_set_new_cb(context: &Context, callback: Option<SessionCallback>) {
    context.state().callbacks.new_session = callback;
}

/// A server's cache is given no session, and so is never asked for one.
#[unsafe(no_mangle)]
extern "C" fn SSL_CTX_sess_set_get_cb(_: &Context, _: *const c_void) {}

/// As above.
#[unsafe(no_mangle)]
extern "C" fn SSL_CTX_sess_set_remove_cb(_: &Context, _: *const c_void) {}

/// For a callback to pick the first of its own protocols that the client has.
#[unsafe(no_mangle)]
unsafe extern "C" fn SSL_select_next_proto(
    out: &mut *const u8,
    out_len: &mut u8,
    ours: *const u8,
    ours_len: c_uint,
    theirs: *const u8,
    theirs_len: c_uint,
) -> c_int {
    const NEGOTIATED: c_int = 1;
    const NO_OVERLAP: c_int = 2;
    // SAFETY: the caller has both.
    let lists = unsafe { [bytes(ours, ours_len), bytes(theirs, theirs_len)] };
    let [ours, theirs] = lists.map(|list| tls_client::strings(list).unwrap_or_default());
    let shared = ours.iter().find(|name| theirs.contains(name));
    let chosen = shared.or(theirs.first());
    (*out, *out_len) = chosen.map_or((std::ptr::null(), 0), |name| {
        (name.as_ptr(), name.len() as u8)
    });
    if shared.is_some() {
        NEGOTIATED
    } else {
        NO_OVERLAP
    }
}
