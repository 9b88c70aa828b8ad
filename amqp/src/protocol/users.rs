//! Who may log in.

use amq_protocol::types::parsing::parse_field_table;
use subtle::{Choice, ConstantTimeEq};

pub(super) const MECHANISMS: &str = "PLAIN AMQPLAIN";

/// Names and passwords.
pub(crate) struct Users(Vec<(String, String)>);

impl Users {
    /// With none, `guest` logs in, as on a new RabbitMQ.
    pub(crate) fn new(users: Vec<(String, String)>) -> Self {
        Self(if users.is_empty() { vec![("guest".into(), "guest".into())] } else { users })
    }

    /// The name of the user that this response proves to be.
    pub(super) fn log_in(&self, mechanism: &str, response: &[u8]) -> Option<String> {
        let (name, password) = credentials(mechanism, response)?;
        let is_known = self.0.iter().fold(Choice::from(0), |found, known| {
            found | (known.0.as_bytes().ct_eq(&name) & known.1.as_bytes().ct_eq(&password))
        });
        String::from_utf8(name).ok().filter(|_| is_known.into())
    }
}

fn credentials(mechanism: &str, response: &[u8]) -> Option<(Vec<u8>, Vec<u8>)> {
    match mechanism {
        "PLAIN" => {
            let mut parts = response.splitn(3, |&byte| byte == 0).skip(1);
            Some((parts.next()?.into(), parts.next()?.into()))
        }
        // A table without its length.
        "AMQPLAIN" => {
            let table = [&(response.len() as u32).to_be_bytes(), response].concat();
            let (_, table) = parse_field_table(&table[..]).ok()?;
            let field = |name| Some(table.inner().get(name)?.as_long_string()?.as_bytes().into());
            Some((field("LOGIN")?, field("PASSWORD")?))
        }
        _ => None,
    }
}

#[test]
fn only_a_users_own_password_lets_it_in() {
    let users = Users::new(vec![("a".into(), "1".into()), ("b".into(), "2".into())]);
    let plain = |response: &[u8]| users.log_in("PLAIN", response);
    assert_eq!([plain(b"\0a\x001"), plain(b"b\0b\x002")], [Some("a".into()), Some("b".into())]);
    for wrong in [&b"\0a\x002"[..], b"\0a\0", b"\0guest\0guest", b"a", b""] {
        assert_eq!(plain(wrong), None);
    }
    let table = b"\x05LOGINS\0\0\0\x01a\x08PASSWORDS\0\0\0\x011";
    assert_eq!(
        (users.log_in("AMQPLAIN", table), users.log_in("EXTERNAL", table)),
        (Some("a".into()), None)
    );
}
