//! An authority that signs a consensus of any size, for any hour.

use std::fmt::Write;

use base64ct::{Base64Unpadded, Encoding};
use digest::Digest;
use tor_llcrypto::d::{Sha1, Sha256};
use tor_llcrypto::pk::rsa::KeyPair;
use tor_netdoc::encode::NetdocEncoder;

use super::{at, keys};
use crate::directory::timestamp;
use crate::{Config, Directory, DirectoryAgent, Flavor};

/// A relay that trusts this authority alone. Its identity is relay 3's, and it signs with 2's.
pub(crate) fn config() -> Config {
    let line = format!("orport=1 v3ident={0} 127.0.0.1:2 {0}", fingerprint(3));
    Config {
        authorities: vec![line.parse().unwrap()],
        ..super::config(0)
    }
}

fn fingerprint(relay: usize) -> String {
    keys(relay).identity().fingerprint()
}

fn time(hour: u64) -> String {
    timestamp(at(hour * 3600).unix()).unwrap()
}

/// The lines of an object, without those of its keyword.
fn object(label: &str, bytes: &[u8]) -> String {
    let mut out = NetdocEncoder::new();
    out.item("x").object_bytes(label, bytes);
    out.finish().unwrap()[2..].into()
}

pub(crate) fn certificate() -> String {
    let keys = [3, 2].map(keys);
    let [identity, signing] = keys.each_ref().map(|keys| keys.identity().rsa());
    let public = |key: &KeyPair| object("RSA PUBLIC KEY", &key.to_public_key().to_der());
    let claim = signing
        .sign(identity.to_public_key().to_rsa_identity().as_bytes())
        .unwrap();
    let text = format!(
        "dir-key-certificate-version 3\nfingerprint {}\ndir-key-published {}\ndir-key-expires {}\n\
         dir-identity-key\n{}dir-signing-key\n{}dir-key-crosscert\n{}dir-key-certification\n",
        fingerprint(3),
        time(0),
        time(9000),
        public(identity),
        public(signing),
        object("ID SIGNATURE", &claim),
    );
    let signature = identity.sign(&Sha1::digest(&text)).unwrap();
    text + &object("SIGNATURE", &signature)
}

/// It has no TAP key, as `Microdesc=3` allows.
pub(crate) fn microdescriptor(number: usize) -> String {
    let key = Base64Unpadded::encode_string(&Sha256::digest(number.to_be_bytes()));
    format!("onion-key\nntor-onion-key {key}\np accept 80,443\nid ed25519 {key}\n")
}

/// Lists a relay for each of `digests`. The last is relay 1, and a few weights change each hour.
pub(crate) fn consensus(flavor: Flavor, hour: u64, params: &str, digests: &[Vec<u8>]) -> String {
    let (id, is_full) = (fingerprint(3), flavor == Flavor::Full);
    let mut text = format!(
        "network-status-version 3{}\nvote-status consensus\nconsensus-method 35\nvalid-after {}\n\
         fresh-until {}\nvalid-until {}\nvoting-delay 300 300\nknown-flags Running Valid\n\
         params {params}\ndir-source a {id} 127.0.0.1 127.0.0.1 2 1\ncontact nobody\nvote-digest {id}\n",
        if is_full { "" } else { " microdesc" },
        time(hour),
        time(hour + 1),
        time(hour + 3),
    );
    for (number, digest) in (1u32..).zip(digests) {
        let identity = match number as usize == digests.len() {
            true => keys(1).credentials().id.rsa.as_bytes().into(),
            false => [&[0; 16][..], &number.to_be_bytes()].concat(),
        };
        let [identity, digest] =
            [&identity, digest].map(|bytes| Base64Unpadded::encode_string(bytes));
        let place = format!(
            "2038-01-01 00:00:00 {} 9001 0",
            std::net::Ipv4Addr::from_bits(11 << 24 | number)
        );
        let weight = if u64::from(number) % 50 == hour % 50 {
            9
        } else {
            1
        };
        match is_full {
            true => writeln!(text, "r n{number} {identity} {digest} {place}"),
            false => writeln!(text, "r n{number} {identity} {place}\nm {digest}"),
        }
        .unwrap();
        writeln!(text, "s Running Valid\npr Relay=2\nw Bandwidth={weight}").unwrap();
    }
    text += "directory-footer\ndirectory-signature ";
    let (algorithm, digest) = match is_full {
        true => ("", Sha1::digest(&text).to_vec()),
        false => ("sha256 ", Sha256::digest(&text).to_vec()),
    };
    format!(
        "{text}{algorithm}{id} {}\n{}",
        fingerprint(2),
        object(
            "SIGNATURE",
            &keys(2).identity().rsa().sign(&digest).unwrap()
        )
    )
}

/// A directory in which relay 1 is listed, at 11.0.0.1.
pub(crate) fn directory(params: &str) -> Directory {
    let documents = [
        certificate(),
        consensus(Flavor::Microdesc, 0, params, &[vec![0; 32]]),
    ];
    let mut agent = DirectoryAgent::new(config(), keys(0), at(0)).unwrap();
    agent.restore(
        at(0),
        (0..)
            .zip(documents)
            .map(|(kind, text)| [&[1, kind], text.as_bytes()].concat()),
    );
    assert!(agent.directory().roster().is_some());
    agent.directory().clone()
}
