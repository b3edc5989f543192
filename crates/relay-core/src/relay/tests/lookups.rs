use std::time::Duration;

use tor_cell::relaycell::msg::Resolve;

use super::*;
use crate::{Answer, LookupError, QueryId};

impl Bench {
    /// Asks for a name, and gives the look-up that this has started, if any.
    fn resolve(&mut self, path: &mut Path, stream: u16, name: &str) -> Option<QueryId> {
        self.say(path, stream, Resolve::new(name));
        match self
            .commands
            .pop_if(|command| matches!(command, Command::Resolve(..)))?
        {
            Command::Resolve(query, _) => Some(query),
            _ => None,
        }
    }

    fn answer(&mut self, query: QueryId, ttl: u32) {
        self.event(Event::Resolved(
            query,
            Ok(Answer::Addresses(vec![[192, 0, 2, 1].into()], ttl)),
        ));
    }
}

#[test]
fn a_name_is_asked_for_once_and_kept_for_a_clipped_time() {
    for (ttl, kept, gone) in [(1, 59, 541), (86_400, 3359, 3841)] {
        let (mut bench, mut path) = bench(None);
        let query = bench.resolve(&mut path, 1, "a.test").unwrap();
        assert_eq!(bench.resolve(&mut path, 2, "A.test."), None);
        bench.answer(query, ttl);
        bench.wait(Duration::from_secs(kept));
        assert_eq!(bench.resolve(&mut path, 3, "a.test"), None);
        assert_eq!(bench.commands_heard(&mut path), [RelayCmd::RESOLVED; 3]);
        bench.wait(Duration::from_secs(gone - kept));
        assert!(bench.resolve(&mut path, 4, "a.test").is_some());
    }
}

#[test]
fn a_silent_resolver_gives_one_warning_and_is_forgiven_at_its_first_answer() {
    let (mut bench, mut path) = bench(None);
    for stream in 1..=500 {
        bench
            .resolve(&mut path, stream, &format!("stuck{stream}.test"))
            .unwrap();
    }
    bench.wait(Duration::from_secs(61));
    assert_eq!(bench.hear(&mut path).len(), 500);
    assert_eq!(bench.notices(), [Notice::ResolverFailing { failures: 5 }]);

    let query = bench.resolve(&mut path, 1, "stuck1.test").unwrap();
    bench.event(Event::Resolved(query, Err(LookupError::NotFound)));
    assert_eq!(
        bench.notices(),
        [Notice::ResolverRecovered { failures: 500 }]
    );
}
