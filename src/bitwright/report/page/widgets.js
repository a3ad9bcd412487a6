"use strict";
// Numbers, elements and tables. Text from a model only ever becomes a text node or an attribute's value.

const EXACT_DB = 300;
const decibels = (value) => (value == null ? "" : value >= EXACT_DB ? "exact" : `${value.toFixed(1)} dB`);
const percent = (share) => `${(100 * share).toFixed(1)}%`;
const brief = (value) => String(Number(value.toPrecision(3)));
const precise = (value) => String(Number(value.toPrecision(5)));
const times = (ratio) => `${ratio.toFixed(2)}\u00d7`;
const clamp = (value, low, high) => Math.min(Math.max(value, low), high);

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  for (const child of children.flat(2)) if (child) node.append(child);
  return node;
}
const element = (tag, attributes, ...children) => fill(document.createElement(tag), attributes, children);
const shape = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
const note = (...text) => element("p", {}, ...text);

// A column is {title, value(item), text(value, item), paint(cell, item)}. One with `text` holds numbers.
function table(columns, items, onPick) {
  const rows = items.map((item) => {
    const cells = columns.map((column) => {
      const value = column.value(item);
      const text = column.text ? (value == null ? "" : column.text(value, item)) : String(value ?? "");
      const cell = element("td", column.text ? { class: "number" } : { title: text }, text);
      column.paint?.(cell, item);
      return cell;
    });
    const row = element("tr", onPick ? { class: "pickable" } : {}, cells);
    if (onPick) row.onclick = () => onPick(item);
    return { item, row, words: cells.map((cell) => cell.textContent).join("\n").toLowerCase() };
  });
  const body = element("tbody", {});
  const filter = element("input", { type: "search", placeholder: "Filter", "aria-label": "Filter the rows" });
  const count = element("small", {});
  let order = rows;
  const show = () => {
    const shown = order.filter(({ words }) => words.includes(filter.value.toLowerCase()));
    body.replaceChildren(fill(document.createDocumentFragment(), {}, shown.map(({ row }) => row)));
    count.textContent = `${shown.length} of ${rows.length} rows`;
  };
  const heads = columns.map((column) => {
    const head = element("th", { tabindex: 0, class: column.text ? "number" : "", title: column.title }, column.title);
    head.onclick = () => {
      const sign = head.getAttribute("aria-sort") === "ascending" ? -1 : 1;
      for (const other of heads) other.removeAttribute("aria-sort");
      head.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
      order = rows.slice().sort((first, second) => {
        const [a, b] = [column.value(first.item), column.value(second.item)];
        return a == null || b == null ? (a == null) - (b == null) : sign * ((a > b) - (a < b));
      });
      show();
    };
    head.onkeydown = (event) => event.key === "Enter" && head.click();
    return head;
  });
  filter.oninput = show;
  show();
  const grid = element("table", {}, element("thead", {}, element("tr", {}, heads)), body);
  const whole = element("div", {}, rows.length > 1 && [filter, count], element("div", { class: "scroll" }, grid));
  whole.mark = (picked) => rows.forEach(({ item, row }) => row.classList.toggle("picked", item === picked));
  return whole;
}

// A bar behind a cell's text, for a share from 0 to 1.
function bar(cell, share, colour) {
  const end = `${100 * clamp(share, 0, 1)}%`;
  const tint = `color-mix(in srgb, var(--${colour}) 28%, transparent)`;
  cell.style.background = `linear-gradient(to right, ${tint} ${end}, transparent ${end})`;
}
