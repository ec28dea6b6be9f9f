//! Just enough of S3 on a loopback port, with a hook that decides what goes wrong.

use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

pub struct Request {
    pub method: String,
    /// With the query, and without the bucket.
    pub path: String,
    headers: BTreeMap<String, String>,
    body: Vec<u8>,
}

pub enum Behaviour {
    Sound,
    IgnoreCondition,
    /// Does what was asked, and hangs up.
    LoseAnswer,
    /// A status, and the error's code and message.
    Refuse(u16, &'static str, String),
}

type Hook = Box<dyn FnMut(&Request) -> Behaviour + Send>;

pub struct Store {
    pub objects: BTreeMap<String, Vec<u8>>,
    /// Lines that every answer carries.
    pub headers: String,
    hook: Hook,
}

pub struct Mock {
    pub endpoint: String,
    pub store: Arc<Mutex<Store>>,
}

impl Mock {
    pub fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let endpoint = format!("http://{}", listener.local_addr().unwrap());
        let store = Arc::new(Mutex::new(Store {
            objects: BTreeMap::new(),
            headers: String::new(),
            hook: Box::new(|_| Behaviour::Sound),
        }));
        let served = store.clone();
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let _ = serve(stream, &served);
            }
        });
        Self { endpoint, store }
    }

    pub fn behave(&self, hook: impl FnMut(&Request) -> Behaviour + Send + 'static) {
        self.store.lock().unwrap().hook = Box::new(hook);
    }
}

fn serve(mut stream: TcpStream, store: &Mutex<Store>) -> io::Result<()> {
    let request = read_request(&stream)?;
    let mut store = store.lock().unwrap();
    let (status, body) = match (store.hook)(&request) {
        Behaviour::Sound => store.answer(request, true),
        Behaviour::IgnoreCondition => store.answer(request, false),
        Behaviour::LoseAnswer => {
            store.answer(request, true);
            return Ok(());
        }
        Behaviour::Refuse(status, code, message) => error(status, code, &message),
    };
    let (length, headers) = (body.len(), &store.headers);
    let head = format!(
        "HTTP/1.1 {status} X\r\ncontent-length: {length}\r\nconnection: close\r\n{headers}\r\n"
    );
    stream.write_all(&[head.into_bytes(), body].concat())
}

fn read_request(stream: &TcpStream) -> io::Result<Request> {
    let mut reader = BufReader::new(stream);
    let lines = (&mut reader).lines().map_while(Result::ok);
    let lines: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
    let (first, headers) = lines.split_first().ok_or(io::ErrorKind::UnexpectedEof)?;
    let headers = headers.iter().filter_map(|line| line.split_once(": "));
    let headers = headers.map(|(name, value)| (name.to_lowercase(), value.to_owned()));
    let headers: BTreeMap<_, _> = headers.collect();
    let mut body = vec![
        0;
        headers
            .get("content-length")
            .map_or(0, |it| it.parse().unwrap())
    ];
    reader.read_exact(&mut body)?;
    let words: Vec<_> = first.split(' ').collect();
    Ok(Request {
        method: words[0].into(),
        path: words[1]
            .trim_start_matches("/bucket")
            .trim_start_matches('/')
            .into(),
        headers,
        body,
    })
}

fn error(status: u16, code: &str, message: &str) -> (u16, Vec<u8>) {
    let body = format!("<Error><Code>{code}</Code><Message>{message}</Message></Error>");
    (status, body.into())
}

impl Store {
    fn answer(&mut self, request: Request, honours_condition: bool) -> (u16, Vec<u8>) {
        let is_conditional = honours_condition && request.headers.contains_key("if-none-match");
        match (request.method.as_str(), self.objects.get(&request.path)) {
            ("GET", _) if request.path.starts_with('?') => (200, self.list(&request.path).into()),
            ("GET", Some(object)) => match request.headers.get("range") {
                None => (200, object.clone()),
                Some(range) => {
                    let (first, last) = range["bytes=".len()..].split_once('-').unwrap();
                    (
                        206,
                        object[first.parse().unwrap()..=last.parse().unwrap()].into(),
                    )
                }
            },
            ("PUT", Some(_)) if is_conditional => error(412, "PreconditionFailed", "it exists"),
            ("PUT", _) => {
                self.objects.insert(request.path, request.body);
                (200, Vec::new())
            }
            ("DELETE", _) => {
                self.objects.remove(&request.path);
                (204, Vec::new())
            }
            _ => error(404, "NoSuchKey", "there is no such key"),
        }
    }

    fn list(&self, query: &str) -> String {
        let prefix = query
            .split(['?', '&'])
            .find_map(|it| it.strip_prefix("prefix="));
        let prefix = prefix.unwrap_or_default().replace("%2F", "/");
        let mut answer = String::from("<ListBucketResult><IsTruncated>false</IsTruncated>");
        for (key, object) in self.objects.iter().filter(|it| it.0.starts_with(&prefix)) {
            answer += &format!(
                "<Contents><Key>{key}</Key><Size>{}</Size>\
                 <LastModified>2024-01-01T00:00:00Z</LastModified></Contents>",
                object.len()
            );
        }
        answer + "</ListBucketResult>"
    }
}
