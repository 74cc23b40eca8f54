// Keeps the records page's results up to date, while its search runs and while new records arrive. The server sends them
// whole each time, and searches only for as long as the connection is open. A new connection begins the search again.

import { update } from "./live.js";

/** @param {HTMLElement} results */
function follow(results) {
  /** @type {EventSource | null} */
  let source = null;
  /** @type {HTMLElement | null} The latest results, if they came during a pause. */
  let heldBack = null;
  const { classList } = document.body;
  const isFollowing = () => results.dataset.stage === "following";

  function disconnect() {
    if (source) {
      source.close();
      source = null;
    }
    classList.remove("disconnected");
  }

  function connect() {
    source = new EventSource(`${location.origin}${location.pathname}/stream${location.search}`);
    source.onerror = () => classList.add("disconnected");
    source.onmessage = (event) => {
      classList.remove("disconnected");
      heldBack = new DOMParser().parseFromString(event.data, "text/html").getElementById("results");
      if (heldBack && heldBack.dataset.stage === "done") {
        classList.remove("halted");
        disconnect();
      }
      show();
      yieldIfHidden();
    };
  }

  function show() {
    if (heldBack && !classList.contains("halted")) {
      update(results, heldBack);
      heldBack = null;
      pauseForReader();
    }
  }

  // A record that is being read must not be pushed off the page.
  function pauseForReader() {
    if (isFollowing() && results.querySelector("details[open]")) {
      classList.add("halted");
    }
  }

  function stopOrResume() {
    if (!classList.toggle("halted")) {
      results.querySelectorAll("details").forEach((details) => (details.open = false));
      show();
      if (!source) {
        connect();
      }
    } else if (!isFollowing()) {
      disconnect();
    }
  }

  results.addEventListener("toggle", pauseForReader, { capture: true });
  results.addEventListener("click", (event) => {
    if (event.target instanceof Element && event.target.closest("#control")) {
      stopOrResume();
    }
  });
  // A browser opens only six connections to a node, so a hidden tab that only follows gives up its own.
  function yieldIfHidden() {
    if (document.hidden && isFollowing()) {
      disconnect();
      // To go on would be to search the whole topic again, which is for the reader to ask.
      if ("costly" in results.dataset) {
        classList.add("halted");
      }
    }
  }

  document.addEventListener("visibilitychange", () => {
    yieldIfHidden();
    if (!document.hidden && isFollowing() && !source && !classList.contains("halted")) {
      connect();
    }
  });
  connect();
}

const shown = document.getElementById("results");
if (shown && shown.dataset.stage !== "done") {
  follow(shown);
}
