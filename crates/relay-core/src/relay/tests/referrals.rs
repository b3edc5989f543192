//! A relay that is also an authority.

use super::*;
use crate::testing::{sample, sample_agent};
use crate::{AuthorityRole, Config};

fn authority() -> Bench {
    let role = AuthorityRole::new(80, |path| {
        ["/tor/", "/tor/post/vote"].contains(&path).then_some(100)
    });
    let mut bench = Bench::new(Config {
        authority: Some(role),
        ..config(0)
    });
    bench.event(Event::Directory(sample_agent().directory().clone()));
    bench
}

fn answer(bench: &Bench, conn: u64) -> &str {
    str::from_utf8(&bench.exited[&ConnId(conn)]).unwrap()
}

#[test]
fn a_vote_passes_any_number_of_uploads_and_downloads() {
    let mut bench = authority();
    for n in 0..50 {
        bench.request(4 * n + 1, "GET /tor/server/all.z HTTP/1.0\r\n\r\n");
        bench.request(
            4 * n + 3,
            "POST /tor/ HTTP/1.0\r\nContent-Length: 1\r\n\r\nx",
        );
    }
    bench.request(
        999,
        "POST /tor/post/vote HTTP/1.0\r\nContent-Length: 4\r\n\r\nvote and more",
    );
    assert_eq!(bench.referrals.len(), 9);
    let vote = bench.referrals.pop().unwrap();
    assert_eq!(
        (vote.path(), vote.body()),
        ("/tor/post/vote", Some(&b"vote"[..]))
    );
    bench.event(Event::Answered(vote.answer(
        400,
        "No\r\nX-Planted: \u{e9}",
        Vec::new(),
    )));
    assert!(answer(&bench, 999).starts_with("HTTP/1.0 400 No\\r\\nX-Planted: \\u{e9}\r\nDate: "));
}

#[test]
fn what_the_authority_lacks_comes_from_the_cache() {
    let mut bench = authority();
    for (conn, status, expected) in [(1, 200, "\r\n\r\none two"), (3, 404, sample::CERTIFICATE)] {
        bench.request(conn, "GET /tor/keys/all HTTP/1.0\r\n\r\n");
        let reply =
            bench
                .referrals
                .remove(0)
                .answer(status, "Fine", vec!["one ".into(), "two".into()]);
        bench.event(Event::Answered(reply));
        assert!(answer(&bench, conn).ends_with(expected));
    }
}

#[test]
fn an_upload_that_is_too_long_is_refused_before_it_comes() {
    let mut bench = authority();
    bench.request(
        1,
        "POST /tor/post/vote HTTP/1.0\r\nContent-Length: 101\r\n\r\n",
    );
    assert!(answer(&bench, 1).starts_with("HTTP/1.0 413 ") && bench.referrals.is_empty());
}
