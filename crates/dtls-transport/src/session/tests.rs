//! Our records against dimpl's, which is the other end to the last.

use std::time::Duration;

use dimpl::{Config, Dtls, Output};

use super::*;
use crate::testing::rekeying_after;

struct Peer {
    dtls: Dtls,
    envelopes: Envelopes,
    heard: Vec<Vec<u8>>,
}

impl Peer {
    /// Takes our datagram, and gives its own records.
    fn answer(&mut self, datagram: &[u8]) -> Vec<Vec<u8>> {
        if let Some(bare) = datagram.get(size_of::<Token>()..) {
            let records = self.envelopes.open(datagram).unwrap_or(bare);
            self.dtls.handle_packet(records).unwrap();
        }
        let (mut scratch, mut all) = ([0; 2000], Vec::new());
        loop {
            match self.dtls.poll_output(&mut scratch) {
                Output::Packet(records) => all.push(records.to_vec()),
                Output::ApplicationData(packet) => self.heard.push(packet.into()),
                Output::Timeout(_) => return all,
                _ => {}
            }
        }
    }

    fn wrap(&mut self, records: &[u8]) -> Vec<u8> {
        let mut envelope = Vec::new();
        self.envelopes.seal(records, &mut envelope);
        envelope
    }
}

/// Gives too our last envelope, which the peer has not had. `limits` are when each changes keys.
fn shake(role: Role, limits: [u64; 2]) -> (Session, Peer, Vec<u8>, std::time::Instant) {
    let endpoint = rekeying_after(limits[0]);
    let (ours, theirs) = (endpoint.offer(), endpoint.offer());
    let config = Config::builder()
        .with_crypto_provider(dimpl::crypto::rust_crypto::default_provider())
        .kx_groups(&[dimpl::NamedGroup::X25519])
        .use_server_cookie(false)
        .aead_encryption_limit(limits[1]);
    let certificate = (*endpoint.certificate).clone();
    let mut peer = Peer {
        dtls: Dtls::new_13(config.build().unwrap().into(), certificate, endpoint.epoch),
        envelopes: Envelopes::new(&theirs, &ours),
        heard: Vec::new(),
    };
    peer.dtls.set_active(role == Role::Responder);
    peer.dtls.handle_timeout(endpoint.epoch).unwrap();
    let mut opening = Opening::new(&endpoint, role, Envelopes::new(&ours, &theirs), 0);
    let mut last = Vec::new();
    for _ in 0..3 {
        let records = peer.answer(&std::mem::take(&mut last)).concat();
        let records = (!records.is_empty()).then_some(&records[..]);
        opening.step(0, records, &mut last).unwrap();
        if opening.is_done() {
            break;
        }
    }
    (opening.finish(0).unwrap(), peer, last, endpoint.epoch)
}

fn sealed(session: &mut Session, packet: &[u8]) -> Vec<u8> {
    let mut datagram = [&[0; PREFIX], packet, &[0; record::TRAILER_LEN]].concat();
    session.seal(&mut datagram);
    datagram
}

fn envelope(session: &mut Session, now: Micros) -> Option<Vec<u8>> {
    let mut out = Vec::new();
    session.poll_envelope(now, &mut out).unwrap().then_some(out)
}

/// Gives the packets among the peer's records.
fn deliver(session: &mut Session, datagrams: Vec<Vec<u8>>) -> Vec<Vec<u8>> {
    let (token, mut packets) = (session.envelopes.token().0, Vec::new());
    for mut records in datagrams.iter().map(Vec::as_slice) {
        while let Some(record) = record::next(&mut records) {
            let mut datagram = [&token, record].concat();
            packets.extend(session.receive(&mut datagram).unwrap().map(Vec::from));
        }
    }
    packets
}

#[test]
fn dimpl_is_the_other_end_through_many_changes_of_keys() {
    let mut rng = fastrand::Rng::with_seed(3);
    for role in [Role::Initiator, Role::Responder] {
        // We start the changes, and then dimpl does and asks for ours.
        for limits in [[20, u64::MAX >> 20], [1 << 20, 20]] {
            let (mut session, mut peer, last, epoch) = shake(role, limits);
            deliver(&mut session, peer.answer(&last));
            for turn in 0..600 {
                let (now, packet) = (
                    turn * 100 * MILLISECOND,
                    vec![turn as u8; rng.usize(1..999)],
                );
                let instant = epoch + Duration::from_micros(now);
                peer.dtls.handle_timeout(instant).unwrap();
                peer.dtls.send_application_data(&packet).unwrap();
                let mut theirs = peer.answer(&[]);
                while let Some(envelope) = envelope(&mut session, now) {
                    // Ours are lost at times.
                    if rng.u8(..4) > 0 {
                        theirs.extend(peer.answer(&envelope));
                    }
                }
                theirs.extend(peer.answer(&sealed(&mut session, &packet)));
                assert_eq!(deliver(&mut session, theirs), [&packet[..]]);
                assert_eq!(std::mem::take(&mut peer.heard), [packet]);
            }
            let is_asked = limits[1] == 20;
            assert!(session.sending.epoch > 15, "{role:?} {limits:?}");
            assert!(!is_asked || session.receiving.epoch > 15);
        }
    }
}

#[test]
fn the_initiators_last_flight_goes_again_until_a_packet_comes() {
    let (mut session, mut peer, _lost, _) = shake(Role::Initiator, [1 << 20; 2]);
    assert_eq!(envelope(&mut session, REPEAT - 1), None);
    let again = envelope(&mut session, REPEAT).unwrap();
    peer.answer(&again);
    peer.dtls.send_application_data(b"hi").unwrap();
    assert_eq!(session.deadline(), Some(2 * REPEAT));
    assert_eq!(deliver(&mut session, peer.answer(&[])), [b"hi"]);
    assert_eq!(session.deadline(), None);
}

#[test]
fn the_responder_acknowledges_that_flight_again_under_a_new_number() {
    let (mut session, mut peer, _lost, epoch) = shake(Role::Responder, [1 << 20; 2]);
    let mut resend = |peer: &mut Peer, seconds| {
        let now = epoch + Duration::from_secs(seconds);
        peer.dtls.handle_timeout(now).unwrap();
        let flight = peer.answer(&[]).concat();
        (!flight.is_empty()).then(|| {
            assert_eq!(session.receive(&mut peer.wrap(&flight)), Ok(None));
            assert_eq!(session.sending.next, 1);
            peer.answer(&envelope(&mut session, 0).unwrap());
        })
    };
    assert_eq!(resend(&mut peer, 2), Some(()));
    assert_eq!(resend(&mut peer, 9), None);
}

#[test]
fn a_key_is_not_used_beyond_its_limits() {
    let (mut session, mut peer, last, _) = shake(Role::Responder, [1 << 20; 2]);
    peer.answer(&last);
    peer.dtls.send_application_data(b"hi").unwrap();
    let mut forged = [&session.envelopes.token().0[..], &peer.answer(&[])[0]].concat();
    forged[PREFIX] ^= 1;
    session.forgeries = MOST_FORGERIES - 2;
    assert_eq!(session.receive(&mut forged.clone()), Ok(None));
    assert!(session.receive(&mut forged).is_err());
    session.sending.next = MOST_RECORDS;
    assert!(session.poll_envelope(0, &mut Vec::new()).is_err());
}

#[test]
fn an_alert_ends_the_session() {
    let (mut session, mut peer, last, _) = shake(Role::Responder, [1 << 20; 2]);
    peer.answer(&last);
    peer.dtls.close().unwrap();
    let alert = peer.answer(&[]).concat();
    let outcome = session.receive(&mut peer.wrap(&alert)).err();
    assert_eq!(outcome, Some(Error::dtls("the peer closed the session")));
}
