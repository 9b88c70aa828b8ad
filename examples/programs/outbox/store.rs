//! Orders, and the events that are still to be published, in one SQLite database.

use std::{path::Path, time::Duration};

use anyhow::Result;
use dotroute::{Bus, Json};
use rusqlite::Connection;

/// Longer than the relay can be down between a publish and the removal of its row.
const WINDOW: Duration = Duration::from_hours(24);

pub(crate) fn open(path: &Path) -> Result<Connection> {
    let db = Connection::open(path)?;
    db.execute_batch(
        "CREATE TABLE IF NOT EXISTS orders (number INTEGER PRIMARY KEY);
         CREATE TABLE IF NOT EXISTS outbox (id TEXT UNIQUE, topic TEXT, number INTEGER);",
    )?;
    Ok(db)
}

/// Commits the next order and its event together.
pub(crate) fn place_order(db: &mut Connection) -> Result<i64> {
    let transaction = db.transaction()?;
    transaction.execute("INSERT INTO orders DEFAULT VALUES", ())?;
    let number = transaction.last_insert_rowid();
    let event = (format!("order-{number}"), "order.created", number);
    transaction.execute("INSERT INTO outbox VALUES (?, ?, ?)", event)?;
    transaction.commit()?;
    Ok(number)
}

/// Publishes what the outbox holds, in order, and returns the ids. Queues skip what they have had.
pub(crate) async fn publish(db: &Connection, bus: &Bus) -> Result<Vec<String>> {
    let events: Vec<(String, String, i64)> = db
        .prepare("SELECT id, topic, number FROM outbox ORDER BY rowid")?
        .query_map((), |row| row.try_into())?
        .collect::<Result<_, _>>()?;
    for (id, topic, number) in &events {
        bus.publish(topic, Json(number)).id(id).once(WINDOW).mandatory().await?;
    }
    Ok(events.into_iter().map(|(id, ..)| id).collect())
}

pub(crate) fn forget(db: &Connection, ids: &[String]) -> Result<()> {
    for id in ids {
        db.execute("DELETE FROM outbox WHERE id = ?", [id])?;
    }
    Ok(())
}
