use tor_checkable::{ExternallySigned, SelfSigned, TimeBound};
use tor_netdoc::doc::authcert::AuthCert;
use tor_netdoc::doc::netstatus::MdConsensus;

use super::*;
use crate::document::Time;

impl Network {
    /// How many have signed the consensus that this authority has, if it is that of this moment.
    fn signers(&mut self, from: usize) -> usize {
        let (text, now) = (self.consensus(from), Time(unix(time(self.second))));
        usize::from(text.contains(&format!("\nvalid-after {now}\n")))
            * text.matches("\ndirectory-signature ").count()
    }
}

#[test]
fn arti_verifies_what_three_authorities_publish_and_they_serve_all_that_it_names() {
    let mut network = Network::populated(|_, _| ());
    network.run_to(FIRST);
    let (text, certificates) = (
        network.get(1, "status-vote/current/consensus-microdesc"),
        network.get(1, "keys/all"),
    );
    let certificates = AuthCert::parse_multiple(&certificates).unwrap();
    let certificates: Vec<_> = certificates
        .map(|one| {
            one.unwrap()
                .check_signature()
                .unwrap()
                .dangerously_assume_timely()
        })
        .collect();
    // With five authorities, it takes all three signatures.
    let unchecked = MdConsensus::parse(&text)
        .unwrap()
        .2
        .dangerously_assume_timely()
        .set_n_authorities(5);
    let consensus = unchecked.check_signature(&certificates).unwrap();
    assert_eq!(consensus.relays().len(), 4);
    for relay in consensus.relays() {
        assert!(
            network
                .get(
                    2,
                    &format!("micro/d/{}", document::base64(relay.md_digest()))
                )
                .starts_with("onion-key\n")
        );
    }
    assert_eq!(
        network
            .get(0, "extra/all")
            .matches("extra-info relay")
            .count(),
        4
    );
}

#[test]
fn two_days_of_rounds_survive_restarts_and_give_a_value_that_all_revealed() {
    let mut network = Network::new(|_, _| ());
    for hour in 0..48 {
        if hour % 12 == 0 {
            network.republish();
        }
        if hour % 5 == 4 {
            network.restart(hour as usize % 3);
        }
        network.run_to(FIRST + hour * HOUR);
        assert_eq!(
            [0, 1, 2].map(|n| network.signers(n)),
            [3; 3],
            "in hour {hour}"
        );
        assert!(
            network.consensus(0) == network.consensus(1)
                && network.consensus(1) == network.consensus(2)
        );
    }
    assert!(
        network
            .consensus(0)
            .contains("\nshared-rand-previous-value 3 ")
    );
    assert!(
        network
            .consensus(0)
            .contains("\nshared-rand-current-value 3 ")
    );
    let known: u64 = network
        .voted(RELAY, "stats")
        .unwrap()
        .split(['=', ' '])
        .nth(3)
        .unwrap()
        .parse()
        .unwrap();
    assert!(known > 45 * HOUR, "{known}");
    assert!(network.nodes[0].records.len() <= 4 + 3 + 1);
}

#[test]
fn two_go_on_without_the_third_and_one_alone_publishes_nothing() {
    let mut network = Network::populated(|_, _| ());
    network.down.insert(2);
    network.run_to(FIRST);
    assert_eq!([0, 1, 2].map(|n| network.signers(n)), [2, 2, 0]);
    assert_eq!(
        network.told(0, r#"VotesMissing { authorities: ["auth2"] }"#),
        1
    );
    assert_eq!(network.told(2, "votes from 1 of 3"), 1);
}

#[test]
fn votes_and_signatures_whose_posts_are_lost_are_fetched() {
    let mut network = Network::populated(|_, _| ());
    network.lost = "/tor/post/";
    network.run_to(FIRST);
    assert_eq!([0, 1, 2].map(|n| network.signers(n)), [3; 3]);
}

#[test]
fn a_restart_in_the_middle_of_a_round_casts_no_second_vote_and_still_signs() {
    let mut network = Network::populated(|_, _| ());
    network.run_to(FIRST + HOUR - 500);
    network.restart(0);
    network.run_to(FIRST + HOUR);
    assert_eq!([0, 1, 2].map(|n| network.signers(n)), [3; 3]);
    assert_eq!(
        (network.told(0, "Voted"), network.told(1, "VoteRefused")),
        (2, 0)
    );
}

#[test]
fn a_vote_is_taken_from_a_post_only_until_the_others_fetch() {
    for (second, expected) in [
        (FIRST - 450, "200 Vote stored"),
        (
            FIRST - 449,
            "400 Vote refused: it has come too late for this round",
        ),
    ] {
        let mut network = Network::populated(|_, _| ());
        network.down.insert(2);
        network.run_to(second);
        let vote = network.get(2, "status-vote/next/authority");
        assert_eq!(network.post(0, "/tor/post/vote", &vote), expected);
    }
}

#[test]
fn a_clock_that_jumps_years_ahead_costs_no_more_than_a_round() {
    let mut network = Network::populated(|_, _| ());
    network.nodes[0].authority.handle_timeout(time(3000 * DAY));
    network.settle();
    assert_eq!(
        (network.told(0, "Voted"), network.told(0, "NotVoting")),
        (0, 1)
    );
    assert!(network.nodes[0].authority.poll_timeout() > time(3000 * DAY));
}

#[test]
fn the_operator_is_warned_for_sixty_days_and_an_expired_key_signs_nothing() {
    let mut network = Network::populated(|_, _| ());
    for (days, warnings) in [(61, 0), (59, 1)] {
        network.nodes[0]
            .authority
            .set_signer(signer(0, days))
            .unwrap();
        network.settle();
        assert_eq!(network.told(0, "CertificateEnding"), warnings);
    }
    network.nodes[0].authority.set_signer(signer(0, 1)).unwrap();
    network.run_to(FIRST + 25 * HOUR);
    assert!(
        network.told(0, "CertificateEnding") > 20 && network.told(0, "certificate has expired") > 0
    );
    assert_eq!([0, 1].map(|n| network.signers(n)), [2, 2]);
    assert!(
        network.nodes[0]
            .authority
            .set_signer(signer(1, 365))
            .is_err()
    );
}

#[test]
fn a_key_that_is_replaced_in_the_middle_of_a_round_still_signs_it() {
    let mut network = Network::populated(|_, _| ());
    network.run_to(FIRST - 500);
    network.nodes[0]
        .authority
        .set_signer(signer_with(0, &KEYS[1][1], 365))
        .unwrap();
    network.run_to(FIRST);
    assert_eq!([0, 1, 2].map(|n| network.signers(n)), [3; 3]);
}

#[test]
fn a_padded_vote_is_refused_and_so_is_one_in_our_name_under_another_key() {
    let mut other = Network::populated(|_, _| ());
    other.nodes[0]
        .authority
        .set_signer(signer_with(0, &KEYS[1][1], 365))
        .unwrap();
    other.run_to(FIRST - 500);
    let [ours, theirs] = [0, 1].map(|n| other.get(n, "status-vote/next/authority"));
    let mut network = Network::new(|_, _| ());
    assert!(
        network
            .post(0, "/tor/post/vote", &ours)
            .ends_with("another key than ours")
    );
    assert!(
        network
            .post(0, "/tor/post/vote", &format!("{theirs}\n"))
            .ends_with("something follows its signature")
    );
    assert_eq!(
        network.post(0, "/tor/post/vote", &theirs),
        "200 Vote stored"
    );
}
