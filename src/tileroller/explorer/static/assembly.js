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

// PTX lists every register of an accumulator. The middle of a consecutive run shows only in the chosen line.
function withFoldedRuns(text) {
  return text.split(/((?:%[a-z]+\d+, ){7,}%[a-z]+\d+)/).map((piece, i) => {
    if (i % 2 === 0) return piece;
    const names = piece.split(", "), [, file, first] = names[0].match(/(\D+)(\d+)/);
    if (names.some((name, j) => name !== file + (Number(first) + j))) return piece;
    return h("span", {}, `${names[0]}, `, h("span", { class: "run" }, h("span", {}, names.slice(1, -1).join(", "))), `, ${names.at(-1)}`);
  });
}

VIEWS.assembly = ["Assembly", (section) => {
  const { lines, origins, live, language, is_instruction: isInstruction } = DATA.assembly, files = Object.entries(live);
  const SHORT = { vector: "vec", accumulator: "acc", scalar: "scal", predicate: "pred" };
  const CHUNK = 100; // only the chunks in sight are laid out; a long line is higher
  const operations = new Map(), path = [];
  for (const [tag, text, depth, movement] of DATA.assembly.operations) {
    path.length = depth;
    operations.set(tag, { text, depth, movement, name: text.match(/^#\d+ \w+/)[0], path: [...path, tag], lines: [] });
    path.push(tag);
  }
  origins.forEach((tag, i) => operations.get(tag)?.path.forEach((owner) => operations.get(owner).lines.push(i)));

  // Lines count from 0 here, and from 1 in the address, as in the listing.
  function lineIn(field) {
    const number = address.index(field, lines.length + 1);
    return number ? number - 1 : undefined;
  }
  const chosenOperation = () => address.oneOf("operation", [...operations.keys()]) ?? origins[lineIn("line")];

  function showChoice() {
    const line = lineIn("line"), operation = operations.get(chosenOperation()), own = new Set(operation?.lines);
    rows.forEach((row, i) => (row.classList.toggle("chosen", own.has(i)), row.classList.toggle("current", i === line)));
    operations.forEach((other) => other.row.classList.toggle("chosen", other === operation));
    chart.mark([...own]);
    const isInlined = operation?.movement && !own.size;
    const otherwise = line === undefined ? "Click a line for its operation, or an operation for its lines." : "This line is not an instruction.";
    detail.replaceChildren(
      isInlined ? h("b", {}, "No lines of its own: its values are computed where they are used.\n") : "",
      ...withCoordinates(operation?.text ?? otherwise, DATA.stages.length - 1));
    detail.scrollTop = 0;
    operation?.row.scrollIntoView({ block: "nearest" });
  }

  const reveal = (line, block) => rows[line]?.scrollIntoView({ block });
  const firstChosenLine = () => lineIn("line") ?? operations.get(chosenOperation())?.lines[0];
  // `record` is the address's method: "push" for a click, and "replace" for a key.
  function chooseLine(line, record, block) {
    address[record]({ line: line + 1, operation: undefined });
    showChoice();
    reveal(line, block);
  }
  function chooseOperation(tag, record) {
    address[record]({ operation: tag, line: undefined });
    showChoice();
    reveal(firstChosenLine(), "center");
  }
  const showLine = (line) => {
    chooseLine(line, "push", "center");
    listing.focus();
  };

  const rows = lines.map((text, i) => h("div", { class: "row link", onclick: () => chooseLine(i, "push", "nearest") },
    h("span", { class: "number" }, i + 1),
    files.map(([file, counts]) => h("span", { class: `number ${file}` }, (isInstruction[i] && counts[i]) || "")),
    h("span", { class: isInstruction[i] ? "text" : "text faint", style: `margin-left:${text.search(/\S|$/)}ch` }, withFoldedRuns(text.trimStart())),
    h("span", { class: "origin" }, operations.get(origins[i])?.name)));
  const chunks = range(Math.ceil(rows.length / CHUNK)).map((i) => {
    const own = rows.slice(i * CHUNK, (i + 1) * CHUNK);
    return h("div", { class: "chunk", style: `contain-intrinsic-height:auto ${own.length * ROW_HEIGHT}px` }, own);
  });
  const listing = h("div", { id: "listing", class: "scroll listing", tabindex: 0, "aria-label": "Assembly" }, chunks);
  // At so many pixels below the listing's upper edge.
  function lineAt(depth) {
    const y = listing.getBoundingClientRect().top + depth, reaches = (node) => node.getBoundingClientRect().bottom > y;
    const chunk = chunks.findIndex(reaches);
    return chunk < 0 ? lines.length - 1 : chunk * CHUNK + Math.max([...chunks[chunk].children].findIndex(reaches), 0);
  }
  for (const [tag, operation] of operations) {
    operation.row = h("div", { class: "row link", onclick: () => chooseOperation(tag, "push") },
      h("span", { class: operation.movement ? "text" : "text brief", style: `margin-left:${2 * operation.depth}ch` },
        operation.movement ? [operation.name, " ", h("span", { class: "faint" }, operation.movement)] : operation.text),
      h("span", { class: "faint" }, operation.lines.length ? plural(operation.lines.length, "line") : ""));
  }
  const heading = h("div", { class: "row heading" }, h("span", { class: "number" }, "line"),
    files.map(([file]) => h("span", { class: `number ${file}`, title: `live ${file} registers` }, SHORT[file])));
  const tree = h("div", { id: "tree", class: "scroll tree", tabindex: 0, "aria-label": "Operations" }, [...operations.values()].map((operation) => operation.row));
  const detail = h("p", { class: "note detail" });
  const chart = pressureChart(showLine);
  const peaks = files.map(([file, counts]) => h("span", { class: `swatch ${file}` }, file,
    h("button", { onclick: () => showLine(counts.indexOf(largest(counts))) }, `peak ${largest(counts)}`)));
  const caption = language === "ptx" ? "Live PTX registers, before ptxas allocates them." : "Live registers.";

  const frame = () => chart.frame(lineAt(1), lineAt(listing.clientHeight) - lineAt(1));
  listing.onscroll = () => {
    if (!listing.isConnected) return;
    frame();
    address.replace({ top: lineAt(1) + 1 });
  };
  const tags = [...operations.keys()];
  walkByKeys(listing, lines.length, () => firstChosenLine() ?? lineAt(1) - 1, (line) => chooseLine(line, "replace", "nearest"));
  walkByKeys(tree, tags.length, () => tags.indexOf(chosenOperation()), (i) => chooseOperation(tags[i], "replace"));
  // Left and right stay with the operation, whose lines are scattered among those of others.
  listing.addEventListener("keydown", (event) => {
    const own = operations.get(chosenOperation())?.lines ?? [], line = firstChosenLine();
    const next = { ArrowLeft: own.findLast((i) => i < line), ArrowRight: own.find((i) => i > line) }[event.key];
    if (next === undefined || hasModifier(event)) return;
    event.preventDefault();
    chooseLine(next, "replace", "nearest");
  });

  section.append(h("div", { class: "pane" },
    h("div", { class: "bar" }, peaks, h("span", { class: "faint" }, `${caption} Loops are shaded. Keys: ↑ ↓ walk the lines, and ← → those of one operation.`)),
    chart.node,
    h("div", { class: "split" }, h("div", { class: "pane" }, heading, listing), h("div", { class: "pane" }, tree, detail))));
  showChoice();
  if (lineIn("top") === undefined) reveal(firstChosenLine(), "center");
  else reveal(lineIn("top"), "start");
  frame();
  listing.focus({ preventScroll: true });
}];
