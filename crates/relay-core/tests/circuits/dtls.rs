//! Circuits among relays that have a DTLS port, as UDP works, is blocked and dies.

use super::*;

const LEN: usize = 200_001;

impl Network {
    /// A circuit, and how long it took to build.
    fn circuit(&mut self, relays: &'static [usize]) -> (Arc<ClientTunnel>, Duration) {
        let began = self.now;
        let tunnel = self.run(|runtime| async move { build(&runtime, path(relays, CGO)).await });
        (tunnel.unwrap(), self.now - began)
    }

    fn wait(&mut self, seconds: u64) {
        self.run(|runtime| runtime.sleep(Duration::from_secs(seconds)));
    }

    /// Echoes data on a new circuit, and says for each of its links whether DTLS carried that.
    fn transports(&mut self, relays: &'static [usize]) -> Vec<bool> {
        let (tunnel, _) = self.circuit(relays);
        self.sent.clear();
        self.run(|runtime| async move { echo(&runtime, &tunnel, LEN, Duration::ZERO).await });
        let used = |link: &[usize]| {
            let [tcp, udp] = self.sent[&(link[0], link[1])];
            assert!(tcp.min(udp) < LEN / 10 && tcp.max(udp) > LEN);
            udp > tcp
        };
        relays.windows(2).map(used).collect()
    }
}

#[test]
fn two_capable_relays_use_it_through_losses_and_others_never_see_a_datagram() {
    let mut network = Network::with_dtls(&[0, 1, 3]);
    network.circuit(&[0, 1, 2, 3]);
    network.circuit(&[1, 3]);
    network.wait(1);
    assert!(
        network
            .sent
            .iter()
            .all(|(&(from, to), [_, udp])| *udp == 0 || from != 2 && to != 2)
    );
    network.loss = 0.05;
    assert_eq!(network.transports(&[0, 1, 2, 3]), [true, false, false]);
    assert_eq!(network.transports(&[3, 1, 0]), [true, true]);
}

#[test]
fn with_udp_blocked_circuits_take_no_longer_than_without_dtls() {
    let times = |capable: &[usize]| {
        let mut network = Network::with_dtls(capable);
        network.loss = 1.0;
        let times = [0, 1, 8, 3, 12].map(|pause| {
            network.wait(pause);
            network.circuit(&[0, 1, 2]).1
        });
        assert_eq!(network.transports(&[0, 1, 2]), [false, false]);
        (times, network.dials.len())
    };
    assert_eq!(times(&[0, 1, 2]), times(&[]));
}

#[test]
fn when_udp_dies_its_circuits_close_and_new_ones_use_tls_until_it_is_back() {
    let mut network = Network::with_dtls(&[0, 1]);
    let (on_tls, _) = network.circuit(&[0, 1]);
    network.wait(1);
    let (on_dtls, _) = network.circuit(&[0, 1]);
    network.loss = 1.0;
    let doomed = Arc::clone(&on_dtls);
    network.run(|runtime| async move {
        let asking = Box::pin(doomed.resolve("echo.test"));
        futures::future::select(asking, Box::pin(runtime.sleep(Duration::from_secs(2)))).await;
    });
    assert_eq!(network.transports(&[0, 1]), [false]);
    network.wait(7);
    assert_eq!([on_tls.is_closed(), on_dtls.is_closed()], [false, true]);

    network.loss = 0.0;
    network.wait(60);
    assert_eq!(network.transports(&[0, 1]), [true]);
}
