//! Diffs, what is kept outside, and a directory of the real network's size.

use tor_consdiff::{DiffSizeStrictness, apply_diff, gen_cons_diff};

use super::*;
use crate::testing::authority;

/// An agent with its cache, and the authority that it asks.
struct World {
    agent: DirectoryAgent,
    stored: HashMap<Vec<u8>, Vec<u8>>,
    /// By their digests in base64.
    microdescriptors: HashMap<String, String>,
    digests: Vec<Vec<u8>>,
    /// What the authority sends when asked for a diff, given the true one.
    send_diff: fn(String) -> String,
    whole_downloads: usize,
}

impl World {
    fn new(relays: usize) -> Self {
        let texts: Vec<_> = (0..relays).map(authority::microdescriptor).collect();
        let digests: Vec<_> = texts
            .iter()
            .map(|text| Sha256::digest(text).to_vec())
            .collect();
        Self {
            agent: new_agent(authority::config()),
            stored: HashMap::new(),
            microdescriptors: digests
                .iter()
                .map(|id| Base64Unpadded::encode_string(id))
                .zip(texts)
                .collect(),
            digests,
            send_diff: |diff| diff,
            whole_downloads: 0,
        }
    }

    fn consensus(&self, hour: u64) -> String {
        authority::consensus(Flavor::Microdesc, hour, "", &self.digests)
    }

    fn answer(&mut self, hour: u64, request: &str) -> Option<String> {
        let path = request.split(' ').nth(1)?.trim_end_matches(".z");
        if let Some(list) = path.strip_prefix("/tor/micro/d/") {
            return Some(
                list.split('-')
                    .map(|id| &self.microdescriptors[id][..])
                    .collect(),
            );
        }
        match (
            path.ends_with("consensus-microdesc"),
            request.contains("X-Or-Diff-From"),
        ) {
            (false, _) => path.contains("/keys/").then(authority::certificate),
            (true, false) => {
                self.whole_downloads += 1;
                Some(self.consensus(hour))
            }
            (true, true) => {
                let diff = gen_cons_diff(
                    &self.consensus(hour - 1),
                    &self.consensus(hour),
                    DiffSizeStrictness::None,
                );
                Some((self.send_diff)(diff.unwrap()))
            }
        }
    }

    /// Runs the agent until it has that hour's consensus, and all that follows from it.
    fn reach(&mut self, hour: u64) {
        for step in 0..60 {
            let now = at(hour * 3600 + 1800 + step);
            self.agent.handle_timeout(now).unwrap();
            while let Some(action) = self.agent.poll_action() {
                match action {
                    DirectoryAction::Request(id, _, request) => {
                        let body = self.answer(hour, str::from_utf8(&request).unwrap());
                        let response = body.map(|body| format!("HTTP/1.0 200 OK\r\n\r\n{body}"));
                        self.agent.handle_response(
                            now,
                            id,
                            response.as_deref().map(str::as_bytes).ok_or("down"),
                        );
                    }
                    DirectoryAction::Store(name, record) => _ = self.stored.insert(name, record),
                    DirectoryAction::Forget(name) => _ = self.stored.remove(&name),
                    DirectoryAction::Load(name) => self
                        .agent
                        .handle_loaded(self.stored.get(&name).map(Vec::as_slice)),
                    _ => {}
                }
            }
        }
    }

    fn get(&self, path: &str, header: &str) -> Result<Option<String>, String> {
        http::body(
            &serve(&self.agent, path, header, |name| {
                self.stored.get(name).cloned()
            })
            .concat(),
        )
    }

    /// Whether a client that has the consensus of hour `from` gets a diff that leads to `to`'s.
    fn has_diff(&self, from: u64, to: u64) -> bool {
        let (base, target) = (self.consensus(from), self.consensus(to));
        let digest = hex::encode(archive::signed_digest(&base));
        let header = format!(
            "X-Or-Diff-From-Consensus: {}, {digest}\r\n",
            "00".repeat(32)
        );
        let answer = self
            .get("status-vote/current/consensus-microdesc.z", &header)
            .unwrap()
            .unwrap();
        let by_name = self.get(
            &format!("status-vote/current/consensus-microdesc/diff/{digest}/all"),
            "",
        );
        if answer == target {
            assert!(by_name.unwrap_err().contains("404"));
            return false;
        }
        assert_eq!(
            apply_diff(&base, &answer, None, DiffSizeStrictness::Apply)
                .unwrap()
                .to_string(),
            target
        );
        by_name == Ok(Some(answer))
    }
}

#[test]
fn diffs_are_fetched_and_served_from_the_last_day_even_after_a_restart() {
    let mut world = World::new(60);
    (0..=26).for_each(|hour| world.reach(hour));
    assert_eq!(world.whole_downloads, 1);
    assert_eq!(
        [1, 2, 21, 22, 25].map(|from| world.has_diff(from, 26)),
        [false, true, true, true, true]
    );
    // A certificate, the microdescriptors, the consensus, 25 bases, and 24 diffs.
    assert_eq!(world.stored.len(), 1 + 60 + 1 + 25 + 24);

    world.agent = new_agent(authority::config());
    world
        .agent
        .restore(at(27 * 3600), world.stored.values().cloned());
    world.reach(27);
    assert_eq!(
        [2, 3, 26].map(|from| world.has_diff(from, 27)),
        [false, true, true]
    );
    assert_eq!(world.stored.len(), 1 + 60 + 1 + 25 + 24);
}

#[test]
fn a_diff_that_does_not_apply_is_followed_by_the_whole_consensus() {
    let mut world = World::new(60);
    world.send_diff = |diff| diff.replace("Bandwidth=9", "Bandwidth=8");
    (0..=1).for_each(|hour| world.reach(hour));
    assert_eq!(world.whole_downloads, 2);
    assert!(world.has_diff(0, 1));
}

#[test]
fn ten_thousand_relays_are_fetched_and_then_served_in_small_pieces() {
    let mut world = World::new(10_000);
    world.reach(0);
    assert_eq!(held(&world.agent)[0], (true, 10_000));

    let names: Vec<_> = world.microdescriptors.keys().map(String::as_str).collect();
    let pieces = serve(
        &world.agent,
        &format!("micro/d/{}.z", names.join("-")),
        "",
        |_| None,
    );
    assert!(pieces.len() > 4 && pieces.iter().all(|piece| piece.len() < 256 * 1024));
    let text = http::body(&pieces.concat()).unwrap().unwrap();
    assert_eq!(
        text.len(),
        world
            .microdescriptors
            .values()
            .map(String::len)
            .sum::<usize>()
    );
}

#[test]
fn a_router_descriptor_is_kept_outside_and_may_be_lost() {
    let (agent, path) = (
        sample_agent(),
        "server/d/2143b925382e3e780b12170166eab32683b0dbcc.z",
    );
    assert_eq!(
        http::body(&serve(&agent, path, "", |_| None).concat()),
        Ok(Some(String::new()))
    );
    assert_eq!(get(&agent, path, ""), Ok(Some(sample::DESCRIPTOR.into())));
}
