// The header, the launches and the tabs, and the view that the address names.

const lastSeen = new Map(); // the address of each view of each launch, which its tab returns to
const placeOf = (view, launch) => `${view} ${launch}`;

function route() {
  const focused = document.activeElement.id;
  if (DATA) lastSeen.set(placeOf(address.view, KERNEL.launches.indexOf(DATA) + 1), address.toString());
  address.read();
  if (!Object.hasOwn(VIEWS, address.view)) address.view = "passes";
  const numbers = KERNEL.launches.map((_, i) => i + 1), launch = address.oneOf("launch", numbers) ?? KERNEL.main + 1;
  DATA = KERNEL.launches[launch - 1];
  tip();

  for (const id of ["facts", "schedule"]) {
    const pairs = Object.entries(DATA[id]).map(([name, value]) => h("div", {}, h("dt", {}, name), h("dd", {}, value)));
    document.getElementById(id).replaceChildren(...pairs);
  }
  const tab = (view, number, title, usual = {}) => {
    const href = lastSeen.get(placeOf(view, number)) ?? linkTo(view, { launch: number, ...usual });
    const isShown = view === address.view && number === launch;
    return isShown ? h("a", { class: "chosen", "aria-current": "page" }, title) : h("a", { href }, title);
  };
  const ofLaunch = address.view === "passes" ? { step: "nest" } : {}; // the steps before it are the same for all
  const launches = document.getElementById("launches");
  launches.hidden = numbers.length === 1;
  launches.replaceChildren("Launch", ...numbers.map((n) => tab(address.view, n, `${n}: ${KERNEL.launches[n - 1].summary}`, ofLaunch)));
  document.getElementById("tabs").replaceChildren(...Object.entries(VIEWS).map(([view, [title]]) => tab(view, launch, title)));

  const section = h("section", { id: `${address.view}-view` }), [, build] = VIEWS[address.view];
  document.getElementById("views").replaceChildren(section);
  build(section);
  if (focused) document.getElementById(focused)?.focus();
}

onpopstate = route; // also when a link is followed
route();
