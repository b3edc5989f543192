//! The little HTTP/1.0 that a directory client needs (dir-spec §6).

use std::time::{Duration, UNIX_EPOCH};

use miniz_oxide::inflate::decompress_to_vec_zlib_with_limit;

/// The longest body that is accepted once inflated: several times today's consensus.
const MAX_BODY: usize = 15 << 20;

pub(super) fn date(unix: u64) -> String {
    httpdate::fmt_http_date(UNIX_EPOCH + Duration::from_secs(unix.min(u32::MAX.into())))
}

pub(super) fn get(path: &str, newer_than: Option<u64>) -> Vec<u8> {
    // C tor sends a document that is exactly as old as the date given.
    let condition = newer_than.map(|time| format!("If-Modified-Since: {}\r\n", date(time + 1)));
    let condition = condition.unwrap_or_default();
    format!("GET {path}.z HTTP/1.0\r\nAccept-Encoding: deflate, identity\r\n{condition}\r\n").into()
}

pub(super) fn post(path: &str, body: &[&[u8]]) -> Vec<u8> {
    let body = body.concat();
    let head = format!(
        "POST {path} HTTP/1.0\r\nContent-Length: {}\r\n\r\n",
        body.len()
    );
    [head.as_bytes(), &body].concat()
}

pub(super) fn header<'a>(headers: &[httparse::Header<'a>], name: &str) -> Option<&'a str> {
    let header = headers
        .iter()
        .find(|header| header.name.eq_ignore_ascii_case(name))?;
    str::from_utf8(header.value).ok().map(str::trim)
}

/// The body of a successful response, `None` for "not modified", or else what went wrong.
pub(super) fn body(response: &[u8]) -> Result<Option<String>, String> {
    let mut headers = [httparse::EMPTY_HEADER; 32];
    let mut head = httparse::Response::new(&mut headers);
    let Ok(httparse::Status::Complete(start)) = head.parse(response) else {
        return Err("the answer is not HTTP".into());
    };
    match head.code.unwrap_or(0) {
        200 => {}
        304 => return Ok(None),
        code => {
            return Err(format!(
                "it answered {code} {:.200}",
                head.reason.unwrap_or("")
            ));
        }
    }
    let body = match header(head.headers, "Content-Encoding") {
        None | Some("identity") => response[start..].to_vec(),
        Some("deflate") => decompress_to_vec_zlib_with_limit(&response[start..], MAX_BODY)
            .map_err(|_| "the answer is cut short, damaged or too long")?,
        Some(_) => return Err("the answer is compressed in a way that we did not ask for".into()),
    };
    String::from_utf8(body)
        .map(Some)
        .map_err(|_| "the answer is not text".into())
}

#[cfg(test)]
mod tests {
    use miniz_oxide::deflate::compress_to_vec_zlib;

    use super::*;

    fn deflated(text: &[u8]) -> Vec<u8> {
        let head = b"HTTP/1.0 200 OK\r\ncontent-encoding: deflate\r\n\r\n";
        [&head[..], &compress_to_vec_zlib(text, 1)].concat()
    }

    #[test]
    fn a_compressed_answer_counts_only_when_it_is_whole() {
        let response = deflated(b"some document\n");
        assert_eq!(body(&response), Ok(Some("some document\n".into())));
        for len in 0..response.len() {
            assert!(body(&response[..len]).is_err(), "{len}");
        }
    }

    #[test]
    fn a_compression_bomb_is_refused() {
        assert!(
            body(&deflated(&vec![b'a'; MAX_BODY + 1]))
                .unwrap_err()
                .contains("too long")
        );
    }
}
