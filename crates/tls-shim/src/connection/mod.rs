//! `SSL`: one connection, with a mirror of all that is not secret, so that few calls need the enclave.

mod accept;
mod handshake;
mod peer;
mod transfer;
mod transport;

use std::cell::{Cell, OnceCell, RefCell};
use std::ffi::{CString, c_int, c_void};
use std::fmt::Display;
use std::sync::Arc;

use tls_client::Hello;
use tls_client::suites::Suite;
use tls_link::{Agreed, Failure};

pub(crate) use self::peer::Peer;
use self::transport::Transport;
use crate::context::{Callbacks, Context, Handle, InfoCallback, Side};
use crate::crypto::{Owned, Param};
use crate::error::{Reason, raise};
use crate::ex_data::{Class, ExData};
use crate::session::Session;
use crate::settings::Settings;
use crate::shared::Shared;

pub(crate) const SENT_SHUTDOWN: c_int = 1;
pub(crate) const RECEIVED_SHUTDOWN: c_int = 2;

pub(crate) struct Ssl {
    /// The one that it was made from, which decides how sessions are kept.
    first_context: Handle,
    context: Shared<Handle>,
    pub(crate) ex_data: ExData,
    pub(crate) settings: Shared<Settings>,
    /// If not, they change with the context.
    pub(crate) has_own_suites: Shared<bool>,
    pub(crate) info_callback: Cell<Option<InfoCallback>>,
    pub(crate) param: OnceCell<Owned<Param>>,
    pub(crate) side: Cell<Option<Side>>,
    pub(crate) stage: Shared<Stage>,
    pub(crate) shutdown: Cell<c_int>,
    /// What `SSL_get_error` says.
    pub(crate) last_stop: Shared<c_int>,
    pub(crate) transport: Transport,

    pub(crate) hello: OnceCell<Hello>,
    pub(crate) server_name: Shared<Option<CString>>,
    /// The OCSP response to staple.
    pub(crate) status: RefCell<Vec<u8>>,
    pub(crate) session: Shared<Option<Arc<Session>>>,
    pub(crate) agreed: OnceCell<Agreed>,
    pub(crate) peer: Peer,
    /// Each list that `SSL_get_ciphers` has given out, which a caller may still have.
    pub(crate) cipher_stacks: Shared<Vec<(Vec<&'static Suite>, *mut c_void)>>,
    /// Apache ignores the failure of `SSL_renegotiate`, and judges by the state that follows.
    pub(crate) owes_handshake: Shared<bool>,

    in_enclave: OnceCell<tls_client::Session>,
    /// One that came after plaintext, which is read first.
    deferred: Cell<Option<Failure>>,
    /// How much of the buffer of an unfinished write is in records.
    written: Cell<usize>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Stage {
    New,
    /// The enclave has not heard of it yet.
    Starting,
    Shaking,
    /// Our last flight has still to be written.
    Finishing,
    Open,
    Failed,
}

/// Why a call has not done its work.
#[derive(Clone, Copy)]
pub(crate) enum Stop {
    /// An error is queued.
    Failed,
    WantRead,
    WantWrite,
    WantCertificate,
    /// A BIO has given this, and `errno` says why.
    System(c_int),
    Closed,
    WantHello,
}

impl Ssl {
    pub(crate) fn new(context: &Handle) -> Box<Self> {
        let ssl = Box::new(Self {
            first_context: context.clone(),
            context: context.clone().into(),
            ex_data: ExData::new(),
            settings: context.state().settings.clone().into(),
            has_own_suites: false.into(),
            info_callback: None.into(),
            param: OnceCell::new(),
            side: context.side.into(),
            stage: Stage::New.into(),
            shutdown: 0.into(),
            last_stop: 0.into(),
            transport: Transport::default(),
            hello: OnceCell::new(),
            server_name: None.into(),
            status: RefCell::default(),
            session: None.into(),
            agreed: OnceCell::new(),
            peer: Peer::default(),
            cipher_stacks: Shared::default(),
            owes_handshake: false.into(),
            in_enclave: OnceCell::new(),
            deferred: None.into(),
            written: 0.into(),
        });
        ssl.ex_data.construct(Class::Ssl, &*ssl);
        ssl
    }

    pub(crate) fn context(&self) -> Handle {
        self.context.borrow().clone()
    }

    pub(crate) fn context_pointer(&self) -> *const Context {
        &raw const **self.context.borrow()
    }

    /// As SNI does. The certificates change, and whatever has only followed the old context.
    pub(crate) fn switch_context(&self, next: Option<&Handle>) {
        let next = next.unwrap_or(&self.first_context);
        let old = self.context.replace(next.clone());
        if std::ptr::eq::<Context>(&*old, &**next) {
            return;
        }
        let mut own = self.settings.borrow_mut();
        let has_followed = own.session_context == old.state().settings.session_context;
        let next = &next.state().settings;
        (own.credentials, own.security_level) = (next.credentials.clone(), next.security_level);
        if has_followed {
            own.session_context.clone_from(&next.session_context);
        }
        if !self.has_own_suites.get() {
            own.old_suites.clone_from(&next.old_suites);
            own.new_suites.clone_from(&next.new_suites);
        }
    }

    pub(crate) fn is_server(&self) -> bool {
        self.side.get() != Some(Side::Client)
    }

    fn callbacks(&self) -> Callbacks {
        self.context.borrow().callbacks()
    }

    fn has_option(&self, option: u64) -> bool {
        self.settings.borrow().options & option != 0
    }

    fn fail(&self, reason: Reason, detail: impl Display) -> Stop {
        self.stage.set(Stage::Failed);
        raise(reason, detail);
        Stop::Failed
    }

    /// What a call returns. It leaves the cause for `SSL_get_error`.
    pub(crate) fn conclude(&self, outcome: Result<c_int, Stop>) -> c_int {
        let (returned, cause) = match outcome {
            Ok(count) => (count, 0),
            Err(Stop::Failed) => (-1, 1),
            Err(Stop::WantRead) => (-1, 2),
            Err(Stop::WantWrite) => (-1, 3),
            Err(Stop::WantCertificate) => (-1, 4),
            Err(Stop::System(returned)) => (returned.clamp(-1, 0), 5),
            Err(Stop::Closed) => (0, 6),
            Err(Stop::WantHello) => (-1, 11),
        };
        self.last_stop.set(cause);
        returned
    }
}

impl Drop for Ssl {
    fn drop(&mut self) {
        for (_, stack) in self.cipher_stacks.replace(Vec::new()) {
            // SAFETY: it is ours or null, and its entries are static.
            unsafe { crate::crypto::OPENSSL_sk_free(stack) }
        }
    }
}
