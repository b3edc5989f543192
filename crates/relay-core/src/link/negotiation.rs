//! Tor's handshake inside TLS: VERSIONS, CERTS, AUTH_CHALLENGE, AUTHENTICATE and NETINFO
//! (tor-spec §4).

use std::net::IpAddr;

use bytes::BytesMut;
use digest::Digest;
use rand::RngExt;
use subtle::ConstantTimeEq;
use tor_bytes::Reader;
use tor_cell::chancell::codec::ChannelCodec;
use tor_cell::chancell::msg::{self, AnyChanMsg, Body};
use tor_cell::chancell::{AnyChanCell, CELL_DATA_LEN, ChanCmd};
use tor_cert::CertType;
use tor_llcrypto::d::Sha256;
use tor_llcrypto::pk::ed25519;

use super::{LinkError, RelayId, WantedId, certs};
use crate::{Keys, Now};

const VERSIONS: [u16; 2] = [4, 5];
/// Ed25519-SHA256-RFC5705.
const AUTH_METHOD: u16 = 3;
const EXPORTER_LABEL: &[u8] = b"EXPORTER FOR TOR TLS CLIENT BINDING AUTH0003";

/// What the handshake needs of the TLS session that carries it.
pub(super) trait Session {
    fn export(&self, label: &[u8], context: &[u8]) -> Result<[u8; 32], LinkError>;
    fn peer_certificate_digest(&self) -> Option<[u8; 32]>;
}

/// What the handshake has shown about the other end.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Peer {
    pub(crate) version: u16,
    /// `None` for a client or a bridge, which do not authenticate.
    pub(crate) id: Option<RelayId>,
    /// Whether it names, as one of its own, the address that we see (tor-spec §5.3.1).
    pub(crate) is_canonical: bool,
    /// The address that it has for us.
    pub(crate) sees_us_at: Option<IpAddr>,
}

/// The cell that has to come next.
enum Awaiting {
    Versions,
    /// From a responder; from an initiator, this or NETINFO.
    Certs,
    Challenge(RelayId),
    Authenticate(RelayId, ed25519::PublicKey),
    Netinfo(RelayId),
}

pub(super) struct Negotiation {
    keys: Keys,
    /// Whom we dialled, or `None` if we are the responder.
    wanted: Option<WantedId>,
    peer_address: IpAddr,
    /// `None` if we pass for a client.
    own_addresses: Option<Vec<IpAddr>>,
    awaiting: Awaiting,
    version: u16,
    /// The digests of what each side sent, up to where AUTHENTICATE needs them.
    sent: Sha256,
    received: Sha256,
    /// Plaintext that has yet to go into TLS.
    pub(super) output: Vec<u8>,
}

impl Negotiation {
    pub(super) fn new(
        keys: Keys,
        wanted: Option<WantedId>,
        peer_address: IpAddr,
        own_addresses: Option<Vec<IpAddr>>,
    ) -> Self {
        let mut this = Self {
            keys,
            wanted,
            peer_address,
            own_addresses,
            awaiting: Awaiting::Versions,
            version: 0,
            sent: Sha256::new(),
            received: Sha256::new(),
            output: Vec::new(),
        };
        if wanted.is_some() {
            this.send_versions();
        }
        this
    }

    /// Takes whole cells off the front of `input`, and stops at the end of the handshake.
    pub(super) fn read(
        &mut self,
        input: &mut Vec<u8>,
        tls: &impl Session,
        now: Now,
    ) -> Result<Option<Peer>, LinkError> {
        let (mut used, mut peer) = (0, None);
        while peer.is_none()
            && let Some((len, command, body)) = self.split(&input[used..])
        {
            let cell = &input[used..used + len];
            if cell[..self.id_len()].iter().any(|&byte| byte != 0) {
                return Err(LinkError::Malformed(command));
            }
            if command != ChanCmd::AUTHENTICATE {
                self.received.update(cell);
            }
            peer = self.handle(command, body, tls, now)?;
            used += len;
        }
        input.drain(..used);
        Ok(peer)
    }

    /// Circuit ids have two bytes until a version is agreed.
    fn id_len(&self) -> usize {
        if self.version == 0 { 2 } else { 4 }
    }

    /// The length, command and body of the first cell, if it is whole.
    fn split<'a>(&self, input: &'a [u8]) -> Option<(usize, ChanCmd, &'a [u8])> {
        let mut reader = Reader::from_slice(input);
        reader.advance(self.id_len()).ok()?;
        let command = ChanCmd::from(reader.take_u8().ok()?);
        let len = match command.is_var_cell() {
            true => reader.take_u16().ok()?.into(),
            false => CELL_DATA_LEN,
        };
        let body = reader.take(len).ok()?;
        Some((reader.consumed(), command, body))
    }

    fn handle(
        &mut self,
        command: ChanCmd,
        body: &[u8],
        tls: &impl Session,
        now: Now,
    ) -> Result<Option<Peer>, LinkError> {
        self.awaiting = match (&self.awaiting, command, self.wanted) {
            (Awaiting::Versions, ChanCmd::VERSIONS, _) => {
                self.agree_version(body, now)?;
                Awaiting::Certs
            }
            (Awaiting::Certs, ChanCmd::CERTS, Some(wanted)) => {
                Awaiting::Challenge(check_responder(body, wanted, tls, now)?)
            }
            (Awaiting::Certs, ChanCmd::CERTS, None) => {
                let kind = CertType::SIGNING_V_LINK_AUTH;
                let (id, subject) = certs::verify(body, kind, now.wall())?;
                let key = subject.as_ed25519().and_then(|key| key.try_into().ok());
                Awaiting::Authenticate(
                    id,
                    key.ok_or(LinkError::Certificate(kind, certs::OTHER_KEY))?,
                )
            }
            (&Awaiting::Challenge(id), ChanCmd::AUTH_CHALLENGE, _) => {
                if self.own_addresses.is_some() {
                    self.authenticate(&id, decode(command, body)?, tls)?;
                }
                Awaiting::Netinfo(id)
            }
            (&Awaiting::Authenticate(id, key), ChanCmd::AUTHENTICATE, _) => {
                self.check_authentication(&id, &key, decode(command, body)?, tls)?;
                Awaiting::Netinfo(id)
            }
            (Awaiting::Certs, ChanCmd::NETINFO, None) => return self.finish(None, body, now),
            (&Awaiting::Netinfo(id), ChanCmd::NETINFO, _) => {
                return self.finish(Some(id), body, now);
            }
            (_, ChanCmd::VPADDING | ChanCmd::AUTHORIZE, _) => return Ok(None),
            // As in C tor, this leaves room for extensions.
            _ if self.version != 0 && u8::from(command) > u8::from(ChanCmd::AUTHORIZE) => {
                return Ok(None);
            }
            _ => return Err(LinkError::Unexpected(command)),
        };
        Ok(None)
    }

    fn agree_version(&mut self, body: &[u8], now: Now) -> Result<(), LinkError> {
        let theirs: msg::Versions = decode(ChanCmd::VERSIONS, body)?;
        if self.wanted.is_none() {
            self.send_versions();
        }
        let best = theirs.best_shared_link_protocol(&VERSIONS);
        self.version = best.ok_or(LinkError::NoCommonVersion)?;
        if self.wanted.is_none() {
            let challenge: [u8; 32] = rand::rng().random();
            self.send(self.keys.credentials().as_responder.clone().into())?;
            self.send(msg::AuthChallenge::new(challenge, [AUTH_METHOD]).into())?;
            self.send_netinfo(now)?;
        }
        Ok(())
    }

    fn authenticate(
        &mut self,
        responder: &RelayId,
        challenge: msg::AuthChallenge,
        tls: &impl Session,
    ) -> Result<(), LinkError> {
        if !challenge.methods().contains(&AUTH_METHOD) {
            return Err(LinkError::NoCommonMethod);
        }
        self.send(self.keys.credentials().as_initiator.clone().into())?;
        let certificate = tls
            .peer_certificate_digest()
            .ok_or(LinkError::WrongIdentity)?;
        let ids = [&self.keys.credentials().id, responder];
        let mut proof = statement(ids, [&self.received, &self.sent], certificate, tls)?;
        proof.extend_from_slice(&rand::rng().random::<[u8; 24]>());
        proof.extend(self.keys.link_authentication().sign(&proof).to_bytes());
        self.send(msg::Authenticate::new(AUTH_METHOD, proof).into())
    }

    fn check_authentication(
        &self,
        initiator: &RelayId,
        key: &ed25519::PublicKey,
        cell: msg::Authenticate,
        tls: &impl Session,
    ) -> Result<(), LinkError> {
        let ours = self.keys.credentials();
        let logs = [&self.sent, &self.received];
        let expected = statement([initiator, &ours.id], logs, ours.tls_digest, tls)?;
        let is_proof = cell
            .auth()
            .split_last_chunk()
            .is_some_and(|(signed, signature)| {
                signed.len() >= expected.len() + 24
                    && bool::from(signed[..expected.len()].ct_eq(&expected))
                    && key
                        .verify(signed, &ed25519::Signature::from_bytes(signature))
                        .is_ok()
            });
        (cell.auth_type() == AUTH_METHOD && is_proof)
            .then_some(())
            .ok_or(LinkError::BadAuthentication)
    }

    fn finish(
        &mut self,
        id: Option<RelayId>,
        body: &[u8],
        now: Now,
    ) -> Result<Option<Peer>, LinkError> {
        let netinfo: msg::Netinfo = decode(ChanCmd::NETINFO, body)?;
        if self.wanted.is_some() {
            self.send_netinfo(now)?;
        }
        Ok(Some(Peer {
            version: self.version,
            id,
            is_canonical: netinfo.my_addrs().contains(&self.peer_address),
            sees_us_at: netinfo.their_addr().copied(),
        }))
    }

    fn send_versions(&mut self) {
        let mut cell = vec![0, 0, ChanCmd::VERSIONS.into(), 0, 2 * VERSIONS.len() as u8];
        cell.extend(VERSIONS.iter().flat_map(|version| version.to_be_bytes()));
        self.sent.update(&cell);
        self.output.extend(cell);
    }

    fn send_netinfo(&mut self, now: Now) -> Result<(), LinkError> {
        let theirs = Some(self.peer_address);
        let netinfo = match self.own_addresses.clone() {
            Some(ours) => msg::Netinfo::from_relay(now.unix() as u32, theirs, ours),
            None => msg::Netinfo::from_client(theirs),
        };
        self.send(netinfo.into())
    }

    fn send(&mut self, message: AnyChanMsg) -> Result<(), LinkError> {
        let command = tor_cell::chancell::ChanMsg::cmd(&message);
        let mut cell = BytesMut::new();
        ChannelCodec::new(self.version)
            .write_cell(AnyChanCell::new(None, message), &mut cell)
            .map_err(|_| LinkError::Malformed(command))?;
        // A responder's log ends with AUTH_CHALLENGE, although its NETINFO follows at once.
        if command != ChanCmd::NETINFO {
            self.sent.update(&cell);
        }
        self.output.extend_from_slice(&cell);
        Ok(())
    }
}

fn check_responder(
    cell: &[u8],
    wanted: WantedId,
    tls: &impl Session,
    now: Now,
) -> Result<RelayId, LinkError> {
    let kind = CertType::SIGNING_V_TLS_CERT;
    let (id, subject) = certs::verify(cell, kind, now.wall())?;
    // C tor labels this digest as an Ed25519 key, so the label is not checked.
    if tls
        .peer_certificate_digest()
        .is_none_or(|digest| subject.as_bytes() != digest)
    {
        return Err(LinkError::Certificate(kind, certs::OTHER_KEY));
    }
    wanted
        .is_met_by(&id)
        .then_some(id)
        .ok_or(LinkError::WrongIdentity)
}

/// The fields of AUTHENTICATE that both ends can work out (tor-spec §4.4.2).
fn statement(
    [initiator, responder]: [&RelayId; 2],
    [responder_log, initiator_log]: [&Sha256; 2],
    responder_certificate: [u8; 32],
    tls: &impl Session,
) -> Result<Vec<u8>, LinkError> {
    let fields: [&[u8]; 9] = [
        b"AUTH0003",
        &initiator.rsa_sha256,
        &responder.rsa_sha256,
        initiator.ed25519.as_bytes(),
        responder.ed25519.as_bytes(),
        &responder_log.clone().finalize(),
        &initiator_log.clone().finalize(),
        &responder_certificate,
        // C tor and Arti use the RSA identity's digest as the context.
        &tls.export(EXPORTER_LABEL, &initiator.rsa_sha256)?,
    ];
    Ok(fields.concat())
}

fn decode<M: Body>(command: ChanCmd, body: &[u8]) -> Result<M, LinkError> {
    M::decode_from_reader(&mut Reader::from_slice(body)).map_err(|_| LinkError::Malformed(command))
}
