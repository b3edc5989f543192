//! Fetching the consensus and all that it names.

use std::time::{Duration, UNIX_EPOCH};

use base64ct::{Base64Unpadded, Encoding};
use rand::RngExt;
use rand::seq::IteratorRandom;
use tor_netdoc::doc::authcert::AuthCertKeyIds;

use super::{DirectoryAgent, Errand, Server};
use crate::directory::library::Refusal;
use crate::directory::{Consensus, Flavor, http};
use crate::{Notice, Now};

/// Descriptors asked for in one request.
const BATCH: usize = 256;
/// The failures in a row after which a bridge turns to an authority.
const BRIDGE_PATIENCE: u32 = 10;

impl DirectoryAgent {
    pub(super) fn fetch_consensus(&mut self, flavor: Flavor) {
        let path = match flavor {
            Flavor::Microdesc => "/tor/status-vote/current/consensus-microdesc",
            Flavor::Full => "/tor/status-vote/current/consensus",
        };
        let mut conditions = String::new();
        if let Some(current) = &self.library.directory.shelf(flavor).consensus {
            // C tor sends a document that is exactly as old as the date given.
            conditions += &format!(
                "If-Modified-Since: {}\r\n",
                http::date(current.valid_after + 1)
            );
            if !self.fetches[flavor as usize].shuns_diffs {
                conditions += &format!(
                    "X-Or-Diff-From-Consensus: {}\r\n",
                    hex::encode_upper(current.digest)
                );
            }
        }
        let request = http::get(path, &conditions);
        self.send(Errand::Consensus(flavor), self.any_server(flavor), request);
    }

    /// Asks for a random part of what is missing, so that one document that nobody has holds up
    /// no other.
    pub(super) fn fetch_references(&mut self, flavor: Flavor) {
        let is_busy = |(errand, _): &(Errand, Server)| matches!(errand, Errand::Descriptors(other) | Errand::Certificates(other, _, None) if *other == flavor);
        if self.requests.values().any(is_busy) {
            return;
        }
        let batch = self
            .library
            .missing_descriptors(flavor)
            .sample(&mut rand::rng(), BATCH);
        let path = match flavor {
            _ if batch.is_empty() => {
                let consensus = self.library.directory.shelf(flavor).consensus.as_ref();
                let missing = consensus
                    .map(|consensus| self.library.missing_certificates(&consensus.signers));
                if let Some(missing) = missing.filter(|missing| !missing.is_empty()) {
                    self.fetch_certificates(flavor, missing, None, self.any_server(flavor));
                }
                return;
            }
            Flavor::Microdesc => {
                let digests: Vec<_> = batch
                    .iter()
                    .map(|id| Base64Unpadded::encode_string(*id))
                    .collect();
                format!("/tor/micro/d/{}", digests.join("-"))
            }
            Flavor::Full => {
                let digests: Vec<_> = batch
                    .iter()
                    .map(|id| hex::encode_upper(&id[..20]))
                    .collect();
                format!("/tor/server/d/{}", digests.join("+"))
            }
        };
        self.send(
            Errand::Descriptors(flavor),
            self.any_server(flavor),
            http::get(&path, ""),
        );
    }

    fn fetch_certificates(
        &mut self,
        flavor: Flavor,
        wanted: Vec<AuthCertKeyIds>,
        waiting: Option<String>,
        from: Server,
    ) {
        let pair = |ids: &AuthCertKeyIds| {
            format!(
                "{}-{}",
                ids.id_fingerprint.as_hex_upper(),
                ids.sk_fingerprint.as_hex_upper()
            )
        };
        let path = format!(
            "/tor/keys/fp-sk/{}",
            wanted.iter().map(pair).collect::<Vec<_>>().join("+")
        );
        self.send(
            Errand::Certificates(flavor, wanted, waiting),
            from,
            http::get(&path, ""),
        );
    }

    /// Takes a consensus if it is good. Certificates that it needs are asked of its `source`, once.
    pub(super) fn consider(
        &mut self,
        now: Now,
        flavor: Flavor,
        text: Option<String>,
        source: Option<Server>,
    ) -> Result<(), String> {
        let verdict = text.as_ref().map_or(Err(Refusal::NotNewer), |text| {
            self.library.add_consensus(now, flavor, text)
        });
        match (verdict, source) {
            (Ok(consensus), _) => self.adopt(now, flavor, &consensus),
            (Err(Refusal::Needs(wanted)), Some(source)) => {
                self.fetch_certificates(flavor, wanted, text, source)
            }
            (Err(Refusal::Needs(_)), None) => {
                return Err("it lacks the certificates for its consensus".into());
            }
            (Err(Refusal::NotNewer), _) => return Err("it has no newer consensus".into()),
            (Err(Refusal::Bad(cause)), _) => return Err(cause),
        }
        Ok(())
    }

    pub(super) fn adopt(&mut self, now: Now, flavor: Flavor, consensus: &Consensus) {
        // A cache fetches in the first half of the next interval, before clients ask (§4.1).
        let interval =
            Duration::from_secs(consensus.fresh_until.saturating_sub(consensus.valid_after));
        // A bridge asks those caches, and so comes after them.
        let part = if self.config.is_bridge {
            0.6..1.0
        } else {
            0.04..0.5
        };
        let due = Duration::from_secs(consensus.fresh_until)
            + interval.mul_f32(rand::rng().random_range(part));
        let present = Duration::from_secs(now.unix().max(consensus.valid_after));
        let fetch = &mut self.fetches[flavor as usize];
        fetch.consensus.start_in(now, due.saturating_sub(present));
        fetch.references.start_in(now, Duration::ZERO);
        (fetch.shuns_diffs, fetch.asks_itself) = (false, self.config.authority.is_some());
        let is_first = !std::mem::replace(&mut fetch.has_succeeded, true);
        self.has_news = true;
        self.notify(Notice::Consensus {
            is_first,
            flavor,
            valid_after: UNIX_EPOCH + Duration::from_secs(consensus.valid_after),
            relays: consensus.relays.len(),
        });
    }

    pub(super) fn references_added(
        &mut self,
        now: Now,
        flavor: Flavor,
        count: usize,
    ) -> Result<(), String> {
        if count == 0 {
            return Err("it sent none of the documents asked for".into());
        }
        self.has_news = true;
        self.fetches[flavor as usize]
            .references
            .start_in(now, Duration::ZERO);
        Ok(())
    }

    /// Whoever watches an authority could list the bridges that ask it, so they ask other caches
    /// for as long as that works.
    fn any_server(&self, flavor: Flavor) -> Server {
        let asks_cache = self.config.is_bridge
            && self.fetches[flavor as usize].consensus.failures < BRIDGE_PATIENCE;
        let roster = self.library.directory.roster().filter(|_| asks_cache);
        let own = self.publisher.keys.credentials().id.rsa;
        if let Some((identity, orport)) = roster.and_then(|roster| roster.pick(own, false)) {
            return Server {
                orport,
                identity: identity.to_bytes(),
                name: orport.to_string(),
            };
        }
        let (all, asks_itself) = (
            &self.config.authorities,
            self.fetches[flavor as usize].asks_itself,
        );
        let fitting = all
            .iter()
            .filter(|one| (one.relay_identity() == own.to_bytes()) == asks_itself);
        Server::of(fitting.choose(&mut rand::rng()).unwrap_or(&all[0]))
    }
}
