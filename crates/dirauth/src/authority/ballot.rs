//! Our own vote.

use std::collections::BTreeSet;
use std::fmt::Write;
use std::time::Duration;

use digest::Digest;
use tor_llcrypto::d::Sha1;

use super::Authority;
use super::errands::Errand;
use crate::consensus::METHODS;
use crate::document::{Lifetime, PROTOCOL_KEYWORDS, Signature, Time, Version};
use crate::relays::{Circumstances, Opinion};
use crate::schedule::Step;
use crate::{DAY, Error, Flavor, HOUR, Notice, Result, Signer, Vote, require, unix};

/// What C tor 0.4.9 votes for, in the order of [`PROTOCOL_KEYWORDS`]. A relay or a client that
/// lacks a required version stops, so these are no choice of the operator's.
const PROTOCOLS: [&str; 4] = [
    "Cons=2 Desc=2 DirCache=2 FlowCtrl=1-2 HSDir=2 HSIntro=4 HSRend=2 Link=4-5 Microdesc=2 Relay=2-4",
    RELAY_PROTOCOLS,
    "Cons=2 Desc=2 FlowCtrl=1 Link=4 Microdesc=2 Relay=2",
    RELAY_PROTOCOLS,
];
const RELAY_PROTOCOLS: &str = "Cons=2 Desc=2 DirCache=2 FlowCtrl=1-2 HSDir=2 HSIntro=4-5 HSRend=2 \
    Link=4-5 LinkAuth=3 Microdesc=2 Relay=2-4";

impl Authority {
    pub(super) fn vote(&mut self) -> Result<()> {
        let schedule = self.round.schedule;
        let signer = self.signer()?.clone();
        require(
            self.started < schedule.due(Step::Vote)
                && self.vote_of(&self.config.identity).is_none(),
            "it was due before this authority started",
        )?;
        require(
            self.now < schedule.due(Step::Compute),
            "its time has passed, since the clock has jumped or the machine has stalled",
        )?;

        self.bandwidths.take_if(|file| file.is_stale(self.now));
        self.bandwidths
            .iter()
            .for_each(|file| self.relays.remember(file));
        self.relays.review(self.now, &self.config);
        let parameter = |name, default: i32| {
            let agreed = self
                .latest
                .as_ref()
                .and_then(|latest| latest.parameters.get(name));
            u64::from(agreed.unwrap_or(&default).max(&4).unsigned_abs())
        };
        let opinion = self.relays.opinion(&Circumstances {
            now: self.now,
            config: &self.config,
            awake: self.now - self.started,
            measured: self.bandwidths.as_ref().map(|file| &file.measured),
            fast_range: [
                parameter("FastFlagMinThreshold", 4),
                parameter("FastFlagMaxThreshold", i32::MAX),
            ],
        });
        self.enter_randomness();
        let mut text = self.header(&signer, &opinion);
        text.extend([&opinion.entries, "directory-footer\ndirectory-signature "]);
        let signature = Signature::by(&signer, Flavor::Full, &Sha1::digest(&text))?;
        text += &signature.to_item();
        // Read as a peer would, so that a fault shows here and not in a split consensus.
        let vote = Vote::parse(&text)?;

        self.voted_on.rotate_right(1);
        self.voted_on[0] = opinion.running;
        self.round.signer = Some(signer);
        self.keep_vote(vote.clone());
        self.notify(Notice::Voted {
            relays: opinion.count,
        });
        self.post_to_peers(Errand::PostVote, "/tor/post/vote", &vote.text);
        Ok(())
    }

    /// Ours, if it can be used.
    pub(super) fn signer(&self) -> Result<&Signer> {
        let signer = self
            .signer
            .as_ref()
            .ok_or_else(|| Error::new("the voting key has no certificate"))?;
        require(
            self.now < unix(signer.certificate.expires()),
            "the voting key's certificate has expired",
        )?;
        Ok(signer)
    }

    /// Daily from 60 days before the certificate ends, and hourly in its last week.
    pub(super) fn remind(&mut self) {
        let Ok(signer) = self.signer() else { return };
        let left = unix(signer.certificate.expires()) - self.now;
        let pause = if left < 7 * DAY { HOUR } else { DAY };
        if left < 60 * DAY && self.now >= self.last_reminder + pause {
            self.last_reminder = self.now;
            self.notify(Notice::CertificateEnding {
                left: Duration::from_secs(left),
            });
        }
    }

    fn header(&self, signer: &Signer, opinion: &Opinion) -> String {
        let (config, timing) = (&self.config, self.config.timing);
        let (valid_after, interval) = (self.round.schedule.valid_after, u64::from(timing.interval));
        let lifetime = Lifetime {
            valid_after,
            fresh_until: valid_after + interval,
            valid_until: valid_after + interval * u64::from(config.intervals_valid),
        };
        let methods: Vec<_> = METHODS.map(|method| method.to_string()).collect();
        let mut out = format!(
            "network-status-version 3\nvote-status vote\nconsensus-methods {}\npublished {}\n{lifetime}voting-delay {} {}\n",
            methods.join(" "),
            Time(self.now),
            timing.vote_delay,
            timing.distribution_delay,
        );
        for (kind, mut versions) in ["client", "server"]
            .into_iter()
            .zip(config.recommended_versions.clone().into_iter().flatten())
        {
            versions.sort_by(|a, b| Version::compare(a, b));
            versions.dedup();
            let _ = writeln!(out, "{kind}-versions {}", versions.join(","));
        }
        for (keyword, protocols) in PROTOCOL_KEYWORDS.iter().zip(PROTOCOLS) {
            let _ = writeln!(out, "{keyword} {protocols}");
        }
        let mut parameters = config.parameters.clone();
        if !parameters.is_empty() {
            // Relays size their defences by it. C tor, too, adds it only to other parameters.
            let limit = config.relays_per_address.try_into().unwrap_or(i32::MAX);
            parameters
                .entry("AuthDirMaxServersPerAddr".into())
                .or_insert(limit);
        }
        let words: BTreeSet<_> = parameters
            .iter()
            .map(|(name, value)| format!("{name}={value}"))
            .collect();
        let _ = writeln!(
            out,
            "{}params {}",
            opinion.header,
            Vec::from_iter(words).join(" ")
        );
        out.extend(self.bandwidths.as_ref().map(|file| &*file.items));
        if let Some(own) = config.peer(&config.identity) {
            let (identity, address) = (hex::encode_upper(config.identity), own.orport.ip());
            let _ = writeln!(
                out,
                "dir-source {} {identity} {address} {address} {} {}",
                own.nickname,
                own.dirport,
                own.orport.port()
            );
        }
        let contact = config
            .contact
            .as_deref()
            .map(str::trim)
            .filter(|text| !text.is_empty());
        let _ = writeln!(out, "contact {}", contact.unwrap_or("(none)"));
        if config.shares_randomness {
            out += &self.randomness.vote(
                self.latest
                    .as_ref()
                    .map(|latest| latest.values)
                    .unwrap_or_default(),
            );
        }
        out + signer.certificate.as_str()
    }
}
