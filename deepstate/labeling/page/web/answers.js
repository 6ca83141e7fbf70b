// The list of earlier answers and labeled rows, from which any can be opened and corrected.

let listTurn = 0;
let searchTimer;
// Where on the screen the row lay that is open.
let openedAt = 0;
const PAGE_ROWS = 30;

function listItem(row, everyone) {
  const button = element("button", "", "item");
  const notes = [row.id, row.origin, row.note].filter(Boolean);
  const about = element("span", "", "about");
  about.append(element("b", said(row.answer)), element("small", notes.map(isolated).join(" · ")));
  button.append(drawn(row), about);
  button.dataset.id = row.id;
  onClick(button, () => {
    openedAt = button.getBoundingClientRect().top;
    openListed(row, everyone);
  });
  return button;
}

const listItems = () => [...$("list").children];

// Whoever has the focus in the list keeps it: on the same row, or on the one in its place.
async function loadList(limit = Math.max(PAGE_ROWS, listItems().length)) {
  const turn = ++listTurn;
  const wanted = { query: $("query").value, everyone: $("whose").value === "all", limit };
  const found = await post("answers", wanted).catch(showError);
  if (!found || turn !== listTurn) return;
  const place = listItems().indexOf(document.activeElement);
  const { id } = document.activeElement.dataset;
  const { scrollTop } = $("main");
  $("list").replaceChildren(...found.rows.map((row) => listItem(row, wanted.everyone)));
  $("list").hidden = !found.total;
  $("more").hidden = found.rows.length >= found.total;
  $("found").textContent = count(found.total, wanted.everyone ? "labeled row" : "answer") + (found.total ? ". Open one to correct it." : ".");
  $("main").scrollTop = scrollTop;
  if (place >= 0) focusItem(id, place);
}

function focusItem(id, place = -1) {
  const items = listItems();
  (items.find((item) => item.dataset.id === id) ?? items[Math.min(place, items.length - 1)])?.focus({ preventScroll: true });
}

function returnToItem(id) {
  focusItem(id);
  if (document.activeElement.matches(".item")) $("main").scrollTop += document.activeElement.getBoundingClientRect().top - openedAt;
}

// At once, so that no row can be opened that the new search does not find.
function emptyList() {
  listTurn++;
  $("list").replaceChildren();
  $("list").hidden = $("more").hidden = true;
  $("found").textContent = "Searching…";
}

$("query").oninput = $("whose").onchange = () => {
  emptyList();
  clearTimeout(searchTimer);
  searchTimer = setTimeout(loadList, 200);
};
onClick($("more"), () => loadList(listItems().length + PAGE_ROWS));
$("answers").onkeydown = (event) => {
  const stops = [$("query"), ...$("list").children];
  const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
  if (!step || !stops.includes(event.target)) return;
  event.preventDefault();
  stops[stops.indexOf(event.target) + step]?.focus();
};
