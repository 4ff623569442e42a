// The coordinate graph after any pass, drawn one part at a time.

const FAMILIES = {
  storage: "storage", memory: "tensor index", tile: "tile", linear: "in between",
  hardware: "hardware", register: "register", loop: "loop",
};

function drawPart(stageIndex, [, name, root, tags, cut], sought) {
  const stage = DATA.stages[stageIndex], earlier = stage.renumbered ? stage : DATA.stages[stageIndex - 1] ?? stage;
  const pen = h("canvas").getContext("2d");
  const measure = (text, font) => ((pen.font = `${font} system-ui, sans-serif`), pen.measureText(text).width);
  const short = (text) => (text.length > 28 ? `${text.slice(0, 27)}…` : text);
  const all = new Map(pooled(stage.boxes).map((box) => [box[0], box]));
  const known = new Set(pooled(earlier.boxes).map((box) => box[0]));

  const boxes = new Map(tags.map((tag) => {
    const [, label, kind, family, detail] = all.get(tag), caption = `%${tag} ${kind}`, isCut = cut.includes(tag);
    const width = Math.max(measure(short(label), "600 12px"), measure(caption, "10px")) + 14;
    const classes = [family, isCut && "cut", !known.has(tag) && "fresh", tag === sought && "sought"];
    const texts = [svg("text", { class: "name", y: -2 }, short(label)), svg("text", { class: "caption", y: 11 }, caption)];
    return [tag, { width, height: 34, classes, texts, isCut, detail: detail + (isCut ? "\nClick for its definition." : "") }];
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
      onmouseenter: () => light(node),
      onmousemove: (event) => tip(event, node.detail),
      onmouseleave: (event) => (light(), tip(event)),
    }, svg("rect", frame), node.texts);
  }
  const elements = [...links, ...nodes].map((item) => item.element);
  return svg("svg", { class: "drawing", viewBox: `0 0 ${width} ${height}` }, elements);
}

VIEWS.coordinates = ["Coordinates", (section) => {
  const body = h("div", { class: "scroll" }), side = h("div");
  let current = null, scale = 1;

  function zoom(factor) {
    const { width, height } = body.firstChild.viewBox.baseVal;
    scale = factor ? scale * factor : Math.min(body.clientWidth / width, body.clientHeight / height, 1.2);
    body.firstChild.style.width = `${Math.floor(width * scale)}px`;
  }

  function open(index, sought) {
    const parts = pooled(DATA.stages[index].parts);
    const items = parts.map(([group, label, root]) =>
      ({ group, label, extras: root !== null && h("span", { class: "faint" }, `%${root}`) }));
    const list = menu(items, (i) => {
      body.replaceChildren(drawPart(index, (current = parts[i]), sought));
      for (const node of body.querySelectorAll(".cut")) node.onclick = (event) => (tip(event), list.pick(1));
      zoom(0);
      if (scale < 0.85) zoom(Math.max(Math.min(body.clientWidth / body.firstChild.viewBox.baseVal.width, 1), 0.7) / scale);
      body.scrollTo(0, 0);
      body.querySelector(".sought")?.scrollIntoView({ block: "center", inline: "center" });
    });
    stages.value = index;
    section.firstChild.replaceWith(list.node);
    const preferences = [
      (part) => part[2] === sought,
      (part) => part[3].includes(sought),
      (part) => part[1] === current?.[1] && part[2] === current[2],
      (part) => part[1] === current?.[1] && part[0] === current[0],
    ];
    list.pick(preferences.map((test) => parts.findIndex(test)).find((i) => i >= 0) ?? 0);
  }

  const stages = h("select", { onchange: () => open(Number(stages.value)) },
    DATA.stages.map((stage, i) => h("option", { value: i }, stage.name)));
  const legend = Object.entries(FAMILIES).map(([family, name]) => h("span", { class: `swatch ${family}` }, name));
  const bar = h("div", { class: "bar" }, h("label", {}, "After", stages), zoomButtons(zoom), legend);
  const help = note("Data flows downward, and each index is computed from those below it. Thick green is new in this pass.");
  section.append(side, h("div", { class: "pane" }, bar, help, body));
  open(DATA.stages.length - 1);
  return (stage, tag) => DATA.stages[stage] && open(stage, tag);
}];
