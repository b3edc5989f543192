//! The many operations behind `SSL_ctrl` and its kin, by the names of OpenSSL's `SSL_CTRL_*`.

use std::ffi::{CStr, c_int, c_long, c_void};
use std::ptr::null;

use tls_client::suites::GROUPS;
use tls_link::TLS_1_3;

use crate::connection::Ssl;
use crate::context::{Context, HelloCallback, PlainCallback};
use crate::credentials::Chain;
use crate::crypto::{self, Counted, Owned, Stack, X509, bytes, lend};
use crate::error::{Reason, raise, unsupported};
use crate::settings::Settings;

const SET_TMP_DH: c_int = 3;
const GET_NUM_RENEGOTIATIONS: c_int = 10;
const GET_TOTAL_RENEGOTIATIONS: c_int = 12;
const EXTRA_CHAIN_CERT: c_int = 14;
const MODE: c_int = 33;
const SET_READ_AHEAD: c_int = 41;
const SET_SESS_CACHE_SIZE: c_int = 42;
const SET_SESS_CACHE_MODE: c_int = 44;
const GET_SESS_CACHE_MODE: c_int = 45;
const SET_TLSEXT_SERVERNAME_CB: c_int = 53;
const SET_TLSEXT_SERVERNAME_ARG: c_int = 54;
const SET_TLSEXT_HOSTNAME: c_int = 55;
const SET_TLSEXT_STATUS_REQ_CB: c_int = 63;
const SET_TLSEXT_STATUS_REQ_CB_ARG: c_int = 64;
const GET_TLSEXT_STATUS_REQ_EXTS: c_int = 66;
const SET_TLSEXT_STATUS_REQ_OCSP_RESP: c_int = 71;
const GET_RI_SUPPORT: c_int = 76;
const CLEAR_MODE: c_int = 78;
const GET_EXTRA_CHAIN_CERTS: c_int = 82;
const CLEAR_EXTRA_CHAIN_CERTS: c_int = 83;
const CHAIN: c_int = 88;
const GET_GROUPS: c_int = 90;
const SET_GROUPS: c_int = 91;
const SET_GROUPS_LIST: c_int = 92;
const GET_RAW_CIPHERLIST: c_int = 110;
const SELECT_CURRENT_CERT: c_int = 116;
const SET_CURRENT_CERT: c_int = 117;
const SET_DH_AUTO: c_int = 118;
const SET_MIN_PROTO_VERSION: c_int = 123;
const SET_MAX_PROTO_VERSION: c_int = 124;
const GET_MIN_PROTO_VERSION: c_int = 130;
const GET_MAX_PROTO_VERSION: c_int = 131;
const GET_NEGOTIATED_GROUP: c_int = 134;

#[unsafe(no_mangle)]
unsafe extern "C" fn SSL_CTX_ctrl(
    context: Option<&Context>,
    command: c_int,
    number: c_long,
    pointer: *mut c_void,
) -> c_long {
    let Some(context) = context else { return 0 };
    let state = &mut *context.state();
    match command {
        // The enclave's cache has one size.
        SET_SESS_CACHE_SIZE => return 8192,
        SET_SESS_CACHE_MODE => return std::mem::replace(&mut state.cache_mode, number),
        GET_SESS_CACHE_MODE => return state.cache_mode,
        SET_TLSEXT_SERVERNAME_ARG => state.callbacks.server_name.1 = pointer,
        SET_TLSEXT_STATUS_REQ_CB_ARG => state.callbacks.status.1 = pointer,
        CLEAR_EXTRA_CHAIN_CERTS => state.extra_chain = None,
        EXTRA_CHAIN_CERT => {
            // SAFETY: the caller gives up a certificate.
            Chain::extend(&mut state.extra_chain, unsafe {
                Owned::adopt(&*pointer.cast())
            });
        }
        GET_EXTRA_CHAIN_CERTS => {
            let own = state
                .settings
                .credentials
                .slot()
                .chain
                .as_ref()
                .filter(|_| number == 0);
            let chain = state
                .extra_chain
                .as_ref()
                .or(own)
                .map(|chain| &*chain.stack);
            // SAFETY: the caller has a place for it.
            unsafe { pointer.cast::<*const Stack<X509>>().write(lend(chain)) };
        }
        _ => {
            // SAFETY: the contract is the same.
            return unsafe {
                set(
                    &mut state.settings,
                    "SSL_CTX_ctrl",
                    command,
                    number,
                    pointer,
                )
            };
        }
    }
    1
}

#[unsafe(no_mangle)]
unsafe extern "C" fn SSL_CTX_callback_ctrl(
    context: &Context,
    command: c_int,
    callback: *const c_void,
) -> c_long {
    use std::mem::transmute;
    let callbacks = &mut context.state().callbacks;
    // SAFETY: each command says what type its callback has.
    unsafe {
        match command {
            SET_TLSEXT_SERVERNAME_CB => {
                callbacks.server_name.0 =
                    transmute::<*const c_void, Option<HelloCallback>>(callback)
            }
            SET_TLSEXT_STATUS_REQ_CB => {
                callbacks.status.0 = transmute::<*const c_void, Option<PlainCallback>>(callback)
            }
            _ => return unsupported(format_args!("SSL_CTX_callback_ctrl {command}")).into(),
        }
    }
    1
}

#[unsafe(no_mangle)]
unsafe extern "C" fn SSL_ctrl(
    ssl: &Ssl,
    command: c_int,
    number: c_long,
    pointer: *mut c_void,
) -> c_long {
    const SUPPORTED_GROUPS: u16 = 10;
    match command {
        GET_NUM_RENEGOTIATIONS | GET_TOTAL_RENEGOTIATIONS | GET_RI_SUPPORT => 0,
        GET_NEGOTIATED_GROUP => ssl
            .agreed
            .get()
            .and_then(|agreed| agreed.group)
            .map_or(0, nid)
            .into(),
        SET_TLSEXT_HOSTNAME => {
            // SAFETY: it is a string.
            let name = (!pointer.is_null()).then(|| unsafe { CStr::from_ptr(pointer.cast()) });
            ssl.server_name.replace(name.map(Into::into));
            1
        }
        SET_TLSEXT_STATUS_REQ_OCSP_RESP => {
            // SAFETY: the caller gives up that many bytes of libcrypto's.
            unsafe {
                ssl.status.replace(bytes(pointer.cast(), number).into());
                crypto::CRYPTO_free(pointer.cast(), c"".as_ptr(), 0);
            }
            1
        }
        GET_TLSEXT_STATUS_REQ_EXTS => {
            // SAFETY: the caller has a place for a list, of which we keep none.
            unsafe { pointer.cast::<*const c_void>().write(null()) };
            1
        }
        GET_RAW_CIPHERLIST if pointer.is_null() => 2,
        GET_RAW_CIPHERLIST => ssl.hello.get().map_or(0, |hello| {
            // SAFETY: the caller has a place for it.
            unsafe {
                pointer
                    .cast::<*const u8>()
                    .write(hello.raw_suites().as_ptr())
            };
            hello.raw_suites().len() as c_long
        }),
        GET_GROUPS => {
            let groups = ssl.hello.get().map(|hello| hello.numbers(SUPPORTED_GROUPS));
            let nids = Vec::from_iter(groups.into_iter().flatten().map(nid));
            if !pointer.is_null() {
                // SAFETY: the caller has asked how many there are, and made room.
                unsafe {
                    pointer
                        .cast::<c_int>()
                        .copy_from_nonoverlapping(nids.as_ptr(), nids.len())
                };
            }
            nids.len() as c_long
        }
        // SAFETY: the contract is the same.
        _ => unsafe {
            set(
                &mut ssl.settings.borrow_mut(),
                "SSL_ctrl",
                command,
                number,
                pointer,
            )
        },
    }
}

fn nid(number: u16) -> c_int {
    const UNKNOWN: c_int = 0x100_0000;
    let group = GROUPS.iter().find(|group| group.number == number);
    group.map_or(UNKNOWN | c_int::from(number), |group| group.nid)
}

/// The commands that both take.
unsafe fn set(
    own: &mut Settings,
    function: &str,
    command: c_int,
    number: c_long,
    pointer: *mut c_void,
) -> c_long {
    const FIRST: c_long = 1;
    const NEXT: c_long = 2;
    let credentials = &mut own.credentials;
    let outcome = match command {
        MODE | CLEAR_MODE => {
            own.mode = if command == MODE {
                own.mode | number
            } else {
                own.mode & !number
            };
            return own.mode;
        }
        SET_READ_AHEAD => std::mem::replace(&mut own.reads_ahead, number != 0).into(),
        // These are for DHE suites, which no cipher list selects here.
        SET_TMP_DH | SET_DH_AUTO => 1,
        GET_MIN_PROTO_VERSION => own.min_version.into(),
        GET_MAX_PROTO_VERSION => own.max_version.into(),
        SET_MIN_PROTO_VERSION => set_version(&mut own.min_version, number),
        SET_MAX_PROTO_VERSION => set_version(&mut own.max_version, number),
        SET_GROUPS if number > 0 => {
            // SAFETY: the caller has that many.
            own.set_groups(unsafe { std::slice::from_raw_parts(pointer.cast(), number as usize) })
        }
        SET_GROUPS_LIST => {
            // SAFETY: it is a string.
            own.set_group_list(&unsafe { CStr::from_ptr(pointer.cast()) }.to_string_lossy())
        }
        CHAIN => {
            // SAFETY: it is null or a stack, which the caller gives up unless the number is 1.
            let stack =
                unsafe { pointer.cast::<Stack<X509>>().as_ref() }.map(|stack| match number {
                    // SAFETY: as above.
                    0 => unsafe { Owned::adopt(stack) },
                    _ => Stack::of(stack.iter().map(X509::share)),
                });
            credentials.slot().chain = stack.map(Chain::new);
            1
        }
        // SAFETY: it is null or a certificate.
        SELECT_CURRENT_CERT => unsafe { pointer.cast::<X509>().as_ref() }
            .is_some_and(|it| {
                credentials.select(|_, leaf| crypto::X509_cmp(&leaf.certificate, it) == 0)
            })
            .into(),
        SET_CURRENT_CERT if number == FIRST || number == NEXT => {
            let least = if number == FIRST {
                0
            } else {
                credentials.current + 1
            };
            credentials.select(|slot, _| slot >= least).into()
        }
        _ => unsupported(format_args!("{function} {command}")),
    };
    outcome.into()
}

fn set_version(bound: &mut u16, number: c_long) -> c_int {
    match u16::try_from(number) {
        Ok(version @ (0 | 0x0300..=TLS_1_3)) => *bound = version,
        _ => {
            return raise(
                Reason::BAD_VALUE,
                format_args!("there is no version {number:#x}"),
            );
        }
    }
    1
}
