//! Verifies documents, and keeps those that the consensus calls for.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use bytes::Bytes;
use digest::Digest;
use miniz_oxide::deflate::compress_to_vec_zlib;
use tor_checkable::{ExternallySigned, SelfSigned, TimeBound};
use tor_llcrypto::d::{Sha1, Sha256};
use tor_llcrypto::pk::rsa::RsaIdentity;
use tor_netdoc::AllowAnnotations;
use tor_netdoc::doc::authcert::{AuthCert, AuthCertKeyIds};
use tor_netdoc::doc::microdesc::MicrodescReader;
use tor_netdoc::doc::netstatus::{MdConsensus, PlainConsensus};
use tor_netdoc::doc::routerdesc::RouterDesc;

use super::archive::{self, Archive};
use super::record::{Change, Item, Kind};
use super::{
    Authority, Consensus, Directory, DocumentId, Flavor, REASONABLY_LIVE, Roster, attestation,
    dates, document_id,
};
use crate::Now;
use crate::params::Params;

/// What it costs to know of a descriptor.
const ENTRY_SIZE: usize = 200;
/// Anyone can add signatures to a consensus, and they are served on. Each takes some 500 bytes.
const LONGEST_SIGNATURES: usize = 64 << 10;

/// Why a consensus was not taken.
pub(super) enum Refusal {
    /// It might verify with these certificates.
    Needs(Vec<AuthCertKeyIds>),
    NotNewer,
    Bad(String),
}

pub(super) struct Library {
    pub(super) directory: Directory,
    pub(super) authorities: Vec<Authority>,
    /// A client serves nothing, and reads quotes.
    pub(super) is_client: bool,
    trusted: Vec<RsaIdentity>,
    /// For each flavour, when each descriptor was last listed in a consensus.
    last_listed: [HashMap<DocumentId, u64>; 2],
    /// The signing keys in the claims of each router descriptor that has any.
    claimed_keys: HashMap<DocumentId, [[u8; 32]; 2]>,
    archives: [Archive; 2],
    pub(super) changes: VecDeque<Change>,
}

impl Library {
    pub(super) fn new(authorities: &[Authority]) -> Self {
        let mut trusted: Vec<_> = authorities.iter().map(|one| one.voting_identity).collect();
        trusted.sort();
        trusted.dedup();
        Self {
            directory: Directory::default(),
            authorities: authorities.into(),
            is_client: false,
            trusted,
            last_listed: Default::default(),
            claimed_keys: HashMap::new(),
            archives: Default::default(),
            changes: VecDeque::new(),
        }
    }

    fn record(&mut self, kind: Kind, id: &[u8], text: Option<&str>) {
        self.changes.push_back(text.map_or_else(
            || kind.forget(id),
            |text| kind.store(id, &[text.as_bytes()]),
        ));
    }

    /// Takes back the cache, and keeps no more than `room` bytes of it in memory. Gives the
    /// consensuses, which have to be verified again.
    pub(super) fn restore(
        &mut self,
        now: Now,
        records: impl IntoIterator<Item = Vec<u8>>,
        mut room: usize,
    ) -> [Option<String>; 2] {
        let mut consensuses = [None, None];
        for record in records {
            let Some((kind, contents)) = Kind::of_record(&record) else {
                continue;
            };
            let is_resident = matches!(
                kind,
                Kind::Certificate | Kind::Descriptor(Flavor::Microdesc)
            ) || (self.is_client
                && str::from_utf8(contents)
                    .is_ok_and(|text| attestation::claims_in(text).is_some()));
            let size = ENTRY_SIZE + if is_resident { contents.len() } else { 0 };
            let Some(left) = room.checked_sub(size) else {
                continue;
            };
            room = left;
            match (kind, str::from_utf8(contents)) {
                (Kind::Certificate, Ok(text)) => _ = self.add_certificates(text, |_| true),
                (Kind::Consensus(flavor), Ok(text)) => {
                    consensuses[flavor as usize] = Some(text.into())
                }
                // It was checked before it was stored.
                (Kind::Descriptor(flavor), Ok(text)) => {
                    let id = identify(flavor, text);
                    self.last_listed[flavor as usize].insert(id, now.unix());
                    self.shelve(flavor, id, text);
                }
                (Kind::Base(flavor), _) => {
                    self.archives[flavor as usize].restore(flavor, contents, &mut self.changes)
                }
                (Kind::Diff, _) => self
                    .changes
                    .extend(contents.first_chunk::<32>().map(|id| kind.forget(id))),
                _ => {}
            }
        }
        consensuses
    }

    /// The name of the next older consensus to make a diff from.
    pub(super) fn next_base(&mut self) -> Option<Vec<u8>> {
        Flavor::ALL
            .into_iter()
            .find_map(|flavor| self.archives[flavor as usize].next_wanted(flavor))
    }

    /// Says whether the record gave a diff.
    pub(super) fn add_base(&mut self, record: &[u8]) -> bool {
        let Some((Kind::Base(flavor), contents)) = Kind::of_record(record) else {
            return false;
        };
        archive::add_diff(
            flavor,
            &mut self.directory.shelves[flavor as usize],
            contents,
            &mut self.changes,
        )
        .is_some()
    }

    /// Keeps the well-signed certificates of trusted authorities that are `wanted`, and says how
    /// many were new. Dates are checked against each consensus, not against the host's clock.
    pub(super) fn add_certificates(
        &mut self,
        text: &str,
        wanted: impl Fn(&AuthCertKeyIds) -> bool,
    ) -> usize {
        if dates::check(text).is_err() {
            return 0;
        }
        let before = self.directory.certificates.len();
        for unchecked in AuthCert::parse_multiple(text)
            .into_iter()
            .flatten()
            .flatten()
        {
            let (own_text, checked) = (unchecked.within(text), unchecked.check_signature());
            let (Some(own_text), Ok(checked)) = (own_text, checked) else {
                continue;
            };
            let certificate = checked.dangerously_assume_timely();
            let ids = certificate.key_ids();
            let is_known = self
                .directory
                .certificates
                .iter()
                .any(|(known, _)| known.key_ids() == ids);
            if self.trusted.contains(&ids.id_fingerprint) && wanted(&ids) && !is_known {
                self.record(
                    Kind::Certificate,
                    ids.sk_fingerprint.as_bytes(),
                    Some(own_text),
                );
                let entry = (certificate, Bytes::copy_from_slice(own_text.as_bytes()));
                Arc::make_mut(&mut self.directory.certificates).push(entry);
            }
        }
        self.directory.certificates.len() - before
    }

    pub(super) fn add_consensus(
        &mut self,
        now: Now,
        flavor: Flavor,
        text: &str,
    ) -> Result<Arc<Consensus>, Refusal> {
        let consensus = Arc::new(self.verify(now, flavor, text)?);
        self.record(Kind::Consensus(flavor), &[], Some(text));
        let listed = consensus
            .relays
            .values()
            .map(|id| (*id, consensus.valid_until));
        self.last_listed[flavor as usize].extend(listed);
        let shelf = &mut self.directory.shelves[flavor as usize];
        if !self.is_client {
            self.archives[flavor as usize].add(flavor, &consensus, shelf, &mut self.changes);
        }
        shelf.consensus = Some(consensus.clone());
        if let Some(newest) = self.directory.newest() {
            self.directory.params = newest.params.clone();
        }
        self.expire(flavor, consensus.valid_after);
        self.update_quoted_keys();
        Ok(consensus)
    }

    fn verify(&self, now: Now, flavor: Flavor, text: &str) -> Result<Consensus, Refusal> {
        let bad = |error: tor_netdoc::Error| Refusal::Bad(format!("the consensus is bad: {error}"));
        dates::check(text).map_err(|why| Refusal::Bad(format!("the consensus {why}")))?;
        // Arti has a type for each flavour, and no trait that they share.
        macro_rules! verify_as {
            ($kind:ty, $digest:ident) => {{
                let (signed, _, unchecked) = <$kind>::parse(text).map_err(bad)?;
                // Arti passes over an "opt " there, which would change the digest and be served on.
                if !text.starts_with(signed) {
                    return Err(Refusal::Bad("the consensus has an unsigned start".into()));
                }
                if text.len() - signed.len() > LONGEST_SIGNATURES {
                    return Err(Refusal::Bad("the consensus has too many signatures".into()));
                }
                // One from the future is taken: its signers know the time better than our host.
                let unchecked = unchecked.dangerously_assume_timely();
                let unchecked = unchecked.set_n_authorities(self.trusted.len());
                let lifetime = unchecked.peek_lifetime().clone();
                self.check_dates(now, flavor, lifetime.valid_after(), lifetime.valid_until())?;
                if !unchecked.authorities_are_correct(&self.trusted.iter().collect::<Vec<_>>()) {
                    return Err(Refusal::Bad(
                        "too few of our authorities signed the consensus".into(),
                    ));
                }
                let named: Vec<_> = unchecked.signing_cert_ids().collect();
                let certificates = self.certificates_for(&named, lifetime.valid_after())?;
                let checked = unchecked.check_signature(&certificates).map_err(bad)?;
                let relays = checked.relays().iter();
                Consensus {
                    text: Bytes::copy_from_slice(text.as_bytes()),
                    deflated: match self.is_client {
                        true => Bytes::new(),
                        false => compress_to_vec_zlib(text.as_bytes(), 6).into(),
                    },
                    digest: archive::signed_digest(text),
                    roster: Roster::new(
                        &self.authorities,
                        (relays.clone())
                            .map(|relay| (*relay.rsa_identity(), relay.addrs().collect())),
                    ),
                    valid_after: unix(lifetime.valid_after()),
                    fresh_until: unix(lifetime.fresh_until()),
                    valid_until: unix(lifetime.valid_until()),
                    signers: named,
                    relays: relays
                        .map(|relay| (*relay.rsa_identity(), document_id(relay.$digest())))
                        .collect(),
                    params: Arc::new(Params::read(|name| checked.params().get(name).copied())),
                }
            }};
        }
        Ok(match flavor {
            Flavor::Microdesc => verify_as!(MdConsensus, md_digest),
            Flavor::Full => verify_as!(PlainConsensus, rd_digest),
        })
    }

    fn check_dates(
        &self,
        now: Now,
        flavor: Flavor,
        from: SystemTime,
        until: SystemTime,
    ) -> Result<(), Refusal> {
        let current = self.directory.shelf(flavor).consensus.as_ref();
        if current.is_some_and(|current| unix(from) <= current.valid_after) {
            Err(Refusal::NotNewer)
        } else if unix(until) + REASONABLY_LIVE < now.unix() {
            Err(Refusal::Bad(
                "the consensus ended over a day ago: is our clock right?".into(),
            ))
        } else {
            Ok(())
        }
    }

    /// The certificates that were in force at `time`, or the ones to fetch first.
    fn certificates_for(
        &self,
        named: &[AuthCertKeyIds],
        time: SystemTime,
    ) -> Result<Vec<AuthCert>, Refusal> {
        let held = || {
            self.directory
                .certificates
                .iter()
                .map(|(certificate, _)| certificate)
        };
        let usable: Vec<_> = held()
            .filter(|certificate| named.contains(&certificate.key_ids()))
            .filter(|certificate| {
                certificate.published() <= time + Duration::from_secs(REASONABLY_LIVE)
            })
            .filter(|certificate| time <= certificate.expires())
            .cloned()
            .collect();
        let missing = self.missing_certificates(named);
        match 2 * usable.len() > self.trusted.len() || missing.is_empty() {
            true => Ok(usable),
            false => Err(Refusal::Needs(missing)),
        }
    }

    pub(super) fn missing_certificates(&self, named: &[AuthCertKeyIds]) -> Vec<AuthCertKeyIds> {
        let is_held = |ids: &AuthCertKeyIds| {
            self.directory
                .certificates
                .iter()
                .any(|(held, _)| held.key_ids() == *ids)
        };
        let missing = named
            .iter()
            .filter(|ids| self.trusted.contains(&ids.id_fingerprint) && !is_held(ids));
        missing.copied().take(2 * self.trusted.len()).collect()
    }

    /// Keeps the descriptors that a consensus lists, and says how many were new.
    pub(super) fn add_descriptors(&mut self, flavor: Flavor, text: &str) -> usize {
        let mut added = 0;
        for text in split(flavor, text) {
            let id = identify(flavor, text);
            let is_wanted = self.last_listed[flavor as usize].contains_key(&id)
                && !self.directory.shelf(flavor).descriptors.contains_key(&id);
            // A router descriptor's digest does not cover its signature.
            let is_signed = || {
                dates::check(text).is_ok()
                    && RouterDesc::parse(text).is_ok_and(|parsed| parsed.is_well_signed().is_ok())
            };
            if is_wanted && (flavor == Flavor::Microdesc || is_signed()) {
                self.record(Kind::Descriptor(flavor), &id, Some(text));
                self.shelve(flavor, id, text);
                added += 1;
            }
        }
        if flavor == Flavor::Full {
            self.update_quoted_keys();
        }
        added
    }

    /// A relay is held to what it claims, with no need to verify its quote: that can only refuse
    /// a link. Until its new descriptor has come, the last one counts.
    fn update_quoted_keys(&mut self) {
        let shelf = self.directory.shelf(Flavor::Full);
        let keys_of =
            |(relay, id): (&RsaIdentity, &DocumentId)| match shelf.descriptors.contains_key(id) {
                true => Some((*relay, *self.claimed_keys.get(id)?)),
                false => Some((*relay, *self.directory.quoted_signing_keys(relay)?)),
            };
        let listed = shelf
            .consensus
            .iter()
            .flat_map(|consensus| &consensus.relays);
        self.directory.quoted_keys = Arc::new(listed.filter_map(keys_of).collect());
    }

    fn shelve(&mut self, flavor: Flavor, id: DocumentId, text: &str) {
        if let (Flavor::Full, Some(Ok(claims))) = (flavor, attestation::claims_in(text)) {
            self.claimed_keys
                .insert(id, [claims.signing_key.public, claims.next_signing_key]);
        }
        let descriptors = Arc::make_mut(&mut self.directory.shelves[flavor as usize].descriptors);
        // Clients use microdescriptors, and hardly anyone asks a cache for the full ones.
        descriptors.insert(
            id,
            match flavor {
                Flavor::Full if !(self.is_client && self.claimed_keys.contains_key(&id)) => {
                    Item::Outside(Kind::Descriptor(flavor), id)
                }
                _ => Item::Here(Bytes::copy_from_slice(text.as_bytes())),
            },
        );
    }

    pub(super) fn missing_descriptors(&self, flavor: Flavor) -> impl Iterator<Item = &DocumentId> {
        let shelf = self.directory.shelf(flavor);
        let listed = shelf
            .consensus
            .iter()
            .flat_map(|consensus| consensus.relays.values());
        listed.filter(|id| !shelf.descriptors.contains_key(*id))
    }

    /// Drops what no client's consensus can still refer to at the signed time `now`.
    fn expire(&mut self, flavor: Flavor, now: u64) {
        let stale = self.last_listed[flavor as usize]
            .extract_if(|_, listed| *listed + REASONABLY_LIVE < now);
        for (id, _) in stale.collect::<Vec<_>>() {
            Arc::make_mut(&mut self.directory.shelves[flavor as usize].descriptors).remove(&id);
            self.claimed_keys.remove(&id);
            self.record(Kind::Descriptor(flavor), &id, None);
        }
        let certificates = Arc::make_mut(&mut self.directory.certificates);
        let expired =
            certificates.extract_if(.., |(held, _)| unix(held.expires()) + REASONABLY_LIVE < now);
        for (certificate, _) in expired.collect::<Vec<_>>() {
            self.record(
                Kind::Certificate,
                certificate.key_ids().sk_fingerprint.as_bytes(),
                None,
            );
        }
    }
}

fn split(flavor: Flavor, text: &str) -> Vec<&str> {
    match flavor {
        Flavor::Microdesc => {
            let parsed = MicrodescReader::new(text, &AllowAnnotations::AnnotationsNotAllowed);
            parsed
                .into_iter()
                .flatten()
                .flatten()
                .filter_map(|one| one.within(text))
                .collect()
        }
        Flavor::Full => text
            .split_inclusive("\n-----END SIGNATURE-----\n")
            .collect(),
    }
}

fn identify(flavor: Flavor, text: &str) -> DocumentId {
    match flavor {
        Flavor::Microdesc => Sha256::digest(text).into(),
        Flavor::Full => {
            let signed = text.split_inclusive("\nrouter-signature\n").next();
            document_id(&Sha1::digest(signed.unwrap_or(text)))
        }
    }
}

fn unix(time: SystemTime) -> u64 {
    time.duration_since(UNIX_EPOCH)
        .map_or(0, |since| since.as_secs())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::sample::{CERTIFICATE, DESCRIPTOR, FULL_CONSENSUS};
    use crate::testing::{at, config};

    #[test]
    fn nothing_may_come_before_the_signed_part_of_a_consensus() {
        let mut library = Library::new(&config(0).authorities);
        library.add_certificates(CERTIFICATE, |_| true);
        for (start, is_taken) in [("opt ", false), ("", true)] {
            let text = [start, FULL_CONSENSUS].concat();
            let verdict = library.add_consensus(at(0), Flavor::Full, &text);
            assert_eq!(verdict.is_ok(), is_taken);
        }
    }

    #[test]
    fn a_consensus_cannot_be_padded_with_signatures() {
        let mut library = Library::new(&config(0).authorities);
        library.add_certificates(CERTIFICATE, |_| true);
        let (_, signature) = FULL_CONSENSUS.rsplit_once("-----BEGIN").unwrap();
        let stranger = format!(
            "directory-signature {0:040} {0:040}\n-----BEGIN{signature}",
            0
        );
        for (count, is_taken) in [(300, false), (1, true)] {
            let text = [FULL_CONSENSUS, &stranger.repeat(count)].concat();
            let verdict = library.add_consensus(at(0), Flavor::Full, &text);
            assert_eq!(verdict.is_ok(), is_taken);
        }
    }

    #[test]
    fn a_listed_descriptor_is_kept_if_well_signed_and_until_nobody_needs_it() {
        let mut library = Library::new(&[]);
        assert_eq!(library.add_descriptors(Flavor::Full, DESCRIPTOR), 0);
        library.last_listed[1].insert(identify(Flavor::Full, DESCRIPTOR), 100);
        let forged = DESCRIPTOR.replace("B14oS0mR", "B14oS0mS");
        assert_eq!(library.add_descriptors(Flavor::Full, &forged), 0);
        assert_eq!(
            library.add_descriptors(Flavor::Full, &[&forged, DESCRIPTOR].concat()),
            1
        );

        for (now, left) in [(100 + REASONABLY_LIVE, 1), (101 + REASONABLY_LIVE, 0)] {
            library.expire(Flavor::Full, now);
            assert_eq!(
                library.directory.shelf(Flavor::Full).descriptors.len(),
                left
            );
        }
        let [(stored, Some(_)), (forgotten, None)] = library.changes.make_contiguous() else {
            panic!("one record should have been stored and removed");
        };
        assert_eq!(stored, forgotten);
    }
}
