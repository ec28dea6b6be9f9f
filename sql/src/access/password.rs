//! Stored passwords.
//!
//! A MySQL client does not send its password. It answers a challenge, and checking that answer takes
//! a [`Verifier`]: a fast, unsalted hash of the password, which must not be stored as it is. So each
//! user has one fixed challenge, and the verifier is stored masked by a salted, slow hash (PBKDF2) of
//! the answer to it. Trying a guess against what is stored then costs that slow hash.

use std::fmt;
use std::num::NonZeroU32;

use ring::digest::{self, SHA1_FOR_LEGACY_USE_ONLY, SHA256};
use ring::pbkdf2::{self, PBKDF2_HMAC_SHA256};
use ring::rand::{SecureRandom, SystemRandom};
use subtle::ConstantTimeEq;
use upfuse_storage::{Error, ErrorKind, Result};

const SCHEME: &str = "pbkdf2-sha256";
/// A hash records its own count. A debug build is about 20 times slower at each.
const ROUNDS: NonZeroU32 = match cfg!(debug_assertions) {
    true => NonZeroU32::new(5_000).unwrap(),
    false => NonZeroU32::new(600_000).unwrap(),
};

/// A way for a client to prove that it knows a password.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Method {
    /// `mysql_native_password`.
    Native,
    /// `caching_sha2_password`.
    Sha2,
}

impl Method {
    fn hash(self, parts: &[&[u8]]) -> Vec<u8> {
        let algorithm = match self {
            Self::Native => &SHA1_FOR_LEGACY_USE_ONLY,
            Self::Sha2 => &SHA256,
        };
        digest::digest(algorithm, &parts.concat()).as_ref().to_vec()
    }

    /// What a client that knows `password` answers to `challenge`.
    pub fn answer(self, password: &[u8], challenge: &[u8]) -> Vec<u8> {
        let mask = Verifier::of(self, password).mask(challenge);
        xor(&self.hash(&[password]), &mask)
    }
}

/// Checks the answers of one method quickly. It is kept only in memory.
#[derive(Clone)]
pub struct Verifier {
    method: Method,
    double_hash: Vec<u8>,
}

impl Verifier {
    /// For a password that is known.
    pub fn of(method: Method, password: &[u8]) -> Self {
        Self {
            method,
            double_hash: method.hash(&[&method.hash(&[password])]),
        }
    }

    /// Whether `answer` is that of the password to `challenge`.
    pub fn accepts(&self, challenge: &[u8], answer: &[u8]) -> bool {
        let hash = xor(answer, &self.mask(challenge));
        let is_right = self.method.hash(&[&hash]).ct_eq(&self.double_hash);
        answer.len() == self.double_hash.len() && is_right.into()
    }

    fn mask(&self, challenge: &[u8]) -> Vec<u8> {
        self.method.hash(&match self.method {
            Method::Native => [challenge, &self.double_hash],
            Method::Sha2 => [&self.double_hash, challenge],
        })
    }
}

/// A password as it is stored.
pub struct PasswordHash {
    rounds: NonZeroU32,
    salt: Vec<u8>,
    /// The masked verifier of each method.
    masked: [Vec<u8>; 2],
}

impl PasswordHash {
    /// The fixed challenge of a user, who need not exist. Some clients read it as text.
    pub fn challenge(user: &str) -> [u8; 20] {
        let hash = Method::Sha2.hash(&[b"upfuse user ", user.as_bytes()]);
        std::array::from_fn(|position| b'0' + hash[position] % 64)
    }

    /// Hashes with a new salt. It is slow.
    pub(crate) fn new(user: &str, password: &[u8]) -> Result<Self> {
        let mut hash = Self::of_nobody();
        let no_salt = |_| Error::new(ErrorKind::Io, "the system gives no random bytes for a salt");
        SystemRandom::new().fill(&mut hash.salt).map_err(no_salt)?;
        hash.masked = [Method::Native, Method::Sha2].map(|method| {
            let mask = hash.mask(&method.answer(password, &Self::challenge(user)));
            xor(&Verifier::of(method, password).double_hash, &mask)
        });
        Ok(hash)
    }

    /// One that no password fits, and that takes as long to check as any.
    pub fn of_nobody() -> Self {
        Self {
            rounds: ROUNDS,
            salt: vec![0; 16],
            masked: [vec![0; 20], vec![0; 32]],
        }
    }

    /// Reads what `Display` writes. No password fits any other text.
    pub fn read(stored: &str) -> Self {
        let read = || match stored.split('$').collect::<Vec<_>>()[..] {
            [SCHEME, rounds, salt, native, sha2] => Some(Self {
                rounds: rounds.parse().ok()?,
                salt: hex::decode(salt).ok()?,
                masked: [hex::decode(native).ok()?, hex::decode(sha2).ok()?],
            }),
            _ => None,
        };
        read().unwrap_or_else(Self::of_nobody)
    }

    /// The verifier, if `answer` is the password's to the user's [challenge](Self::challenge). It
    /// is slow.
    pub fn unmask(&self, user: &str, method: Method, answer: &[u8]) -> Option<Verifier> {
        let verifier = Verifier {
            method,
            double_hash: xor(&self.masked[method as usize], &self.mask(answer)),
        };
        (verifier.accepts(&Self::challenge(user), answer)).then_some(verifier)
    }

    /// Whether it is a hash of `password`. It is slow.
    pub(crate) fn is_of(&self, user: &str, password: &[u8]) -> bool {
        let answer = Method::Sha2.answer(password, &Self::challenge(user));
        self.unmask(user, Method::Sha2, &answer).is_some()
    }

    fn mask(&self, answer: &[u8]) -> [u8; 32] {
        let (mut mask, algorithm) = ([0; 32], PBKDF2_HMAC_SHA256);
        pbkdf2::derive(algorithm, self.rounds, &self.salt, answer, &mut mask);
        mask
    }
}

impl fmt::Display for PasswordHash {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [salt, native, sha2] = [&self.salt, &self.masked[0], &self.masked[1]].map(hex::encode);
        write!(f, "{SCHEME}${}${salt}${native}${sha2}", self.rounds)
    }
}

/// As long as the shorter.
fn xor(bytes: &[u8], mask: &[u8]) -> Vec<u8> {
    (bytes.iter().zip(mask).map(|(byte, mask)| byte ^ mask)).collect()
}
