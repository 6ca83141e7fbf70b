// Where a row takes any number of classes: those that are marked, until Enter saves them.

const NO_CLASS = "none";
let marked = new Set();
// Marks that are made during a save are meant for the row that comes next.
let markedAhead = false;

function showMarks() {
  $("save").hidden = !view?.separator || !current();
  if (!view?.separator) return;
  classButtons().forEach((button, n) => (button.ariaPressed = marked.has(matches[n])));
  $("save").disabled = !marked.size;
  $("save").lastChild.textContent = `Save ${[...marked].map(isolated).join(", ")}`;
}

function startMarks(row) {
  if (!markedAhead) marked = new Set(view.separator && row?.label ? row.label.split(view.separator) : []);
  markedAhead = false;
}

// With one class a row, that is the answer.
function pickClass(name, event = null) {
  if (!view.separator) return answer("label", name, event);
  if (deaf() || (waiting.length && event?.detail)) return;
  if (name === NO_CLASS) marked = new Set(marked.has(name) ? [] : [name]);
  else if (!marked.delete(name)) marked.add(name).delete(NO_CLASS);
  markedAhead = waiting.length > 0;
  clearSearch();
  showMarks();
}

// No class is an answer that must be chosen, so that a second Enter gives the next row none.
function saveMarks(event = null) {
  if (!view.separator) return;
  if (!marked.size) return notice(`Mark the row's classes first, or "${NO_CLASS}".`);
  answer("label", [...marked].join(view.separator), event);
}

function clearMarks() {
  marked = new Set();
  markedAhead = false;
  showMarks();
}

onClick($("save"), saveMarks);
