//! A relay's life through every rotation of its keys.

use std::collections::{HashSet, VecDeque};

use relay_core::testing::{after, keys_at};
use relay_core::{DirectoryAction, WorkingKeys};
use tor_checkable::{SelfSigned, TimeBound};
use tor_netdoc::doc::routerdesc::RouterDesc;

use super::*;

const STEP: Duration = Duration::from_secs(6 * 3600);
/// A client's directory may be a day old, and its descriptors 18 hours older.
const OLDEST_VIEW: usize = 8;

/// The descriptor that the agent uploads now, if it does.
fn upload(agent: &mut DirectoryAgent, now: relay_core::Now) -> Option<String> {
    let mut uploaded = None;
    agent.handle_timeout(now).unwrap();
    while let Some(action) = agent.poll_action() {
        if let DirectoryAction::Request(id, _, request) = action
            && request.starts_with(b"POST")
        {
            agent.handle_response(now, id, Ok(b"HTTP/1.0 200 OK\r\n\r\n"));
            let text = String::from_utf8(request).unwrap();
            uploaded = Some(
                text[text.find("router ").unwrap()..text.find("extra-info Unnamed").unwrap()]
                    .into(),
            );
        }
    }
    uploaded
}

#[test]
fn no_circuit_fails_in_ninety_days() {
    let (identity, mut working) = stored_keys(0);
    let mut agent = DirectoryAgent::new(config(0), keys(0), at(0)).unwrap();
    let mut network = Network::new();
    let lasting =
        network.run(|runtime| async move { build(&runtime, path(&[1, 0, 2], CGO)).await.unwrap() });
    let (mut published, mut views) = (String::new(), VecDeque::new());
    let (mut renewals, mut onion_keys, mut signing_keys) = (0, HashSet::new(), HashSet::new());

    for step in 0..=90 * 4 {
        let now = after(network.now);
        if working.renew(now, agent.directory()).unwrap() {
            working = WorkingKeys::from_bytes(&working.to_bytes().unwrap()).unwrap();
            let new = Keys::new(&identity, &working, now).unwrap();
            agent.set_keys(new.clone());
            network.relays[0].handle(now, Event::Keys(new));
            for other in 1..4 {
                network.relays[other].handle(now, Event::Keys(keys_at(other, now)));
            }
            renewals += 1;
        }
        published = upload(&mut agent, now).unwrap_or(published);
        let parsed = RouterDesc::parse(&published)
            .unwrap()
            .check_signature()
            .unwrap();
        let onion_key = *parsed.if_valid_at(&now.wall()).unwrap().ntor_onion_key();
        onion_keys.insert(onion_key.to_bytes());
        signing_keys.insert(published.lines().nth(3).unwrap().to_owned());
        views.push_front(onion_key);
        views.truncate(OLDEST_VIEW);

        // In turn as guard, middle and exit, by the newest descriptor and by the oldest.
        let mut hops = path(&[3, 2], CGO);
        let view = if step % 2 == 0 {
            views.front()
        } else {
            views.back()
        };
        hops.insert(
            step % 3,
            relay_core::testing::hop_with(0, &keys(0), *view.unwrap(), CGO),
        );
        let lasting = lasting.clone();
        network.run(|runtime| async move {
            for tunnel in [&build(&runtime, hops).await.unwrap(), &lasting] {
                echo(&runtime, tunnel, 100, Duration::ZERO).await;
            }
            runtime.sleep(Duration::from_secs(1)).await;
        });
        network.now += STEP;
    }
    assert!(renewals >= 90);
    assert_eq!((onion_keys.len(), signing_keys.len()), (4, 4));
}
