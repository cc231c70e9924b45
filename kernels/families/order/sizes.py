"""The longest windows in a stage's tables, which tell how much scratch it needs."""

from ...runtime.records import Stage, Window
from ...schedule.arena import listed_strips
from ...schedule.records import Site
from ...vector import Lanes, Variable, ceil_div, maximum
from ...vector.records import each, read


def longest_window(table: Lanes, count: Lanes, step: Lanes) -> Lanes:
    longest = Variable(0)
    for window in each(Window, table, count):
        longest.set(maximum(longest.get(), window.stop - window.first))
    return ceil_div(longest.get(), step)


def most_lines(stage: Stage) -> Lanes:
    return longest_window(stage.a_table, stage.a_period, stage.a_step)


def most_row_taps(site: Site) -> Lanes:
    longest, step = Variable(0), read(Stage, site.stage).b_step
    for _, strip in listed_strips(site.strips):
        longest.set(maximum(longest.get(), longest_window(strip.windows, strip.window_count, step)))
    return longest.get()
