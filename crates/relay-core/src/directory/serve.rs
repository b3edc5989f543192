//! Answers directory requests that come over BEGIN_DIR (dir-spec, appendix B).

use std::collections::{BTreeSet, VecDeque};
use std::time::UNIX_EPOCH;

use base64ct::{Base64Unpadded, Encoding};
use bytes::{Buf, Bytes};
use miniz_oxide::deflate::compress_to_vec_zlib;
use tor_llcrypto::pk::rsa::RsaIdentity;
use tor_netdoc::doc::authcert::AuthCertKeyIds;

use super::descriptor::Document;
use super::{Directory, Flavor, REASONABLY_LIVE, document_id, http};
use crate::context::Context;

/// The longest request, as in C tor.
const MAX_HEAD: usize = 50_000;
/// A longer answer is sent as it is, so that no request costs more than some milliseconds.
const MAX_COMPRESSED: usize = 512 * 1024;

type Status = (u16, &'static str);
const BAD_REQUEST: Status = (400, "Bad request");
const NOT_FOUND: Status = (404, "Not found");

/// A whole request, with all that a job needs to answer it.
pub(crate) struct Request {
    head: Vec<u8>,
    directory: Directory,
    own_identity: RsaIdentity,
    now: u64,
}

/// A response. Its documents are shared with the directory, not copied.
#[derive(Default)]
pub(crate) struct Response {
    parts: VecDeque<Bytes>,
    /// The bytes that belong to this response alone.
    owned: usize,
}

struct Found {
    documents: Vec<Bytes>,
    /// All of them, if they have been compressed in advance.
    deflated: Option<Bytes>,
}

impl Request {
    /// Adds `bytes` to `head`, and says whether it is now complete or too long.
    pub(crate) fn gather(head: &mut Vec<u8>, bytes: &[u8]) -> bool {
        let from = head.len().saturating_sub(3);
        head.extend_from_slice(bytes);
        head.len() > MAX_HEAD || head[from..].windows(4).any(|four| four == b"\r\n\r\n")
    }

    pub(crate) fn new(cx: &Context, head: Vec<u8>) -> Self {
        Self {
            head,
            directory: cx.directory.clone(),
            own_identity: cx.keys.credentials().id.rsa,
            now: cx.now.unix(),
        }
    }

    pub(crate) fn answer(self) -> Response {
        let date = http::date(self.now);
        let (mut response, head) = match self.body() {
            Ok((body, encoding)) => (
                body,
                format!("200 OK\r\nContent-Type: text/plain\r\nContent-Encoding: {encoding}"),
            ),
            Err((code, reason)) => (Response::default(), format!("{code} {reason}")),
        };
        response
            .parts
            .push_front(format!("HTTP/1.0 {head}\r\nDate: {date}\r\n\r\n").into());
        response
    }

    fn body(&self) -> Result<(Response, &'static str), Status> {
        let mut headers = [httparse::EMPTY_HEADER; 32];
        let mut request = httparse::Request::new(&mut headers);
        let is_complete = request
            .parse(&self.head)
            .is_ok_and(|status| status.is_complete());
        let (true, Some("GET"), Some(path)) = (is_complete, request.method, request.path) else {
            return Err(BAD_REQUEST);
        };
        let (path, has_suffix) = path
            .strip_suffix(".z")
            .map_or((path, false), |path| (path, true));
        let deflate = match http::header(request.headers, "Accept-Encoding") {
            Some(list) => list.split(',').any(|encoding| encoding.trim() == "deflate"),
            None => has_suffix,
        };
        let newer_than = http::header(request.headers, "If-Modified-Since")
            .and_then(|date| {
                httpdate::parse_http_date(date)
                    .ok()?
                    .duration_since(UNIX_EPOCH)
                    .ok()
            })
            .map(|since| since.as_secs());

        let Found {
            documents,
            deflated,
        } = self.find(path, newer_than)?;
        let len: usize = documents.iter().map(Bytes::len).sum();
        let (parts, owned, encoding) = match deflated {
            _ if len == 0 => return Err(NOT_FOUND),
            Some(deflated) if deflate => (vec![deflated], 0, "deflate"),
            None if deflate && len <= MAX_COMPRESSED => {
                let deflated = compress_to_vec_zlib(&documents.concat(), 3);
                let owned = deflated.capacity();
                (vec![deflated.into()], owned, "deflate")
            }
            _ => (documents, 0, "identity"),
        };
        Ok((
            Response {
                parts: parts.into(),
                owned,
            },
            encoding,
        ))
    }

    fn find(&self, path: &str, newer_than: Option<u64>) -> Result<Found, Status> {
        if let Some(rest) = path.strip_prefix("/tor/status-vote/current/consensus") {
            return self.consensus(rest, newer_than);
        }
        let mut parts = path.strip_prefix("/tor/").ok_or(NOT_FOUND)?.splitn(3, '/');
        let (kind, key, list) = (
            parts.next(),
            parts.next().ok_or(NOT_FOUND)?,
            parts.next().unwrap_or(""),
        );
        let documents = match (kind, key) {
            (Some("micro"), "d") => {
                let held = &self.directory.shelf(Flavor::Microdesc).descriptors;
                let ids = distinct(list, '-').filter_map(|id| Base64Unpadded::decode_vec(id).ok());
                ids.filter_map(|id| held.get(&id[..]).cloned()).collect()
            }
            (Some("server"), _) => self.descriptors(key, list),
            (Some("extra"), _) => self
                .own(key, list, |own| &own.extra_info)
                .into_iter()
                .collect(),
            (Some("keys"), _) => self.certificates(key, list),
            _ => Vec::new(),
        };
        Ok(Found {
            documents,
            deflated: None,
        })
    }

    /// `rest` is `[-FLAVOR][/FINGERPRINTS]`.
    fn consensus(&self, rest: &str, newer_than: Option<u64>) -> Result<Found, Status> {
        let (flavor, wanted) = rest.split_once('/').unwrap_or((rest, "all"));
        let flavor = match flavor {
            "" | "-ns" => Flavor::Full,
            "-microdesc" => Flavor::Microdesc,
            _ => return Err(NOT_FOUND),
        };
        let consensus = self
            .directory
            .shelf(flavor)
            .consensus
            .as_ref()
            .ok_or(NOT_FOUND)?;
        let has_signed = |prefix: &str| {
            let prefix = hex::decode(prefix).unwrap_or_default();
            let mut signers = consensus.signers.iter().map(|ids| ids.id_fingerprint);
            !prefix.is_empty() && signers.any(|signer| signer.as_bytes().starts_with(&prefix))
        };
        let signed = distinct(wanted, '+')
            .filter(|prefix| has_signed(prefix))
            .count();
        if consensus.valid_until + REASONABLY_LIVE < self.now {
            Err((404, "Consensus is too old"))
        } else if wanted != "all" && 2 * signed <= distinct(wanted, '+').count() {
            Err((
                404,
                "Consensus not signed by sufficient number of requested authorities",
            ))
        } else if newer_than.is_some_and(|time| consensus.valid_after <= time) {
            Err((304, "Not modified"))
        } else {
            Ok(Found {
                documents: vec![consensus.text.clone()],
                deflated: Some(consensus.deflated.clone()),
            })
        }
    }

    fn descriptors(&self, key: &str, list: &str) -> Vec<Bytes> {
        let shelf = self.directory.shelf(Flavor::Full);
        let relays = shelf.consensus.as_ref().map(|consensus| &consensus.relays);
        let own = self.own(key, list, |own| &own.descriptor);
        let others = |id: &RsaIdentity| *id != self.own_identity || own.is_none();
        let ids: Vec<_> = match key {
            "all" => relays
                .into_iter()
                .flatten()
                .filter(|(id, _)| others(id))
                .map(|(_, id)| *id)
                .collect(),
            "fp" => digests(list)
                .filter(others)
                .filter_map(|id| relays?.get(&id).copied())
                .collect(),
            "d" => digests(list)
                .map(|digest| document_id(digest.as_bytes()))
                .collect(),
            _ => Vec::new(),
        };
        let held = ids.iter().filter_map(|id| shelf.descriptors.get(id));
        held.filter(|text| own.as_ref() != Some(text))
            .chain(&own)
            .cloned()
            .collect()
    }

    /// One of our own two documents, if the request names it.
    fn own(
        &self,
        key: &str,
        list: &str,
        pick: impl Fn(&super::descriptor::Signed) -> &Document,
    ) -> Option<Bytes> {
        let document = pick(self.directory.own.as_ref()?);
        let is_named = match key {
            "authority" | "all" => true,
            "fp" => digests(list).any(|id| id == self.own_identity),
            "d" => digests(list).any(|digest| document_id(digest.as_bytes()) == document.id),
            _ => false,
        };
        is_named.then(|| document.text.clone())
    }

    fn certificates(&self, key: &str, list: &str) -> Vec<Bytes> {
        let asked = list.to_ascii_uppercase();
        let is_asked = |ids: AuthCertKeyIds| {
            let (identity, signing) = (
                ids.id_fingerprint.as_hex_upper(),
                ids.sk_fingerprint.as_hex_upper(),
            );
            let name = match key {
                "fp" => identity,
                "sk" => signing,
                "fp-sk" => format!("{identity}-{signing}"),
                _ => return key == "all",
            };
            asked.split('+').any(|one| one == name)
        };
        let found = self
            .directory
            .certificates
            .iter()
            .filter(|(held, _)| is_asked(held.key_ids()));
        found.map(|(_, text)| text.clone()).collect()
    }
}

/// Repeats are dropped, or a short request could call for a long answer.
fn distinct(list: &str, separator: char) -> impl Iterator<Item = &str> {
    list.split(separator).collect::<BTreeSet<_>>().into_iter()
}

fn digests(list: &str) -> impl Iterator<Item = RsaIdentity> {
    list.split('+')
        .filter_map(RsaIdentity::from_hex)
        .collect::<BTreeSet<_>>()
        .into_iter()
}

impl Response {
    pub(crate) fn is_empty(&self) -> bool {
        self.parts.is_empty()
    }

    /// Moves the next bytes into `room`, and says how many.
    pub(crate) fn take(&mut self, room: &mut [u8]) -> usize {
        let mut filled = 0;
        while filled < room.len()
            && let Some(part) = self.parts.front_mut()
        {
            let len = part.len().min(room.len() - filled);
            part.copy_to_slice(&mut room[filled..filled + len]);
            filled += len;
            self.parts.pop_front_if(|part| part.is_empty());
        }
        filled
    }

    pub(crate) fn footprint(&self) -> usize {
        self.owned + self.parts.capacity() * size_of::<Bytes>()
    }
}
