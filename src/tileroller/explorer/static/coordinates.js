// The coordinate graph after any pass, drawn one part at a time.

const FAMILIES = {
  storage: "storage", memory: "tensor index", tile: "tile", linear: "in between",
  hardware: "hardware", register: "register", loop: "loop",
};

// By tag.
function boxesOf(stageIndex) {
  const stage = DATA.stages[stageIndex];
  stage.boxesByTag ??= new Map(pooled(stage.boxes).map(([tag, name, kind, family, detail]) => [tag, { name, kind, family, detail }]));
  return stage.boxesByTag;
}

const partsOf = (stageIndex) =>
  pooled(DATA.stages[stageIndex].parts).map(([group, name, root, tags, cut]) => ({ group, name, root, tags, cut }));

// The number of the part that says most about a coordinate.
function partWith(parts, tag) {
  const tests = [(part) => part.root === tag, (part) => part.tags.includes(tag) && !part.cut.includes(tag)];
  return tests.map((test) => parts.findIndex(test)).find((i) => i >= 0);
}

function drawPart(stageIndex, { name, root, tags, cut }, select) {
  const stage = DATA.stages[stageIndex], earlier = stage.renumbered ? stage : DATA.stages[stageIndex - 1] ?? stage;
  const pen = h("canvas").getContext("2d");
  const measure = (text, font) => ((pen.font = `${font} system-ui, sans-serif`), pen.measureText(text).width);
  const known = new Set(pooled(earlier.boxes).map((box) => box[0]));

  const boxes = new Map(tags.map((tag) => {
    const { name: label, kind, family, detail } = boxesOf(stageIndex).get(tag), caption = `%${tag} ${kind}`, isCut = cut.includes(tag);
    const width = Math.max(measure(label, "600 12px"), measure(caption, "10px")) + 14;
    const classes = [family, isCut && "cut", !known.has(tag) && "fresh"];
    const texts = [svg("text", { class: "name", y: -2 }, label), svg("text", { class: "caption", y: 11 }, caption)];
    return [tag, { tag, width, height: 34, classes, texts, detail: detail + (isCut ? "\nClick for its definition." : "") }];
  }));

  const nodes = [...boxes.values()], links = [], isFlow = root === null && name === "data flow";
  for (const number of stage.arrows) {
    const [kind, inputs, outputs, detail, flows] = DATA.pool[number];
    const sources = inputs.filter((tag) => boxes.has(tag) && !cut.includes(tag));
    if (flows !== isFlow || !sources.length || !outputs.every((tag) => boxes.has(tag))) continue;
    const label = sources.length < inputs.length ? `${kind} …` : kind; // the other inputs are in other parts
    const classes = ["arrow", !earlier.arrows.includes(number) && "fresh"];
    const order = (side) => side.map((tag) => `%${tag}`).join(", ");
    const arrow = { width: measure(label, "10px") + 14, height: 16, classes, texts: [svg("text", { y: 3.5 }, label)] };
    nodes.push(Object.assign(arrow, { detail: `${order(inputs)} → ${detail} → ${order(outputs)}` }));
    links.push(...sources.map((tag) => ({ from: boxes.get(tag), to: arrow })));
    links.push(...outputs.map((tag) => ({ from: arrow, to: boxes.get(tag) })));
  }
  const { width, height } = layered(nodes, links);

  for (const link of links) {
    const d = link.points.slice(1).map((b, i) => {
      const a = link.points[i], [from, to] = [a.y + a.height / 2, b.y - b.height / 2], middle = (from + to) / 2;
      return `${i ? "L" : "M"}${a.x} ${from}C${a.x} ${middle} ${b.x} ${middle} ${b.x} ${to}`;
    });
    link.element = svg("path", { d: d.join(""), "stroke-dasharray": link.points[0] === link.from ? false : "3 3" });
  }

  // Pointing at a node leaves only what it follows from, and what follows from it.
  function light(start) {
    const lit = new Set([start]);
    for (const [near, far] of [["from", "to"], ["to", "from"]]) {
      const reached = new Set([start]);
      for (const node of reached) {
        for (const link of links) if (link[near] === node) (reached.add(link[far]), lit.add(link).add(link[far]));
      }
    }
    for (const item of [...nodes, ...links]) item.element.classList.toggle("dim", Boolean(start) && !lit.has(item));
  }

  for (const node of nodes) {
    const frame = { x: -node.width / 2, y: -node.height / 2, width: node.width, height: node.height, rx: 7 };
    node.element = svg("g", {
      class: node.classes.filter(Boolean).join(" "),
      transform: `translate(${node.x} ${node.y})`,
      ...("tag" in node && { "data-tag": node.tag, onclick: () => select(node.tag) }),
      onmouseenter: () => light(node),
      onmousemove: (event) => tip(event, node.detail),
      onmouseleave: (event) => (light(), tip(event)),
    }, svg("rect", frame), node.texts);
  }
  const elements = [...links, ...nodes].map((item) => item.element);
  return svg("svg", { class: "drawing", viewBox: `0 0 ${width} ${height}` }, elements);
}

VIEWS.coordinates = ["Coordinates", (section) => {
  const stage = address.index("after", DATA.stages.length) ?? DATA.stages.length - 1, parts = partsOf(stage);
  const body = h("div", { class: "scroll" }), detail = h("p", { class: "note detail" });
  const selected = () => address.oneOf("coordinate", [...boxesOf(stage).keys()]);
  let part, scale;

  const fitting = (width, height) => Math.min(body.clientWidth / width, body.clientHeight / height, 1.2);
  function resize(wanted) {
    scale = Number(Math.min(Math.max(wanted, 0.02), 8).toFixed(4)); // as the address has it
    body.firstChild.style.width = `${Math.floor(body.firstChild.viewBox.baseVal.width * scale)}px`;
  }
  function zoom(factor) {
    const { width, height } = body.firstChild.viewBox.baseVal;
    resize(factor ? scale * factor : fitting(width, height));
    address.replace({ zoom: scale });
  }

  function showSelection() {
    const tag = selected();
    for (const box of body.querySelectorAll("[data-tag]")) box.classList.toggle("sought", box.dataset.tag === String(tag));
    if (tag === undefined) return detail.replaceChildren("Click a coordinate to select it.");
    const others = parts.flatMap((other, i) => other !== part && other.tags.includes(tag)
      ? [h("a", { href: linkTo("coordinates", { after: stage, part: i, coordinate: tag }) }, other.name), "  "] : []);
    detail.replaceChildren(h("span", { class: "purpose" }, boxesOf(stage).get(tag).detail),
      ...(others.length ? ["\nAlso in:  ", ...others] : []));
  }

  function select(tag) {
    if (part.cut.includes(tag)) return location.assign(linkTo("coordinates", { after: stage, coordinate: tag }));
    address.push({ coordinate: tag === selected() ? undefined : tag });
    showSelection();
  }

  function show(index) {
    part = parts[index];
    if (selected() !== undefined && !part.tags.includes(selected())) address.replace({ coordinate: undefined });
    body.replaceChildren(drawPart(stage, part, select));
    showSelection();
    const { width, height } = body.firstChild.viewBox.baseVal, whole = fitting(width, height);
    const legible = whole >= 0.85 ? whole : Math.max(Math.min(body.clientWidth / width, 1), 0.7);
    resize(address.number("zoom") ?? legible);
    restoreScrolling(body);
    if (!address.fields.has("y")) body.querySelector(".sought")?.scrollIntoView({ block: "center", inline: "center" });
  }

  // The same part after another pass, and the same coordinate unless tags have been given out anew in between.
  function changePass(after) {
    const others = partsOf(after), between = DATA.stages.slice(Math.min(stage, after) + 1, Math.max(stage, after) + 1);
    const isKept = boxesOf(after).has(selected()) && !between.some((other) => other.renumbered);
    const tests = [(other) => other.root === part.root, (other) => other.group === part.group];
    const same = tests.map((test) => others.findIndex((other) => other.name === part.name && test(other))).find((i) => i >= 0);
    address.flush();
    location.assign(linkTo("coordinates", { after, part: same ?? 0, ...(isKept && { coordinate: selected() }) }));
  }

  const items = parts.map(({ group, name, root }) =>
    ({ group, label: name, extras: root !== null && h("span", { class: "faint" }, `%${root}`) }));
  const list = menu("part", items, show);
  const stages = h("select", { id: "after", onchange: () => changePass(Number(stages.value)) },
    DATA.stages.map((other, i) => h("option", { value: i, selected: i === stage }, other.name)));
  const legend = Object.entries(FAMILIES).map(([family, name]) => h("span", { class: `swatch ${family}` }, name));
  const bar = h("div", { class: "bar" }, h("label", {}, "After", stages), zoomButtons(zoom), legend);
  const help = note("Data flows downward, and each index is computed from those below it. Thick green is new in this pass.");
  section.append(list.node, h("div", { class: "pane" }, bar, help, body, detail));
  recordScrolling(body);
  if (selected() !== undefined && !parts[address.index("part", parts.length)]?.tags.includes(selected())) {
    address.replace({ part: partWith(parts, selected()) });
  }
  list.start();
}];
