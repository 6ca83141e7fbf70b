// The list of earlier answers and labeled rows, from which any can be opened and corrected.

let listTurn = 0;
let searchTimer;

function listItem(row, everyone) {
  const button = element("button", "", "item");
  const notes = [row.id, row.origin, row.note].filter(Boolean);
  const about = element("span", "", "about");
  about.append(element("b", said(row.answer)), element("small", notes.join(" · ")));
  button.append(drawn(row), about);
  button.dataset.id = row.id;
  onClick(button, () => openRow(row.id, everyone));
  return button;
}

async function loadList(offset = 0, limit = 30) {
  const turn = ++listTurn;
  const wanted = { query: $("query").value, everyone: $("whose").value === "all", offset, limit };
  const found = await post("answers", wanted).catch(showError);
  if (!found || turn !== listTurn) return;
  if (!offset) $("list").replaceChildren();
  $("list").append(...found.rows.map((row) => listItem(row, wanted.everyone)));
  $("list").hidden = !found.total;
  $("more").hidden = $("list").children.length >= found.total;
  $("found").textContent = count(found.total, wanted.everyone ? "labeled row" : "answer") + (found.total ? ". Open one to correct it." : ".");
}

// After a correction, the list is as long as it was, and the focus is on the same row.
async function refreshList(id) {
  await loadList(0, Math.max(30, $("list").children.length));
  [...$("list").children].find((item) => item.dataset.id === id)?.focus();
}

$("query").oninput = $("whose").onchange = () => {
  clearTimeout(searchTimer);
  searchTimer = setTimeout(loadList, 200);
};
onClick($("more"), () => loadList($("list").children.length));
$("answers").onkeydown = (event) => {
  const stops = [$("query"), ...$("list").children];
  const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
  if (!step || !stops.includes(event.target)) return;
  event.preventDefault();
  stops[stops.indexOf(event.target) + step]?.focus();
};
