//! What the enclave does with its clients' requests.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use tls_core::testing::{Bench, End, Outcome, fuzz};
use tls_link::{Action, Blob, Cause, ClientAuth, Command, MAX_DATA, Resumption, Server};

const SUITES: [u16; 6] = [0x1301, 0x1302, 0x1303, 0xc02b, 0xc02c, 0xcca9];
const ENDS: [End; 2] = [(1, 0), (2, 0)];

fn bench() -> Bench {
    Bench::new(Box::leak(Box::default()))
}

fn is_resumed(outcomes: &[Outcome]) -> bool {
    let mut agreed = outcomes.iter().filter_map(|step| step.news.agreed.as_ref());
    agreed.next().expect("the handshake ends").is_resumed
}

fn failure(outcome: Outcome) -> String {
    outcome.news.failure.expect("it fails").text
}

#[test]
fn each_suite_carries_the_most_that_a_request_may_hold() {
    let mut bench = bench();
    let data = Vec::from_iter((0..MAX_DATA - 512).map(|n| n as u8));
    for suite in SUITES {
        bench.shake(ENDS, suite, &Server::default(), &mut |_| {});
        assert!(bench.carry(ENDS, &data).plaintext == data);
        let closing = bench.call(ENDS[0], Action::Shutdown).records;
        assert!(
            bench
                .call(ENDS[1], Action::Receive(Blob(&closing)))
                .news
                .is_closed
        );
    }
    let too_much = Action::Send(Blob(&[0; MAX_DATA + 1]));
    assert!(failure(bench.call(ENDS[1], too_much)).contains("at most"));
}

#[test]
fn a_session_resumes_at_another_worker_but_not_under_other_rules() {
    for suite in [0x1301, 0xc02b] {
        for resumption in [Resumption::Tickets, Resumption::Cache, Resumption::None] {
            let mut bench = bench();
            let mut server = Server {
                resumption,
                lifetime: 300,
                ..Server::default()
            };
            let mut resumes = |worker, server: &Server| {
                is_resumed(&bench.shake([(1, 0), (worker, 0)], suite, server, &mut |_| {}))
            };
            assert!(!resumes(2, &server));
            assert_eq!(resumes(3, &server), resumption != Resumption::None);
            server.client_auth = ClientAuth::Required;
            assert!(!resumes(3, &server));
            server.context = Blob(b"another site");
            assert!(!resumes(3, &server));
        }
    }
}

#[test]
fn a_resumed_session_gives_the_chain_to_be_judged_again_and_can_be_refused() {
    let mut bench = bench();
    let server = Server {
        client_auth: ClientAuth::Required,
        lifetime: 300,
        ..Server::default()
    };
    for is_second in [false, true] {
        let outcomes = bench.shake(ENDS, 0x1302, &server, &mut |_| {});
        assert_eq!(is_resumed(&outcomes), is_second);
        let servers = outcomes.iter().skip(1).step_by(2);
        assert_eq!(
            servers
                .filter(|step| step.news.peer_chain.is_some())
                .count(),
            1
        );
    }
    let alert = bench.call(ENDS[1], Action::Refuse(48)).records;
    let heard = bench.call(ENDS[0], Action::Receive(Blob(&alert)));
    assert_eq!(heard.news.failure.unwrap().cause, Cause::Alert(48));
    assert!(failure(bench.call(ENDS[1], Action::Send(Blob(b"x")))).contains("no such session"));
}

#[test]
fn a_client_reaches_only_its_own_sessions_and_they_go_with_it() {
    let mut bench = bench();
    bench.shake(ENDS, 0x1301, &Server::default(), &mut |_| {});
    assert!(failure(bench.call((3, 0), Action::Shutdown)).contains("no such session"));
    bench.raw(3, &[]);
    assert_eq!(bench.carry(ENDS, b"here").plaintext, b"here");
    bench.raw(2, &[]);
    assert!(failure(bench.carry(ENDS, b"gone")).contains("no such session"));
}

#[test]
fn a_filling_heap_stops_handshakes_before_open_connections() {
    static USED: AtomicUsize = AtomicUsize::new(0);
    let mut bench = Bench::new(&USED);
    bench.shake(ENDS, 0x1301, &Server::default(), &mut |_| {});
    USED.store(601, Relaxed);
    let mut refused = bench.shake([(3, 0), (3, 1)], 0x1301, &Server::default(), &mut |_| {});
    assert!(failure(refused.remove(0)).contains("short of memory"));
    assert_eq!(bench.carry(ENDS, b"open").plaintext, b"open");
    USED.store(701, Relaxed);
    assert!(failure(bench.carry(ENDS, b"open")).contains("short of memory"));
}

#[test]
fn a_key_that_was_made_here_gets_no_certificate_without_its_own_quote() {
    let mut bench = bench();
    let identity = bench.settings(0).identity.unwrap();
    let quote = attest::ra_tls::quote_in(identity.chain[0].0).unwrap();
    let Some(Ok(tls_link::Answer::Key(other))) = bench.command(&Command::Generate) else {
        panic!("no key");
    };
    for (public_key, quote, is_made) in [
        (identity.public_key.0, Some(quote.as_bytes()), true),
        (identity.public_key.0, None, false),
        (&other.public_key, Some(quote.as_bytes()), false),
    ] {
        let answer = bench.command(&Command::Certify {
            public_key: Blob(public_key),
            names: vec!["site.test"],
            quote: quote.map(Blob),
        });
        assert_eq!(answer.unwrap().is_ok(), is_made);
    }
}

#[test]
fn no_input_harms_a_bystander() {
    let mut rng = fastrand::Rng::with_seed(11);
    for _ in 0..200 {
        let len = rng.usize(1..24);
        fuzz(&Vec::from_iter(
            std::iter::repeat_with(|| rng.u8(..)).take(len),
        ));
    }
}
