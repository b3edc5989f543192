use relay_core::Identity;

use super::*;

fn flags(network: &mut Network, relay: usize) -> String {
    network.voted(relay, "s").unwrap_or_default()
}

#[test]
fn each_refusal_of_a_descriptor_says_why() {
    let (text, ahead) = (upload(RELAY, 0), upload(RELAY, 13 * HOUR));
    let by_key = format!("!reject {}", stored_keys(RELAY).0.ed25519_fingerprint());
    type Change<'a> = &'a dyn Fn(&mut Network);
    let cases: [(&str, Change<'_>, &str); 8] = [
        (
            &text.replace("uptime 0", "uptime 9"),
            &|_| (),
            "a signature is bad",
        ),
        (
            &text.replace("\nuptime", "\r\nuptime"),
            &|_| (),
            "not a descriptor in plain text",
        ),
        (
            &text.replace("\nuptime", &format!("\n{}\nuptime", "x".repeat(20_000))),
            &|_| (),
            "longer than 20000",
        ),
        (&ahead, &|_| (), "over 12 hours ahead"),
        (&text, &|network| network.second = DAY + 1, "over a day old"),
        (
            &text,
            &|network| network.configs[2].allows_private_addresses = false,
            "a private one",
        ),
        (
            &text,
            &|network| network.configs[2].approvals = by_key.parse().unwrap(),
            "has rejected",
        ),
        (
            &text,
            &|network| {
                network.configs[2]
                    .approvals
                    .add("reject", "127.0.1.0/30".parse().unwrap())
                    .unwrap()
            },
            "has rejected",
        ),
    ];
    for (text, change, reason) in cases {
        let mut network = Network::new(|_, _| ());
        change(&mut network);
        network.nodes[2]
            .authority
            .set_config(time(0), network.configs[2].clone())
            .unwrap();
        let answer = network.publish(text);
        assert!(
            answer.starts_with("400 ") && answer.contains(reason),
            "{answer}"
        );
        assert_eq!(network.get(2, "server/all"), "");
    }
}

#[test]
fn an_extra_info_is_kept_though_its_descriptor_is_no_news() {
    let (mut network, both) = (Network::new(|_, _| ()), upload(RELAY, 0));
    let (descriptor, extra_info) = both.split_at(both.find("\nextra-info ").unwrap() + 1);
    network.publish(descriptor);
    assert!(network.publish(&both).contains("no news"));
    assert_eq!(network.get(2, "extra/all"), extra_info);
}

#[test]
fn one_option_that_names_guards_does_not_undo_the_other() {
    for (named, is_guard) in [("", false), ("relay3", true)] {
        let mut network = Network::populated(|_, config| {
            config
                .approvals
                .add("stripguard", "0.0.0.0/0".parse().unwrap())
                .unwrap();
            config.flags.named_guards = named.parse().unwrap();
            config.flags.guards.0 = "relay0".parse().unwrap();
        });
        network.run_to(FIRST);
        assert_eq!(flags(&mut network, RELAY).contains("Guard"), is_guard);
    }
}

#[test]
fn an_old_tor_is_told_to_upgrade() {
    let mut config = config(0);
    config.oldest_version = "0.4.9.12".into();
    let now = system_time(testing::NOW);
    let response = Authority::new(config, now).unwrap().handle_request(
        now,
        "/tor/",
        Some(testing::DESCRIPTOR.as_bytes()),
    );
    assert!(
        response.reason.contains("older than 0.4.9.12"),
        "{response:?}"
    );
}

#[test]
fn identities_stay_pinned_to_each_other_through_a_restart_unless_that_is_turned_off() {
    let [rsa, ed25519] = [2, RELAY].map(|relay| stored_keys(relay).0.to_bytes().unwrap());
    let crossed =
        Identity::from_bytes(&[&rsa[..rsa.len() - 64], &ed25519[ed25519.len() - 64..]].concat())
            .unwrap();
    let crossed = upload_with(
        relay_config(2),
        Keys::new(&crossed, &stored_keys(2).1, at(9)).unwrap(),
        9,
        None,
    );
    let mut network = Network::populated(|n, config| config.pins_keys = n != 0);
    network.run_to(FIRST);
    network.nodes[2].records.clear();
    network.restart(2);
    assert!(
        network
            .publish(&crossed)
            .contains("one of them has changed")
    );
    let held = network.get(0, "server/all");
    assert!(held.contains(&crossed[..1000]) && !held.contains("router relay3 "));
}

#[test]
fn only_a_descriptor_with_news_replaces_the_last() {
    let mut network = Network::populated(|_, _| ());
    let mut moved = relay_config(RELAY);
    moved.address.set_port(443);
    let moved = upload_with(moved, keys_at(RELAY, at(0)), 20, None);
    let same = |second| {
        upload_with(
            relay_config(RELAY),
            relay_core::testing::keys(RELAY),
            second,
            None,
        )
    };
    network.publish(&same(1));
    for (text, is_news) in [
        (same(10), false),
        (moved, true),
        (same(15), false),
        (same(30), true),
        (same(3 * HOUR), true),
    ] {
        assert_eq!(network.publish(&text) == "200 Descriptor accepted", is_news);
    }
}

#[test]
fn running_is_earned_by_a_test_and_lost_when_tests_fail() {
    let mut network = Network::new(|_, config| config.is_test_network = false);
    network.down.insert(RELAY);
    network.republish();
    for (hour, is_up) in [(0, false), (1, true), (2, false)] {
        network.down = BTreeSet::from_iter((!is_up).then_some(RELAY));
        network.run_to(FIRST + hour * HOUR);
        assert_eq!(flags(&mut network, RELAY).contains("Running"), is_up);
        assert_eq!(network.consensus(0).contains("\nr relay3 "), is_up);
    }
    assert!(network.probes < 3 * (3 * 12 + 36), "{}", network.probes);
}

#[test]
fn a_new_authority_does_not_say_who_is_running_and_learns_relays_from_votes() {
    let mut network = Network::new(|n, config| {
        config.flags.time_to_learn_reachability = if n == 0 { HOUR } else { 0 }
    });
    for (to, relay) in [1, 2]
        .into_iter()
        .flat_map(|to| (0..4).map(move |relay| (to, relay)))
    {
        network.post(to, "/tor/", &upload(relay, 0));
    }
    network.run_to(FIRST);
    assert!(
        !network
            .get(0, "status-vote/current/authority")
            .contains("Running")
    );
    network.run_to(FIRST + HOUR);
    assert!(flags(&mut network, RELAY).contains("Running"));
}

#[test]
fn the_operators_marks_take_flags_away() {
    for (mark, expected) in [
        (
            "nickname",
            "Exit Fast Guard HSDir Running Stable V2Dir Valid",
        ),
        ("!invalid", "Exit Fast Guard Running Stable V2Dir"),
        (
            "!BadExit",
            "BadExit Exit Fast Guard HSDir Running Stable V2Dir Valid",
        ),
        (
            "!middleonly",
            "BadExit Fast MiddleOnly Running Stable Valid",
        ),
        ("!stripguard", "Exit Fast HSDir Running Stable V2Dir Valid"),
        ("!striphsdir", "Exit Fast Guard Running Stable V2Dir Valid"),
        ("!stripv2dir", "Exit Fast Guard HSDir Running Stable Valid"),
    ] {
        let mut network = Network::populated(|_, config| {
            config.approvals = format!(
                "# A comment\r\n{mark} {} # Why\n",
                hex::encode(relay_identity(RELAY))
            )
            .parse()
            .unwrap();
            (config.flags.lists_bad_exits, config.flags.lists_middle_only) = (true, true);
        });
        network.run_to(FIRST);
        assert_eq!(flags(&mut network, RELAY), expected);
    }
    for bad in ["reject 00", "!rejet 00", "!reject", "!reject 0123"] {
        assert!(
            format!("\n{bad}")
                .parse::<Approvals>()
                .unwrap_err()
                .to_string()
                .starts_with("line 2: ")
        );
    }
}

#[test]
fn at_a_crowded_address_the_authority_keeps_its_place_and_the_relay_is_told() {
    let mut network = Network::populated(|_, config| config.relays_per_address = 1);
    network.run_to(1);
    let mut beside = relay_config(RELAY);
    beside.address.set_ip(*address(1).ip());
    let answer = network.publish(&upload_with(beside, keys_at(RELAY, at(0)), 5, None));
    assert!(
        answer.starts_with("200 ")
            && answer.contains("only the best 1 of the relays at one address")
    );
    network.run_to(FIRST);
    assert_eq!(flags(&mut network, RELAY), "Sybil");
    assert!(flags(&mut network, 1).contains("Running"));
}

#[test]
fn measurements_set_the_weight_until_the_file_is_stale() {
    let mut network = Network::populated(|_, _| ());
    for (n, node) in network.nodes.iter_mut().enumerate() {
        let lines = [0, RELAY].map(|relay| {
            format!(
                "node_id=${} bw={}\n",
                hex::encode(relay_identity(relay)),
                100 << n
            )
        });
        let file = format!("{}\n{}", unix(time(FIRST)) - 3 * DAY, lines.concat());
        node.authority
            .set_bandwidths(time(0), Some(file.as_bytes()));
    }
    network.run_to(FIRST);
    assert_eq!(
        line_of(&network.consensus(0), RELAY, "w").unwrap(),
        "Bandwidth=200"
    );
    assert_eq!(
        network.voted(0, "w").unwrap(),
        "Bandwidth=0 MeasuredButAuthority=100"
    );
    network.run_to(FIRST + HOUR);
    assert_eq!(
        line_of(&network.consensus(0), RELAY, "w").unwrap(),
        "Bandwidth=0 Unmeasured=1"
    );
}

#[test]
fn when_memory_is_short_a_relay_that_never_answered_gives_way_and_a_running_one_does_not() {
    let size = document::Descriptor::dangerously_assume_verified(testing::DESCRIPTOR)
        .unwrap()
        .footprint();
    for is_running in [false, true] {
        let mut network = Network::new(|_, config| config.memory_limit = size * 7 / 4);
        network.down.extend((!is_running).then_some(RELAY));
        network.publish(&upload(RELAY, 0));
        network.run_to(10);
        assert_eq!(
            network.publish(testing::DESCRIPTOR).contains("no room"),
            is_running
        );
        assert_eq!(
            network.get(2, "server/all").contains("router relay3 "),
            is_running
        );
    }
}
