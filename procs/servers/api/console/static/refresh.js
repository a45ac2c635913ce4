// Keeps the overview fresh, and says so when it cannot. On other pages, this only fills in a
// section that was still being counted, so that nothing typed into a form is lost.
"use strict";

const INTERVAL_MS = 10_000;
// While something is being counted, the wait starts at this and doubles.
const FIRST_WAIT_MS = 1_000;
const TIMEOUT_MS = 15_000;
// Text that is being copied stays where it is, but a forgotten selection must not freeze the page.
const MAX_HOLD_MS = 30_000;

const staleBanner = document.querySelector("#stale");
let shownAt = Date.now();
let wait = FIRST_WAIT_MS;
let timer;

function outdatedPart() {
  return staleBanner ? document.querySelector("main") : document.querySelector("[data-pending]")?.closest("section[id]");
}

function schedule() {
  clearTimeout(timer);
  timer = setTimeout(refresh, document.querySelector("[data-pending]") ? wait : INTERVAL_MS);
  wait = Math.min(2 * wait, INTERVAL_MS);
}

function show(part, page) {
  const fresh = page.getElementById(part.id);
  if (!fresh) return location.reload();
  const focused = part.contains(document.activeElement) && document.activeElement.getAttribute("href");
  part.replaceChildren(...fresh.childNodes);
  [...part.querySelectorAll("a")].find((link) => link.getAttribute("href") === focused)?.focus({preventScroll: true});
  shownAt = Date.now();
}

async function refresh() {
  const part = outdatedPart();
  if (!part) return;
  // A hidden tab costs the node nothing.
  if (!document.hidden) {
    try {
      const reply = await fetch(location.href, {signal: AbortSignal.timeout(TIMEOUT_MS)});
      if (reply.redirected) return location.reload();
      if (reply.status >= 500) throw new Error(reply.statusText);
      const page = new DOMParser().parseFromString(await reply.text(), "text/html");
      if (getSelection().isCollapsed || Date.now() > shownAt + MAX_HOLD_MS) show(part, page);
      document.title = page.title;
      staleBanner?.toggleAttribute("hidden", true);
    } catch {
      document.title = "No answer · logmq";
      staleBanner?.toggleAttribute("hidden", false);
    }
  }
  schedule();
}

document.addEventListener("visibilitychange", refresh);
schedule();
