// Signs in, keeps the page up to date, and listens for keys. The server draws everything.
"use strict";

const PERIOD = 2000;
const root = document.documentElement;
const find = (selector) => document.querySelector(selector);
const all = (selector) => [...document.querySelectorAll(selector)];

if (localStorage.theme) root.dataset.theme = localStorage.theme;

function switchTheme() {
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  localStorage.theme = root.dataset.theme = (root.dataset.theme ?? system) === "dark" ? "light" : "dark";
}

async function signIn() {
  const secret = location.hash.slice(1);
  if (location.pathname !== "/sign-in" || !secret) return;
  history.replaceState(null, "", "/sign-in");
  const answer = await fetch("/sign-in", { method: "POST", body: secret });
  if (answer.ok) location.replace("/");
  else find("#spent").hidden = false;
}

// Makes `old` like `fresh` with the fewest changes, so that focus, scroll and typing survive.
function patch(old, fresh) {
  if (old.isEqualNode(fresh) || old.nodeName === "FORM") return;
  if (old.nodeType !== Node.ELEMENT_NODE) {
    old.nodeValue = fresh.nodeValue;
    return;
  }
  for (const name of old.getAttributeNames()) {
    if (name !== "open" && !fresh.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  const kind = (node) => `${node.nodeName} ${node.dataset?.key ?? ""}`;
  const spare = Map.groupBy(old.childNodes, kind);
  const pairs = [...fresh.childNodes].map((node) => [spare.get(kind(node))?.shift(), node]);
  for (const nodes of spare.values()) nodes.forEach((node) => node.remove());
  pairs.forEach(([kept, node], index) => {
    if (kept) patch(kept, node);
    const there = old.childNodes[index] ?? null;
    if (there !== (kept ?? node)) old.insertBefore(kept ?? node, there);
  });
}

function show(state) {
  find("#live").textContent = find("#live").dataset.state = state;
}

const isPaused = () => find("#live").dataset.state === "paused";
const switchPause = () => show(isPaused() ? "live" : "paused");
const toEnd = (log) => log?.scrollTo(log.scrollLeft, log.scrollHeight);

async function refresh() {
  const answer = await fetch(location.href);
  const text = await answer.text();
  if (isPaused()) return;
  if (answer.status === 401) return location.reload();
  if (!answer.ok) return show("stale");
  const [focused, log] = [document.activeElement, find("[data-follow]")];
  const follows = !log || log.scrollTop + log.clientHeight >= log.scrollHeight - 2;
  patch(find("main"), new DOMParser().parseFromString(text, "text/html").querySelector("main"));
  if (focused !== document.activeElement) focused.focus({ preventScroll: true });
  if (follows) toEnd(find("[data-follow]"));
  show("live");
}

// A page that is slow to draw is asked for less often.
async function keepFresh(pause = PERIOD) {
  for (;;) {
    await new Promise((wake) => setTimeout(wake, pause));
    if (document.hidden || isPaused()) continue;
    const began = performance.now();
    await refresh().catch(() => isPaused() || show("stale"));
    pause = Math.min(Math.max(PERIOD, 5 * (performance.now() - began)), 5 * PERIOD);
  }
}

function moveBy(rows) {
  const links = all("main tbody tr").map((row) => row.querySelector("a")).filter(Boolean);
  const here = links.findIndex((link) => link.closest("tr").contains(document.activeElement));
  links[Math.max(here + rows, 0)]?.focus();
}

const KEYS = {
  j: () => moveBy(1),
  k: () => moveBy(-1),
  p: switchPause,
  t: switchTheme,
  "/": () => find("main input[type=search]")?.focus(),
  "?": () => find("#keys").togglePopover(),
};

function onKey(event) {
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  if (event.target.matches("input, select")) {
    if (event.key !== "Escape") return;
    event.preventDefault();
    return event.target.blur();
  }
  const section = all("header nav a")[event.key - 1];
  const action = section ? () => section.click() : KEYS[event.key];
  if (!action) return;
  event.preventDefault();
  action();
}

addEventListener("hashchange", signIn);
addEventListener("DOMContentLoaded", () => {
  if (!find("#live")) return signIn();
  find("#live").addEventListener("click", switchPause);
  find("#theme").addEventListener("click", switchTheme);
  addEventListener("keydown", onKey);
  toEnd(find("[data-follow]"));
  keepFresh();
});
