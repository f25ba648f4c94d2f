"use strict";
const items = [...document.querySelectorAll("article")].map((article) => ({
  key: "vidcap " + article.dataset.key,
  video: JSON.parse(article.dataset.video),
  times: article.dataset.times.split(" ").filter(Boolean),
  text: article.querySelector("textarea"),
  box: article.querySelector("input"),
}));
const save = document.getElementById("save");
let unsaved = false;

const caption = (item) => item.text.value.trim().replace(/\s+/g, " ");
const ticked = () => items.filter((item) => item.box.checked && /[\p{L}\p{N}]/u.test(caption(item)));

// A browser may refuse storage to a file. The page then works, and only warns before it is closed.
function withStorage(use) {
  try {
    return use(localStorage);
  } catch {
    return null;
  }
}

function showCount() {
  const count = ticked().length;
  document.getElementById("count").textContent = `${count} of ${items.length} ticked`;
  save.disabled = !count;
}

function changed(item) {
  withStorage((storage) => storage.setItem(item.key, JSON.stringify([item.text.value, item.box.checked])));
  unsaved = true;
  showCount();
}

// The apostrophe keeps a spreadsheet from evaluating the cell. vidcap takes it off again.
function cell(text) {
  return `"${(/^'*\s*[=+@-]/.test(text) ? "'" + text : text).replaceAll('"', '""')}"`;
}

function asCsv(chosen) {
  const timed = chosen.some((item) => item.times.length);
  const line = (video, [start = "", end = ""], text) => [video, ...(timed ? [start, end] : []), text].join(",") + "\r\n";
  const lines = chosen.map((item) => line(cell(item.video), item.times, cell(caption(item))));
  return "\ufeff" + line("video", ["start", "end"], "caption") + lines.join("");
}

items.forEach((item, at) => {
  const remembered = withStorage((storage) => JSON.parse(storage.getItem(item.key)));
  if (remembered) [item.text.value, item.box.checked] = remembered;
  item.box.addEventListener("change", () => changed(item));
  item.text.addEventListener("input", () => {
    item.box.checked = true;
    changed(item);
  });
  item.text.addEventListener("keydown", (event) => {
    if (event.key !== "Enter" || event.isComposing) return;
    event.preventDefault();
    item.box.checked = true;
    changed(item);
    (items[at + 1]?.text ?? save).focus();
  });
});

save.addEventListener("click", () => {
  const link = document.createElement("a");
  link.href = URL.createObjectURL(new Blob([asCsv(ticked())], { type: "text/csv" }));
  link.download = "corrections.csv";
  link.click();
  unsaved = false;
});
addEventListener("beforeunload", (event) => {
  if (unsaved) event.preventDefault();
});
showCount();
