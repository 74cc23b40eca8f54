// Keeps a page up to date: it fetches the page again, and brings the part that the server marks as live into line with
// it. Elements are changed in place, so that they keep the focus, their scroll position and whether they are open.

const INTERVAL_MS = 2000;
const TIMEOUT_MS = 30000;

/**
 * Tells which node of a fresh page stands for which of the shown one.
 * @param {Node} node
 * @returns {string}
 */
function identity(node) {
  if (!(node instanceof Element)) {
    return node.nodeName;
  }
  const link = node instanceof HTMLTableRowElement ? node.querySelector("a") : node;
  return [node.nodeName, node.id, node.classList[0], link && link.getAttribute("href")].join(" ");
}

/**
 * @param {Element} shown
 * @param {Element} fresh
 */
function copyAttributes(shown, fresh) {
  for (const name of new Set([...shown.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (name === "open" || value === shown.getAttribute(name)) {
      continue;
    }
    if (value === null) {
      shown.removeAttribute(name);
    } else {
      shown.setAttribute(name, value);
    }
  }
}

/**
 * Makes one node like another. A form stays as it is.
 * @param {Node} shown
 * @param {Node} fresh
 */
export function update(shown, fresh) {
  if (shown.isEqualNode(fresh) || shown instanceof HTMLFormElement) {
    return;
  }
  if (!(shown instanceof Element && fresh instanceof Element)) {
    shown.nodeValue = fresh.nodeValue;
    return;
  }
  copyAttributes(shown, fresh);
  const unused = [...shown.childNodes];
  const children = [...fresh.childNodes].map((child) => {
    const wanted = identity(child);
    const index = unused.findIndex((old) => identity(old) === wanted);
    if (index < 0) {
      return child;
    }
    const [kept] = unused.splice(index, 1);
    update(kept, child);
    return kept;
  });
  unused.forEach((old) => old.remove());
  arrange(shown, children);
}

/**
 * Puts children in order around the one that has the focus, since a node that is moved loses it.
 * @param {Element} parent
 * @param {Node[]} children
 */
function arrange(parent, children) {
  children.forEach((child, index) => {
    while (parent.childNodes[index] !== child) {
      if (child.contains(document.activeElement)) {
        parent.append(parent.childNodes[index]);
      } else {
        parent.insertBefore(child, parent.childNodes[index] || null);
      }
    }
  });
}

/**
 * Whether the reader has text selected in a part, or is pressing on it.
 * @param {HTMLElement} part
 * @returns {boolean}
 */
function isInUse(part) {
  const selection = getSelection();
  const isSelected = selection !== null && !selection.isCollapsed && part.contains(selection.anchorNode);
  return isSelected || part.querySelector(":active") !== null;
}

/** @returns {boolean} */
function isPaused() {
  return document.hidden || document.body.classList.contains("paused");
}

/**
 * @param {HTMLElement} shown
 * @returns {Promise<void>}
 */
async function refresh(shown) {
  const request = new AbortController();
  setTimeout(() => request.abort(), TIMEOUT_MS);
  // An address with a login in it, as the page may have been opened by, cannot be fetched.
  const response = await fetch(location.origin + location.pathname + location.search, { signal: request.signal });
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  const fresh = page.querySelector("main > .stack");
  if (fresh === null) {
    throw new Error("the answer is not the console's");
  } else if (response.ok && "failed" in shown.dataset) {
    location.reload();
  } else if (!isPaused() && !isInUse(shown)) {
    // An error takes the place of the body alone, so the page can come back without being loaded again.
    fresh.id = shown.id;
    fresh.toggleAttribute("data-failed", "failed" in shown.dataset);
    update(shown, fresh);
  }
}

/**
 * @param {HTMLElement} shown
 * @returns {Promise<void>}
 */
async function keepLive(shown) {
  for (;;) {
    await new Promise((resolve) => setTimeout(resolve, INTERVAL_MS));
    if (!isPaused()) {
      const isLost = await refresh(shown).then(() => false, () => true);
      document.body.classList.toggle("disconnected", isLost);
    }
  }
}

const live = document.getElementById("live");
const pulse = document.querySelector(".pulse");
if (live && pulse) {
  pulse.addEventListener("click", () => {
    pulse.textContent = document.body.classList.toggle("paused") ? "Paused" : "Live";
  });
  keepLive(live);
}
