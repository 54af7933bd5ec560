"use strict";
// Names reach the page only as text: through `textContent`, `dataset` and the CSV's quoting.
const byId = (id) => document.getElementById(id);
const cards = [...document.querySelectorAll(".card")];
const hints = JSON.parse(byId("hints-in-force").textContent);
const COLUMNS = ["id", "group", "x", "y", "width", "height", "mask", "is_object"];
const FIELDS = ["x", "y", "width", "height"];
const viewer = byId("viewer");
const canvas = byId("photo");
let current, dragStart;

function arrange() {
  const words = byId("search").value.toLowerCase().split(/\s+/);
  const kind = byId("kind").value;
  const key = byId("order").value;
  for (const card of cards) {
    const name = `${card.dataset.id} ${card.dataset.group}`.toLowerCase();
    const isKind = !kind || card.dataset.kind === kind;
    card.hidden = !isKind || !words.every((word) => name.includes(word));
  }
  const compare = (a, b) =>
    key === "id"
      ? a.dataset.id.localeCompare(b.dataset.id, undefined, { numeric: true })
      : a.dataset[key] - b.dataset[key] || cards.indexOf(a) - cards.indexOf(b);
  for (const list of document.querySelectorAll(".cards")) {
    const own = [...list.children].sort(compare);
    list.append(...own);
    list.closest(".box").hidden = own.every((card) => card.hidden);
  }
  const shown = cards.filter((card) => !card.hidden).length;
  byId("matches").textContent = `${shown} of ${cards.length} pictures on this page`;
}

function enlarge(card) {
  current = card;
  byId("viewer-name").textContent = card.dataset.id;
  byId("viewer-facts").textContent = card.querySelector(".facts").textContent;
  byId("strip").src = card.querySelector("img").src;
  byId("marking").hidden = !Number(card.dataset.panel);
  for (const name of FIELDS) byId(name).value = "";
  byId("x").max = card.dataset.width - 1;
  byId("y").max = card.dataset.height - 1;
  byId("not-this").checked = false;
  if (!viewer.open) viewer.showModal();
  card.querySelector("img").decode().then(() => draw());
}

function step(by) {
  const shown = [...document.querySelectorAll(".card:not([hidden])")];
  enlarge(shown[(shown.indexOf(current) + by + shown.length) % shown.length]);
}

function draw(draft) {
  const picture = current.querySelector("img");
  const { id, group, width, height, panel } = current.dataset;
  canvas.width = Math.round((900 * panel) / picture.naturalHeight);
  canvas.height = 900;
  const pen = canvas.getContext("2d");
  if (!canvas.width) return;
  pen.drawImage(picture, 0, 0, panel, picture.naturalHeight, 0, 0, canvas.width, canvas.height);
  const own = hints.filter((hint) => hint.id === id && [group, ""].includes(hint.group));
  for (const hint of [...own, ...(draft ? [draft] : [])].filter((each) => !each.mask)) {
    const [across, down] = [canvas.width / width, canvas.height / height];
    pen.beginPath();
    if (hint.width) pen.rect(hint.x * across, hint.y * down, hint.width * across, hint.height * down);
    else pen.arc(hint.x * across, hint.y * down, 14, 0, 2 * Math.PI);
    for (const [colour, line] of [["#000", 10], [hint.is_object ? "#3dff7a" : "#ff5252", 5]]) {
      Object.assign(pen, { strokeStyle: colour, lineWidth: line });
      pen.stroke();
    }
  }
}

function pixelAt(event) {
  const box = canvas.getBoundingClientRect();
  const along = (share, length) => Math.min(Math.max(Math.floor(share * length), 0), length - 1);
  return [
    along((event.clientX - box.left) / box.width, current.dataset.width),
    along((event.clientY - box.top) / box.height, current.dataset.height),
  ];
}

function dragged(event) {
  const [x, y] = pixelAt(event);
  const [fromX, fromY] = pixelAt(dragStart);
  const moved = Math.min(
    Math.abs(event.clientX - dragStart.clientX),
    Math.abs(event.clientY - dragStart.clientY),
  );
  if (moved < 5) return hintAt({ x, y });
  const size = { width: Math.abs(x - fromX) + 1, height: Math.abs(y - fromY) + 1 };
  return hintAt({ x: Math.min(x, fromX), y: Math.min(y, fromY), ...size });
}

function hintAt(place) {
  // Groups that a run makes up itself may have other names the next time.
  const group = "fixedGroups" in viewer.dataset ? current.dataset.group : "";
  return { id: current.dataset.id, group, ...place, is_object: !byId("not-this").checked };
}

function add(hint) {
  hints.push(hint);
  listHints();
  draw();
}

function listHints() {
  const rows = hints.slice(-500).map((hint) => {
    const row = document.createElement("tr");
    const place = FIELDS.map((name) => hint[name]).filter((value) => value != null);
    const shape = hint.mask ? "mask" : `${hint.width ? "box" : "point"} ${place.join(", ")}`;
    for (const text of [hint.id, shape, hint.is_object ? "this" : "not this"]) {
      row.insertCell().textContent = text;
    }
    const remove = Object.assign(document.createElement("button"), { textContent: "Remove" });
    remove.addEventListener("click", () => {
      hints.splice(hints.indexOf(hint), 1);
      listHints();
    });
    row.insertCell().append(remove);
    return row;
  });
  byId("hint-rows").replaceChildren(...rows);
  for (const count of document.querySelectorAll(".hint-count")) count.textContent = hints.length;
}

function download() {
  const cell = (value) =>
    typeof value === "string"
      ? `"${value.replace(/^'*[=+\-@]/, "'$&").replaceAll('"', '""')}"` // or a spreadsheet would run it
      : (value ?? "");
  const lines = [COLUMNS, ...hints.map((hint) => COLUMNS.map((name) => cell(hint[name])))];
  const file = new Blob(["\ufeff", ...lines.map((line) => `${line}\n`)], { type: "text/csv" });
  const link = document.createElement("a");
  Object.assign(link, { href: URL.createObjectURL(file), download: "hints.csv" }).click();
}

cards.forEach((card, rank) => {
  card.dataset.rank = rank;
  card.querySelector("button").addEventListener("click", () => enlarge(card));
});
for (const id of ["search", "kind", "order"]) byId(id).addEventListener("input", arrange);
byId("previous").addEventListener("click", () => step(-1));
byId("next").addEventListener("click", () => step(1));
byId("close").addEventListener("click", () => viewer.close());
byId("download").addEventListener("click", download);
byId("undo").addEventListener("click", () => {
  const last = hints.findLastIndex((hint) => hint.id === current.dataset.id);
  if (last >= 0) hints.splice(last, 1);
  listHints();
  draw();
});
viewer.addEventListener("close", () => current.querySelector("button").focus());
viewer.addEventListener("keydown", (event) => {
  const by = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
  if (by && event.target.type !== "number") step(by);
});
byId("typed").addEventListener("submit", (event) => {
  event.preventDefault();
  const isBox = byId("width").value && byId("height").value;
  const given = FIELDS.slice(0, isBox ? 4 : 2).map((name) => [name, byId(name).valueAsNumber]);
  add(hintAt(Object.fromEntries(given)));
});
canvas.addEventListener("pointerdown", (event) => {
  dragStart = event;
  canvas.setPointerCapture(event.pointerId);
});
canvas.addEventListener("pointermove", (event) => dragStart && draw(dragged(event)));
canvas.addEventListener("pointerup", (event) => {
  if (dragStart) add(dragged(event));
  dragStart = undefined;
});
arrange();
listHints();
