//! Seeded property tests of the framing.

#![allow(clippy::unwrap_used)]

use std::num::NonZeroU64;

use host_link::{
    Batch, CacheKey, ConnId, Decoder, Error, Frame, MAX_BODY, Question, ToEnclave, ToHost,
    data_header,
};

#[derive(Debug, PartialEq)]
enum Sent {
    Data(ConnId, Vec<u8>),
    Message(ToHost),
}

fn conn(id: u64) -> ConnId {
    ConnId(NonZeroU64::new(id).unwrap())
}

fn random_batch(rng: &mut fastrand::Rng) -> (Batch, Vec<Sent>) {
    let (mut batch, mut sent) = (Batch::default(), Vec::new());
    for _ in 0..rng.usize(1..20) {
        let id = conn(rng.u64(1..));
        let longest = if rng.u8(..) == 0 { 700_000 } else { 900 };
        let mut bytes = vec![0; rng.usize(..longest)];
        rng.fill(&mut bytes);
        let frame = match rng.u8(..5) {
            0 => Sent::Message(ToHost::SetCache(CacheKey([rng.u8(..); 32]), Some(bytes))),
            1 => Sent::Message(ToHost::Close(id)),
            2 => Sent::Message(ToHost::Resolve {
                query: rng.u64(..),
                question: Question::Name([127, 0, 0, rng.u8(..)].into()),
            }),
            _ => Sent::Data(id, bytes),
        };
        match &frame {
            Sent::Data(id, bytes) => batch.data(*id, bytes),
            Sent::Message(message) => batch.message(message),
        }
        sent.push(frame);
    }
    (batch, sent)
}

fn decode_in_pieces(mut bytes: &[u8], rng: &mut fastrand::Rng) -> Result<Vec<Sent>, Error> {
    let (mut decoder, mut frames) = (Decoder::default(), Vec::new());
    while !bytes.is_empty() {
        let (mut piece, rest) = bytes.split_at(rng.usize(1..=bytes.len()));
        bytes = rest;
        while !piece.is_empty() {
            decoder.read_from(&mut piece).unwrap();
            while let Some(frame) = decoder.next_frame()? {
                frames.push(match frame {
                    Frame::Data(id, bytes) => Sent::Data(id, bytes.to_vec()),
                    Frame::Message(message) => Sent::Message(message),
                });
            }
        }
    }
    Ok(frames)
}

#[test]
fn frames_survive_however_the_stream_is_cut() {
    let mut rng = fastrand::Rng::with_seed(1);
    for _ in 0..200 {
        let (batch, sent) = random_batch(&mut rng);
        assert_eq!(decode_in_pieces(batch.as_bytes(), &mut rng).unwrap(), sent);
    }
}

#[test]
fn a_damaged_stream_never_decodes_to_what_was_sent() {
    let mut rng = fastrand::Rng::with_seed(2);
    for _ in 0..500 {
        let (batch, sent) = random_batch(&mut rng);
        let mut bytes = batch.as_bytes().to_vec();
        let at = rng.usize(..bytes.len());
        bytes[at] ^= rng.u8(1..);
        assert_ne!(decode_in_pieces(&bytes, &mut rng), Ok(sent));
    }
}

#[test]
fn an_overlong_frame_is_refused_from_its_header_alone() {
    let mut decoder = Decoder::default();
    decoder
        .read_from(&mut &data_header(conn(1), MAX_BODY + 1)[..])
        .unwrap();
    assert_eq!(
        decoder.next_frame::<ToEnclave>(),
        Err(Error::TooLong(MAX_BODY + 1))
    );
}

#[test]
fn a_message_with_bytes_left_over_is_refused() {
    let mut batch = Batch::default();
    batch.message(&(ToEnclave::Cached(None), 0u8));
    let mut decoder = Decoder::default();
    decoder.read_from(&mut batch.as_bytes()).unwrap();
    assert_eq!(decoder.next_frame::<ToEnclave>(), Err(Error::Malformed));
}

#[test]
fn a_list_that_would_swell_in_memory_is_refused() {
    for (len, is_taken) in [
        (host_link::MAX_LIST, true),
        (host_link::MAX_LIST + 1, false),
    ] {
        let mut batch = Batch::default();
        batch.message(&ToEnclave::Settings(vec![Default::default(); len]));
        let mut decoder = Decoder::default();
        decoder.read_from(&mut batch.as_bytes()).unwrap();
        assert_eq!(
            matches!(decoder.next_frame::<ToEnclave>(), Ok(Some(_))),
            is_taken
        );
    }
}

#[test]
fn a_fill_that_names_no_connection_adds_nothing() {
    let mut batch = Batch::default();
    assert!(!batch.data_with(|out| {
        out.push(1);
        None
    }));
    assert!(batch.as_bytes().is_empty());
}
