//! The part of reading a URL that all transports share.

use std::{collections::BTreeMap, fmt};

use super::Settings;
use crate::{Error, Result};

/// A bus URL, `SCHEME://LOCATION?OPTIONS`, with its options checked.
///
/// Locations and options hold passwords and tokens, so neither errors nor `Debug` show them.
#[derive(Clone)]
pub struct Address {
    scheme: String,
    location: String,
    settings: Settings,
    options: BTreeMap<String, String>,
}

impl Address {
    /// Reads `url`, accepting the options of [`Settings`] and the transport's `own_options`.
    pub fn parse(url: &str, own_options: &[&str]) -> Result<Self> {
        let (scheme, rest) = split_scheme(url)?;
        let (location, query) = rest.split_once('?').unwrap_or((rest, ""));
        let mut options = BTreeMap::new();
        for (name, value) in form_urlencoded::parse(query.as_bytes()) {
            if !Settings::OPTIONS.contains(&&*name) && !own_options.contains(&&*name) {
                return Err(unknown_option(&name, query, own_options));
            }
            if options.insert(name.to_string(), value.into_owned()).is_some() {
                return Err(Error::invalid(format!("the URL sets {name:?} twice; keep one")));
            }
        }
        let mut settings = Settings::default();
        settings.url = Some(Self::without_secrets(url)?);
        for name in Settings::OPTIONS {
            if let Some(value) = options.remove(name) {
                settings = settings.with(name, &value)?;
            }
        }
        Ok(Self { scheme, location: location.to_owned(), settings, options })
    }

    /// The scheme of `url`, in lower case, which tells whose it is to [`parse`](Self::parse).
    pub fn scheme_of(url: &str) -> Result<String> {
        split_scheme(url).map(|(scheme, _)| scheme)
    }

    /// The part of `url` that says which exchange it means. It has no user, password, token or key.
    pub fn without_secrets(url: &str) -> Result<String> {
        let (scheme, rest) = split_scheme(url)?;
        let (location, query) = rest.split_once('?').unwrap_or((rest, ""));
        let is_path = location.starts_with('/') || scheme == "file";
        let place = location.rsplit_once('@').filter(|_| !is_path).map_or(location, |(_, it)| it);
        let names_it = |pair: &&str| pair.starts_with("exchange=") || pair.starts_with("db=");
        let options = Vec::from_iter(query.split('&').filter(names_it)).join("&");
        Ok(format!("{scheme}://{place}{}{options}", if options.is_empty() { "" } else { "?" }))
    }

    /// The scheme, in lower case.
    pub fn scheme(&self) -> &str {
        &self.scheme
    }

    /// Everything between `://` and `?`, as written.
    pub fn location(&self) -> &str {
        &self.location
    }

    /// The settings that every transport has.
    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    /// The decoded value of one of the transport's own options.
    pub fn option(&self, name: &str) -> Option<&str> {
        self.options.get(name).map(String::as_str)
    }
}

fn split_scheme(url: &str) -> Result<(String, &str)> {
    let in_scheme = |c: char| c.is_ascii_alphanumeric() || "+-.".contains(c);
    match url.trim().split_once("://") {
        Some((scheme, rest)) if !scheme.is_empty() && scheme.chars().all(in_scheme) => {
            Ok((scheme.to_ascii_lowercase(), rest))
        }
        _ => Err(Error::invalid(
            "the URL has no scheme; start it with one such as mem://, file://, redis:// or zmq://",
        )),
    }
}

fn unknown_option(name: &str, query: &str, own_options: &[&str]) -> Error {
    let known = [&Settings::OPTIONS, own_options].concat().join(", ");
    // An unescaped `?` or `&` turns the rest of a secret into what looks like an option.
    let may_be_secret = query.contains('@') || !query.contains(&format!("{name}="));
    let which = if may_be_secret { String::new() } else { format!(" {name:?}") };
    Error::invalid(format!(
        "the URL has an unknown option{which}; write NAME=VALUE with one of {known}, \
         and percent-encode `?` and `&` in a password or token"
    ))
}

impl fmt::Debug for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Address")
            .field("scheme", &self.scheme)
            .field("exchange", &self.settings.exchange())
            .finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    fn refusal(url: &str) -> String {
        Address::parse(url, &["token"]).unwrap_err().to_string()
    }

    #[test]
    fn a_url_is_read_as_people_paste_it() {
        let url = " ZMQ://host:1?exchange=a%20b&timeout=1500ms&token=x&\r\n";
        let address = Address::parse(url, &["token"]).unwrap();
        assert_eq!((address.scheme(), address.location()), ("zmq", "host:1"));
        assert_eq!(address.settings().exchange(), "a b");
        assert_eq!(address.settings().timeout(), Duration::from_millis(1500));
        assert_eq!(address.option("token"), Some("x"));
    }

    #[test]
    fn a_refusal_names_the_cause() {
        assert!(refusal("localhost:6379").contains("no scheme"));
        assert!(refusal("mem://?exchnage=a").contains("\"exchnage\""));
        assert!(refusal("mem://?timeout=5").contains("timeout=5s"));
        assert!(refusal("mem://?liveness=0s").contains("from 100ms"));
        assert!(refusal("mem://?exchange=").contains("exchange name is empty"));
        assert!(refusal("mem://?timeout=1s&timeout=2s").contains("twice"));
    }

    #[test]
    fn no_secret_is_shown() {
        for url in ["redis://:a?hunter2=@host", "user:hunter2@host", "zmq://host?token=a&hunter2"] {
            assert!(!refusal(url).contains("hunter2"), "{url}");
        }
        let address = Address::parse("zmq://:hunter2@host?token=hunter2", &["token"]).unwrap();
        assert!(!format!("{address:?}").contains("hunter2"));
        for (url, shown) in [
            ("REDIS://me:p@ss/w@host:1/2?key=k&exchange=a%20b", "redis://host:1/2?exchange=a%20b"),
            ("redis+unix:///a@b.sock?pass=hunter2&db=3", "redis+unix:///a@b.sock?db=3"),
            ("zmq://host:1?token=hunter2", "zmq://host:1"),
        ] {
            assert_eq!(Address::without_secrets(url).unwrap(), shown);
        }
    }
}
