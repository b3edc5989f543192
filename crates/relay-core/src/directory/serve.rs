//! Answers directory requests (dir-spec, appendix B, and rend-spec-v3 §2.2.6).

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::UNIX_EPOCH;

use attest::Policy;
use base64ct::{Base64Unpadded, Encoding};
use bytes::Bytes;
use httparse::Header;
use tor_llcrypto::pk::rsa::RsaIdentity;
use tor_netdoc::doc::authcert::AuthCertKeyIds;

use super::admission::{self, EVIDENCE_PATH, PROOF_PATH};
use super::descriptor::Document;
use super::record::Item;
use super::referral::Reply;
use super::{
    Directory, DocumentId, Flavor, Prepared, REASONABLY_LIVE, Response, document_id, http,
};
use crate::Now;
use crate::circuit::Binding;
use crate::context::Context;
use crate::onion::OnionDescriptors;

type Status = (u16, &'static str);
const BAD_REQUEST: Status = (400, "Bad request");
const NOT_FOUND: Status = (404, "Not found");
const PRIVATE: Status = (403, "Only attested enclaves may know this network's relays");

/// A body, its type and its encoding.
type Body = (Response, &'static str, &'static str);

/// How a request has come.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Access {
    /// On the DirPort, or on a one-hop circuit.
    Direct,
    Anonymous,
}

/// A whole request, with all that a job needs to answer it.
pub(crate) struct Request {
    bytes: Vec<u8>,
    directory: Directory,
    /// `None` if this client may not use them: we would know who asks for which service.
    onion_descriptors: Option<OnionDescriptors>,
    longest_onion_descriptor: usize,
    /// An authority's limit on what is posted to a path.
    longest_post: Option<fn(&str) -> Option<usize>>,
    reply: Option<Reply>,
    front_page: Option<Arc<str>>,
    own_identity: RsaIdentity,
    /// Set if the directory is private.
    demands: Option<Policy>,
    /// That of its circuit, and whether a proof has come on it.
    circuit: Option<(Binding, bool)>,
    now: Now,
}

impl Request {
    pub(crate) fn new(cx: &Context, bytes: Vec<u8>, access: Access) -> Self {
        let is_hsdir = access == Access::Anonymous && !cx.config.is_bridge;
        Self {
            bytes,
            directory: cx.directory.clone(),
            onion_descriptors: is_hsdir.then(|| cx.onion_descriptors.clone()),
            longest_onion_descriptor: cx.params.onion_descriptor_bytes as usize,
            longest_post: cx.config.authority.as_ref().map(|role| role.longest_post),
            reply: None,
            front_page: cx.config.front_page.clone(),
            own_identity: cx.keys.credentials().id.rsa,
            demands: (cx.config.trust.only_attested_clients).then(|| admission::policy(&cx.config)),
            circuit: None,
            now: cx.now,
        }
    }

    /// Unless that is 404, it is what will be sent.
    pub(crate) fn answered(self, reply: Option<Reply>) -> Self {
        Self {
            reply: reply.filter(|reply| reply.status != NOT_FOUND.0),
            ..self
        }
    }

    pub(crate) fn on(self, circuit: Option<(Binding, bool)>) -> Self {
        Self { circuit, ..self }
    }

    pub(crate) fn answer(self) -> Response {
        let date = http::date(self.now.unix());
        if let Some(verdict) = self.judge_proof() {
            let status = match &verdict {
                Ok(()) => "200 OK".into(),
                Err(cause) => format!("403 Not attested: {}", http::plain_reason(cause)),
            };
            let mut response =
                Response::ready(format!("HTTP/1.0 {status}\r\nDate: {date}\r\n\r\n").into());
            response.admits = verdict.is_ok();
            return response;
        }
        let reply = self
            .reply
            .as_ref()
            .map(|reply| (reply.status, &*reply.reason));
        let (body, head) = match (self.body(), reply.unwrap_or((200, "OK"))) {
            (Ok((body, kind, encoding)), (200, reason)) => (
                body,
                format!("200 {reason}\r\nContent-Type: {kind}\r\nContent-Encoding: {encoding}"),
            ),
            (Ok(_), (code, reason)) | (Err((code, reason)), _) => {
                (Response::default(), format!("{code} {reason}"))
            }
        };
        body.after(format!("HTTP/1.0 {head}\r\nDate: {date}\r\n\r\n").into())
    }

    /// `None` if the request is no proof, or none is wanted.
    fn judge_proof(&self) -> Option<Result<(), String>> {
        let policy = self.demands.as_ref()?;
        let (PROOF_PATH, Some(proof), _) = http::split_request(&self.bytes)? else {
            return None;
        };
        Some(match self.circuit {
            Some((binding, _)) => admission::check_proof(policy, proof, &binding, self.now.wall()),
            None => Err("a proof has to come on a circuit".into()),
        })
    }

    fn withholds(&self, path: &str) -> bool {
        self.demands.is_some()
            && admission::is_private(path)
            && !matches!(self.circuit, Some((_, true)))
    }

    fn body(&self) -> Result<Body, Status> {
        let mut headers = [httparse::EMPTY_HEADER; 32];
        let mut request = httparse::Request::new(&mut headers);
        let (Ok(httparse::Status::Complete(head)), Some(path)) =
            (request.parse(&self.bytes), request.path)
        else {
            return Err(BAD_REQUEST);
        };
        let plain = |text, kind| (Response::ready(text), kind, "identity");
        match (request.method, path, path.strip_prefix("/tor/hs/3/")) {
            (Some("POST"), ..) if self.reply.is_some() => Ok(plain(Bytes::new(), "text/plain")),
            (Some("POST"), ..)
                if self
                    .longest_post
                    .is_some_and(|longest| longest(path).is_some()) =>
            {
                Err(match http::content_length(request.headers) {
                    Some(_) => (413, "The upload is too long"),
                    None => (411, "The upload needs a Content-Length"),
                })
            }
            (Some("GET"), ..) if self.withholds(path) => Err(PRIVATE),
            (Some("GET"), ..) if self.demands.is_some() && path.starts_with(EVIDENCE_PATH) => {
                let evidence = self.directory.evidence.clone();
                Ok(plain(
                    evidence.ok_or((503, "There is no quote yet"))?,
                    "text/plain",
                ))
            }
            (Some("GET"), "/", _) => {
                let page = self.front_page.as_ref().ok_or(NOT_FOUND)?;
                Ok(plain(
                    Bytes::from_owner(Arc::<[u8]>::from(page.clone())),
                    "text/html",
                ))
            }
            (Some("GET"), _, Some(key)) => Ok(plain(self.onion_descriptor(key)?, "text/plain")),
            (Some("GET"), ..) => self.documents(path, request.headers),
            (Some("POST"), _, Some("publish")) => {
                let len = http::content_length(request.headers)
                    .filter(|&len| len <= self.longest_onion_descriptor);
                let text = len
                    .and_then(|len| self.bytes[head..].get(..len))
                    .ok_or(BAD_REQUEST)?;
                self.hsdir()?
                    .store(self.now, text)
                    .ok_or((400, "Invalid HS descriptor. Rejected."))?;
                Ok(plain(Bytes::new(), "text/plain"))
            }
            _ => Err(BAD_REQUEST),
        }
    }

    fn hsdir(&self) -> Result<&OnionDescriptors, Status> {
        self.onion_descriptors
            .as_ref()
            .ok_or((503, "Service Unavailable"))
    }

    fn onion_descriptor(&self, key: &str) -> Result<Bytes, Status> {
        let key = Base64Unpadded::decode_vec(key.trim_end_matches('='))
            .ok()
            .and_then(|key| key.try_into().ok());
        self.hsdir()?
            .fetch(self.now, &key.ok_or(NOT_FOUND)?)
            .ok_or(NOT_FOUND)
    }

    fn documents(&self, path: &str, headers: &[Header<'_>]) -> Result<Body, Status> {
        let (path, has_suffix) = path
            .strip_suffix(".z")
            .map_or((path, false), |path| (path, true));
        let deflate = match http::header(headers, "Accept-Encoding") {
            Some(list) => list.split(',').any(|encoding| encoding.trim() == "deflate"),
            None => has_suffix,
        };
        let shared =
            |text: &Arc<str>| Item::Here(Bytes::from_owner(Arc::<[u8]>::from(text.clone())));
        let body = match (
            &self.reply,
            path.strip_prefix("/tor/status-vote/current/consensus"),
        ) {
            (Some(reply), _) => Response::of(reply.documents.iter().map(shared).collect(), deflate),
            (None, Some(rest)) => match self.consensus(rest, headers)? {
                Prepared {
                    deflated: Some(deflated),
                    ..
                } if deflate => Response::ready(deflated),
                Prepared { text, .. } => Response::of(vec![text], deflate),
            },
            (None, None) => Response::of(
                self.find(path)
                    .filter(|items| !items.is_empty())
                    .ok_or(NOT_FOUND)?,
                deflate,
            ),
        };
        Ok((
            body,
            "text/plain",
            if deflate { "deflate" } else { "identity" },
        ))
    }

    fn find(&self, path: &str) -> Option<Vec<Item>> {
        let mut parts = path.strip_prefix("/tor/")?.splitn(3, '/');
        let (kind, key, list) = (parts.next()?, parts.next()?, parts.next().unwrap_or(""));
        Some(match (kind, key) {
            ("micro", "d") => {
                let held = &self.directory.shelf(Flavor::Microdesc).descriptors;
                let ids = distinct(list, '-').filter_map(|id| Base64Unpadded::decode_vec(id).ok());
                ids.filter_map(|id| held.get(&id[..]).cloned()).collect()
            }
            ("server", _) => self.descriptors(key, list),
            ("extra", _) => vec![Item::Here(
                self.own(key, list, |own| &own.extra_info)?.text.clone(),
            )],
            ("x-sgx", "collateral") => vec![Item::Here(self.directory.collateral.clone()?)],
            ("keys", _) => self.certificates(key, list),
            _ => return None,
        })
    }

    /// `rest` is `[-FLAVOR][/diff/DIGEST][/FINGERPRINTS]`.
    fn consensus(&self, rest: &str, headers: &[Header<'_>]) -> Result<Prepared, Status> {
        let (flavor, wanted) = rest.split_once('/').unwrap_or((rest, "all"));
        let (demanded_base, wanted) = match wanted.strip_prefix("diff/") {
            Some(rest) => rest
                .split_once('/')
                .map_or((Some(rest), "all"), |(base, wanted)| (Some(base), wanted)),
            None => (None, wanted),
        };
        let flavor = match flavor {
            "" | "-ns" => Flavor::Full,
            "-microdesc" => Flavor::Microdesc,
            _ => return Err(NOT_FOUND),
        };
        let shelf = self.directory.shelf(flavor);
        let consensus = shelf.consensus.as_ref().ok_or(NOT_FOUND)?;
        let bases = demanded_base.or(http::header(headers, "X-Or-Diff-From-Consensus"));
        let diff = bases.unwrap_or("").split([',', ' ']).find_map(|base| {
            shelf
                .diffs
                .get(&DocumentId::try_from(hex::decode(base).ok()?).ok()?)
        });
        let newer_than = http::header(headers, "If-Modified-Since").and_then(|date| {
            httpdate::parse_http_date(date)
                .ok()?
                .duration_since(UNIX_EPOCH)
                .ok()
        });
        let has_signed = |prefix: &str| {
            let prefix = hex::decode(prefix).unwrap_or_default();
            let mut signers = consensus.signers.iter().map(|ids| ids.id_fingerprint);
            !prefix.is_empty() && signers.any(|signer| signer.as_bytes().starts_with(&prefix))
        };
        let signed = distinct(wanted, '+')
            .filter(|prefix| has_signed(prefix))
            .count();
        if consensus.valid_until + REASONABLY_LIVE < self.now.unix() {
            Err((404, "Consensus is too old"))
        } else if wanted != "all" && 2 * signed <= distinct(wanted, '+').count() {
            Err((
                404,
                "Consensus not signed by sufficient number of requested authorities",
            ))
        } else if newer_than.is_some_and(|time| consensus.valid_after <= time.as_secs()) {
            Err((304, "Not modified"))
        } else if diff.is_some() || demanded_base.is_some() {
            diff.cloned().ok_or((404, "No such diff available"))
        } else {
            Ok(Prepared {
                text: Item::Here(consensus.text.clone()),
                deflated: Some(consensus.deflated.clone()),
            })
        }
    }

    fn descriptors(&self, key: &str, list: &str) -> Vec<Item> {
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
        let ids = ids.iter().filter(|id| own.is_none_or(|own| own.id != **id));
        let held = ids.filter_map(|id| shelf.descriptors.get(id).cloned());
        own.map(|own| Item::Here(own.text.clone()))
            .into_iter()
            .chain(held)
            .collect()
    }

    /// One of our own two documents, if the request names it.
    fn own(
        &self,
        key: &str,
        list: &str,
        pick: impl Fn(&super::descriptor::Signed) -> &Document,
    ) -> Option<&Document> {
        let document = pick(self.directory.own.as_ref()?);
        let is_named = match key {
            "authority" | "all" => true,
            "fp" => digests(list).any(|id| id == self.own_identity),
            "d" => digests(list).any(|digest| document_id(digest.as_bytes()) == document.id),
            _ => false,
        };
        is_named.then_some(document)
    }

    fn certificates(&self, key: &str, list: &str) -> Vec<Item> {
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
        found.map(|(_, text)| Item::Here(text.clone())).collect()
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
