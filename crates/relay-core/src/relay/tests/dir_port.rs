use std::time::Duration;

use super::*;
use crate::Config;
use crate::testing::{address, sample, sample_agent};

impl Bench {
    pub(super) fn request(&mut self, conn: u64, text: &str) {
        self.event(Event::AcceptedDirectory(ConnId(conn), address(9).into()));
        for piece in text.as_bytes().chunks(7) {
            self.offer(ConnId(conn), &mut piece.to_vec());
        }
    }
}

#[test]
fn the_dir_port_serves_the_page_and_the_directory_and_then_closes() {
    let page = "<p>An exit.</p>".repeat(20_000);
    let mut bench = Bench::new(Config {
        front_page: Some(page[..].into()),
        ..config(0)
    });
    bench.event(Event::Directory(sample_agent().directory().clone()));
    for (conn, path, expected) in [
        (1, "/", &page[..]),
        (
            3,
            "/tor/status-vote/current/consensus",
            sample::FULL_CONSENSUS,
        ),
        (5, "/tor/hs/3/AAAA", "GMT\r\n\r\n"),
    ] {
        bench.request(conn, &format!("GET {path} HTTP/1.0\r\n\r\n"));
        assert!(
            bench.exited[&ConnId(conn)].ends_with(expected.as_bytes()),
            "{path}"
        );
        assert!(bench.is_closed(ConnId(conn)));
    }
}

#[test]
fn a_request_that_never_ends_is_dropped_and_a_bridge_takes_none() {
    let mut bench = Bench::new(config(0));
    bench.request(1, "GET /");
    bench.wait(Duration::from_secs(301));
    assert!(bench.is_closed(ConnId(1)));

    let mut bridge = Bench::new(Config {
        is_bridge: true,
        ..config(0)
    });
    bridge.request(1, "GET /tor/server/authority HTTP/1.0\r\n\r\n");
    assert!(bridge.is_closed(ConnId(1)) && bridge.exited.is_empty());
}

#[test]
fn many_requests_put_few_jobs_ahead_of_a_handshake() {
    let mut bench = Bench::new(config(0));
    bench.held_jobs = Some(Vec::new());
    (0..100).for_each(|n| bench.request(2 * n + 1, "GET / HTTP/1.0\r\n\r\n"));
    let jobs = bench.held_jobs.take().unwrap();
    assert_eq!(jobs.len(), 4);
    jobs.into_iter()
        .for_each(|job| bench.event(Event::JobDone(job.run())));
    assert_eq!(bench.exited.len(), 100);
}
