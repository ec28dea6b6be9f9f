"""Which questions a run asks, in jobs that each need one table or one database."""

import re
from collections import defaultdict
from typing import NamedTuple

from . import batches, forms, queries, scripts
from .domains import UTC
from .engines import Engines
from .forms import Effort, Probe, Table
from .report import Report
from .scripts import Script

EFFORTS = {
    "quick": Effort(mixed=0.15, foreign=0, literals=0.3, failing=1),
    "default": Effort(mixed=0.3, foreign=0.02, literals=0.4, failing=2),
    "more": Effort(mixed=1, foreign=0.2, literals=3, failing=6),
    "all": Effort(mixed=1, foreign=1, literals=8, failing=forms.MOST_ROWS),
}

Job = list[Probe] | Script


class Selection(NamedTuple):
    topics: list[str]
    match: str
    effort: Effort
    seeds: range

    def jobs(self) -> list[Job]:
        wanted = re.compile(self.match, re.IGNORECASE)
        tables: dict[Table, list[Probe]] = defaultdict(list)
        for topic in sorted(set(self.topics) & set(forms.topics())):
            for form in forms.forms(topic):
                if wanted.search(form.sql):
                    for probe in forms.probes(topic, form, self.effort):
                        tables[probe.table].append(probe)
        candidates = [*scripts.scripts(), *map(queries.script, self.seeds)]
        narrowed = (each.narrowed(wanted) for each in candidates if each.topic in self.topics)
        # The longest come first, so that processes which take turns get even shares.
        return [*sorted(tables.values(), key=len, reverse=True), *filter(None, narrowed)]


def compare(engines: Engines, jobs: list[Job], effort: Effort) -> Report:
    report = Report()
    for engine in engines:
        engine.reset(UTC)
    for job in jobs:
        if isinstance(job, Script):
            cases = scripts.cases(engines, job)
        else:
            cases = batches.cases(engines, job, effort)
        for case in cases:
            report.add(case)
    return report
