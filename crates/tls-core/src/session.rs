//! One TLS connection.

use std::io::{BufRead, Write};

use rustls::crypto::cipher::OutboundPlainMessage;
use rustls::{
    Connection, ConnectionTrafficSecrets, ContentType, Error, HandshakeKind, PeerIncompatible,
    ProtocolVersion,
};
use tls_link::{Agreed, Cause, Failure, MAX_DATA, News};

/// The parts of a reply, whose buffers are used again.
#[derive(Default)]
pub(crate) struct Output {
    pub(crate) records: Vec<u8>,
    pub(crate) plaintext: Vec<u8>,
    pub(crate) news: News,
}

pub(crate) struct Session {
    tls: Connection,
    has_told_chain: bool,
    has_told_outcome: bool,
}

impl Session {
    pub(crate) fn new(tls: impl Into<Connection>) -> Self {
        let mut tls = tls.into();
        // Each request is bounded, and its reply takes all.
        tls.set_buffer_limit(None);
        Self {
            tls,
            has_told_chain: false,
            has_told_outcome: false,
        }
    }

    pub(crate) fn is_handshaking(&self) -> bool {
        self.tls.is_handshaking()
    }

    pub(crate) fn receive(&mut self, mut records: &[u8], out: &mut Output) -> Result<(), Failure> {
        within_limit(records)?;
        while !records.is_empty() && !out.news.is_closed {
            let read = self.tls.read_tls(&mut records).map_err(|error| Failure {
                cause: Cause::Protocol,
                text: error.to_string(),
            })?;
            let state = self.tls.process_new_packets();
            let mut reader = self.tls.reader();
            while let Ok(chunk @ [_, ..]) = reader.fill_buf() {
                let len = chunk.len();
                out.plaintext.extend_from_slice(chunk);
                reader.consume(len);
            }
            out.news.is_closed = state.map_err(failure)?.peer_has_closed() || read == 0;
        }
        Ok(())
    }

    pub(crate) fn send(&mut self, plaintext: &[u8]) -> Result<(), Failure> {
        within_limit(plaintext)?;
        if self.is_handshaking() {
            return Err(Failure::daemon("the handshake is not over"));
        }
        let written = self.tls.writer().write_all(plaintext);
        written.map_err(Failure::daemon)
    }

    pub(crate) fn shut_down(&mut self) {
        self.tls.send_close_notify();
    }

    /// Gives the records that wait, and what has become known.
    pub(crate) fn report(&mut self, out: &mut Output) {
        while self.tls.wants_write() && self.tls.write_tls(&mut out.records).is_ok() {}
        if let Some(chain) = self
            .tls
            .peer_certificates()
            .filter(|_| !self.has_told_chain)
        {
            out.news.peer_chain = Some(chain.iter().map(|der| der.to_vec()).collect());
            self.has_told_chain = true;
        }
        if !self.has_told_outcome && !self.is_handshaking() {
            out.news.agreed = self.agreed();
            self.has_told_outcome = true;
        }
    }

    fn agreed(&self) -> Option<Agreed> {
        let group = self.tls.negotiated_key_exchange_group();
        Some(Agreed {
            version: self.tls.protocol_version()?.into(),
            suite: self.tls.negotiated_cipher_suite()?.suite().into(),
            group: group.map(|group| group.name().into()),
            protocol: self.tls.alpn_protocol().unwrap_or_default().into(),
            is_resumed: self.tls.handshake_kind()? == HandshakeKind::Resumed,
        })
    }

    /// The next record, with a fatal alert. This takes the session, so its nonce is used once.
    pub(crate) fn refuse(self, alert: u8) -> Option<Vec<u8>> {
        use ConnectionTrafficSecrets::{Aes128Gcm, Aes256Gcm, Chacha20Poly1305};
        const FATAL: u8 = 2;
        let suite = self.tls.negotiated_cipher_suite()?.tls13()?;
        let (sequence, secrets) = self.tls.dangerous_extract_secrets().ok()?.tx;
        let (Aes128Gcm { key, iv } | Aes256Gcm { key, iv } | Chacha20Poly1305 { key, iv }) =
            secrets
        else {
            return None;
        };
        let payload = [FATAL, alert];
        let message = OutboundPlainMessage {
            typ: ContentType::Alert,
            version: ProtocolVersion::TLSv1_2,
            payload: payload[..].into(),
        };
        let record = suite.aead_alg.encrypter(key, iv).encrypt(message, sequence);
        Some(record.ok()?.encode())
    }
}

fn within_limit(data: &[u8]) -> Result<(), Failure> {
    match data.len() {
        ..=MAX_DATA => Ok(()),
        _ => Err(Failure::daemon(format_args!(
            "a request has at most {MAX_DATA} bytes of data"
        ))),
    }
}

fn failure(error: Error) -> Failure {
    use PeerIncompatible as Peer;
    let cause = match &error {
        Error::AlertReceived(alert) => Cause::Alert((*alert).into()),
        Error::PeerIncompatible(
            Peer::ServerDoesNotSupportTls12Or13
            | Peer::ServerTlsVersionIsDisabledByOurConfig
            | Peer::SupportedVersionsExtensionRequired
            | Peer::Tls12NotOffered
            | Peer::Tls12NotOfferedOrEnabled,
        ) => Cause::Version,
        Error::PeerIncompatible(_) | Error::NoApplicationProtocol => Cause::Incompatible,
        Error::NoCertificatesPresented => Cause::NoCertificate,
        Error::InvalidCertificate(_) => Cause::Signature,
        Error::DecryptError => Cause::Decryption,
        _ => Cause::Protocol,
    };
    Failure {
        cause,
        text: error.to_string(),
    }
}
