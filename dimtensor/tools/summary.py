"""The counts at the end of a run."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from dimtensor.tools.outcomes import Entry, Outcome
from dimtensor.tools.terminal import Style, counted


@dataclass
class Summary:
    files: int = 0
    unchecked_files: int = 0
    errors: int = 0
    warnings: int = 0
    ignored: int = 0
    baselined: int = 0
    gone_from_baseline: int = 0
    known_shapes: int = 0
    unknown_shapes: int = 0
    unfollowed_values: int = 0

    def add(self, outcome: Outcome, reported: Sequence[Entry], codes: frozenset[str]) -> None:
        errors = sum(entry.finding.severity == "error" for entry in reported)
        self.files += 1
        self.unchecked_files += not outcome.is_checked
        self.errors += errors
        self.warnings += len(reported) - errors
        self.ignored += sum(one.is_ignored and one.finding.code in codes for one in outcome.entries)
        self.known_shapes += outcome.known
        self.unknown_shapes += outcome.unknown
        self.unfollowed_values += outcome.unfollowed

    def text(self, style: Style) -> str:
        found = counted(self.errors, "error") if self.errors else "no errors"
        found += f" and {counted(self.warnings, 'warning')}" * bool(self.warnings)
        asides = {
            "not checked": self.unchecked_files and counted(self.unchecked_files, "file"),
            "ignored by comments": self.ignored and counted(self.ignored, "finding"),
            "in the baseline": self.baselined and counted(self.baselined, "finding"),
        }
        aside = ", ".join(f"{count} {what}" for what, count in asides.items() if count)
        first = f"Found {found} in {counted(self.files, 'file')}{f' ({aside})' * bool(aside)}."
        role = "error" if self.errors else "good" if self.known_shapes else "warning"
        lines = [style.paint(first, role), self._coverage()]
        if self.gone_from_baseline:
            gone = counted(self.gone_from_baseline, "finding")
            lines.append(f"The baseline has {gone} no longer found; --write-baseline renews it.")
        return "\n".join(lines)

    def _coverage(self) -> str:
        known, tensors = self.known_shapes, self.known_shapes + self.unknown_shapes
        text = f"Shapes are known for {known:,} of {counted(tensors, 'tensor')}"
        findings = self.errors + self.warnings + self.ignored + self.baselined
        if known:
            text += f" ({100 * known // tensors}%)"
        elif findings > self.unchecked_files:  # what follows an error is unknown
            text = text if tensors else "No assignment or return has a known shape"
        elif tensors:
            text += ", so next to nothing was checked"
        else:
            text = "No tensors were found, so no shapes were checked"
        if self.unfollowed_values:
            text += f"; {counted(self.unfollowed_values, 'other value')} could not be followed"
        return f"{text}."
