//! Secrets as text, read and written with no branch or address that depends on them.
//!
//! A text's length is not secret. Nor is whether it is valid, which is for the caller to act on.

use std::hint::black_box;

use zeroize::Zeroizing;

/// The longest programming, as text.
pub const MAX_PROGRAMMING_LEN: usize = 1 << 25;

/// What a text holds.
#[must_use]
pub struct Parsed {
    /// Without meaning if there are faults.
    pub bytes: Zeroizing<Vec<u8>>,
    /// Zero if the text is valid.
    pub faults: u32,
}

/// All ones if the value is in the range, and otherwise zero.
fn within(value: u32, first: u8, last: u8) -> u32 {
    let outside = value.wrapping_sub(first.into()) | u32::from(last).wrapping_sub(value);
    // The compiler must not learn that this is a condition.
    black_box(!(outside.cast_signed() >> 31).cast_unsigned())
}

/// A number in hexadecimal digits that has to fit in `width` bits, with its lowest byte first.
pub fn read_hex(digits: &[u8], width: usize) -> Parsed {
    let mut bytes = Zeroizing::new(vec![0; width.div_ceil(8)]);
    let mut faults = u32::from(digits.is_empty());
    for (place, &digit) in digits.iter().rev().enumerate() {
        let (digit, lower) = (u32::from(digit), u32::from(digit | 0x20));
        let (is_decimal, is_letter) = (within(digit, b'0', b'9'), within(lower, b'a', b'f'));
        let value = (is_decimal & digit | is_letter & lower.wrapping_add(9)) & 15;
        faults |= !(is_decimal | is_letter) | value >> width.saturating_sub(4 * place).min(4);
        if let Some(byte) = bytes.get_mut(place / 2) {
            *byte |= (value as u8) << (place % 2 * 4);
        }
    }
    Parsed { bytes, faults }
}

/// As many digits as `width` bits can need.
pub fn write_hex(bytes: &[u8], width: usize) -> Zeroizing<Vec<u8>> {
    let digit = |place: usize| {
        let byte = bytes.get(place / 2).copied().unwrap_or(0);
        let value = u32::from(byte >> (place % 2 * 4) & 15);
        value
            .wrapping_add(48)
            .wrapping_add(within(value, 10, 15) & 39) as u8
    };
    Zeroizing::new((0..width.div_ceil(4)).rev().map(digit).collect())
}

/// Exactly `count` decimal numbers up to 15, with white space between them. It gives two to a byte.
///
/// Where a number starts depends on the earlier ones, so each is first noted at its last digit, and
/// then all are moved together by a network that is the same for every text of this length.
pub fn read_programming(text: &[u8], count: usize) -> Parsed {
    let mut faults = u32::from(text.len() > MAX_PROGRAMMING_LEN || count > text.len());
    let text = &text[..text.len().min(MAX_PROGRAMMING_LEN)];
    // Each has a number in its low 4 bits, and above them how far it has to move. Or it is zero.
    let mut cells = Zeroizing::new(vec![0u32; text.len()]);
    let (mut number, mut found, mut was_digit) = (0u32, 0u32, 0);
    for (at, &byte) in text.iter().chain(b"\n").enumerate() {
        let byte = u32::from(byte);
        let is_digit = within(byte, b'0', b'9');
        if let Some(last) = at.checked_sub(1) {
            let has_ended = was_digit & !is_digit;
            cells[last] = has_ended & ((last as u32).wrapping_sub(found) << 4 | number);
            found = found.wrapping_sub(has_ended);
        }
        let longer = number.wrapping_mul(10).wrapping_add(byte & 15) & is_digit;
        faults |= longer >> 4 | !(is_digit | within(byte, b'\t', b'\r') | within(byte, b' ', b' '));
        (number, was_digit) = (longer & 15, is_digit);
    }
    faults |= found ^ count as u32;

    // With the shortest moves first, no two numbers ever meet.
    for round in 0..text.len().next_power_of_two().ilog2() {
        let step = 1 << round;
        let moves = |cell: u32| ((cell << (27 - round)).cast_signed() >> 31).cast_unsigned();
        for at in 0..cells.len() {
            let (here, there) = (cells[at], cells.get(at + step).copied().unwrap_or(0));
            let [leaves, comes] = black_box([moves(here), moves(there)]);
            cells[at] = here & !leaves | there & comes;
        }
    }
    let number = |at: usize| cells.get(at).map_or(0, |&cell| cell as u8 & 15);
    let pairs = (0..count.div_ceil(2)).map(|at| number(2 * at) | number(2 * at + 1) << 4);
    let bytes = Zeroizing::new(pairs.collect());
    Parsed { bytes, faults }
}

/// Compares the readers with plain ones.
#[doc(hidden)]
pub fn fuzz(bytes: &[u8]) {
    let Some((&width, text)) = bytes.split_first() else {
        return;
    };
    let plainly = |text: &[u8], radix| {
        let digit = |sum: u128, &byte| {
            let digit = char::from(byte).to_digit(radix)?;
            sum.checked_mul(radix.into())?.checked_add(digit.into())
        };
        text.iter().try_fold(0, digit).filter(|_| !text.is_empty())
    };

    let width = usize::from(width % 127 + 1);
    let (parsed, expected) = (read_hex(text, width), plainly(text, 16));
    let expected = expected.filter(|value| value >> width == 0);
    assert_eq!(parsed.faults == 0, expected.is_some());
    if let Some(value) = expected {
        assert_eq!(*parsed.bytes, value.to_le_bytes()[..width.div_ceil(8)]);
        let digits = format!("{value:00$x}", width.div_ceil(4));
        assert_eq!(*write_hex(&parsed.bytes, width), digits.as_bytes());
    }

    let words = text.split(|byte| matches!(byte, b'\t'..=b'\r' | b' '));
    let words = Vec::from_iter(words.filter(|word| !word.is_empty()));
    let number = |word: &&[u8]| plainly(word, 10).filter(|&p| p < 16).map(|p| p as u8);
    let expected: Option<Vec<u8>> = words.iter().map(number).collect();
    let parsed = read_programming(text, words.len());
    assert_eq!(parsed.faults == 0, expected.is_some());
    assert_ne!(read_programming(text, words.len() + 1).faults, 0);
    for (at, p) in expected.into_iter().flatten().enumerate() {
        assert_eq!(parsed.bytes[at / 2] >> (at % 2 * 4) & 15, p);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_number_has_to_fit_its_width() {
        assert_eq!(*read_hex(b"1Fe", 9).bytes, [0xfe, 1]);
        assert_eq!(read_hex(b"0001fe", 9).faults, 0);
        for bad in ["2fe", "1000", "", "1g", "-1", "1 "] {
            assert_ne!(read_hex(bad.as_bytes(), 9).faults, 0, "{bad}");
        }
        assert_eq!(*write_hex(&[0x1c, 0], 9), b"01c");
    }

    #[test]
    fn the_readers_agree_with_plain_ones() {
        let mut random = fastrand::Rng::with_seed(1);
        for byte in 0..=255 {
            fuzz(&[20, b'1', byte, b'2']);
        }
        for _ in 0..500 {
            let mut hex = vec![random.u8(..)];
            let digits = random.usize(..34);
            hex.extend((0..digits).map(|_| b"0123456789abcdefABCDEF"[random.usize(..22)]));
            fuzz(&hex);

            let mut programming = String::from("x");
            for _ in 0..random.usize(..200) {
                let space = ["\n", "\r\n", " \t", "\n\n\n\n\n"][random.usize(..4)];
                let most = if random.u8(..) == 0 { 200 } else { 16 };
                programming += &format!("{space}{}", random.u8(..most));
            }
            fuzz(programming.as_bytes());
        }
    }
}
