//! The life of a connection, and what it is attached to.

use std::ffi::{c_int, c_void};
use std::mem::ManuallyDrop;
use std::sync::Arc;

use crate::connection::Ssl;
use crate::context::{Context, Handle, Side};
use crate::crypto::{self, Bio, Counted, Owned, lend};
use crate::ex_data::{CRYPTO_get_ex_data, CRYPTO_set_ex_data, Class};
use crate::session::Session;

#[unsafe(no_mangle)]
extern "C" fn SSL_new(context: ManuallyDrop<Option<Handle>>) -> Option<Box<Ssl>> {
    context.as_ref().map(Ssl::new)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn SSL_free(ssl: *mut Ssl) {
    // SAFETY: it is null, or the caller gives up what `SSL_new` made. The destructors may use it.
    unsafe {
        let Some(whole) = ssl.as_ref() else { return };
        whole.ex_data.destroy(Class::Ssl, whole);
        whole.transport.reader.take();
        whole.transport.writer.take();
        drop(Box::from_raw(ssl));
    }
}

#[unsafe(no_mangle)]
extern "C" fn SSL_set_ex_data(ssl: &Ssl, at: c_int, value: *mut c_void) -> c_int {
    CRYPTO_set_ex_data(&ssl.ex_data, at, value)
}

#[unsafe(no_mangle)]
extern "C" fn SSL_get_ex_data(ssl: &Ssl, at: c_int) -> *mut c_void {
    CRYPTO_get_ex_data(&ssl.ex_data, at)
}

#[unsafe(no_mangle)]
extern "C" fn SSL_get_SSL_CTX(ssl: &Ssl) -> *const Context {
    ssl.context_pointer()
}

#[unsafe(no_mangle)]
extern "C" fn SSL_set_SSL_CTX(ssl: &Ssl, context: ManuallyDrop<Option<Handle>>) -> *const Context {
    ssl.switch_context(context.as_ref());
    ssl.context_pointer()
}

#[unsafe(no_mangle)]
extern "C" fn SSL_set_accept_state(ssl: &Ssl) {
    ssl.side.set(Some(Side::Server));
}

#[unsafe(no_mangle)]
extern "C" fn SSL_set_connect_state(ssl: &Ssl) {
    ssl.side.set(Some(Side::Client));
}

#[unsafe(no_mangle)]
extern "C" fn SSL_is_server(ssl: &Ssl) -> c_int {
    ssl.is_server().into()
}

#[unsafe(no_mangle)]
extern "C" fn SSL_set_fd(ssl: &Ssl, fd: c_int) -> c_int {
    let bio = crypto::made(crypto::BIO_new_socket(fd, 0));
    ssl.transport.reader.replace(Some(bio.clone()));
    ssl.transport.writer.replace(Some(bio));
    1
}

/// The caller gives a count for each BIO that is new in its place, but one for both if they are the same.
#[unsafe(no_mangle)]
extern "C" fn SSL_set_bio(ssl: &Ssl, reader: Option<&Bio>, writer: Option<&Bio>) {
    let (had_reader, had_writer) = (SSL_get_rbio(ssl), SSL_get_wbio(ssl));
    let (to_read, to_write) = (lend(reader), lend(writer));
    let gives_writer = to_write != had_writer && to_write != to_read;
    let gives_reader = to_read != had_reader && (to_read != to_write || to_write != had_writer);
    ssl.transport.reader.replace(reader.map(Bio::share));
    ssl.transport.writer.replace(writer.map(Bio::share));
    for bio in [
        reader.filter(|_| gives_reader),
        writer.filter(|_| gives_writer),
    ]
    .into_iter()
    .flatten()
    {
        // SAFETY: the caller has given us that count.
        drop(unsafe { Owned::adopt(bio) });
    }
}

#[unsafe(no_mangle)]
extern "C" fn SSL_get_rbio(ssl: &Ssl) -> *const Bio {
    lend(ssl.transport.reader.borrow().as_deref())
}

#[unsafe(no_mangle)]
extern "C" fn SSL_get_wbio(ssl: &Ssl) -> *const Bio {
    lend(ssl.transport.writer.borrow().as_deref())
}

#[unsafe(no_mangle)]
extern "C" fn SSL_get_session(ssl: &Ssl) -> *const Session {
    ssl.session
        .borrow()
        .as_ref()
        .map_or(std::ptr::null(), Arc::as_ptr)
}

#[unsafe(no_mangle)]
extern "C" fn SSL_get1_session(ssl: &Ssl) -> *const Session {
    ssl.session
        .borrow()
        .clone()
        .map_or(std::ptr::null(), Arc::into_raw)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn SSL_set_session(ssl: &Ssl, session: *const Session) -> c_int {
    // SAFETY: the caller has a count.
    ssl.session
        .replace((!session.is_null()).then(|| unsafe { Session::share(session) }));
    1
}
