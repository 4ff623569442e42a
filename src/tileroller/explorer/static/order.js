// The order in which workgroups visit tiles.

VIEWS.order = ["Tile order", (section) => {
  if (DATA.order.refusal) return void section.append(note(`No order is drawn: ${DATA.order.refusal}.`));
  const { shape: [matrices, rows, columns], workgroups, chiplets } = DATA.order;
  const visits = DATA.order.visits.map(([turn, workgroup, matrix, row, column, first, stop], time) =>
    ({ turn, workgroup, matrix, row: matrix * rows + row, column, first, stop, time }));
  const tiles = range(matrices * rows * columns).map(() => []);
  for (const visit of visits) tiles[visit.row * columns + visit.column]?.push(visit);
  for (const pieces of tiles) pieces.sort((a, b) => a.first - b.first);
  const turns = largest(visits.map((visit) => visit.turn)) + 1, shared = tiles.filter((x) => x.length > 1).length;

  const colours = {
    time: (visit) => graded(visit.time, visits.length),
    workgroup: (visit) => distinct(visit.workgroup),
    ...(turns > 1 && { turn: (visit) => distinct(visit.turn) }),
    ...(chiplets > 1 && { chiplet: (visit) => distinct(visit.workgroup % chiplets) }),
  };
  const LISTED = 8, GREY = "#c4c9d2";
  const chosenTile = () => address.index("tile", tiles.length), chosenWorkgroup = () => address.index("workgroup", workgroups);
  let pointed, followed, until = address.index("first", visits.length) || visits.length;

  // Of a tile's width, for each of its pieces.
  const shares = (pieces) => {
    const depth = pieces.reduce((sum, visit) => sum + visit.stop - visit.first, 0);
    return pieces.map((visit) => (depth ? (visit.stop - visit.first) / depth : 1 / pieces.length));
  };
  const cell = (row, column) => {
    const pieces = tiles[row * columns + column], started = pieces.filter((visit) => visit.time < until);
    if (!started.length) return null;
    const lit = followed === undefined ? pointed : [followed], widths = shares(pieces);
    const own = pieces.find((visit) => lit?.includes(visit.workgroup));
    const fillOf = (visit) => (visit.time >= until || (own && !lit.includes(visit.workgroup)) ? GREY : colours[colour.value](visit));
    return {
      fills: pieces.map((visit, i) => [fillOf(visit), widths[i]]),
      label: (own ?? started[0]).workgroup + (started.length > 1 ? "+" : ""),
      faded: lit && !own,
    };
  };
  const tileName = (row, column) => `${matrices > 1 ? `matrix ${Math.floor(row / rows)}, ` : ""}m tile ${row % rows}, n tile ${column}`;
  const turnName = ({ turn, first, stop }) => `turn ${turn}${stop ? `, k tiles ${first} to ${stop - 1}` : ""}`;
  const point = (row, column) => {
    const pieces = tiles[row * columns + column];
    pointed = pieces && visits.length > workgroups ? pieces.map((visit) => visit.workgroup) : undefined;
    return pieces && [
      tileName(row, column),
      ...pieces.slice(0, LISTED).map((visit) => `workgroup ${visit.workgroup}, ${turnName(visit)}`),
      ...(pieces.length > LISTED ? [`Click to list all ${pieces.length}.`] : []),
    ].join("\n");
  };

  const detail = h("p", { class: "note detail" });
  const number = h("input", { type: "number", min: 0, max: workgroups - 1, placeholder: "all" });
  function showChoice() {
    const workgroup = (followed = chosenWorkgroup()), pieces = tiles[chosenTile()] ?? [];
    const button = (visit) => h("button", {
      class: visit.workgroup === workgroup && "chosen",
      title: turnName(visit),
      onclick: () => choose({ workgroup: visit.workgroup }),
    }, visit.workgroup);
    const own = visits.filter((visit) => visit.workgroup === workgroup);
    detail.replaceChildren(h("span", {},
      pieces.length > 1 && ["The workgroups of ", tileName(pieces[0].row, pieces[0].column), ": ", pieces.map(button), "\n"],
      workgroup === undefined ? "Click a tile, or give a number, to follow one workgroup." : `Workgroup ${workgroup} visits ${plural(own.length, "tile")}.`,
      own.map((visit) => `\n${turnName(visit)}: ${tileName(visit.row, visit.column)}`).join("")));
    view.repaint();
  }
  function choose(changes) {
    address.push(changes);
    number.value = chosenWorkgroup() ?? "";
    showChoice();
  }
  number.oninput = () => {
    address.replace({ workgroup: number.value || undefined });
    showChoice();
  };
  const pick = (row, column, across) => {
    const tile = row * columns + column, widths = shares(tiles[tile]);
    let reached = 0;
    const workgroup = tiles[tile].find((_, i) => (reached += widths[i]) >= across)?.workgroup;
    const isAgain = tile === chosenTile() && workgroup === chosenWorkgroup();
    choose(isAgain ? { tile: undefined, workgroup: undefined } : { tile, workgroup });
  };

  const rowName = (row) => (matrices > 1 ? `${Math.floor(row / rows)}: ${row % rows}` : String(row));
  const axes = [["m tile", matrices * rows], ["n tile", columns]];
  const view = grid({ axes, cell, point, pick, rowName, labelWidth: 18, least: shared ? 36 : 24 });

  const reach = h("span", { class: "faint" });
  const slider = h("input", { type: "range", min: 1, max: visits.length, value: until, style: "width:180px" });
  function showReach() {
    const begun = visits.slice(0, until), count = (key) => new Set(begun.map(key)).size;
    const touched = [plural(count((x) => x.row), "row"), plural(count((x) => x.matrix * columns + x.column), "column")];
    reach.textContent = `${plural(until, "visit")}, in ${touched.join(" and ")}`;
    view.repaint();
  }
  slider.oninput = () => {
    address.replace({ first: (until = Number(slider.value)) });
    showReach();
  };
  const usual = shared ? "workgroup" : chiplets > 1 ? "chiplet" : "time";
  const colour = choice("colour", "Colour by", Object.keys(colours), usual, view.repaint);
  section.append(h("div", { class: "pane" },
    h("div", { class: "bar" }, colour.node, view.zoom, h("label", {}, "Workgroup", number), h("label", {}, "First", slider, reach)),
    note(`${plural(workgroups, "workgroup")} for ${plural(tiles.length, "tile")}, in ${plural(turns, "turn")}. `,
      "A tile bears its workgroup's number. ", matrices > 1 && "Row 1: 2 is in matrix 1 of the batch. ",
      shared > 0 && `Those split along K (${shared}) are drawn in strips.`),
    view.node,
    detail,
  ));
  number.value = chosenWorkgroup() ?? "";
  showReach();
  showChoice();
}];
