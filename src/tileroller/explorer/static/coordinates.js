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
  pooled(DATA.stages[stageIndex].parts).map(([group, name, root, tags, cut, arrows, layout]) => ({ group, name, root, tags, cut, arrows, layout }));

// The number of the part that says most about a coordinate.
function partWith(parts, tag) {
  const tests = [(part) => part.root === tag, (part) => part.tags.includes(tag) && !part.cut.includes(tag)];
  return tests.map((test) => parts.findIndex(test)).find((i) => i >= 0);
}

function drawPart(stageIndex, { tags, cut, arrows, layout }, select) {
  const stage = DATA.stages[stageIndex], earlier = stage.renumbered ? stageIndex : Math.max(stageIndex - 1, 0);
  const MARGIN = 16, [sizes, ends, [width, height], centres, curves] = DATA.pool[layout];

  const boxNodes = tags.map((tag) => {
    const { name, kind, family, detail } = boxesOf(stageIndex).get(tag), isCut = cut.includes(tag);
    const classes = [family, isCut && "cut", !boxesOf(earlier).has(tag) && "fresh"];
    const texts = [svg("text", { class: "name", y: -2 }, name), svg("text", { class: "caption", y: 11 }, `%${tag} ${kind}`)];
    return { tag, classes, texts, detail: detail + (isCut ? "\nClick for its definition." : "") };
  });
  const arrowNodes = arrows.map(([number, label]) => {
    const [, inputs, outputs, detail] = DATA.pool[number], listed = (side) => side.map((tag) => `%${tag}`).join(", ");
    const classes = ["arrow", !DATA.stages[earlier].arrows.includes(number) && "fresh"];
    return { classes, texts: [svg("text", { y: 3.5 }, label)], detail: `${listed(inputs)} → ${detail} → ${listed(outputs)}` };
  });
  const nodes = [...boxNodes, ...arrowNodes].map((node, i) =>
    ({ ...node, width: sizes[i][0], height: sizes[i][1], x: centres[2 * i], y: centres[2 * i + 1] }));
  const links = ends.map(([from, to], i) => {
    const [x, y, ...controls] = curves[i], isUpward = nodes[to].y < nodes[from].y;
    const element = svg("path", { d: `M${x} ${y}C${controls.join(" ")}`, "stroke-dasharray": isUpward && "3 3" });
    return { from: nodes[from], to: nodes[to], element };
  });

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
  const viewBox = [-MARGIN, -MARGIN, width + 2 * MARGIN, height + 2 * MARGIN].join(" ");
  return svg("svg", { class: "drawing", viewBox }, elements);
}

// Boxes were sized without knowing the browser's font.
function fitTexts(drawing) {
  const room = (text) => text.parentNode.firstChild.width.baseVal.value - 8;
  const tooLong = [...drawing.querySelectorAll("text")].filter((text) => text.getComputedTextLength() > room(text));
  for (const text of tooLong) fill(text, { textLength: room(text), lengthAdjust: "spacingAndGlyphs" }, []);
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
    fitTexts(body.firstChild);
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
