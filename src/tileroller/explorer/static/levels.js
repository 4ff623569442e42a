// The levels above the graph: the program, its launches, and the nest of one.

const textRows = (text) => h("div", {}, text.split("\n").map((line) => h("div", { class: "row" }, h("span", { class: "text" }, line))));

const LEVELS = {
  program: () => [
    purpose("What the whole function computes. i1 is the position along the last dimension, and i2 along the one before."),
    textRows(KERNEL.program),
  ],
  launches: () => [
    purpose(KERNEL.launches.length > 1 ? `A call makes these ${KERNEL.launches.length} launches, in order.` : "A call makes one launch."),
    KERNEL.cuts.length > 0 && [h("h2", {}, "Where it was cut, and why"), KERNEL.cuts.map(textRows)],
    KERNEL.launches.map((launch, i) => [
      h("p", { class: "note launch" },
        h("a", { href: linkTo("passes", { launch: i + 1, step: "nest" }) }, `${i + 1}: ${launch.summary}`),
        launch.axes.map(([axis, size]) => h("span", {}, `${axis} ${size}`)),
        i === KERNEL.main && KERNEL.launches.length > 1 && h("b", {}, "the most work")),
      textRows(launch.nest),
    ]),
  ],
  nest: () => [
    purpose("What this launch computes, over named axes."),
    textRows(DATA.nest),
    h("h2", {}, "Axes, with the example's sizes"),
    h("table", {}, DATA.axes.map((cells) => h("tr", {}, cells.map((cell) => h("td", {}, cell))))),
  ],
};
