//! Whole circuits in virtual time, with Arti's `tor-proto` as the client. It checks our side of
//! the link handshake, every circuit handshake, the cell cipher and all flow control.

#![allow(clippy::unwrap_used)]

#[path = "../../examples/virtual_time/client.rs"]
mod client;
mod dtls;
#[path = "../../examples/virtual_time/network.rs"]
mod network;
mod rotation;

use std::sync::Arc;
use std::time::Duration;

use client::{CGO, build, echo, path};
use network::{DELAY, ECHO, Network};
use origin::DirectoryClient;
use relay_core::testing::{address, at, config, hop, keys, stored_keys};
use relay_core::{Directory, DirectoryAgent, Event, Keys};
use tor_cell::relaycell::msg::EndReason;
use tor_linkspec::HasRelayIds;
use tor_proto::ClientTunnel;
use tor_rtcompat::SleepProvider;

const NTOR: &str = "Relay=2 FlowCtrl=1";
const NTOR_V3: &str = "Relay=2,4 FlowCtrl=1";
const VEGAS: &str = "Relay=2,4 FlowCtrl=1-2";

fn carries(protocols: &'static str, len: usize, pause: Duration) {
    Network::new().run(|runtime| async move {
        let tunnel = build(&runtime, path(&[0, 1, 2], protocols)).await.unwrap();
        echo(&runtime, &tunnel, len, pause).await;
    });
}

#[test]
fn three_hops_of_ntor_carry_more_than_a_window() {
    carries(NTOR, 520_001, Duration::ZERO);
}

#[test]
fn three_hops_of_ntor_v3_carry_data() {
    carries(NTOR_V3, 30_001, Duration::ZERO);
}

#[test]
fn three_hops_with_congestion_control_carry_many_windows() {
    carries(VEGAS, 300_001, Duration::ZERO);
}

#[test]
fn three_hops_of_counter_galois_onion_carry_many_windows() {
    carries(CGO, 300_001, Duration::ZERO);
}

#[test]
fn hops_with_different_ciphers_share_a_circuit() {
    Network::new().run(|runtime| async move {
        let hops = [(0, CGO), (1, NTOR), (2, CGO)]
            .map(|(relay, protocols)| hop(relay, &keys(relay), protocols));
        echo(
            &runtime,
            &build(&runtime, hops.into()).await.unwrap(),
            30_001,
            Duration::ZERO,
        )
        .await;
    });
}

#[test]
fn a_client_that_reads_late_loses_nothing_through_xoff_and_xon() {
    carries(VEGAS, 900_000, Duration::from_secs(20));
}

#[test]
fn a_stalled_circuit_does_not_delay_another_on_the_same_channels() {
    Network::new().run(|runtime| async move {
        let stalled = build(&runtime, path(&[0, 1, 2], NTOR)).await.unwrap();
        let quiet = build(&runtime, path(&[0, 1, 2], VEGAS)).await.unwrap();
        let probe = async {
            runtime.sleep(Duration::from_secs(5)).await;
            let start = runtime.now();
            echo(&runtime, &quiet, 10, Duration::ZERO).await;
            // Two round trips over four links.
            assert_eq!(runtime.now() - start, 16 * DELAY);
        };
        futures::join!(
            echo(&runtime, &stalled, 400_000, Duration::from_secs(10)),
            probe
        );
    });
}

#[test]
fn names_are_resolved_both_ways_and_failures_are_told() {
    Network::new().run(|runtime| async move {
        let tunnel = build(&runtime, path(&[0, 1], VEGAS)).await.unwrap();
        assert_eq!(tunnel.resolve("echo.test").await.unwrap(), [ECHO]);
        assert_eq!(tunnel.resolve_ptr(ECHO).await.unwrap(), ["echo.test"]);
        assert!(matches!(
            tunnel.resolve("no.test").await,
            Err(tor_proto::Error::ResolveError(_))
        ));
        for (host, port, expected) in [
            ("no.test", 7, EndReason::RESOLVEFAILED),
            ("echo.test", 8, EndReason::CONNECTREFUSED),
            ("echo.test", 25, EndReason::EXITPOLICY),
        ] {
            let refusal = tunnel.begin_stream(host, port, None).await.unwrap_err();
            assert!(
                matches!(refusal, tor_proto::Error::EndReceived(reason) if reason == expected),
                "{refusal}"
            );
        }
    });
}

#[test]
fn a_channel_serves_both_directions_and_expires_when_unused() {
    let mut network = Network::new();
    network.run(|runtime| async move {
        for relays in [[0, 1], [0, 1], [1, 0]] {
            build(&runtime, path(&relays, VEGAS)).await.unwrap();
        }
    });
    network.dials.retain(|(from, _)| *from < 4);
    assert_eq!(network.dials, [(0, address(1).into())]);
    network.run(|runtime| runtime.sleep(Duration::from_secs(3000)));
    assert_eq!(network.open_connections(), 1);
    network.run(|runtime| runtime.sleep(Duration::from_secs(3000)));
    assert_eq!(network.open_connections(), 0);
}

#[test]
fn no_circuit_is_made_with_the_wrong_relay_or_the_wrong_onion_key() {
    for protocols in [NTOR, NTOR_V3] {
        let other_onion_key = Keys::new(&stored_keys(1).0, &stored_keys(3).1, at(0)).unwrap();
        for second in [
            hop(1, &keys(2), protocols),
            hop(1, &other_onion_key, protocols),
        ] {
            let path = [path(&[0], protocols), vec![second]].concat();
            assert!(
                Network::new().run(|runtime| async move { build(&runtime, path).await.is_err() })
            );
        }
    }
}

#[test]
fn after_a_rotation_the_old_onion_key_works_through_its_grace_period() {
    let (identity, mut working) = stored_keys(0);
    let mut network = Network::new();
    let old = keys(0);
    for (day, is_old_good) in [(28, true), (35, false)] {
        network.now = Duration::from_secs(day * 86_400);
        assert!(
            working
                .renew(at(day * 86_400), &Directory::default())
                .unwrap()
        );
        assert!(
            !working
                .renew(at(day * 86_400 + 3600), &Directory::default())
                .unwrap()
        );
        working = relay_core::WorkingKeys::from_bytes(&working.to_bytes().unwrap()).unwrap();
        let new = Keys::new(&identity, &working, at(day * 86_400)).unwrap();
        network.relays[0].handle(at(day * 86_400), Event::Keys(new.clone()));
        for (keys, expected) in [(&new, true), (&old, is_old_good)] {
            let path = vec![hop(0, keys, VEGAS)];
            assert_eq!(
                network.run(|runtime| async move { build(&runtime, path).await.is_ok() }),
                expected
            );
        }
    }
}

#[test]
fn the_directory_is_served_on_a_create_fast_circuit() {
    let mut network = Network::new();
    let mut agent = DirectoryAgent::new(config(0), keys(0), at(0)).unwrap();
    agent.handle_timeout(at(0)).unwrap();
    network.relays[0].handle(at(0), Event::Directory(agent.directory().clone()));
    network.run(|runtime| async move {
        let identity = path(&[0], NTOR)[0].rsa_identity().unwrap().to_bytes();
        let client = DirectoryClient::new(&runtime);
        for (request, expected) in [
            (
                "GET /tor/server/authority HTTP/1.0\r\n\r\n",
                "\r\n\r\nrouter Unnamed 127.0.1.0 9001 0 0\n",
            ),
            (
                "GET /tor/status-vote/current/consensus HTTP/1.0\r\n\r\n",
                "HTTP/1.0 404 ",
            ),
            (&"x".repeat(50_001), "HTTP/1.0 400 "),
        ] {
            let response = client
                .exchange(
                    address(0).into(),
                    identity,
                    request.as_bytes(),
                    Default::default(),
                )
                .await
                .unwrap();
            assert!(
                String::from_utf8(response).unwrap().contains(expected),
                "{expected}"
            );
        }
    });
    assert_eq!(network.dials.len(), 1);
}
