//! Resolving host names. A lookup takes a thread and cannot be cancelled, so all who want one name
//! share one lookup, and a slow resolver takes one thread for each name at most.

use std::io;
use std::net::{IpAddr, ToSocketAddrs};
use std::sync::{Arc, LazyLock};

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use parking_lot::Mutex;

use crate::model::Host;

type Found = Result<Vec<IpAddr>, Arc<io::Error>>;
type Lookup = Shared<BoxFuture<'static, Found>>;

static UNDER_WAY: LazyLock<Mutex<foldhash::HashMap<Host, Lookup>>> = LazyLock::new(Mutex::default);

pub async fn addresses_of(host: &Host) -> io::Result<Vec<IpAddr>> {
    if let Some(address) = host.address() {
        return Ok(vec![address]);
    }
    let lookup = UNDER_WAY.lock().entry(host.clone()).or_insert_with_key(begin).clone();
    lookup.await.map_err(io::Error::other)
}

fn begin(host: &Host) -> Lookup {
    let host = host.clone();
    let resolving = tokio::task::spawn_blocking(move || {
        let found = (host.as_str(), 0).to_socket_addrs();
        UNDER_WAY.lock().remove(&host);
        Ok(found?.map(|at| at.ip()).collect())
    });
    resolving.map(|ended| ended.map_err(io::Error::other)?).boxed().shared()
}
