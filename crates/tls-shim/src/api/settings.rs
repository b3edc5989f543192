//! What a context and a connection can both be told.

use std::ffi::{c_int, c_uint};

use crate::connection::Ssl;
use crate::context::Context;
use crate::crypto::{Key, Text, VerifyCallback, X509, bytes};
use crate::settings::Settings;

/// Defines each function for both, with `$it` as the settings.
macro_rules! for_both {
    ($($first:ident, $second:ident ($it:ident $(, $name:ident: $type:ty)*) $(-> $out:ty)? $body:block)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $first(context: &Context $(, $name: $type)*) $(-> $out)? {
            let $it: &mut Settings = &mut context.state().settings;
            $body
        }

        #[unsafe(no_mangle)]
        unsafe extern "C" fn $second(ssl: &Ssl $(, $name: $type)*) $(-> $out)? {
            let $it: &mut Settings = &mut ssl.settings.borrow_mut();
            $body
        }
    )*};
}

for_both! {
    SSL_CTX_get_options, SSL_get_options(it) -> u64 { it.options }
    SSL_CTX_set_options, SSL_set_options(it, options: u64) -> u64 {
        it.options |= options;
        it.options
    }
    SSL_CTX_clear_options, SSL_clear_options(it, options: u64) -> u64 {
        it.options &= !options;
        it.options
    }
    SSL_CTX_set_quiet_shutdown, SSL_set_quiet_shutdown(it, is_on: c_int) {
        it.shuts_down_quietly = is_on != 0;
    }
    SSL_CTX_get_security_level, SSL_get_security_level(it) -> c_int { it.security_level.into() }

    SSL_CTX_get_verify_mode, SSL_get_verify_mode(it) -> c_int { it.verify_mode }
    SSL_CTX_get_verify_depth, SSL_get_verify_depth(it) -> c_int { it.verify_depth }
    SSL_CTX_set_verify_depth, SSL_set_verify_depth(it, depth: c_int) { it.verify_depth = depth }
    SSL_CTX_get_verify_callback, SSL_get_verify_callback(it) -> Option<VerifyCallback> {
        it.verify_callback
    }

    SSL_CTX_get0_certificate, SSL_get_certificate(it) -> *const X509 {
        it.credentials.certificate()
    }
    SSL_CTX_use_certificate, SSL_use_certificate(it, certificate: Option<&X509>) -> c_int {
        certificate.map_or(0, |certificate| it.credentials.use_certificate(certificate))
    }
    SSL_CTX_use_PrivateKey, SSL_use_PrivateKey(it, key: Option<&Key>) -> c_int {
        key.map_or(0, |key| it.credentials.use_key(key))
    }
    SSL_CTX_check_private_key, SSL_check_private_key(it) -> c_int { it.credentials.check() }

    SSL_CTX_set_alpn_protos, SSL_set_alpn_protos(it, list: *const u8, len: c_uint) -> c_int {
        // SAFETY: the caller has that many.
        it.set_protocols(unsafe { bytes(list, len) })
    }
    SSL_CTX_set_session_id_context, SSL_set_session_id_context(it, id: *const u8, len: c_uint)
    -> c_int {
        // SAFETY: the caller has that many.
        it.set_session_context(unsafe { bytes(id, len) })
    }
}

#[unsafe(no_mangle)]
extern "C" fn SSL_CTX_set_verify(context: &Context, mode: c_int, callback: Option<VerifyCallback>) {
    let own = &mut context.state().settings;
    (own.verify_mode, own.verify_callback) = (mode, callback);
}

#[unsafe(no_mangle)]
extern "C" fn SSL_set_verify(ssl: &Ssl, mode: c_int, callback: Option<VerifyCallback>) {
    let own = &mut *ssl.settings.borrow_mut();
    (own.verify_mode, own.verify_callback) = (mode, callback.or(own.verify_callback));
}

#[unsafe(no_mangle)]
extern "C" fn SSL_CTX_set_cipher_list(context: &Context, list: Text) -> c_int {
    context.state().settings.set_cipher_list(&list.lossy())
}

#[unsafe(no_mangle)]
extern "C" fn SSL_set_cipher_list(ssl: &Ssl, list: Text) -> c_int {
    ssl.has_own_suites.set(true);
    ssl.settings.borrow_mut().set_cipher_list(&list.lossy())
}

#[unsafe(no_mangle)]
extern "C" fn SSL_CTX_set_ciphersuites(context: &Context, list: Text) -> c_int {
    context.state().settings.set_ciphersuites(&list.lossy())
}
