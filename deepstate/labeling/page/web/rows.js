// Drawing a row: its text, its picture, or a panel for each channel of its series.

function svg(tag, attributes) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  return made;
}

// The drawing stretches with the page, so the labels around it are plain HTML.
function panel(channel, number, series) {
  const x = (step) => (1000 * step) / Math.max(1, series.steps - 1);
  const drawing = svg("svg", { viewBox: "0 0 1000 100", preserveAspectRatio: "none", class: `color-${number % 8}` });
  if (series.window) {
    const [from, to] = series.window.map(x);
    drawing.append(svg("rect", { x: from, width: Math.max(2, to - from), height: 100 }));
  }
  const path = channel.heights.map((height, n) => {
    if (height === null) return "";
    const point = `${x(series.at[n]).toFixed(1)} ${(95 - 0.09 * height).toFixed(1)}`;
    return (channel.heights[n - 1] ?? null) === null ? `M${point}h0` : `L${point}`;
  });
  drawing.append(svg("path", { d: path.join("") }));
  const axis = element("div", "", "axis");
  axis.append(...channel.ticks.map((tick) => element("span", tick)));
  const made = element("div", "", "panel");
  made.append(words("div", channel.name, "name"), axis, drawing);
  return made;
}

function plot(series) {
  const times = element("div", "", "times");
  series.marks.forEach(([step, text], number) => {
    const mark = element("span", text);
    const share = (100 * step) / Math.max(1, series.steps - 1);
    // Where there is room, a time stands outside the window, so that two long ones do not meet.
    const before = share > (number ? 75 : 25);
    Object.assign(mark.style, { left: `${share}%`, transform: before ? "translateX(-100%)" : "" });
    times.append(mark);
  });
  const made = element("div", "", "plot");
  made.style.setProperty("--panels", series.channels.length);
  made.append(...series.channels.map((channel, number) => panel(channel, number, series)), times);
  return made;
}

function drawn(row) {
  if (row.series) return plot(row.series);
  if (row.picture) return Object.assign(element("img"), { src: row.picture, alt: `Row ${row.id}` });
  return words("span", row.text, "words");
}

function showRow(row, isNew) {
  const hints = (row.votes ?? []).map((vote) => `${isolated(vote.labeler)}${vote.review ? ", in a review" : ""}: ${said(vote)}`);
  if (row.label) hints.unshift(`Label: ${isolated(row.label)}`);
  if (row.reason) hints.push(row.reason);
  if (row.series?.caption) hints.push(row.series.caption);
  if (row.guess !== undefined) hints.push(`The model's guess: ${isolated(row.guess)}`);
  $("hints").replaceChildren(...hints.map((hint) => element("span", hint)));
  if (!isNew) return;
  readyForInputMethod();
  $("content").className = row.kind;
  $("text").hidden = row.kind !== "text";
  $("picture").hidden = row.kind !== "image";
  $("plot").hidden = row.kind !== "series";
  $("enlarge").hidden = row.kind === "text";
  if (row.kind === "text") Object.assign($("text"), { textContent: row.text, className: row.text.length > 220 ? "long" : "" });
  else if (row.kind === "image") $("picture").src = row.picture;
  else $("plot").replaceChildren(plot(row.series));
  $("id").textContent = row.id;
  $("content").scrollTop = 0;
}

// At 1 the row fits the window. A picture grows both ways, and a plot along its time line.
let zoomLevel = 1;
let enlarged = null;
const zoomed = $("zoom").querySelector(".scroll");

// Steps along the time line, so close that some are always in sight. A window begins at step 1.
function ruler(series) {
  const least = (series.steps * 90) / (zoomed.clientWidth * zoomLevel);
  const unit = 10 ** Math.floor(Math.log10(Math.max(1, least)));
  const gap = [1, 2, 5, 10].map((factor) => factor * unit).find((size) => size >= least);
  const before = (series.window?.[0] ?? 0) - 1;
  const made = element("div", "", "times ruler");
  for (let step = gap * Math.ceil(-before / gap); step + before < series.steps; step += gap) {
    const mark = element("span", `${step}`);
    mark.style.left = `${(100 * (step + before)) / Math.max(1, series.steps - 1)}%`;
    made.append(mark);
  }
  return made;
}

function zoom(factor) {
  const middle = (from, seen, all) => (from + seen / 2) / all;
  const x = middle(zoomed.scrollLeft, zoomed.clientWidth, zoomed.scrollWidth);
  const y = middle(zoomed.scrollTop, zoomed.clientHeight, zoomed.scrollHeight);
  zoomLevel = Math.max(1, Math.min(32, zoomLevel * factor));
  zoomed.style.setProperty("--zoom", zoomLevel);
  if (enlarged.series) zoomed.querySelector(".times").replaceWith(ruler(enlarged.series));
  zoomed.scrollTo(x * zoomed.scrollWidth - zoomed.clientWidth / 2, y * zoomed.scrollHeight - zoomed.clientHeight / 2);
}

function enlarge(row) {
  enlarged = row;
  zoomed.replaceChildren(drawn(row));
  $("zoomed").textContent = row.series ? [row.series.caption, "The time line counts steps."].filter(Boolean).join(". ") : "";
  $("zoom").showModal();
  zoom(0);
}

signMore($("content"));
$("zoom-in").onclick = () => zoom(1.5);
$("zoom-out").onclick = () => zoom(1 / 1.5);
$("zoom").addEventListener("keydown", ({ key }) => "+=-".includes(key) && zoom(key === "-" ? 1 / 1.5 : 1.5));
zoomed.ondblclick = () => zoom(2);
zoomed.onmousedown = (event) => event.preventDefault();
zoomed.onpointermove = (event) => event.pointerType === "mouse" && event.buttons && zoomed.scrollBy(-event.movementX, -event.movementY);
for (const button of document.querySelectorAll("[data-close]")) onClick(button, () => button.closest("dialog").close());
