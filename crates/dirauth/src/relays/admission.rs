//! Which descriptors an authority takes (dir-spec §3.2).

use std::net::IpAddr;

use super::{MAX_AGE, Relay, Relays, Standing};
use crate::document::{Descriptor, Marks, Router, Version, is_private};
use crate::{Config, Error, HOUR, Id, Result, require};

const FULL: &str = "this authority has no room for more";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Admitted {
    New,
    /// The one that is held is this one, a newer one, or as good.
    Known,
}

impl Relays {
    pub(crate) fn admit(
        &mut self,
        now: u64,
        config: &Config,
        descriptor: Descriptor,
    ) -> Result<Admitted> {
        check(now, config, &descriptor)?;
        let identity = descriptor.router.identity;
        let rivals = self.history.rivals(&identity, &descriptor.ed25519);
        require(
            !config.pins_keys || rivals.is_empty(),
            "its RSA and Ed25519 identities have each to stay with the other, and one of them has changed. \
             Restore both keys, or remove both to start as a new relay",
        )?;
        let old = self.held.get(&identity);
        let is_stale = |old: &Relay| {
            descriptor.router.published <= old.descriptor.router.published
                || (descriptor.merely_repeats(&old.descriptor) && !config.is_own(&identity))
        };
        if old.is_some_and(is_stale) {
            return Ok(Admitted::Known);
        }
        let growth = descriptor
            .footprint()
            .saturating_sub(old.map_or(0, Relay::footprint));
        require(
            (old.is_some() && growth == 0) || self.make_room(now, config, &identity, growth),
            FULL,
        )?;

        // C tor refuses a whole vote in which two relays have one Ed25519 identity.
        for rival in rivals {
            self.remove(now, &rival);
            self.history.forget(&rival);
        }
        for forgotten in self.history.pin(now, identity, descriptor.ed25519) {
            self.remove(now, &forgotten);
        }
        let old = self
            .held
            .remove(&identity)
            .inspect(|old| self.bytes -= old.footprint());
        let unmoved = old.as_ref().filter(|old| {
            let old = &old.descriptor;
            (old.orport(), old.ipv6, old.is_hibernating)
                == (
                    descriptor.orport(),
                    descriptor.ipv6,
                    descriptor.is_hibernating,
                )
        });
        let reached = unmoved.map_or([None; 2], |old| old.reached);
        if config.trust.checks_quotes {
            // Authorities come first, since their votes may wait for it.
            self.examinations.set(
                identity,
                if config.authority_of(&identity).is_some() {
                    0
                } else {
                    now
                },
            );
        }
        let relay = Relay {
            descriptor: descriptor.into(),
            extra_info: None,
            standing: Standing::Unknown,
            reached,
            measured: old.and_then(|old| old.measured),
        };
        self.bytes += relay.footprint();
        self.held.insert(identity, relay);
        if reached[0].is_none() {
            self.test_at(now, identity, now);
        }
        Ok(Admitted::New)
    }

    /// Gives the relay that it is from.
    pub(crate) fn admit_extra_info(&mut self, now: u64, config: &Config, text: &str) -> Result<Id> {
        let identity = Descriptor::author_of(text)?;
        let relay = self
            .held
            .get(&identity)
            .ok_or_else(|| Error::new("no descriptor goes with it"))?;
        relay.descriptor.check_extra_info(text)?;
        if relay.extra_info.is_none() {
            require(self.make_room(now, config, &identity, text.len()), FULL)?;
            self.held
                .entry(identity)
                .and_modify(|relay| relay.extra_info = Some(text.into()));
            self.bytes += text.len();
        }
        Ok(identity)
    }

    /// Says so if enough other relays are running at this one's address, or on its CPU, to keep
    /// it out of the consensus.
    pub(crate) fn crowding(&self, now: u64, config: &Config, relay: &Relay) -> [Option<String>; 2] {
        let is_full = |limit: u32, is_beside: &dyn Fn(&Relay) -> bool| {
            let is_rival = |other: &&Relay| {
                !std::ptr::eq(*other, relay) && is_beside(other) && other.is_running(now, config)
            };
            limit > 0 && self.admitted(config).filter(is_rival).count() >= limit as usize
        };
        let cpu = |relay: &Relay| relay.standing.proof().map(|proof| proof.cpu);
        let (per_address, per_cpu) = (config.relays_per_address, config.relays_per_cpu);
        [
            is_full(per_address, &|other| {
                other.descriptor.router.address == relay.descriptor.router.address
            })
            .then(|| {
                format!("only the best {per_address} of the relays at one address are listed")
            }),
            (cpu(relay).is_some() && is_full(per_cpu, &|other| cpu(other) == cpu(relay)))
                .then(|| format!("only {per_cpu} of the relays on one CPU count as attested")),
        ]
    }
}

/// All that depends on nothing but the descriptor, the settings and the time.
pub(super) fn check(now: u64, config: &Config, descriptor: &Descriptor) -> Result<()> {
    let router = &descriptor.router;
    check_marks(config, router, &descriptor.ed25519)?;
    let version = descriptor.version.as_deref().and_then(Version::parse);
    if version.is_some() && version < Version::parse(&config.oldest_version) {
        return Err(Error(format!(
            "its Tor is older than {}. Please upgrade",
            config.oldest_version
        )));
    }
    require(
        router.published <= now + 12 * HOUR,
        "it is dated over 12 hours ahead. Check the clock and the time zone",
    )?;
    require(
        router.published + MAX_AGE >= now,
        "it is over a day old. Check the clock and the time zone",
    )?;
    let mut addresses = descriptor
        .ipv6
        .map(|port| IpAddr::from(*port.ip()))
        .into_iter()
        .chain([router.address.into()]);
    require(
        config.allows_private_addresses || !addresses.any(is_private),
        "its address is a private one",
    )
}

pub(crate) fn check_marks(
    config: &Config,
    router: &Router<impl AsRef<str>>,
    ed25519: &[u8; 32],
) -> Result<()> {
    let is_rejected = config.approvals.marks(router, ed25519).has(Marks::REJECT);
    require(
        !is_rejected,
        "this authority's operator has rejected its identity or its address",
    )
}
