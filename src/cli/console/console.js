// Keeps the page current. Everything works without it.
"use strict";

const ids = (page) => [...page.querySelectorAll("article")].map((card) => card.id).join();

async function refresh() {
  const response = await fetch(location.href, { headers: { "X-Refresh": "1" } });
  if (!response.ok) throw new Error("refused");
  const fresh = new DOMParser().parseFromString(await response.text(), "text/html");
  document.title = fresh.title;
  const regions = (page) => [...page.querySelectorAll("[data-live]")];
  const isBusy = (region) => region.contains(document.activeElement) || region.querySelector("[open]");
  for (const region of regions(document)) {
    const next = fresh.getElementById(region.id);
    if (next && next.innerHTML !== region.innerHTML && !isBusy(region)) region.replaceWith(next);
  }
  // A request never moves or changes under the pointer, so a click approves what was read.
  if (ids(fresh) !== ids(document)) {
    if (ids(document)) document.getElementById("stale").hidden = false;
    else location.reload();
  }
  if (!fresh.getElementById("unavailable") !== !document.getElementById("unavailable")) location.reload();
}

async function follow() {
  const isGone = await refresh().then(() => false, () => true);
  document.getElementById("gone").hidden = !isGone;
  setTimeout(follow, document.hidden ? 10000 : 2000);
}
setTimeout(follow, 2000);

// After a decision the next request takes its place, and a double click must not approve that one.
for (const button of document.querySelectorAll("button[value=approve]")) {
  button.disabled = true;
  setTimeout(() => (button.disabled = false), 700);
}
