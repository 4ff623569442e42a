// What all views share. Text reaches the page only as text nodes, so no name is ever read as markup.

const KERNEL = JSON.parse(document.getElementById("data").textContent);
let DATA; // of the launch that is shown
const ROW_HEIGHT = 19; // of a line of code, in pixels
const VIEWS = {}; // by name: a title, and a function that fills a section with what the address names

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) node[name] = value;
    else if (value !== false) node.setAttribute(name, value);
  }
  for (const child of children.flat(2)) if (child || child === 0) node.append(child);
  return node;
}
const h = (tag, attributes = {}, ...children) => fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

const range = (count) => Array.from({ length: count }, (_, i) => i);
const largest = (numbers) => numbers.reduce((a, b) => Math.max(a, b), 0);
const plural = (count, noun) => `${count} ${noun}${count === 1 ? "" : "s"}`;
const pooled = (numbers) => numbers.map((number) => DATA.pool[number]);
const unpacked = ({ starts, uses, patterns }) => starts.map((start, i) => patterns[uses[i]].map((x) => x + start));
const note = (...text) => h("p", { class: "note" }, text);
const purpose = (text) => h("p", { class: "note purpose" }, text);

// Far apart in hue for neighbours, also at the stride of 8 that chiplets make; or a smooth run from blue to red.
const distinct = (number) => `oklch(${number % 2 ? 0.87 : 0.8} 0.1 ${(250 + number * 137.5 + (number >> 3) * 110) % 360})`;
const graded = (number, count) => `oklch(0.83 0.11 ${280 - (260 * number) / Math.max(count - 1, 1)})`;

function tip(event, text) {
  const box = document.getElementById("tip");
  box.hidden = !text;
  if (!text) return;
  box.textContent = text;
  const beside = (at, size, room) => `${Math.max(at + 16 + size > room ? at - 12 - size : at + 16, 0)}px`;
  box.style.left = box.style.top = 0;
  box.style.left = beside(event.clientX, box.offsetWidth, innerWidth);
  box.style.top = beside(event.clientY, box.offsetHeight, innerHeight);
}

// A tooltip describes what was under the pointer, which a scroll takes away.
addEventListener("scroll", () => tip(), true);
