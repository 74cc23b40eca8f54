// Keeps the records page's results up to date, while its search runs and while new records arrive. The server sends them
// whole each time, and searches only for as long as the connection is open.

import { update } from "./live.js";

/** @param {HTMLElement} results */
function follow(results) {
  /** @type {EventSource | null} */
  let source = null;
  const isHalted = () => document.body.classList.contains("halted");
  const isFollowing = () => results.dataset.stage === "following";

  function disconnect() {
    if (source) {
      source.close();
      source = null;
    }
    document.body.classList.remove("disconnected");
  }

  function connect() {
    disconnect();
    source = new EventSource(`${location.origin}${location.pathname}/stream${location.search}`);
    source.onerror = () => document.body.classList.add("disconnected");
    source.onmessage = (event) => {
      document.body.classList.remove("disconnected");
      const fresh = new DOMParser().parseFromString(event.data, "text/html").getElementById("results");
      if (fresh) {
        update(results, fresh);
      }
      if (results.dataset.stage === "done" || (isFollowing() && (document.hidden || isBeingRead()))) {
        halt(!document.hidden && isFollowing());
      }
    };
  }

  /** @param {boolean} untilResumed */
  function halt(untilResumed) {
    disconnect();
    document.body.classList.toggle("halted", untilResumed);
  }

  function isBeingRead() {
    return results.querySelector("details[open]") !== null;
  }

  results.addEventListener("click", (event) => {
    if (!(event.target instanceof Element && event.target.closest("#control"))) {
      return;
    }
    if (isHalted()) {
      results.querySelectorAll("details").forEach((details) => (details.open = false));
      document.body.classList.remove("halted");
      connect();
    } else {
      halt(true);
    }
  });

  // A record that is being read must not be pushed off the page.
  results.addEventListener("toggle", () => isFollowing() && isBeingRead() && halt(true), { capture: true });

  // A browser opens only six connections to a node, which hidden tabs would use up.
  document.addEventListener("visibilitychange", () => {
    if (isFollowing() && !isHalted()) {
      (document.hidden ? disconnect : connect)();
    }
  });

  connect();
}

const shown = document.getElementById("results");
if (shown && shown.dataset.stage !== "done") {
  follow(shown);
}
