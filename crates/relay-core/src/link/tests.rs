use std::io::{Read, Write};
use std::sync::Arc;

use rustls::{ClientConfig, ClientConnection};
use tor_cell::chancell::ChanCmd;
use tor_cert::CertType;

use super::rehearsal::{self, Rehearsal};
use super::*;
use crate::testing::{address, at, keys};

/// The bytes of a VERSIONS cell that offers two versions.
const VERSIONS_LEN: usize = 9;

#[test]
fn two_relays_prove_themselves_to_each_other() {
    for (peer, other) in rehearsal::run(0, |_| ()).into_iter().zip([1, 0]) {
        let id = Some(keys(other).credentials().id);
        assert_eq!(
            peer,
            Ok(Some(Peer {
                version: 5,
                id,
                is_canonical: true,
                sees_us_at: Some((*address(1 - other).ip()).into())
            }))
        );
    }
}

#[test]
fn no_changed_byte_before_netinfo_goes_unnoticed() {
    let mut rng = fastrand::Rng::with_seed(9);
    for _ in 0..150 {
        let flight = rng.usize(1..=3);
        let [_, responder] = rehearsal::run(flight, |bytes| {
            let at = rng.usize(..bytes.len() - if flight == 1 { 0 } else { CELL_LEN });
            bytes[at] ^= rng.u8(1..);
        });
        assert!(!matches!(responder, Ok(Some(_))));
    }
}

#[test]
fn the_initiator_notices_a_change_to_any_certificate() {
    let mut len = 0;
    let _ = rehearsal::run(2, |bytes| {
        len = u16::from_be_bytes([bytes[14], bytes[15]]).into()
    });
    for at in (0..len).step_by(7) {
        assert!(
            rehearsal::run(2, |bytes| bytes[16 + at] ^= 1)[0].is_err(),
            "byte {at}"
        );
    }
}

#[test]
fn a_responder_must_be_the_relay_asked_for() {
    let other = keys(2).credentials().id;
    let (mut wrong_rsa, mut wrong_ed25519) = (Rehearsal::new(), Rehearsal::new());
    wrong_rsa.wanted.rsa = other.rsa;
    wrong_ed25519.wanted.ed25519 = Some(other.ed25519);
    for rehearsal in [wrong_rsa, wrong_ed25519] {
        assert_eq!(rehearsal.run(0, |_| ())[0], Err(LinkError::WrongIdentity));
    }
}

#[test]
fn someone_who_relays_the_cells_through_other_tls_is_caught() {
    let mut own_certificate = Rehearsal::new();
    own_certificate.sessions[0].certificate = keys(2).credentials().tls_digest;
    let refusal = LinkError::Certificate(CertType::SIGNING_V_TLS_CERT, certs::OTHER_KEY);
    assert_eq!(own_certificate.run(0, |_| ())[0], Err(refusal));

    let mut two_sessions = Rehearsal::new();
    two_sessions.sessions[0].secret = 1;
    assert_eq!(
        two_sessions.run(0, |_| ())[1],
        Err(LinkError::BadAuthentication)
    );
}

#[test]
fn expired_certificates_are_refused_by_either_end() {
    for (end, kind) in [
        (0, CertType::SIGNING_V_TLS_CERT),
        (1, CertType::SIGNING_V_LINK_AUTH),
    ] {
        let mut rehearsal = Rehearsal::new();
        rehearsal.clocks[end] = at(9 * 86_400);
        let outcome = rehearsal.run(0, |_| ());
        assert_eq!(
            outcome[end],
            Err(LinkError::Certificate(kind, "expired or not yet valid"))
        );
    }
}

#[test]
fn certificates_without_authenticate_prove_nothing() {
    let [_, responder] = rehearsal::run(3, |bytes| {
        let certs_end = 7 + usize::from(u16::from_be_bytes([bytes[5], bytes[6]]));
        bytes.drain(certs_end..bytes.len() - CELL_LEN);
    });
    assert_eq!(responder, Err(LinkError::Unexpected(ChanCmd::NETINFO)));
}

#[test]
fn only_link_protocols_4_and_5_are_spoken() {
    let offer = |version| rehearsal::run(1, |bytes| *bytes = vec![0, 0, 7, 0, 2, 0, version]);
    assert_eq!(offer(3)[1], Err(LinkError::NoCommonVersion));
    let [initiator, _] = rehearsal::run(2, |bytes| bytes[VERSIONS_LEN - 1] = 3);
    assert_eq!(initiator.unwrap().unwrap().version, 4);
}

/// A rustls client that has got through to our record layer, having updated its keys
/// `early_updates` times on the way.
fn connect(suite: rustls::SupportedCipherSuite, early_updates: usize) -> (ClientConnection, Link) {
    let provider = rustls::crypto::CryptoProvider {
        cipher_suites: vec![suite],
        ..rustls_graviola::default_provider()
    };
    let config = ClientConfig::builder_with_provider(provider.clone().into())
        .with_protocol_versions(&[suite.version()])
        .unwrap()
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(tls::AnyCertificate(
            provider.signature_verification_algorithms,
        )))
        .with_no_client_auth();
    let mut client = ClientConnection::new(config.into(), "a.test".try_into().unwrap()).unwrap();
    client.writer().write_all(&[0, 0, 7, 0, 2, 0, 4]).unwrap();
    let mut handshake = Handshake::new(
        &keys(0),
        None,
        address(9).ip().octets().into(),
        Some(Vec::new()),
    );
    loop {
        let outcome = Step {
            handshake,
            input: sent_by(&mut client),
            now: at(0),
        }
        .run();
        let answer = read_by(&mut client, &outcome.output);
        match outcome.progress.unwrap() {
            Progress::Open(link) => return (client, *link),
            Progress::Unfinished(back) => handshake = back,
        }
        if !answer.is_empty() {
            (0..early_updates).for_each(|_| client.refresh_traffic_keys().unwrap());
            let mut netinfo = [0; CELL_LEN];
            (netinfo[4], netinfo[9], netinfo[10]) = (8, 4, 4);
            client.writer().write_all(&netinfo).unwrap();
        }
    }
}

fn sent_by(client: &mut ClientConnection) -> Vec<u8> {
    let mut bytes = Vec::new();
    while client.write_tls(&mut bytes).unwrap() > 0 {}
    bytes
}

fn read_by(client: &mut ClientConnection, mut bytes: &[u8]) -> Vec<u8> {
    let mut plaintext = Vec::new();
    while !bytes.is_empty() {
        client.read_tls(&mut bytes).unwrap();
        client.process_new_packets().unwrap();
        let _ = client.reader().read_to_end(&mut plaintext);
    }
    plaintext
}

fn exchange(client: &mut ClientConnection, link: &mut Link, rng: &mut fastrand::Rng) {
    let mut data = vec![0; rng.usize(1..=16_384)];
    rng.fill(&mut data);
    client.writer().write_all(&data).unwrap();
    let mut read = Vec::new();
    for piece in sent_by(client).chunks_mut(rng.usize(1..20_000)) {
        link.reader
            .feed(piece, |plaintext| {
                read.extend_from_slice(plaintext);
                Ok(())
            })
            .unwrap();
    }
    assert_eq!(read, data);

    link.writer.update_due = std::mem::take(&mut link.reader.update_requested);
    let mut record = Vec::new();
    link.writer
        .write(&mut record, |out| out.extend(&data))
        .unwrap();
    assert!(record.len() <= data.len() + RECORD_OVERHEAD);
    assert_eq!(read_by(client, &record), data);
}

#[test]
fn our_records_agree_with_rustls_in_every_suite_and_across_key_updates() {
    let mut rng = fastrand::Rng::with_seed(10);
    let suites = rustls_graviola::suites::ALL_CIPHER_SUITES.iter();
    let for_rsa = suites
        .filter(|suite| suite.usable_for_signature_algorithm(rustls::SignatureAlgorithm::RSA));
    assert_eq!(for_rsa.clone().count(), 6);
    for &suite in for_rsa {
        let is_tls13 = suite.tls13().is_some();
        let (mut client, mut link) = connect(suite, if is_tls13 { 2 } else { 0 });
        assert_eq!(
            link.peer,
            Peer {
                version: 4,
                id: None,
                is_canonical: false,
                sees_us_at: None
            }
        );
        for round in 0..6 {
            if is_tls13 && round % 2 == 1 {
                client.refresh_traffic_keys().unwrap();
            }
            exchange(&mut client, &mut link, &mut rng);
        }
    }
}

#[test]
fn a_changed_or_repeated_record_is_refused() {
    let mut record = Vec::new();
    keyed_for_tests()
        .1
        .write(&mut record, |out| out.extend(b"cell"))
        .unwrap();
    let read = |mut bytes: Vec<u8>| {
        let mut count = 0;
        keyed_for_tests()
            .0
            .feed(&mut bytes, |_| {
                count += 1;
                Ok(())
            })
            .map(|()| count)
    };
    assert_eq!(read(record.clone()), Ok(1));
    assert_eq!(read(record.repeat(2)), Err(LinkError::BadRecord));
    for at in 5..record.len() {
        let mut changed = record.clone();
        changed[at] ^= 1;
        assert_eq!(read(changed), Err(LinkError::BadRecord));
    }
}
