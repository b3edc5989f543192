use std::net::SocketAddr;
use std::time::Duration;

use super::*;
use crate::testing::{address, authority, keys};
use crate::{Answer, Config, Question};

/// A relay that does not know its address, and whose authority is relay 3.
fn lost() -> Config {
    let mut config = config(0);
    let line = format!(
        "orport=9001 v3ident={0} 127.0.1.3:80 {0}",
        keys(3).identity().fingerprint()
    );
    config.authorities = vec![line.parse().unwrap()];
    config.address.set_ip([0; 4].into());
    config.assume_reachable = false;
    config
}

#[test]
fn only_an_authority_is_believed_about_a_public_address() {
    let mut bench = Bench::new(lost());
    bench.event(Event::Timeout);
    assert_eq!(bench.dialled()[0].1, SocketAddr::from(address(3)));
    for (neighbour, says, expected) in [
        (None, "192.0.2.9", None),
        (Some(1), "192.0.2.9", None),
        (Some(3), "10.0.0.1", None),
        (Some(3), "192.0.2.9", Some("192.0.2.9")),
        (Some(3), "192.0.2.8", Some("192.0.2.8")),
    ] {
        bench.seen_at = says.parse().ok();
        bench.neighbour(neighbour);
        assert_eq!(
            bench.report.found.ipv4,
            expected.map(|ip| ip.parse().unwrap())
        );
    }
    let conn = bench.neighbour(Some(1));
    let mut path = bench.circuit(conn, 1);
    assert_eq!(
        bench.refusal(&mut path, "192.0.2.8", 80),
        Some(EndReason::EXITPOLICY)
    );
}

#[test]
fn a_host_name_is_looked_up_again_and_a_new_address_needs_a_new_test() {
    let mut bench = Bench::new(Config {
        host_name: Some("relay.test".into()),
        testing_network: true,
        ..lost()
    });
    let conn = bench.neighbour(Some(1));
    for last in [1, 2] {
        bench.wait(Duration::from_secs(900));
        let asked = bench.commands.drain(..).find_map(|command| match command {
            Command::Resolve(query, Question::AnyIp(name)) if name == "relay.test" => Some(query),
            _ => None,
        });
        let answer = Answer::Addresses(vec![[192, 0, 2, last].into()], 1);
        bench.event(Event::Resolved(asked.unwrap(), Ok(answer)));
        assert_eq!(bench.report.found.ipv4, Some([192, 0, 2, last].into()));

        let client = bench.neighbour(None);
        bench.circuit(client, 1);
        assert_eq!(bench.report.is_reachable, [false; 2]);
        bench.circuit(conn, last.into());
        assert_eq!(bench.report.is_reachable, [true, false]);
    }
}

#[test]
fn an_exit_serves_only_listed_relays_and_does_not_lead_back_into_the_network() {
    let (mut bench, mut path) = bench(None);
    let stranger = bench.neighbour(Some(2));
    let mut unlisted = bench.circuit(stranger, 1);
    bench.event(Event::Directory(authority::directory("")));
    assert_eq!(
        bench.refusal(&mut unlisted, "192.0.2.1", 80),
        Some(EndReason::TORPROTOCOL)
    );
    assert_eq!(
        bench.refusal(&mut path, "11.0.0.1", 9001),
        Some(EndReason::CONNECTREFUSED)
    );
    bench.open_stream(&mut path, 1);

    bench.event(Event::Directory(authority::directory(
        "allow-network-reentry=1 refuseunknownexits=0",
    )));
    assert_eq!(bench.refusal(&mut unlisted, "11.0.0.1", 9001), None);
    assert_eq!(bench.dialled().len(), 1);
}
