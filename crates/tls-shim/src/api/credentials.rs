//! Certificates and keys from files.

use std::ffi::c_int;
use std::ptr::null_mut;

use crate::context::Context;
use crate::credentials::Chain;
use crate::crypto::{self, Bio, Key, Owned, Stack, Text, X509};
use crate::error::unsupported;

const PEM: c_int = 1;

#[unsafe(no_mangle)]
extern "C" fn SSL_CTX_use_certificate_file(context: &Context, path: Text, format: c_int) -> c_int {
    if format != PEM {
        return unsupported("SSL_CTX_use_certificate_file for DER");
    }
    let all = path.get().and_then(X509::read_all);
    all.map_or(0, |all| {
        context
            .state()
            .settings
            .credentials
            .use_certificate(&all[0])
    })
}

#[unsafe(no_mangle)]
extern "C" fn SSL_CTX_use_certificate_chain_file(context: &Context, path: Text) -> c_int {
    let Some(mut all) = path.get().and_then(X509::read_all) else {
        return 0;
    };
    let credentials = &mut context.state().settings.credentials;
    if credentials.use_certificate(&all.remove(0)) != 1 {
        return 0;
    }
    credentials.slot().chain = (!all.is_empty()).then(|| Chain::new(Stack::of(all)));
    1
}

#[unsafe(no_mangle)]
extern "C" fn SSL_CTX_use_PrivateKey_file(context: &Context, path: Text, format: c_int) -> c_int {
    if format != PEM {
        return unsupported("SSL_CTX_use_PrivateKey_file for DER");
    }
    let (callback, argument) = context.callbacks().password;
    let key = path.get().and_then(Bio::open).and_then(|file| {
        // SAFETY: the file is open, and the argument is the callback's own.
        unsafe { crypto::PEM_read_bio_PrivateKey(&file, null_mut(), callback, argument) }
    });
    key.map_or(0, |key| context.state().settings.credentials.use_key(&key))
}

/// The parameters are for DHE suites, which no cipher list selects here.
#[unsafe(no_mangle)]
extern "C" fn SSL_CTX_set0_tmp_dh_pkey(_: &Context, _: Option<Owned<Key>>) -> c_int {
    1
}
