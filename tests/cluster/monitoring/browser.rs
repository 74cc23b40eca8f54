//! Headless Chromium, driven by its DevTools protocol over a pair of pipes. It can reach nothing but loopback.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::net::SocketAddr;
use std::path::Path;
use std::process::Command;
use std::sync::mpsc::{Receiver, channel};
use std::time::Duration;

use anyhow::{Context, ensure};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use raftsman_tests::{Cluster, Process, require, until};
use serde_json::{Value, json};

/// The browser, unless `CHROMIUM` names another build of it.
const PROGRAM: &str = "chromium-headless-shell";
/// Chromium's sandbox is off, since it does not start for root, as CI may be. The browser is shown only the console.
const FLAGS: &str = "--headless --no-sandbox --remote-debugging-pipe --disable-gpu --disable-dev-shm-usage \
                     --no-proxy-server --disable-background-networking --disable-component-update \
                     --hide-scrollbars --window-size=1280,860";
const ONLY_LOOPBACK: &str = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1";
const TIMEOUT: Duration = Duration::from_secs(120);

pub(super) struct Browser {
    process: Process,
    commands: File,
    messages: Receiver<Value>,
    last_id: u64,
    session: Option<String>,
    /// Uncaught exceptions, and whatever the Content-Security-Policy refused.
    pub(super) errors: Vec<Value>,
}

impl Browser {
    pub(super) fn start(cluster: &Cluster) -> Self {
        let program = std::env::var("CHROMIUM").unwrap_or_else(|_| PROGRAM.into());
        require(&format!("{program} --version"));
        let pipes = ["to-browser", "from-browser"].map(|name| cluster.path(name));
        assert!(Command::new("mkfifo").args(&pipes).status().unwrap().success());
        let mut command = Command::new("sh");
        command.args(["-c", r#"exec 3<"$1" 4>"$2"; shift 2; exec "$@""#, "sh"]).args(&pipes);
        command.arg(program).args(FLAGS.split(' ')).arg(ONLY_LOOPBACK);
        let process =
            cluster.spawn_program(command.arg(format!("--user-data-dir={}", cluster.path("browser").display())));
        let (commands, replies) = (File::create(&pipes[0]).unwrap(), BufReader::new(File::open(&pipes[1]).unwrap()));
        let (sender, messages) = channel();
        let mut parsed = replies.split(0).map_while(Result::ok).flat_map(|message| serde_json::from_slice(&message));
        std::thread::spawn(move || parsed.try_for_each(|message| sender.send(message)));

        let mut browser = Self { process, commands, messages, last_id: 0, session: None, errors: Vec::new() };
        let target = browser.call("Target.createTarget", json!({ "url": "about:blank" })).unwrap();
        let attached =
            browser.call("Target.attachToTarget", json!({ "targetId": target["targetId"], "flatten": true }));
        browser.session = attached.unwrap()["sessionId"].as_str().map(String::from);
        ["Log.enable", "Runtime.enable"].into_iter().for_each(|method| _ = browser.call(method, json!({})).unwrap());
        browser
    }

    pub(super) fn open(&mut self, address: SocketAddr, path: &str) {
        self.call("Page.navigate", json!({ "url": format!("http://{address}{path}") })).unwrap();
    }

    /// Waits until the visible text of some element that `selector` matches has `text` in it.
    #[track_caller]
    pub(super) fn see(&mut self, selector: &str, text: &str) {
        let script = format!(
            "[...document.querySelectorAll({selector:?})].filter(e => e.checkVisibility()).map(e => e.innerText)"
        );
        until(&format!("{selector} shows {text:?}"), || {
            let shown = self.evaluate(&script)?;
            let mut texts = shown.as_array().into_iter().flatten().filter_map(Value::as_str);
            ensure!(texts.any(|shown| shown.contains(text)), "it shows {shown}");
            Ok(())
        });
    }

    #[track_caller]
    pub(super) fn click(&mut self, selector: &str) {
        let script = format!("document.querySelector({selector:?}).click()");
        until(&format!("{selector} is clicked"), || self.evaluate(&script));
    }

    pub(super) fn evaluate(&mut self, script: &str) -> anyhow::Result<Value> {
        let outcome = self.call("Runtime.evaluate", json!({ "expression": script, "returnByValue": true }))?;
        ensure!(outcome["exceptionDetails"].is_null(), "{outcome}");
        Ok(outcome["result"]["value"].clone())
    }

    /// Saves the page in light and dark, if `SCREENSHOTS` names a directory for them.
    pub(super) fn screenshot(&mut self, name: &str) {
        let Some(directory) = std::env::var_os("SCREENSHOTS") else { return };
        for scheme in ["light", "dark"] {
            let features = json!({ "features": [{ "name": "prefers-color-scheme", "value": scheme }] });
            self.call("Emulation.setEmulatedMedia", features).unwrap();
            let shot = self.call("Page.captureScreenshot", json!({})).unwrap();
            let image = STANDARD.decode(shot["data"].as_str().unwrap()).unwrap();
            fs::write(Path::new(&directory).join(format!("{name}-{scheme}.png")), image).unwrap();
        }
    }

    fn call(&mut self, method: &str, params: Value) -> anyhow::Result<Value> {
        self.last_id += 1;
        let mut command = json!({ "id": self.last_id, "method": method, "params": params });
        self.session.iter().for_each(|session| command["sessionId"] = session.as_str().into());
        self.commands.write_all(format!("{command}\0").as_bytes())?;
        loop {
            let message = self.messages.recv_timeout(TIMEOUT).with_context(|| self.process.output())?;
            if message["id"] == self.last_id {
                ensure!(message["error"].is_null(), "{message}");
                return Ok(message["result"].clone());
            }
            if message["method"] == "Runtime.exceptionThrown" || message["params"]["entry"]["source"] == "security" {
                self.errors.push(message);
            }
        }
    }
}

impl Drop for Browser {
    /// Closes the browser. If it were killed, its helpers would go on writing to a directory that is being removed.
    fn drop(&mut self) {
        self.session = None;
        let _ = self.call("Browser.close", json!({}));
    }
}
