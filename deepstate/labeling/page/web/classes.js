// The classes: their keys, finding one by its name, moving among them, and the guide.

let classes = [];
let descriptions = {};
let matches = [];
let chosen = -1;

const described = (name) => (Object.hasOwn(descriptions, name) ? descriptions[name] : "");
const classButtons = () => [...$("classes").querySelectorAll(".class")];

function setClasses(view) {
  if (JSON.stringify([classes, descriptions]) === JSON.stringify([view.classes, view.descriptions])) return;
  ({ classes, descriptions } = view);
  searchChanged();
}

// A digit answers at once, unless it could begin a search, as 4 does for rollover_401k. A class
// named by a digit has that key, and no other class then has one: 3 must never give "4" or "30".
function shortcuts() {
  const numbered = classes.filter((name) => /^\d/.test(name));
  const inside = classes.filter((name) => name.length > 1).join("").normalize("NFKC");
  const keys = numbered.length ? numbered.map((name) => [name, name]) : classes.slice(0, 10).map((name, n) => [`${(n + 1) % 10}`, name]);
  if (numbered.some((name) => name.length > 1)) return new Map();
  return new Map(keys.filter(([key]) => !inside.includes(key)));
}

function search(query) {
  // Without accents, the vowel signs of Hebrew and Arabic, and what has no width.
  const plain = (text) => text.normalize("NFKD").replace(/[\u0300-\u036f\u0591-\u05c7\u0640\u064b-\u065f\u200b-\u200f]/g, "");
  const parts = (text) => plain(text).toLowerCase().split(/[_\s-]+/);
  const squashed = (text) => parts(text).join("");
  const wanted = squashed(query);
  const tests = [
    (name) => name === query,
    (name) => name.toLowerCase() === query.toLowerCase(),
    (name) => squashed(name) === wanted,
    (name) => squashed(name).startsWith(wanted),
    // "pin" means change_pin sooner than topping_up.
    (name) => parts(query).every((word) => parts(name.replace(/(?<=\p{Ll})(?=\p{Lu})/gu, " ")).some((own) => own.startsWith(word))),
    (name) => parts(query).every((word) => squashed(name).includes(word)),
  ];
  if (!wanted) return classes.filter((name) => name.includes(query));
  return [...new Set(tests.flatMap((test) => classes.filter(test)))];
}

function classCell(name, position, key) {
  const button = element("button", "", "class");
  if (key && !(key === name && described(name))) button.append(element("kbd", key));
  if (key !== name || described(name)) button.append(words("span", name));
  if (described(name)) button.lastChild.append(words("small", described(name)));
  Object.assign(button, { ariaLabel: name, title: described(name), onfocus: () => choose(position) });
  onClick(button, (event) => pickClass(name, event));
  return button;
}

function searchChanged() {
  const query = $("search").value.trim();
  const keys = new Map(query ? [] : [...shortcuts()].map(([key, name]) => [name, key]));
  matches = query ? search(query) : classes;
  const cells = matches.map((name, position) => classCell(name, position, keys.get(name)));
  const longest = Math.max(...classes.map((name) => (described(name) ? 99 : name.length)));
  $("classes").style.setProperty("--class-width", `${longest < 2 ? 60 : Math.min(250, 64 + 8.2 * longest)}px`);
  $("classes").replaceChildren(...(cells.length ? cells : [element("p", "No class has that in its name.")]));
  const hint = shortcuts().size ? "Press a number, or type to find a class" : "Type to find a class, then press Enter";
  const several = view?.separator ? ". With nothing typed, Enter saves" : "";
  $("search").placeholder = hasMouse ? hint + several : "Find a class";
  $("search").hidden = !hasMouse && classes.length <= 10;
  choose(query && matches.length ? 0 : -1);
  showMarks();
}

function clearSearch() {
  const typed = $("search").value;
  $("search").value = "";
  if (typed) searchChanged();
  else choose(-1);
  // Enter or Space on a button that kept the focus would answer the next row.
  if (document.activeElement?.matches("button:not(.item)")) document.activeElement.blur();
}

// An input method, as for Japanese, composes only in a box that has the focus.
function readyForInputMethod() {
  if (hasMouse && classes.some((name) => /[^\p{Script=Latin}\P{L}]/u.test(name))) $("search").focus();
}

function choose(position) {
  chosen = position;
  const buttons = classButtons();
  buttons.forEach((button, n) => button.classList.toggle("chosen", n === chosen));
  buttons[chosen]?.scrollIntoView({ block: "nearest" });
}

function move(key) {
  const buttons = classButtons();
  const last = buttons.length - 1;
  const inLine = buttons.filter((button) => button.offsetTop === buttons[0].offsetTop).length;
  const down = inLine > last ? 1 : inLine;
  let next = chosen + { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -down, ArrowDown: down }[key];
  if (chosen < 0) next = key === "ArrowDown" ? 0 : -1;
  else if (next < 0) next = key === "ArrowUp" && !$("search").value ? -1 : chosen;
  else if (next > last) next = buttons[last].offsetTop > buttons[chosen].offsetTop ? last : chosen;
  if (document.activeElement?.tagName === "BUTTON") document.activeElement.blur();
  choose(Math.min(next, last));
}

// A class's examples are fetched when its entry is opened, since there may be hundreds of classes.
function guideEntry(name, row) {
  const entry = element("details");
  const title = words("summary", name);
  const examples = element("div", "", "examples");
  title.append(words("small", described(name)));
  entry.append(title, examples);
  entry.ontoggle = async () => {
    if (!entry.open) return;
    const found = await post("examples", { label: name, id: row?.id }).catch((error) => ({ rows: [], error }));
    const none = element("p", found.error?.message ?? "No row outside the batch has this label yet.");
    examples.replaceChildren(...(found.rows.length ? found.rows.map(drawn) : [none]));
  };
  entry.open = matches.length <= 12 || name === matches[chosen];
  return entry;
}

function openGuide(row) {
  const entries = (matches.length ? matches : classes).map((name) => guideEntry(name, row));
  $("guide").querySelector(".scroll").replaceChildren(...entries);
  $("guide").showModal();
  entries[chosen]?.scrollIntoView();
}

signMore($("classes"));
$("search").oninput = searchChanged;
$("actions").addEventListener("focusin", () => choose(-1));
$("search").onfocus = () => chosen < 0 && $("search").value && searchChanged();
