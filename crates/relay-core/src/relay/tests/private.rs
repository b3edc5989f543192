//! A cache with `ClientSGXOnly`.

use std::time::Duration;

use attest::{TestPlatform, test_report};

use super::*;
use crate::directory::ClientDirectory;
use crate::testing::{at, sample_agent};
use crate::{Config, Evidence};

const IMAGE: [u8; 32] = [7; 32];
const CONSENSUS: &[u8] = b"GET /tor/status-vote/current/consensus HTTP/1.0\r\n\r\n";

fn private() -> Config {
    let mut config = config(0);
    (config.testing_network, config.memory_limit) = (true, 2 << 20);
    (
        config.trust.only_attested_clients,
        config.trust.measurements,
    ) = (true, vec![IMAGE]);
    config
}

impl Bench {
    /// The answer's status.
    fn status_for(&mut self, path: &mut Path, stream: u16, request: &[u8]) -> String {
        self.say_raw(path, ChanCmd::RELAY, RelayCmd::BEGIN_DIR, stream, &[]);
        for piece in request.chunks(498) {
            self.say_raw(path, ChanCmd::RELAY, RelayCmd::DATA, stream, piece);
        }
        let first = self
            .hear(path)
            .into_iter()
            .find(|heard| heard.command == RelayCmd::DATA);
        String::from_utf8_lossy(&first.unwrap().body[9..12]).into()
    }

    /// All of a bench's circuits have the same keys.
    fn proof(&self) -> Vec<u8> {
        let (mut client, platform) = (
            ClientDirectory::new(&private(), at(0)),
            TestPlatform::new(at(0).wall()),
        );
        let quote = platform.quote(&test_report(IMAGE, client.claims().report_data(), false));
        client.set_evidence(Some(&Evidence::new(
            client.claims(),
            quote.unwrap(),
            platform.collateral().unwrap(),
        )));
        let binding = self
            .relay
            .circuits
            .values()
            .find_map(|circuit| circuit.binding());
        client
            .passport()
            .unwrap()
            .proof(tor_hscrypto::ops::hs_mac(&binding.unwrap(), &[]).as_ref())
    }
}

#[test]
fn a_proof_opens_the_directory_to_its_circuit_and_to_no_other_on_the_channel() {
    let mut bench = Bench::new(private());
    bench.event(Event::Directory(sample_agent().directory().clone()));
    let conn = bench.neighbour(None);
    let [mut proven, mut other] = [1, 2].map(|id| bench.circuit(conn, id));
    let proof = bench.proof();
    assert_eq!(bench.status_for(&mut proven, 1, CONSENSUS), "403");
    assert_eq!(bench.status_for(&mut proven, 2, &proof), "200");
    assert_eq!(bench.status_for(&mut proven, 3, CONSENSUS), "200");
    assert_eq!(bench.status_for(&mut other, 1, CONSENSUS), "403");
    assert_eq!(
        bench.status_for(&mut other, 2, b"GET /tor/keys/all HTTP/1.0\r\n\r\n"),
        "200"
    );

    bench.request(101, str::from_utf8(&proof).unwrap());
    assert!(
        bench.exited[&ConnId(101)].starts_with(b"HTTP/1.0 403 Not attested: a proof has to come")
    );
}

#[test]
fn an_attested_clients_circuit_goes_last_although_its_queue_is_older() {
    let mut bench = Bench::new(private());
    let [attested, plain, next] = [None, None, Some(2)].map(|relay| bench.neighbour(relay));
    let mut directory = bench.circuit(attested, 2);
    let proof = bench.proof();
    assert_eq!(bench.status_for(&mut directory, 1, &proof), "200");
    let mut paths = [attested, plain].map(|conn| bench.circuit(conn, 1));
    let ids = paths.each_mut().map(|path| bench.extend(path, next, 2));
    bench.stalled.extend([(attested, 0), (plain, 0)]);
    for (id, cells) in ids.into_iter().zip([500, 5000]) {
        (0..cells).for_each(|_| bench.send_cell(next, id, ChanCmd::RELAY, b"data"));
        bench.wait(Duration::from_secs(2));
    }
    assert_eq!(
        ids.map(|id| bench.destroyed(next, id).is_some()),
        [false, true]
    );
}
