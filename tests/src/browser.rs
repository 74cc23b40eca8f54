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
use serde_json::{Value, json};

use crate::{Cluster, Login, Process, require, until};

/// The browser, unless `CHROMIUM` names another build of it.
const PROGRAM: &str = "chromium-headless-shell";
/// Chromium's sandbox is off, since it does not start for root, as CI may be. The browser is shown only our own pages.
const FLAGS: &str = "--headless --no-sandbox --remote-debugging-pipe --disable-gpu --disable-dev-shm-usage \
                     --no-proxy-server --disable-background-networking --disable-component-update \
                     --hide-scrollbars --window-size=1280,860";
/// Names under `.test` stand for other sites, and for a name that has been rebound to the node's address.
const ONLY_LOOPBACK: &str = "--host-resolver-rules=MAP *.test 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1";
const PHONE_WIDTH: u32 = 390;
const TIMEOUT: Duration = Duration::from_secs(120);

pub struct Browser {
    process: Process,
    commands: File,
    messages: Receiver<Value>,
    last_id: u64,
    session: Option<String>,
    /// What is typed into the dialog that asks for a login.
    login: Option<Login>,
    /// Uncaught exceptions, and whatever the Content-Security-Policy refused.
    pub errors: Vec<Value>,
}

impl Browser {
    pub fn start(cluster: &Cluster) -> Self {
        let program = std::env::var("CHROMIUM").unwrap_or_else(|_| PROGRAM.into());
        require(&format!("{program} --version"));
        let directory = tempfile::tempdir_in(cluster.path("")).unwrap().keep();
        let pipes = ["to-browser", "from-browser"].map(|name| directory.join(name));
        assert!(Command::new("mkfifo").args(&pipes).status().unwrap().success());
        let mut command = Command::new("sh");
        command.args(["-c", r#"exec 3<"$1" 4>"$2"; shift 2; exec "$@""#, "sh"]).args(&pipes);
        command.arg(program).args(FLAGS.split(' ')).arg(ONLY_LOOPBACK);
        let process =
            cluster.spawn_program(command.arg(format!("--user-data-dir={}", directory.join("profile").display())));
        let (commands, replies) = (File::create(&pipes[0]).unwrap(), BufReader::new(File::open(&pipes[1]).unwrap()));
        let (sender, messages) = channel();
        let mut parsed = replies.split(0).map_while(Result::ok).flat_map(|message| serde_json::from_slice(&message));
        std::thread::spawn(move || parsed.try_for_each(|message| sender.send(message)));

        let mut browser =
            Self { process, commands, messages, last_id: 0, session: None, login: None, errors: Vec::new() };
        let target = browser.call("Target.createTarget", json!({ "url": "about:blank" })).unwrap();
        let attached =
            browser.call("Target.attachToTarget", json!({ "targetId": target["targetId"], "flatten": true }));
        browser.session = attached.unwrap()["sessionId"].as_str().map(String::from);
        ["Log.enable", "Runtime.enable"].into_iter().for_each(|method| _ = browser.call(method, json!({})).unwrap());
        browser
    }

    /// Answers the next request for a login. The browser then remembers it, and sends it by itself.
    pub fn log_in(&mut self, login: Login) {
        self.login = Some(login);
        self.call("Fetch.enable", json!({ "handleAuthRequests": true })).unwrap();
    }

    #[track_caller]
    pub fn open(&mut self, address: SocketAddr, path: &str) {
        self.visit(&format!("http://{address}{path}"));
    }

    /// Goes to a URL, and waits until its page has loaded.
    #[track_caller]
    pub fn visit(&mut self, url: &str) {
        self.leave_by(|browser| _ = browser.call("Page.navigate", json!({ "url": url })).unwrap());
    }

    /// Does something that leads to another page, and waits until that has loaded.
    #[track_caller]
    pub fn leave_by(&mut self, act: impl FnOnce(&mut Self)) {
        until("the page is marked", || self.evaluate("window.isLeft = true"));
        act(self);
        self.wait_for("!window.isLeft && document.readyState === 'complete'");
    }

    /// Waits until a script gives `true`.
    #[track_caller]
    pub fn wait_for(&mut self, script: &str) {
        until(script, || {
            ensure!(self.evaluate(script)? == true, "the page says {}", self.evaluate("document.body.innerText")?);
            Ok(())
        });
    }

    /// Waits until the visible text of some element that `selector` matches has `text` in it. Any run of white space counts
    /// as one space.
    #[track_caller]
    pub fn see(&mut self, selector: &str, text: &str) {
        let script = format!(
            "[...document.querySelectorAll({selector:?})].filter(e => e.checkVisibility()).map(e => e.innerText)"
        );
        until(&format!("{selector} shows {text:?}"), || {
            let shown = self.evaluate(&script)?;
            let mut texts = shown.as_array().into_iter().flatten().filter_map(Value::as_str);
            let words = |text: &str| Vec::from_iter(text.split_whitespace()).join(" ");
            ensure!(texts.any(|shown| words(shown).contains(&words(text))), "it shows {shown}");
            Ok(())
        });
    }

    /// How many elements match a selector.
    pub fn count(&mut self, selector: &str) -> u64 {
        self.evaluate(&format!("document.querySelectorAll({selector:?}).length")).unwrap().as_u64().unwrap()
    }

    #[track_caller]
    pub fn click(&mut self, selector: &str) {
        let script = format!("document.querySelector({selector:?}).click()");
        until(&format!("{selector} is clicked"), || self.evaluate(&script));
    }

    /// Clicks the link or button of the page's content that has this text, and waits for the page that it leads to.
    #[track_caller]
    pub fn follow(&mut self, text: &str) {
        let script = format!(
            "[...document.querySelectorAll('main :is(a, button)')].find(e => e.innerText === {}).click()",
            json!(text)
        );
        self.leave_by(|browser| _ = until(&format!("{text:?} is clicked"), || browser.evaluate(&script)));
    }

    /// Types over what a form's field holds, or picks one of its options.
    #[track_caller]
    pub fn fill(&mut self, name: &str, text: &str) {
        let field = format!("document.getElementsByName({name:?})[0]");
        if self.evaluate(&format!("{field}.tagName")).unwrap() == "SELECT" {
            self.evaluate(&format!("{field}.value = {}", json!(text))).unwrap();
        } else {
            self.evaluate(&format!("{field}.focus(); {field}.value = ''")).unwrap();
            self.type_text(text);
        }
        assert_eq!(self.value(name), text, "{name} cannot be filled");
    }

    /// What a form's field holds.
    pub fn value(&mut self, name: &str) -> Value {
        self.evaluate(&format!("document.getElementsByName({name:?})[0].value")).unwrap()
    }

    /// Types into whatever has the focus.
    pub fn type_text(&mut self, text: &str) {
        self.call("Input.insertText", json!({ "text": text })).unwrap();
    }

    /// Presses `Tab`, `Enter` or `ArrowRight`.
    pub fn press(&mut self, key: &str) {
        let (code, text) = match key {
            "Tab" => (9, ""),
            "Enter" => (13, "\r"),
            "ArrowRight" => (39, ""),
            other => panic!("the code of {other} is not known"),
        };
        for phase in ["keyDown", "keyUp"] {
            let event = json!({ "type": phase, "key": key, "windowsVirtualKeyCode": code, "text": text });
            self.call("Input.dispatchKeyEvent", event).unwrap();
        }
    }

    /// Presses Tab until the focus is on an element that matches a selector, and checks that the focus shows.
    #[track_caller]
    pub fn tab_to(&mut self, selector: &str) {
        let is_there = format!("document.activeElement.matches({selector:?})");
        let has_arrived = (0..100).any(|_| {
            self.press("Tab");
            self.evaluate(&is_there).unwrap() == true
        });
        assert!(has_arrived, "Tab does not reach {selector}");
        assert_ne!(self.evaluate("getComputedStyle(document.activeElement).outlineStyle").unwrap(), "none");
    }

    /// Makes the window as narrow as a phone's, for this page and the next ones.
    pub fn narrow(&mut self) {
        let metrics = json!({ "width": PHONE_WIDTH, "height": 844, "deviceScaleFactor": 1, "mobile": false });
        self.call("Emulation.setDeviceMetricsOverride", metrics).unwrap();
    }

    /// Checks that the page is no wider than the window, that each control has a name, and that the keyboard can reach
    /// each part that scrolls.
    #[track_caller]
    pub fn assert_usable(&mut self) {
        let faults = self.evaluate(
            "[
                document.documentElement.scrollWidth > document.documentElement.clientWidth && 'the page overflows',
                ...[...document.querySelectorAll('input:not([type=hidden]), select, textarea')]
                    .filter(e => !e.labels.length && !e.ariaLabel).map(e => `${e.name} has no label`),
                ...[...document.querySelectorAll('body *')]
                    .filter(e => e.scrollWidth > e.clientWidth && getComputedStyle(e).overflowX === 'auto')
                    .filter(e => e.tabIndex < 0).map(e => `${e.className} scrolls, and takes no focus`),
            ].filter(Boolean)",
        );
        assert_eq!(faults.unwrap(), json!([]), "at {}", self.evaluate("location.href").unwrap());
    }

    pub fn evaluate(&mut self, script: &str) -> anyhow::Result<Value> {
        let outcome = self
            .call("Runtime.evaluate", json!({ "expression": script, "returnByValue": true, "awaitPromise": true }))?;
        ensure!(outcome["exceptionDetails"].is_null(), "{outcome}");
        Ok(outcome["result"]["value"].clone())
    }

    /// Saves the page in light and dark, if `SCREENSHOTS` names a directory for them.
    pub fn screenshot(&mut self, name: &str) {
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
        let id = self.send(method, params)?;
        loop {
            let message = self.messages.recv_timeout(TIMEOUT).with_context(|| self.process.output())?;
            if message["id"] == id {
                ensure!(message["error"].is_null(), "{message}");
                return Ok(message["result"].clone());
            }
            self.handle_event(message)?;
        }
    }

    fn send(&mut self, method: &str, params: Value) -> anyhow::Result<u64> {
        self.last_id += 1;
        let mut command = json!({ "id": self.last_id, "method": method, "params": params });
        self.session.iter().for_each(|session| command["sessionId"] = session.as_str().into());
        self.commands.write_all(format!("{command}\0").as_bytes())?;
        Ok(self.last_id)
    }

    fn handle_event(&mut self, event: Value) -> anyhow::Result<()> {
        let request = &event["params"]["requestId"];
        match event["method"].as_str().unwrap_or_default() {
            "Fetch.requestPaused" => _ = self.send("Fetch.continueRequest", json!({ "requestId": request }))?,
            "Fetch.authRequired" => {
                let answer = self.login.take().map_or(json!({ "response": "CancelAuth" }), |login| {
                    json!({ "response": "ProvideCredentials", "username": login.user, "password": login.password })
                });
                self.send("Fetch.continueWithAuth", json!({ "requestId": request, "authChallengeResponse": answer }))?;
            }
            "Runtime.exceptionThrown" => self.errors.push(event),
            "Log.entryAdded" if event["params"]["entry"]["source"] == "security" => self.errors.push(event),
            _ => {}
        }
        Ok(())
    }
}

impl Drop for Browser {
    /// Closes the browser. If it were killed, its helpers would go on writing to a directory that is being removed.
    fn drop(&mut self) {
        self.session = None;
        let _ = self.call("Browser.close", json!({}));
    }
}
