//! Takes the time out of a responder's NETINFO cell before `tor-proto` reads it.
//!
//! That subtracts the handshake's length from it, and panics if the result is before 1970, which
//! an enclave's `SystemTime` cannot hold. A time of zero is skipped, and nothing here needs one.

const NETINFO: u8 = 8;

/// Follows the cells that open a link. Any of fixed length before NETINFO fails the handshake.
pub(crate) struct TimeEraser {
    /// The bytes until the next cell's command.
    to_skip: usize,
    /// A command, and what has come of the length or the time after it.
    head: Vec<u8>,
}

impl TimeEraser {
    pub(crate) fn new() -> Self {
        // VERSIONS has a circuit id of two bytes, and what follows one of four.
        Self {
            to_skip: 2,
            head: Vec::new(),
        }
    }

    /// Takes the responder's next bytes, and says whether the time has now passed.
    pub(crate) fn erase(&mut self, bytes: &mut [u8]) -> bool {
        for byte in bytes {
            if self.to_skip > 0 {
                self.to_skip -= 1;
                continue;
            }
            self.head.push(*byte);
            match self.head[..] {
                [NETINFO, _, _, _, _] => {
                    *byte = 0;
                    return true;
                }
                [NETINFO, _, ..] => *byte = 0,
                [_, high, low] => {
                    self.to_skip = usize::from(u16::from_be_bytes([high, low])) + 4;
                    self.head.clear();
                }
                _ => {}
            }
        }
        false
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// VERSIONS, an empty VPADDING, CERTS, and the start of NETINFO.
    fn opening(time: [u8; 4]) -> Vec<u8> {
        [
            &[0, 0, 7, 0, 2, 0, 5][..],
            &[0, 0, 0, 0, 128, 0, 0],
            &[0, 0, 0, 0, 129, 1, 8],
            &[NETINFO; 264],
            &[0, 0, 0, 0, NETINFO],
            &time,
            &[4, 4, 192, 0, 2, 1],
        ]
        .concat()
    }

    #[test]
    fn only_the_time_is_erased_however_the_bytes_are_cut() {
        for piece in 1..320 {
            let (mut bytes, mut eraser) = (opening([1, 2, 3, 4]), TimeEraser::new());
            assert!(bytes.chunks_mut(piece).any(|piece| eraser.erase(piece)));
            assert_eq!(bytes, opening([0; 4]));
        }
    }
}
