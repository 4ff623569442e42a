// Register pressure along the assembly, with each line linked to its operation.

function pressureChart(jump) {
  const { lines, live, loops } = DATA.assembly, files = Object.entries(live);
  const peak = Math.max(largest(files.map(([, counts]) => largest(counts))), 4), step = 2 ** Math.ceil(Math.log2(peak / 5));
  const top = peak * 1.1, levels = range(Math.floor(top / step) + 1).map((i) => i * step);
  const marks = svg("path", { class: "marks" }), sight = svg("rect", { class: "window", height: top });
  const steps = (counts) => counts.map((n, i) => (n === counts[i - 1] ? "" : `H${i}V${top - n}`)).join("");
  const lineAt = (event) => {
    const { left, width } = node.getBoundingClientRect();
    return Math.min(Math.max(Math.floor(((event.clientX - left) / width) * lines.length), 0), lines.length - 1);
  };
  const node = h("div", { class: "chart", onclick: (event) => jump(lineAt(event)), onmouseleave: tip },
    svg("svg", { viewBox: `0 0 ${lines.length} ${top}`, preserveAspectRatio: "none" },
      loops.map(([first, last]) => svg("rect", { class: "span", x: first, width: last - first + 1, height: top })),
      levels.map((level) => svg("path", { d: `M0 ${top - level}H${lines.length}` })),
      files.map(([file, counts]) => svg("path", { class: file, d: `M0 ${top}${steps(counts)}H${lines.length}` })),
      sight, marks),
    levels.map((level) => h("span", { style: `top:${100 - (100 * level) / top}%` }, level)));
  node.onmousemove = (event) => {
    const i = lineAt(event);
    tip(event, `${i + 1}: ${lines[i].trim().slice(0, 70)}\n${files.map(([file, counts]) => `${counts[i]} ${file}`).join(", ")}`);
  };
  return {
    node,
    mark: (numbers) => marks.setAttribute("d", numbers.map((i) => `M${i + 0.5} 0v${top / 18}`).join("")),
    frame: (x, width) => fill(sight, { x, width }, []),
  };
}

VIEWS.assembly = ["Assembly", (section) => {
  const { lines, origins, live, language } = DATA.assembly, files = Object.entries(live);
  const SHORT = { vector: "vec", accumulator: "acc", scalar: "scal", predicate: "pred" };
  const HEIGHT = 19, CHUNK = 100; // only the chunks in sight are laid out
  const operations = new Map(), path = [];
  for (const [tag, text, depth, movement] of DATA.assembly.operations) {
    path.length = depth;
    operations.set(tag, { text, depth, movement, name: text.match(/^#\d+ \w+/)[0], path: [...path, tag], lines: [] });
    path.push(tag);
  }
  origins.forEach((tag, i) => operations.get(tag)?.path.forEach((owner) => operations.get(owner).lines.push(i)));

  const reveal = (pane, row) => (pane.scrollTop = row * HEIGHT - pane.clientHeight / 3);
  function choose(tag, line) {
    const operation = operations.get(tag), own = new Set(operation?.lines);
    rows.forEach((row, i) => (row.classList.toggle("chosen", own.has(i)), row.classList.toggle("current", i === line)));
    operations.forEach((other) => other.row.classList.toggle("chosen", other === operation));
    chart.mark([...own]);
    operation?.row.scrollIntoView({ block: "nearest" });
    const isInlined = operation?.movement && !own.size;
    detail.replaceChildren(
      isInlined ? h("b", {}, "No lines of its own: its values are computed where they are used.\n") : "",
      ...withCoordinates(operation?.text ?? "This line is not an instruction.", DATA.stages.length - 1));
    detail.scrollTop = 0;
  }
  const showLine = (i) => (choose(origins[i], i), reveal(listing, i));
  function showOperation(tag) {
    const first = operations.get(tag)?.lines[0];
    choose(tag);
    if (first !== undefined) reveal(listing, first);
  }

  const rows = lines.map((text, i) => h("div", { class: "row link", onclick: () => choose(origins[i], i) },
    h("span", { class: "number" }, i + 1),
    files.map(([file, counts]) => h("span", { class: `number ${file}` }, counts[i] || "")),
    h("span", { class: "text", title: text.length > 50 && text.trim() }, text),
    h("span", { class: "origin" }, operations.get(origins[i])?.name)));
  const listing = h("div", { class: "scroll listing" }, range(Math.ceil(rows.length / CHUNK)).map((i) => {
    const own = rows.slice(i * CHUNK, (i + 1) * CHUNK);
    return h("div", { class: "chunk", style: `height:${own.length * HEIGHT}px` }, own);
  }));
  for (const [tag, operation] of operations) {
    operation.row = h("div", { class: "row link", onclick: () => showOperation(tag) },
      h("span", { class: "text", style: `padding-left:${2 * operation.depth}ch` },
        operation.movement ? [operation.name, " ", h("span", { class: "faint" }, operation.movement)] : operation.text),
      h("span", { class: "faint" }, operation.lines.length ? plural(operation.lines.length, "line") : ""));
  }
  const heading = h("div", { class: "row heading" }, h("span", { class: "number" }, "line"),
    files.map(([file]) => h("span", { class: `number ${file}`, title: `live ${file} registers` }, SHORT[file])));
  const tree = h("div", { class: "scroll tree" }, [...operations.values()].map((operation) => operation.row));
  const detail = h("p", { class: "note detail" }, "Click a line for its operation, or an operation for its lines.");
  const chart = pressureChart(showLine);
  const peaks = files.map(([file, counts]) => h("span", { class: `swatch ${file}` }, file,
    h("button", { onclick: () => showLine(counts.indexOf(largest(counts))) }, `peak ${largest(counts)}`)));
  const caption = language === "ptx" ? "Live PTX registers, before ptxas allocates them." : "Live registers.";
  listing.onscroll = () => chart.frame(listing.scrollTop / HEIGHT, listing.clientHeight / HEIGHT);
  section.append(h("div", { class: "pane" },
    h("div", { class: "bar" }, peaks, h("span", { class: "faint" }, `${caption} Loops are shaded.`)),
    chart.node,
    h("div", { class: "split" }, h("div", { class: "pane" }, heading, listing), h("div", { class: "pane" }, tree, detail))));
  listing.onscroll();
  return showOperation;
}];
