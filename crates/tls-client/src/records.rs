//! Where records begin and end (RFC 8446 §5.1). Only whole ones are worth a request.

/// A record's type, version and length.
pub const HEADER_LEN: usize = 5;
const MAX_PAYLOAD: usize = (16 << 10) + 2048;

const CHANGE_CIPHER_SPEC: u8 = 20;
const ALERT: u8 = 21;
pub(crate) const HANDSHAKE: u8 = 22;
const APPLICATION_DATA: u8 = 23;

/// Bytes that no TLS peer sends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct NotTls;

/// The length of the first record, if its header has come.
pub(crate) fn first_len(bytes: &[u8]) -> Result<Option<usize>, NotTls> {
    let Some(&[kind, major, _, high, low]) = bytes.first_chunk() else {
        return Ok(None);
    };
    match (kind, major, usize::from(u16::from_be_bytes([high, low]))) {
        (CHANGE_CIPHER_SPEC..=APPLICATION_DATA, 3, len @ ..=MAX_PAYLOAD) => {
            Ok(Some(HEADER_LEN + len))
        }
        _ => Err(NotTls),
    }
}

/// How many of the bytes are whole records. It fails only if none comes before the fault.
pub fn whole(bytes: &[u8]) -> Result<usize, NotTls> {
    first_len(bytes)?;
    let mut len = 0;
    while let Ok(Some(next)) = first_len(&bytes[len..])
        && len + next <= bytes.len()
    {
        len += next;
    }
    Ok(len)
}

/// How many more bytes can be read without going past the end of a header or a record.
pub fn missing(bytes: &[u8]) -> usize {
    let rest = &bytes[whole(bytes).unwrap_or(0)..];
    match first_len(rest) {
        Ok(Some(len)) => len - rest.len(),
        _ => HEADER_LEN.saturating_sub(rest.len()).max(1),
    }
}

/// Whether these whole records are one ChangeCipherSpec, which has no answer.
pub fn is_change_cipher_spec(records: &[u8]) -> bool {
    matches!(records, [CHANGE_CIPHER_SPEC, _, _, 0, 1, _])
}

/// A fatal alert, for a peer that expects no encryption yet.
pub fn plain_alert(description: u8) -> [u8; 7] {
    [ALERT, 3, 3, 0, 2, 2, description]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reading_what_is_missing_stops_at_each_boundary() {
        let stream = [&plain_alert(0)[..], &[23, 3, 3, 0, 3, 1, 2, 3], b"GET /"].concat();
        let (mut len, mut stops) = (0, Vec::new());
        while len < stream.len() {
            len += missing(&stream[..len]);
            stops.push((len, whole(&stream[..len]).unwrap()));
        }
        assert_eq!(stops, [(5, 0), (7, 7), (12, 7), (15, 15), (20, 15)]);
        assert_eq!(whole(&stream[15..]), Err(NotTls));
        assert_eq!(whole(&[23, 3, 3, 0x48, 1]), Err(NotTls));
    }
}
