//! An exchange's shared records.

use std::collections::BTreeMap;

use crate::{
    Result, limits,
    name::{check_length, check_name},
    transport::too_many_records,
};

#[derive(Debug, Default)]
pub(super) struct Records(BTreeMap<String, String>);

pub(crate) fn check_record(key: &str, value: Option<&str>) -> Result<()> {
    check_name("record's key", key)?;
    check_length("record's value", value.unwrap_or_default())
}

impl Records {
    pub(super) fn len(&self) -> usize {
        self.0.len()
    }

    /// The one with this key, or else all.
    pub(super) fn find(&self, key: Option<&str>) -> BTreeMap<String, String> {
        let Some(key) = key else { return self.0.clone() };
        self.0.get(key).map(|value| (key.to_owned(), value.clone())).into_iter().collect()
    }

    /// Says whether it was as expected.
    pub(super) fn swap(
        &mut self,
        key: &str,
        expected: Option<&str>,
        next: Option<&str>,
    ) -> Result<bool> {
        check_record(key, next)?;
        if self.0.get(key).map(String::as_str) != expected {
            return Ok(false);
        }
        match next {
            Some(_) if expected.is_none() && self.len() >= limits::RECORDS => {
                return Err(too_many_records());
            }
            Some(next) => self.insert(key.to_owned(), next.to_owned()),
            None => drop(self.0.remove(key)),
        }
        Ok(true)
    }

    pub(super) fn insert(&mut self, key: String, value: String) {
        self.0.insert(key, value);
    }
}
