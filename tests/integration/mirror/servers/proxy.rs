//! A loopback TCP proxy that makes the link to a server slow, silent or broken.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Mutex, Weak, mpsc};
use std::thread::{sleep, spawn};
use std::time::{Duration, Instant};

pub struct Proxy {
    port: u16,
    link: Arc<Link>,
}

#[derive(Default)]
struct Link {
    delay_us: AtomicU64,
    /// Zero for no limit.
    bytes_per_second: AtomicU64,
    is_frozen: AtomicBool,
    freezes_at: Mutex<Option<&'static str>>,
    is_closed: AtomicBool,
    is_refusing: AtomicBool,
    sockets: Mutex<Vec<Weak<TcpStream>>>,
}

impl Proxy {
    /// Forwards a free port to `server_port`.
    pub fn to(server_port: u16) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let port = listener.local_addr().unwrap().port();
        let link = Arc::<Link>::default();
        let shared = link.clone();
        spawn(move || {
            for client in listener.incoming().flatten() {
                if shared.is_closed.load(SeqCst) {
                    return;
                }
                if shared.is_refusing.load(SeqCst) {
                    continue;
                }
                if let Ok(server) = TcpStream::connect(("127.0.0.1", server_port)) {
                    let (client, server) = (Arc::new(client), Arc::new(server));
                    forward(&shared, client.clone(), server.clone());
                    forward(&shared, server, client);
                }
            }
        });
        Self { port, link }
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    /// Holds bytes back this long in each direction.
    pub fn delay(&self, one_way: Duration) {
        self.link.delay_us.store(one_way.as_micros() as u64, SeqCst);
    }

    /// Limits each direction of each connection. Zero lifts the limit.
    pub fn throttle(&self, bytes_per_second: u64) {
        self.link.bytes_per_second.store(bytes_per_second, SeqCst);
    }

    /// Passes nothing on until `thaw`, not even the end of a connection.
    pub fn freeze(&self) {
        self.link.is_frozen.store(true, SeqCst);
    }

    /// Freezes once, before it would pass on these words.
    pub fn freeze_at(&self, words: &'static str) {
        *self.link.freezes_at.lock().unwrap() = Some(words);
    }

    pub fn is_frozen(&self) -> bool {
        self.link.is_frozen.load(SeqCst)
    }

    pub fn thaw(&self) {
        self.link.is_frozen.store(false, SeqCst);
    }

    /// Breaks the open connections, and for as long as `during` takes, new ones too.
    #[cfg(feature = "s3")]
    pub fn outage(&self, during: impl FnOnce()) {
        self.link.is_refusing.store(true, SeqCst);
        self.cut();
        during();
        self.link.is_refusing.store(false, SeqCst);
    }

    /// Breaks the open connections. New ones work.
    pub fn cut(&self) {
        for socket in self.link.sockets.lock().unwrap().drain(..) {
            if let Some(socket) = socket.upgrade() {
                let _ = socket.shutdown(Shutdown::Both);
            }
        }
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.link.is_closed.store(true, SeqCst);
        self.cut();
        self.thaw();
        // Wakes the thread that accepts.
        let _ = TcpStream::connect(("127.0.0.1", self.port));
    }
}

/// Reading and writing have a thread each, so that a delay does not limit the bandwidth.
fn forward(link: &Arc<Link>, from: Arc<TcpStream>, to: Arc<TcpStream>) {
    let _ = to.set_nodelay(true);
    link.sockets.lock().unwrap().push(Arc::downgrade(&from));
    let (sender, receiver) = mpsc::sync_channel(64);
    spawn(move || {
        let mut buffer = [0; 16 << 10];
        while let Ok(length @ 1..) = (&*from).read(&mut buffer) {
            let piece = (Instant::now(), buffer[..length].to_vec());
            if sender.send(piece).is_err() {
                return;
            }
        }
    });
    let link = link.clone();
    spawn(move || {
        let wait_for_thaw = || {
            while link.is_frozen.load(SeqCst) {
                sleep(Duration::from_millis(5));
            }
        };
        for (arrived, bytes) in receiver {
            let delay = Duration::from_micros(link.delay_us.load(SeqCst));
            sleep(delay.saturating_sub(arrived.elapsed()));
            if let rate @ 1.. = link.bytes_per_second.load(SeqCst) {
                sleep(Duration::from_secs_f64(bytes.len() as f64 / rate as f64));
            }
            let is_here = |words: &mut &str| String::from_utf8_lossy(&bytes).contains(*words);
            if link.freezes_at.lock().unwrap().take_if(is_here).is_some() {
                link.is_frozen.store(true, SeqCst);
            }
            wait_for_thaw();
            if (&*to).write_all(&bytes).is_err() {
                break;
            }
        }
        wait_for_thaw();
        let _ = to.shutdown(Shutdown::Both);
    });
}
