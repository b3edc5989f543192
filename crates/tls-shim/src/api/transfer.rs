//! The calls that move bytes.

use std::ffi::c_int;

use crate::connection::{Ssl, Stage, Stop};
use crate::context::Side;
use crate::crypto::bytes;
use crate::error::{Reason, raise, unsupported};

#[unsafe(no_mangle)]
extern "C" fn SSL_do_handshake(ssl: &Ssl) -> c_int {
    if ssl.owes_handshake.get() {
        unsupported("a second handshake");
        return ssl.conclude(Err(Stop::Failed));
    }
    ssl.conclude(ssl.handshake().map(|()| 1))
}

#[unsafe(no_mangle)]
extern "C" fn SSL_renegotiate(ssl: &Ssl) -> c_int {
    ssl.owes_handshake.set(true);
    unsupported("SSL_renegotiate")
}

#[unsafe(no_mangle)]
extern "C" fn SSL_renegotiate_abbreviated(ssl: &Ssl) -> c_int {
    ssl.owes_handshake.set(true);
    unsupported("SSL_renegotiate_abbreviated")
}

#[unsafe(no_mangle)]
extern "C" fn SSL_accept(ssl: &Ssl) -> c_int {
    shake_as(Side::Server, ssl)
}

#[unsafe(no_mangle)]
extern "C" fn SSL_connect(ssl: &Ssl) -> c_int {
    shake_as(Side::Client, ssl)
}

fn shake_as(side: Side, ssl: &Ssl) -> c_int {
    if ssl.stage.get() == Stage::New {
        ssl.side.set(Some(side));
    }
    SSL_do_handshake(ssl)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn SSL_read(ssl: &Ssl, out: *mut u8, most: c_int) -> c_int {
    // SAFETY: the caller has room for that many.
    ssl.conclude(unsafe { read(ssl, out, most, true) })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn SSL_peek(ssl: &Ssl, out: *mut u8, most: c_int) -> c_int {
    // SAFETY: the caller has room for that many.
    ssl.conclude(unsafe { read(ssl, out, most, false) })
}

unsafe fn read(ssl: &Ssl, out: *mut u8, most: c_int, consumes: bool) -> Result<c_int, Stop> {
    let (most, mut len) = (length(most)?, 0);
    if most == 0 {
        return ssl.handshake().map(|()| 0);
    }
    ssl.read(|plaintext| {
        len = plaintext.len().min(most);
        // SAFETY: the caller vouches for the room.
        unsafe { out.copy_from_nonoverlapping(plaintext.as_ptr(), len) };
        if consumes { len } else { 0 }
    })?;
    Ok(len as c_int)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn SSL_write(ssl: &Ssl, data: *const u8, len: c_int) -> c_int {
    // SAFETY: the caller has that many.
    let written = length(len).and_then(|len| ssl.write(unsafe { bytes(data, len) }));
    ssl.conclude(written.map(|written| written as c_int))
}

fn length(len: c_int) -> Result<usize, Stop> {
    len.try_into().map_err(|_| {
        raise(Reason::BAD_LENGTH, "");
        Stop::Failed
    })
}

#[unsafe(no_mangle)]
extern "C" fn SSL_pending(ssl: &Ssl) -> c_int {
    match ssl.stage.get() {
        Stage::Open => ssl.transport.pending() as c_int,
        _ => 0,
    }
}

#[unsafe(no_mangle)]
extern "C" fn SSL_shutdown(ssl: &Ssl) -> c_int {
    ssl.conclude(ssl.shut_down())
}

#[unsafe(no_mangle)]
extern "C" fn SSL_get_shutdown(ssl: &Ssl) -> c_int {
    ssl.shutdown.get()
}

#[unsafe(no_mangle)]
extern "C" fn SSL_set_shutdown(ssl: &Ssl, flags: c_int) {
    ssl.shutdown.set(flags);
}

#[unsafe(no_mangle)]
extern "C" fn SSL_get_error(ssl: &Ssl, returned: c_int) -> c_int {
    const FAILED: c_int = 1;
    const SYSTEM: c_int = 5;
    match (returned, ssl.last_stop.get()) {
        (1.., _) => 0,
        // A function that is not supported leaves only its error.
        (_, 0) if crate::crypto::ERR_peek_last_error() != 0 => FAILED,
        (_, 0) => SYSTEM,
        (_, stop) => stop,
    }
}
