// Layered drawing of a directed graph: ranks from top to bottom, few crossings, straight lines where there is room.
// Nodes have a width and a height, and get x and y for their centres. Links {from, to} get the points that they pass.

function layered(nodes, links) {
  const ACROSS = 14, DOWN = 26, MARGIN = 16;
  const mean = (numbers) => numbers.reduce((a, b) => a + b) / numbers.length;

  // Ranks. A link that closes a cycle is laid out as if it pointed down.
  const finished = [], seen = new Set();
  const visit = (node) => {
    if (seen.has(node)) return;
    seen.add(node);
    links.forEach((link) => link.from === node && visit(link.to));
    finished.push(node);
  };
  nodes.forEach(visit);
  const spans = links.map(({ from, to }) => (finished.indexOf(from) > finished.indexOf(to) ? [from, to] : [to, from]));
  const above = (node) => spans.filter((span) => span[1] === node).map((span) => span[0].rank);
  const below = (node) => spans.filter((span) => span[0] === node).map((span) => span[1].rank);
  for (const node of [...finished].reverse()) node.rank = largest(above(node).map((rank) => rank + 1));
  for (const node of finished) if (below(node).length > above(node).length) node.rank = Math.min(...below(node)) - 1;

  // A long link gets a stand-in on each rank that it crosses.
  let rows = range(largest(nodes.map((node) => node.rank)) + 1).map(() => []);
  const place = (node) => (rows[node.rank].push(Object.assign(node, { up: [], down: [] })), node);
  seen.forEach(place);
  spans.forEach(([top, bottom], i) => {
    const between = range(bottom.rank - top.rank - 1).map((j) => place({ rank: top.rank + 1 + j, width: 0, height: 0 }));
    const chain = (links[i].points = [top, ...between, bottom]);
    chain.slice(1).forEach((node, j) => (node.up.push(chain[j]), chain[j].down.push(node)));
  });

  // Order: move each node to the mean of its neighbours, down and up in turn, and keep the best.
  const number = (row) => row.forEach((node, i) => (node.x = i));
  const wish = (node, neighbours) => (neighbours.length ? mean(neighbours.map((other) => other.x)) : node.x);
  const crossings = (row) => {
    const ends = row.flatMap((node) => node.down.map((other) => [node.x, other.x]));
    return ends.reduce((sum, [a, b]) => sum + ends.filter(([c, d]) => a < c && b > d).length, 0);
  };
  let best, fewest = Infinity;
  rows.forEach(number);
  for (const sweep of range(12)) {
    for (const row of sweep % 2 ? [...rows].reverse() : rows) {
      row.forEach((node) => (node.wish = wish(node, sweep % 2 ? node.down : node.up)));
      number(row.sort((a, b) => a.wish - b.wish));
    }
    const count = rows.reduce((sum, row) => sum + crossings(row), 0);
    if (count < fewest) [best, fewest] = [rows.map((row) => [...row]), count];
  }
  rows = best;

  // Positions: as near to the neighbours as the order allows. Nodes that would overlap move as one block.
  for (const sweep of range(40)) {
    for (const row of sweep % 2 ? [...rows].reverse() : rows) {
      const blocks = [];
      let used = 0;
      for (const node of row) {
        node.packed = used + node.width / 2;
        used += node.width + ACROSS;
        blocks.push({ members: [node], shifts: [wish(node, [...node.up, ...node.down]) - node.packed] });
        while (blocks.length > 1 && mean(blocks.at(-2).shifts) > mean(blocks.at(-1).shifts)) {
          const { members, shifts } = blocks.pop();
          blocks.at(-1).members.push(...members);
          blocks.at(-1).shifts.push(...shifts);
        }
      }
      for (const { members, shifts } of blocks) members.forEach((node) => (node.x = node.packed + mean(shifts)));
    }
  }

  const all = rows.flat(), left = Math.min(...all.map((node) => node.x - node.width / 2)) - MARGIN;
  let y = MARGIN;
  for (const row of rows) {
    const height = largest(row.map((node) => node.height));
    row.forEach((node) => Object.assign(node, { x: node.x - left, y: y + height / 2, height: node.height || height }));
    y += height + DOWN;
  }
  return { width: largest(all.map((node) => node.x + node.width / 2)) + MARGIN, height: y };
}
