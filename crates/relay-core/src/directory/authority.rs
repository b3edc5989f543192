//! The directory authorities, as C tor's `DirAuthority` option gives them.

use std::net::{SocketAddr, SocketAddrV4, SocketAddrV6};
use std::str::FromStr;

use tor_llcrypto::pk::rsa::RsaIdentity;

use crate::ConfigError;
use crate::config::is_nickname;

/// The public network's authorities, as tor 0.4.9 has them.
const PUBLIC: [&str; 9] = [
    "moria1 orport=9201 v3ident=F533C81CEF0BC0267857C99B2F471ADF249FA232 \
     128.31.0.39:9231 1A25C6358DB91342AA51720A5038B72742732498",
    "tor26 orport=443 v3ident=2F3DF9CA0E5D36F2685A2DA67184EB8DCB8CBA8C \
     ipv6=[2a02:16a8:662:2203::1]:443 \
     217.196.147.77:80 FAA4BCA4A6AC0FB4CA2F8AD5A11D9E122BA894F6",
    "dizum orport=443 v3ident=E8A9C45EDE6D711294FADF8E7951F4DE6CA56B58 \
     45.66.35.11:80 7EA6EAD6FD83083C538F44038BBFA077587DD755",
    "gabelmoo orport=443 v3ident=ED03BB616EB2F60BEC80151114BB25CEF515B226 \
     ipv6=[2001:638:a000:4140::ffff:189]:443 \
     131.188.40.189:80 F2044413DAC2E02E3D6BCF4735A19BCA1DE97281",
    "dannenberg orport=443 v3ident=0232AF901C31A04EE9848595AF9BB7620D4C5B2E \
     ipv6=[2001:678:558:1000::244]:443 \
     193.23.244.244:80 7BE683E65D48141321C5ED92F075C55364AC7123",
    "maatuska orport=80 v3ident=49015F787433103580E3B66A1707A00E60F2D15B \
     ipv6=[2001:67c:289c::9]:80 \
     171.25.193.9:443 BD6A829255CB08E66FBE7D3748363586E46B3810",
    "longclaw orport=443 v3ident=23D15D965BC35114467363C165C4F724B64B4F66 \
     199.58.81.140:80 74A910646BCEEFBCD2E874FC1DC997430F968145",
    "bastet orport=443 v3ident=27102BC123E7AF1D4741AE047E160C91ADC76B21 \
     ipv6=[2620:13:4000:6000::1000:118]:443 \
     204.13.164.118:80 24E2F139121D4394C54B5BCC368B3B411857C413",
    "faravahar orport=443 v3ident=70849B868D606BAECFB6128C5E3D782029AA394F \
     216.218.219.41:80 E3E42D35F801C9D5AB23584E0025D56FE2B33396",
];

/// A directory authority. Parse one from `[NICKNAME] orport=PORT v3ident=HEX IP:DIRPORT HEX`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Authority {
    pub(super) nickname: String,
    orport: SocketAddr,
    ipv6_orport: Option<SocketAddr>,
    dirport: SocketAddr,
    relay_identity: RsaIdentity,
    pub(super) voting_identity: RsaIdentity,
}

impl Authority {
    /// The authorities of the public Tor network.
    pub fn public() -> Vec<Self> {
        PUBLIC.iter().filter_map(|line| line.parse().ok()).collect()
    }

    /// Its name, or else its address.
    pub fn nickname(&self) -> &str {
        &self.nickname
    }

    /// Where it serves plain HTTP.
    pub fn dirport(&self) -> SocketAddr {
        self.dirport
    }

    /// Where to open a channel to it.
    pub fn orport(&self) -> SocketAddr {
        self.orport
    }

    pub(crate) fn ipv6_orport(&self) -> Option<SocketAddr> {
        self.ipv6_orport
    }

    pub(super) fn ports(&self) -> impl Iterator<Item = SocketAddr> {
        [self.orport, self.dirport]
            .into_iter()
            .chain(self.ipv6_orport)
    }

    /// The RSA identity that it has to prove there.
    pub fn relay_identity(&self) -> [u8; 20] {
        self.relay_identity.to_bytes()
    }

    /// The identity under which it signs the consensus.
    pub fn voting_identity(&self) -> [u8; 20] {
        self.voting_identity.to_bytes()
    }
}

impl FromStr for Authority {
    type Err = ConfigError;

    fn from_str(line: &str) -> Result<Self, ConfigError> {
        parse(line).map_err(ConfigError::Authority)
    }
}

fn parse(line: &str) -> Result<Authority, String> {
    let mut words = line.split_ascii_whitespace().peekable();
    let nickname = words.next_if(|word| is_nickname(word));
    let (mut orport, mut ipv6_orport, mut voting_identity) = (None, None, None);
    while let Some(flag) = words.next_if(|word| !word.starts_with(|c: char| c.is_ascii_digit())) {
        let (name, value) = flag.split_once('=').unwrap_or((flag, ""));
        let is_good = match &*name.to_ascii_lowercase() {
            "orport" => value.parse().is_ok_and(|port| *orport.insert(port) != 0),
            "v3ident" => RsaIdentity::from_hex(value)
                .map(|id| voting_identity = Some(id))
                .is_some(),
            "ipv6" => value
                .parse::<SocketAddrV6>()
                .map(|address| ipv6_orport = Some(address.into()))
                .is_ok(),
            "weight" => value.parse::<f64>().is_ok(),
            // Obsolete, or about the DirPort, which we do not use.
            "no-v2" | "hs" | "no-hs" | "upload" | "download" | "vote" => true,
            _ => return Err(format!("the flag {flag:?} is not supported")),
        };
        if !is_good {
            return Err(format!("the flag {flag:?} has a bad value"));
        }
    }
    let address: SocketAddrV4 = (words.next().and_then(|word| word.parse().ok()))
        .ok_or("an IPv4 address and DirPort, such as 192.0.2.1:80, must follow the flags")?;
    let relay_identity = RsaIdentity::from_hex(&words.collect::<String>())
        .ok_or("the line must end in a fingerprint of 40 hex digits")?;
    let orport = orport.ok_or("orport=PORT is missing: authorities are reached over TLS")?;
    Ok(Authority {
        nickname: nickname.map_or_else(|| address.to_string(), str::to_owned),
        orport: (*address.ip(), orport).into(),
        ipv6_orport,
        dirport: address.into(),
        relay_identity,
        voting_identity: voting_identity.ok_or("v3ident=FINGERPRINT is missing")?,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_public_authority_is_read() {
        assert_eq!(Authority::public().len(), PUBLIC.len());
    }

    #[test]
    fn a_fingerprint_may_have_spaces_and_the_nickname_may_be_left_out() {
        let line = format!(
            "ORPort=5 v3ident={} 127.0.0.1:7 {}",
            "ab".repeat(20),
            "0102 ".repeat(10)
        );
        let authority: Authority = line.parse().unwrap();
        assert_eq!(authority.orport().to_string(), "127.0.0.1:5");
        assert_eq!(authority.relay_identity()[..], [1, 2].repeat(10));
        assert_eq!(authority.voting_identity(), [0xab; 20]);
    }

    #[test]
    fn a_line_that_lacks_a_needed_word_is_refused() {
        for line in PUBLIC {
            let words: Vec<_> = line.split_whitespace().collect();
            for gone in 0..words.len() {
                let rest = [&words[..gone], &words[gone + 1..]].concat().join(" ");
                assert_eq!(
                    rest.parse::<Authority>().is_ok(),
                    gone == 0 || words[gone].starts_with("ipv6="),
                    "{rest}"
                );
            }
        }
    }
}
