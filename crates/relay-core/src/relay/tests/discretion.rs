//! What the relay asks of its host must not depend on which circuit a stream is on.

use super::*;

/// All that the host is asked while streams open, carry data and close on these circuits.
fn shown(circuits: [usize; 4], ports: [u16; 4]) -> String {
    let mut bench = Bench::new(config(0));
    let conn = bench.neighbour(Some(1));
    let mut paths = [1, 2, 3, 4].map(|id| bench.circuit(conn, id));
    let streams = || (1..).zip(circuits);
    for ((stream, circuit), port) in streams().zip(ports) {
        let begin = Begin::new("192.0.2.1", port, 0).unwrap();
        bench.say(&mut paths[circuit], stream, begin);
    }
    let mut asked = format!("{:?}", bench.commands);
    let dialled = bench.dialled();
    assert_eq!(dialled.len(), 4);
    for ((stream, circuit), (exit, _)) in streams().zip(dialled) {
        bench.event(Event::Connected(exit));
        bench.upload(&mut paths[circuit], stream, 3);
        assert_eq!(bench.offer(exit, &mut [9; 700]), 700);
        asked += &format!("{:?}{:?}", bench.read_credit, bench.exited);
    }
    for (stream, circuit) in streams() {
        let (path, done) = (&mut paths[circuit], [EndReason::DONE.into()]);
        bench.say_raw(path, ChanCmd::RELAY, RelayCmd::END, stream, &done);
    }
    asked + &format!("{:?}", bench.commands)
}

#[test]
fn nothing_that_the_host_is_asked_tells_which_streams_share_a_circuit() {
    let apart = shown([0, 1, 2, 3], [80; 4]);
    for circuits in [[0, 0, 0, 0], [0, 0, 1, 1], [0, 1, 0, 1], [3, 2, 2, 0]] {
        assert_eq!(shown(circuits, [80; 4]), apart);
    }
    // The comparison does see what the host may know.
    assert_ne!(shown([0, 1, 2, 3], [80, 80, 443, 80]), apart);
}
