"use strict";
// Who is at work in this tab, and how it speaks to the server. The scripts share one scope.
// Rows, classes and names are users' text: they reach the page through textContent alone.

const token = new URLSearchParams(location.search).get("token");
const $ = (id) => document.getElementById(id);
const invited = "invited" in document.body.dataset;
const hasMouse = !matchMedia("(pointer: coarse)").matches;

// Stored only while a reload lasts, so that a duplicated tab does not take over this one's row.
const beforeReload = JSON.parse(sessionStorage.getItem("place") ?? "{}");
sessionStorage.removeItem("place");

const visit = {
  labeler: beforeReload.labeler ?? localStorage.getItem("labeler") ?? "",
  queue: beforeReload.queue ?? "pending",
  since: beforeReload.since ?? 0,
  tab: crypto.getRandomValues(new Uint32Array(2)).join("-"),
};

function element(tag, text = "", className = "") {
  return Object.assign(document.createElement(tag), { textContent: text, className });
}

// A user's text runs in its own direction, also inside a sentence of ours.
const words = (tag, text, className = "") => Object.assign(element(tag, text, className), { dir: "auto" });
const isolated = (text) => (/[\u0590-\u08ff\ufb1d-\ufefc]/.test(text) ? `\u2068${text}\u2069` : text);

function sentence(node, text) {
  const parts = text.split(/`((?:deepstate|dvc|git) [^`]*)`/);
  node.replaceChildren(...parts.map((part, n) => (n % 2 ? element("code", part) : part)));
}

const count = (number, noun) => `${number.toLocaleString()} ${noun}${number === 1 ? "" : "s"}`;
const said = (answer) => isolated(answer.label ?? { skip: "skipped", cannot_tell: "cannot tell" }[answer.verdict]);

async function post(action, fields = {}) {
  // The address is relative, since a proxy may serve the page under a path.
  const reply = await fetch(action, {
    method: "POST",
    headers: { "Content-Type": "application/json", Authorization: `Bearer ${token}` },
    body: JSON.stringify({ ...visit, plots: true, ...fields }),
    keepalive: action === "leave",
    signal: AbortSignal.timeout(130000),
  }).catch(() => {
    throw new Error("The server does not answer. Is `deepstate labels serve` still running?");
  });
  const content = await reply.json().catch(() => ({ error: `The server failed (HTTP ${reply.status}).` }));
  if (content.error) throw Object.assign(new Error(content.error), { stale: reply.status === 409 });
  return content;
}

// The second half of a double click would act on a row that nobody has read.
function onClick(button, action) {
  button.onclick = (event) => event.detail < 2 && action(event);
  // Nor may a click leave the focus here, where a later Enter would press the button again.
  button.onmousedown = (event) => event.preventDefault();
}

// Phones hide their scroll bars, so a box that is cut off says so.
function signMore(box) {
  const sign = box.nextElementSibling;
  const update = () => (sign.hidden = box.scrollHeight - box.scrollTop - box.clientHeight < 8);
  box.addEventListener("scroll", update);
  new ResizeObserver(update).observe(box);
  new MutationObserver(update).observe(box, { childList: true, subtree: true });
}
