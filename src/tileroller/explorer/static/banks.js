// LDS banks: the lanes of each access, and the elements of each buffer.

const assemblyLink = (operation) => h("a", { href: linkTo("assembly", { operation }) }, `#${operation} in the assembly`);
const accessName = (operation, isStore, memory) => `#${operation} ${isStore ? "writes" : "reads"} ${memory}`;

// One row for each cycle. Words of one group that want the same bank go into further rows.
function showAccess({ operation, size, banks, addresses, groups, instructions, extra_cycles: extra }) {
  const cycles = [];
  groups.forEach((lanes, group) => {
    const words = new Map(), own = [];
    for (const lane of lanes.filter((lane) => addresses[lane] !== null)) {
      for (const i of range(Math.ceil(size / 4))) {
        const word = Math.floor(addresses[lane] / 4) + i;
        words.set(word, [...(words.get(word) ?? []), lane]);
      }
    }
    for (const [word, sharers] of words) {
      if (own.every((cycle) => cycle.slots[word % banks])) own.push({ group, isExtra: own.length > 0, slots: [] });
      own.find((cycle) => !cycle.slots[word % banks]).slots[word % banks] = { word, sharers };
    }
    cycles.push(...own);
  });
  const cell = (row, bank) => {
    const lane = cycles[row].slots[bank]?.sharers[0];
    if (lane !== undefined) return { fills: [[cycles[row].isExtra ? "#ff8a8f" : graded(lane, 1.4 * addresses.length), 1]], label: lane };
  };
  const point = (row, bank) => {
    const slot = cycles[row]?.slots[bank];
    return slot && `bank ${bank}, byte ${4 * slot.word}\nlane ${slot.sharers.join(", ")}\n` +
      `served with lanes ${groups[cycles[row].group].join(" ")}`;
  };
  const view = grid({ axes: [["cycle", cycles.length], ["bank", banks]], cell, point, labelWidth: 12 });
  const verdict = extra ? `${plural(cycles.length, "cycle")}, ${extra} of them lost to conflicts` : `${plural(cycles.length, "cycle")}, no conflicts`;
  return [
    h("div", { class: "bar" }, h("b", { class: extra ? "removed" : "added" }, verdict), view.zoom,
      assemblyLink(operation)),
    note(`The worst of the operation's ${plural(instructions, "instruction")}, in the first ${addresses.length} lanes. Each lane moves `,
      `${plural(size, "byte")}, and ${groups[0].length} lanes are served together. A cell bears its lane's number`,
      extra ? ", and is red if it had to wait." : "."),
    view.node,
  ];
}

function showPlacement({ axes, offsets }) {
  const table = unpacked(offsets), bank = (bits) => Math.floor(bits / 32) % DATA.banks;
  const fills = range(DATA.banks).map((number) => graded(number, DATA.banks));
  let pointed;
  const cell = (row, column) => {
    const number = bank(table[row][column]);
    if (table[row][column] >= 0) return { fills: [[fills[number], 1]], label: number, faded: (pointed ?? number) !== number };
  };
  const point = (row, column) => {
    const bits = table[row]?.[column];
    pointed = bits >= 0 ? bank(bits) : undefined;
    return bits >= 0 && `${axes[0][0]} = ${row}, ${axes[1][0]} = ${column}\n` +
      `byte ${Math.floor(bits / 8)}${bits % 8 ? `, bit ${bits % 8}` : ""}, bank ${pointed}`;
  };
  const view = grid({ axes, cell, point, labelWidth: 15, least: 17 });
  return [
    h("div", { class: "bar" }, h("b", {}, `${DATA.banks} banks of 4 bytes`), view.zoom),
    note("The bank of each element, in the buffer's first stage. Point at one to see the others in its bank."),
    view.node,
  ];
}

function showUnmodelled({ operation, means, reason }) {
  return [h("div", { class: "bar" }, h("b", {}, `Conflicts are not counted: ${means}`), assemblyLink(operation)), purpose(reason)];
}

VIEWS.banks = ["LDS banks", (section) => {
  const items = [
    ...DATA.placements.map((placement) => ({
      group: "Buffers",
      label: placement.name,
      extras: h("span", { class: "faint" }, placement.dtype),
      show: () => showPlacement(placement),
    })),
    ...DATA.accesses.map((access) => ({
      group: "Accesses by lanes",
      label: accessName(access.operation, access.is_store, access.buffer),
      extras: h("span", { class: access.extra_cycles ? "removed" : "added" }, access.extra_cycles ? `+${access.extra_cycles}` : "✓"),
      show: () => showAccess(access),
    })),
    ...DATA.unmodelled.map((access) => ({
      group: "Not modelled",
      label: accessName(access.operation, access.is_store, access.memory),
      extras: h("span", { class: "faint" }, access.means),
      show: () => showUnmodelled(access),
    })),
  ];
  if (!DATA.placements.length) return void section.append(note("This kernel keeps no tile in LDS."));
  const pane = h("div", { class: "pane" }), list = menu("entry", items, (i) => pane.replaceChildren(...items[i].show()));
  section.append(list.node, pane);
  list.start();
}];
