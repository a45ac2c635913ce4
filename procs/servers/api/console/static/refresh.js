// Keeps the overview fresh without moving the reader's place, and says so when it cannot.
"use strict";

const INTERVAL_MS = 10_000;
const WHILE_COUNTING_MS = 1_500;
const TIMEOUT_MS = 15_000;

let timer;

function schedule() {
  clearTimeout(timer);
  timer = setTimeout(refresh, document.querySelector("[data-pending]") ? WHILE_COUNTING_MS : INTERVAL_MS);
}

function show(page) {
  const main = document.querySelector("main");
  const focused = main.contains(document.activeElement) && document.activeElement.getAttribute("href");
  main.replaceChildren(...page.querySelector("main").childNodes);
  document.title = page.title;
  [...main.querySelectorAll("a")].find((link) => link.getAttribute("href") === focused)?.focus({preventScroll: true});
}

async function refresh() {
  // A hidden tab costs the node nothing, and text that is being copied must stay where it is.
  if (!document.hidden && getSelection().isCollapsed) {
    try {
      const reply = await fetch(location.href, {signal: AbortSignal.timeout(TIMEOUT_MS)});
      if (reply.redirected) return location.reload();
      if (reply.status >= 500) throw new Error(reply.statusText);
      show(new DOMParser().parseFromString(await reply.text(), "text/html"));
      document.querySelector("#stale").hidden = true;
    } catch {
      document.querySelector("#stale").hidden = false;
      document.title = "No answer · logmq";
    }
  }
  schedule();
}

document.addEventListener("visibilitychange", refresh);
schedule();
