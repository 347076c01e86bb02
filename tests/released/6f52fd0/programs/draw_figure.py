from pathlib import Path

from jostle.runtime.traces.files import Trace
from jostle.tools.reports import charts, maps
from jostle.tools.reports.footage import Footage
from jostle.tools.reports.runs import read_cohorts

curves = [cohort.curve("success_rate") for cohort in read_cohorts(["runs/first"])]
with charts.figure(8, 3.5) as figure:
    left, right = figure.subplots(1, 2)
    charts.draw_curves(left, curves, "success_rate")
    left.legend()
    maps.draw_trails(right, Footage(Trace(Path("first.jsonl"))))
    figure.savefig("first.png", dpi=150)
