//! A loopback proxy between a node and its database or a receiver, which a test can cut or block.

use std::io::{Read as _, Write as _};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Condvar, Mutex};
use std::thread::spawn;

pub struct TcpProxy {
    /// The server's URL through the proxy.
    pub url: String,
    address: String,
    shared: Arc<(Mutex<State>, Condvar)>,
}

#[derive(Default)]
struct State {
    /// Where new connections go.
    server: String,
    is_cut: bool,
    is_blocked: bool,
    is_over: bool,
    streams: Vec<TcpStream>,
}

impl TcpProxy {
    pub fn to(url: &str) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap().to_string();
        let proxy =
            Self { url: url.replace(address_in(url), &address), address, shared: Arc::default() };
        proxy.redirect(url);
        let shared = Arc::clone(&proxy.shared);
        spawn(move || {
            for near in listener.incoming().map_while(Result::ok) {
                let mut state = shared.0.lock().unwrap();
                if state.is_over {
                    return;
                }
                let (false, Ok(far)) = (state.is_cut, TcpStream::connect(&state.server)) else {
                    continue;
                };
                for (from, to) in [(&near, &far), (&far, &near)] {
                    let [from, to, kept] =
                        [from, to, from].map(|stream| stream.try_clone().unwrap());
                    let shared = Arc::clone(&shared);
                    state.streams.push(kept);
                    spawn(move || relay(from, to, &shared));
                }
            }
        });
        proxy
    }

    /// Sends new connections to `url`. Open connections are unaffected.
    pub fn redirect(&self, url: &str) {
        self.change(|state| state.server = address_in(url).to_owned());
    }

    /// Closes all open connections and every new one.
    pub fn cut(&self) {
        self.change(|state| {
            state.is_cut = true;
            state.streams.drain(..).for_each(|stream| drop(stream.shutdown(Shutdown::Both)));
        });
    }

    /// Stalls traffic silently, without closing connections.
    pub fn block(&self) {
        self.change(|state| state.is_blocked = true);
    }

    pub fn restore(&self) {
        self.change(|state| (state.is_cut, state.is_blocked) = (false, false));
    }

    fn change(&self, change: impl FnOnce(&mut State)) {
        change(&mut self.shared.0.lock().unwrap());
        self.shared.1.notify_all();
    }
}

impl Drop for TcpProxy {
    fn drop(&mut self) {
        self.cut();
        self.change(|state| (state.is_over, state.is_blocked) = (true, false));
        let _ = TcpStream::connect(&self.address);
    }
}

fn address_in(url: &str) -> &str {
    let authority = url.split('/').nth(2).unwrap();
    authority.rsplit('@').next().unwrap()
}

fn relay(mut from: TcpStream, mut to: TcpStream, (state, changed): &(Mutex<State>, Condvar)) {
    let (mut buffer, _) = (vec![0; 16 << 10], to.set_nodelay(true));
    while let Ok(length @ 1..) = from.read(&mut buffer) {
        drop(changed.wait_while(state.lock().unwrap(), |state| state.is_blocked));
        if to.write_all(&buffer[..length]).is_err() {
            break;
        }
    }
    let _ = to.shutdown(Shutdown::Both);
}
