"""Counts what was compared, and prints the differences in groups with their shortest examples."""

import re
from collections import Counter
from dataclasses import dataclass, field

from .allowed import allowance
from .judge import Case, Difference, Fault, differences


@dataclass
class Group:
    count: int = 0
    # The shortest example for each combination of types, or for each statement.
    examples: dict[str, str] = field(default_factory=dict)

    def add(self, key: str, example: str) -> None:
        if key not in self.examples or len(example) < len(self.examples[key]):
            self.examples[key] = example


@dataclass
class Report:
    compared: Counter[str] = field(default_factory=Counter)
    allowed: Counter[str] = field(default_factory=Counter)
    groups: dict[tuple[str, str, str], Group] = field(default_factory=dict)
    # For each expression, whether upfuse ever gave a value for it.
    answered: dict[str, bool] = field(default_factory=dict)

    def add(self, case: Case) -> None:
        self.compared[case.topic] += 1
        is_expected = case.probe and case.is_judged and "refusable" not in case.probe.form.notes
        if is_expected and not self.answered.get(case.title):
            self.answered[case.title] = any(not each.error for each in case.ours.values())
        failing: dict[Fault, list[Difference]] = {}
        for difference in differences(case):
            if entry := allowance(difference):
                self.allowed[entry.kind] += 1
            else:
                failing.setdefault(difference.fault, []).append(difference)
        for fault, found in failing.items():
            title, key = case.title, ", ".join(case.types) or case.statement
            if fault == Fault.MESSAGE:
                title, key = outline(found[0].answer.error), title
            group = self.groups.setdefault((case.topic, fault.value, title), Group())
            group.count += 1
            group.add(key, example(case, found))

    def merge(self, other: "Report") -> None:
        self.compared += other.compared
        self.allowed += other.allowed
        for title, answered in other.answered.items():
            self.answered[title] = answered or self.answered.get(title, False)
        for name, group in other.groups.items():
            merged = self.groups.setdefault(name, Group())
            merged.count += group.count
            for key, text in group.examples.items():
                merged.add(key, text)

    def print(self, examples: int) -> None:
        order = [fault.value for fault in Fault]
        for name in sorted(self.groups, key=lambda name: (name[0], order.index(name[1]), name[2])):
            group = self.groups[name]
            print(f"\n[{name[0]}] {name[1]}: {name[2]}  ({group.count})")
            shortest = sorted(group.examples, key=lambda key: len(group.examples[key]))
            for key in shortest[:examples]:
                print(group.examples[key])
            if rest := [key for key in shortest[examples:] if len(key) < 60]:
                print(f"  also: {'; '.join(rest)[:300]}")
        print()
        for kind, count in self.allowed.most_common():
            print(f"allowed {count:>8,}  {kind}")
        for topic, count in sorted(self.compared.items()):
            groups = [group for name, group in self.groups.items() if name[0] == topic]
            failed = sum(group.count for group in groups)
            print(f"{topic:<11}{count:>9,} answers, {failed:,} differences in {len(groups)} groups")


def outline(message: str) -> str:
    """The start of a message without its values and types."""
    words = re.sub(r"'[^']*'|\"[^\"]*\"|\(.*?\)+|\S*\d\S*", "_", message).split()
    return " ".join(words[:7])


def example(case: Case, found: list[Difference]) -> str:
    answers: dict[str, list[str]] = {}
    for difference in found:
        answers.setdefault(str(difference.answer)[:300], []).append(difference.mode)
    ours = [f"{'+'.join(modes)}: {text}" for text, modes in answers.items()]
    limit = 80 if case.probe and len(case.rows) == 1 else 300
    theirs = [f"mysql: {str(case.mysql)[:limit]}", f"duckdb: {str(case.duckdb)[:limit]}"]
    zone = "" if case.zone == "UTC" else f"  in {case.zone}"
    separator = "  ;  " if sum(map(len, ours + theirs)) < 200 else "\n      "
    return f"  {case.sql}{zone}\n      {separator.join(ours + theirs)}"
