// Keeps the page current, and decides calls in place. Everything works without it.
//
// A card never moves, grows or shrinks, so a click decides the call that was read. Only
// "Clear finished" takes cards away, and that button lies above them all.
"use strict";

const byId = (id) => document.getElementById(id);
const PATIENCE = 30_000;
// After a form that failed, the address is the form's.
const address = document.body.dataset.page + location.search;

// How many forms are on their way, and how many have begun or ended. An answer that was asked
// for before either could show a decided call as waiting.
let posting = 0;
let posts = 0;
let wake = () => {};

// A form's `id` property is its field of that name, if it has one.
const idOf = (node) => node.getAttribute?.("id") ?? "";

// Makes `old` the same as `next`, and keeps what the operator has opened, typed or selected.
function morph(old, next) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.data !== next.data) old.data = next.data;
    return;
  }
  for (const name of new Set([...old.getAttributeNames(), ...next.getAttributeNames()])) {
    const value = next.getAttribute(name);
    if (name === "open" || value === old.getAttribute(name)) continue;
    if (value === null) old.removeAttribute(name);
    else old.setAttribute(name, value);
  }
  const wanted = [...next.childNodes];
  const ids = new Set(wanted.map(idOf));
  for (const node of [...old.children]) if (idOf(node) && !ids.has(idOf(node))) node.remove();
  let place = old.firstChild;
  for (const node of wanted) {
    // What has an id stays that thing: an open question about one agent never turns into another's.
    const own = idOf(node) && byId(idOf(node));
    if (own?.parentNode === old) place = removeUpTo(place, own);
    if (place?.nodeName === node.nodeName && idOf(place) === idOf(node)) {
      morph(place, node);
      place = place.nextSibling;
    } else {
      old.insertBefore(node, place);
    }
  }
  removeUpTo(place, null);
}

function removeUpTo(place, end) {
  while (place && place !== end) {
    const stale = place;
    place = place.nextSibling;
    stale.remove();
  }
  return place;
}

const statusOf = (card) => card.querySelector("[role=status]");

// The focus stays in the card, where a repeated key does nothing.
function show(card, state, text) {
  const hadFocus = card.querySelector("footer").contains(document.activeElement);
  if (statusOf(card).textContent !== text) statusOf(card).textContent = text;
  if (card.dataset.state === state) return;
  card.dataset.state = state;
  if (hadFocus && state !== "waiting") statusOf(card).focus({ preventScroll: true });
}

function updateCards(list, fresh) {
  if (!fresh) return;
  const next = new Map([...fresh.querySelectorAll("article")].map((card) => [card.id, card]));
  for (const card of list.querySelectorAll("article")) {
    const now = next.get(card.id);
    next.delete(card.id);
    if (now) show(card, now.dataset.state, statusOf(now).textContent);
    else show(card, "dismissed", "Dismissed.");
  }
  if (!list.querySelector("article")) list.replaceChildren(...fresh.childNodes);
  else list.append(...next.values());
}

async function ask(url, options) {
  const response = await fetch(url, { signal: AbortSignal.timeout(PATIENCE), ...options });
  if (!response.ok && response.type !== "opaqueredirect") throw new Error("refused");
  return response.text();
}

// By now another program may have the console's port, and it must not get the cookie or the path.
async function checkProof() {
  const bytes = (text) => new TextEncoder().encode(text);
  const challenge = crypto.randomUUID();
  const anonymous = { credentials: "omit", referrerPolicy: "no-referrer" };
  const proof = (await ask(`/proof?${challenge}`, anonymous)).match(/\w\w/g);
  const token = bytes(document.querySelector("meta[name=token]").content);
  const hmac = { name: "HMAC", hash: "SHA-256" };
  const key = await crypto.subtle.importKey("raw", token, hmac, false, ["verify"]);
  const mac = Uint8Array.from(proof, (pair) => parseInt(pair, 16));
  if (!(await crypto.subtle.verify(hmac, key, mac, bytes(challenge)))) throw new Error("a stranger");
}

async function refresh() {
  if (!byId("lost").hidden) await checkProof();
  const postsBefore = posts;
  const text = await ask(address, { headers: { "X-Refresh": "1" } });
  const fresh = new DOMParser().parseFromString(text, "text/html");
  byId("lost").hidden = true;
  document.title = fresh.title;
  for (const region of document.querySelectorAll("[data-live]")) {
    const next = fresh.getElementById(region.id);
    if (next) morph(region, next);
  }
  if (byId("requests") && !posting && posts === postsBefore) {
    updateCards(byId("requests"), fresh.getElementById("requests"));
  }
}

async function follow() {
  for (;;) {
    const [began, postsBefore] = [performance.now(), posts];
    await refresh().catch(() => (byId("lost").hidden = false));
    if (posts !== postsBefore && !posting) continue;
    // A page that searches a long log is asked for less often.
    const isWell = byId("lost").hidden && byId("trouble").hidden;
    const effort = isWell ? Math.min(10 * (performance.now() - began), 15_000) : 0;
    const isBusy = isWell && document.querySelector("[data-state=deciding]");
    const pause = Math.max(effort, document.hidden ? 10_000 : isBusy ? 400 : 2000);
    await new Promise((resolve) => setTimeout((wake = resolve), pause));
  }
}

// At once, and not when the console answers: by then the pointer may be on its way to a card.
function clearFinished() {
  const isFinished = (card) => ["done", "refused", "dismissed"].includes(card.dataset.state);
  const cards = [...document.querySelectorAll("article")].filter(isFinished);
  for (const card of cards) card.remove();
  return cards.map((card) => card.id).join(",");
}

async function submit(event) {
  const form = event.target;
  const [card, action] = [form.closest("article"), form.getAttribute("action")];
  if (!byId("lost").hidden) return event.preventDefault();
  if (action !== "decide" && action !== "dismiss") return;
  event.preventDefault();
  if (action === "decide" && card.dataset.state !== "waiting") return;
  const body = new URLSearchParams(new FormData(form, event.submitter));
  if (action === "decide") show(card, "deciding", "Waiting for the answer…");
  else if (card) show(card, "dismissed", "Dismissed.");
  else body.set("id", clearFinished());
  if (!body.get("id")) return;
  posting++, posts++;
  try {
    await ask(action, { method: "POST", body, redirect: "manual" });
  } catch {
    if (action === "decide") show(card, "failed", "The console did not answer, and may have acted.");
  }
  posting--, posts++;
  wake();
}

async function copy({ target }) {
  await navigator.clipboard.writeText(byId("proposal").textContent);
  target.textContent = "Copied";
}

document.addEventListener("submit", submit);
document.addEventListener("visibilitychange", () => wake());
byId("copy")?.addEventListener("click", copy);
byId("copy")?.removeAttribute("hidden");
setTimeout(follow, 500);
