// Keeps a page up to date: it fetches the page again, and swaps in the part that the server marks as live.

const INTERVAL_MS = 2000;
const TIMEOUT_MS = 30000;

/** @returns {Promise<HTMLElement | null>} */
async function fetchLivePart() {
  const request = new AbortController();
  setTimeout(() => request.abort(), TIMEOUT_MS);
  const response = await fetch(location.href, { signal: request.signal });
  return new DOMParser().parseFromString(await response.text(), "text/html").getElementById("live");
}

/**
 * A swap would drop what the reader has selected, or reached with the keyboard.
 * @param {HTMLElement} part
 * @returns {boolean}
 */
function isInUse(part) {
  const selection = getSelection();
  const isSelected = selection !== null && !selection.isCollapsed && part.contains(selection.anchorNode);
  return isSelected || part.querySelector(":focus-visible, :active") !== null;
}

/** @returns {Promise<void>} */
async function refresh() {
  if (!document.hidden) {
    const fresh = await fetchLivePart().catch(() => null);
    const shown = document.getElementById("live");
    if (fresh && shown && !isInUse(shown) && !shown.isEqualNode(fresh)) {
      shown.replaceWith(fresh);
    }
    document.body.classList.toggle("disconnected", fresh === null);
  }
  setTimeout(refresh, INTERVAL_MS);
}

setTimeout(refresh, INTERVAL_MS);
