//! The other end of a relay's channels and circuits, fast enough for benchmarks.

use std::net::{Ipv4Addr, SocketAddr};

pub use tor_cell::chancell::ChanCmd;
use tor_cell::chancell::msg::{Create2, HandshakeType};
use tor_cell::chancell::{CELL_DATA_LEN, RawCellBody};
use tor_cell::relaycell::msg::Extend2;
use tor_cell::relaycell::{RelayCmd, RelayMsg};
use tor_linkspec::LinkSpec;

use super::{at, config};
use crate::circuit::{self, Cipher, Format, KeyCache, Layer, Message, Onionskin};
use crate::context::Context;
use crate::link::{
    Aead, CELL_LEN, CellReader, Handshake, Progress, RECORD_CELLS, RecordReader, RecordWriter,
    Step, WantedId,
};
use crate::{Keys, Now};

/// One end of a channel on loopback.
pub struct Wire {
    handshake: Option<Box<Handshake>>,
    open: Option<Box<(RecordReader, CellReader, RecordWriter)>>,
    /// Cells that have yet to be sealed.
    cells: Vec<u8>,
}

impl Wire {
    /// As a client of the relay with this RSA identity. Call [`Wire::receive`] with nothing first.
    pub fn dial(keys: &Keys, relay: [u8; 20]) -> Self {
        let (rsa, ed25519) = (relay.into(), None);
        Self::new(keys, Some(WantedId { rsa, ed25519 }))
    }

    /// As the relay that has these keys.
    pub fn answer(keys: &Keys) -> Self {
        Self::new(keys, None)
    }

    fn new(keys: &Keys, wanted: Option<WantedId>) -> Self {
        let address = Ipv4Addr::LOCALHOST.into();
        let own = wanted.is_none().then(|| vec![address]);
        Self {
            handshake: Some(Handshake::new(keys, wanted, address, own)),
            open: None,
            cells: Vec::new(),
        }
    }

    pub fn is_open(&self) -> bool {
        self.open.is_some()
    }

    /// Gives `each` every cell's circuit, command and body. The handshake's answers go to `out`.
    #[inline]
    pub fn receive(
        &mut self,
        now: Now,
        bytes: &mut [u8],
        out: &mut Vec<u8>,
        mut each: impl FnMut(u32, ChanCmd, &mut RawCellBody),
    ) -> Result<(), String> {
        let mut early = None;
        if let Some(handshake) = self.handshake.take() {
            let input = bytes.to_vec();
            let step = Step {
                handshake,
                input,
                now,
            }
            .run();
            out.extend(step.output);
            match step.progress.map_err(|error| error.to_string())? {
                Progress::Unfinished(handshake) => self.handshake = Some(handshake),
                Progress::Open(link) => {
                    self.open = Some(Box::new((link.reader, CellReader::default(), link.writer)));
                    early = Some((link.plaintext, link.ciphertext));
                }
            }
        }
        let Some((records, cells, _)) = self.open.as_deref_mut() else {
            return Ok(());
        };
        let mut read = |plaintext: &mut [u8]| {
            cells.feed(plaintext, |cell| {
                each(cell.circuit_id, cell.command, cell.body);
                Ok(())
            })
        };
        match &mut early {
            Some((plaintext, rest)) => read(plaintext).and_then(|()| records.feed(rest, read)),
            None => records.feed(bytes, read),
        }
        .map_err(|error| error.to_string())
    }

    /// Adds a cell, whose body is padded.
    #[inline]
    pub fn send(&mut self, circuit: u32, command: ChanCmd, body: &[u8]) {
        let end = self.cells.len() + CELL_LEN;
        self.cells.extend_from_slice(&circuit.to_be_bytes());
        self.cells.push(command.into());
        self.cells.extend_from_slice(body);
        self.cells.resize(end, 0);
    }

    /// Seals the cells that have been added, if the channel is open.
    pub fn flush(&mut self, out: &mut Vec<u8>) {
        if let Some((_, _, writer)) = self.open.as_deref_mut() {
            for cells in self.cells.chunks(RECORD_CELLS * CELL_LEN) {
                let fill = |out: &mut Vec<u8>| out.extend_from_slice(cells);
                writer.write(out, fill).unwrap();
            }
            self.cells.clear();
        }
    }
}

/// What one thread's [`Hop`]s and [`CellCipher`]s share.
#[derive(Default)]
pub struct Cache(KeyCache);

/// A client's layers for the first hop of a circuit: forward, and backward.
pub struct Hop([Layer; 2]);

impl Hop {
    /// From the bodies of CREATE_FAST and CREATED_FAST, unless the relay's proof is wrong.
    pub fn new(request: &[u8; 20], reply: &RawCellBody) -> Option<Self> {
        let (proof, seed) = circuit::kdf_tor(request, &reply[..20]);
        (proof == reply[20..40]).then(|| Self(Layer::pair(&seed)))
    }

    /// The body of a RELAY_EARLY cell that has `onionskin` sent to the relay with these keys.
    pub fn extend(
        &mut self,
        cache: &mut Cache,
        (address, keys): (SocketAddr, &Keys),
        onionskin: &[u8],
    ) -> RawCellBody {
        let id = keys.credentials().id;
        let ways: [LinkSpec; 3] = [address.into(), id.rsa.into(), id.ed25519.into()];
        let ways = ways.map(|way| way.encode().unwrap());
        let (mut bytes, mut cell) = (Vec::new(), [0; CELL_DATA_LEN]);
        let message = Extend2::new(ways.into(), HandshakeType::NTOR, onionskin.into());
        message.encode_onto(&mut bytes).unwrap();
        let fill = |room: &mut [u8]| {
            room[..bytes.len()].copy_from_slice(&bytes);
            bytes.len()
        };
        let rng = &mut rand::rng();
        circuit::write_message(Format::V0, &mut cell, RelayCmd::EXTEND2, None, rng, fill);
        self.0[0].seal(&mut cache.0, &mut cell);
        cell
    }

    pub fn is_extended(&mut self, cache: &mut Cache, cell: &mut RawCellBody) -> bool {
        self.0[1].open(&mut cache.0, cell).is_some()
            && Message::parse(Format::V0, cell, false)
                .is_ok_and(|message| message.command == RelayCmd::EXTENDED2)
    }

    /// Undoes what the relay has done to a cell that it passed on.
    #[inline]
    pub fn undo(&mut self, cache: &mut Cache, is_backward: bool, cell: &mut RawCellBody) {
        self.0[usize::from(is_backward)].pass(&mut cache.0, cell);
    }
}

/// A relay's side of one hop.
pub struct CellCipher(Cipher);

impl CellCipher {
    pub const SEED_LEN: usize = Cipher::SEED_LEN;

    pub fn new(is_cgo: bool, seed: &[u8; Self::SEED_LEN]) -> Self {
        Self(Cipher::new(if is_cgo { Format::V1 } else { Format::V0 }, seed).0)
    }

    pub fn decrypt(&mut self, cache: &mut Cache, cell: &mut RawCellBody) -> bool {
        self.0.decrypt(&mut cache.0, ChanCmd::RELAY, cell).is_some()
    }

    pub fn encrypt(&mut self, cache: &mut Cache, cells: &mut [RawCellBody]) {
        self.0.encrypt(&mut cache.0, cells);
    }

    pub fn originate(&mut self, cache: &mut Cache, cell: &mut RawCellBody) {
        self.0.originate(&mut cache.0, cell);
    }
}

pub fn rsa_identity(keys: &Keys) -> [u8; 20] {
    keys.credentials().id.rsa.to_bytes()
}

/// A function that encrypts one TLS record's text as a channel does.
pub fn record_sealer() -> impl Fn(&mut [u8]) -> [u8; 16] {
    let cipher = Aead::gcm(&[1; 16]).unwrap();
    move |text| cipher.seal(&[2; 12], &[], text)
}

/// A function that answers one ntor or ntor-v3 handshake as a relay with these keys does.
pub fn ntor_answerer(keys: &Keys, is_v3: bool) -> impl Fn() + use<> {
    let cx = Context::new(config(0), keys.clone(), at(0));
    let key = keys.onion().ntor_public.to_bytes();
    // Any point serves as the client's.
    let (kind, request) = match is_v3 {
        true => (
            HandshakeType::NTOR_V3,
            circuit::sample_request(keys).unwrap(),
        ),
        false => (
            HandshakeType::NTOR,
            [&rsa_identity(keys)[..], &key, &key].concat(),
        ),
    };
    move || {
        let request = Create2::new(kind, request.clone());
        assert!(Onionskin::new(&cx, request).answer().is_some());
    }
}
