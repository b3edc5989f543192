//! `relay-core` on an event loop of this program's own, with mio.
//!
//! `host-runner` only supplies a private network on loopback, in which this relay is the one exit.

mod directory;
mod sockets;

use std::error::Error;
use std::net::{Ipv4Addr, SocketAddr};
use std::time::{Duration, Instant, SystemTime};
use std::{io, thread};

use host_runner::EnclaveMode;
use host_runner::testnet::Network;
use relay_core::{
    Authority, Command, Config, DirectoryAgent, Event, Identity, Keys, LookupError, Now, Relay,
    WorkingKeys,
};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use self::directory::Directory;
use self::sockets::Sockets;

type Outcome<T = ()> = Result<T, Box<dyn Error + Send + Sync>>;

/// A real relay would keep its keys, and give jobs and the directory to other threads.
fn relay(authorities: Vec<Authority>) -> Outcome {
    let began = Instant::now();
    let clock = || Now::new(began.elapsed(), SystemTime::now());
    let (mut sockets, address) = Sockets::listen()?;
    let mut config = Config::new(address, authorities.clone());
    config.exit_policy = "accept *:*".parse()?;
    (config.testing_network, config.assume_reachable) = (true, true);
    (
        config.extend_to_private_addresses,
        config.rejects_own_addresses,
    ) = (true, false);
    let keys = Keys::new(
        &Identity::generate()?,
        &WorkingKeys::generate(clock())?,
        clock(),
    )?;
    let mut relay = Relay::new(config.clone(), keys.clone(), clock())?;
    let mut directory = Directory::new(DirectoryAgent::new(config, keys, clock())?, authorities);
    loop {
        let now = clock();
        directory.work(now, &mut relay)?;
        relay.handle(now, Event::Timeout);
        loop {
            sockets.write(now, &mut relay);
            match relay.poll_command() {
                Some(Command::Connect(conn, peer, _)) => {
                    sockets.connect(now, &mut relay, conn, peer)
                }
                Some(Command::Read(conn, bytes)) => sockets.allow(conn, bytes),
                Some(Command::Close(conn)) => sockets.close(conn),
                Some(Command::Run(job)) => relay.handle(now, Event::JobDone(job.run())),
                Some(Command::Resolve(query, _)) => {
                    relay.handle(now, Event::Resolved(query, Err(LookupError::NotFound)));
                }
                Some(Command::Load(load, names)) => {
                    relay.handle(now, Event::Loaded(load, directory.load(&names)));
                }
                Some(Command::Report(report)) => directory.agent.set_report(report),
                Some(Command::Notify(notice)) => println!("{notice:?}"),
                Some(_) => {}
                None => break,
            }
        }
        let deadline = relay.poll_timeout().min(directory.agent.poll_timeout());
        sockets.wait(deadline.saturating_sub(began.elapsed()))?;
        sockets.read(clock(), &mut relay);
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Outcome {
    let network = Network::builder().exits(0).enclave_mode(EnclaveMode::None);
    let network = network.start().await?;
    let authorities = network.authorities().iter().map(|line| line.parse());
    let authorities = authorities.collect::<Result<_, _>>()?;
    thread::spawn(|| eprintln!("The relay has failed: {:?}", relay(authorities)));

    let server = tokio::net::TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
    let greeting = greet(&network, &server, server.local_addr()?);
    print!(
        "{}",
        tokio::time::timeout(Duration::from_secs(300), greeting).await??
    );
    Ok(network.shutdown().await?)
}

async fn greet(
    network: &Network,
    server: &tokio::net::TcpListener,
    address: SocketAddr,
) -> io::Result<String> {
    let mut client = loop {
        match network.connect("127.0.0.1", address.port()).await {
            Ok(stream) => break stream,
            Err(_) => tokio::time::sleep(Duration::from_secs(1)).await,
        }
    };
    let mut text = String::new();
    server
        .accept()
        .await?
        .0
        .write_all(b"Hello through this program's own loop.\n")
        .await?;
    client.read_to_string(&mut text).await.map(|_| text)
}
