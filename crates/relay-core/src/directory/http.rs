//! The little HTTP/1.0 that the directory needs (dir-spec §6).

use std::time::{Duration, UNIX_EPOCH};

use miniz_oxide::inflate::decompress_to_vec_zlib_with_limit;

use super::admission::{LONGEST_PROOF, PROOF_PATH};
use super::referral::{AuthorityRole, Lane};

/// The longest body that is accepted once inflated: several times today's consensus.
pub(super) const MAX_BODY: usize = 15 << 20;
/// The longest head of a request, as in C tor.
const MAX_HEAD: usize = 50_000;

/// Collects a request as it arrives.
#[derive(Default)]
pub(super) struct Gatherer {
    pub(super) bytes: Vec<u8>,
    /// The whole length, once the head has come.
    expected: Option<usize>,
    /// Set if it is for the authority.
    pub(super) lane: Option<Lane>,
}

impl Gatherer {
    /// Says whether the request is now complete, or is one that will be refused for its length.
    pub(super) fn add(
        &mut self,
        more: &[u8],
        longest_body: usize,
        authority: Option<&AuthorityRole>,
    ) -> bool {
        let from = self.bytes.len().saturating_sub(3);
        self.bytes.extend_from_slice(more);
        if self.expected.is_none()
            && self.bytes[from..self.bytes.len().min(MAX_HEAD)]
                .windows(4)
                .any(|four| four == b"\r\n\r\n")
        {
            let mut headers = [httparse::EMPTY_HEADER; 32];
            let mut request = httparse::Request::new(&mut headers);
            self.expected = Some(
                match (request.parse(&self.bytes), request.method, request.path) {
                    (
                        Ok(httparse::Status::Complete(head)),
                        Some(method @ ("GET" | "POST")),
                        Some(path),
                    ) => {
                        let is_post = method == "POST";
                        let longest = authority
                            .and_then(|role| (role.longest_post)(path))
                            .or((path == PROOF_PATH).then_some(LONGEST_PROOF))
                            .unwrap_or(longest_body);
                        let len = content_length(request.headers)
                            .filter(|&len| is_post && len <= longest);
                        self.lane = authority
                            .filter(|_| !is_post || len.is_some())
                            .and_then(|role| role.lane(is_post, path));
                        head + len.unwrap_or(0)
                    }
                    _ => 0,
                },
            );
        }
        if self.expected.is_none() && self.bytes.len() >= MAX_HEAD {
            // Its end may have come in the same piece.
            self.bytes.truncate(MAX_HEAD);
            self.expected = Some(0);
        }
        self.expected.is_some_and(|len| self.bytes.len() >= len)
    }
}

/// A request's path, without `.z`, its body if it is a POST, and its head.
type Parts<'a> = (&'a str, Option<&'a [u8]>, &'a [u8]);

/// `None` unless it is a whole request.
pub fn split_request(bytes: &[u8]) -> Option<Parts<'_>> {
    let mut headers = [httparse::EMPTY_HEADER; 32];
    let mut request = httparse::Request::new(&mut headers);
    let httparse::Status::Complete(len) = request.parse(bytes).ok()? else {
        return None;
    };
    let (path, (head, rest)) = (request.path?, bytes.split_at(len));
    let body = match request.method? {
        "POST" => Some(rest.get(..content_length(request.headers)?)?),
        _ => None,
    };
    Some((path.strip_suffix(".z").unwrap_or(path), body, head))
}

pub(super) fn content_length(headers: &[httparse::Header<'_>]) -> Option<usize> {
    header(headers, "Content-Length")?.parse().ok()
}

pub(super) fn date(unix: u64) -> String {
    httpdate::fmt_http_date(UNIX_EPOCH + Duration::from_secs(unix.min(u32::MAX.into())))
}

/// A request for a compressed document. `conditions` are whole header lines.
pub fn get(path: &str, conditions: &str) -> Vec<u8> {
    format!("GET {path}.z HTTP/1.0\r\nAccept-Encoding: deflate, identity\r\n{conditions}\r\n")
        .into()
}

/// An upload, of these parts.
pub fn post(path: &str, body: &[&[u8]]) -> Vec<u8> {
    let body = body.concat();
    let head = format!(
        "POST {path} HTTP/1.0\r\nContent-Length: {}\r\n\r\n",
        body.len()
    );
    [head.as_bytes(), &body].concat()
}

/// Keeps a reason, which may quote the request, within a status line.
pub(super) fn plain_reason(reason: &str) -> String {
    let plain = |character: char| match character {
        ' '..='~' => character.to_string(),
        _ => character.escape_default().to_string(),
    };
    reason.chars().take(400).map(plain).collect()
}

pub(super) fn header<'a>(headers: &[httparse::Header<'a>], name: &str) -> Option<&'a str> {
    let header = headers
        .iter()
        .find(|header| header.name.eq_ignore_ascii_case(name))?;
    str::from_utf8(header.value).ok().map(str::trim)
}

/// The body of a successful response, `None` for "not modified", or else what went wrong.
pub(super) fn body(response: &[u8]) -> Result<Option<String>, String> {
    body_within(response, MAX_BODY)
}

/// The same, for a body that may inflate to no more than `limit` bytes.
pub fn body_within(response: &[u8], limit: usize) -> Result<Option<String>, String> {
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
                "it answered {code} {:.400}",
                head.reason.unwrap_or("")
            ));
        }
    }
    let body = match header(head.headers, "Content-Encoding") {
        None | Some("identity") => response[start..].to_vec(),
        Some("deflate") => decompress_to_vec_zlib_with_limit(&response[start..], limit)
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
    fn the_limit_on_a_head_holds_however_it_is_cut() {
        for (len, piece) in [MAX_HEAD, MAX_HEAD + 1]
            .into_iter()
            .flat_map(|len| [(len, 498), (len, 32_768)])
        {
            let request = format!("GET /{} HTTP/1.0\r\n\r\n", "a".repeat(len - 18));
            let mut gatherer = Gatherer::default();
            assert!(
                request
                    .as_bytes()
                    .chunks(piece)
                    .any(|more| gatherer.add(more, 0, None))
            );
            assert_eq!(split_request(&gatherer.bytes).is_some(), len == MAX_HEAD);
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
