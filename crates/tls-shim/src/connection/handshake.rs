//! The course of a handshake, and a client's start.

use std::ffi::c_int;
use std::sync::Arc;

use tls_link::{Action, Blob, Identity, News, Settings};

use super::{RECEIVED_SHUTDOWN, Ssl, Stage, Stop};
use crate::context::{Side, cache};
use crate::credentials::{Chain, Leaf};
use crate::error::Reason;
use crate::session::{SSL_SESSION_free, Session};

const HANDSHAKE_START: c_int = 0x10;
const HANDSHAKE_DONE: c_int = 0x20;

/// The certificate to show, which is kept alive while a request borrows it.
pub(super) struct Chosen(Arc<Leaf>, Option<Arc<Chain>>);

impl Chosen {
    pub(super) fn identity<'a>(&'a self, status: &'a [u8]) -> Identity<'a> {
        let above = self.1.iter().flat_map(|chain| &chain.der);
        Identity {
            public_key: Blob(&self.0.public_key),
            chain: [&self.0.der]
                .into_iter()
                .chain(above)
                .map(|der| Blob(der))
                .collect(),
            status: Blob(status),
        }
    }
}

impl Ssl {
    pub(crate) fn handshake(&self) -> Result<(), Stop> {
        loop {
            match self.stage.get() {
                Stage::Open => return Ok(()),
                Stage::Failed => return Err(self.fail(Reason::IS_SHUT_DOWN, "it has failed")),
                Stage::New => {
                    self.stage.set(Stage::Starting);
                    self.inform(HANDSHAKE_START);
                }
                Stage::Starting => {
                    let news = match self.side.get() {
                        Some(Side::Server) => self.accept()?,
                        Some(Side::Client) => self.connect()?,
                        None => return Err(self.fail(Reason::SIDE_NOT_SET, "")),
                    };
                    self.stage.set(Stage::Shaking);
                    self.advance(news)?;
                }
                Stage::Shaking if self.shutdown.get() & RECEIVED_SHUTDOWN != 0 => {
                    return Err(Stop::Closed);
                }
                Stage::Shaking => {
                    self.flush()?;
                    self.advance(self.receive()?)?;
                }
                Stage::Finishing => {
                    self.flush()?;
                    self.stage.set(Stage::Open);
                    self.offer_session();
                    self.inform(HANDSHAKE_DONE);
                }
            }
        }
    }

    fn advance(&self, news: News) -> Result<(), Stop> {
        if let Some(failure) = news.failure {
            return Err(self.abort(Reason::of(&failure), failure));
        }
        if let Some(chain) = news.peer_chain {
            self.peer.unjudged.replace(chain);
        }
        let is_over = news
            .agreed
            .is_some_and(|agreed| self.agreed.set(agreed).is_ok());
        // A client must not answer a server that it distrusts. A server can send its alert only
        // at the end, and has let nothing be read until then.
        if is_over || !self.is_server() {
            self.judge_peer()?;
        }
        if is_over {
            self.stage.set(Stage::Finishing);
        }
        Ok(())
    }

    fn inform(&self, event: c_int) {
        if let Some(callback) = self.info_callback.get().or(self.callbacks().info) {
            callback(self, event, 1);
        }
    }

    /// The current certificate, if it has its key.
    pub(super) fn chosen(&self) -> Option<Chosen> {
        let slot = self.settings.borrow_mut().credentials.slot().clone();
        let extra = || self.context().state().extra_chain.clone();
        let leaf = slot.leaf.clone().filter(|_| slot.is_complete())?;
        Some(Chosen(leaf, slot.chain.or_else(extra)))
    }

    pub(super) fn begin_session(&self, lineage: Option<[u8; 32]>) {
        let timeout = self.first_context.state().timeout;
        let session = Session::new(lineage, self.server_name.borrow().clone(), timeout);
        self.session.replace(Some(session));
    }

    fn connect(&self) -> Result<News, Stop> {
        self.ask_for_client_certificate()?;
        let earlier = self
            .session
            .borrow()
            .as_ref()
            .and_then(|session| session.lineage);
        let lineage = earlier.unwrap_or_else(Session::new_lineage);
        self.begin_session(Some(lineage));

        let chosen = self.chosen();
        let (own, name) = (self.settings.borrow(), self.server_name.borrow());
        let versions = own.versions();
        let suites = own
            .suites()
            .filter(|suite| versions.contains(&suite.version()));
        let protocols = tls_client::strings(&own.protocols).unwrap_or_default();
        let settings = Settings {
            suites: suites.map(|suite| suite.number).collect(),
            groups: own.groups.clone(),
            protocols: protocols.into_iter().map(Blob).collect(),
            identity: chosen.as_ref().map(|chosen| chosen.identity(&[])),
        };
        if settings.suites.is_empty() {
            return Err(self.fail(Reason::NO_PROTOCOLS, "sealion-tls has only TLS 1.2 and 1.3"));
        }
        let name = name.as_ref().map(|name| name.to_string_lossy());
        let name = name.as_deref();
        Ok(self.call(Action::Connect {
            settings,
            name,
            lineage,
        }))
    }

    /// rustls cannot wait for this in the middle of a handshake, so it comes before the server asks.
    fn ask_for_client_certificate(&self) -> Result<(), Stop> {
        let callback = self.callbacks().client_certificate;
        let Some(callback) = callback.filter(|_| self.chosen().is_none()) else {
            return Ok(());
        };
        let (mut certificate, mut key) = (None, None);
        match (
            callback(self, &mut certificate, &mut key),
            certificate.zip(key),
        ) {
            (outcome, _) if outcome < 0 => return Err(Stop::WantCertificate),
            (1, Some((certificate, key))) => {
                let credentials = &mut self.settings.borrow_mut().credentials;
                if credentials.use_certificate(&certificate) != 1 || credentials.use_key(&key) != 1
                {
                    return Err(self.fail(Reason::CALLBACK_FAILED, "the client's key is unusable"));
                }
            }
            // Apache warns each time that it has none.
            _ => self.context().state().callbacks.client_certificate = None,
        }
        Ok(())
    }

    fn offer_session(&self) {
        let state = self.first_context.state();
        let is_kept = !self.is_server() && state.cache_mode & cache::CLIENT != 0;
        let callback = state.callbacks.new_session.filter(|_| is_kept);
        drop(state);
        let session = self.session.borrow().clone();
        if let Some((callback, session)) = callback.zip(session) {
            let session = Arc::into_raw(session);
            if callback(self, session) == 0 {
                // SAFETY: the callback has not taken this count.
                unsafe { SSL_SESSION_free(session) };
            }
        }
    }
}
