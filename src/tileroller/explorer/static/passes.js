// The way from the program to the last graph, and what each pass changed.

const SIGNS = { same: "", added: "+", removed: "−", changed: "Δ", moved: "↷" };

// Text that may begin with an operation, whose kind explains itself.
function withMeaning(text) {
  const [, number, kind, rest] = text.match(/^(#\d+ )(\w+)(.*)$/s) ?? [];
  if (!Object.hasOwn(KERNEL.meanings, kind)) return text;
  const events = { onmousemove: (event) => tip(event, KERNEL.meanings[kind]), onmouseleave: tip };
  return h("span", {}, number, h("span", { class: "kind", ...events }, kind), rest);
}

// Text whose coordinates explain themselves, and link to their drawing.
function withCoordinates(text, stage) {
  return text.split(/(%\d+)/).map((piece, i) => {
    if (i % 2 === 0) return i ? piece : withMeaning(piece);
    const tag = Number(piece.slice(1)), box = boxesOf(stage).get(tag);
    if (!box) return piece; // a user's name or message that only looks like one
    const events = { onmousemove: (event) => tip(event, box.detail), onmouseleave: tip };
    return h("a", { class: "tag", href: linkTo("coordinates", { after: stage, coordinate: tag }), ...events }, piece);
  });
}

function tally(stage) {
  const statuses = Object.values(stage.sections).flatMap(pooled).map((row) => row[0]);
  const counts = Object.keys(SIGNS).map((status) => [status, statuses.filter((other) => other === status).length]);
  return counts.filter(([status, count]) => count && status !== "same");
}

VIEWS.passes = ["Passes", (section) => {
  const bar = h("div", { class: "bar" }), body = h("div", { class: "scroll changes" });
  const mode = choice("show", "Show", ["changes", "everything"], "changes", () => showPass(shown));
  let shown = 0;

  function line(status, text, depth, place, stage) {
    const content = h("span", { class: "text", style: `padding-left:${2 * depth}ch` }, withCoordinates(text, stage));
    const where = h("span", { class: status === "moved" ? "" : "faint" }, place);
    return h("div", { class: `row ${status}` }, h("span", { class: "sign" }, SIGNS[status]), content, where);
  }

  function lines([status, text, depth, place, before]) {
    const now = line(status, text, depth, place, status === "removed" ? shown - 1 : shown);
    return status === "changed" ? [line("removed", before, depth, "", shown - 1), now] : [now];
  }

  // Long runs of rows that stayed the same fold away.
  function folded(rows, title) {
    const unfolded = () => address.fields.get("unfolded")?.split("_") ?? [];
    const isQuiet = (i) => [i - 1, i, i + 1].every((j) => (rows[j]?.[0] ?? "same") === "same");
    const runs = [];
    rows.forEach((row, i) => (isQuiet(i) && i && isQuiet(i - 1) ? runs.at(-1).push(row) : runs.push([row])));
    return runs.flatMap((run, i) => {
      if (run.length < 3 || unfolded().includes(title + i)) return run.flatMap(lines);
      const gap = h("div", { class: "row gap link" }, `⋯ ${run.length} unchanged`);
      gap.onclick = () => {
        address.replace({ unfolded: [...unfolded(), title + i].join("_") });
        gap.replaceWith(...run.flatMap(lines));
      };
      return gap;
    });
  }

  function showPass(index) {
    const stage = DATA.stages[(shown = index)], counts = tally(stage);
    bar.replaceChildren(
      h("b", {}, stage.name),
      index ? mode.node : "",
      ...counts.map(([status, count]) => h("span", { class: status }, `${SIGNS[status]} ${count} ${status}`)),
      h("a", { href: linkTo("coordinates", { after: index }) }, "Draw this graph"),
    );
    const isWhole = !index || mode.value === "everything";
    body.replaceChildren(h("div", {},
      !index && note("The nest as a graph. #n is an operation, %n a coordinate and $x an argument. Pick a pass to see what it does."),
      stage.purpose && purpose(stage.purpose),
      index > 0 && !counts.length && !stage.renumbered && note("This pass leaves this kernel as it is."),
      stage.renumbered && note("This pass gives everything new tags, so rows are compared without theirs."),
      Object.entries(stage.sections).map(([title, rows]) =>
        [h("h2", {}, title), h("div", {}, isWhole ? pooled(rows).flatMap(lines) : folded(pooled(rows), title))]),
    ));
  }

  function showLevel(name) {
    bar.replaceChildren(h("b", {}, name));
    body.replaceChildren(h("div", {}, ...LEVELS[name]()));
  }

  const items = [
    ...Object.keys(LEVELS).map((name) => ({ group: "Before the graph", label: name, key: name, show: showLevel })),
    ...DATA.stages.map((stage, i) => {
      const extras = tally(stage).map(([status, count]) => h("span", { class: status }, SIGNS[status] + count));
      const label = h("span", { class: i && !extras.length ? "faint" : "" }, stage.name);
      return { group: "In order", label, extras, key: i, show: showPass };
    }),
  ];
  const list = menu("step", items, (i) => {
    items[i].show(items[i].key);
    restoreScrolling(body);
  });
  section.append(list.node, h("div", { class: "pane" }, bar, body));
  recordScrolling(body);
  list.start();
}];
