// Lists and buttons. Each keeps its choice in a field of the address.

function mark(nodes, chosen) {
  nodes.forEach((node, i) => node.classList.toggle("chosen", i === chosen));
}

// A side list of {group, label, extras, key}. Arrow keys move through it. An entry's key is its place, unless given.
// `start` shows the entry that the address names, once the list is in the page.
function menu(field, items, show) {
  const keys = items.map((item, i) => item.key ?? i);
  const display = (i) => {
    mark(buttons, i);
    buttons[i].scrollIntoView({ block: "nearest" });
    show(i);
  };
  const buttons = items.map(({ label, extras }, i) => {
    const onclick = () => {
      address.push({ [field]: keys[i], ...UNMOVED });
      display(i);
    };
    const onkeydown = (event) => {
      const next = i + { ArrowUp: -1, ArrowDown: 1 }[event.key];
      if (!buttons[next]) return;
      event.preventDefault();
      buttons[next].focus();
      address.replace({ [field]: keys[next], ...UNMOVED });
      display(next);
    };
    return h("button", { onclick, onkeydown }, h("span", {}, label), extras);
  });
  const heading = (i) => items[i].group !== items[i - 1]?.group && h("h2", {}, items[i].group);
  return {
    node: h("div", { class: "menu" }, buttons.map((button, i) => [heading(i), button])),
    start: () => display(Math.max(keys.indexOf(address.oneOf(field, keys)), 0)),
  };
}

// A row of buttons, of which `value` names the chosen one.
function choice(field, label, names, usual, onchange) {
  const control = { value: address.oneOf(field, names) ?? usual };
  const buttons = names.map((name, i) => {
    const onclick = () => {
      address.push({ [field]: (control.value = name) });
      mark(buttons, i);
      onchange();
    };
    return h("button", { onclick }, name);
  });
  mark(buttons, names.indexOf(control.value));
  return Object.assign(control, { node: h("span", {}, label, buttons) });
}

function zoomButtons(zoom) {
  const button = (label, title, factor) => h("button", { title, onclick: () => zoom(factor) }, label);
  return h("span", {}, button("−", "Zoom out", 1 / 1.5), button("+", "Zoom in", 1.5), button("Fit", "Show all", 0));
}

const hasModifier = (event) => event.altKey || event.ctrlKey || event.metaKey; // Alt and ← is Back

// The usual keys move through the `count` rows of a pane, from the `current` one.
function walkByKeys(pane, count, current, moveTo) {
  pane.addEventListener("keydown", (event) => {
    const page = Math.max(Math.floor(pane.clientHeight / ROW_HEIGHT) - 1, 1);
    const step = { ArrowUp: -1, ArrowDown: 1, PageUp: -page, PageDown: page, Home: -count, End: count }[event.key];
    if (step === undefined || hasModifier(event)) return;
    event.preventDefault();
    moveTo(Math.min(Math.max(current() + step, 0), count - 1));
  });
}
