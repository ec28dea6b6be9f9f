//! A MySQL or MariaDB database as a [`Server`], for tests that run against every kind of source.

use std::borrow::Borrow;
use std::sync::atomic::{AtomicU32, Ordering};

use super::mysql::{Brand, MySqlClient, MySqlServer};
use super::{Server, Session};

pub struct MySql {
    server: Box<dyn Borrow<MySqlServer> + Send + Sync>,
    name: String,
}

impl MySql {
    /// A new database on a server that other tests use too.
    pub fn shared(brand: Brand) -> Self {
        static NEXT: AtomicU32 = AtomicU32::new(0);
        let name = format!("shop{}", NEXT.fetch_add(1, Ordering::Relaxed));
        Self::on(Box::new(MySqlServer::shared(brand)), name)
    }

    /// The database `shop`, on a server of the test's own.
    pub fn private(brand: Brand) -> Self {
        Self::on(Box::new(MySqlServer::start(brand, &[])), "shop".into())
    }

    fn on(server: Box<dyn Borrow<MySqlServer> + Send + Sync>, name: String) -> Self {
        let database = Self { server, name };
        database.server().create_database(&database.name);
        database
    }

    pub fn server(&self) -> &MySqlServer {
        (*self.server).borrow()
    }
}

impl Server for MySql {
    fn port(&self) -> u16 {
        self.server().port
    }

    fn url_at(&self, port: u16) -> String {
        format!("mysql://root@127.0.0.1:{port}/{}", self.name)
    }

    fn database(&self) -> &str {
        &self.name
    }

    fn try_session(&self) -> Result<Box<dyn Session>, String> {
        let mut client = self.server().try_connect()?;
        client.try_run(&format!("USE {}", self.name))?;
        Ok(Box::new(client))
    }

    fn restart(&self) {
        self.server().restart();
    }

    fn freeze(&self) {
        self.server().freeze();
    }

    fn thaw(&self) {
        self.server().thaw();
    }
}

impl Session for MySqlClient {
    fn try_run(&mut self, sql: &str) -> Result<Vec<String>, String> {
        MySqlClient::try_run(self, sql)
    }
}
