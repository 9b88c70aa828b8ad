//! Headless Chromium, driven by the DevTools protocol over a pipe: JSON texts that end in a zero byte.

use std::{env, process::Stdio};

use anyhow::{Context, Result, bail, ensure};
use dotroute_testkit::{eventually, in_time};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    process::{Child, ChildStdin, ChildStdout, Command},
    sync::{Mutex, MutexGuard},
};

const FLAGS: [&str; 9] = [
    "--headless",
    "--remote-debugging-pipe",
    "--window-size=1360,1400",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
];

/// Chromium wants the pipe on descriptors 3 and 4, and will not start as root in its sandbox.
const LAUNCH: &str = r#"[ "$(id -u)" = 0 ] && set -- "$@" --no-sandbox
exec "$@" 3<&0 4>&1 </dev/null >&2"#;

/// Browsers that start together starve each other on a small machine.
static TURN: Mutex<()> = Mutex::const_new(());

pub(crate) struct Browser {
    process: Child,
    requests: ChildStdin,
    answers: BufReader<ChildStdout>,
    session: Value,
    calls: u64,
    /// Uncaught exceptions, and breaches of the content security policy.
    faults: Vec<Value>,
    profile: TempDir,
    _turn: MutexGuard<'static, ()>,
}

impl Browser {
    /// Opens the dashboard at `url`, and waits until it is live.
    pub(crate) async fn open(url: &str) -> Result<Self> {
        let (_turn, profile) = (TURN.lock().await, TempDir::new()?);
        let log = profile.path().join("stderr");
        let program = env::var("DOTROUTE_CHROMIUM").unwrap_or_else(|_| "chromium".to_owned());
        let mut process = Command::new("sh")
            .args(["-c", LAUNCH, "sh", &program])
            .args(FLAGS)
            .arg(format!("--user-data-dir={}", profile.path().display()))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(std::fs::File::create(&log)?)
            .kill_on_drop(true)
            .spawn()?;
        let requests = process.stdin.take().context("no pipe")?;
        let answers = BufReader::new(process.stdout.take().context("no pipe")?);
        let (session, calls, faults) = Default::default();
        let mut browser =
            Self { process, requests, answers, session, calls, faults, profile, _turn };

        let tab = browser.call("Target.createTarget", json!({ "url": "about:blank" })).await;
        let tab = tab.with_context(|| {
            let log = std::fs::read_to_string(log).unwrap_or_default();
            format!("cannot start {program}; install it, or name it in DOTROUTE_CHROMIUM\n{log}")
        })?;
        let attach = json!({ "targetId": tab["targetId"], "flatten": true });
        browser.session = browser.call("Target.attachToTarget", attach).await?["sessionId"].take();
        browser.call("Runtime.enable", json!({})).await?;
        browser.call("Log.enable", json!({})).await?;
        browser.call("Page.navigate", json!({ "url": url })).await?;
        browser.shows("#pause", "Live").await?;
        Ok(browser)
    }

    pub(crate) async fn call(&mut self, method: &str, params: Value) -> Result<Value> {
        self.calls += 1;
        let mut request = json!({ "id": self.calls, "method": method, "params": params });
        if !self.session.is_null() {
            request["sessionId"] = self.session.clone();
        }
        self.requests.write_all(format!("{request}\0").as_bytes()).await?;
        loop {
            let mut text = Vec::new();
            in_time(method, self.answers.read_until(0, &mut text)).await??;
            ensure!(text.pop() == Some(0), "the browser has ended");
            let mut answer: Value = serde_json::from_slice(&text)?;
            if answer["id"] == self.calls {
                ensure!(answer["error"].is_null(), "{method}: {}", answer["error"]);
                return Ok(answer["result"].take());
            }
            let is_breach = answer["params"]["entry"]["source"] == "security";
            if is_breach || answer["method"] == "Runtime.exceptionThrown" {
                self.faults.push(answer);
            }
        }
    }

    /// The value of `function` applied to the list of elements that match `selector`.
    pub(crate) async fn with(&mut self, selector: &str, function: &str) -> Result<Value> {
        let expression =
            format!("({function})([...document.querySelectorAll({})])", json!(selector));
        let request = json!({ "expression": expression, "returnByValue": true });
        let mut answer = self.call("Runtime.evaluate", request).await?;
        if let Some(exception) = answer.get("exceptionDetails") {
            bail!("{selector}: {exception}");
        }
        Ok(answer["result"]["value"].take())
    }

    /// The text of each visible element that matches.
    pub(crate) async fn texts(&mut self, selector: &str) -> Result<Vec<String>> {
        let texts = "all => all.filter(e => e.checkVisibility()).map(e => e.textContent)";
        Ok(serde_json::from_value(self.with(selector, texts).await?)?)
    }

    pub(crate) async fn count(&mut self, selector: &str) -> Result<u64> {
        self.with(selector, "all => all.length").await?.as_u64().context("not a count")
    }

    /// Waits until a visible element that matches has `text` in it.
    pub(crate) async fn shows(&mut self, selector: &str, text: &str) -> Result<()> {
        let mut seen = Vec::new();
        let what = format!("{text:?} in {selector}");
        let shown = eventually(&what, async || {
            seen = self.texts(selector).await?;
            Ok(seen.iter().any(|seen| seen.contains(text)))
        });
        shown.await.with_context(|| format!("saw {seen:?}, with faults {:?}", self.faults))
    }

    pub(crate) async fn click(&mut self, selector: &str) -> Result<()> {
        self.with(selector, "([first]) => first.click()").await.map(drop)
    }

    /// Replaces the text of an input, as the keyboard would.
    pub(crate) async fn type_in(&mut self, selector: &str, text: &str) -> Result<()> {
        self.with(selector, "([input]) => { input.focus(); input.select() }").await?;
        self.call("Input.insertText", json!({ "text": text })).await.map(drop)
    }

    /// Focuses the first element that matches, and presses Enter.
    pub(crate) async fn enter(&mut self, selector: &str) -> Result<()> {
        self.with(selector, "([first]) => first.focus()").await?;
        let key = json!({ "type": "keyDown", "key": "Enter", "text": "\r" });
        self.call("Input.dispatchKeyEvent", key).await.map(drop)
    }

    /// Ends the browser, and fails if the page ever threw or breached its policy.
    pub(crate) async fn close(mut self) -> Result<()> {
        drop(self.requests);
        in_time("the browser to end", self.process.wait()).await??;
        drop(self.profile);
        ensure!(self.faults.is_empty(), "the page had faults: {:?}", self.faults);
        Ok(())
    }
}
