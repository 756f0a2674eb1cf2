//! A broker with only its Kafka listener: `serve DATA_DIR KAFKA_ADDR [ADVERTISED_HOST:PORT]`.

use std::error::Error;
use std::path::Path;
use std::sync::Arc;

use stylus_broker::disk::Folder;
use stylus_broker::{Broker, Options};
use stylus_client::clock::SystemClock;
use stylus_kafka_listener::Listener;
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let mut arguments = std::env::args().skip(1);
    let (Some(folder), Some(address)) = (arguments.next(), arguments.next()) else {
        return Err("usage: serve DATA_DIR KAFKA_ADDR [ADVERTISED_HOST:PORT]".into());
    };
    let advertised = arguments.next().map(|text| text.parse()).transpose()?;
    let broker = Broker::open(Arc::new(Folder::open(Path::new(&folder))?), Arc::new(SystemClock), Options::default())?;
    let socket = TcpListener::bind(address).await?;
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    println!("listening on {}", socket.local_addr()?);

    let listener = Listener::new(broker.clone(), advertised);
    tokio::select! {
        () = listener.serve(socket) => {}
        error = broker.failed() => return Err(error.into()),
        _ = interrupt.recv() => {}
        _ = terminate.recv() => {}
    }
    broker.close().await;
    Ok(())
}
