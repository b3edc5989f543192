//! Entries for libcrypto's queue of errors. Servers choose what to do, and to log, by their reasons.

use std::ffi::{CStr, CString, c_char, c_int};
use std::fmt::Display;
use std::sync::Once;

use tls_link::{Cause, Failure};

const LIBRARY: c_int = 20;

/// libssl's numbers, and one of our own.
#[derive(Clone, Copy)]
pub(crate) struct Reason(c_int);

macro_rules! reasons {
    ($($name:ident $number:literal $text:literal,)*) => {
        impl Reason {
            $(pub(crate) const $name: Self = Self($number);)*
        }

        const TEXTS: &[(c_int, &CStr)] = &[(0, c"SSL routines"), $(($number, $text),)*];
    };
}

reasons! {
    BAD_SIGNATURE 123 c"bad signature",
    BAD_WRITE_RETRY 127 c"bad write retry",
    BIO_NOT_SET 128 c"bio not set",
    VERIFY_FAILED 134 c"certificate verify failed",
    SIDE_NOT_SET 144 c"connection type not set",
    HTTP_REQUEST 156 c"http request",
    LENGTH_MISMATCH 159 c"length mismatch",
    NO_CERTIFICATE 177 c"no certificate assigned",
    NO_CIPHER_MATCH 185 c"no cipher match",
    NO_PRIVATE_KEY 190 c"no private key assigned",
    NO_PROTOCOLS 191 c"no protocols available",
    NO_SHARED_CIPHER 193 c"no shared cipher",
    NO_PEER_CERTIFICATE 199 c"peer did not return a certificate",
    IS_SHUT_DOWN 207 c"protocol is shutdown",
    CALLBACK_FAILED 234 c"callback failed",
    NO_APPLICATION_PROTOCOL 235 c"no application protocol",
    UNEXPECTED_MESSAGE 244 c"unexpected message",
    UNSUPPORTED_PROTOCOL 258 c"unsupported protocol",
    WRONG_VERSION 267 c"wrong version number",
    BAD_LENGTH 271 c"bad length",
    BAD_RECORD_MAC 281 c"decryption failed or bad record mac",
    UNEXPECTED_EOF 294 c"unexpected eof while reading",
    BAD_VALUE 384 c"bad value",
    IN_HANDSHAKE 407 c"shutdown while in init",
    ENCLAVE 900 c"enclave unavailable",
}

impl Reason {
    /// libcrypto's `ERR_R_UNSUPPORTED`.
    const UNSUPPORTED: Self = Self(2 << 18 | 268);
    const FIRST_ALERT: c_int = 1000;

    pub(crate) fn of(failure: &Failure) -> Self {
        match failure.cause {
            Cause::Daemon | Cause::NoKey => Self::ENCLAVE,
            Cause::Alert(alert) => Self(Self::FIRST_ALERT + c_int::from(alert)),
            Cause::Version => Self::UNSUPPORTED_PROTOCOL,
            Cause::Incompatible => Self::NO_SHARED_CIPHER,
            Cause::NoCertificate => Self::NO_PEER_CERTIFICATE,
            Cause::Signature => Self::BAD_SIGNATURE,
            Cause::Decryption => Self::BAD_RECORD_MAC,
            Cause::Protocol => Self::UNEXPECTED_MESSAGE,
        }
    }
}

#[repr(C)]
struct Entry(u64, *const c_char);

unsafe extern "C" {
    safe fn ERR_new();
    fn ERR_set_debug(file: *const c_char, line: c_int, function: *const c_char);
    fn ERR_set_error(library: c_int, reason: c_int, format: *const c_char, ...);
    fn ERR_load_strings_const(entries: *const Entry) -> c_int;
}

pub(crate) fn load_strings() {
    static ONCE: Once = Once::new();
    ONCE.call_once(|| {
        let alerts = (0..=120).map(|alert| (Reason::FIRST_ALERT + alert, c"alert from the peer"));
        let entries = (TEXTS.iter().copied().chain(alerts))
            .map(|(reason, text)| Entry((LIBRARY << 23 | reason) as u64, text.as_ptr()))
            .chain([Entry(0, std::ptr::null())]);
        // SAFETY: the list ends as it must, and lasts for ever.
        unsafe { ERR_load_strings_const(Vec::from_iter(entries).leak().as_ptr()) };
    });
}

/// Queues an error, and gives the 0 by which most functions fail.
pub(crate) fn raise(reason: Reason, detail: impl Display) -> c_int {
    load_strings();
    let detail = detail.to_string().replace(char::is_control, " ");
    let detail = CString::new(detail).unwrap_or_default();
    ERR_new();
    // SAFETY: each is a string, which libcrypto copies.
    unsafe {
        ERR_set_debug(c"sealion-tls".as_ptr(), 0, c"".as_ptr());
        ERR_set_error(LIBRARY, reason.0, c"%s".as_ptr(), detail.as_ptr());
    }
    0
}

pub(crate) fn unsupported(what: impl Display) -> c_int {
    raise(
        Reason::UNSUPPORTED,
        format_args!("sealion-tls does not support {what}"),
    )
}

/// For what a server would not log by default, or cannot be told.
pub(crate) fn log(text: impl Display) {
    use std::io::Write;
    let _ = std::io::stderr().write_all(format!("sealion-tls: {text}\n").as_bytes());
}
