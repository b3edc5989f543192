//! Judges the peer's certificates with libcrypto, under the server's own store and callbacks.

use std::cell::{OnceCell, RefCell};
use std::ffi::{c_int, c_long};

use tls_link::{Action, TLS_1_3};

use super::{Ssl, Stop};
use crate::crypto::{self, Counted, Owned, Stack, Verification, X509, made};
use crate::error::Reason;
use crate::ex_data::SSL_get_ex_data_X509_STORE_CTX_idx;
use crate::settings::verify;
use crate::shared::Shared;

const BAD_CERTIFICATE: u8 = 42;
/// `X509_V_ERR_UNSPECIFIED`.
const UNSPECIFIED: c_long = 1;

#[derive(Default)]
pub(crate) struct Peer {
    pub(super) unjudged: RefCell<Vec<Vec<u8>>>,
    pub(crate) leaf: OnceCell<Owned<X509>>,
    /// As it was sent. In a server it lacks the leaf.
    pub(crate) sent: OnceCell<Owned<Stack<X509>>>,
    pub(crate) verified: OnceCell<Owned<Stack<X509>>>,
    pub(crate) result: Shared<c_long>,
}

impl Ssl {
    pub(super) fn judge_peer(&self) -> Result<(), Stop> {
        let chain = self.peer.unjudged.take();
        if chain.is_empty() {
            return Ok(());
        }
        let chain: Option<Vec<_>> = chain.iter().map(|der| X509::parse(der)).collect();
        let Some(chain) = chain else {
            return Err(self.refuse(BAD_CERTIFICATE, "a certificate cannot be read"));
        };
        crypto::ERR_set_mark();
        let is_trusted = self.verify(&chain[0], &Stack::of(chain.iter().cloned()));
        crypto::ERR_pop_to_mark();
        if !is_trusted && self.settings.borrow().verify_mode & verify::PEER != 0 {
            let result = self.peer.result.get();
            let cause = crypto::X509_verify_cert_error_string(result).lossy();
            return Err(self.refuse(alert_for(result), &cause));
        }
        self.peer.leaf.get_or_init(|| chain[0].share());
        let sent = chain.into_iter().skip(self.is_server().into());
        self.peer.sent.get_or_init(|| Stack::of(sent));
        Ok(())
    }

    fn verify(&self, leaf: &X509, all: &Stack<X509>) -> bool {
        self.peer.result.set(UNSPECIFIED);
        let context = self.context();
        let verification = made(crypto::X509_STORE_CTX_new());
        let purpose = if self.is_server() {
            c"ssl_client"
        } else {
            c"ssl_server"
        };
        let (at, ssl) = (
            SSL_get_ex_data_X509_STORE_CTX_idx(),
            std::ptr::from_ref(self).cast(),
        );
        // SAFETY: all that it is given outlives it.
        let is_ready = unsafe {
            crypto::X509_STORE_CTX_init(&verification, &context.store, leaf, all) == 1
                && crypto::X509_STORE_CTX_set_ex_data(&verification, at, ssl) == 1
                && crypto::X509_STORE_CTX_set_default(&verification, purpose.as_ptr()) == 1
        };
        if !is_ready || !self.configure(&verification) {
            return false;
        }
        let outcome = match context.callbacks().chain {
            (Some(callback), argument) => callback(&verification, argument),
            (None, _) => crypto::X509_verify_cert(&verification),
        };
        self.peer
            .result
            .set(crypto::X509_STORE_CTX_get_error(&verification).into());
        if let Some(chain) = crypto::X509_STORE_CTX_get1_chain(&verification) {
            self.peer.verified.get_or_init(|| chain);
        }
        outcome > 0
    }

    fn configure(&self, verification: &Verification) -> bool {
        let own = self.settings.borrow();
        let param = crypto::X509_STORE_CTX_get0_param(verification);
        crypto::X509_VERIFY_PARAM_set_auth_level(param, c_int::from(own.security_level));
        if own.verify_depth >= 0 {
            crypto::X509_VERIFY_PARAM_set_depth(param, own.verify_depth);
        }
        if let Some(callback) = own.verify_callback {
            crypto::X509_STORE_CTX_set_verify_cb(verification, callback);
        }
        self.param
            .get()
            .is_none_or(|ours| crypto::X509_VERIFY_PARAM_set1(param, ours) == 1)
    }

    /// Ends the handshake. What the enclave has just made is sent only if the alert must follow it.
    fn refuse(&self, alert: u8, cause: &str) -> Stop {
        match self.agreed.get().filter(|_| self.is_server()) {
            Some(agreed) if agreed.version == TLS_1_3 => drop(self.call(Action::Refuse(alert))),
            // In a resumed TLS 1.2 session, we have finished first.
            Some(agreed) if agreed.is_resumed => {}
            _ => return self.abort_plainly(alert, Reason::VERIFY_FAILED, cause),
        }
        self.abort(Reason::VERIFY_FAILED, cause)
    }
}

/// For one of `X509_V_ERR_*`.
fn alert_for(result: c_long) -> u8 {
    const UNSUPPORTED_CERTIFICATE: u8 = 43;
    const REVOKED: u8 = 44;
    const EXPIRED: u8 = 45;
    const UNKNOWN_AUTHORITY: u8 = 48;
    match result {
        26 => UNSUPPORTED_CERTIFICATE,
        23 => REVOKED,
        10 | 12 => EXPIRED,
        2 | 3 | 18..=22 | 25 | 79 => UNKNOWN_AUTHORITY,
        _ => BAD_CERTIFICATE,
    }
}
