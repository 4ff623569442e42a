// Which lane and register hold which element.

VIEWS.lanes = ["Lanes and registers", (section) => {
  const pane = h("div", { class: "pane" });

  function show(index) {
    const { axes, bits, digits, lanes, elements } = DATA.holdings[index], [[rowAxis, rows], [columnAxis, columns]] = axes;
    const table = unpacked(elements), places = table[0].length, registers = Math.ceil((places * bits) / 32);
    const holders = range(rows * columns).map(() => []);
    table.forEach((own, thread) => own.forEach((element, place) => holders[element].push(
      { thread, place, wave: Math.floor(thread / lanes), lane: thread % lanes, register: Math.floor((place * bits) / 32) })));
    const copies = holders[0].length;
    let pointed;

    const fills = {
      wave: range(table.length / lanes).map(distinct),
      lane: range(lanes).map((lane) => graded(lane, lanes)),
      register: range(registers).map((register) => graded(register, registers)),
    };
    const cell = (row, column) => {
      const all = holders[row * columns + column], number = all[0]?.[colour.value];
      const own = all.find((holder) => holder.thread === pointed);
      if (own) return { fills: [["#ffd24d", 1]], label: `r${own.register}` };
      return all[0] && { fills: [[fills[colour.value][number], 1]], label: number, faded: pointed !== undefined };
    };
    const where = ({ wave, lane, register, place }) => {
      const first = (place * bits) % 32, part = bits < 32 ? `, bits ${first} to ${first + bits - 1}` : "";
      return `wave ${wave}, lane ${lane}, ${bits > 32 ? `registers ${register} and ${register + 1}` : `register ${register}`}${part}`;
    };
    const spelled = (place) => digits.map(([name, size], i) =>
      `${name} = ${Math.floor(place / digits.slice(i + 1).reduce((p, digit) => p * digit[1], 1)) % size}`);
    const point = (row, column) => {
      const all = holders[row * columns + column] ?? [];
      pointed = all[0]?.thread;
      return all.length && [
        `${rowAxis ? `${rowAxis} = ${row}, ` : ""}${columnAxis} = ${column}`,
        ...all.slice(0, 4).map(where),
        all.length > 4 && `and ${all.length - 4} more`,
        digits.length > 1 && `the lane's element ${all[0].place}: ${spelled(all[0].place).join(", ")}`,
      ].filter(Boolean).join("\n");
    };

    const view = grid({ axes, cell, point, labelWidth: 15, least: 20 });
    const colour = choice("show", "Show", Object.keys(fills), "lane", view.repaint);
    pane.replaceChildren(
      h("div", { class: "bar" }, colour.node, view.zoom),
      note(`${plural(table.length / lanes, "wave")} of ${lanes} lanes, each with ${plural(places, "element")} in ${plural(registers, "register")}. `,
        copies > 1 && `${copies} lanes hold each element, and a cell shows the first. `,
        holders.some((all) => !all.length) && "Grey cells pass through the same registers later. ",
        "Point at a cell to see all that its lane holds, by register."),
      view.node,
    );
  }

  const list = menu("layout", DATA.holdings.map(({ tiles, axes }) => ({
    group: "Tiles, by layout",
    label: tiles.map((name) => h("div", {}, name)),
    extras: h("span", { class: "faint" }, `${axes[0][1]}×${axes[1][1]}`),
  })), show);
  if (!DATA.holdings.length) return void section.append(note("This kernel keeps no tile in registers."));
  section.append(list.node, pane);
  list.start();
}];
