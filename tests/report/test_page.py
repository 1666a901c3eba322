"""The report in a real browser, used as a reader would use it."""

import re

import pytest
from report import browser as chromium
from report import model, programs
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.common.actions.wheel_input import ScrollOrigin
from selenium.webdriver.support.select import Select
from testbed.needs import require

from rte.report.page import write_report

LEFT, RIGHT, TOP, ROW = 62, 84, 24, 44  # the timeline's margins and its tallest row, in pixels
COMPUTING, WAITING = [0xBC, 0xD9, 0xE3], [0xF0, 0x8C, 0x3A]
HOSTILE = "</script><img src=x onerror=alert(1)><!--{{7*7}}&amp;"


class Page:
    def __init__(self, browser, path):
        self.browser = browser
        chromium.load(browser, path)
        self.timeline = self.find("#timeline canvas")

    def find(self, selector):
        return self.browser.find_element("css selector", selector)

    def text(self, selector):
        self.browser.execute_async_script("requestAnimationFrame(arguments[0])")
        return self.find(selector).text

    @property
    def view(self):
        return self.text("#timeline output")

    def spot(self, part, rank, row=ROW):
        """Return the pixel at a part of the view's time, in a rank's row."""
        width = self.timeline.size["width"] - LEFT - RIGHT
        return int(LEFT + part * width), int(TOP + (rank + 0.2) * row)

    def colour(self, *place):
        script = (
            "return [...arguments[0].getContext('2d').getImageData(...arguments[1], 1, 1).data]"
        )
        return self.browser.execute_script(script, self.timeline, self.spot(*place))[:3]

    def point(self, canvas, x, y, actions=None):
        self.browser.execute_script("arguments[0].scrollIntoView({block: 'nearest'})", canvas)
        size, actions = canvas.size, actions or ActionChains(self.browser, duration=0)
        x, y = x - size["width"] // 2, y - size["height"] // 2
        return actions.move_to_element_with_offset(canvas, x, y)

    def tip(self, canvas, x, y):
        self.point(canvas, x, y).perform()
        return self.text("#tip").splitlines()

    def flames(self):
        """Return both graphs: each name's left and top, and the widths of its three colours."""
        script = """return [...document.querySelectorAll(".flame")].map(graph => Object.fromEntries(
            [...graph.children].map(frame => [frame.ariaLabel, [frame.offsetLeft, frame.offsetTop,
                ...[...frame.querySelectorAll("i")].map(bar => bar.offsetWidth)]])))"""
        return self.browser.execute_script(script)

    def frame(self, name):
        frames = self.browser.find_elements("css selector", ".frame")
        return next(each for each in frames if each.get_attribute("aria-label") == name)

    def choose(self, side, text):
        Select(self.browser.find_elements("tag name", "select")[side]).select_by_visible_text(text)

    def drag(self, start, end):
        actions = self.point(self.timeline, *start).click_and_hold()
        self.point(self.timeline, *end, actions).release().perform()


@pytest.fixture(scope="module")
def browser():
    require("chromium", "chromedriver")
    with chromium.start() as browser:
        yield browser


@pytest.fixture
def show(browser, tmp_path):
    def show(program=None, size=None):
        if program:
            model.write(tmp_path / "t", program, size)
        write_report(tmp_path / "t", tmp_path / "alone.html")
        return Page(browser, tmp_path / "alone.html")

    yield show
    assert [entry for entry in browser.get_log("browser") if entry["level"] == "SEVERE"] == []
    assert browser.execute_script("return performance.getEntriesByType('resource')") == []


async def late(me):
    """Ten steps of 100 ms, in each of which the last rank keeps its neighbour waiting for 80."""
    for _ in range(10):
        me.compute(0.1 if me.right == 0 else 0.02)
        await me.sendrecv(me.right, me.left, 1000 * (me.rank + 1))
        await me.collective()


def test_the_findings_come_first_and_the_tables_agree(show):
    page = show(late, 4)
    sections = [
        each.get_attribute("id") for each in page.browser.find_elements("tag name", "section")
    ]
    assert sections == ["findings", "timeline", "matrix", "sizes", "lines", "calls", "launch"]
    assert page.text(".finding .cost").split()[0] == "60%"
    assert page.text(".finding h3").startswith("rank 3 is late for the Sendrecv at test_page.py")
    assert page.text("#lines tr:nth-child(2)").endswith("Allreduce\n40% 400 ms 40 320 B rank 0")
    assert page.text("#calls tr:nth-child(3)").startswith("Sendrecv\n20% 200 ms 40")
    sizes = page.text("#sizes table")
    assert "256 B to <1 KiB\n10" in sizes and "1 KiB to <4 KiB\n30" in sizes


def test_the_timeline_shows_who_waits_and_for_whom(show):
    page = show(late, 4)
    assert page.view == "1 s of ranks 0-3, with 40 messages"
    assert [page.colour(0.01, rank) for rank in range(4)] == [COMPUTING] * 4
    assert [page.colour(0.09, rank) for rank in range(4)] == [WAITING] * 3 + [COMPUTING]
    call, _, wait, where = page.tip(page.timeline, *page.spot(0.56, 0))
    assert call.startswith("Sendrecv at test_page.py:")
    assert (wait, where) == ("waits 80 ms for rank 3", "rank 0 on n1")
    assert page.tip(page.timeline, *page.spot(0.56, 3))[0] == "Computing for 100 ms"


def test_messages_are_drawn_from_sender_to_receiver(show):
    page = show(programs.ring, 4)
    page.find(".finding button").click()
    assert not page.view.endswith("40 messages")
    script = """const canvas = arguments[0];
        const {data} = canvas.getContext('2d').getImageData(0, arguments[1], canvas.width, 1);
        return data.filter((value, at) => at % 4 == 3 && value > 0).length"""
    between_rows = page.browser.execute_script(script, page.timeline, TOP + ROW - 2)
    assert 2 <= between_rows <= 20  # all else is blank there


def test_every_way_to_zoom_and_move(show):
    page = show(late, 4)
    page.find("[aria-label='Zoom in']").click()
    assert page.view.startswith("500 ms")
    page.find("#whole").click()
    assert page.view.startswith("1 s")
    page.drag(page.spot(0, 1), page.spot(0.1, 1))
    assert 98 < float(page.view.split()[0]) < 102
    assert [page.colour(0.1, 1), page.colour(0.3, 1)] == [COMPUTING, WAITING]
    page.timeline.send_keys(Keys.ARROW_RIGHT)
    assert page.view and page.colour(0.1, 1) == WAITING
    page.timeline.send_keys(Keys.ESCAPE)
    wheel = ActionChains(page.browser).key_down(Keys.CONTROL)
    wheel.scroll_from_origin(ScrollOrigin.from_element(page.timeline), 0, -40)
    wheel.key_up(Keys.CONTROL).perform()
    assert page.view.startswith("672 ms")


def test_the_matrix_has_senders_in_rows(show):
    page = show(late, 4)
    matrix, cell = page.find("#matrix canvas"), 40 + 48
    assert page.tip(matrix, cell + 90, cell) == ["9.77 KiB", "rank 0 to rank 1"]
    assert page.tip(matrix, cell, cell + 90) == ["0 B", "rank 1 to rank 0"]
    page.find("#matrix [value=waiting]").click()
    assert page.tip(matrix, cell + 270, cell) == ["800 ms", "rank 0 waiting for rank 3"]


def test_a_box_picks_out_a_few_of_256_ranks(show):
    page = show(late, 256)
    assert page.view == "1 s of ranks 0-255, with 2,560 messages (zoom in to see them)"
    assert [page.colour(0.09, rank, 2) for rank in (254, 255)] == [WAITING, COMPUTING]
    page.drag(page.spot(0, 240, 2), page.spot(0.25, 255, 2))
    assert re.fullmatch(r"2\d\d ms of ranks (239-254|240-255), with \d+ messages", page.view)


def test_the_flame_graphs_set_the_late_rank_against_the_rest_in_one_layout(show):
    page = show(programs.solver, 4)
    assert Select(page.find("select")).first_selected_option.text == "rank 2 (late)"
    assert page.text("#functions nav").replace("\n", "") == "whole runsolver.pymain"
    late, others = page.flames()
    assert sorted(late, key=lambda name: late[name][:2]) == [
        "step",
        "norm",
        "refine",
        "smooth",
        "Allreduce",
    ]
    assert [place[:2] for place in late.values()] == [place[:2] for place in others.values()]
    unit = page.find(".flame").size["width"] / 4  # 400 ms, of 1.2 s and the others' waiting
    for name, theirs, rest in [
        ("step", (2, 1, 0), (2, 0, 1)),
        ("smooth", (1.5, 0, 0), (1.5, 0, 0)),
        ("refine", (0, 1, 0), (0, 0, 0)),
        ("Allreduce", (0, 0, 0), (0, 0, 1)),
    ]:
        widths = [width / unit for width in late[name][2:] + others[name][2:]]
        assert widths == pytest.approx(theirs + rest, abs=0.04), name
    name, place, theirs, rest = page.tip(page.frame("refine"), 20, 10)
    assert (name, place, rest) == ("refine", "solver.py:6", "the other ranks: not seen")
    assert re.fullmatch(r"rank 2 \(late\): (39|40)\d ms, 33% of the run", theirs)


def test_any_ranks_can_be_compared_and_a_function_fills_the_graph_at_a_click(show):
    page = show(programs.solver, 4)
    page.choose(0, "rank 0")
    page.choose(1, "rank 2")
    first, second = page.flames()
    assert first["refine"][2:] == [0, 0, 0] and second["refine"][3] > 200
    page.choose(1, "rank 1")
    assert "refine" not in page.flames()[1]
    page.frame("smooth").click()
    for graph in page.flames():
        assert list(graph) == ["smooth"] and sum(graph["smooth"][2:]) > 1000
    page.find("#functions nav button").click()
    assert {"whole run", "main", "smooth"} < set(page.flames()[0])


def test_one_rank_has_one_flame_graph(show):
    page = show(programs.solver, 1)
    graphs = page.browser.find_elements("css selector", ".flame, select")
    assert [each.is_displayed() for each in graphs] == [True, True, False, False]
    assert page.flames()[0]["smooth"][3:] == [0, 0]


def test_a_job_that_was_cut_short(show):
    assert "ranks 0-3 did not reach Finalize" in show(programs.never_comes, 4).text("#findings")


def test_a_trace_too_long_to_read_whole(show, monkeypatch):
    monkeypatch.setattr("rte.report.loading.RECORDS_FOR_REPORT", 10_000)
    page = show(programs.stepping(programs.slow(2), 3000), 4)
    assert "rank 2 is late" in page.text("#findings") and "estimated" in page.text("#findings")
    page.find(".finding button").click()
    assert " ms of ranks 0-3" in page.view and page.colour(0.5, 2) == COMPUTING


def test_a_job_that_did_nothing(show):
    async def idle(me):
        pass

    page = show(idle, 1)
    assert "No fault found" in page.text("#findings") and "No rank sent" in page.text("#matrix")


def test_names_from_the_program_stay_text(show, mpirun):
    program = """
        import sys, time, rte.tools
        from mpi4py import MPI
        comm = MPI.COMM_WORLD
        assert comm.size == 2
        with rte.tools.region(sys.argv[1]):
            rest = lambda: time.sleep(0.5 * comm.rank)
            rest.__code__ = rest.__code__.replace(co_qualname=sys.argv[1])
            rest()
            exec(compile("comm.Barrier()", "<b onclick=x>\\\\udcff.py", "exec"))
    """
    mpirun.write("prog.py", program)
    mpirun.check("-np", 2, "--trace", "t", "prog.py", HOSTILE)
    page = show()
    assert HOSTILE in page.text("h1") and HOSTILE in page.browser.title
    assert HOSTILE in page.text("#regions") and "<b onclick=x>" in page.text(".finding h3")
    tip = page.tip(page.timeline, *page.spot(0.5, 0))
    assert "<b onclick=x>" in tip[0] and tip[-1] == f"in {HOSTILE}"
    assert f"{HOSTILE} at prog.py" in page.text("#findings")
    assert page.frame(HOSTILE).text.startswith(HOSTILE)
    assert page.tip(page.frame(HOSTILE), 20, 10)[0] == HOSTILE
    assert not page.browser.find_elements("css selector", "img, [onclick], [src], [href]")
