//! An order service: axum takes orders, and a payments worker charges for them. SIGTERM or Ctrl-C
//! stops it gracefully.
//!
//!     cargo run --example shop
//!     curl localhost:3000/orders --json '{"id": 1, "region": "eu", "cents": 1999}'
//!     curl localhost:3000/revenue

use std::{collections::HashMap, sync::Arc, time::Duration};

use anyhow::Result;
use axum::{
    Json, Router,
    extract::State,
    http::StatusCode,
    routing::{get, post},
};
use dotroute::{Bus, Message, permanent};
use serde::{Deserialize, Serialize};
use tokio::{
    signal::unix::{SignalKind, signal},
    sync::Mutex,
};

#[derive(Serialize, Deserialize)]
struct Order {
    id: u64,
    region: String,
    cents: u32,
}

/// Stands in for a database: what each order was charged.
type Ledger = Arc<Mutex<HashMap<u64, u32>>>;

#[derive(Clone)]
struct Shop {
    bus: Bus,
    ledger: Ledger,
}

impl Shop {
    async fn open(url: &str) -> Result<Self> {
        let (bus, ledger) = (dotroute::connect(url).await?, Ledger::default());
        let payments = bus.queue("shop-payments").bind("shop.order.eu").bind("shop.order.uk");
        payments.concurrency(8).handle_with(Arc::clone(&ledger), charge).await?;
        Ok(Self { bus, ledger })
    }
}

async fn charge(ledger: Ledger, order: Message<Order>) -> Result<()> {
    let Order { id, cents, .. } = order.into_body();
    if cents == 0 {
        anyhow::bail!(permanent(format!("order {id} has nothing to charge")));
    }
    // A message can come twice, so the order's id makes sure that it is charged once.
    ledger.lock().await.entry(id).or_insert(cents);
    Ok(())
}

async fn place(State(shop): State<Shop>, Json(order): Json<Order>) -> (StatusCode, String) {
    // `mandatory` turns a region that nobody charges for into an error.
    match shop.bus.publish(format!("shop.order.{}", order.region), &order).mandatory().await {
        Ok(receipt) => (StatusCode::ACCEPTED, receipt.id().to_string()),
        Err(error) if error.is_transient() => (StatusCode::SERVICE_UNAVAILABLE, error.to_string()),
        Err(error) => (StatusCode::UNPROCESSABLE_ENTITY, error.to_string()),
    }
}

async fn revenue(State(shop): State<Shop>) -> Json<u64> {
    Json(shop.ledger.lock().await.values().copied().map(u64::from).sum())
}

#[tokio::main]
async fn main() -> Result<()> {
    let setting = |name, default: &str| std::env::var(name).unwrap_or_else(|_| default.to_owned());
    let shop = Shop::open(&setting("DOTROUTE_URL", "mem://")).await?;
    let listener = tokio::net::TcpListener::bind(setting("LISTEN", "127.0.0.1:3000")).await?;
    let (mut terminate, mut interrupt) =
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    println!("listening on {}", listener.local_addr()?);

    let app = Router::new().route("/orders", post(place)).route("/revenue", get(revenue));
    let stop = async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    };
    axum::serve(listener, app.with_state(shop.clone())).with_graceful_shutdown(stop).await?;

    // No more orders come. A queue in memory ends with this process, so its backlog gets some time.
    match tokio::time::timeout(Duration::from_secs(5), shop.bus.idle()).await {
        Ok(rested) => rested?,
        Err(_) => eprintln!("orders are still queued; stopping all the same"),
    }
    let report = shop.bus.shutdown(Duration::from_secs(10)).await?;
    anyhow::ensure!(report.is_clean(), "stopped with work left: {report:?}");
    println!("stopped cleanly");
    Ok(())
}

#[cfg(test)]
#[tokio::test]
async fn each_order_is_charged_once_or_set_aside() -> Result<()> {
    let shop = Shop::open("mem://").await?;
    for (id, region, cents, status) in
        [(1, "eu", 500, 202), (1, "eu", 500, 202), (2, "uk", 0, 202), (3, "mars", 9, 422)]
    {
        let order = Order { id, region: region.to_owned(), cents };
        assert_eq!(place(State(shop.clone()), Json(order)).await.0, status);
    }
    shop.bus.idle().await?;

    assert_eq!(revenue(State(shop.clone())).await.0, 500);
    let dead = shop.bus.dead_letters("shop-payments").list(10).await?;
    assert_eq!((dead.len(), &*dead[0].failure.reason), (1, "order 2 has nothing to charge"));
    Ok(())
}
