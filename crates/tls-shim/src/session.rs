//! `SSL_SESSION`. A client's is a random name for what the enclave keeps, and holds no secret.

use std::ffi::{CStr, CString, c_char, c_int, c_long, c_uint};
use std::sync::Arc;
use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::UNIX_EPOCH;

use crate::crypto::{self, bytes};
use crate::error::{Reason, raise};

/// Comes before the name in the encoded form, and says what version that is.
const MAGIC: &[u8] = b"sealion-tls session 1\n";

pub(crate) struct Session {
    /// A server's has none.
    pub(crate) lineage: Option<[u8; 32]>,
    host_name: Option<CString>,
    time: c_long,
    timeout: AtomicI64,
}

impl Session {
    pub(crate) fn new(
        lineage: Option<[u8; 32]>,
        host_name: Option<CString>,
        timeout: c_long,
    ) -> Arc<Self> {
        Arc::new(Self {
            lineage,
            host_name,
            time: UNIX_EPOCH.elapsed().unwrap_or_default().as_secs() as c_long,
            timeout: timeout.into(),
        })
    }

    pub(crate) fn new_lineage() -> [u8; 32] {
        let mut lineage = [0; 32];
        // SAFETY: it has that length.
        let is_made = unsafe { crypto::RAND_bytes(lineage.as_mut_ptr(), 32) } == 1;
        crypto::made(is_made.then_some(lineage))
    }

    /// # Safety
    /// The pointer is one that we gave out, and still counts.
    pub(crate) unsafe fn share(session: *const Self) -> Arc<Self> {
        // SAFETY: the caller vouches for it.
        unsafe {
            Arc::increment_strong_count(session);
            Arc::from_raw(session)
        }
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn SSL_SESSION_up_ref(session: *const Session) -> c_int {
    // SAFETY: the caller has a count.
    unsafe { Arc::increment_strong_count(session) };
    1
}

#[unsafe(no_mangle)]
pub(crate) unsafe extern "C" fn SSL_SESSION_free(session: *const Session) {
    if !session.is_null() {
        // SAFETY: the caller gives up a count.
        unsafe { Arc::decrement_strong_count(session) };
    }
}

#[unsafe(no_mangle)]
extern "C" fn SSL_SESSION_get_id(session: &Session, len: Option<&mut c_uint>) -> *const u8 {
    let id = session.lineage.as_ref().map_or(&[][..], |lineage| lineage);
    if let Some(len) = len {
        *len = id.len() as c_uint;
    }
    id.as_ptr()
}

#[unsafe(no_mangle)]
extern "C" fn SSL_SESSION_get0_hostname(session: &Session) -> *const c_char {
    session
        .host_name
        .as_deref()
        .map_or(std::ptr::null(), CStr::as_ptr)
}

#[unsafe(no_mangle)]
extern "C" fn SSL_SESSION_get_time(session: Option<&Session>) -> c_long {
    session.map_or(0, |session| session.time)
}

#[unsafe(no_mangle)]
extern "C" fn SSL_SESSION_get_timeout(session: Option<&Session>) -> c_long {
    session.map_or(0, |session| session.timeout.load(Relaxed))
}

/// It is for the server's own cache to honour.
#[unsafe(no_mangle)]
extern "C" fn SSL_SESSION_set_timeout(session: Option<&Session>, seconds: c_long) -> c_long {
    session
        .map(|session| session.timeout.store(seconds, Relaxed))
        .is_some()
        .into()
}

#[unsafe(no_mangle)]
extern "C" fn SSL_SESSION_get_compress_id(_: &Session) -> c_uint {
    0
}

#[unsafe(no_mangle)]
unsafe extern "C" fn i2d_SSL_SESSION(
    session: Option<&Session>,
    out: Option<&mut *mut u8>,
) -> c_int {
    let Some(lineage) = session.and_then(|session| session.lineage) else {
        return crate::error::unsupported("i2d_SSL_SESSION for a server's session");
    };
    let encoded = [MAGIC, &lineage].concat();
    match out {
        Some(out) if out.is_null() => {
            return crate::error::unsupported("i2d_SSL_SESSION without a buffer");
        }
        // SAFETY: the caller has asked for the length first, and made room.
        Some(out) => unsafe {
            out.copy_from_nonoverlapping(encoded.as_ptr(), encoded.len());
            *out = out.add(encoded.len());
        },
        None => {}
    }
    encoded.len() as c_int
}

#[unsafe(no_mangle)]
unsafe extern "C" fn d2i_SSL_SESSION(
    place: Option<&mut *const Session>,
    next: &mut *const u8,
    len: c_long,
) -> *const Session {
    // SAFETY: the caller has that many.
    let encoded = unsafe { bytes(*next, len) };
    let Some((lineage, rest)) = encoded
        .strip_prefix(MAGIC)
        .and_then(<[u8]>::split_first_chunk)
    else {
        raise(Reason::BAD_VALUE, "this is no session of sealion-tls");
        return std::ptr::null();
    };
    *next = rest.as_ptr();
    let session = Arc::into_raw(Session::new(Some(*lineage), None, 7200));
    if let Some(place) = place {
        // SAFETY: the caller gives up what was there.
        unsafe { SSL_SESSION_free(std::mem::replace(place, session)) };
    }
    session
}
