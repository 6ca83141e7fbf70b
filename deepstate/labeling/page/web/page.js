// What is on show, and the way of an answer from the key to the disk.

const RENEW_MS = 20000;
// After the page has changed the row by itself, a key may still be meant for the one before.
const SETTLE_MS = 1000;
// Keys that follow each other this closely are one word.
const WORD_MS = 700;

let view = null;
let listing = Boolean(beforeReload.listing);
// An earlier row that is open for correction, in place of the queue's.
let opened = null;
let shownId = null;
// The acts that are not on disk yet, oldest first. Each but the first is for a row still to come.
let waiting = [];
let acts = 0;
let stopped = false;
let deafUntil = 0;
let droppingUntil = 0;
let turn = 0;

const current = () => opened?.row ?? (listing ? null : view?.row);
const auditing = () => visit.queue === "audit" && !opened;
const reviewing = () => ["tied", "audit"].includes(visit.queue);
const deaf = () => performance.now() < deafUntil;

function showError(error) {
  sentence($("error").firstElementChild, error.message);
  $("retry").hidden = $("discard").hidden = !stopped;
  $("error").hidden = false;
}

function notice(text = "") {
  Object.assign($("notice"), { textContent: text, hidden: !text });
}

function settle(text) {
  deafUntil = performance.now() + SETTLE_MS;
  clearSearch();
  notice(text);
}

function answer(verdict, label = null, event = null) {
  if (!deaf() && (current() || waiting.length)) act({ action: opened ? "correct" : "answer", verdict, label }, event);
}

// In an audit: the row's own label or the suggested one.
function take(field, event = null) {
  if (current()?.[field]) answer("label", current()[field], event);
}

function undo(event = null) {
  if (opened || !(view?.last || waiting.length) || deafUntil === Infinity) return;
  droppingUntil = 0;
  act({ action: "undo" }, event);
}

// In plain labeling, keys pressed during a save wait their turn. A click then is aimed at the row
// that is leaving, and a review is about a state that nobody has seen yet.
function act(wish, event) {
  if (stopped) {
    const [first, second] = waiting;
    if (second || Object.keys(wish).some((key) => first[key] !== wish[key])) return;
    clearSearch();
    return save();
  }
  if (waiting.length && (event?.detail || opened)) return;
  if (waiting.length && reviewing() && wish.action !== "undo") {
    clearSearch();
    return notice("A key that you pressed ahead saved nothing: a review waits until its row is on show.");
  }
  waiting.push({ ...wish, key: `${visit.tab}-${++acts}` });
  clearMarks();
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
  while (waiting.length && !stopped) {
    const wish = waiting[0];
    const about = wish.action === "undo" ? view.last : current();
    if (!wish.id && !about) {
      notice(`There is no ${wish.action === "undo" ? "answer left to undo" : "row left"}.${unsaved(waiting.splice(0).length)}`);
      break;
    }
    if (!wish.id) Object.assign(wish, { id: about.id, seen: about.version, was: about });
    showStatus();
    try {
      view = await post(wish.action, { ...wish, was: undefined, everyone: opened?.everyone, idle: listing });
    } catch (error) {
      failed(wish, error);
      continue;
    }
    waiting.shift();
    saved(wish);
    show();
  }
  showStatus();
}

function saved(wish) {
  if (wish.action === "correct") closeRow(`Saved for ${wish.id}: ${said(wish)}.${view.note ? ` ${view.note}` : ""}`);
  else if (wish.action === "discard" && opened) openRow(wish.id, opened.everyone, "Discarded.");
  else if (wish.action === "undo" && !view.undone) {
    const dropped = unsaved(waiting.splice(0).length);
    const fixed = view.last?.id === wish.id && view.last.fixed;
    if (fixed) openRow(wish.id, false, `Nothing was undone: ${fixed}.${dropped}`);
    else settle(`Nothing was undone: that answer has changed since.${dropped}`);
  } else if (wish.action === "undo" && wish.was.correction) {
    // Keys behind it were meant for that row, which does not come on show.
    notice(`Your correction of ${wish.id} to ${said(wish.was)} is undone.${unsaved(waiting.splice(0).length)}`);
    if (listing) loadList();
  }
}

function failed(wish, error) {
  if (error.stale) {
    const text = `Not saved. ${error.message}${unsaved(waiting.splice(0).length - 1)}`;
    if (opened) return openRow(wish.id, opened.everyone, text);
    settle(text);
    view.row = null;
    showLoading();
    return refresh({ id: wish.id });
  }
  stopped = true;
  const later = waiting.length > 1 ? ` Also waiting: ${count(waiting.length - 1, "later answer")}.` : "";
  showError(new Error(`Not ${wish.action === "discard" ? "discarded" : "saved"}. ${error.message}${later}`));
}

const unsaved = (number) => (number ? ` ${count(number, "key")} that you pressed ahead saved nothing.` : "");

// Only the reply may have been lost, so the server has to take the answer back.
function discard() {
  waiting = [{ ...waiting[0], action: "discard" }];
  clearSearch();
  save();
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
  if (!before) return;
  if (keys.some(([key, name]) => shortcuts().get(key) !== name)) settle("The classes and their keys have changed.");
  else if (before.id !== current()?.id) settle(`Row ${before.id} no longer needs your answer.`);
  else if (reviewing() && before.version !== current().version) settle("Someone has answered this row meanwhile.");
}

function showOpened(row, everyone, text = "") {
  opened = { row, everyone };
  const meaning = row.review ? "is a review: it sets the row's label" : "replaces your earlier answer";
  notice(`${text} Your choice here ${meaning}.`.trim());
  shownId = null;
  show();
}

// The list has all that it takes to decide, so the row opens at once and no key is lost.
async function openListed(row, everyone) {
  if (waiting.length) return;
  document.activeElement.blur();
  clearSearch();
  droppingUntil = 0;
  showOpened(row, everyone);
  const whole = await post("row", { id: row.id, everyone }).catch(showError);
  if (!whole || opened?.row !== row || waiting.length) return;
  const changed = whole.row.version !== row.version;
  if (changed) settle();
  showOpened(whole.row, everyone, changed ? "This row has been answered since the list was made." : "");
}

async function openRow(id, everyone, text = "") {
  const mine = ++turn;
  // Until the row is there, a key would answer the one that it replaces.
  deafUntil = Infinity;
  const found = await post("row", { id, everyone }).catch(showError);
  settle(text);
  if (!text) deafUntil = 0;
  if (found && mine === turn) showOpened(found.row, everyone, text);
  else if (opened) closeRow(text);
}

function closeRow(text = "") {
  const { id } = opened.row;
  opened = null;
  clearSearch();
  notice(text);
  show();
  if (listing) {
    returnToItem(id);
    loadList();
  } else if (!text) refresh();
}

function show() {
  const row = current();
  $("welcome").hidden = true;
  for (const id of ["desk", "queues", "who"]) $(id).hidden = false;
  Object.assign($("who"), { textContent: view.labeler, disabled: invited });
  $("work").hidden = $("cannot-tell").hidden = $("open-guide").hidden = !row;
  $("skip").hidden = !row || Boolean(opened);
  $("verdicts").hidden = !auditing();
  for (const [id, verb, name] of [["keep", "Keep", row?.label], ["accept", "Change to", row?.suggested]]) {
    $(id).hidden = !name;
    $(id).lastChild.textContent = `${verb} ${isolated(name)}`;
  }
  $("back").hidden = !opened;
  $("undo").hidden = Boolean(opened);
  $("actions").hidden = listing && !opened && !view.last;
  $("progress").hidden = listing || Boolean(opened);
  $("answers").hidden = !listing || Boolean(opened);
  $("whose").hidden = !view.reviewer;
  $("finished").hidden = Boolean(row) || listing;
  setClasses(view);
  showProgress();
  showStatus();
  if (row?.id !== shownId) startMarks(row);
  showMarks();
  if (row) showRow(row, row.id !== shownId);
  else showFinished();
  if (!row && !waiting.length) clearSearch();
  shownId = row?.id;
}

function showLoading() {
  show();
  $("finished").hidden = true;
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
  const rows = (state) => (state === "waiting" ? view.waiting : view.progress[state] || 0);
  const names = { tied: "tied", cannot_tell: "cannot tell", skipped: "skipped" };
  const share = (number) => `${number.toLocaleString()} of ${view.total.toLocaleString()}`;
  const done = view.total - rows("pending") + view.waiting;
  const head = view.waiting ? [`${share(done)} done on your part`, `${rows("labeled")} labeled`] : [`${share(rows("labeled"))} labeled`];
  $("round").textContent = view.round === null ? "" : `Round ${view.round}`;
  $("tally").textContent = [...head, ...Object.keys(names).filter(rows).map((state) => `${rows(state)} ${names[state]}`)].join(" · ");
  $("bar").ariaValueMax = view.total;
  $("bar").ariaValueNow = done;
  for (const part of $("bar").children) part.style.width = `${(100 * rows(part.dataset.state)) / (view.total || 1)}%`;
  $("progress").hidden ||= visit.queue === "audit" || !view.total;
  for (const tab of $("queues").children) {
    const { queue } = tab.dataset;
    tab.ariaCurrent = queue === (listing ? "answers" : visit.queue);
    tab.hidden = (queue === "tied" && !view.reviewer) || (queue === "audit" && !view.queues.audit && visit.queue !== "audit");
    if (tab.lastElementChild) tab.lastElementChild.textContent = (view.queues[queue] || 0).toLocaleString();
  }
}

function finishedText() {
  if (view.passed) return "Every other answer is saved.";
  if (view.busy) return "The last rows are open in other tabs. Any that are left there will appear here.";
  if (visit.queue !== "tied" && view.queues.tied) return "Some rows are tied. Settle them under Review.";
  if (visit.queue !== "audit" && view.queues.audit) return "Some labels are in doubt. Check them under Audit.";
  if (visit.queue === "pending" && view.waiting) return "The remaining rows wait for other people's answers.";
  if (visit.queue !== "pending" || invited) return "Every answer is saved.";
  return "Every answer is saved. The next `deepstate run` takes them up.";
}

function showFinished() {
  const [title, text] = $("finished").children;
  const titles = { pending: "Nothing left to label", skipped: "No more skipped rows" };
  title.textContent = view.passed ? `You skipped ${count(view.passed, "row")}` : (titles[visit.queue] ?? "Nothing left to review");
  sentence(text, finishedText());
  $("again").hidden = !view.passed;
}

function actionFor(event) {
  const { key, target } = event;
  const typing = $("search").value !== "";
  if (key === "Escape" && stopped) return discard;
  const isUndo = event.ctrlKey || event.metaKey ? key === "z" : key === "ArrowLeft";
  if (listing && !opened) return isUndo && !target.value ? undo : undefined;
  if (event.ctrlKey || event.metaKey) return isUndo && !typing ? undo : undefined;
  if (isUndo && !typing && chosen < 0) return undo;
  if (!current() && !waiting.length) return;
  if (key === "F2") return () => openGuide(current());
  if (key === "Escape") return opened && !typing && chosen < 0 && !waiting.length ? closeRow : clearSearch;
  // On a button that has the focus, Enter presses that button.
  if (key === "Enter" && target.tagName !== "BUTTON") return () => (chosen >= 0 ? pickClass(matches[chosen]) : typing || saveMarks());
  if (key === "ArrowRight" && !typing && chosen < 0) return () => opened || answer("skip");
  if (typing) return;
  if (shortcuts().has(key)) return () => pickClass(shortcuts().get(key));
  // A class may be named "+" or "?", and the key then begins a search for it.
  if (classes.some((name) => name.startsWith(key))) return;
  if (key === "?") return () => answer("cannot_tell");
  if (auditing() && (key === "=" || key === "+")) return () => take(key === "=" ? "label" : "suggested");
}

// The rest of a word whose first keys came too early would find another class, so it goes too.
function dropsKey(event) {
  const types = event.key === "Enter" ? event.target.tagName !== "BUTTON" : /^\S$/u.test(event.key);
  if (!types || event.ctrlKey || event.metaKey || (listing && !opened)) return false;
  const early = deaf() || (waiting.length ? opened && !stopped : !current());
  if (!early && performance.now() >= droppingUntil) return false;
  droppingUntil = performance.now() + WORD_MS;
  if (current() && $("notice").hidden) notice("Keys that you pressed before this row was on show saved nothing.");
  return true;
}

function onKey(event) {
  // Safari sends the Enter that ends a composition after its end, with this code.
  if (event.isComposing || event.keyCode === 229) return;
  if (!$("welcome").hidden || document.querySelector("dialog[open]")) return;
  if (dropsKey(event)) return event.preventDefault();
  if (!view) return;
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
  showLoading();
  refresh({ anew: !listing });
  if (!listing) return;
  emptyList();
  loadList();
  if (hasMouse) $("query").focus();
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
  emptyList();
  $("name").blur();
  notice();
  refresh();
};
for (const tab of $("queues").children) onClick(tab, () => enter(tab.dataset.queue));
onClick($("again"), () => enter(visit.queue));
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
setInterval(() => $("desk").hidden || waiting.length || opened || deaf() || refresh(), RENEW_MS);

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

if (invited || visit.labeler) start();
else welcome();
