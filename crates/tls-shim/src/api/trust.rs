//! Whom to trust, and what is known of the peer's certificates.

use std::ffi::{c_int, c_long};

use crate::connection::Ssl;
use crate::context::Context;
use crate::crypto::{self, Name, Owned, Param, Stack, Store, Text, X509, lend, made};

#[unsafe(no_mangle)]
extern "C" fn SSL_CTX_get_cert_store(context: &Context) -> &Store {
    &context.store
}

#[unsafe(no_mangle)]
extern "C" fn SSL_CTX_set_default_verify_paths(context: &Context) -> c_int {
    crypto::X509_STORE_set_default_paths(&context.store)
}

#[unsafe(no_mangle)]
extern "C" fn SSL_CTX_load_verify_file(context: &Context, path: Text) -> c_int {
    // SAFETY: it is a string.
    path.get().map_or(0, |path| unsafe {
        crypto::X509_STORE_load_file(&context.store, path.as_ptr())
    })
}

#[unsafe(no_mangle)]
extern "C" fn SSL_CTX_load_verify_dir(context: &Context, path: Text) -> c_int {
    // SAFETY: it is a string.
    path.get().map_or(0, |path| unsafe {
        crypto::X509_STORE_load_path(&context.store, path.as_ptr())
    })
}

#[unsafe(no_mangle)]
extern "C" fn SSL_CTX_load_verify_locations(context: &Context, file: Text, folder: Text) -> c_int {
    let (has_file, has_folder) = (file.get().is_some(), folder.get().is_some());
    let is_loaded = (has_file || has_folder)
        && (!has_file || SSL_CTX_load_verify_file(context, file) == 1)
        && (!has_folder || SSL_CTX_load_verify_dir(context, folder) == 1);
    is_loaded.into()
}

#[unsafe(no_mangle)]
extern "C" fn SSL_add_file_cert_subjects_to_stack(names: &Stack<Name>, path: Text) -> c_int {
    let Some(all) = path.get().and_then(X509::read_all) else {
        return 0;
    };
    for name in all.iter().map(|one| crypto::X509_get_subject_name(one)) {
        if names
            .iter()
            .all(|other| crypto::X509_NAME_cmp(name, other) != 0)
        {
            names.push(made(crypto::X509_NAME_dup(name)));
        }
    }
    1
}

#[unsafe(no_mangle)]
extern "C" fn SSL_load_client_CA_file(path: Text) -> Option<Owned<Stack<Name>>> {
    Some(Stack::of([])).filter(|names| SSL_add_file_cert_subjects_to_stack(names, path) == 1)
}

#[unsafe(no_mangle)]
extern "C" fn SSL_dup_CA_list(names: Option<&Stack<Name>>) -> Owned<Stack<Name>> {
    let names = names.into_iter().flat_map(Stack::iter);
    Stack::of(names.map(|name| made(crypto::X509_NAME_dup(name))))
}

#[unsafe(no_mangle)]
extern "C" fn SSL_CTX_set_client_CA_list(context: &Context, names: Option<Owned<Stack<Name>>>) {
    context.state().authorities = names;
}

#[unsafe(no_mangle)]
extern "C" fn SSL_CTX_get_client_CA_list(context: &Context) -> *const Stack<Name> {
    lend(context.state().authorities.as_deref())
}

/// A client is not told of those that the server has named.
#[unsafe(no_mangle)]
extern "C" fn SSL_get_client_CA_list(ssl: &Ssl) -> *const Stack<Name> {
    lend(
        ssl.context()
            .state()
            .authorities
            .as_deref()
            .filter(|_| ssl.is_server()),
    )
}

#[unsafe(no_mangle)]
extern "C" fn SSL_get0_param(ssl: &Ssl) -> &Param {
    ssl.param
        .get_or_init(|| made(crypto::X509_VERIFY_PARAM_new()))
}

#[unsafe(no_mangle)]
extern "C" fn SSL_get1_peer_certificate(ssl: Option<&Ssl>) -> Option<Owned<X509>> {
    ssl?.peer.leaf.get().cloned()
}

#[unsafe(no_mangle)]
extern "C" fn SSL_get_peer_cert_chain(ssl: Option<&Ssl>) -> Option<&Stack<X509>> {
    ssl?.peer.sent.get().map(|chain| &**chain)
}

#[unsafe(no_mangle)]
extern "C" fn SSL_get0_verified_chain(ssl: &Ssl) -> Option<&Stack<X509>> {
    ssl.peer.verified.get().map(|chain| &**chain)
}

#[unsafe(no_mangle)]
extern "C" fn SSL_get_verify_result(ssl: &Ssl) -> c_long {
    ssl.peer.result.get()
}

#[unsafe(no_mangle)]
extern "C" fn SSL_set_verify_result(ssl: &Ssl, result: c_long) {
    ssl.peer.result.set(result);
}
