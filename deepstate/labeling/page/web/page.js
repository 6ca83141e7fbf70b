// What is on show, and the way of an answer from the key to the disk.

const RENEW_MS = 20000;
// After the page has changed the row by itself, a key may still be meant for the one before.
const SETTLE_MS = 1000;

let view = null;
let listing = Boolean(beforeReload.listing);
// An earlier row that is open for correction, in place of the queue's.
let opened = null;
let shownId = null;
// The acts that are not on disk yet, oldest first. Each but the first is for a row still to come.
let waiting = [];
let stopped = false;
let deafUntil = 0;
let turn = 0;

const current = () => opened?.row ?? (listing ? null : view?.row);
const auditing = () => visit.queue === "audit" && !opened;

function showError(error) {
  $("error").firstElementChild.textContent = error.message;
  $("retry").hidden = $("discard").hidden = !stopped;
  $("error").hidden = false;
}

function notice(text = "") {
  Object.assign($("notice"), { textContent: text, hidden: !text });
}

function answer(verdict, label = null, event = null) {
  if (current() || waiting.length) act({ action: opened ? "correct" : "answer", verdict, label }, event);
}

// In an audit: the row's own label or the suggested one, which is known only once its turn comes.
function take(field, event = null) {
  if (current() || waiting.length) act({ action: "answer", verdict: "label", field }, event);
}

function undo(event = null) {
  if (!opened && !listing && (view?.last || waiting.length)) act({ action: "undo" }, event);
}

// Keys pressed during a save wait their turn. A click then is aimed at the row that is leaving,
// and so is any key in a correction, where no next row comes.
function act(wish, event) {
  if (performance.now() < deafUntil) return;
  if (stopped) {
    const [first, second] = waiting;
    if (second || Object.keys(wish).some((key) => first[key] !== wish[key])) return;
    clearSearch();
    return save();
  }
  if (waiting.length && (event?.detail || opened)) return;
  waiting.push(wish);
  clearSearch();
  if (waiting.length === 1) save();
  else showStatus();
}

// The page moves on only when the server has replied, which it does once the answer is on disk.
async function save() {
  turn++;
  stopped = false;
  $("error").hidden = true;
  notice();
  while (waiting.length) {
    const wish = waiting[0];
    if (wish.action === "undo" && view.last?.fixed && wish.id !== null) {
      const { id, fixed } = view.last;
      const dropped = waiting.splice(0).length - 1;
      showStatus();
      return openRow(id, false, `Nothing was undone: ${fixed}. You can correct your answer here.${unsaved(dropped)}`);
    }
    if (wish.id === undefined) wish.id = (wish.action === "undo" ? view.last : current())?.id;
    if (!wish.id) {
      notice(`There is no ${wish.action === "undo" ? "answer left to undo" : "row left"}.${unsaved(waiting.splice(0).length)}`);
      break;
    }
    if (wish.field && !(wish.label ??= current()[wish.field])) {
      notice(`This row has no such class to take.${unsaved(waiting.splice(0).length)}`);
      break;
    }
    showStatus();
    try {
      view = await post(wish.action, { ...wish, seen: view.entries, everyone: opened?.everyone, idle: listing });
    } catch (error) {
      stopped = true;
      const later = waiting.length > 1 ? ` Also waiting: ${count(waiting.length - 1, "later answer")}.` : "";
      showError(new Error(`Not saved. ${error.message}${later}`));
      break;
    }
    if (wish.action === "undo" && view.row?.id !== wish.id) {
      // Something has happened to that row since we last heard. The next pass says what.
      if (view.last?.id !== wish.id || !view.last.fixed) wish.id = null;
    } else waiting.shift();
    if (opened) closeRow(`Saved for ${wish.id}: ${said(wish)}.${view.note ? ` ${view.note}` : ""}`);
    show();
  }
  showStatus();
}

const unsaved = (number) => (number ? ` ${count(number, "key")} that you pressed ahead saved nothing.` : "");

function discard() {
  waiting = [];
  stopped = false;
  $("error").hidden = true;
  clearSearch();
  showStatus();
  refresh();
}

// Also renews the hold on the row. The reply is dropped if the person has acted meanwhile.
async function refresh(fields = {}) {
  const mine = ++turn;
  const next = await post("view", { id: view?.row?.id, idle: listing, ...fields }).catch((error) => mine === turn && showError(error));
  if (!next || mine !== turn) return;
  const before = current();
  const keys = [...shortcuts()];
  view = next;
  $("error").hidden = true;
  show();
  const keysMoved = keys.some(([key, name]) => shortcuts().get(key) !== name);
  if (before && (before.id !== current()?.id || keysMoved)) {
    deafUntil = performance.now() + SETTLE_MS;
    clearSearch();
    notice(keysMoved ? "The classes and their keys have changed." : `Row ${before.id} no longer needs your answer.`);
  }
}

async function openRow(id, everyone, text = "") {
  const mine = ++turn;
  // Until the row is there, a key would answer the one that it replaces.
  deafUntil = Infinity;
  const found = await post("row", { id }).catch(showError);
  deafUntil = text ? performance.now() + SETTLE_MS : 0;
  if (!found || mine !== turn) return;
  opened = { row: found.row, everyone };
  document.activeElement.blur();
  clearSearch();
  notice(text || (everyone ? "Your choice here is a review: it sets the row's label." : "Your choice here replaces your earlier answer."));
  show();
}

function closeRow(text = "") {
  const { id } = opened.row;
  opened = null;
  clearSearch();
  notice(text);
  show();
  if (listing) refreshList(id);
  else if (!text) refresh();
}

function show() {
  const row = current();
  $("welcome").hidden = true;
  for (const id of ["desk", "queues", "who"]) $(id).hidden = false;
  $("who").textContent = view.labeler;
  $("work").hidden = $("cannot-tell").hidden = $("open-guide").hidden = !row;
  $("skip").hidden = !row || Boolean(opened);
  $("verdicts").hidden = !auditing();
  for (const [id, verb, name] of [["keep", "Keep", row?.label], ["accept", "Change to", row?.suggested]]) {
    $(id).hidden = !name;
    $(id).lastChild.textContent = `${verb} ${name}`;
  }
  $("back").hidden = !opened;
  $("progress").hidden = $("undo").hidden = listing || Boolean(opened);
  $("actions").hidden = listing && !opened;
  $("answers").hidden = !$("actions").hidden;
  $("finished").hidden = Boolean(row) || listing;
  setClasses(view);
  showProgress();
  showStatus();
  if (row) showRow(row, row.id !== shownId);
  else showFinished();
  if (!row && !waiting.length) clearSearch();
  shownId = row?.id;
}

function showStatus() {
  const last = !opened && view?.last;
  const saving = stopped ? "" : `Saving ${count(waiting.length, "answer")}…`;
  $("saved").textContent = waiting.length ? saving : last ? `✓ Saved: ${said(last)}` : "";
  $("undo").disabled = !view?.last;
  $("desk").classList.toggle("saving", waiting.length > 0);
  for (const id of ["verdicts", "classes", "actions"]) $(id).ariaDisabled = waiting.length > 0 && !stopped;
}

function showProgress() {
  const rows = (state) => view.progress[state] || 0;
  const names = { tied: "tied", cannot_tell: "cannot tell", skipped: "skipped" };
  $("round").textContent = view.round === null ? "" : `Round ${view.round}`;
  $("tally").textContent = [
    `${rows("labeled").toLocaleString()} of ${view.total.toLocaleString()} labeled`,
    ...Object.keys(names).filter(rows).map((state) => `${rows(state)} ${names[state]}`),
  ].join(" · ");
  $("bar").ariaValueMax = view.total;
  $("bar").ariaValueNow = view.total - rows("pending");
  for (const part of $("bar").children) part.style.width = `${(100 * rows(part.dataset.state)) / (view.total || 1)}%`;
  $("progress").hidden ||= visit.queue === "audit" || !view.total;
  for (const tab of $("queues").children) {
    const { queue } = tab.dataset;
    tab.ariaCurrent = queue === (listing ? "answers" : visit.queue);
    tab.hidden = queue === "audit" && !view.queues.audit && visit.queue !== "audit";
    if (tab.lastElementChild) tab.lastElementChild.textContent = (view.queues[queue] || 0).toLocaleString();
  }
}

function showFinished() {
  const [title, text] = $("finished").children;
  const titles = { pending: "Nothing left to label", skipped: "No more skipped rows" };
  title.textContent = titles[visit.queue] ?? "Nothing left to review";
  if (view.busy) text.textContent = "The last rows are open in other tabs. Any that are left there will appear here.";
  else if (visit.queue !== "tied" && view.queues.tied) text.textContent = "Some rows are tied. Settle them under Review.";
  else if (visit.queue !== "audit" && view.queues.audit) text.textContent = "Some labels are in doubt. Check them under Audit.";
  else if (visit.queue !== "pending") text.textContent = "Every answer is saved.";
  else if (view.queues.pending) text.textContent = "The remaining rows wait for other people's answers.";
  else text.textContent = "Every answer is saved. The next `deepstate run` takes them up.";
}

function actionFor(event) {
  const { key, target } = event;
  const typing = $("search").value !== "";
  if (key === "Escape" && stopped) return discard;
  if (listing && !opened) return;
  if (event.ctrlKey || event.metaKey) return key === "z" && !typing ? undo : undefined;
  if (key === "ArrowLeft" && !typing && chosen < 0) return undo;
  if (!current() && !waiting.length) return;
  if (key === "F2") return () => openGuide(current());
  if (key === "Escape") return opened && !typing && chosen < 0 && !waiting.length ? closeRow : clearSearch;
  // On a button that has the focus, Enter presses that button.
  if (key === "Enter" && target.tagName !== "BUTTON") return () => chosen < 0 || answer("label", matches[chosen]);
  if (key === "ArrowRight" && !typing && chosen < 0) return () => opened || answer("skip");
  if (typing) return;
  if (shortcuts().has(key)) return () => answer("label", shortcuts().get(key));
  // A class may be named "+" or "?", and the key then begins a search for it.
  if (classes.some((name) => name.startsWith(key))) return;
  if (key === "?") return () => answer("cannot_tell");
  if (auditing() && (key === "=" || key === "+")) return () => take(key === "=" ? "label" : "suggested");
}

function onKey(event) {
  if ($("desk").hidden || event.isComposing || document.querySelector("dialog[open]")) return;
  const { key } = event;
  // AltGr, which some layouts need for letters, reads as Ctrl and Alt.
  const action = event.altKey ? undefined : actionFor(event);
  const plain = event.altKey || !(event.ctrlKey || event.metaKey);
  if (action) {
    event.preventDefault();
    // A key that is held down must not run through the batch.
    if (!event.repeat) action();
  } else if (event.repeat && key === "Enter") event.preventDefault();
  else if (!current() && waiting.length && plain && [...key].length === 1) {
    // An undo is bringing a row back, and the box cannot take letters until it is on show.
    $("search").value += key;
    searchChanged();
  } else if (!current() || !plain) return;
  else if (key.startsWith("Arrow") && !event.altKey) {
    event.preventDefault();
    move(key);
  } else if (key === "Backspace" || ([...key].length === 1 && (key !== " " || event.target.tagName !== "BUTTON"))) {
    if (key === " " && !$("search").value) event.preventDefault();
    else $("search").focus();
  }
}

function enter(queue) {
  if (waiting.length) return;
  listing = queue === "answers";
  opened = null;
  // The row on show belongs to the queue that we leave, so it can no longer be answered.
  view.row = null;
  if (!listing) Object.assign(visit, { queue, since: view.entries });
  clearSearch();
  notice();
  show();
  $("finished").hidden = true;
  refresh();
  if (listing) loadList().then(() => hasMouse && $("query").focus());
}

function welcome() {
  if (waiting.length) return;
  turn++;
  if (view) post("leave").catch(showError);
  view = opened = null;
  for (const id of ["desk", "queues", "who"]) $(id).hidden = true;
  $("welcome").hidden = false;
  $("name").value = visit.labeler;
  $("name").select();
  $("name").focus();
}

$("welcome").onsubmit = (event) => {
  event.preventDefault();
  if (!$("name").value.trim()) return;
  Object.assign(visit, { labeler: $("name").value.trim(), queue: "pending", since: 0 });
  localStorage.setItem("labeler", visit.labeler);
  listing = false;
  $("name").blur();
  notice();
  refresh();
};
for (const tab of $("queues").children) onClick(tab, () => enter(tab.dataset.queue));
onClick($("who"), welcome);
onClick($("skip"), (event) => answer("skip", null, event));
onClick($("cannot-tell"), (event) => answer("cannot_tell", null, event));
onClick($("keep"), (event) => take("label", event));
onClick($("accept"), (event) => take("suggested", event));
onClick($("undo"), undo);
onClick($("back"), () => waiting.length || closeRow());
onClick($("retry"), () => {
  clearSearch();
  if (stopped) save();
});
onClick($("discard"), discard);
onClick($("open-guide"), () => openGuide(current()));
for (const id of ["enlarge", "picture", "plot"]) onClick($(id), () => enlarge(current()));
// The focus goes back to the button that opened a dialog, where Enter would open it again.
for (const dialog of document.querySelectorAll("dialog")) dialog.onclose = () => document.activeElement.blur();
document.addEventListener("keydown", onKey);
setInterval(() => $("desk").hidden || waiting.length || opened || refresh(), RENEW_MS);

addEventListener("beforeunload", (event) => waiting.length && event.preventDefault());
addEventListener("pagehide", () => {
  if (!view) return;
  const open = opened && [opened.row.id, opened.everyone];
  const list = { listing, query: $("query").value, whose: $("whose").value };
  sessionStorage.setItem("place", JSON.stringify({ ...visit, ...list, id: view.row?.id, open }));
  post("leave").catch(() => {});
});

async function start() {
  $("query").value = beforeReload.query ?? "";
  $("whose").value = beforeReload.whose ?? "mine";
  if (beforeReload.open) deafUntil = Infinity;
  await refresh({ id: beforeReload.id, replaces: beforeReload.tab });
  if (listing) loadList();
  if (beforeReload.open) openRow(...beforeReload.open);
}

if (visit.labeler) start();
else welcome();
