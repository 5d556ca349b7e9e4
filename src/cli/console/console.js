// Keeps the page current. Everything works without it.
"use strict";

const isInUse = (region) =>
  region.contains(document.activeElement) ||
  region.querySelector("[open]") ||
  (!getSelection().isCollapsed && getSelection().containsNode(region, true));

// A request never moves or changes under the pointer, so a click approves what was read:
// one that has ended keeps its place, and a new one goes to the end.
function updateRequests(fresh) {
  for (const card of document.querySelectorAll("article")) {
    card.classList.toggle("over", !fresh.getElementById(card.id));
  }
  const list = document.getElementById("requests");
  for (const card of list ? fresh.querySelectorAll("article") : []) {
    if (document.getElementById(card.id)) continue;
    list.querySelector(".empty")?.remove();
    list.append(card);
  }
}

async function refresh() {
  const response = await fetch(location.href, { headers: { "X-Refresh": "1" } });
  if (!response.ok) throw new Error("refused");
  const fresh = new DOMParser().parseFromString(await response.text(), "text/html");
  if (!fresh.getElementById("unavailable") !== !document.getElementById("unavailable")) {
    return location.reload();
  }
  document.title = fresh.title;
  for (const region of document.querySelectorAll("[data-live]")) {
    const next = fresh.getElementById(region.id);
    if (next && next.innerHTML !== region.innerHTML && !isInUse(region)) region.replaceWith(next);
  }
  updateRequests(fresh);
}

// It never asks again after a failure: by then another program may have the port.
function follow() {
  const end = () => (document.getElementById("gone").hidden = false);
  setTimeout(() => refresh().then(follow, end), document.hidden ? 10000 : 2000);
}
follow();
