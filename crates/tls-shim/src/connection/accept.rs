//! A server's start: its callbacks see the ClientHello, in OpenSSL's order, and settle what the
//! enclave is to do with it.

use std::ffi::{CString, c_int, c_uint};

use tls_client::suites::Suite;
use tls_client::{BadHello, Hello};
use tls_link::{Action, Blob, ClientAuth, News, Resumption, Server, Settings};

use super::{Ssl, Stop};
use crate::context::cache;
use crate::credentials::RSA;
use crate::crypto::{self, bytes};
use crate::error::Reason;
use crate::settings::{option, verify};

const STATUS_REQUEST: u16 = 5;
const SIGNATURE_ALGORITHMS: u16 = 13;

mod alert {
    pub(super) const HANDSHAKE_FAILURE: u8 = 40;
    pub(super) const DECODE_ERROR: u8 = 50;
    pub(super) const PROTOCOL_VERSION: u8 = 70;
    pub(super) const INTERNAL_ERROR: u8 = 80;
    pub(super) const UNRECOGNIZED_NAME: u8 = 112;
    pub(super) const NO_APPLICATION_PROTOCOL: u8 = 120;
}

/// What the callbacks for extensions return.
mod extension {
    pub(super) const OK: i32 = 0;
    pub(super) const FATAL: i32 = 2;
    pub(super) const NO_ANSWER: i32 = 3;
}

impl Ssl {
    pub(super) fn accept(&self) -> Result<News, Stop> {
        let hello = self.read_hello()?;
        self.show_hello()?;
        let (ours, theirs) = (self.settings.borrow().versions(), hello.versions());
        let Some(version) = ours
            .iter()
            .copied()
            .find(|version| theirs.contains(version))
        else {
            let detail = "the client has no version of TLS that is enabled";
            return Err(self.abort_plainly(
                alert::PROTOCOL_VERSION,
                Reason::UNSUPPORTED_PROTOCOL,
                detail,
            ));
        };
        self.show_server_name()?;
        self.ask_for_certificate()?;
        let suites = self.choose_certificate(hello, version, ours[0]);
        let Some(chosen) = self.chosen().filter(|_| !suites.is_empty()) else {
            let detail = "no certificate goes with a suite that the client offers";
            return Err(self.abort_plainly(
                alert::HANDSHAKE_FAILURE,
                Reason::NO_SHARED_CIPHER,
                detail,
            ));
        };
        self.ask_for_status(hello)?;
        let protocol = self.choose_protocol(hello)?;
        self.begin_session(None);

        let records = self.whole_records()?.unwrap_or_default();
        let (resumption, lifetime) = self.resumption();
        let (own, status) = (self.settings.borrow(), self.status.take());
        let settings = Settings {
            suites,
            groups: own.groups.clone(),
            protocols: protocol.iter().map(|protocol| Blob(protocol)).collect(),
            identity: Some(chosen.identity(&status)),
        };
        let client_auth = match own.verify_mode {
            mode if mode & verify::PEER == 0 => ClientAuth::None,
            mode if mode & verify::FAIL_IF_NONE == 0 => ClientAuth::Optional,
            _ => ClientAuth::Required,
        };
        let authorities = self.authorities(client_auth);
        let server = Server {
            prefers_own_order: own.options & option::SERVER_PREFERENCE != 0,
            client_auth,
            authorities: authorities.iter().map(|name| Blob(name)).collect(),
            resumption,
            lifetime,
            context: Blob(&own.session_context),
        };
        Ok(self.call(Action::Accept(settings, server, Blob(&records))))
    }

    fn read_hello(&self) -> Result<&Hello, Stop> {
        loop {
            let read = Hello::read(&self.transport.incoming.borrow());
            match read {
                Ok(Some(hello)) => {
                    let name = hello.server_name().and_then(|name| CString::new(name).ok());
                    self.server_name.replace(name);
                    return Ok(self.hello.get_or_init(|| hello));
                }
                Ok(None) => self.fill()?,
                Err(BadHello::Http) => return Err(self.fail(Reason::HTTP_REQUEST, "")),
                Err(BadHello::NotTls) => return Err(self.fail(Reason::WRONG_VERSION, "")),
                Err(BadHello::Malformed) => {
                    let detail = "the ClientHello is malformed";
                    return Err(self.abort_plainly(
                        alert::DECODE_ERROR,
                        Reason::LENGTH_MISMATCH,
                        detail,
                    ));
                }
            }
        }
    }

    fn refused(&self, alert: impl TryInto<u8>, by: &str) -> Stop {
        let alert = alert.try_into().unwrap_or(alert::INTERNAL_ERROR);
        self.abort_plainly(alert, Reason::CALLBACK_FAILED, by)
    }

    fn show_hello(&self) -> Result<(), Stop> {
        let (Some(callback), argument) = self.callbacks().hello else {
            return Ok(());
        };
        let mut alert = c_int::from(alert::INTERNAL_ERROR);
        match callback(self, &mut alert, argument) {
            1 => Ok(()),
            -1 => Err(Stop::WantHello),
            _ => Err(self.refused(alert, "for the ClientHello")),
        }
    }

    fn show_server_name(&self) -> Result<(), Stop> {
        let candidates =
            [self.callbacks(), self.first_context.callbacks()].map(|all| all.server_name);
        let Some((Some(callback), argument)) = candidates.into_iter().find(|one| one.0.is_some())
        else {
            return Ok(());
        };
        let mut alert = c_int::from(alert::UNRECOGNIZED_NAME);
        match callback(self, &mut alert, argument) {
            extension::FATAL => Err(self.refused(alert, "for the server's name")),
            _ => Ok(()),
        }
    }

    fn ask_for_certificate(&self) -> Result<(), Stop> {
        let (callback, argument) = self.callbacks().certificate;
        match callback.map_or(1, |callback| callback(self, argument)) {
            1.. => Ok(()),
            0 => Err(self.refused(alert::INTERNAL_ERROR, "for the certificate")),
            ..0 => Err(Stop::WantCertificate),
        }
    }

    /// Makes a certificate that the client can check the current one, and gives the suites.
    fn choose_certificate(&self, hello: &Hello, version: u16, highest: u16) -> Vec<u16> {
        let mut own = self.settings.borrow_mut();
        let shared = |suite: &&Suite| suite.version() == version && hello.has_suite(suite.number);
        let suites = Vec::from_iter(own.suites().filter(shared));
        let schemes = hello.numbers(SIGNATURE_ALGORITHMS);
        // rustls marks a downgrade only if it knows that it could have had TLS 1.3.
        let is_higher = |suite: &&Suite| (version + 1..=highest).contains(&suite.version());
        let higher = Vec::from_iter(own.suites().filter(is_higher));
        let is_found = own.credentials.select(|slot, _| {
            let is_rsa = slot == RSA;
            suites.iter().any(|suite| suite.takes(is_rsa))
                && schemes.iter().any(|scheme| match scheme.to_be_bytes() {
                    [4..=6, 3] => !is_rsa,
                    [4..=6, 1] | [8, 4..=6] => is_rsa,
                    _ => false,
                })
        });
        let all = higher.iter().chain(&suites).filter(|_| is_found);
        all.map(|suite| suite.number).collect()
    }

    fn ask_for_status(&self, hello: &Hello) -> Result<(), Stop> {
        let (callback, argument) = self.callbacks().status;
        let callback = callback.filter(|_| hello.extension(STATUS_REQUEST).is_some());
        match callback.map_or(extension::NO_ANSWER, |callback| callback(self, argument)) {
            extension::OK => {}
            extension::NO_ANSWER => self.status.borrow_mut().clear(),
            _ => return Err(self.refused(alert::INTERNAL_ERROR, "for OCSP")),
        }
        Ok(())
    }

    fn choose_protocol(&self, hello: &Hello) -> Result<Option<Vec<u8>>, Stop> {
        let ((Some(callback), argument), Some(list)) = (self.callbacks().alpn, hello.protocols())
        else {
            return Ok(None);
        };
        let (mut start, mut len) = (std::ptr::null(), 0);
        match callback(
            self,
            &mut start,
            &mut len,
            list.as_ptr(),
            list.len() as c_uint,
            argument,
        ) {
            // SAFETY: the callback has pointed to a name of that length.
            extension::OK => Ok(Some(unsafe { bytes(start, len) }.into())),
            extension::NO_ANSWER => Ok(None),
            _ => Err(self.abort_plainly(
                alert::NO_APPLICATION_PROTOCOL,
                Reason::NO_APPLICATION_PROTOCOL,
                "",
            )),
        }
    }

    fn authorities(&self, client_auth: ClientAuth) -> Vec<Vec<u8>> {
        let context = self.context();
        let state = context.state();
        let names = state
            .authorities
            .iter()
            .filter(|_| client_auth != ClientAuth::None);
        let names = names.flat_map(|names| names.iter());
        names
            .map(|name| crypto::der(name, crypto::i2d_X509_NAME))
            .collect()
    }

    /// The enclave's cache stands in for OpenSSL's and for the server's own, which would hold secrets.
    fn resumption(&self) -> (Resumption, u32) {
        let state = self.first_context.state();
        let has_store = state.cache_mode & cache::NO_INTERNAL_STORE == 0
            || state.callbacks.new_session.is_some();
        let resumption = if !self.has_option(option::NO_TICKET) {
            Resumption::Tickets
        } else if state.cache_mode & cache::SERVER != 0 && has_store {
            Resumption::Cache
        } else {
            Resumption::None
        };
        (resumption, state.timeout.try_into().unwrap_or(u32::MAX))
    }
}
