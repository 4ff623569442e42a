// A table of coloured cells that can be zoomed. It paints only what is in sight, so it may be large.
//
// cell(row, column) gives {fills: [[colour, share of the width]], label, faded}, or nothing for an empty cell.
// point(row, column) gives the tooltip, and point() says that the pointer has left. Either may change the cells.
// pick(row, column, across), if given, takes a click, with how far across the cell it was, from 0 to 1.
// Cells fill the room, but are at `least` so large until the user zooms. Below `labelWidth` they lose their labels.
function grid(options) {
  const { axes, cell, point, pick, labelWidth, least: atFirst = 1, rowName = String } = inLines(options);
  const [[rowAxis, rows], [columnAxis, columns]] = axes;
  const LEFT = 80, TOP = 40, LARGEST = 72;
  const canvas = h("canvas"), extent = h("div"), node = h("div", { class: "scroll grid" }, canvas, extent);
  const zoomed = address.number("zoom", LARGEST + 1); // a cell's side, or 0 to fit
  let pointed = null, size = zoomed ? Math.max(zoomed, 1) : 0, least = zoomed === undefined ? atFirst : 1, isNew = true;

  const fitted = () => Math.min((node.clientWidth - LEFT - 16) / columns, (node.clientHeight - TOP - 16) / rows, LARGEST);
  const side = () => size || Math.max(fitted() >= 2 ? Math.floor(fitted()) : fitted(), least);

  function paint() {
    const [width, height, s] = [node.clientWidth, node.clientHeight, side()];
    if (!width) return;
    extent.style.cssText = `width:${LEFT + columns * s + 8}px;height:${TOP + rows * s + 8}px`;
    canvas.style.cssText = `width:${width}px;height:${height}px`;
    if (isNew) restoreScrolling(node);
    isNew = false;
    [canvas.width, canvas.height] = [width * devicePixelRatio, height * devicePixelRatio];
    const pen = canvas.getContext("2d"), gap = s >= 7 ? 1 : 0, ink = getComputedStyle(node).color;
    const [left, top] = [LEFT - node.scrollLeft, TOP - node.scrollTop];
    const seen = (scrolled, room, count) => range(count).slice(scrolled / s, (scrolled + room) / s + 1);
    const seenRows = seen(node.scrollTop, height, rows), seenColumns = seen(node.scrollLeft, width, columns);
    pen.scale(devicePixelRatio, devicePixelRatio);
    Object.assign(pen, { textAlign: "center", textBaseline: "middle", font: `${s < 16 ? 9 : s < 24 ? 10 : s < 34 ? 11 : 13}px system-ui` });
    let colour;
    const use = (wanted) => wanted === colour || (pen.fillStyle = colour = wanted); // parsing a colour is slow
    for (const row of seenRows) {
      for (const column of seenColumns) {
        const { fills, label, faded } = cell(row, column) || { fills: [["#8882", 1]] };
        let x = left + column * s;
        pen.globalAlpha = faded ? 0.25 : 1;
        for (const [fill, share] of fills) {
          use(fill);
          pen.fillRect(x, top + row * s, share * (s - gap), s - gap);
          x += share * (s - gap);
        }
        if (label === undefined || s < labelWidth) continue;
        // Fills are light in either theme, but a faded cell is nearly the colour of the page.
        pen.globalAlpha = 1;
        use(faded ? ink : "#000");
        pen.fillText(label, left + (column + 0.5) * s, top + (row + 0.5) * s, s - 3);
      }
    }
    Object.assign(pen, { globalAlpha: 1, fillStyle: ink, strokeStyle: ink, font: "11px system-ui" });
    if (pointed) pen.strokeRect(left + pointed[1] * s - 0.5, top + pointed[0] * s - 0.5, s, s);
    pen.clearRect(0, 0, width, TOP - 1);
    pen.clearRect(0, 0, LEFT - 1, height);
    const every = (room) => 2 ** Math.max(Math.ceil(Math.log2(room / s)), 0);
    pen.globalAlpha = 0.7;
    for (const i of seenColumns) if (i % every(26) === 0) pen.fillText(i, left + (i + 0.5) * s, TOP - 9);
    pen.textAlign = "right";
    for (const i of seenRows) if (i % every(14) === 0) pen.fillText(rowName(i), LEFT - 6, top + (i + 0.5) * s);
    pen.font = "600 11px system-ui";
    if (rowAxis) pen.fillText(`${rowAxis} ↓`, LEFT - 12, TOP - 9);
    pen.textAlign = "left";
    pen.fillText(`${columnAxis} →`, LEFT, 12);
  }

  let waiting = false;
  function repaint() {
    if (!waiting) requestAnimationFrame(() => ((waiting = false), paint()));
    waiting = true;
  }

  // What is at (x, y) stays there.
  function zoom(factor, x = 0, y = 0) {
    const old = side(), across = (node.scrollLeft + x) / old, down = (node.scrollTop + y) / old;
    least = 1;
    size = factor && Math.min(Math.max((factor > 1 ? Math.ceil : Math.floor)(old * factor), 1), LARGEST);
    address.replace({ zoom: size });
    paint();
    node.scrollTo(across * side() - x, down * side() - y);
  }

  // Its row and column, and how far across it the pointer is.
  function cellUnder(event) {
    const down = (event.offsetY - TOP + node.scrollTop) / side(), across = (event.offsetX - LEFT + node.scrollLeft) / side();
    const isInside = event.offsetX >= LEFT && event.offsetY >= TOP && down < rows && across < columns;
    return isInside ? [Math.floor(down), Math.floor(across), across % 1] : null;
  }
  function pointAt(place, event) {
    pointed = place;
    tip(event, point(...(place ?? [])));
    repaint();
  }

  canvas.onmousemove = (event) => pointAt(cellUnder(event), event);
  canvas.onmouseleave = node.onscroll = () => pointAt(null);
  canvas.onclick = (event) => cellUnder(event) && pick?.(...cellUnder(event));
  canvas.onwheel = (event) => {
    if (!event.ctrlKey) return;
    event.preventDefault();
    pointAt(null);
    zoom(event.deltaY < 0 ? 1.2 : 1 / 1.2, event.offsetX - LEFT, event.offsetY - TOP);
  };
  recordScrolling(node);
  matchMedia("(prefers-color-scheme: dark)").onchange = repaint;
  new ResizeObserver(paint).observe(node);
  return { node, repaint, zoom: zoomButtons(zoom) };
}

// A long single row or column is folded into lines, as text is.
function inLines(options) {
  const LINE = 32, [[rowAxis, rows], [columnAxis, columns]] = options.axes, length = rows * columns;
  if (Math.min(rows, columns) > 1 || length <= LINE) return options;
  const at = (action) => (line, i, across) => {
    const number = line * LINE + i;
    return number < length ? action(...(rows > 1 ? [number, 0] : [0, number]), across) : action === options.point && action();
  };
  const axes = [[rows > 1 ? rowAxis : columnAxis, Math.ceil(length / LINE)], ["plus", LINE]];
  const rowName = (line) => ((rows > 1 && options.rowName) || String)(line * LINE);
  return { ...options, axes, rowName, cell: at(options.cell), point: at(options.point), pick: options.pick && at(options.pick) };
}
