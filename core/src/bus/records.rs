//! Small texts that all clients of an exchange share.

use std::collections::BTreeMap;

use crate::{
    Bus, Error, Result,
    exchange::records::check_record,
    transport::{Answer, Command, Query},
};

/// Shared records. An exchange keeps up to 10,000, as durably as its named queues. A key and a value
/// have up to 255 bytes each. No client restores them after lost state.
impl Bus {
    /// The value of the record with this key.
    pub async fn record(&self, key: &str) -> Result<Option<String>> {
        check_record(key, None)?;
        Ok(self.find_records(Some(key.to_owned())).await?.remove(key))
    }

    /// All records.
    pub async fn records(&self) -> Result<BTreeMap<String, String>> {
        self.find_records(None).await
    }

    /// Gives a record its `next` value if it has the `expected` one, and says whether it had. `None`
    /// stands for no record.
    pub async fn swap_record(
        &self,
        key: &str,
        expected: Option<&str>,
        next: Option<&str>,
    ) -> Result<bool> {
        check_record(key, next)?;
        let (expected, next) = (expected.map(str::to_owned), next.map(str::to_owned));
        let command = Command::SwapRecord { key: key.to_owned(), expected, next };
        Ok(self.inner.connections.first().manage(&command).await? > 0)
    }

    async fn find_records(&self, key: Option<String>) -> Result<BTreeMap<String, String>> {
        match self.inner.connections.first().inspect(&Query::Records(key)).await? {
            Answer::Records(records) => Ok(records),
            _ => Err(Error::wrong_answer()),
        }
    }
}
