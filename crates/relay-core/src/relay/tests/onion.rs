use std::time::Duration;

use base64ct::{Base64Unpadded, Encoding};
use tor_cell::relaycell::hs::est_intro::{DosParams, EstablishIntroDetails};
use tor_cell::relaycell::hs::{AuthKeyType, IntroduceAckStatus};
use tor_cell::relaycell::msg::{BeginDir, Introduce1};
use tor_cert::{CertType, CertifiedKey, Ed25519Cert, EncodedCert};
use tor_llcrypto::pk::ed25519::{Ed25519Identity, Keypair};
use tor_netdoc::encode::NetdocEncoder;

use super::*;
use crate::testing::{SEED, at};

pub(super) const BINDING: &[u8] = SEED.split_at(72).1.split_at(20).0;

fn key(seed: u8) -> Keypair {
    Keypair::from_bytes(&[seed; 32])
}

impl Bench {
    pub(super) fn tell(&mut self, path: &mut Path, command: RelayCmd, body: &[u8]) {
        self.say_raw(path, ChanCmd::RELAY, command, 0, body);
    }

    pub(super) fn establish_intro(
        &mut self,
        path: &mut Path,
        binding: &[u8],
        limit: Option<(i32, i32)>,
    ) {
        let mut details = EstablishIntroDetails::new(key(1).verifying_key().into());
        if let Some((rate, burst)) = limit {
            details.set_extension_dos(DosParams::new(Some(rate), Some(burst)).unwrap());
        }
        self.tell(
            path,
            RelayCmd::ESTABLISH_INTRO,
            &details.sign_and_encode(&key(1), binding).unwrap(),
        );
    }

    pub(super) fn introduce(
        &mut self,
        conn: ConnId,
        number: u32,
        service: u8,
    ) -> (Path, IntroduceAckStatus) {
        let (mut path, service) = (self.circuit(conn, number), key(service).verifying_key());
        self.say(
            &mut path,
            0,
            Introduce1::new(
                AuthKeyType::ED25519_SHA3_256,
                service.to_bytes().into(),
                b"secret".into(),
            ),
        );
        let ack = self.hear(&mut path).remove(0);
        assert_eq!(ack.command, RelayCmd::INTRODUCE_ACK);
        (path, u16::from_be_bytes([ack.body[0], ack.body[1]]).into())
    }

    /// The status and the body of the answer to a directory request.
    fn ask(&mut self, path: &mut Path, request: &str) -> (String, String) {
        self.say(path, 1, BeginDir::default());
        for piece in request.as_bytes().chunks(400) {
            self.say_raw(path, ChanCmd::RELAY, RelayCmd::DATA, 1, piece);
        }
        let data = self
            .hear(path)
            .into_iter()
            .filter(|heard| heard.command == RelayCmd::DATA);
        let text = String::from_utf8(data.flat_map(|heard| heard.body).collect()).unwrap();
        (
            text[9..12].into(),
            text.split_once("\r\n\r\n").unwrap().1.into(),
        )
    }

    fn publish(&mut self, path: &mut Path, text: &str) -> String {
        let len = text.len();
        self.ask(
            path,
            &format!("POST /tor/hs/3/publish HTTP/1.0\r\nContent-Length: {len}\r\n\r\n{text}"),
        )
        .0
    }

    fn look_up(&mut self, path: &mut Path, service: u8) -> (String, String) {
        let name = Base64Unpadded::encode_string(key(service).verifying_key().as_bytes());
        self.ask(path, &format!("GET /tor/hs/3/{name} HTTP/1.0\r\n\r\n"))
    }
}

/// The outer layer of an onion service's descriptor, which is all that an HSDir can read.
fn descriptor(service: u8, revision: u64, len: usize) -> String {
    let (blinded, signing, mut certificate) = (key(service), key(0), Ed25519Cert::builder());
    certificate
        .cert_type(CertType::HS_BLINDED_ID_V_SIGNING)
        .cert_key(CertifiedKey::Ed25519(signing.verifying_key().into()))
        .signing_key(Ed25519Identity::from(blinded.verifying_key()))
        .expiration(at(54 * 3600).wall());
    let mut out = NetdocEncoder::new();
    out.item("hs-descriptor").args_raw_string(&3);
    out.item("descriptor-lifetime").args_raw_string(&180);
    out.item("descriptor-signing-key-cert").object_bytes(
        "ED25519 CERT",
        certificate.encode_and_sign(&blinded).unwrap().encoded(),
    );
    out.item("revision-counter").args_raw_string(&revision);
    out.item("superencrypted")
        .object_bytes("MESSAGE", vec![7; len]);
    let text = out.finish().unwrap();
    let signature = signing.sign(format!("Tor onion service descriptor sig v3{text}").as_bytes());
    format!(
        "{text}signature {}\n",
        Base64Unpadded::encode_string(&signature.to_bytes())
    )
}

#[test]
fn an_introduction_reaches_the_newest_circuit_of_its_service_once() {
    let (mut bench, mut old) = bench(None);
    let mut service = bench.circuit(old.conn, 2);
    for path in [&mut old, &mut service] {
        bench.establish_intro(path, BINDING, None);
        assert_eq!(bench.commands_heard(path), [RelayCmd::INTRO_ESTABLISHED]);
    }
    assert_eq!(bench.fate(&old), Some(DestroyReason::FINISHED));

    assert_eq!(
        bench.introduce(old.conn, 3, 2).1,
        IntroduceAckStatus::NOT_RECOGNIZED
    );
    let (mut client, status) = bench.introduce(old.conn, 4, 1);
    assert_eq!(status, IntroduceAckStatus::SUCCESS);
    let heard = bench.hear(&mut service);
    assert!(
        heard.len() == 1
            && heard[0].command == RelayCmd::INTRODUCE2
            && heard[0].body.ends_with(b"secret")
    );
    bench.tell(&mut client, RelayCmd::INTRODUCE1, &heard[0].body);
    assert_eq!(bench.fate(&client), Some(DestroyReason::PROTOCOL));

    bench.send_cell(service.conn, service.id, ChanCmd::DESTROY, &[]);
    assert_eq!(
        bench.introduce(old.conn, 5, 1).1,
        IntroduceAckStatus::NOT_RECOGNIZED
    );
}

#[test]
fn an_establishment_from_another_circuit_is_refused() {
    let (mut bench, mut path) = bench(None);
    bench.establish_intro(&mut path, &[0; 20], None);
    assert_eq!(bench.fate(&path), Some(DestroyReason::PROTOCOL));
}

#[test]
fn a_service_gets_no_more_introductions_than_it_asked_for() {
    let (mut bench, mut service) = bench(None);
    bench.establish_intro(&mut service, BINDING, Some((2, 5)));
    for (round, expected) in [(1, 5), (2, 2)] {
        let passed = (0..10).filter(|n| {
            bench.introduce(service.conn, 10 * round + n, 1).1 == IntroduceAckStatus::SUCCESS
        });
        assert_eq!(passed.count(), expected);
        bench.wait(Duration::from_secs(1));
    }
}

#[test]
fn a_rendezvous_joins_two_circuits_until_either_closes() {
    let (mut bench, mut client) = bench(None);
    let other = bench.neighbour(Some(2));
    let [mut service, mut late] = [1, 2].map(|number| bench.circuit(other, number));
    bench.tell(&mut client, RelayCmd::ESTABLISH_RENDEZVOUS, &[9; 20]);
    for path in [&mut service, &mut late] {
        bench.tell(path, RelayCmd::RENDEZVOUS1, &[9; 84]);
    }
    assert_eq!(
        bench.commands_heard(&mut client),
        [RelayCmd::RENDEZVOUS_ESTABLISHED, RelayCmd::RENDEZVOUS2]
    );
    assert_eq!(bench.fate(&late), Some(DestroyReason::PROTOCOL));

    assert_eq!(
        bench.cross(&mut client, &mut service, [0xaa; 509]),
        [0xaa; 509]
    );
    assert_eq!(
        bench.cross(&mut service, &mut client, [0xbb; 509]),
        [0xbb; 509]
    );
    bench.say(&mut client, 1, Begin::new("192.0.2.1", 80, 0).unwrap());
    assert_eq!(bench.fate(&client), Some(DestroyReason::PROTOCOL));
    assert!(bench.fate(&service).is_some());
}

#[test]
fn two_one_hop_circuits_are_not_joined() {
    let mut bench = Bench::new(config(0));
    let conn = bench.neighbour(None);
    let [mut client, mut service] = [1, 2].map(|number| bench.circuit(conn, number));
    bench.tell(&mut client, RelayCmd::ESTABLISH_RENDEZVOUS, &[9; 20]);
    bench.tell(&mut service, RelayCmd::RENDEZVOUS1, &[9; 84]);
    assert_eq!(bench.fate(&service), Some(DestroyReason::PROTOCOL));
}

#[test]
fn a_descriptor_is_served_until_a_later_revision_or_its_end() {
    let (mut bench, mut path) = bench(None);
    let forged = descriptor(1, 9, 100).replace("counter 9", "counter 8");
    let uploads = [
        descriptor(1, 5, 100),
        descriptor(1, 5, 200),
        descriptor(1, 4, 100),
        forged,
        descriptor(1, 7, 40_000),
        descriptor(1, 6, 300),
    ];
    assert_eq!(
        uploads
            .each_ref()
            .map(|text| bench.publish(&mut path, text)),
        ["200", "400", "400", "400", "400", "200"]
    );
    assert_eq!(bench.look_up(&mut path, 1).1, uploads[5]);
    assert_eq!(bench.look_up(&mut path, 2).0, "404");

    let conn = bench.neighbour(None);
    let mut direct = bench.circuit(conn, 1);
    assert_eq!(
        [
            bench.look_up(&mut direct, 1).0,
            bench.publish(&mut direct, &descriptor(1, 7, 1))
        ],
        ["503"; 2]
    );

    bench.wait(Duration::from_secs(180 * 60));
    assert_eq!(bench.look_up(&mut path, 1).0, "404");
    assert!(
        !bench
            .commands
            .iter()
            .any(|command| matches!(command, Command::Load(..)))
    );
    bench.wait(Duration::from_secs(60 * 3600));
    assert_eq!(bench.publish(&mut path, &descriptor(1, 8, 1)), "400");
}

#[test]
fn a_flood_of_descriptors_pushes_out_those_that_nobody_asks_for() {
    let store = crate::onion::OnionDescriptors::new(10_000);
    let is_held = |service| {
        store
            .fetch(at(0), key(service).verifying_key().as_bytes())
            .is_some()
    };
    for service in 1..20 {
        store
            .store(at(0), descriptor(service, 1, 1000).as_bytes())
            .unwrap();
        assert!(service > 1 || is_held(1));
    }
    assert_eq!(
        (1..20)
            .filter(|&service| is_held(service))
            .collect::<Vec<_>>(),
        [1, 17, 18, 19]
    );
}

#[test]
fn each_padding_machine_sends_its_cells_and_an_unknown_one_is_refused() {
    for (machine, response, drops, answers) in
        [(0, 1, 7..=10, 2), (1, 1, 1..=1, 1), (2, 2, 0..=0, 1)]
    {
        let (mut bench, mut path) = bench(None);
        bench.tell(
            &mut path,
            RelayCmd::PADDING_NEGOTIATE,
            &[0, 2, machine, 0, 0, 0, 0, 5],
        );
        (0..20).for_each(|_| bench.wait(Duration::from_millis(10)));
        let heard = bench.hear(&mut path);
        assert_eq!(heard[0].body, [0, 2, response, machine, 0, 0, 0, 5]);
        let count = |command| {
            heard
                .iter()
                .filter(|heard| heard.command == command)
                .count()
        };
        assert!(drops.contains(&count(RelayCmd::DROP)));
        assert_eq!(count(RelayCmd::PADDING_NEGOTIATED), answers);
    }
}
