"""The page in headless Chromium. Any error in it, and any request for another file, fails the test."""

import shutil

import numpy as np
import pytest
from explorer import subjects

from tileroller.explorer import listing, page

CHROMIUM = shutil.which("chromium")
pytestmark = pytest.mark.skipif(not CHROMIUM, reason="needs Chromium")
playwright = pytest.importorskip("playwright.sync_api")

# Opens each entry of the side list, and gives the number of colours on its canvas or of nodes in its pane.
WALK = """async (name) => {
  location.hash = linkTo(name);
  const section = document.getElementById(`${name}-view`), found = [];
  const buttons = [...section.querySelectorAll(".menu button")];
  for (const button of buttons.length ? buttons : [null]) {
    button?.click();
    const canvas = section.querySelector("canvas");
    if (canvas) await new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)));
    const pixels = canvas?.getContext("2d").getImageData(0, 45, 400, 1).data;
    const nodes = section.lastChild.querySelectorAll(name === "banks" ? "b, a, p" : ".row, rect");
    found.push(canvas ? new Set(pixels).size : nodes.length);
    const wrong = section.innerHTML.match(/.{0,40}(undefined|NaN(?!\\.f)|\\[object).{0,40}/);
    if (wrong) throw new Error(`${name}: ${wrong[0]}`);
  }
  return found;
}"""
# All that tells one view from another.
SEEN = """() => {
  const all = (selector, read) => [...document.querySelectorAll(selector)].map(read);
  return {
    chosen: all(".chosen, .current, .sought, .detail, .gap, option:checked", (x) => x.textContent),
    inputs: all("input", (x) => x.value),
    scrolled: all(".scroll:not(.tree, .listing)", (x) => [x.scrollLeft, x.scrollTop, x.scrollWidth, x.scrollHeight]),
    lines: all(".listing", (x) => {
      const { left, top } = x.getBoundingClientRect();
      return document.elementFromPoint(left + 2, top + 2).closest(".row").textContent;
    }),
  };
}"""
VIEWS = ("passes", "coordinates", "lanes", "order", "banks", "assembly")


PAGES = {}


def page_of(subject):
    """Subjects are cached, and so keep their identities."""
    if id(subject) not in PAGES:
        PAGES[id(subject)] = page(subject)
    return PAGES[id(subject)]


@pytest.fixture(scope="module")
def window():
    with playwright.sync_playwright() as driver:
        # The tests click faster than Chromium otherwise lets the history change.
        browser = driver.chromium.launch(executable_path=CHROMIUM, args=["--disable-ipc-flooding-protection"])
        yield browser.new_context(viewport={"width": 1000, "height": 500}, offline=True).new_page()
        browser.close()


@pytest.fixture
def show(window, tmp_path):
    path, faults = tmp_path / "kernel.html", []
    listeners = {
        "pageerror": lambda error: faults.append(error),
        "console": lambda message: faults.append(message.text),
        "request": lambda request: request.url.startswith(path.as_uri()) or faults.append(request.url),
    }
    for event, listener in listeners.items():
        window.on(event, listener)

    def show(subject, view=""):
        path.write_text(page_of(subject), encoding="utf-8")
        window.goto(f"{path.as_uri()}#{view}")
        return window

    yield show
    window.emulate_media(color_scheme="light")
    for event, listener in listeners.items():
        window.remove_listener(event, listener)
    assert not faults


def pick(window, label):
    window.locator("section:visible .menu button", has_text=label).first.click()


def settle(window):
    """Until the page is drawn, and the address has all changes."""
    window.evaluate("new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))")
    window.wait_for_function("() => address.timer === null")


def seen(window):
    settle(window)
    return window.evaluate(SEEN)


def point(window, x, y):
    """The tooltip at so many pixels from the corner of a grid's first cell."""
    window.locator("section:visible canvas").hover(position={"x": 80 + x, "y": 40 + y})
    return window.inner_text("#tip")


@pytest.mark.parametrize("make", subjects.ALL)
def test_every_entry_of_every_view_draws_something(show, make):
    window = show(make())
    for view in VIEWS:
        found = window.evaluate(WALK, view)
        found = found[3:] if view == "passes" else found  # a program and a nest may have few lines
        found = found[:-2] if view == "coordinates" else found  # and so may the other coordinates
        if view == "banks" and make is subjects.no_product:
            assert window.inner_text("#banks-view") == "This kernel keeps no tile in LDS."
        else:
            assert min(found) > 2, view


def test_each_launch_has_its_own_views(show):
    window, meanings = show(subjects.across_lanes()), {}
    assert "scan(" in window.inner_text("#passes-view .changes")
    for number, line in enumerate(("sum over k0", "running sum over n")):
        window.locator("#launches a").nth(number).click()
        for view in reversed(VIEWS):
            assert (view, number) == ("banks", 1) or min(window.evaluate(WALK, view)) > 0, view
        pick(window, "nest")
        assert line in window.inner_text("#passes-view .changes")
        pick(window, "traced")
        for kind in ("Reduce", "Scan") if number else ("Rearrange",):
            name = window.locator("#passes-view .kind", has_text=kind).first
            name.scroll_into_view_if_needed()  # beforehand, since scrolling hides a tooltip
            name.hover()
            meanings[kind] = window.inner_text("#tip")
    assert "combines" in meanings["Reduce"] and "up to" in meanings["Scan"] and "lanes" in meanings["Rearrange"]


@pytest.mark.parametrize(
    ("make", "target", "in_program", "in_nest", "axes"),
    [
        (subjects.attention, "sm_90a", "contract(", "until the pivot is", ["batch0", "m", "n", "k0", "d0"]),
        (subjects.grouped, "gfx950", "$ends", "has a group of m", ["batch0", "m", "n", "k0"]),
        (subjects.gradient, "sm_90a", "$dy", "$dy[m, n]", ["m", "n"]),
    ],
)
def test_the_levels_above_the_graph(show, make, target, in_program, in_nest, axes):
    subject = make(target)
    window = show(subject)
    assert in_program in window.inner_text(".changes")
    pick(window, "launches")
    listed = window.text_content(".changes")
    texts = [*subject.cuts, *(launch.nest for launch in subject.launches)]
    assert all(text.replace("\n", "") in listed for text in texts)
    assert window.locator(".launch").count() == len(subject.launches)
    window.locator(".launch a").nth(subject.launches.index(subject.main)).click()
    assert in_nest in window.inner_text(".changes")
    assert set(window.locator("td:first-child").all_inner_texts()) >= set(axes)


def test_every_link_to_a_coordinate_opens_a_drawing_with_it(show):
    window = show(subjects.attention("sm_90a"))
    pick(window, "bound_loops")
    links = window.evaluate("""() => {
      const links = new Map([...document.querySelectorAll("a.tag")].map((a) => [a.hash, a.textContent]));
      return [...links].map(([hash, tag]) => {
        location.hash = hash;
        return [tag, document.querySelector(".sought .caption")?.textContent.split(" ")[0]];
      });
    }""")
    assert len(links) > 20 and [(tag, found) for tag, found in links if found != tag] == []


def choose_in_passes(window):
    pick(window, "distribute")
    window.locator(".gap").first.click()
    window.locator(".changes").evaluate("(x) => x.scrollTo(0, 300)")


def choose_in_coordinates(window):
    window.select_option("select", label="distribute")
    pick(window, "$x operand")
    window.click("[title='Zoom in']")
    window.locator(".drawing .hardware").first.click()


def choose_in_lanes(window):
    pick(window, "$w operand")
    window.click(".bar button:text-is('register')")
    window.click("[title='Zoom in']")
    window.locator(".grid").evaluate("(x) => x.scrollTo(0, 120)")


def choose_in_order(window):
    window.click(".bar button:text-is('workgroup')")
    window.fill("[type=number]", "0")


def choose_in_banks(window):
    pick(window, "reads $w in LDS")


def choose_in_assembly(window):
    window.locator(".tree .row", has_text="Multiply").first.click()
    window.keyboard.press("ArrowDown")


CHOICES = choose_in_passes, choose_in_coordinates, choose_in_lanes, choose_in_order, choose_in_banks, choose_in_assembly


@pytest.mark.parametrize(("view", "choose"), [*zip(VIEWS, CHOICES, strict=True)], ids=VIEWS)
def test_the_address_holds_the_whole_view(show, view, choose):
    window = show(subjects.across_lanes(), f"{view}?launch=1")
    plain = seen(window)
    choose(window)
    chosen = seen(window)
    assert chosen != plain
    window.locator("#launches a").last.click()
    assert seen(window) != chosen
    window.go_back()
    assert seen(window) == chosen
    window.reload()
    assert seen(window) == chosen


def test_back_undoes_a_selection_and_a_tab_keeps_it(show):
    window = show(subjects.f16(), "coordinates")
    names = []
    for box in window.locator(".drawing [data-tag]").all()[:2]:
        box.click()
        names.append(window.text_content(".sought"))
    window.go_back()
    assert window.text_content(".sought") == names[0] != names[1]
    for tab in ("Passes", "Coordinates"):
        window.click(f"nav a:text-is('{tab}')")
    assert window.text_content(".sought") == names[0]
    window.select_option("select", label="traced")  # where its tag means something else
    assert window.locator(".sought").count() == 0


@pytest.mark.parametrize("value", ["0.5", "99999", "constructor"])
def test_nonsense_in_the_address_is_passed_over(show, value):
    names = "launch step show after part coordinate layout colour tile workgroup first entry line operation top zoom"
    fields = "&".join(f"{name}={value}" for name in names.split())
    window = show(subjects.f16(), f"{value}?{fields}")
    assert window.inner_text(".menu .chosen") == "program"
    for view in VIEWS:
        window.evaluate("(hash) => (location.hash = hash)", f"{view}?{fields}")
        assert window.locator(f"#{view}-view .bar").count() == 1


def test_a_pass_shows_what_it_adds_and_links_to_the_drawing(show):
    window = show(subjects.f16())
    pick(window, "add_lds")
    window.locator(".row.added", has_text="Buffer($a in LDS").locator("a").click()
    assert "$a in LDS" in window.text_content(".drawing .sought.fresh")
    assert window.text_content("select option:checked") == "add_lds"


@pytest.mark.parametrize("make", [subjects.mx, subjects.hopper])
def test_boxes_do_not_overlap(show, make):
    overlaps = show(make(), "coordinates").evaluate("""() =>
      [...document.querySelectorAll("#coordinates-view .menu button")].filter((button) => {
        button.click();
        const boxes = [...document.querySelectorAll(".drawing rect")].map((x) => x.getBoundingClientRect());
        return boxes.some((a) => boxes.some((b) =>
          a !== b && a.left < b.right && b.left < a.right && a.top < b.bottom && b.top < a.bottom));
      }).map((button) => button.textContent)""")
    assert overlaps == []


def test_pointing_at_an_element_names_its_lane_and_register(show):
    window = show(subjects.f16(), "lanes")
    pick(window, "$a operand")
    assert point(window, 11 * 20 + 9, 2 * 20 + 9).startswith(
        "m = 2, k0 = 11\nwave 0, lane 18, register 1, bits 16 to 31\n"
    )


def test_a_long_row_is_folded(show):
    window = show(subjects.no_product(), "lanes")
    pick(window, "$x")
    assert "n = 67\nwave 0, lane 8, register 1, bits 16 to 31" in point(window, 3 * 20 + 9, 2 * 20 + 9)


def test_pointing_at_a_tile_names_its_workgroup(show):
    assert point(show(subjects.f16(), "order"), 5, 5) == "m tile 0, n tile 0\nworkgroup 0, turn 0, k tiles 0 to 3"


def test_any_workgroup_can_be_chosen(show):
    window = show(subjects.one_deep_tile(), "order")
    assert point(window, 5, 5).endswith("Click to list all 40.")
    window.mouse.down()
    window.mouse.up()
    assert window.locator(".detail button").all_inner_texts() == list(map(str, range(40)))
    window.click(".detail button:text-is('39')")
    assert "turn 0, k tiles 78 to 79: m tile 0, n tile 0" in window.inner_text(".detail")
    window.fill("[type=number]", "20")
    assert "k tiles 40 to 41" in window.inner_text(".detail")


def test_scrolling_hides_the_tooltip(show):
    window = show(subjects.f16(), "lanes")
    assert point(window, 5, 5) and window.is_visible("#tip")
    window.mouse.wheel(0, 100)
    window.wait_for_selector("#tip", state="hidden", timeout=5000)


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_numbers_stand_out_from_their_cells(show, scheme):
    """Also from those that fade while the pointer is on another lane's. 4.5 is the ratio that WCAG asks for."""
    window = show(subjects.f16(), "lanes?zoom=64")
    window.emulate_media(color_scheme=scheme)
    point(window, 5, 5)
    settle(window)
    pixels = window.evaluate("""() => {
      const pen = h("canvas", { width: 64, height: 192 }).getContext("2d");
      pen.fillStyle = getComputedStyle(document.body).backgroundColor;
      pen.fillRect(0, 0, 64, 192);
      pen.drawImage(document.querySelector("canvas"), -80, -40);
      return [...pen.getImageData(0, 0, 64, 192).data];
    }""")
    luminance = (np.reshape(pixels, (3, 64, 64, 4)) / 255) ** 2.2 @ [0.2126, 0.7152, 0.0722, 0]
    for cell in luminance[:, 8:56, 8:56]:
        assert (cell.max() + 0.05) / (cell.min() + 0.05) > 4.5


def test_an_access_that_is_not_modelled_says_why(show):
    window = show(subjects.hopper(), "banks")
    for label, reason in (("reads $x in LDS", "matrix unit"), ("writes $x in LDS", "copy engine")):
        pick(window, label)
        assert reason in window.inner_text("#banks-view .pane")
    window.click("#banks-view .bar a")
    assert "cp.async.bulk.tensor" in "".join(window.locator(".listing .chosen").all_text_contents())


def test_long_operands_are_shown_whole(show):
    lines = listing.split(subjects.hopper().main.code.assembly)
    number, line = next((i, x.strip()) for i, x in enumerate(lines, 1) if x.strip().startswith("wgmma.mma"))
    window = show(subjects.hopper(), f"assembly?line={number - 1}&top={number - 1}")
    settle(window)
    assert "wgmma" in (folded := window.locator(".listing .row").nth(number - 1).inner_text()) and line not in folded
    window.keyboard.press("ArrowDown")
    assert line in window.inner_text(".listing .current")
    texts = window.locator(".listing .current .text, .tree .chosen .text")
    sizes = texts.evaluate_all("(all) => all.map((x) => [x.scrollWidth - x.clientWidth, x.clientHeight > 19])")
    assert sizes == [[0, True], [0, True]]


def test_keys_walk_the_assembly(show):
    window, lines = show(subjects.f16(), "assembly?line=20"), listing.split(subjects.f16().main.code.assembly)

    def after(*keys):
        for key in keys:
            window.keyboard.press(key)
        playwright.expect(window.locator(".listing .current")).to_be_in_viewport()
        return int(window.text_content(".listing .current .number"))

    assert [after("ArrowDown"), after("ArrowUp", "ArrowUp")] == [21, 19]
    assert after("PageDown") > 20
    assert [after("End", "ArrowDown"), after("Home", "ArrowUp")] == [len(lines), 1]
    window.locator(".tree .row", has_text="Multiply").first.click()
    multiply, own = window.text_content(".tree .chosen"), window.locator(".listing .chosen .number:first-child")
    window.keyboard.press("Shift+Tab")
    assert [after("ArrowRight", "ArrowRight"), after("ArrowLeft")] == [int(own.nth(i).text_content()) for i in (2, 1)]
    window.keyboard.press("Tab")
    window.keyboard.press("ArrowUp")
    assert window.text_content(".tree .chosen") != multiply


def test_an_access_leads_to_its_lines_and_a_line_to_its_operation(show):
    window = show(subjects.f16(), "banks")
    pick(window, "reads $a in LDS")
    assert "no conflicts" in window.inner_text("#banks-view .bar")
    window.click("#banks-view .bar a")
    assert "$a in LDS → $a operand" in window.inner_text(".tree .chosen")
    assert "ds_read_b128" in "".join(window.locator(".listing .chosen").all_text_contents())
    window.locator(".listing .row", has_text="v_mfma").first.click()
    assert "Multiply" in window.inner_text(".tree .chosen")


def test_names_stay_text(show):
    window = show(subjects.oddly_named())
    assert window.title() == window.inner_text("h1") == f"{subjects.MARKUP} on gfx950"
    pick(window, "script")
    assert "%999" in window.inner_text(".changes") and "%999" not in window.locator("a.tag").all_inner_texts()
    for view in VIEWS:
        window.evaluate(WALK, view)
        assert window.locator("i").count() == 0
        assert view in ("order", "banks") or subjects.MARKUP in window.text_content(f"#{view}-view")
