//! A hostile peer that has the keys, as any relay can.

use std::cell::RefCell;
use std::sync::LazyLock;
use std::time::Duration;

use dimpl::CryptoError;
use dimpl::crypto::{
    Aad, Buf, Cipher, CryptoProvider, Dtls13CipherSuite, HashAlgorithm, Nonce,
    SupportedDtls13CipherSuite, TmpBuf,
};

use crate::ranges::ORIGIN;
use crate::session::envelope::{self, Envelopes};
use crate::session::{OVERHEAD, Session, record, secrets};
use crate::transport::Transport;
use crate::transport::frame::{Ack, Frame, Segment, Writer};
use crate::{Endpoint, Event, Handshake, MAX_DATAGRAM, Progress, Role};

const BUDGET: usize = 1 << 20;

/// Reads `script` as packets for one end, and as what its owner and its clock do between them.
pub fn fuzz_packets(mut script: &[u8]) {
    let (mut end, mut now) = (Transport::new(Role::Responder, BUDGET, 0), 0);
    let (mut packet, mut streams) = ([0; MAX_DATAGRAM - OVERHEAD], Vec::new());
    while let Some((&[action, a, b, c], rest)) = script.split_first_chunk() {
        let (amount, stream) = (
            u16::from_be_bytes([b, c]),
            streams.get(usize::from(a) % streams.len().max(1)).copied(),
        );
        script = rest;
        // Most numbers would be refused at once, so these are near the ones that count.
        let (near, number) = (
            |offset: u32| (ORIGIN as u32).wrapping_add(offset),
            u32::from(a % 32),
        );
        let (runs, mut frame) = ([[0, a], [0, c % 4], [0, c]], None);
        let mut outcome = Ok(());
        match (action % 16, stream) {
            (0, _) => {
                let (raw, rest) = script.split_at(script.len().min(a.into()));
                (outcome, script) = (end.receive(raw).and_then(|()| end.finish_receiving()), rest);
            }
            (1..=3, _) => {
                let bytes = &[7; 1400][..usize::from(action) * 5];
                let is_last = action % 128 == 3;
                frame = Some(Frame::Segment(Segment {
                    stream: number,
                    sequence: near(u32::from(amount) >> (a / 16)),
                    bytes,
                    is_last,
                }));
            }
            (4, _) => frame = Some(Frame::Window(number, near(u32::from(amount) * 4))),
            (5, _) => frame = Some(Frame::Reset(number)),
            (6 | 7, _) => {
                frame = Some(Frame::Ack(Ack {
                    largest: near(u32::from(b) >> (action / 32)),
                    delay: amount,
                    runs: &runs,
                }))
            }
            (8, _) => streams.extend(end.streams.open()),
            (9 | 10, Some(stream)) => end.streams.write(stream, &vec![1; amount.into()]),
            (11, Some(stream)) => _ = end.read(stream, &mut vec![0; amount.into()]),
            (12, Some(stream)) if c < 100 => end.streams.finish(stream),
            (12, Some(stream)) if c < 200 => end.streams.close(stream),
            (12, Some(stream)) => end.streams.reset(stream),
            (13, _) if a == 0 => now = end.advance((now + (1 << (c % 54))).min(1 << 53)),
            _ => now = end.advance(now + u64::from(amount)),
        }
        if let Some(frame) = frame {
            let mut writer = Writer::new(&mut packet);
            writer.push(frame);
            writer.push(Frame::Number(near(amount.into())));
            let len = writer.len();
            outcome = end
                .receive(&packet[..len])
                .and_then(|()| end.finish_receiving());
        }
        while let Some(event) = end.streams.poll_event() {
            if let Event::Opened(stream) = event {
                streams.push(stream);
            }
        }
        // A violation ends a link, but going on reaches more.
        let _ = outcome;
        loop {
            if end.do_chores().is_err() {
                return;
            }
            let Some(len) = end.compose(&mut packet, true) else {
                break;
            };
            assert!(is_well_formed(&packet[..len - OVERHEAD]));
            let mut run = Vec::new();
            end.compose_run(c.into(), &mut run);
            let mut datagrams = run.chunks(end.mtu());
            assert!(datagrams.all(|it| is_well_formed(&it[Session::packet(it.len())])));
        }
        assert!(end.held() <= BUDGET && end.deadline() > now);
    }
}

fn is_well_formed(mut packet: &[u8]) -> bool {
    std::iter::from_fn(|| Frame::next(&mut packet).transpose())
        .take(1000)
        .all(|frame| frame.is_ok())
}

thread_local! {
    /// How many messages are yet to pass untouched, and the edits for the one after.
    static PLOT: RefCell<Option<(u8, Vec<u8>)>> = const { RefCell::new(None) };
}

/// Runs a handshake and then a change of keys, in which `script` alters one message before it is
/// encrypted. Says whether that message came up.
///
/// Once an end is open, the message is an extra one. Last, `script` itself comes as records.
pub fn fuzz_handshake(script: &[u8]) -> bool {
    static ENDPOINT: LazyLock<Endpoint> = LazyLock::new(|| {
        let provider = CryptoProvider {
            dtls13_cipher_suites: &[&Tampering],
            ..secrets::provider()
        };
        Endpoint::with(provider, 4).unwrap()
    });
    let (Some((&skip, edits)), endpoint) = (script.split_first(), &*ENDPOINT) else {
        return false;
    };
    PLOT.set(Some((skip % 28, edits.into())));
    let (to_a, to_b) = (endpoint.offer(), endpoint.offer());
    let sides = [
        (Role::Initiator, &to_a, &to_b),
        (Role::Responder, &to_b, &to_a),
    ];
    let mut ends = sides.map(|(role, ours, theirs)| {
        Some(Progress::Unfinished(Box::new(Handshake::new(
            endpoint,
            role,
            ours,
            theirs,
            Duration::ZERO,
        ))))
    });
    let mut hellos = [Envelopes::new(&to_b, &to_b), Envelopes::new(&to_a, &to_a)];
    let mut on_the_way = Vec::new();
    for turn in 0..16 {
        let now = Duration::from_millis(turn as u64);
        let end = ends[turn % 2].take();
        ends[turn % 2] = end.and_then(|end| play(end, now, &mut on_the_way));
        // The hellos are in the clear.
        if let (Some(envelopes), Some(datagram)) = (hellos.get_mut(turn), on_the_way.first_mut()) {
            let mut records = envelopes.open(datagram).unwrap().to_vec();
            tamper(&mut records);
            datagram.clear();
            envelopes.seal(&records, datagram);
        }
    }
    if let [Some(Progress::Open(sender)), Some(Progress::Open(receiver))] = &mut ends {
        let mut envelope = Vec::new();
        let records = &edits[..edits.len().min(envelope::CAPACITY)];
        sender.session.envelopes.seal(records, &mut envelope);
        for mut junk in [[&to_b.token.0, edits].concat(), envelope] {
            let genuine = receiver.receive(Duration::ZERO, junk.len(), &mut junk);
            assert_eq!(genuine, Ok(0));
        }
    }
    PLOT.take().is_none()
}

fn play(mut end: Progress, now: Duration, datagrams: &mut Vec<Vec<u8>>) -> Option<Progress> {
    let incoming = std::mem::take(datagrams);
    for datagram in incoming.iter().map(Vec::as_slice).chain([&[][..]]) {
        let mut out = Vec::new();
        end = match end {
            Progress::Unfinished(mut handshake) => {
                handshake.admit(datagram);
                handshake.step(now, BUDGET, &mut out).ok()?
            }
            Progress::Open(mut link) => {
                link.receive(now, datagram.len(), &mut datagram.to_vec())
                    .ok()?;
                for message in [KEY_UPDATE, ACK] {
                    if let Some(record) = extra(&mut link.session, message) {
                        link.session.envelopes.seal(&record, &mut out);
                        datagrams.push(std::mem::take(&mut out));
                    }
                }
                link.open()
                    .into_iter()
                    .for_each(|stream| link.write(stream, b"x"));
                while link.poll_transmit(now, 1, &mut out).ok()?.is_some() {
                    datagrams.push(std::mem::take(&mut out));
                }
                Progress::Open(link)
            }
        };
        datagrams.extend((!out.is_empty()).then_some(out));
    }
    Some(end)
}

/// Each ends in its record's type.
const KEY_UPDATE: &[u8] = &[24, 0, 0, 1, 0, 4, 0, 0, 0, 0, 0, 1, 1, record::HANDSHAKE];
const ACK: &[u8] = b"\0\x10\0\0\0\0\0\0\0\x03\0\0\0\0\0\0\0\x04\x1a";

/// The record for a message, if that is the one to be altered.
fn extra(session: &mut Session, usual: &[u8]) -> Option<Vec<u8>> {
    let mut message = usual.to_vec();
    tamper(&mut message);
    let (&kind, content) = message.split_last().filter(|_| message != usual)?;
    Some(session.record(kind, content))
}

fn tamper(message: &mut Vec<u8>) {
    let edits = PLOT.with_borrow_mut(|plot| match plot.take()? {
        (0, edits) => Some(edits),
        (skip, edits) => plot.replace((skip - 1, edits)).and(None),
    });
    for &[kind, low, value] in edits.unwrap_or_default().as_chunks().0 {
        let at = (usize::from(kind % 4) << 8 | usize::from(low)) % (message.len() + 1);
        match kind / 4 % 8 {
            0 => message.insert(at, value),
            1 => message.truncate(at),
            2 => message.extend_from_within(at..(at + usize::from(value)).min(message.len())),
            _ => message
                .get_mut(at)
                .into_iter()
                .for_each(|byte| *byte = value),
        }
        message.truncate(1100);
    }
}

/// The usual suite, which lets [`tamper`] at each record first.
#[derive(Debug)]
struct Tampering;

#[derive(Debug)]
struct Tampered(Box<dyn Cipher>);

fn usual() -> &'static dyn SupportedDtls13CipherSuite {
    let mut suites = secrets::provider().dtls13_cipher_suites.iter();
    *suites
        .find(|it| it.suite() == Dtls13CipherSuite::AES_128_GCM_SHA256)
        .unwrap()
}

impl SupportedDtls13CipherSuite for Tampering {
    fn suite(&self) -> Dtls13CipherSuite {
        usual().suite()
    }

    fn hash_algorithm(&self) -> HashAlgorithm {
        usual().hash_algorithm()
    }

    fn key_len(&self) -> usize {
        usual().key_len()
    }

    fn iv_len(&self) -> usize {
        usual().iv_len()
    }

    fn tag_len(&self) -> usize {
        usual().tag_len()
    }

    fn create_cipher(&self, key: &[u8]) -> Result<Box<dyn Cipher>, CryptoError> {
        Ok(Box::new(Tampered(usual().create_cipher(key)?)))
    }

    fn encrypt_sn(&self, key: &[u8], sample: &[u8; 16]) -> [u8; 16] {
        usual().encrypt_sn(key, sample)
    }
}

impl Cipher for Tampered {
    fn encrypt(&mut self, text: &mut Buf, aad: Aad, nonce: Nonce) -> Result<(), CryptoError> {
        // The header has the length already. Zeros after a record's type are padding.
        let mut message = text.to_vec();
        tamper(&mut message);
        message.resize(text.len(), 0);
        text.copy_from_slice(&message);
        self.0.encrypt(text, aad, nonce)
    }

    fn decrypt(&mut self, text: &mut TmpBuf, aad: Aad, nonce: Nonce) -> Result<(), CryptoError> {
        self.0.decrypt(text, aad, nonce)
    }
}
