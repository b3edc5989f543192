//! A relay's account of itself, and the microdescriptor made from it (dir-spec §2.1 and §3.3).

use std::collections::BTreeSet;
use std::fmt::Write;
use std::net::{SocketAddr, SocketAddrV4, SocketAddrV6};
use std::sync::Arc;

use attest::{Claims, Quote, Refusal};
use base64ct::{Base64Unpadded, Encoding};
use digest::Digest;
use tor_checkable::{SelfSigned, TimeBound};
use tor_llcrypto::d::{Sha1, Sha256};
use tor_llcrypto::pk::rsa::PublicKey;
use tor_netdoc::doc::routerdesc::RouterDesc;

use super::entry::is_nickname;
use super::policy::{CLOSED, Ipv4Policy};
use super::{Fields, Item, Object, Protocols, Router, Version, base64, unbase64};
use crate::{Error, HOUR, Id, Result, Server, require, system_time};

pub(crate) const FIRST_METHOD_WITH_FAMILY_IDS: u32 = 35;

/// Items that differ between two descriptors of a relay that has not changed.
const PASSING: [&str; 11] = [
    "bandwidth",
    "extra-info-digest",
    "family-cert",
    "identity-ed25519",
    "ntor-onion-key-crosscert",
    "onion-key-crosscert",
    "overload-general",
    "published",
    "router-sig-ed25519",
    "router-signature",
    "uptime",
];

#[derive(Clone)]
pub(crate) struct Microdescriptor {
    pub(crate) text: Arc<str>,
    pub(crate) digest: [u8; 32],
}

/// A well-signed descriptor.
pub(crate) struct Descriptor {
    pub(crate) text: Arc<str>,
    pub(crate) router: Router<String>,
    pub(crate) ipv6: Option<SocketAddrV6>,
    pub(crate) ed25519: [u8; 32],
    pub(crate) signing_key: [u8; 32],
    pub(crate) ntor_key: [u8; 32],
    /// Such as `Tor 0.4.9.11`, if it is C tor.
    pub(crate) version: Option<String>,
    pub(crate) protocols: String,
    pub(crate) uptime: u64,
    /// The rate, the burst and what it has observed.
    bandwidth: [u32; 3],
    pub(crate) is_hibernating: bool,
    pub(crate) is_cache: bool,
    pub(crate) offers_hsdir: bool,
    /// Whether its policy earns the flag, without and with private addresses.
    pub(crate) is_exit: [bool; 2],
    pub(crate) summary: String,
    /// Without family ids, and with them.
    pub(crate) microdescriptors: [Microdescriptor; 2],
    /// The SHA-1 of its extra-info's signed part, and the SHA-256 of the whole.
    pub(crate) extra_info: Option<(Id, Option<[u8; 32]>)>,
    /// A digest of all but the passing items.
    essence: [u8; 32],
}

impl Descriptor {
    pub(crate) const LONGEST: usize = 20_000;
    pub(crate) const LONGEST_EXTRA_INFO: usize = 50_000;

    /// Checks every signature, and that no certificate has expired.
    pub(crate) fn verify(text: &str, now: u64) -> Result<Self> {
        Self::read(text, Some(now))
    }

    /// For one that was verified before it was stored.
    pub(crate) fn dangerously_assume_verified(text: &str) -> Result<Self> {
        Self::read(text, None)
    }

    fn read(text: &str, verify_at: Option<u64>) -> Result<Self> {
        require(text.len() <= Self::LONGEST, "it is longer than 20000 bytes")?;
        // Both readers have to see the same items, and C tor the same as they.
        let is_plain = !text.contains(|c: char| c.is_control() && c != '\n' && c != '\t');
        require(
            is_plain && text.starts_with("router "),
            "it is not a descriptor in plain text",
        )?;
        let fields = Fields::of(text)?;
        fields.check_dates("published")?;
        let unchecked =
            RouterDesc::parse(text).map_err(|error| Error(format!("it is malformed: {error}")))?;
        let tap_key = fields.one("onion-key")?.object()?;
        let published = fields.one("published")?.time()?;
        let parsed = match verify_at {
            Some(now) => {
                let signed = unchecked
                    .check_signature()
                    .map_err(|_| Error::new("a signature is bad"))?;
                // Whether the time of publication is near enough is a question for admission.
                let timely =
                    signed.if_valid_at(&system_time(now.clamp(published, published + 24 * HOUR)));
                let parsed = timely.map_err(|_| Error::new("a certificate in it has expired"))?;
                check_tap_key(
                    &parsed,
                    &tap_key,
                    &fields.one("onion-key-crosscert")?.object()?,
                )?;
                parsed
            }
            None => unchecked
                .dangerously_assume_wellsigned()
                .dangerously_assume_timely(),
        };

        let (first, item) = (&parsed.router, fields.one("bandwidth")?);
        let [Ok(rate @ 1..), Ok(burst @ 0..), Ok(observed @ 0..)] =
            item.words()?.map(str::parse::<i32>)
        else {
            return Err(item.malformed());
        };
        let mut rules = fields.all("accept").chain(fields.all("reject")).peekable();
        let is_ipv4 = rules.peek().is_some() && rules.all(|rule| !rule.text.starts_with('['));
        require(
            is_ipv4 && !fields.has("accept6") && !fields.has("reject6"),
            "it needs an exit policy, with IPv4 rules alone",
        )?;
        let protocols = fields.one("proto")?.text.trim_end();
        let is_readable =
            (1..=1024).contains(&protocols.len()) && Protocols::parse(protocols).is_some();
        require(
            is_readable,
            "its proto line is malformed, or longer than 1024 bytes",
        )?;
        require(
            first.orport != 0 && !first.address.is_unspecified(),
            "it has no ORPort",
        )?;
        let ipv6 = fields
            .all("or-address")
            .find_map(|item| item.value::<SocketAddrV6>().ok());
        let extra_info = fields
            .maybe("extra-info-digest")?
            .and_then(|item| Some((item.hex().ok()?, item.arguments().nth(1).and_then(unbase64))));
        let policy = Ipv4Policy::new(&parsed.ipv4_policy);
        let summary = policy.summary();
        let microdescriptors = microdescriptors(&parsed, &fields, &tap_key, &summary)?;
        let mut essence = Sha256::new_with_prefix(microdescriptors[1].digest);
        for item in fields
            .0
            .iter()
            .filter(|item| !PASSING.contains(&item.keyword))
        {
            essence.update(&text[item.start..item.end]);
        }
        let mut signing_key = [0; 32];
        let certified = parsed.identity_ed25519.raw_unverified().peek_subject_key();
        signing_key
            .iter_mut()
            .zip(certified.as_bytes())
            .for_each(|(to, from)| *to = *from);
        Ok(Self {
            text: text.into(),
            router: Router {
                nickname: first.nickname.to_string(),
                identity: parsed.rsa_identity().to_bytes(),
                digest: signed_digest(text, &fields)?,
                published,
                address: first.address,
                orport: first.orport,
                dirport: first.dirport,
            },
            ipv6: ipv6.filter(|port| {
                port.port() != 0 && !port.ip().is_unspecified() && port.scope_id() == 0
            }),
            ed25519: (*parsed.ed_identity()).into(),
            signing_key,
            ntor_key: parsed.ntor_onion_key().to_bytes(),
            version: version(fields.text("platform")?.unwrap_or(""))?,
            protocols: protocols.into(),
            uptime: parsed.uptime.unwrap_or(0).min(u32::MAX.into()),
            bandwidth: [rate, burst, observed].map(i32::unsigned_abs),
            is_hibernating: fields
                .text("hibernating")?
                .is_some_and(|value| value != "0"),
            is_cache: first.dirport != 0 || fields.has("tunnelled-dir-server"),
            offers_hsdir: fields.has("hidden-service-dir"),
            is_exit: [false, true].map(|counts_private| policy.earns_exit_flag(counts_private)),
            summary,
            microdescriptors,
            extra_info,
            essence: essence.finalize().into(),
        })
    }

    /// What it offers and has been seen to carry, in bytes a second.
    pub(crate) fn bandwidth(&self) -> u32 {
        self.bandwidth[0].min(self.bandwidth[2])
    }

    pub(crate) fn orport(&self) -> SocketAddrV4 {
        SocketAddrV4::new(self.router.address, self.router.orport)
    }

    pub(crate) fn at(&self, orport: impl Into<SocketAddr>) -> Server {
        Server {
            orport: orport.into(),
            rsa_identity: self.router.identity,
            ed25519_identity: Some(self.ed25519),
            onion_key: None,
        }
    }

    /// Whether it says too little that is new to be worth every cache's download.
    pub(crate) fn merely_repeats(&self, old: &Self) -> bool {
        let age = self.router.published.saturating_sub(old.router.published);
        let ([rate, burst, observed], [old_rate, old_burst, old_observed]) =
            (self.bandwidth, old.bandwidth);
        let drift = self.uptime.abs_diff(old.uptime + age);
        (self.essence, rate, burst) == (old.essence, old_rate, old_burst)
            && observed.min(old_observed) >= observed.max(old_observed) / 2
            && age <= 2 * HOUR
            && drift <= (6 * HOUR).max(self.uptime.max(old.uptime) / 20)
    }

    pub(crate) fn footprint(&self) -> usize {
        let [plain, with_ids] = &self.microdescriptors;
        let second = if plain.digest == with_ids.digest {
            0
        } else {
            with_ids.text.len()
        };
        2 * size_of::<Self>()
            + self.text.len()
            + self.protocols.len()
            + self.summary.len()
            + plain.text.len()
            + second
    }

    /// Its quote and its claims, provided that those name its own keys.
    pub(crate) fn evidence(&self) -> std::result::Result<(Quote, Claims), Refusal> {
        let fields = Fields::of(&self.text).unwrap_or(Fields(Vec::new()));
        let items = fields
            .all("x-sgx-quote")
            .next()
            .zip(fields.all("x-sgx-claims").next());
        let (quote, claims) =
            items.ok_or_else(|| Refusal::Carrier("the descriptor has no quote".into()))?;
        let claims =
            Claims::from_bytes(&Base64Unpadded::decode_vec(claims.text).unwrap_or_default())?;
        claims.check_keys(
            &self.router.identity,
            &self.ed25519,
            &self.ntor_key,
            &self.signing_key,
        )?;
        Ok((
            Quote::from_bytes(&quote.object().unwrap_or_default())?,
            claims,
        ))
    }

    /// The relay that an extra-info document says that it is from.
    pub(crate) fn author_of(extra_info: &str) -> Result<Id> {
        require(
            extra_info.len() <= Self::LONGEST_EXTRA_INFO,
            "it is longer than 50000 bytes",
        )?;
        let fields = Fields::of(extra_info)?;
        let first = fields.one("extra-info")?;
        first.unhex(first.words::<2>()?[1])
    }

    /// Checks that this is the very extra-info document that the descriptor names.
    pub(crate) fn check_extra_info(&self, text: &str) -> Result<()> {
        let (fields, own) = (Fields::of(text)?, Fields::of(&self.text)?);
        let digest = signed_digest(text, &fields)?;
        let is_named = self.extra_info.is_some_and(|(sha1, sha256)| {
            sha1 == digest && sha256.is_none_or(|whole| whole[..] == Sha256::digest(text)[..])
        });
        require(is_named, "the relay's descriptor names another")?;
        let agrees = fields.one("extra-info")?.words()? == [&*self.router.nickname]
            && fields.one("published")?.time()? == self.router.published
            && fields.one("identity-ed25519")?.armour == own.one("identity-ed25519")?.armour;
        require(
            agrees,
            "its name, time or certificate is not the descriptor's",
        )?;
        let (key, last) = (
            PublicKey::from_der(&own.one("signing-key")?.object()?),
            fields.one("router-signature")?,
        );
        let signature = last.object()?;
        let is_signed = last.end == text.len()
            && key.is_some_and(|key| key.verify(&digest, &signature).is_ok());
        require(is_signed, "its signature is bad")
    }
}

fn signed_digest(text: &str, fields: &Fields<'_>) -> Result<Id> {
    let last = fields.one("router-signature")?;
    Ok(Sha1::digest(&text[..last.end - last.armour.len()]).into())
}

/// Arti ignores this key, but older clients need it, and it goes into the microdescriptor.
fn check_tap_key(parsed: &RouterDesc, key: &[u8], signature: &[u8]) -> Result<()> {
    let claim = [
        parsed.rsa_identity().as_bytes(),
        parsed.ed_identity().as_bytes(),
    ]
    .concat();
    let is_good = PublicKey::from_der(key).is_some_and(|public| {
        let is_usual =
            public.bits() == 1024 && public.exponent_is(65_537) && public.to_der() == key;
        is_usual && public.verify(&claim, signature).is_ok()
    });
    require(
        is_good,
        "its onion-key is bad, or has not signed its identity",
    )
}

fn version(platform: &str) -> Result<Option<String>> {
    let version = Version::in_platform(platform);
    let is_good = version
        .is_none_or(|text| text.len() <= 100 && text.is_ascii() && Version::parse(text).is_some());
    require(is_good, "its platform starts with Tor, and has no version")?;
    Ok(version.map(str::to_owned))
}

/// With each number as C tor prints it.
fn ipv6_summary(item: &Item<'_>) -> Result<String> {
    let [action @ ("accept" | "reject"), list] = item.words()? else {
        return Err(item.malformed());
    };
    let range = |text: &str| {
        let (low, high) = text.split_once('-').unwrap_or((text, text));
        match (item.parse::<u16>(low)?, item.parse::<u16>(high)?) {
            (low @ 1.., high) if low == high => Ok(low.to_string()),
            (low @ 1.., high) if low < high => Ok(format!("{low}-{high}")),
            _ => Err(item.malformed()),
        }
    };
    Ok(format!(
        "{action} {}",
        list.split(',')
            .map(range)
            .collect::<Result<Vec<_>>>()?
            .join(",")
    ))
}

fn microdescriptors(
    parsed: &RouterDesc,
    fields: &Fields<'_>,
    tap_key: &[u8],
    summary: &str,
) -> Result<[Microdescriptor; 2]> {
    let ntor = base64(parsed.ntor_onion_key().as_bytes());
    let mut head = format!(
        "onion-key\n{}ntor-onion-key {ntor}\n",
        Object("RSA PUBLIC KEY", tap_key)
    );
    if let Some(item) = fields.maybe("family")?.filter(|item| !item.text.is_empty()) {
        let members = item
            .arguments()
            .map(|word| family_member(word).ok_or_else(|| item.malformed()));
        let own = format!("${}", parsed.rsa_identity().as_hex_upper());
        let members = members.chain([Ok(own)]).collect::<Result<BTreeSet<_>>>()?;
        require(members.len() <= 500, "its family has more than 500 members")?;
        let _ = writeln!(head, "family {}", Vec::from_iter(members).join(" "));
    }
    let mut tail = String::new();
    let ipv6_summary = fields.maybe("ipv6-policy")?.map(ipv6_summary).transpose()?;
    for (keyword, summary) in [("p", Some(summary)), ("p6", ipv6_summary.as_deref())] {
        if let Some(summary) = summary.filter(|summary| *summary != CLOSED) {
            require(
                summary.len() <= 1000,
                "its ipv6-policy is longer than 1000 bytes",
            )?;
            let _ = writeln!(tail, "{keyword} {summary}");
        }
    }
    let _ = writeln!(
        tail,
        "id ed25519 {}",
        base64(parsed.ed_identity().as_bytes())
    );

    let make = |middle: &str| {
        let text = [&head, middle, &tail].concat();
        Microdescriptor {
            digest: Sha256::digest(&text).into(),
            text: text.into(),
        }
    };
    let ids: BTreeSet<_> = parsed
        .family_ids()
        .as_ref()
        .iter()
        .map(ToString::to_string)
        .collect();
    let plain = make("");
    Ok(match ids.is_empty() {
        true => [plain.clone(), plain],
        false => [
            plain,
            make(&format!("family-ids {}\n", Vec::from_iter(ids).join(" "))),
        ],
    })
}

/// A nickname in lower case, or `$FINGERPRINT`.
fn family_member(word: &str) -> Option<String> {
    if is_nickname(word) {
        return Some(word.to_ascii_lowercase());
    }
    let word = word.strip_prefix('$').unwrap_or(word);
    let (digits, nickname) = word.split_once(['=', '~']).unwrap_or((word, "none"));
    let identity: Id = hex::FromHex::from_hex(digits).ok()?;
    is_nickname(nickname).then(|| format!("${}", hex::encode_upper(identity)))
}
