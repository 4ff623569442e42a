// The address holds the whole view, as in #coordinates?launch=2&after=12&coordinate=20.
// A view builds itself from these fields, and its controls write them. A link or Back builds the view anew.

const address = {
  view: "",
  fields: new URLSearchParams(),
  timer: null, // of changes that the browser has not been told yet

  read() {
    this.cancel();
    const [view, query] = location.hash.slice(1).split("?");
    [this.view, this.fields] = [view, new URLSearchParams(query)];
  },

  // Anyone may edit an address, so a field that is out of range counts as absent.
  oneOf(name, values) {
    return values.find((value) => String(value) === this.fields.get(name));
  },
  number(name, end = Infinity) {
    const value = Number(this.fields.get(name) || NaN);
    return value >= 0 && value < end ? value : undefined;
  },
  index(name, count) {
    const value = this.number(name, count);
    return Number.isInteger(value) ? value : undefined;
  },

  // A choice, which Back undoes. A field that is set to undefined is dropped.
  push(changes) {
    this.flush();
    this.change(changes);
    if (this.toString() !== location.hash) history.pushState(null, "", this.toString());
  },

  // A step of scrolling, zooming or walking. Browsers limit how often the history may change, so these are gathered.
  replace(changes) {
    this.change(changes);
    this.cancel();
    this.timer = setTimeout(() => this.flush(), 150);
  },

  flush() {
    if (this.timer !== null) history.replaceState(null, "", this.toString());
    this.cancel();
  },
  cancel() {
    clearTimeout(this.timer);
    this.timer = null;
  },
  change(changes) {
    for (const [name, value] of Object.entries(changes)) {
      if (value === undefined) this.fields.delete(name);
      else this.fields.set(name, value);
    }
  },
  toString() {
    return `#${this.view}?${this.fields}`;
  },
};
addEventListener("click", () => address.flush(), true); // before a link leaves this view

// The address of a view of the launch that is shown, unless the fields name another.
const linkTo = (view, fields = {}) =>
  `#${view}?${new URLSearchParams({ launch: KERNEL.launches.indexOf(DATA) + 1, ...fields })}`;

// The fields that say how the chosen entry is looked at. They do not carry over to another.
const UNMOVED = { x: undefined, y: undefined, zoom: undefined, unfolded: undefined };

function recordScrolling(node) {
  const record = () => address.replace({ x: Math.round(node.scrollLeft), y: Math.round(node.scrollTop) });
  node.addEventListener("scroll", () => node.isConnected && record());
}

function restoreScrolling(node) {
  node.scrollTo(address.number("x") ?? 0, address.number("y") ?? 0);
}
