use super::*;

const OTHER_IMAGE: [u8; 32] = [8; 32];

fn attesting(change: impl Fn(usize, &mut Config)) -> Network {
    let mut network = Network::new(|n, config| {
        config.trust.checks_quotes = true;
        change(n, config);
    });
    (0..3).for_each(|authority| _ = network.publish_quoted(authority, IMAGE));
    network
}

fn is_flagged(network: &mut Network, relay: usize) -> Option<bool> {
    Some(line_of(&network.consensus(0), relay, "s")?.contains("Enclave"))
}

#[test]
fn only_a_trusted_image_earns_the_flag_and_collateral_is_fetched_once() {
    for (image, expected) in [(IMAGE, true), (OTHER_IMAGE, false)] {
        let mut network = attesting(|_, _| ());
        assert_eq!(
            network.publish_quoted(RELAY, image),
            "200 Descriptor accepted"
        );
        network.run_to(FIRST);
        assert_eq!(
            [0, RELAY].map(|relay| is_flagged(&mut network, relay)),
            [Some(true), Some(expected)]
        );
        assert_eq!(
            network
                .requests
                .iter()
                .filter(|(_, request)| request.path.ends_with("collateral"))
                .count(),
            3
        );
    }
}

#[test]
fn with_sgx_only_a_relay_is_listed_only_while_its_newest_descriptor_passes() {
    let mut network = attesting(|_, config| config.trust.only_attested_relays = true);
    let old = upload(RELAY, 0);
    assert!(
        network
            .publish(&old)
            .ends_with("only attested relays are admitted, and the descriptor has no quote")
    );
    network.run_to(1);
    assert!(
        network
            .publish_quoted(RELAY, OTHER_IMAGE)
            .contains("is not a trusted one")
    );
    assert!(!network.get(0, "server/all").contains("router relay3 "));
    network.run_to(2);
    assert_eq!(
        network.publish_quoted(RELAY, IMAGE),
        "200 Descriptor accepted"
    );
    network.publish(&old);
    network.run_to(FIRST);
    assert_eq!(is_flagged(&mut network, RELAY), Some(true));
    network.publish(&upload(RELAY, FIRST));
    network.run_to(FIRST + HOUR);
    assert_eq!(is_flagged(&mut network, RELAY), None);
}

#[test]
fn a_relay_whose_collateral_is_not_to_be_had_is_told_to_wait_and_then_why() {
    let mut network = Network::new(|_, config| {
        (
            config.trust.checks_quotes,
            config.trust.only_attested_relays,
        ) = (true, true)
    });
    network.down.insert(RELAY);
    assert!(network.publish_quoted(RELAY, IMAGE).starts_with("503 "));
    assert!(
        network
            .publish_quoted(RELAY, IMAGE)
            .contains("its collateral cannot be fetched")
    );
    network.down.clear();
    network.run_to(FIRST);
    assert_eq!(is_flagged(&mut network, RELAY), Some(true));
}

#[test]
fn one_cpu_carries_only_so_many_flags() {
    for (is_only, expected) in [(false, Some(false)), (true, None)] {
        let mut network = attesting(|_, config| {
            (config.relays_per_cpu, config.trust.only_attested_relays) = (3, is_only)
        });
        network.run_to(1);
        assert!(
            network
                .publish_quoted(RELAY, IMAGE)
                .contains("only 3 of the relays on one CPU")
        );
        network.run_to(FIRST);
        assert_eq!(
            [0, RELAY].map(|relay| is_flagged(&mut network, relay)),
            [Some(true), expected]
        );
    }
}

#[test]
fn an_enclaves_own_count_is_a_measurement_only_if_that_is_asked_for() {
    for (cap, image, expected) in [
        (0, IMAGE, false),
        (5000, IMAGE, true),
        (5000, OTHER_IMAGE, false),
    ] {
        let mut network = attesting(|_, config| config.enclave_bandwidth_cap = cap);
        network.publish_quoted(RELAY, image);
        network.run_to(FIRST);
        assert_eq!(
            network.voted(RELAY, "w").unwrap().contains(" Measured="),
            expected
        );
    }
}

#[test]
fn private_votes_go_only_into_enclaves_even_when_they_have_to_be_fetched() {
    let mut network = attesting(|_, config| config.trust.only_attested_authorities = true);
    network.lost = "/tor/post/vote";
    network.run_to(FIRST - 400);
    let mut private = network
        .requests
        .iter()
        .filter(|(_, request)| request.path.contains("vote"))
        .peekable();
    assert!(private.peek().is_some() && private.all(|(server, _)| server.onion_key.is_some()));
    for path in [
        "next/authority",
        &format!("next/{}", hex::encode(KEYS[1][0].fingerprint())),
    ] {
        assert_eq!(network.get(0, &format!("status-vote/{path}")), "");
    }

    // A request is good only at the authority that it was made for.
    let (server, request) = network
        .requests
        .iter()
        .rfind(|(_, request)| request.path.contains("x-sgx-vote"))
        .unwrap()
        .clone();
    let answers = [0, 1, 2]
        .map(|to| network.post(to, &request.path, request.body.as_ref().unwrap()) == "200 OK");
    assert_eq!(
        answers,
        [0, 1, 2].map(|to| relay_identity(to) == server.rsa_identity)
    );
    network.run_to(FIRST);
    assert_eq!(
        network
            .consensus(0)
            .matches("\ndirectory-signature ")
            .count(),
        3
    );
}

#[test]
fn an_authority_that_could_leak_votes_gets_none_and_its_own_is_left_out() {
    type Change = fn(&mut Network);
    let cases: [(Change, &str); 4] = [
        (
            |network| _ = network.publish_quoted(2, OTHER_IMAGE),
            "is not a trusted one",
        ),
        (|network| _ = network.publish(&upload(2, 1)), "has no quote"),
        (
            |network| {
                network.configs[2].trust.measurements.push(OTHER_IMAGE);
                network.publish_quoted(2, IMAGE);
            },
            "a TrustedMeasurement that we lack",
        ),
        (
            |network| {
                network.configs[2].trust.only_attested_authorities = false;
                network.publish_quoted(2, IMAGE);
            },
            "it lacks AuthoritySGXOnly",
        ),
    ];
    for (change, reason) in cases {
        let mut network = attesting(|_, config| config.trust.only_attested_authorities = true);
        network.run_to(1);
        change(&mut network);
        network.run_to(FIRST);
        let notices = network.nodes[0].notices.iter();
        assert!(
            notices
                .filter(|one| matches!(one, Notice::VoteRefused { .. }))
                .any(|one| format!("{one:?}").contains(reason)),
            "{reason}"
        );
        assert_eq!(network.consensus(0).matches("\nvote-digest ").count(), 2);
        assert_eq!(network.told(2, "votes from 1 of 3"), 1);
    }
}

#[test]
fn a_vote_under_a_key_that_the_quote_does_not_name_is_left_out() {
    let mut network = attesting(|_, config| config.trust.only_attested_authorities = true);
    network.nodes[2]
        .authority
        .set_signer(signer_with(2, &KEYS[1][1], 1))
        .unwrap();
    network.run_to(FIRST);
    assert!(network.told(0, "its quote is for another voting key") > 0);
    assert_eq!(network.consensus(0).matches("\nvote-digest ").count(), 2);
}
