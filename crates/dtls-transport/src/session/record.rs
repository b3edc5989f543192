//! DTLS 1.3's protected records (RFC 9147 §4), sealed and opened where they lie.
//!
//! dimpl copies and parses each record several times, which under LVI hardening costs more than
//! the cipher. So it makes the handshake, and the records after that are ours.

use aes::Aes128Enc;
use aes::cipher::{BlockCipherEncrypt, KeyInit};
use graviola::aead::AesGcm;
use hkdf::Hkdf;
use sha2::Sha256;
use zeroize::Zeroizing;

use super::secrets::Secret;

pub(crate) const HEADER_LEN: usize = 5;
const TAG_LEN: usize = 16;
/// The content's type and the tag.
pub(crate) const TRAILER_LEN: usize = 1 + TAG_LEN;
/// The header that we take: no id, 16 bits of sequence number, a length, and two bits of epoch.
const FLAGS: u8 = 0x2C;
/// That of the first traffic secrets.
const FIRST_EPOCH: u64 = 3;

pub(crate) const ALERT: u8 = 21;
pub(crate) const HANDSHAKE: u8 = 22;
pub(crate) const APPLICATION_DATA: u8 = 23;
pub(crate) const ACK: u8 = 26;

/// One direction's keys in one epoch, and the numbers that they have served for.
pub(crate) struct Keys {
    pub(crate) epoch: u64,
    /// One more than the highest sequence number yet.
    pub(crate) next: u64,
    /// A bit for each number that has been opened, from `next - 1` down.
    seen: u128,
    secret: Secret,
    cipher: AesGcm,
    iv: Zeroizing<[u8; 12]>,
    masker: Aes128Enc,
}

/// A genuine record.
pub(crate) struct Opened<'a> {
    pub(crate) number: u64,
    /// 0 if it has none.
    pub(crate) kind: u8,
    pub(crate) content: &'a [u8],
}

impl Keys {
    pub(crate) fn first(secret: Secret) -> Self {
        Self::new(FIRST_EPOCH, secret)
    }

    pub(crate) fn updated(&self) -> Self {
        Self::new(self.epoch + 1, expand(&self.secret, "traffic upd"))
    }

    fn new(epoch: u64, secret: Secret) -> Self {
        Self {
            epoch,
            next: 0,
            seen: 0,
            cipher: AesGcm::new(&*expand::<16>(&secret, "key")),
            iv: expand(&secret, "iv"),
            masker: Aes128Enc::new((&*expand::<16>(&secret, "sn")).into()),
            secret,
        }
    }

    /// The first byte of this epoch's records.
    #[inline]
    pub(crate) fn flags(&self) -> u8 {
        FLAGS | (self.epoch % 4) as u8
    }

    /// `record` has its content between the places for a header and a trailer.
    #[inline]
    pub(crate) fn seal(&mut self, kind: u8, record: &mut [u8]) {
        let Some((header, text @ [.., _], tag)) = split(record) else {
            return;
        };
        let number = self.next;
        self.next += 1;
        let [high, low] = (number as u16).to_be_bytes();
        let [long, short] = ((text.len() + TAG_LEN) as u16).to_be_bytes();
        let mut plain = [self.flags(), high, low, long, short];
        text[text.len() - 1] = kind;
        self.cipher.encrypt(&self.nonce(number), &plain, text, tag);
        *header = plain;
        if self.toggle_mask(&mut plain, record).is_some() {
            record[..HEADER_LEN].copy_from_slice(&plain);
        }
    }

    /// `None` unless all of `record` is one that is genuine and new. Either way it is spoilt.
    #[inline]
    pub(crate) fn open<'a>(&mut self, record: &'a mut [u8]) -> Option<Opened<'a>> {
        let mut header = *record.first_chunk()?;
        self.toggle_mask(&mut header, record)?;
        let [_, high, low, long, short] = header;
        let ahead = u16::from_be_bytes([high, low]).wrapping_sub(self.next as u16) as i16;
        let number = (self.next.checked_add_signed(ahead.into()))
            .unwrap_or(u16::from_be_bytes([high, low]).into());
        let (next, seen) = self.after(number)?;
        let (_, text, tag) = split(record)?;
        if usize::from(u16::from_be_bytes([long, short])) != text.len() + TAG_LEN {
            return None;
        }
        let nonce = self.nonce(number);
        self.cipher.decrypt(&nonce, &header, text, tag).ok()?;
        (self.next, self.seen) = (next, seen);
        // Zeros after the type are padding.
        let end = text.iter().rposition(|&byte| byte != 0);
        Some(Opened {
            number,
            kind: end.map_or(0, |end| text[end]),
            content: &text[..end.unwrap_or(0)],
        })
    }

    /// What `next` and `seen` would be with `number`, unless that has been opened or is too old.
    #[inline]
    fn after(&self, number: u64) -> Option<(u64, u128)> {
        match number.checked_sub(self.next) {
            Some(gap) => Some((number + 1, self.seen.unbounded_shl(gap as u32 + 1) | 1)),
            None => 1_u128
                .checked_shl((self.next - 1 - number) as u32)
                .filter(|bit| self.seen & bit == 0)
                .map(|bit| (self.next, self.seen | bit)),
        }
    }

    /// Hides or shows a header's sequence number, by the start of the record's ciphertext.
    #[inline]
    fn toggle_mask(&self, header: &mut [u8; HEADER_LEN], record: &[u8]) -> Option<()> {
        let mut mask = aes::Block::from(*record.get(HEADER_LEN..)?.first_chunk::<16>()?);
        self.masker.encrypt_block(&mut mask);
        header[1] ^= mask[0];
        header[2] ^= mask[1];
        Some(())
    }

    #[inline]
    fn nonce(&self, number: u64) -> [u8; 12] {
        let [_, _, _, _, number @ ..] = u128::from(number).to_be_bytes();
        std::array::from_fn(|at| self.iv[at] ^ number[at])
    }
}

type Parts<'a> = (
    &'a mut [u8; HEADER_LEN],
    &'a mut [u8],
    &'a mut [u8; TAG_LEN],
);

#[inline]
fn split(record: &mut [u8]) -> Option<Parts<'_>> {
    let (header, rest) = record.split_first_chunk_mut()?;
    let (text, tag) = rest.split_last_chunk_mut()?;
    Some((header, text, tag))
}

/// Takes the next record off the front of `records`. It may be a hello, which is in the clear.
pub(crate) fn next<'a>(records: &mut &'a [u8]) -> Option<&'a [u8]> {
    let header_len = match *records.first()? {
        HANDSHAKE => 13,
        flags if flags & !3 == FLAGS => HEADER_LEN,
        _ => return None,
    };
    let len = u16::from_be_bytes(*records.get(..header_len)?.last_chunk()?);
    records.split_off(..header_len + usize::from(len))
}

pub(crate) fn is_of_first_epoch(record: &[u8]) -> bool {
    record.first() == Some(&(FLAGS | FIRST_EPOCH as u8))
}

/// HKDF-Expand-Label with no context (RFC 9147 §5.9).
fn expand<const N: usize>(secret: &Secret, label: &str) -> Zeroizing<[u8; N]> {
    let lengths = [0, N as u8, 6 + label.len() as u8];
    let info = [&lengths, &b"dtls13"[..], label.as_bytes(), &[0]];
    let mut out = Zeroizing::new([0; N]);
    Hkdf::<Sha256>::from_prk(&**secret)
        .ok()
        .and_then(|hkdf| hkdf.expand_multi_info(&info, &mut *out).ok())
        .expect("the secret is as long as a hash, and the result is no longer");
    out
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    fn keys() -> Keys {
        Keys::first(Secret::new([7; 32]))
    }

    fn sealed(number: u64) -> Vec<u8> {
        let (mut keys, mut record) = (keys(), vec![9; HEADER_LEN + 3 + TRAILER_LEN]);
        keys.next = number;
        keys.seal(APPLICATION_DATA, &mut record);
        record
    }

    #[test]
    fn a_record_opens_once_unless_128_later_numbers_have() {
        let (mut rng, mut keys) = (fastrand::Rng::with_seed(1), keys());
        let (mut opened, mut highest) = (HashSet::new(), 0_u64);
        for _ in 0..3000 {
            let step = match rng.u8(..20) {
                0 => rng.i64(100..32_000),
                _ => rng.i64(-140..20),
            };
            let number = highest.saturating_add_signed(step);
            let is_due = number + 128 > highest && opened.insert(number);
            let mut record = sealed(number);
            let outcome = keys.open(&mut record).map(|it| (it.number, it.content));
            assert_eq!(outcome, is_due.then_some((number, &[9; 3][..])));
            highest = if is_due { highest.max(number) } else { highest };
        }
        assert!(highest > 4 << 16);
    }

    #[test]
    fn a_changed_or_cut_record_is_refused_and_uses_up_no_number() {
        let (mut keys, mut record) = (keys(), sealed(5));
        for bit in 0..8 * record.len() {
            let mut changed = record.clone();
            changed[bit / 8] ^= 1 << (bit % 8);
            assert!(keys.open(&mut changed).is_none());
            assert!(keys.open(&mut record[..bit / 8].to_vec()).is_none());
        }
        assert!(keys.updated().open(&mut record.clone()).is_none());
        assert!(keys.open(&mut record).is_some());
    }

    #[test]
    fn zeros_after_the_type_are_padding() {
        for (text, expected) in [([4, ACK, 0], (ACK, &[4][..])), ([0; 3], (0, &[]))] {
            let mut record = [&[0; HEADER_LEN][..], &text, &[0; TRAILER_LEN]].concat();
            keys().seal(0, &mut record);
            let opened = keys().open(&mut record).unwrap();
            assert_eq!((opened.kind, opened.content), expected);
        }
    }
}
