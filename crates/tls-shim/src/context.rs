//! `SSL_CTX`: what a server's connections start from. Its threads share one.

use std::ffi::{c_int, c_long, c_uint, c_void};
use std::mem::ManuallyDrop;
use std::ops::Deref;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use crate::connection::Ssl;
use crate::credentials::Chain;
use crate::crypto::{self, Key, Name, Owned, PasswordCallback, Stack, Store, Verification, X509};
use crate::ex_data::{Class, ExData};
use crate::session::Session;
use crate::settings::Settings;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Side {
    Client,
    Server,
}

pub(crate) mod cache {
    pub(crate) const CLIENT: i64 = 1;
    pub(crate) const SERVER: i64 = 2;
    pub(crate) const NO_INTERNAL_STORE: i64 = 0x200;
}

pub(crate) struct Context {
    pub(crate) side: Option<Side>,
    pub(crate) store: Owned<Store>,
    pub(crate) ex_data: ExData,
    state: Mutex<State>,
}

// SAFETY: OpenSSL's contract leaves it to the server to guard its own pointers and extra data.
unsafe impl Send for Context {}
// SAFETY: as above.
unsafe impl Sync for Context {}

pub(crate) struct State {
    pub(crate) settings: Settings,
    pub(crate) callbacks: Callbacks,
    /// For a certificate that has no chain of its own.
    pub(crate) extra_chain: Option<Arc<Chain>>,
    /// Those that a client is asked for a certificate from.
    pub(crate) authorities: Option<Owned<Stack<Name>>>,
    pub(crate) cache_mode: c_long,
    pub(crate) timeout: c_long,
}

/// What a callback is to be given back.
pub(crate) type Argument = *mut c_void;
pub(crate) type HelloCallback = extern "C" fn(&Ssl, &mut c_int, Argument) -> c_int;
pub(crate) type PlainCallback = extern "C" fn(&Ssl, Argument) -> c_int;
pub(crate) type InfoCallback = extern "C" fn(&Ssl, c_int, c_int);
pub(crate) type ChainCallback = extern "C" fn(&Verification, Argument) -> c_int;
pub(crate) type SessionCallback = extern "C" fn(&Ssl, *const Session) -> c_int;
pub(crate) type AlpnCallback =
    extern "C" fn(&Ssl, &mut *const u8, &mut u8, *const u8, c_uint, Argument) -> c_int;
pub(crate) type ClientCertificateCallback =
    extern "C" fn(&Ssl, &mut Option<Owned<X509>>, &mut Option<Owned<Key>>) -> c_int;

#[derive(Clone, Copy, Default)]
pub(crate) struct Callbacks {
    pub(crate) hello: (Option<HelloCallback>, Argument),
    pub(crate) server_name: (Option<HelloCallback>, Argument),
    pub(crate) certificate: (Option<PlainCallback>, Argument),
    pub(crate) status: (Option<PlainCallback>, Argument),
    pub(crate) alpn: (Option<AlpnCallback>, Argument),
    pub(crate) chain: (Option<ChainCallback>, Argument),
    pub(crate) password: (Option<PasswordCallback>, Argument),
    pub(crate) client_certificate: Option<ClientCertificateCallback>,
    pub(crate) new_session: Option<SessionCallback>,
    pub(crate) info: Option<InfoCallback>,
}

impl Context {
    pub(crate) fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn callbacks(&self) -> Callbacks {
        self.state().callbacks
    }
}

/// A counted reference, which C has as a pointer to the context.
#[repr(transparent)]
pub(crate) struct Handle(std::ptr::NonNull<Context>);

impl Handle {
    pub(crate) fn new(side: Option<Side>) -> Self {
        let handle = Self::from(Arc::new(Context {
            side,
            store: crypto::made(crypto::X509_STORE_new()),
            ex_data: ExData::new(),
            state: Mutex::new(State {
                settings: Settings::default(),
                callbacks: Callbacks::default(),
                extra_chain: None,
                authorities: None,
                cache_mode: cache::SERVER,
                timeout: 7200,
            }),
        }));
        handle.ex_data.construct(Class::Context, &*handle);
        handle
    }

    fn from(context: Arc<Context>) -> Self {
        Self(crypto::made(std::ptr::NonNull::new(
            Arc::into_raw(context).cast_mut(),
        )))
    }

    fn arc(&self) -> ManuallyDrop<Arc<Context>> {
        // SAFETY: the pointer came from `into_raw`, and the count is left as it is.
        ManuallyDrop::new(unsafe { Arc::from_raw(self.0.as_ptr()) })
    }
}

impl Clone for Handle {
    fn clone(&self) -> Self {
        Self::from(Arc::clone(&self.arc()))
    }
}

impl Deref for Handle {
    type Target = Context;

    fn deref(&self) -> &Context {
        // SAFETY: our count keeps it alive.
        unsafe { self.0.as_ref() }
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        drop(ManuallyDrop::into_inner(self.arc()));
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        self.ex_data.destroy(Class::Context, self);
    }
}
