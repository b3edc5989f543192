//! C tor's signals.

use std::io;

use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::mpsc::Sender;

use super::Order;

pub(crate) struct Signals {
    terminate: Signal,
    interrupt: Signal,
    hangup: Signal,
    user: [Signal; 2],
}

impl Signals {
    /// From here on, a signal waits for [`Self::forward`] instead of killing the process.
    pub(crate) fn catch() -> io::Result<Self> {
        Ok(Self {
            terminate: signal(SignalKind::terminate())?,
            interrupt: signal(SignalKind::interrupt())?,
            hangup: signal(SignalKind::hangup())?,
            user: [
                signal(SignalKind::user_defined1())?,
                signal(SignalKind::user_defined2())?,
            ],
        })
    }

    pub(crate) async fn forward(mut self, orders: Sender<Order>) {
        let [heartbeat, debug] = &mut self.user;
        loop {
            let order = tokio::select! {
                _ = self.terminate.recv() => Order::Halt("SIGTERM"),
                _ = self.interrupt.recv() => Order::Drain("SIGINT"),
                _ = self.hangup.recv() => Order::Reload,
                _ = heartbeat.recv() => Order::Heartbeat,
                _ = debug.recv() => Order::Debug,
            };
            if orders.send(order).await.is_err() {
                return;
            }
        }
    }
}
