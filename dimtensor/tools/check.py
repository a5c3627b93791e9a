"""`dimtensor check`."""

from __future__ import annotations

import argparse
import contextlib
import dataclasses
import json
import sys
from collections.abc import Sequence
from pathlib import Path

from dimtensor.tools import formats
from dimtensor.tools.baseline import Baseline
from dimtensor.tools.cache import FOLDER, Cache
from dimtensor.tools.discovery import Target, find
from dimtensor.tools.exits import Exit
from dimtensor.tools.files import absolute, shown
from dimtensor.tools.outcomes import Entry, Outcome
from dimtensor.tools.progress import with_progress
from dimtensor.tools.settings import Flags, Projects
from dimtensor.tools.summary import Summary
from dimtensor.tools.terminal import Style, inert


def run(options: argparse.Namespace) -> Exit:
    projects = Projects(Flags.of(options))
    targets = find(options.paths or ["."], projects, options.force_exclude)
    baselines = {} if options.no_baseline else _baselines(targets, options.write_baseline)
    cache = None
    if not options.no_cache:
        cache = Cache(absolute(options.cache_dir or projects.home(Path.cwd()) / FOLDER))
    outcomes = _outcomes(targets, cache, options.jobs)

    summary = Summary()
    reported: list[tuple[str, Entry]] = []
    for target in targets:
        outcome, codes = outcomes[target.path], target.settings.codes
        entries = outcome.reported(codes)
        if baseline := baselines.get(target.settings.baseline):
            loose = [entry for entry in entries if not outcome.is_firm(entry)]
            is_whole = len(loose) == len(entries)
            if options.write_baseline:  # what was not checked keeps what it had
                baseline.accept(target.path, loose, codes if is_whole else frozenset())
            new, gone = baseline.sift(target.path, loose)
            summary.baselined += len(loose) - len(new)
            summary.gone_from_baseline += is_whole * sum(one.code in codes for one in gone)
            entries = sorted(
                [*filter(outcome.is_firm, entries), *new], key=lambda e: e.finding.span
            )
        summary.add(outcome, entries, codes)
        reported += ((target.path, entry) for entry in entries)

    if options.write_baseline:
        for baseline in baselines.values():
            if len(baselines) == 1 or not baseline.is_blank():
                baseline.save()
                print(f"Wrote {inert(shown(baseline.path))}.", file=sys.stderr)
    _print(reported, summary, options)
    if any(outcome.is_our_fault for outcome in outcomes.values()):
        return Exit.FAILED
    fails = summary.errors or (summary.warnings and options.error_on_warning)
    return Exit.ERRORS if fails else Exit.CLEAN


def _baselines(targets: Sequence[Target], will_write: bool) -> dict[Path, Baseline]:
    named = {target.settings.baseline: target.settings.names_baseline for target in targets}
    return {path: Baseline(path, must_exist=named[path] and not will_write) for path in named}


def _outcomes(
    targets: Sequence[Target], cache: Cache | None, jobs: int | None
) -> dict[str, Outcome]:
    outcomes = {one.path: kept for one in targets if cache and (kept := cache.get(one))}
    if stale := {target.path: target for target in targets if target.path not in outcomes}:
        from dimtensor.tools.workers import check_all

        with contextlib.closing(check_all([*stale.values()], jobs)) as fresh:
            for outcome in with_progress(fresh, len(stale)):
                if cache:
                    cache.put(stale[outcome.path], outcome)
                outcomes[outcome.path] = dataclasses.replace(outcome, read={})
    return outcomes


def _print(
    reported: Sequence[tuple[str, Entry]], summary: Summary, options: argparse.Namespace
) -> None:
    if options.format == "json":
        findings = [formats.as_json(path, entry.finding) for path, entry in reported]
        print(json.dumps({"findings": findings, "summary": vars(summary)}, indent=2))
        return
    style = Style.of(sys.stdout, options.color)
    for path, entry in reported:
        is_text = options.format == "text"
        print(
            formats.as_text(path, entry, style)
            if is_text
            else formats.as_github(path, entry.finding)
        )
    print(summary.text(style))
