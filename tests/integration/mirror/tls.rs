//! Whom the mirror trusts, and how it proves itself.

use std::process::Command;

use tempfile::TempDir;

use super::harness::Replica;
use super::servers::Server;
use super::servers::mysql::{Brand, MySqlServer};
use super::servers::postgres::Postgres;

/// It leads to this machine's own servers, and is no loopback address.
const REMOTE: &str = "0.0.0.0";

/// A host, the URL's parameters, and the words of the refusal if there is one.
type Case = (&'static str, &'static str, Option<&'static str>);

struct Certificates(TempDir);

impl Certificates {
    fn new() -> Self {
        let made = Self(TempDir::new().unwrap());
        let key = "-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes";
        for (name, subject) in [("ca", "ca"), ("stranger", "ca"), ("own", "localhost")] {
            made.openssl(&format!(
                "req -x509 {key} -days 2 -subj /CN={subject} -keyout {name}.key -out {name}.crt"
            ));
        }
        for (name, subject) in [("server", "db"), ("client", "reader")] {
            made.openssl(&format!(
                "req -x509 {key} -days 2 -subj /CN={subject} -keyout {name}.key -out {name}.crt \
                 -CA ca.crt -CAkey ca.key -addext subjectAltName=IP:{REMOTE} \
                 -addext basicConstraints=CA:FALSE"
            ));
        }
        // This gives version 1. OpenSSL 3.2 and later do so only for a request, and on demand.
        made.openssl(&format!(
            "req -new {key} -subj /CN=localhost -keyout old.key -out old.csr"
        ));
        let sign = "-in old.csr -days 2 -CA ca.crt -CAkey ca.key -out old.crt";
        if !made
            .try_openssl(&format!("req -x509v1 -config /dev/null {sign}"))
            .0
        {
            made.openssl(&format!("x509 -req {sign}"));
        }
        assert!(
            made.openssl("x509 -text -in old.crt")
                .contains("Version: 1")
        );
        std::fs::write(made.0.path().join("open.key"), made.read("client.key")).unwrap();
        let open = std::os::unix::fs::PermissionsExt::from_mode(0o644);
        std::fs::set_permissions(made.0.path().join("open.key"), open).unwrap();
        made
    }

    fn try_openssl(&self, arguments: &str) -> (bool, String) {
        let mut openssl = Command::new("openssl");
        openssl
            .args(arguments.split_whitespace())
            .current_dir(&self.0);
        let output = openssl.output().unwrap();
        let said = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into();
        (output.status.success(), said)
    }

    fn openssl(&self, arguments: &str) -> String {
        let (has_succeeded, said) = self.try_openssl(arguments);
        assert!(has_succeeded, "{arguments}: {said}");
        said
    }

    fn read(&self, name: &str) -> Vec<u8> {
        std::fs::read(self.0.path().join(name)).unwrap()
    }

    /// `url` has `HOST` in place of its host.
    #[track_caller]
    fn try_all(&self, replica: &Replica, url: &str, cases: &[Case]) {
        for (host, parameters, refusal) in cases {
            let url = format!("{}?{parameters}", url.replace("HOST", host));
            let mut command = replica.command("mirror", &[&url, "--until-caught-up"]);
            let finished = replica.spawn(command.current_dir(&self.0)).wait();
            println!("{url}");
            finished.ends(refusal.is_some().into(), refusal.as_slice());
        }
    }
}

const SIGNED: [Case; 7] = [
    (REMOTE, "", Some("sslrootcert=FILE")),
    (
        REMOTE,
        "sslrootcert=stranger.crt",
        Some("Add sslrootcert=FILE"),
    ),
    (REMOTE, "sslrootcert=ca.crt", None),
    (REMOTE, "sslmode=require", None),
    (
        REMOTE,
        "sslmode=verify-ca",
        Some("only sslmode=verify-full"),
    ),
    (
        "localhost",
        "sslmode=verify-full&sslrootcert=ca.crt",
        Some("sslmode=verify-ca"),
    ),
    ("localhost", "sslmode=verify-ca&sslrootcert=ca.crt", None),
];

const VERSION_1: [Case; 4] = [
    (REMOTE, "sslmode=require", None),
    (REMOTE, "sslrootcert=ca.crt", Some("sslmode=verify-ca")),
    ("localhost", "sslmode=verify-full&sslrootcert=ca.crt", None),
    (
        "localhost",
        "sslrootcert=stranger.crt",
        Some("Add sslrootcert=FILE"),
    ),
];

const SELF_SIGNED: [Case; 3] = [
    ("localhost", "sslmode=verify-full&sslrootcert=own.crt", None),
    (REMOTE, "sslrootcert=own.crt", Some("sslmode=verify-ca")),
    (
        "localhost",
        "sslrootcert=ca.crt",
        Some("Add sslrootcert=FILE"),
    ),
];

const CLIENTS: [Case; 5] = [
    (
        REMOTE,
        "sslrootcert=ca.crt&sslcert=client.crt&sslkey=client.key",
        None,
    ),
    (REMOTE, "sslrootcert=ca.crt", Some("reader")),
    (
        REMOTE,
        "sslrootcert=ca.crt&sslcert=own.crt&sslkey=own.key",
        Some(""),
    ),
    (
        REMOTE,
        "sslrootcert=ca.crt&sslcert=client.crt&sslkey=own.key",
        Some("is not that of"),
    ),
    (
        REMOTE,
        "sslrootcert=ca.crt&sslcert=client.crt&sslkey=open.key",
        Some("chmod 600"),
    ),
];

const PLAIN: [Case; 3] = [
    (REMOTE, "", Some("sslmode=disable")),
    (REMOTE, "sslmode=disable", None),
    ("localhost", "", None),
];

#[test]
#[ignore = "needs PostgreSQL and openssl"]
fn postgres_is_trusted_as_libpq_would_and_by_default_in_full() {
    let (certificates, server) = (Certificates::new(), Postgres::private());
    server.run("CREATE ROLE reader SUPERUSER LOGIN");
    let replica = Replica::of(&server);
    let url = server.url().replace("127.0.0.1", "HOST");
    certificates.try_all(&replica, &url, &PLAIN);
    let rules = "host all postgres 127.0.0.1/32 trust\nhostssl all reader 127.0.0.1/32 cert\n";
    server.write_file("pg_hba.conf", rules.as_bytes());
    server.write_file("ca.crt", &certificates.read("ca.crt"));
    server.run("ALTER SYSTEM SET ssl = on");
    server.run("ALTER SYSTEM SET ssl_ca_file = 'ca.crt'");
    for (name, protocol, cases) in [
        ("old", "TLSv1.2", &VERSION_1[..]),
        ("old", "TLSv1.3", &VERSION_1[..1]),
        ("own", "TLSv1.3", &SELF_SIGNED),
        ("server", "TLSv1.3", &SIGNED),
    ] {
        server.write_file("server.crt", &certificates.read(&format!("{name}.crt")));
        server.write_file("server.key", &certificates.read(&format!("{name}.key")));
        server.run(&format!(
            "ALTER SYSTEM SET ssl_max_protocol_version = '{protocol}'"
        ));
        server.restart_in_order();
        certificates.try_all(&replica, &url, cases);
    }
    certificates.try_all(&replica, &url.replace("postgres@", "reader@"), &CLIENTS);
}

#[test]
#[ignore = "needs MySQL, MariaDB and openssl"]
fn mysql_and_mariadb_are_trusted_by_the_same_rules() {
    let certificates = Certificates::new();
    let url = |server: &MySqlServer, user: &str| format!("mysql://{user}@HOST:{}/tls", server.port);
    let plain = MySqlServer::shared(Brand::MariaDb);
    plain.create_database("tls");
    certificates.try_all(&Replica::new("", "tls"), &url(plain, "root"), &PLAIN);
    for (brand, name, cases) in [
        (Brand::MySql, "server", &SIGNED[..]),
        (Brand::MariaDb, "old", &VERSION_1),
    ] {
        let folder = certificates.0.path().display();
        let options = [
            format!("--ssl-ca={folder}/ca.crt"),
            format!("--ssl-cert={folder}/{name}.crt"),
            format!("--ssl-key={folder}/{name}.key"),
        ];
        let server = MySqlServer::start(brand, &options.each_ref().map(String::as_str));
        let mut client = server.create_database("tls");
        client
            .run("CREATE USER reader@localhost REQUIRE X509; GRANT ALL ON *.* TO reader@localhost");
        let replica = Replica::new("", "tls");
        certificates.try_all(&replica, &url(&server, "root"), cases);
        if name == "server" {
            certificates.try_all(&replica, &url(&server, "reader"), &CLIENTS);
        }
    }
}

#[test]
fn no_misplaced_url_shows_its_password() {
    let replica = Replica::new("", "");
    let (folder, url) = (&*replica.location(), "oracle://ann:hun ter2@127.0.0.1/shop");
    for arguments in [
        &["mirror", folder, url, url][..],
        &["verify", folder, url, url],
        &["serve", folder, url],
        &["mirror", url, folder],
        &["verify", url, folder],
        &["mirror", folder, url, "--workers", url],
        &["mirror", folder, url, "host=db password=ter2"],
        &[url],
    ] {
        let mut command = Command::new(env!("CARGO_BIN_EXE_upfuse"));
        let finished = replica.spawn(command.args(arguments)).wait();
        assert!(matches!(finished.status, Some(1 | 2)), "{arguments:?}");
        assert!(
            finished.err.contains("error") && !finished.err.contains("ter2"),
            "{finished:?}"
        );
    }
}
