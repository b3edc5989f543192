//! Publishing a quote, and holding other relays to theirs.

use attest::{Collateral, Refusal, TestPlatform, test_report};
use tor_llcrypto::d::Sha1;

use super::*;
use crate::testing::{Bench, authority, quoted_descriptor};
use crate::{Command, Event};

fn attest(agent: &mut DirectoryAgent) -> bool {
    let (claims, platform) = (agent.claims().unwrap(), TestPlatform::new(at(0).wall()));
    let quote = platform
        .quote(&test_report([7; 32], claims.report_data(), false))
        .unwrap();
    agent.set_evidence(Some(Evidence::new(
        claims,
        quote,
        platform.collateral().unwrap(),
    )))
}

fn published(agent: &mut DirectoryAgent, second: u64) -> String {
    agent.handle_timeout(at(second)).unwrap();
    get(agent, "server/authority", "").unwrap().unwrap()
}

#[test]
fn a_quote_is_published_with_its_collateral_for_as_long_as_it_names_the_keys() {
    let mut agent = sample_agent();
    assert!(attest(&mut agent));
    let relay = QuotedRelay::from_descriptor(&published(&mut agent, 1), at(1).wall()).unwrap();
    let json = get(&agent, "x-sgx/collateral.z", "").unwrap().unwrap();
    let found = relay.quote.appraise(
        &Collateral::from_json(json.as_bytes()).unwrap(),
        at(1).wall(),
    );
    assert_eq!(found.unwrap().report_data, relay.claims.report_data());
    assert_eq!(
        relay.claims.consensus.unwrap().valid_after as u64,
        at(0).unix()
    );

    let (identity, mut working) = stored_keys(0);
    working.set_interim(at(2), true).unwrap();
    agent.set_keys(Keys::new(&identity, &working, at(2)).unwrap());
    assert!(!published(&mut agent, 2).contains("sgx") && agent.claims().is_none());
    assert!(
        new_agent(Config {
            is_bridge: true,
            ..config(0)
        })
        .claims()
        .is_none()
    );
}

#[test]
fn a_quote_never_takes_a_descriptor_over_the_authorities_limit() {
    let fits = [250, 300, 310, 320, 330, 360].map(|members| {
        let family = (0..members)
            .map(|number| format!("${number:040}"))
            .collect();
        let mut agent = new_agent(Config {
            family,
            ..config(0)
        });
        let fits = attest(&mut agent);
        let text = published(&mut agent, 0);
        assert!(text.len() <= 20_000 && text.contains("SGX QUOTE") == fits);
        fits
    });
    assert!(fits[0] && !fits[5]);
}

#[test]
fn options_that_fit_a_descriptor_only_one_by_one_are_refused() {
    let mut config = config(0);
    let rules = (0..200).map(|host| format!("accept 198.51.100.{host}:443,"));
    config.exit_policy = (rules.collect::<String>() + "accept *:80").parse().unwrap();
    let checks = [200, 360].map(|members| {
        config.family = (0..members)
            .map(|number| format!("${number:040}"))
            .collect();
        config
            .check()
            .map(|()| published(&mut new_agent(config.clone()), 0).len())
    });
    assert!(matches!(
        checks,
        [Ok(..=20_000), Err(crate::ConfigError::DescriptorLength)]
    ));
}

#[test]
fn claims_have_to_name_the_descriptors_own_keys() {
    let refusal = |change: fn(&mut attest::Claims)| {
        QuotedRelay::from_descriptor(
            &quoted_descriptor(&keys(0), [7; 32], false, change).0,
            at(0).wall(),
        )
        .err()
    };
    assert_eq!(refusal(|_| ()), None);
    assert_eq!(
        refusal(|claims| claims.rsa_identity[0] ^= 1),
        Some(Refusal::OtherKey("RSA identity"))
    );
    assert_eq!(
        refusal(|claims| claims.ed25519_identity[0] ^= 1),
        Some(Refusal::OtherKey("Ed25519 identity"))
    );
    assert_eq!(
        refusal(|claims| claims.ntor_key[0] ^= 1),
        Some(Refusal::OtherKey("ntor key"))
    );
    assert_eq!(
        refusal(|claims| claims.signing_key.public[0] ^= 1),
        Some(Refusal::OtherKey("signing key"))
    );
}

/// A directory in which relay 1 has a quote for `quoted`'s keys.
fn directory_with(quoted: &Keys) -> Directory {
    let (descriptor, _) = quoted_descriptor(quoted, [7; 32], false, |_| ());
    let digest = Sha1::digest(
        descriptor
            .split_inclusive("\nrouter-signature\n")
            .next()
            .unwrap(),
    );
    let consensus = authority::consensus(Flavor::Full, 0, "", &[digest.to_vec()]);
    let records = [
        (0, authority::certificate()),
        (2, consensus),
        (4, descriptor),
    ];
    let mut agent = new_agent(authority::config());
    agent.restore(
        at(0),
        records.map(|(kind, text)| [&[1, kind], text.as_bytes()].concat()),
    );
    agent.directory().clone()
}

#[test]
fn a_relay_with_a_quote_has_to_use_the_quoted_signing_key_on_its_links() {
    let enclaves = Keys::new(&stored_keys(1).0, &stored_keys(2).1, at(0)).unwrap();
    // The bench's neighbour always uses `keys(1)`.
    for (quoted, is_refused) in [(keys(1), false), (enclaves, true)] {
        let mut bench = Bench::new(config(0));
        let early = bench.neighbour(Some(1));
        bench.event(Event::Directory(directory_with(&quoted)));
        let [late, other] = [1, 2].map(|relay| bench.neighbour(Some(relay)));
        let is_closed = |bench: &Bench, conn| {
            bench
                .commands
                .iter()
                .any(|command| matches!(command, Command::Close(closed) if *closed == conn))
        };
        assert_eq!(is_closed(&bench, late), is_refused);
        bench.wait(Duration::from_secs(10));
        assert_eq!(
            [early, other].map(|conn| is_closed(&bench, conn)),
            [is_refused, false]
        );
    }
}
