"use strict";
// Who is at work in this tab, and how it speaks to the server. The scripts share one scope.
// Rows, classes and names are users' text: they reach the page through textContent alone.

const token = new URLSearchParams(location.search).get("token");
const $ = (id) => document.getElementById(id);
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

const count = (number, noun) => `${number.toLocaleString()} ${noun}${number === 1 ? "" : "s"}`;
const said = (answer) => answer.label ?? { skip: "skipped", cannot_tell: "cannot tell" }[answer.verdict];

async function post(action, fields = {}) {
  const reply = await fetch(`/${action}`, {
    method: "POST",
    headers: { "Content-Type": "application/json", Authorization: `Bearer ${token}` },
    body: JSON.stringify({ ...visit, plots: true, ...fields }),
    keepalive: action === "leave",
    signal: AbortSignal.timeout(130000),
  }).catch(() => {
    throw new Error("The server does not answer. Is `deepstate labels serve` still running?");
  });
  const content = await reply.json().catch(() => ({ error: `The server failed (HTTP ${reply.status}).` }));
  if (content.error) throw new Error(content.error);
  return content;
}

// The second half of a double click would act on a row that nobody has read.
function onClick(button, action) {
  button.onclick = (event) => event.detail < 2 && action(event);
  // Nor may a click leave the focus here, where a later Enter would press the button again.
  button.onmousedown = (event) => event.preventDefault();
}
