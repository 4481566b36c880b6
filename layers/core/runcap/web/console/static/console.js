// Keeps pages current, and works their dialogs, charts and copy buttons. Everything else is done on the server.
"use strict";

const PATIENCE_MS = 10_000;

// Changes only what differs, so that focus, a selection and the scroll position survive.
function morph(old, fresh) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
    return;
  }
  if (old.matches("details")) fresh.toggleAttribute("open", old.open);
  for (const { name } of [...old.attributes]) {
    if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  morphChildren(old, [...fresh.childNodes]);
}

// Elements with an id are paired by it, so that focus never passes from one run's button to another's.
function morphChildren(parent, wanted) {
  const key = (node) => `${node.nodeName}#${node.id || ""}`;
  let next = parent.firstChild;
  const dropUntil = (kept) => {
    while (next !== kept) {
      const dropped = next;
      next = next.nextSibling;
      dropped.remove();
    }
  };
  for (const fresh of wanted) {
    let match = next;
    while (fresh.id && match && key(match) !== key(fresh)) match = match.nextSibling;
    if (match && key(match) === key(fresh)) {
      dropUntil(match);
      morph(match, fresh);
      next = match.nextSibling;
    } else {
      parent.insertBefore(fresh, next);
    }
  }
  dropUntil(null);
}

async function refresh(region) {
  const options = { headers: { "x-refresh": "1" }, signal: AbortSignal.timeout(PATIENCE_MS) };
  const reply = await fetch(region.dataset.from || location.href, options);
  // The session is over, or the run has expired. The whole page says which.
  if (reply.redirected || reply.status === 404) return document.querySelector("dialog[open]") || location.reload();
  if (!reply.ok) throw new Error(`runcap answered ${reply.status}`);
  const page = new DOMParser().parseFromString(await reply.text(), "text/html");
  // On a busy list, the row whose dialog is being filled in could be pushed off the end.
  if (region.querySelector("dialog[open]")) return;
  morph(region, page.getElementById(region.id));
  if (!region.dataset.from) document.title = page.title;
}

function visible() {
  return new Promise((resolve) => {
    if (!document.hidden) resolve();
    else document.addEventListener("visibilitychange", resolve, { once: true });
  });
}

const failing = new Set();

async function keepCurrent(region) {
  while (region.isConnected) {
    await new Promise((resolve) => setTimeout(resolve, region.dataset.refresh * 1000));
    await visible();
    // Old figures must never pass for live ones.
    const failed = await refresh(region).then(() => false, () => true);
    failing[failed ? "add" : "delete"](region);
    document.getElementById("stale").hidden = failing.size === 0;
  }
}

async function copy(button) {
  const code = button.parentElement.querySelector("code");
  getSelection().selectAllChildren(code);
  try {
    await navigator.clipboard.writeText(code.textContent);
    button.textContent = "Copied";
  } catch {
    button.textContent = "Selected";
  }
}

document.addEventListener("click", ({ target }) => {
  const button = target.closest("button");
  if (button?.matches("[data-opens]")) document.getElementById(button.dataset.opens).showModal();
  if (button?.matches("[data-closes]")) button.closest("dialog").close();
  if (button?.matches("[data-copies]")) copy(button);
});

// What was typed into a dialog that is closed unsent must not go with the next request.
document.addEventListener("close", ({ target }) => target.querySelector("form")?.reset(), true);

// A second click would send the form again, and the first reply would never be shown.
let sentAt = -Infinity;
document.addEventListener("submit", (event) => {
  if (event.target.method !== "post") return;
  if (event.timeStamp - sentAt < PATIENCE_MS) event.preventDefault();
  else sentAt = event.timeStamp;
});
addEventListener("pageshow", () => (sentAt = -Infinity));

document.addEventListener("keydown", (event) => {
  const points = [...(event.target.closest(".chart")?.querySelectorAll(".point") ?? [])];
  const place = points.indexOf(event.target);
  const next = points[{ ArrowLeft: place - 1, ArrowRight: place + 1, Home: 0, End: points.length - 1 }[event.key]];
  if (!next) return;
  event.preventDefault();
  next.focus();
});

document.querySelectorAll("[data-refresh]").forEach(keepCurrent);
