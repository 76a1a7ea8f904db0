"""What a worker found of the providers' machines, with equal problems in one finding."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from nodemend._records.examinations import Examined, Observation
from nodemend._text import count, some
from nodemend.workers.checks.finding import Finding

_NAMES_SHOWN = 10
_FIXES = {
    "address": "Correct their address, `system` or row in the inventory, or give them another provider in a pool.",
    "unreachable": "Check the address, and that workers can reach it.",
    "certificate": "Give the provider a ca_file that signs it, and the name that is in it as its address.",
    "login": "Correct the credentials. Each `doctor` tries them again, and far ends lock an account after a few tries.",
    "identity": "Correct the address: a run would fail, or might have hit another machine.",
    "setup": "Mend that on every worker; no call is made meanwhile.",
    "unusable": "Mend that, or give them another provider in a pool.",
    "unverified": "A run goes on all the same, so check these addresses by hand.",
    "power": "None is needed if it is meant to be.",
    "method": "Choose another method for them, or put a step after it.",
}
# An address, a UUID or a quotation differs from one machine to the next, and the problem is the same.
_PARTICULARS = re.compile(r"\S*[./:]\S*\w\S*|\b[0-9a-fA-F-]{17,}\b|\bi-[0-9a-f]+\b|\d{4,}|(?<=also that of ).*")


def findings(examined: Sequence[Examined]) -> Iterator[Finding]:
    by_provider = defaultdict(list)
    for one in sorted(examined, key=lambda one: (one.provider, one.node)):
        by_provider[one.provider].append(one)
    for provider, answers in by_provider.items():
        check = f"provider {provider}"
        if reached := [one for one in answers if one.power]:
            yield Finding(check, "ok", _summary(reached, len(answers)))
        elif not any(one.observations for one in answers):
            yield Finding(check, "warning", "it has an address for no node", "Check its address or its inventory.")
        yield from _grouped(check, answers)


def _summary(reached: list[Examined], asked: int) -> str:
    powers = Counter(one.power for one in reached)
    methods = Counter(method for one in reached for method in one.methods)
    parts = [f"it reaches {len(reached)} of {count(asked, 'node')}"]
    if set(powers) != {"unknown"}:
        parts.append(", ".join(f"{number} {power}" for power, number in powers.most_common()))
    each = (method if number == len(reached) else f"{method} ({number})" for method, number in methods.items())
    return "; ".join([*parts, f"methods: {', '.join(each) or 'none'}"])


def _grouped(check: str, answers: list[Examined]) -> Iterator[Finding]:
    groups: dict[tuple[str, str, str], list[tuple[str, Observation]]] = defaultdict(list)
    for one in answers:
        for seen in one.observations:
            general = _PARTICULARS.sub("", seen.text.replace(one.node, "").replace(one.node.partition(".")[0], ""))
            groups[seen.level, seen.topic, general].append((one.node, seen))
    for (level, topic, _), members in sorted(groups.items()):
        names, (first, example) = tuple(name for name, _ in members), members[0]
        text = example.text
        if len({seen.text for _, seen in members}) > 1:
            text = f"as for {first}, {text}"
        who = some(names, _NAMES_SHOWN)
        if len(names) > _NAMES_SHOWN + 1:
            who += " (-o json has them all)"
        yield Finding(check, level, f"{who}: {text}", _FIXES.get(topic), names)
