//! Starts two exits in this process, carries data through each, shuts them down and does it again.
//!
//! They keep their keys in memory, use this program's resolver, and join a private network that
//! is in this process too. Nothing leaves loopback.

use std::error::Error;
use std::net::Ipv4Addr;
use std::time::Duration;

use host_runner::testnet::Network;
use host_runner::{Answer, Config, Event, LookupError, MemoryStorage, Question, Relay};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpListener;
use tokio::time::{sleep, timeout};

type Outcome<T = ()> = Result<T, Box<dyn Error>>;

const BYTES: usize = 1 << 20;

/// It is the only exit to its own server, so what arrives there has come through it.
struct Exit {
    config: Config,
    storage: MemoryStorage,
    server: TcpListener,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Outcome {
    let before = threads_and_sockets()?;
    timeout(Duration::from_secs(600), twice()).await??;
    assert_eq!(threads_and_sockets()?, before);
    println!("No thread and no socket is left.");
    Ok(())
}

async fn twice() -> Outcome {
    let network = Network::builder().exits(0).start().await?;
    let mut exits = Vec::new();
    for nickname in ["Castor", "Pollux"] {
        let server = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let policy = format!("accept *:{}, reject *:*", server.local_addr()?.port());
        let config = network
            .relay_options(nickname)?
            .exit_policy(&policy)
            .build()?;
        let storage = MemoryStorage::default();
        exits.push(Exit {
            config,
            storage,
            server,
        });
    }
    let mut names = Vec::new();
    for _ in 0..2 {
        let relays = [start(&exits[0]).await?, start(&exits[1]).await?];
        names.push(relays.each_ref().map(Relay::fingerprints));
        for (exit, relay) in exits.iter().zip(&relays) {
            download(&network, &exit.server).await?;
            assert!(relay.status().bytes_written > BYTES as u64);
            println!("{relay:?} has carried {BYTES} bytes.");
        }
        for relay in relays {
            relay.shutdown().await?;
        }
    }
    assert_eq!(names[0], names[1]);
    Ok(network.shutdown().await?)
}

async fn start(exit: &Exit) -> Outcome<Relay> {
    let relay = Relay::builder(exit.config.clone())
        .storage(exit.storage.clone())
        .resolver(|question| async move {
            match question {
                Question::Ipv4(name) | Question::AnyIp(name) if name == "server.test" => {
                    Ok(Answer::Addresses(vec![Ipv4Addr::LOCALHOST.into()], 60))
                }
                _ => Err(LookupError::NotFound),
            }
        })
        .on_event(|event| {
            if let Event::Published(authority) = event {
                println!("{authority} has taken a descriptor.");
            }
        });
    Ok(relay.start().await?)
}

async fn download(network: &Network, server: &TcpListener) -> Outcome {
    let port = server.local_addr()?.port();
    // Until the client has heard of the exit, it has none for this port.
    let mut client = loop {
        match network.connect("server.test", port).await {
            Ok(stream) => break stream,
            Err(_) => sleep(Duration::from_secs(1)).await,
        }
    };
    let sent = Vec::from_iter((0..BYTES).map(|index| (index % 251) as u8));
    let (mut origin, mut received) = (server.accept().await?.0, vec![0; BYTES]);
    tokio::try_join!(origin.write_all(&sent), client.read_exact(&mut received))?;
    assert!(sent == received);
    Ok(())
}

fn threads_and_sockets() -> Outcome<[usize; 2]> {
    let files = std::fs::read_dir("/proc/self/fd")?.flatten();
    let targets = files.filter_map(|file| file.path().read_link().ok());
    let sockets = targets.filter(|target| target.to_string_lossy().starts_with("socket:"));
    Ok([
        std::fs::read_dir("/proc/self/task")?.count(),
        sockets.count(),
    ])
}
