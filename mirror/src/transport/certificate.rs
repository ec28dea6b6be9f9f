//! The few fields of a certificate that are needed where OpenSSL accepts more than rustls does:
//! version 1, a server's own certificate as the authority, and a host in the common name.

use chrono::NaiveDateTime;
use rustls::CertificateError;
use rustls::pki_types::{SignatureVerificationAlgorithm, UnixTime};

const VERSION: u8 = 0xA0;
const UTC_TIME: u8 = 0x17;
const EXTENSIONS: u8 = 0xA3;
const COMMON_NAME: &[u8] = &[0x55, 4, 3];
const ALTERNATIVE_NAMES: &[u8] = &[0x55, 0x1D, 0x11];

pub(super) struct Certificate<'a> {
    pub is_version_1: bool,
    pub issuer: &'a [u8],
    pub public_key: Element<'a>,
    signed: &'a [u8],
    algorithm: &'a [u8],
    signature: &'a [u8],
    validity: &'a [u8],
    subject: &'a [u8],
    extensions: &'a [u8],
}

/// One value of DER.
#[derive(Clone, Copy)]
pub(super) struct Element<'a> {
    tag: u8,
    pub content: &'a [u8],
    /// With its tag and length.
    pub whole: &'a [u8],
}

impl<'a> Certificate<'a> {
    pub fn parse(der: &'a [u8]) -> Option<Self> {
        let [outer] = first(der)?;
        let [signed, algorithm, signature] = first(outer.content)?;
        let mut fields = elements(signed.content).peekable();
        let is_version_1 = fields.next_if(|field| field.tag == VERSION).is_none();
        // The serial number and the algorithm come first.
        let mut fields = fields.skip(2);
        let (issuer, validity) = (fields.next()?.content, fields.next()?.content);
        let (subject, public_key) = (fields.next()?.content, fields.next()?);
        let extensions = match fields.find(|field| field.tag == EXTENSIONS) {
            Some(wrapped) => elements(wrapped.content).next()?.content,
            None => &[],
        };
        Some(Self {
            is_version_1,
            issuer,
            public_key,
            signed: signed.whole,
            algorithm: algorithm.content,
            signature: signature.content.strip_prefix(&[0])?,
            validity,
            subject,
            extensions,
        })
    }

    pub fn check_validity(&self, now: UnixTime) -> Result<(), CertificateError> {
        let bounds = first(self.validity).and_then(|[from, to]| seconds(from).zip(seconds(to)));
        let (from, to) = bounds.ok_or(CertificateError::BadEncoding)?;
        match now.as_secs() as i64 {
            now if now < from => Err(CertificateError::NotValidYet),
            now if now > to => Err(CertificateError::Expired),
            _ => Ok(()),
        }
    }

    /// `key` is the content of an authority's public key.
    pub fn is_signed_by(&self, key: &[u8], known: &[&dyn SignatureVerificationAlgorithm]) -> bool {
        let mut named = known
            .iter()
            .filter(|it| it.signature_alg_id().as_ref() == self.algorithm);
        named.any(|algorithm| verifies(*algorithm, key, self.signed, self.signature))
    }

    /// As in libpq, the common name counts only without alternative names, and `*` is one label.
    pub fn has_common_name(&self, host: &str) -> bool {
        let id_and_value = |pair: Element<'a>| first::<2>(pair.content);
        let mut extensions = elements(self.extensions).filter_map(id_and_value);
        if extensions.any(|[id, _]| id.content == ALTERNATIVE_NAMES) {
            return false;
        }
        let attributes = elements(self.subject).flat_map(|set| elements(set.content));
        let mut attributes = attributes.filter_map(id_and_value);
        let Some([_, name]) = attributes.find(|[id, _]| id.content == COMMON_NAME) else {
            return false;
        };
        match (name.content.strip_prefix(b"*."), host.split_once('.')) {
            (Some(domain), Some((_, rest))) => domain.eq_ignore_ascii_case(rest.as_bytes()),
            _ => name.content.eq_ignore_ascii_case(host.as_bytes()),
        }
    }
}

/// `key` is the content of a public key: its algorithm and its bits.
pub(super) fn verifies(
    algorithm: &dyn SignatureVerificationAlgorithm,
    key: &[u8],
    message: &[u8],
    signature: &[u8],
) -> bool {
    first(key).is_some_and(|[kind, bits]| {
        let bits = bits.content.strip_prefix(&[0]).unwrap_or_default();
        kind.content == algorithm.public_key_alg_id().as_ref()
            && algorithm.verify_signature(bits, message, signature).is_ok()
    })
}

fn seconds(time: Element) -> Option<i64> {
    let text = str::from_utf8(time.content).ok()?;
    let century = match time.tag {
        UTC_TIME if text < "50" => "20",
        UTC_TIME => "19",
        _ => "",
    };
    let time = NaiveDateTime::parse_from_str(&format!("{century}{text}"), "%Y%m%d%H%M%SZ");
    Some(time.ok()?.and_utc().timestamp())
}

fn first<const N: usize>(bytes: &[u8]) -> Option<[Element<'_>; N]> {
    Vec::from_iter(elements(bytes).take(N)).try_into().ok()
}

/// Ends early at one that is malformed.
fn elements(mut bytes: &[u8]) -> impl Iterator<Item = Element<'_>> {
    std::iter::from_fn(move || {
        let (&[tag, short], rest) = bytes.split_first_chunk()?;
        let (length, rest) = match short {
            0..=0x7F => (usize::from(short), rest),
            0x81..=0x83 => {
                let (digits, rest) = rest.split_at_checked(usize::from(short & 3))?;
                let add = |length: usize, digit: &u8| length << 8 | usize::from(*digit);
                (digits.iter().fold(0, add), rest)
            }
            _ => return None,
        };
        let (content, rest) = rest.split_at_checked(length)?;
        let whole = &bytes[..bytes.len() - rest.len()];
        bytes = rest;
        Some(Element {
            tag,
            content,
            whole,
        })
    })
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    fn der(tag: u8, parts: &[&[u8]]) -> Vec<u8> {
        let content = parts.concat();
        [&[tag, 0x81, content.len() as u8], &content[..]].concat()
    }

    fn certificate(name: &str, extensions: &[u8]) -> Vec<u8> {
        let (empty, id) = (der(0x30, &[]), der(6, &[COMMON_NAME]));
        let pair = der(0x30, &[&id, &der(12, &[name.as_bytes()])]);
        let subject = der(0x30, &[&der(0x31, &[&pair])]);
        let from = der(UTC_TIME, &[b"700101000100Z"]);
        let validity = der(0x30, &[&from, &der(0x18, &[b"19700101000200Z"])]);
        let fields: [&[u8]; 7] = [
            &empty, &empty, &empty, &validity, &subject, &empty, extensions,
        ];
        der(0x30, &[&der(0x30, &fields), &empty, &der(3, &[&[0]])])
    }

    #[test]
    fn a_common_name_counts_only_without_alternative_names() {
        let has = |name, extensions: &[u8], host| {
            let der = certificate(name, extensions);
            Certificate::parse(&der).unwrap().has_common_name(host)
        };
        assert!(has("db.example", &[], "DB.example") && has("*.example", &[], "db.example"));
        assert!(!has("*.example", &[], "a.db.example") && !has("db.example", &[], "db"));
        let names = der(0x30, &[&der(6, &[ALTERNATIVE_NAMES]), &der(4, &[])]);
        let extensions = der(EXTENSIONS, &[&der(0x30, &[&names])]);
        assert!(!has("db.example", &extensions, "db.example"));
    }

    #[test]
    fn a_certificate_holds_between_its_times_and_a_cut_one_is_none() {
        let der = certificate("db", &[]);
        let holds = |seconds| {
            let now = UnixTime::since_unix_epoch(Duration::from_secs(seconds));
            Certificate::parse(&der)
                .unwrap()
                .check_validity(now)
                .is_ok()
        };
        assert_eq!([59, 60, 120, 121].map(holds), [false, true, true, false]);
        assert!((0..der.len()).all(|end| Certificate::parse(&der[..end]).is_none()));
    }
}
