//! A client that sends whatever bytes it is given, for what drivers will not do.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use mysql_common::constants::CapabilityFlags as Flags;
use mysql_common::io::ParseBuf;
use mysql_common::packets::HandshakePacket;

use super::Server;

pub struct Raw {
    pub socket: TcpStream,
    pub sequence: u8,
    pub salt: Vec<u8>,
    pub id: u32,
    /// Whether it logs in as a client that allows LOAD DATA LOCAL.
    pub sends_files: bool,
}

impl Raw {
    /// Connects and reads the handshake.
    pub fn connect(server: &Server) -> Self {
        let socket = TcpStream::connect(("127.0.0.1", server.mysql_port)).unwrap();
        socket.set_nodelay(true).unwrap();
        let timeout = Some(Duration::from_secs(120));
        socket.set_read_timeout(timeout).unwrap();
        let mut raw = Self {
            socket,
            sequence: 0,
            salt: Vec::new(),
            id: 0,
            sends_files: false,
        };
        let packet = raw.receive().unwrap();
        let handshake: HandshakePacket = ParseBuf(&packet).parse(()).unwrap();
        (raw.salt, raw.id) = (handshake.nonce(), handshake.connection_id());
        raw
    }

    pub fn logged_in(server: &Server) -> Self {
        let mut raw = Self::connect(server);
        assert_eq!(raw.greet("mysql_native_password", &[], 45)[0], 0);
        raw
    }

    /// Logs in as root, and returns the server's first answer.
    pub fn greet(&mut self, method: &str, proof: &[u8], collation: u8) -> Vec<u8> {
        self.greet_as("root", method, proof, collation)
    }

    pub fn greet_as(&mut self, user: &str, method: &str, proof: &[u8], collation: u8) -> Vec<u8> {
        let mut flags =
            Flags::CLIENT_PROTOCOL_41 | Flags::CLIENT_SECURE_CONNECTION | Flags::CLIENT_PLUGIN_AUTH;
        flags.set(Flags::CLIENT_LOCAL_FILES, self.sends_files);
        let parts: [&[u8]; 10] = [
            &flags.bits().to_le_bytes(),
            &[0; 4],
            &[collation],
            &[0; 23],
            user.as_bytes(),
            &[0],
            &[proof.len() as u8],
            proof,
            method.as_bytes(),
            &[0],
        ];
        self.send(&parts.concat());
        self.receive().unwrap()
    }

    pub fn send(&mut self, packet: &[u8]) {
        let header = packet.len() as u32 | u32::from(self.sequence) << 24;
        self.sequence += 1;
        // The server may have hung up, which the next read shows.
        let _ = self
            .socket
            .write_all(&[&header.to_le_bytes(), packet].concat());
    }

    pub fn command(&mut self, code: u8, body: impl AsRef<[u8]>) {
        self.sequence = 0;
        self.send(&[&[code], body.as_ref()].concat());
    }

    /// The first packet of a command's answer.
    pub fn ask(&mut self, code: u8, body: impl AsRef<[u8]>) -> Vec<u8> {
        self.command(code, body);
        self.receive().unwrap()
    }

    /// `None` once the server has hung up.
    pub fn receive(&mut self) -> Option<Vec<u8>> {
        let mut read = |bytes: &mut [u8]| match self.socket.read_exact(bytes) {
            Err(error) if error.kind() == std::io::ErrorKind::WouldBlock => panic!("no answer"),
            result => result.ok(),
        };
        let mut header = [0; 4];
        read(&mut header)?;
        let mut packet = vec![0; u32::from_le_bytes(header) as usize & 0xff_ffff];
        read(&mut packet)?;
        self.sequence = header[3].wrapping_add(1);
        Some(packet)
    }

    /// The packets up to the next EOF or error, which comes last.
    pub fn receive_list(&mut self) -> Vec<Vec<u8>> {
        let mut packets = Vec::new();
        while !matches!(
            packets.last().map(Vec::as_slice),
            Some([0xfe, _, _, _, _] | [0xff, ..])
        ) {
            packets.push(self.receive().unwrap());
        }
        packets
    }
}

pub const QUERY: u8 = 0x03;

pub fn error_code(packet: &[u8]) -> Option<u16> {
    match packet {
        [0xff, low, high, ..] => Some(u16::from_le_bytes([*low, *high])),
        _ => None,
    }
}
